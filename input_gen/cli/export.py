"""Write a SavedModel that takes serialized Examples or tensors.

input-gen export --model_dir=runs/a [--export_dir=serving/1]
"""

import posixpath

from absl import flags

from input_gen.cli import configuration, terminal
from input_gen.pipeline.checkpoints import latest_step
from input_gen.training.export import export


def define_flags() -> None:
    configuration.define_flags()
    flags.DEFINE_string("export_dir", None, "A new folder; by default <model_dir>/export/<step>.")


def run(args: list[str]) -> None:
    terminal.refuse_arguments(args)
    configuration.parse_config()
    settings, model_dir = configuration.settings(), configuration.model_dir()
    folder = export(
        configuration.required(settings, "model"),
        settings.get("train_input"),
        model_dir=model_dir,
        export_dir=flags.FLAGS.export_dir
        or posixpath.join(model_dir, "export", str(latest_step(model_dir))),
        params=settings.get("params"),
    )
    print(terminal.printable(folder))
