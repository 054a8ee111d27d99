"""Train a model and evaluate it, as a gin file configures.

Training resumes from the latest checkpoint in --model_dir, if there is one.

  input-gen train --gin_file=quickstart.gin --model_dir=runs/a
"""

from input_gen.cli import configuration, terminal
from input_gen.training.train_eval import train_eval

define_flags = configuration.define_flags


def run(args: list[str]) -> None:
    terminal.refuse_arguments(args)
    configuration.parse_config(trains=True)
    terminal.print_results(train_eval(model_dir=configuration.model_dir()))
