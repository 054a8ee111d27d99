"""Check every example against its specs, and report the bad ones.

With --against, it also compares the data with a model's training data. The exit status is 1 if
there is any problem.

  input-gen validate 'data/train-*' --specs=specs.json
  input-gen validate --gin_file=my.gin
  input-gen validate lake/date=2026-03-02 --against=runs/a
"""

import dataclasses

from absl import flags

from input_gen.cli import data_flags, terminal
from input_gen.inspection.validate import Report, validate

FLAGS = flags.FLAGS


def define_flags() -> None:
    data_flags.define_flags(default_mode=None)
    data_flags.define_against_flag()
    terminal.define_json_flag()
    flags.DEFINE_integer(
        "max_examples",
        None,
        "Stop after this many examples of each source. Set it if the input never ends.",
    )


def run(args: list[str]) -> int:
    folder = data_flags.folder_to_compare_with()
    found, settings = data_flags.chosen_inputs(args)
    options = {
        "max_examples": FLAGS.max_examples,
        "against": folder,
        "checks": settings.get("checks"),
    }
    reports = {name: validate(generator, mode, **options) for name, mode, generator in found}
    for report in reports.values() if not FLAGS.against else ():
        report.problems = [each for each in report.problems if each.kind != "drift"]
    if not terminal.printed_as_json({k: dataclasses.asdict(x) for k, x in reports.items()}):
        for name, report in reports.items():
            verdict = f"{report.bad_examples:,} bad" if report.problems else "all good"
            if report.problems and folder and not report.bad_examples:
                verdict = "not like the data that the model was trained on"
            print(terminal.printable(f"{name}: {report.examples:,} examples, {verdict}"))
            if FLAGS.against:
                _print_comparison(report)
            for problem in report.problems:
                where = f" in {problem.key!r}" if problem.key else ""
                print(f"\n  {problem.count:,} x {problem.kind}{where}")
                print(
                    *(f"    {terminal.printable(message)}" for message in problem.first), sep="\n"
                )
    return int(any(report.problems for report in reports.values()))


def _print_comparison(report: Report) -> None:
    rows = [
        (x, f"{drift:.2f}", f"{report.unknown_ids[x]:.0%}") for x, drift in report.drift.items()
    ]
    if rows:
        print()
        terminal.print_table(("column", "drift", "unknown ids"), rows)
    if report.new_columns:
        print(terminal.printable(f"New, and not read: {', '.join(report.new_columns)}"))
