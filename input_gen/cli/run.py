"""Run a program that was written for TensorFlow 2.15 or 1.15, with no edit.

  input-gen run [--tf1] [--jit] [--check] SCRIPT [ARGS]
  input-gen run [--tf1] [--jit] [--check] -m MODULE [ARGS]

Use it in place of `python`. The program gets `tf.estimator` and Keras 2 under their old import
paths, and the aliases that NumPy has removed. With --tf1, it also gets the top level and the
behaviour of TensorFlow 1, and `tf.contrib`. With --jit, XLA compiles its sessions and functions.
With --check, it is not run. Each name that it would not get is listed, with its line.
"""

from input_gen_launcher import run_program


def define_flags() -> None:
    """All flags are the program's."""


def run(args: list[str]) -> int:
    return run_program(args)
