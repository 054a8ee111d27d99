"""Evaluate the latest checkpoint in a model folder.

It uses the eval inputs of the gin config, or else the rows that training held out.

  input-gen eval --model_dir=runs/a
"""

from input_gen.cli import configuration, terminal
from input_gen.training.train_eval import train_eval


def define_flags() -> None:
    configuration.define_flags()
    terminal.define_json_flag()


def run(args: list[str]) -> None:
    terminal.refuse_arguments(args)
    configuration.parse_config()
    named = configuration.eval_inputs(configuration.settings())
    results = train_eval(train_input=None, eval_input=named, model_dir=configuration.model_dir())
    if not terminal.printed_as_json(results):
        terminal.print_results(results)
