"""Compute each feature's mean, standard deviation, quantiles and vocabulary.

It makes one pass over the files that you name, or over an input of a gin file.

  input-gen analyze lake/clicks --output=analysis.json
  input-gen analyze --gin_file=my.gin
"""

from typing import Any

from absl import flags

from input_gen.cli import data_flags, terminal
from input_gen.cli.overwriting import refuse_overwriting
from input_gen.inspection.analysis import analyze, as_json

FLAGS = flags.FLAGS
_HEADER = ("feature", "type", "count", "mean", "deviation", "least, median, most", "vocabulary")
_WORDS_SHOWN = 3


def define_flags() -> None:
    data_flags.define_flags(default_mode="train")
    terminal.define_json_flag()
    flags.DEFINE_string("output", None, "A JSON file in which to save the full analysis.")
    flags.DEFINE_integer(
        "max_examples", None, "Stop after this many examples. Required if the input never ends."
    )
    flags.DEFINE_integer(
        "max_vocabulary", 10_000, "How many of each feature's most frequent values to list."
    )


def run(args: list[str]) -> None:
    _, mode, generator = data_flags.chosen_inputs(args)[0][0]
    refuse_overwriting(FLAGS.output, generator)
    analysis = analyze(
        generator, mode, max_examples=FLAGS.max_examples, max_vocabulary=FLAGS.max_vocabulary
    )
    if FLAGS.output:
        analysis.save(FLAGS.output)
    if not terminal.printed_as_json(as_json(analysis)):
        print(f"{analysis.examples:,} examples\n")
        named = [*analysis.features.items(), *analysis.labels.items()]
        terminal.print_table(_HEADER[:-1], [_row(*each)[:-1] for each in named])
        print()
        listed = [_row(name, facts) for name, facts in named if facts["vocabulary"]]
        terminal.print_table(_HEADER[::6], [row[::6] for row in listed])


def _row(name: str, facts: dict[str, Any]) -> list[str]:
    words = facts["vocabulary"] or []
    more = "" if facts["is_vocabulary_complete"] else "over "
    return [
        name,
        facts["dtype"],
        f"{facts['count']:,}",
        *(
            "" if facts[key] is None else terminal.number(facts[key])
            for key in ("mean", "deviation")
        ),
        ", ".join(map(terminal.number, (facts["quantiles"] or [])[::50])),
        f"{more}{len(words):,}: {', '.join(map(repr, words[:_WORDS_SHOWN]))}",
    ]
