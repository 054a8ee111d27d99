"""Writes examples into TFRecord shards, with a manifest beside them."""

import dataclasses
import itertools
import posixpath
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from input_gen.errors import DataError, Mismatch, SpecError, unknown, whole_number
from input_gen.formats.arrays.columns import as_columns, as_python, schema_of_columns
from input_gen.formats.records.example.encode import encode_example, storable
from input_gen.formats.records.tfrecord import manifest as manifests
from input_gen.formats.records.tfrecord.files import describe_file, framed
from input_gen.io import filesystems
from input_gen.io.storage import PathLike, as_path, staging_folder
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.inference import infer_schema
from input_gen.specs.lookup import Lookup
from input_gen.specs.schema import Schema, flatten_pair, stored_name
from input_gen.specs.structure import SpecStructure, unflatten
from input_gen.specs.values import as_pair

_WINDOW_BITS = {"GZIP": zlib.MAX_WBITS | 16, "ZLIB": zlib.MAX_WBITS}
_MEMORY_LEVEL = 9  # As in TensorFlow's own writer.


def write_records(
    examples: Any,
    prefix: PathLike,
    *,
    specs: "SpecStructure | None" = None,
    examples_per_file: int = 10_000,
    compression: str | None = None,
    class_names: Mapping[str, Sequence[str]] | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Writes examples to sharded TFRecord files, with a manifest of their specs and counts.

    The files are named `<prefix>-00000-of-0000N` and so on, and the manifest is
    `<prefix>.manifest.json`. No file appears under these names until every example is written.

    Args:
        examples: An iterable of examples, each a nested dict or a `(features, labels)` tuple. It
            may instead be arrays with one row for each example, given as a dict, a DataFrame or a
            `(features, labels)` tuple.
        prefix: The start of the files' paths, such as `"data/train"`.
        specs: Specs that say how to store each feature. By default they are inferred from the first
            example.
        examples_per_file: The number of examples in each file. The last file may have fewer.
        compression: `None`, `"GZIP"` or `"ZLIB"`.
        class_names: A dict from a stored key to the names of its classes, to save in the manifest.
        overwrite: Whether to replace existing records that have this prefix.

    Returns:
        The paths of the record files.
    """
    prefix = _checked_prefix(prefix, examples_per_file, compression, overwrite=overwrite)
    stream, total, schema = _open(examples, specs)
    records = _encode(stream, schema, is_inferred=specs is None)
    described = manifests.Manifest(_for_manifest(schema), {}, class_names or {})
    return _write(records, total, prefix, described, examples_per_file, compression)


def copy_records(
    records: Iterable[bytes],
    prefix: PathLike,
    *,
    specs: "SpecStructure | None",
    examples_per_file: int,
    compression: str | None,
    class_names: Mapping[str, Sequence[str]] | None,
    overwrite: bool,
) -> list[str]:
    """Like `write_records`, for serialized records. Without specs, there is no manifest."""
    prefix = _checked_prefix(prefix, examples_per_file, compression, overwrite=overwrite)
    described = specs and manifests.Manifest(specs, {}, class_names or {})
    return _write(records, None, prefix, described or None, examples_per_file, compression)


def _checked_prefix(
    prefix: PathLike, examples_per_file: int, compression: str | None, *, overwrite: bool
) -> str:
    prefix = as_path(prefix)
    whole_number("examples_per_file", examples_per_file, least=1)
    if compression and compression.upper() not in _WINDOW_BITS:
        raise ValueError(unknown("compression", compression, _WINDOW_BITS))
    if not posixpath.basename(prefix):
        raise ValueError(f"The prefix needs a name for the files, as in '{prefix}train'.")
    if not overwrite:
        refuse_existing(prefix)
    return prefix


def _write(
    records: Iterable[bytes],
    total: int | None,
    prefix: str,
    described: manifests.Manifest | None,
    per_file: int,
    compression: str | None,
) -> list[str]:
    name = posixpath.basename(prefix)
    with staging_folder(prefix) as staging:
        with tqdm(records, name, total, unit=" examples", disable=None) as progress:
            entries = _write_files(iter(progress), staging, int(per_file), compression)
        names = [manifests.shard_name(name, index, len(entries)) for index in range(len(entries))]
        stale = set(existing_files(prefix))
        # The manifest goes first: until the last file is in place, readers see what is missing.
        if described:
            files = dict(zip(names, entries, strict=True))
            manifest = dataclasses.replace(described, files=files)
            manifests.write_manifest(prefix + manifests.SUFFIX, manifest)
            stale.discard(prefix + manifests.SUFFIX)
        paths = [posixpath.join(posixpath.dirname(prefix), each) for each in names]
        for index, path in enumerate(paths):
            filesystems.rename(posixpath.join(staging, str(index)), path)
        for path in stale - set(paths):
            filesystems.remove(path)
    return paths


def refuse_existing(prefix: str) -> None:
    existing = existing_files(prefix)
    if existing:
        raise FileExistsError(
            f"{existing[0]} exists already. Write elsewhere, or replace it with overwrite=True "
            "(--overwrite)."
        )


def existing_files(prefix: str) -> list[str]:
    folder, name = posixpath.split(prefix)
    names = filesystems.names_in(folder or ".") if filesystems.is_folder(folder or ".") else []
    ours = (x for x in names if manifests.prefix_of(x) == name or x == name + manifests.SUFFIX)
    return sorted(posixpath.join(folder, each) for each in ours)


def _open(examples: Any, specs: "SpecStructure | None") -> tuple[Iterator[Any], int | None, Schema]:
    """The examples one by one, their count if it is known, and how they will be stored."""
    if _is_arrays(examples):
        features, labels, total = as_columns(*as_pair(examples))
        columns = as_python(flatten_pair(features, labels))
        rows = (unflatten({path: x[row] for path, x in columns.items()}) for row in range(total))
        stream: Iterator[Any] = ((row["features"], row.get("labels")) for row in rows)
        schema = Schema(specs) if specs else _compact(schema_of_columns(features, labels))
        return stream, total, _checked(schema)
    is_dataset = hasattr(examples, "as_numpy_iterator")
    stream = examples.as_numpy_iterator() if is_dataset else iter(examples)
    stream, ahead = itertools.tee(stream)
    first = list(itertools.islice(ahead, 1))
    if not first:
        raise DataError("There are no examples to write.")
    schema = Schema(specs) if specs else _compact(infer_schema(first[0], ahead))
    is_sized = isinstance(examples, Sized) and not is_dataset
    return stream, len(examples) if is_sized else None, _checked(schema)


def _is_arrays(examples: Any) -> bool:
    def is_table(data: Any) -> bool:
        return isinstance(data, Mapping | np.ndarray) or hasattr(data, "iloc")

    return is_table(as_pair(examples)[0])


def _compact(schema: Schema) -> Schema:
    """Arrays go into raw bytes, which are smaller and far quicker to parse than value lists."""

    def choose(_: str, spec: FeatureSpec) -> FeatureSpec:
        is_array = len(spec.shape) > 1 and spec.dtype != dtypes.string
        if is_array:
            return storable(spec).replace(data_format="raw")
        return spec

    return schema.map(choose)


def _checked(schema: Schema) -> Schema:
    schema = schema.map(lambda _, spec: storable(spec))
    names = [(spec.is_sequence, spec.name) for spec in schema.specs.values()]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise SpecError(f"Two features would be stored as {twice[1]!r}. Rename one.")
    return schema


def _encode(examples: Iterable[Any], schema: Schema, *, is_inferred: bool) -> Iterator[bytes]:
    lookup = None
    for index, example in enumerate(examples):
        lookup = lookup or Lookup(schema, example)
        try:
            fault = lookup.first_missing(example)
            if fault:
                raise fault
            if is_inferred:
                for path in flatten_pair(*as_pair(example)).keys() - schema.paths.values():
                    problem = "is not in the first example, which the specs came from. Pass specs."
                    raise Mismatch("extra", stored_name(path), problem)
            yield encode_example(lookup.values(example), schema.specs)
        except Mismatch as fault:
            raise DataError(str(fault.at(f"example {index}"))) from None


def _write_files(
    records: Iterator[bytes], folder: str, per_file: int, compression: str | None
) -> list[manifests.Entry]:
    entries: list[manifests.Entry] = []
    for first in records:
        path = posixpath.join(folder, str(len(entries)))
        with filesystems.writable(path) as name:
            own = itertools.chain([first], itertools.islice(records, per_file - 1))
            count = _write_file(own, name, compression)
            entries.append(manifests.entry_for(describe_file(name), count))
    return entries


def _write_file(records: Iterable[bytes], path: str, compression: str | None) -> int:
    """Returns how many records there were."""
    deflater = None
    if compression:
        deflater = zlib.compressobj(wbits=_WINDOW_BITS[compression.upper()], memLevel=_MEMORY_LEVEL)
    count = 0
    with filesystems.opened(path, "wb") as file:
        for record in records:
            frame = framed(bytes(record))
            file.write(deflater.compress(frame) if deflater else frame)
            count += 1
        if deflater:
            file.write(deflater.flush())
    return count


def _for_manifest(schema: Schema) -> Any:
    """Features and labels in one structure: which keys are labels is for each reader to say."""
    leaves = {}
    for key, spec in schema.specs.items():
        path = schema.paths[key][1:] or (str(spec.name),)
        leaves[path] = spec.replace(name=None) if spec.name == "/".join(path) else spec
    return unflatten(leaves)
