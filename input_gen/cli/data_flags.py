"""The flags that name some data: file patterns, a TFDS dataset, or the inputs of a gin file."""

import math
import posixpath
from collections.abc import Sequence
from typing import Any

from absl import flags

from input_gen.binding import transform_options
from input_gen.cli import configuration
from input_gen.formats.records.generator import FilePatternInputGenerator
from input_gen.formats.records.tfrecord.record_set import find_records
from input_gen.formats.tables import generator as table
from input_gen.formats.tables.files import holds_tables
from input_gen.formats.tar.generator import WebDatasetInputGenerator
from input_gen.formats.tar.shards import holds_shards
from input_gen.formats.tfds.generator import TFDSInputGenerator
from input_gen.generator import InputGenerator
from input_gen.inspection.summarize import infer_specs
from input_gen.io import filesystems
from input_gen.io.storage import as_path
from input_gen.modes import EVAL, TRAIN, as_mode
from input_gen.specs.files import load_specs
from input_gen.training import inputs, run_folder
from input_gen.training.contracts import contract_of
from input_gen.training.periods.periods import served_folder
from input_gen.training.saved_config import CONFIG

FLAGS = flags.FLAGS
_RECORDS_TO_INFER_FROM = 10_000


def define_flags(*, default_mode: str | None) -> None:
    configuration.define_flags()
    flags.DEFINE_string(
        "tfds", None, "A TFDS dataset to read instead of files: its name or prepared folder."
    )
    flags.DEFINE_string("split", None, "The TFDS split to read.")
    flags.DEFINE_string("data_dir", None, "The folder in which TFDS keeps its datasets.")
    flags.DEFINE_string(
        "specs", None, "A file of feature specs. By default they come from the model or the data."
    )
    flags.DEFINE_list("label_keys", None, "The keys to read as labels, separated by commas.")
    flags.DEFINE_string(
        "mode",
        default_mode,
        "The mode to read in: train, eval or predict. It also picks a gin file's input.",
    )
    define_table_flags()


def define_table_flags() -> None:
    flags.DEFINE_string(
        "format",
        None,
        "The table format: parquet, arrow, orc, csv, jsonl or text. Detected by default.",
    )
    flags.DEFINE_multi_string(
        "partitions", [], "The partitions to read: key=a, key=a,b or key=first..last. Repeatable."
    )
    flags.DEFINE_string(
        "version", None, "The Delta version, Iceberg snapshot id or point in time to read."
    )
    flags.DEFINE_list("column_names", None, "The column names, for CSV files without a header.")
    flags.DEFINE_string("delimiter", None, "The separator between CSV cells. Detected by default.")
    flags.DEFINE_string(
        "quoting",
        None,
        "How CSV cells escape quotes: double, backslash or none. Detected by default.",
    )
    flags.DEFINE_list("exclude", None, "Table columns to leave out when specs are inferred.")
    flags.DEFINE_list(
        "dtypes",
        None,
        "Column types to use when specs are inferred, as in zip=string,price=float32.",
    )
    flags.DEFINE_list("na_values", None, "Additional strings to read as null in a text table.")
    flags.DEFINE_string("list_separator", None, "The separator between list items in a table cell.")
    flags.DEFINE_string("encoding", None, "The character encoding of a text table, if not UTF-8.")


def table_options() -> dict[str, Any]:
    """The arguments of `TableInputGenerator` that flags give."""
    options: dict[str, Any] = {
        name: FLAGS[name].value for name in (*table.OPTIONS, "version") if FLAGS[name].value
    }
    if FLAGS.dtypes:
        if not all("=" in text for text in FLAGS.dtypes):
            raise ValueError(f"--dtypes takes column=dtype, not {','.join(FLAGS.dtypes)!r}.")
        options["dtypes"] = dict(text.rsplit("=", 1) for text in FLAGS.dtypes)
    for text in FLAGS.partitions:
        key, sign, values = text.partition("=")
        if not sign:
            raise ValueError(f"--partitions takes key=value or key=first..last, not {text!r}.")
        wanted = (
            tuple(x or None for x in values.split("..")) if ".." in values else values.split(",")
        )
        options.setdefault("partitions", {})[key] = wanted
    return options


def define_against_flag() -> None:
    flags.DEFINE_string(
        "against", None, "A model folder. The data is compared with that model's training data."
    )


