"""Converts and shuffles a table's many columns of single values together.

With a call for each, threads would spend their time in passing Python's lock back and forth.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.base.buffers import as_shareable, shareable
from input_gen.base.lazy import tf
from input_gen.columns.rows import Bundle, Rows, Spans
from input_gen.formats.tables.fields import IS_THERE, Field
from input_gen.formats.tables.nested import nulls_in
from input_gen.formats.tables.numbers import Spelling
from input_gen.formats.tables.table import Cells
from input_gen.formats.tables.values import as_array, as_values, spans_of
from input_gen.specs.feature_spec import is_optional
from input_gen.specs.schema import NULL


class NumberBundle(Bundle):
    """A matrix, in which each of the `keys` has a row. So each column is shuffled by itself."""

    def __init__(self, matrix: np.ndarray, keys: Sequence[str]) -> None:
        self._matrix, self._keys = matrix, keys

    def __getitem__(self, rows: slice | np.ndarray) -> "NumberBundle":
        if isinstance(rows, slice):
            return NumberBundle(self._matrix[:, rows], self._keys)
        return NumberBundle(self._matrix.take(rows, axis=1, mode="clip"), self._keys)

    def followed_by(self, others: Sequence[Any]) -> "NumberBundle":
        pieces = [each._matrix for each in (self, *others)]
        room = shareable((len(self._keys), sum(x.shape[1] for x in pieces)), self._matrix.dtype)
        return NumberBundle(np.concatenate(pieces, axis=1, out=room), self._keys)

    def end_to_end(self) -> np.ndarray:
        return as_shareable(self._matrix).reshape(-1)

    def columns(self) -> Rows:
        return dict(zip(self._keys, self._matrix, strict=True))


class StringBundle(Bundle):
    """Arrow shuffles a column at a time, while that lies in the processor's cache."""

    def __init__(self, columns: pa.StructArray) -> None:
        self._columns = columns

    def __getitem__(self, rows: slice | np.ndarray) -> "StringBundle":
        if isinstance(rows, slice):
            return StringBundle(self._columns[rows])
        return StringBundle(pc.take(self._columns, rows, boundscheck=False))

    def followed_by(self, others: Sequence[Any]) -> "StringBundle":
        return StringBundle(pa.concat_arrays([each._columns for each in (self, *others)]))

    def end_to_end(self) -> Spans:
        return spans_of(pa.concat_arrays(self._columns.flatten()))

    def columns(self) -> Rows:
        spans = map(spans_of, self._columns.flatten())
        return dict(zip(self._columns.type.names, spans, strict=True))


def bundled(columns: Any, keys: Sequence[str]) -> Bundle:
    """From a matrix, or from a list of columns. Spans must lie end to end."""
    if isinstance(columns[0], np.ndarray):
        return NumberBundle(np.asarray(columns), keys)
    arrays = [as_array(x).cast(pa.binary()) if isinstance(x, Spans) else x for x in columns]
    return StringBundle(pa.StructArray.from_arrays(arrays, keys))


def _have_empty_nulls(strings: list[pa.BinaryArray]) -> bool:
    if not any(each.null_count for each in strings):
        return True
    in_values = pc.sum(pc.binary_length(pa.chunked_array(strings)), min_count=0).as_py()
    return bool(in_values == sum(each.total_values_length for each in strings))


def _without_nulls(strings: list[pa.BinaryArray]) -> list[pa.BinaryArray]:
    return [
        pa.Array.from_buffers(x.type, len(x), [None, *x.buffers()[1:]], 0, x.offset)
        for x in strings
    ]


def convert_together(fields: Sequence[Field], cells: Cells) -> dict[str, Any] | None:
    """By the suffix of their keys, the columns of flat fields of one `kind`.

    It gives `None` if one of them needs care of its own.
    """
    first, count = fields[0], len(cells.ids)
    own = [cells.columns.get(field.name) for field in fields]
    arrays = [each.values for each in own if each and not each.levels]
    commas = {field.name in cells.decimal_commas for field in fields}
    are_alike = len(arrays) == len(own) and len(commas) == len({x.type for x in arrays}) == 1
    if not are_alike or first.needs_own_care:
        return None
    if not is_optional(first.spec) and any(each.null_count for each in arrays):
        return None
    is_text = first.spec.dtype == tf.string and arrays[0].type in (pa.string(), pa.binary())
    if is_text and not (first.filling or first.spec.shape):
        strings = [array.view(pa.binary()) for array in arrays]
        if not (cells.has_empty_nulls or _have_empty_nulls(strings)):
            return None  # Any bytes may lie under a null.
        marks = {NULL: np.stack(list(map(nulls_in, arrays)))} if first.spec.keep_null else {}
        return {"": _without_nulls(strings), **marks}  # Nulls slow the shuffle.
    spelling = Spelling(commas.pop(), first.is_inferred)
    whole = pa.concat_arrays(arrays)
    data, is_null, flaws = as_values(
        whole, first.spec.dtype, first.filling, spelling, in_place=True
    )
    if flaws or (not is_optional(first.spec) and is_null.any()):
        return None
    if isinstance(data, Spans):
        strings = as_array(data).cast(pa.binary())
        columns: dict[str, Any] = {
            "": [strings.slice(at * count, count) for at in range(len(fields))]
        }
    else:
        columns = {"": data.reshape(len(fields), count)}
    if first.spec.shape:
        columns[IS_THERE] = (~is_null | (first.filling is not None)).reshape(len(fields), count)
    return columns | ({NULL: is_null.reshape(len(fields), count)} if first.spec.keep_null else {})
