"""TensorFlow Datasets. Its prepared files go through the same pipeline as any other records."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from input_gen.binding import binding_of
from input_gen.engine.source import Source
from input_gen.errors import DataError, did_you_mean, listing
from input_gen.formats.records.source import RecordSource
from input_gen.formats.records.tfrecord.files import RecordFile, describe_file
from input_gen.formats.records.tfrecord.record_set import RecordSet
from input_gen.generator import BuiltInGenerator
from input_gen.io.globs import glob
from input_gen.io.storage import PathLike, as_path
from input_gen.lazy import import_extra, tf
from input_gen.modes import EVAL, PREDICT, TRAIN, as_mode
from input_gen.registry import register
from input_gen.specs.schema import Schema


@register("tfds")
class TFDSInputGenerator(BuiltInGenerator):
    """Reads a dataset from TensorFlow Datasets (TFDS).

    The specs, example counts and class names come from the dataset's metadata. By default the
    labels are the targets in its `supervised_keys`. This class needs the extra `tfds`.

    Args:
        dataset: A name such as `"mnist:3.0.1"`, a `DatasetBuilder`, or the folder of a prepared
            dataset.
        split: A split such as `"train[15%:75%]"`, a TFDS split object, or a dict from modes to
            splits. By default training reads `train`, and the other modes read `validation`, or
            `test` if there is no such split.
        data_dir: The folder in which TFDS keeps its datasets.
        download: Whether to download and prepare the dataset if it is not prepared yet.
        **options: See `InputGenerator`.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        split: Any = None,
        data_dir: PathLike | None = None,
        download: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.dataset = dataset
        self.download = download
        self.data_dir = None if data_dir is None else as_path(data_dir, binding_of(self).folder)
        self.split = (
            {as_mode(k): v for k, v in split.items()} if isinstance(split, Mapping) else split
        )
        self._builder: Any = None

    def make_source(self, mode: str) -> Source:
        info = self.prepared_builder().info
        from input_gen.formats.tfds.features import Features  # This is what imports TFDS.

        features = Features(info.features)
        records = RecordSet(self._files(mode), features.specs, features.class_names)

        def describe() -> Schema:
            if not info.supervised_keys or self.label_keys is not None:
                return Schema(features.specs)
            inputs, targets = (tf.nest.flatten(keys) for keys in info.supervised_keys[:2])
            # An autoencoder's target is its input too.
            specs = {k: x for k, x in features.specs.items() if k in inputs or k not in targets}
            return Schema(specs, {key: features.specs[key] for key in targets})

        schema = self._schema(mode, describe)
        is_tolerant = self.max_bad_records > 0
        return RecordSource(
            records, schema, mode, mark_damage=is_tolerant, parsing_of=features.parsing
        )

    def _files(self, mode: str) -> list[RecordFile]:
        info = self.prepared_builder().info
        split = self._split_for(mode)
        if info.file_format and info.file_format.value != "tfrecord":
            raise DataError(
                f"{info.full_name} is prepared as {info.file_format.value}. Prepare it with "
                "file_format='tfrecord'."
            )
        try:
            instructions = info.splits[split].file_instructions
        except (KeyError, ValueError, AssertionError) as error:
            raise DataError(
                f"{info.full_name} has no examples in the split {split!r} ({error}). Its splits "
                f"are {listing(info.splits)}.{did_you_mean(split, info.splits)}"
            ) from None
        files = [
            dataclasses.replace(
                describe_file(os.fspath(each.filename)),
                count=each.take,
                skip=each.skip,
                is_whole=each.take == each.examples_in_shard,
            )
            for each in instructions
            if each.take
        ]
        if not files or not all(file.size for file in files):
            raise DataError(
                f"The split {split!r} of {info.full_name} is empty, or one of its files is."
            )
        return files

    def _split_for(self, mode: str) -> Any:
        if not isinstance(self.split, Mapping | None):
            return self.split
        chosen = self.split or {}
        split = chosen.get(mode) or (mode == PREDICT and chosen.get(EVAL))
        if split:
            return split
        present = list(self.prepared_builder().info.splits)
        for usual in ("train",) if mode == TRAIN else ("validation", "test", "val"):
            if usual in present:
                return usual
        raise DataError(
            f"There is no usual split for {mode!r}. Set split to one of {listing(present)}."
        )

    def prepared_builder(self) -> Any:
        if self._builder is None:
            builder = _find_builder(self.dataset, self.data_dir, binding_of(self).folder)
            if not builder.is_prepared():
                _prepare(builder, self.download)
            self._builder = builder
        return self._builder


def _find_builder(dataset: Any, data_dir: str | None, base: str) -> Any:
    tfds = import_extra("tensorflow_datasets", "tfds")
    if not isinstance(dataset, str | os.PathLike):
        return dataset
    name = as_path(dataset)
    # A prepared folder may be named by itself, or by the folder that holds its versions.
    folder = as_path(name, base)
    for pattern in ("dataset_info.json", "[0-9]*.*.*/dataset_info.json"):
        if tf.io.gfile.isdir(folder) and (found := glob(os.path.join(folder, pattern))):
            newest = max(found, key=lambda path: [int(n) for n in re.findall(r"\d+", path)])
            return tfds.builder_from_directory(os.path.dirname(newest))
    if os.path.isabs(name) or name.startswith(".") or "://" in name:
        raise DataError(f"{name} is not a prepared TFDS folder: it has no dataset_info.json.")
    try:
        return tfds.builder(name, data_dir=data_dir)
    except tfds.core.registered.DatasetNotFoundError:
        near = did_you_mean(name, tfds.list_builders(with_community_datasets=False))
        raise DataError(f"TFDS knows no dataset {name!r}, and none is prepared.{near}") from None


def _prepare(builder: Any, download: bool) -> None:
    if not download:
        raise DataError(
            f"{builder.name} is not prepared in {builder.data_dir}. Set download=True, or point "
            "data_dir at a prepared copy."
        )
    try:
        builder.download_and_prepare()
    except (AssertionError, FileNotFoundError, tf.errors.NotFoundError) as error:
        if not builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
            raise
        folder = os.path.join(builder.data_dir_root, "downloads", "manual")
        raise DataError(
            f"{builder.name} must be downloaded by hand. Put its files in {folder}. "
            f"{' '.join(builder.MANUAL_DOWNLOAD_INSTRUCTIONS.split())}"
        ) from error
