"""Treats arrays, lists and DataFrames as columns with a row for each example."""

import collections
import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.buffers import take_rows
from input_gen.engine.columns import gather
from input_gen.engine.columns.arrow_types import spec_of_type
from input_gen.engine.columns.from_arrow import as_values
from input_gen.engine.columns.values import object_array
from input_gen.errors import DataError, SpecError, listing
from input_gen.io.fingerprints import BYTES_DIGESTED_TOGETHER, Content, of_values
from input_gen.order.offsets import offsets_of
from input_gen.specs.casting import as_array
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.inference import infer_spec
from input_gen.specs.schema import FEATURES, LABELS, Schema, flatten_pair, stored_name
from input_gen.specs.structure import Path, unflatten

_BYTES_AS_SLOW_AS_AN_OBJECT = 1024


def as_columns(features: Any, labels: Any) -> tuple[Any, Any, int]:
    """Both structures with columns as leaves, and the row count. Only Python lists are copied."""
    leaves = flatten_pair(_from_frames(features), _from_frames(labels))
    columns = {path: _as_column(leaf, stored_name(path)) for path, leaf in leaves.items()}
    lengths = {len(column): stored_name(path) for path, column in reversed(columns.items())}
    if len(lengths) > 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in reversed(lengths.items()))
        raise DataError(
            f"Each array needs a row for each example, but their lengths differ: {found}."
        )
    if not any(lengths) or not any(path[0] == FEATURES for path in columns):
        raise DataError("The arrays are empty. There must be at least one feature and one example.")
    _require_one_index(leaves)
    pair = unflatten(columns)
    return pair[FEATURES], pair.get(LABELS), next(iter(lengths))


def schema_of_columns(features: Any, labels: Any) -> Schema:
    leaves = flatten_pair(features, labels).items()
    return Schema.from_leaves(
        {path: _spec_of(column, stored_name(path)) for path, column in leaves}
    )


def take_from(column: Any, rows: np.ndarray) -> Any:
    """Some rows of a column, which is `None` if it is absent."""
    if column is None:
        return [None] * len(rows)
    if isinstance(column, np.ndarray):
        return take_rows(column, rows)
    is_plain = isinstance(column.type, pa.LargeListType) and not column.type.value_type.num_fields
    if (
        is_plain
        and pa.types.is_primitive(column.type.value_type)
        and column.type.value_type != pa.bool_()
    ):
        return gather.take(column, rows)
    return column.take(rows)


def as_python(values: Mapping[Any, Any]) -> dict[Any, Any]:
    """The same values, of which none lie in an Arrow array."""
    found = dict(values)
    for key, own in values.items():
        if isinstance(own, pa.Array):
            found[key] = as_values(own)
    return found


