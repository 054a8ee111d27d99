"""Take a model folder back to before its last periods of training.

A period is the training on one set of data, such as a day's. Corrected data then replaces it.

  input-gen rewind --model_dir=runs/a --periods=2
"""

from absl import flags

from input_gen.cli import terminal
from input_gen.training.periods.rewind import rewind


def define_flags() -> None:
    flags.DEFINE_string("model_dir", None, "The model folder.")
    flags.DEFINE_integer("periods", 1, "How many periods to undo.")


def run(args: list[str]) -> None:
    terminal.refuse_arguments(args)
    folder = flags.FLAGS.model_dir
    if not folder:
        raise ValueError("Give --model_dir, the folder of a trained run.")
    step = rewind(folder, flags.FLAGS.periods)
    print(terminal.printable(f"{folder} is back at step {step:,}."))
