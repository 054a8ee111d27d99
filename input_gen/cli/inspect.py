"""Describe the contents of TFRecord files or a table.

It prints statistics for each feature, and specs that you can paste into Python. By default it reads
a sample of the records.

  input-gen inspect 'data/train-*' --save_specs=specs.json
"""

from typing import Any

from absl import flags
from tqdm.auto import tqdm

from input_gen.cli import data_flags, terminal
from input_gen.cli.overwriting import refuse_overwriting
from input_gen.errors import counted
from input_gen.formats.tables.generator import TableInputGenerator
from input_gen.inspection.summarize import (
    Summary,
    summarize_files,
    summarize_records,
    summarize_table,
)
from input_gen.inspection.validate import record_sets
from input_gen.opening import open_input
from input_gen.specs.feature_spec import as_layout
from input_gen.specs.files import save_specs, to_json

FLAGS = flags.FLAGS


def define_flags() -> None:
    data_flags.define_flags(default_mode="train")
    terminal.define_json_flag()
    flags.DEFINE_bool("all", False, "Read every record instead of a sample.")
    flags.DEFINE_integer("max_records", 10_000, "The number of records to sample.")
    flags.DEFINE_string(
        "layout",
        "dense",
        "The layout of variable-length lists in the specs: dense, sparse or ragged.",
    )
    flags.DEFINE_string("save_specs", None, "A JSON file in which to save the specs.")


def run(args: list[str]) -> None:
    limit = None if FLAGS.all else FLAGS.max_records
    layout = as_layout(FLAGS.layout)
    if args:
        refuse_overwriting(FLAGS.save_specs, args)
        summaries = [summarize_files(args, limit, layout, data_flags.table_options())]
    else:
        summaries = _of_the_config(limit, layout)
    if FLAGS.save_specs:
        save_specs(
            {key: s for each in summaries for key, s in each.specs.items()}, FLAGS.save_specs
        )
    facts = [{**vars(each), "specs": to_json(each.specs)} for each in summaries]
    if not terminal.printed_as_json(facts[0] if len(facts) == 1 else facts):
        for summary in summaries:
            _print(summary)


def _of_the_config(limit: int | None, layout: str) -> list[Summary]:
    _, mode, generator = data_flags.chosen_inputs([])[0][0]
    refuse_overwriting(FLAGS.save_specs, generator)
    if isinstance(generator, TableInputGenerator):
        return [summarize_table(generator, limit, layout)]
    sets = [
        each
        for _, x in open_input(generator, mode).source.stored_sources()
        for each in record_sets(x)
    ]
    if not sets:
        raise ValueError("This input reads no record files. `input-gen show` prints its examples.")
    return [summarize_records(each, limit, layout) for each in sets]


def _print(summary: Summary) -> None:
    compression = ", ".join(
        f"{n} {kind}" if len(summary.compression) > 1 else kind
        for kind, n in summary.compression.items()
    )
    about = "" if summary.is_count_exact else "about "
    print(
        f"{counted(summary.files, 'file')}, "
        f"{tqdm.format_sizeof(summary.bytes, 'B')}, "
        f"compression {compression}, {about}{summary.records:,} records"
    )
    if summary.records_read >= summary.records or FLAGS.all:
        print("Read all records.\n")
    else:
        print(
            f"Read a sample of {summary.records_read:,}, spread over the files; "
            "--all reads every record.\n"
        )
    rows = [
        (key, facts["type"] or "unknown", _length(facts), f"{facts['missing']:.1%}", _values(facts))
        for key, facts in summary.features.items()
    ]
    terminal.print_table(("feature", "type", "length", "missing", "values"), rows)
    notes = [f"{key}: {note}" for key, facts in summary.features.items() for note in facts["notes"]]
    for note in (*notes, *summary.faults):
        print(f"\n{terminal.printable(note)}")
    print(
        "\nspecs = {",
        *(f"    {key!r}: ig.{spec!r}," for key, spec in summary.specs.items()),
        "}",
        sep="\n",
    )


def _span(pair: list[Any] | None) -> str:
    if pair is None:
        return ""
    return " to ".join(dict.fromkeys(map(terminal.number, pair)))


def _length(facts: dict[str, Any]) -> str:
    steps = f"{_span(facts['steps'])} steps of " if facts["steps"] else ""
    return steps + (_span(facts["length"]) or "0")


def _values(facts: dict[str, Any]) -> str:
    image = facts["image"]
    if image:
        sizes = (
            _span(image["height"]),
            _span(image["width"]),
            "/".join(map(str, image["channels"])),
        )
        return f"{'/'.join(image['formats'])}, {' x '.join(sizes)}"
    words = []
    if facts["range"]:
        words.append(f"{_span(facts['range'])}, mean {terminal.number(facts['mean'])}")
    common = [
        f"{terminal.number(x) if not isinstance(x, str) else repr(x)} ({n:,})"
        for x, n in facts["commonest"]
        if n > 1
    ]
    if common:
        words.append(", ".join(common))
    return "; ".join(words) or (f"{_span(facts['bytes'])} bytes" if facts["bytes"] else "")
