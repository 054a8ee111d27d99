"""Converts and shuffles a table's many columns of single values together.

With a call for each, threads would spend their time in passing Python's lock back and forth.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from input_gen.base.buffers import shareable
from input_gen.columns.rows import Bundle, Rows, Spans
from input_gen.formats.tables.fields import IS_THERE, Field
from input_gen.formats.tables.nested import nulls_in
from input_gen.formats.tables.numbers import Spelling
from input_gen.formats.tables.table import Cells
from input_gen.formats.tables.values import as_array, as_values
from input_gen.specs.feature_spec import is_optional

Arrays = dict[str, pa.Array]


class ArrowBundle(Bundle):
    """Arrow shuffles a column at a time, while that lies in the processor's cache.

    Args:
        dtypes: What the columns of numbers are. Arrow holds only their bits.
    """

    def __init__(self, table: pa.Table, dtypes: Mapping[str, np.dtype]) -> None:
        self._table, self._dtypes = table, dtypes

    def __getitem__(self, rows: slice | np.ndarray) -> "ArrowBundle":
        if isinstance(rows, slice):
            return ArrowBundle(self._table[rows], self._dtypes)
        return ArrowBundle(pc.take(self._table, rows, boundscheck=False), self._dtypes)

    def followed_by(self, others: Sequence[Any]) -> "ArrowBundle":
        tables = [self._table, *(each._table for each in others)]
        return ArrowBundle(pa.concat_tables(tables), self._dtypes)

    def columns(self) -> Rows:
        found: Rows = {}
        for key, chunks in zip(self._table.column_names, self._table.columns, strict=True):
            array = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
            is_numbers = key in self._dtypes
            found[key] = array.to_numpy().view(self._dtypes[key]) if is_numbers else _spans(array)
        return found


def _spans(strings: pa.BinaryArray) -> Spans:
    """In 32 bits, and at addresses that the graph takes without a copy."""
    _, offsets, data = strings.buffers()
    edges = np.frombuffer(offsets or bytes(4), np.int32, strings.offset + len(strings) + 1)
    starts = edges[strings.offset : -1]
    low, high = int(edges[strings.offset]), int(edges[-1])
    lengths = np.subtract(edges[strings.offset + 1 :], starts, shareable(starts.shape, edges.dtype))
    if strings.null_count:  # Any bytes may lie under a null.
        lengths *= ~nulls_in(strings)
    return Spans(bytes(memoryview(data or b"")[low:high]), starts - low if low else starts, lengths)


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
        if cells.has_empty_nulls or _have_empty_nulls(strings):
            strings = _without_nulls(strings)  # They slow the shuffle.
        return {field.key: array for field, array in zip(fields, strings, strict=True)}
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
    return {
        field.key + suffix: column.slice(number * count, count)
        for number, field in enumerate(fields)
        for suffix, column in columns.items()
    }
