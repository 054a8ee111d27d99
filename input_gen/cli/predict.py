"""Write predictions for each example, in stored order, as JSON lines, CSV or Parquet.

  input-gen predict --model_dir=runs/a ['data/new-*'] [--passthrough=id] [--output=scores.csv]

Without patterns or --tfds, it reads the run's first eval input.
"""

import sys

from absl import flags
from tqdm.auto import tqdm

from input_gen.backends.file_pattern import FilePatternInputGenerator
from input_gen.base.errors import SpecError, unknown
from input_gen.cli import configuration, data_flags, outputs
from input_gen.generator import InputGenerator
from input_gen.inspection.summarize import infer_specs
from input_gen.specs.feature_spec import FeatureSpec, unpadded
from input_gen.training.predict import predict

FLAGS = flags.FLAGS


def define_flags() -> None:
    data_flags.define_flags(default_mode="predict")
    configuration.define_checkpoint_flag()
    flags.DEFINE_list("passthrough", [], "Stored features, such as ids, to copy into each row.")
    flags.DEFINE_string(
        "output", None, "A .jsonl, .csv or .parquet file; by default standard output."
    )


def run(args: list[str]) -> None:
    if not data_flags.has_config():
        raise ValueError("Give --model_dir, the folder of a trained run.")
    found, settings = data_flags.chosen_inputs(args, like_training=True)
    generator = found[0][2]
    predictions = predict(
        configuration.required(settings, "model"),
        generator,
        model_dir=configuration.model_dir(),
        passthrough=_passthrough(generator),
        params=settings.get("params"),
        checkpoint=FLAGS.checkpoint,
    )
    counted = tqdm(
        predictions, "Predicting", unit=" examples", disable=None if FLAGS.output else True
    )
    if FLAGS.output:
        outputs.write_predictions(counted, FLAGS.output)
    else:
        outputs.write_json_lines(counted, sys.stdout)


def _passthrough(generator: InputGenerator) -> list[str] | dict[str, FeatureSpec]:
    """Plain record files do not describe their ids, so those specs are inferred."""
    if not (FLAGS.passthrough and isinstance(generator, FilePatternInputGenerator)):
        return list(FLAGS.passthrough)
    specs = infer_specs(generator.file_patterns, max_records=1000)
    for key in set(FLAGS.passthrough) - specs.keys():
        raise SpecError(unknown("feature to pass through", key, specs))
    return {key: unpadded(specs[key]) for key in FLAGS.passthrough}
