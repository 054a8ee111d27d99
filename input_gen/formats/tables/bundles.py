"""Converts and shuffles a table's many columns of single values together.

With a call for each, threads would spend their time in passing Python's lock back and forth.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from input_gen.columns.rows import Bundle, Rows, Spans
from input_gen.formats.tables.fields import IS_THERE, Field
from input_gen.formats.tables.numbers import Spelling
from input_gen.formats.tables.table import Cells
from input_gen.formats.tables.values import as_array, as_values, spans_of
from input_gen.specs.feature_spec import is_optional

Arrays = dict[str, list[pa.Array]]
"""By the suffix of their keys, a column for each of some fields."""


class ArrowBundle(Bundle):
    """Arrow shuffles a column at a time, while that lies in the processor's cache.

    Args:
        dtype: What its numbers are, of which Arrow holds only the bits. Strings are objects.
    """

    def __init__(self, columns: pa.StructArray, dtype: np.dtype) -> None:
        self._columns, self._dtype = columns, dtype

    def __getitem__(self, rows: slice | np.ndarray) -> "ArrowBundle":
        if isinstance(rows, slice):
            return ArrowBundle(self._columns[rows], self._dtype)
        return ArrowBundle(pc.take(self._columns, rows, boundscheck=False), self._dtype)

    def followed_by(self, others: Sequence[Any]) -> "ArrowBundle":
        return ArrowBundle(pa.concat_arrays([x._columns for x in (self, *others)]), self._dtype)

    def end_to_end(self) -> Any:
        return self._plain(pa.concat_arrays(self._columns.flatten()))

    def columns(self) -> Rows:
        arrays = map(self._plain, self._columns.flatten())
        return dict(zip(self._columns.type.names, arrays, strict=True))

    def _plain(self, array: pa.Array) -> Any:
        return spans_of(array) if self._dtype.hasobject else array.to_numpy().view(self._dtype)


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


def in_arrow(column: Spans | np.ndarray) -> pa.Array:
    """Spans must lie end to end."""
    if isinstance(column, Spans):
        return as_array(column).cast(pa.binary())
    kind = pa.from_numpy_dtype(np.dtype(f"u{column.itemsize}"))
    return pa.Array.from_buffers(kind, len(column), [None, pa.py_buffer(column.view(np.uint8))])


def convert_together(fields: Sequence[Field], cells: Cells) -> Arrays | None:
    """What flat fields of one `kind` would each give, unless one needs care of its own."""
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
        return {"": _without_nulls(strings)}  # They slow the shuffle.
    spelling = Spelling(commas.pop(), first.is_inferred)
    whole = pa.concat_arrays(arrays)
    data, is_null, flaws = as_values(
        whole, first.spec.dtype, first.filling, spelling, in_place=True
    )
    if flaws or (not is_optional(first.spec) and is_null.any()):
        return None
    columns = {"": in_arrow(data)}
    if first.spec.shape:
        columns[IS_THERE] = in_arrow(~is_null | (first.filling is not None))
    starts = range(0, count * len(fields), count) if count else [0] * len(fields)
    return {suffix: [x.slice(at, count) for at in starts] for suffix, x in columns.items()}
