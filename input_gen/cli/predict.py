"""Write a trained model's predictions as JSON lines, CSV or Parquet.

Predictions are in the stored order of the examples. Without file patterns or --tfds, the command
reads the first eval input of the gin config.

  input-gen predict --model_dir=runs/a 'data/new-*' --passthrough=id --output=scores.csv
"""

import sys

from absl import flags
from tqdm.auto import tqdm

from input_gen.cli import configuration, data_flags, outputs
from input_gen.cli.overwriting import refuse_overwriting
from input_gen.formats.records.generator import FilePatternInputGenerator
from input_gen.inspection.summarize import infer_specs
from input_gen.training.periods.periods import served_folder
from input_gen.training.predict import predictions, require_preprocessing

FLAGS = flags.FLAGS
_RECORDS_TO_INFER_FROM = 1000


def define_flags() -> None:
    data_flags.define_flags(default_mode="predict")
    configuration.define_checkpoint_flag()
    flags.DEFINE_list(
        "passthrough", [], "Input features, such as ids, to copy into each output row."
    )
    flags.DEFINE_string(
        "output",
        None,
        "A .jsonl, .csv, .csv.gz or .parquet file. By default, JSON lines are printed.",
    )


def run(args: list[str]) -> None:
    if not data_flags.has_config():
        raise ValueError("Give --model_dir, the folder of a trained run.")
    found, settings = data_flags.chosen_inputs(args, like_training=True)
    generator = found[0][2]
    model_dir = served_folder(configuration.model_dir())
    refuse_overwriting(FLAGS.output, generator)
    # A config's eval input may lack what its training input has, such as augmentation.
    if args or FLAGS.tfds or not settings.get("train_input"):
        require_preprocessing(generator, model_dir)
    stored = None
    if FLAGS.passthrough and isinstance(generator, FilePatternInputGenerator):
        stored = infer_specs(generator.file_patterns, max_records=_RECORDS_TO_INFER_FROM)
    model = configuration.required(settings, "model")
    params = settings.get("params")
    rows = predictions(
        model,
        generator,
        model_dir,
        FLAGS.passthrough,
        params,
        FLAGS.checkpoint,
        settings.get("checks"),
        stored,
    )
    counted = tqdm(rows, "Predicting", unit=" examples", disable=None if FLAGS.output else True)
    if FLAGS.output:
        outputs.write_predictions(counted, FLAGS.output)
    else:
        outputs.write_json_lines(counted, sys.stdout)
