"""Check every record against its specs, and exit with 1 if any is bad.

input-gen validate 'data/train-*' --specs=specs.json
input-gen validate --gin_file=my.gin
"""

import dataclasses

from absl import flags

from input_gen.cli import data_flags, terminal
from input_gen.inspection.validate import validate


def define_flags() -> None:
    data_flags.define_flags(default_mode=None)
    terminal.define_json_flag()
    flags.DEFINE_integer("max_examples", None, "Where to stop, as an endless generator needs.")


def run(args: list[str]) -> int:
    reports = {
        name: validate(generator, mode, max_examples=flags.FLAGS.max_examples)
        for name, mode, generator in data_flags.chosen_inputs(args)[0]
    }
    if not terminal.printed_as_json({k: dataclasses.asdict(x) for k, x in reports.items()}):
        for name, report in reports.items():
            verdict = f"{report.bad_examples:,} bad" if report.problems else "all good"
            print(terminal.printable(f"{name}: {report.examples:,} examples, {verdict}"))
            for problem in report.problems:
                where = f" in {problem.key!r}" if problem.key else ""
                print(f"\n  {problem.count:,} x {problem.kind}{where}")
                print(
                    *(f"    {terminal.printable(message)}" for message in problem.first), sep="\n"
                )
    return int(any(report.problems for report in reports.values()))
