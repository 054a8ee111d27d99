"""Convert a data set to sharded TFRecord files.

Give --output and one source: --idx_dir, --npz, --image_dir, --tfds, --table or --records. Each
split is written as <output>/<split>-00000-of-0000N and so on, with a manifest of its specs.

  input-gen convert --idx_dir=fashion-mnist --output=data
"""

import logging
import posixpath
import re

from absl import flags

from input_gen.cli import data_flags, importers, terminal
from input_gen.cli.overwriting import refuse_overwriting
from input_gen.errors import SpecError, counted, listing, unknown
from input_gen.formats.records.writer import (
    copy_records,
    existing_files,
    refuse_existing,
    write_records,
)
from input_gen.formats.tables.generator import TableInputGenerator
from input_gen.formats.tfds.generator import TFDSInputGenerator
from input_gen.inspection.summarize import infer_specs
from input_gen.io.storage import as_path
from input_gen.modes import EVAL
from input_gen.opening import open_input
from input_gen.specs.feature_spec import FeatureSpec, is_image

FLAGS = flags.FLAGS
_log = logging.getLogger("input_gen")


def define_flags() -> None:
    flags.DEFINE_string(
        "idx_dir", None, "A folder of IDX files, the format of MNIST and Fashion-MNIST."
    )
    flags.DEFINE_string("npz", None, "An .npz file whose arrays have one row for each example.")
    flags.DEFINE_string("image_dir", None, "A folder with a subfolder of images for each class.")
    flags.DEFINE_string("tfds", None, "A TFDS dataset's name or prepared folder.")
    flags.DEFINE_string(
        "records", None, "TFRecord files to rewrite, for example to decompress them."
    )
    flags.DEFINE_string("table", None, "The file, pattern or folder of a table.")
    flags.DEFINE_list(
        "label_keys",
        [],
        "With --table, the label columns. A null in one is an error, and is not filled in.",
    )
    data_flags.define_table_flags()
    flags.DEFINE_string("split", None, "The TFDS split to convert. By default, all splits.")
    flags.DEFINE_string("data_dir", None, "The folder in which TFDS keeps its datasets.")
    flags.DEFINE_string("output", None, "The folder to write to.")
    flags.DEFINE_list(
        "class_names", None, "The class names for the key `label`, in order of class id."
    )
    flags.DEFINE_integer("examples_per_file", 5000, "The number of examples in each output file.")
    flags.DEFINE_string("compression", None, "Compress the output with GZIP or ZLIB.")
    flags.DEFINE_bool("overwrite", False, "Replace existing records in the output folder.")


def run(args: list[str]) -> None:
    terminal.refuse_arguments(args)
    readers = {
        "idx_dir": importers.read_idx_folder,
        "npz": importers.read_npz,
        "image_dir": importers.read_image_folder,
        "tfds": _read_tfds,
        "table": _read_table,
        "records": importers.read_record_files,
    }
    given = [name for name in readers if FLAGS[name].value]
    if len(given) != 1 or not FLAGS.output:
        raise ValueError(f"Give --output and exactly one of --{', --'.join(readers)}.")
    if FLAGS.class_names and FLAGS.image_dir:
        raise ValueError(
            "With --image_dir the subfolders name the classes, so leave --class_names out."
        )
    splits = readers[given[0]](as_path(getattr(FLAGS, given[0])))
    prefixes = [posixpath.join(as_path(FLAGS.output), split.name) for split in splits]
    for prefix in prefixes:
        for path in existing_files(prefix) if FLAGS.records else ():
            refuse_overwriting(path, FLAGS.records)
        if not FLAGS.overwrite:
            refuse_existing(prefix)
    for split, prefix in zip(splits, prefixes, strict=True):
        paths = (copy_records if FLAGS.records else write_records)(
            split.examples,
            prefix,
            specs=split.specs,
            examples_per_file=FLAGS.examples_per_file,
            compression=FLAGS.compression,
            class_names={"label": FLAGS.class_names} if FLAGS.class_names else split.class_names,
            overwrite=FLAGS.overwrite,
        )
        print(terminal.printable(f"Wrote {prefix}-* in {counted(len(paths), 'file')}"))


def _read_table(patterns: str) -> list[importers.Split]:
    options = data_flags.table_options()
    specs = infer_specs(patterns, **options)
    TableInputGenerator(patterns, **options).table_reader().require_in_every_file(specs)
    for key in FLAGS.label_keys:
        if key not in specs:
            raise SpecError(unknown("label key", key, specs))
        specs[key] = specs[key].replace(default=None)
    filled = [key for key, spec in specs.items() if spec.default is not None]
    if filled:
        _log.warning("The nulls in %s become zero or empty.", listing(filled))
    stored = {key: _left_encoded(spec) for key, spec in specs.items()}
    rows = TableInputGenerator(patterns, feature_spec=stored, **options).read_examples()
    return [importers.Split("train", rows, specs)]


def _left_encoded(spec: FeatureSpec) -> FeatureSpec:
    """Images are copied as they are encoded, so that nothing is lost."""
    if not is_image(spec):
        return spec
    return spec.replace(shape=spec.shape[:-3], dtype="string", data_format=None, default=None)


def _read_tfds(dataset: str) -> list[importers.Split]:
    builder = TFDSInputGenerator(dataset, data_dir=FLAGS.data_dir).prepared_builder()
    splits = []
    for name in [FLAGS.split] if FLAGS.split else builder.info.splits:
        generator = TFDSInputGenerator(builder, split=name, label_keys=[])
        source = open_input(generator, EVAL).source
        generator.feature_spec = source.schema.map(lambda _, spec: _left_encoded(spec)).features
        prefix = re.sub(r"\W+", "_", name).strip("_")
        splits.append(
            importers.Split(
                prefix, generator.read_examples(), source.schema.features, source.class_names
            )
        )
    return splits
