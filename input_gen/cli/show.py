"""Show examples as the model receives them, after preprocessing.

Images are drawn to a PNG file, and other data is printed as a table. With --against, it plots the
columns that have drifted most from a model's training data instead.

  input-gen show --gin_file=quickstart.gin --output=examples.png
  input-gen show lake/date=2026-03-02 --against=runs/a
"""

import numpy as np
from absl import flags

from input_gen.cli import data_flags, terminal
from input_gen.cli.overwriting import refuse_overwriting
from input_gen.generator import InputGenerator
from input_gen.inspection.show import as_row, first_examples, image_key, show

FLAGS = flags.FLAGS
_LONGEST_LISTED_ARRAY = 8


def define_flags() -> None:
    data_flags.define_flags(default_mode="train")
    data_flags.define_against_flag()
    terminal.define_json_flag()
    flags.DEFINE_integer("n", 24, "How many examples to show, or how many columns with --against.")
    flags.DEFINE_string(
        "output", "examples.png", "The PNG file to write, for images or with --against."
    )


def run(args: list[str]) -> None:
    if FLAGS.against and FLAGS.json:
        raise ValueError("--against draws a picture. For JSON, use `validate --against --json`.")
    folder = FLAGS.against and data_flags.folder_to_compare_with()
    _, mode, generator = data_flags.chosen_inputs(args)[0][0]
    if folder:
        _draw(generator, mode, folder)
        return
    examples = first_examples(generator, mode, FLAGS.n)
    rows = [as_row(example) for example in examples]
    if FLAGS.json:
        terminal.printed_as_json(
            [{k: terminal.as_lists(x) for k, x in row.items()} for row in rows]
        )
    elif image_key(examples[0]):
        _draw(generator, mode, None)
    else:
        terminal.print_table(list(rows[0]), [[_cell(x) for x in row.values()] for row in rows])


def _draw(generator: InputGenerator, mode: str, against: str | None) -> None:
    refuse_overwriting(FLAGS.output, generator)
    show(generator, mode, FLAGS.n, path=FLAGS.output, against=against)
    print(terminal.printable(f"Wrote {FLAGS.output}"))


def _cell(value: object) -> str:
    array = np.asarray(value)
    if array.dtype == object and array.size and isinstance(array.flat[0], np.ndarray):
        return f"[{' '.join(map(_cell, array))}]"
    if array.size > _LONGEST_LISTED_ARRAY:
        return f"{array.dtype} {array.shape}"
    items = [
        x.decode(errors="backslashreplace") if isinstance(x, bytes) else x
        for x in array.ravel().tolist()
    ]
    text = " ".join(map(terminal.number, items))
    if array.ndim:
        return f"[{text}]"
    return text