def folder_to_compare_with() -> str | None:
    """`--against` also brings that folder's config, and `--model_dir` any contract."""
    if not FLAGS.against:
        folder = FLAGS.model_dir and as_path(FLAGS.model_dir)
        if folder and contract_of(served_folder(folder)):
            return folder
        return None
    folder = as_path(FLAGS.against)
    if not FLAGS.model_dir and filesystems.exists(posixpath.join(folder, CONFIG)):
        FLAGS["model_dir"].value = folder
    return folder


def has_config() -> bool:
    return bool(FLAGS.gin_file or FLAGS.gin_param or FLAGS.model_dir)


def chosen_inputs(
    patterns: Sequence[str], *, like_training: bool = False
) -> tuple[list[tuple[str, str, InputGenerator]], dict[str, Any]]:
    """Each input as (name, mode, generator), bound to any model, and `train_eval`'s settings.

    With `like_training`, data named on the command line takes the run's specs, its `preprocess_fn`,
    and those of its transforms that drop nothing.
    """
    settings = {}
    if has_config():
        configuration.parse_config()
        settings = configuration.settings()
    if FLAGS.model_dir and settings.get("model"):
        settings["model"] = inputs.for_run(settings["model"], served_folder(FLAGS.model_dir))
    mode = FLAGS.mode and as_mode(FLAGS.mode)
    model = settings.get("model")
    found: list[tuple[str, str, Any]] = []
    if patterns or FLAGS.tfds:
        options = _options_of_training(settings) if like_training else {}
        has_specs = getattr(model, "feature_spec", None) is not None
        found = [
            (
                "data",
                mode or (TRAIN if FLAGS.tfds else EVAL),
                _named_data(patterns, options, has_specs, settings.get("train_input")),
            )
        ]
    else:
        if mode in (None, TRAIN) and settings.get("train_input"):
            found.append(("train", TRAIN, settings["train_input"]))
        if mode != TRAIN or not found:
            found += [
                (name, mode or EVAL, x) for name, x in configuration.eval_inputs(settings).items()
            ]
    bound = [(name, own, inputs.bind(x, model, name) if model else x) for name, own, x in found]
    generators = [entry for entry in bound if isinstance(entry[2], InputGenerator)]
    if not generators:
        raise ValueError(
            "Name the data: file patterns, --tfds, or a --gin_file that sets an input."
        )
    return generators, settings  # type: ignore[return-value]


def _options_of_training(settings: dict[str, Any]) -> dict[str, Any]:
    train = settings.get("train_input")
    options = {"preprocess_fn": getattr(train, "preprocess_fn", None)}
    if isinstance(train, InputGenerator):  # Its split or its filter says nothing of other data.
        transforms = transform_options(train).without_dropping().transforms
        options |= {"transforms": transforms, "batching": train.batching}
        if any(x.cuts or x.is_python for x in transforms):  # The saved specs are the results'.
            return {**options, "feature_spec": train.feature_spec, "workers": train.workers}
    saved = posixpath.join(served_folder(configuration.model_dir()), run_folder.INPUT_SPECS)
    if filesystems.exists(saved):
        return {**options, "feature_spec": load_specs(saved)}
    return options


def _named_data(
    patterns: Sequence[str], options: dict[str, Any], has_specs: bool, train_input: Any
) -> InputGenerator:
    if FLAGS.label_keys:
        options["label_keys"] = FLAGS.label_keys
    if FLAGS.specs:
        options["feature_spec"] = load_specs(FLAGS.specs)
    if FLAGS.tfds:
        if patterns:
            raise ValueError("Give record patterns or --tfds, not both.")
        return TFDSInputGenerator(FLAGS.tfds, split=FLAGS.split, data_dir=FLAGS.data_dir, **options)
    if holds_shards(patterns):
        return WebDatasetInputGenerator(list(patterns), **options)
    given = table_options()
    if given or holds_tables(patterns):
        if isinstance(train_input, table.TableInputGenerator):
            kept = (name for name in table.OPTIONS if name != "format")
            if train_input.feature_spec is None and not FLAGS.specs:  # The contract has its specs.
                options.pop("feature_spec", None)
            options |= {name: getattr(train_input, name) for name in kept}
        return table.TableInputGenerator(list(patterns), **options | given)
    if not (
        options.get("feature_spec")
        or has_specs
        or find_records(patterns, max_bad_files=math.inf).specs
    ):
        options["feature_spec"] = infer_specs(patterns, max_records=_RECORDS_TO_INFER_FROM)
    return FilePatternInputGenerator(list(patterns), **options)