def content_of(columns: Mapping[str, Any]) -> Content:
    """Arrays that are mapped from files, read-only, are untouched as long as those are."""
    own = {key: column for key, column in columns.items() if column is not None}

    def digests() -> Iterator[str | None]:
        for key, column in own.items():
            digest = hashlib.sha256(key.encode())
            step = _rows_digested_together(column)
            for start in range(0, len(column), step):
                rows = column[start : start + step]
                for each in _as_numpy(rows):
                    if each.dtype.hasobject:
                        digest.update(of_values(each).encode())
                    else:
                        digest.update(np.ascontiguousarray(each).reshape(-1).view(np.uint8).data)
                yield None
            yield digest.hexdigest()

    stamps = [_stamp_of(column) for column in own.values()]
    size = sum(len(x) * BYTES_DIGESTED_TOGETHER // _rows_digested_together(x) for x in own.values())
    return Content(digests, size, stamp=None if None in stamps else of_values(list(own), stamps))


def _rows_digested_together(column: Any) -> int:
    is_plain = isinstance(column, np.ndarray) and not column.dtype.hasobject
    row_bytes = column[:1].nbytes if is_plain else _BYTES_AS_SLOW_AS_AN_OBJECT
    return max(BYTES_DIGESTED_TOGETHER // max(row_bytes, 1), 1)


def _stamp_of(column: Any) -> str | None:
    whole = column
    while isinstance(getattr(whole, "base", None), np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and whole.mode == "r" and whole.filename):
        return None
    try:
        status = os.stat(whole.filename)
    except OSError:  # A mapping outlives its file's name.
        return None
    start = whole.offset + column.ctypes.data - whole.ctypes.data
    view = start, column.shape, column.strides, column.dtype.str
    return of_values(str(whole.filename), status.st_mtime_ns, status.st_ctime_ns, view)


def _require_one_index(leaves: Mapping[Path, Any]) -> None:
    indexes = [(stored_name(path), x.index) for path, x in leaves.items() if hasattr(x, "iloc")]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise DataError(
                f"{indexes[0][0]!r} and {name!r} have different pandas indexes, so it is unclear "
                "which rows belong together. To pair them by index, reindex one with the other's. "
                "To pair them by position, call reset_index(drop=True) on both."
            )


def _from_frames(data: Any) -> Any:
    if isinstance(data, pa.RecordBatch | pa.Table):
        return _from_frames(dict(zip(data.schema.names, data.columns, strict=True)))
    if isinstance(data, pa.Array | pa.ChunkedArray) and pa.types.is_struct(data.type):
        return _from_frames(dict(zip(data.type.names, data.flatten(), strict=True)))
    if hasattr(data, "columns") and hasattr(data, "iloc"):
        names = collections.Counter(map(str, data.columns))
        repeated = [name for name, count in names.items() if count > 1]
        if repeated:
            raise DataError(
                f"The DataFrame repeats the column name {listing(repeated)}. Rename or drop one."
            )
        return {str(name): data[name] for name in data.columns}
    if isinstance(data, np.ndarray) and data.dtype.names:
        return {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        return {key: _from_frames(x) for key, x in data.items()}
    return data


def _as_column(data: Any, name: str) -> np.ndarray | pa.Array:
    if isinstance(data, pa.ChunkedArray):
        if data.num_chunks == 1:
            return data.chunk(0)
        return data.combine_chunks()
    if isinstance(data, pa.Array):
        return data
    if hasattr(data, "isna") and not (isinstance(data.dtype, np.dtype) and data.dtype != object):
        if data.isna().any():  # pandas has several marks for a missing value, and we have one.
            return object_array(
                None if gap else x for x, gap in zip(data, data.isna(), strict=True)
            )
        data = data.tolist() if data.dtype.kind == "O" else data.to_numpy()
    if isinstance(data, list | tuple):
        try:
            column = as_array(data)
        except ValueError:
            return _as_lists(data)
        if column.dtype.kind in "SU":
            return np.array(data, dtype=object)
        return column
    column = np.asarray(data)
    if not column.ndim:
        raise DataError(f"{name!r} must be an array with a row for each example, not {data!r:.60}.")
    return column


def _as_lists(rows: Any) -> np.ndarray | pa.Array:
    """Vectors of one dtype are laid end to end, so that taking some needs no loop in Python."""
    if not isinstance(rows, list) or set(map(type, rows)) != {np.ndarray}:
        return object_array(rows)
    dtype = rows[0].dtype
    if {(x.dtype, x.ndim) for x in rows} != {(dtype, 1)} or dtype.kind not in "biuf":
        return object_array(rows)
    offsets = offsets_of(np.fromiter(map(len, rows), np.int64))
    return pa.LargeListArray.from_arrays(
        offsets, np.concatenate(rows, dtype=dtype.newbyteorder("="))
    )


def _as_numpy(column: np.ndarray | pa.Array) -> list[np.ndarray]:
    """Arrays that hold all of it."""
    if isinstance(column, np.ndarray):
        return [column]
    if not column.type.num_fields:
        return [column.to_numpy(zero_copy_only=False)]
    lengths = pc.list_value_length(column).fill_null(-1).to_numpy()
    return [*_as_numpy(column.flatten()), lengths.astype(np.int64)]


def _spec_of(column: np.ndarray | pa.Array, name: str) -> FeatureSpec:
    if isinstance(column, pa.Array):
        return spec_of_type(column.type, name)
    if isinstance(column, np.ndarray) and (column.dtype != object or column.ndim > 1):
        return infer_spec(column[:1], name, batch_axes=1)
    rows = [row for row in column if row is not None]
    if not rows:
        raise SpecError(f"{name!r} has no values to make a spec from. Set feature_spec.")
    if isinstance(rows[0], str | bytes):
        return infer_spec(rows[0], name)
    spec = infer_spec(max(rows, key=np.size), name)
    shapes = {np.shape(row) for row in rows}
    sizes = zip(*(shape for shape in shapes if len(shape) == len(spec.shape)), strict=True)
    return spec.replace(
        shape=tuple(axis[0] or None if len(set(axis)) == 1 else None for axis in sizes)
    )
