"""Export a trained model as a SavedModel for serving.

The SavedModel takes serialized Examples or tensors, and includes the model's preprocessing.

  input-gen export --model_dir=runs/a --export_dir=serving/1 --checkpoint=best
"""

import posixpath

from absl import flags

from input_gen.cli import configuration, terminal
from input_gen.tf.resuming.checkpoints import step_of
from input_gen.training.export import export
from input_gen.training.periods.periods import served_folder
from input_gen.training.run_folder import require_checkpoint


def define_flags() -> None:
    configuration.define_flags()
    configuration.define_checkpoint_flag()
    flags.DEFINE_string(
        "export_dir", None, "The folder to create. By default, <model_dir>/export/<step>."
    )
    flags.DEFINE_list("outputs", None, "The predictions to export, such as one tower's.")


def run(args: list[str]) -> None:
    terminal.refuse_arguments(args)
    configuration.parse_config()
    settings = configuration.settings()
    model_dir = configuration.model_dir()
    checkpoint = require_checkpoint(served_folder(model_dir), flags.FLAGS.checkpoint)
    folder = export(
        configuration.required(settings, "model"),
        settings.get("train_input"),
        model_dir=model_dir,
        export_dir=flags.FLAGS.export_dir
        or posixpath.join(model_dir, "export", str(step_of(checkpoint))),
        params=settings.get("params"),
        checkpoint=checkpoint,
        outputs=flags.FLAGS.outputs,
    )
    print(terminal.printable(folder))
