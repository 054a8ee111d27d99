"""Run a program that was written for TensorFlow 2.15, with no edit.

  input-gen run SCRIPT [ARGS]
  input-gen run -m MODULE [ARGS]

It is `python` with `tf.estimator`, Keras 2 and their old import paths in place.
"""

from input_gen_launcher import run_program


def define_flags() -> None:
    """All flags are the program's."""


def run(args: list[str]) -> int:
    return run_program(args)
