"""Takes rows from several Arrow arrays into one, with one copy of each row's values.

Arrow's own `take` first joins all the arrays, and makes an index for every item of a list.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.buffers import shareable
from input_gen.engine.columns import kernels
from input_gen.engine.columns.values import BYTE
from input_gen.engine.rows import integers
from input_gen.order.offsets import offsets_of, ranges

_LISTS = (pa.ListType, pa.LargeListType)
_WIDE_OFFSETS = (pa.types.is_large_list, pa.types.is_large_binary)


class _Part(NamedTuple):
    """Ranges of one array's items, and where each goes in the result."""

    array: pa.Array
    firsts: np.ndarray
    counts: np.ndarray
    places: np.ndarray


def gather(arrays: Sequence[pa.Array], edges: np.ndarray, rows: np.ndarray) -> pa.Array:
    """`edges` has the number of each array's first row among all, and then their total."""
    if len(arrays) == 1 or not len(rows):
        return take(arrays[0], rows)
    owners = np.searchsorted(edges, rows, "right") - 1
    order = np.argsort(owners, kind="stable")
    bounds = np.searchsorted(owners[order], np.arange(len(arrays) + 1))
    parts = []
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        places = order[bounds[number] : bounds[number + 1]]
        firsts = rows[places] - edges[number]
        parts.append(_Part(arrays[number], firsts, np.ones_like(places), places))
    return _gathered(parts, len(rows))


def take(array: pa.Array, rows: np.ndarray) -> pa.Array:
    rows = np.ascontiguousarray(rows, np.int64)
    if _has_only_scalars(array.type):
        return pc.take(array, integers(rows), boundscheck=False)
    return _gathered([_Part(array, rows, np.ones_like(rows), np.arange(len(rows)))], len(rows))


@functools.lru_cache(64)
def _has_only_scalars(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.StructType) and not any(field.type.num_fields for field in kind)


def _gathered(parts: list[_Part], total: int) -> pa.Array:
    kind = parts[0].array.type
    validity = _validity(parts, total)
    if isinstance(kind, pa.StructType):
        fields = []
        for number in range(kind.num_fields):
            own = [part._replace(array=part.array.field(number)) for part in parts]
            fields.append(_gathered(own, total))
        return pa.Array.from_buffers(kind, total, [validity], children=fields)

    if isinstance(kind, pa.FixedSizeListType):
        size = kind.list_size
        items = [
            _Part(array.values, (firsts + array.offset) * size, counts * size, places * size)
            for array, firsts, counts, places in parts
        ]
        values = _gathered(items, total * size)
        return pa.Array.from_buffers(kind, total, [validity], children=[values])

    if isinstance(kind, _LISTS) or kind in (pa.binary(), pa.large_binary()):
        return _with_offsets(parts, total, validity)

    data = shareable((total * kind.byte_width,), BYTE)
    for array, firsts, counts, places in parts:
        source = np.frombuffer(array.buffers()[1] or b"", BYTE)
        kernels.copy_ranges(source, firsts + array.offset, counts, kind.byte_width, data, places)
    return pa.Array.from_buffers(kind, total, [validity, pa.py_buffer(data)])


def _with_offsets(parts: list[_Part], total: int, validity: pa.Buffer | None) -> pa.Array:
    """Lists, or strings, which are lists of bytes."""
    kind = parts[0].array.type
    dtype = np.int64 if any(is_wide(kind) for is_wide in _WIDE_OFFSETS) else np.int32
    lengths = np.empty(total, np.int64)
    stored = []
    for array, firsts, counts, places in parts:
        own = np.frombuffer(array.buffers()[1] or bytes(8), dtype)[array.offset :]
        items = ranges(firsts, counts)
        lengths[ranges(places, counts)] = own[items + 1] - own[items]
        stored.append(own)
    offsets = offsets_of(lengths)

    inner = []
    for own, (array, firsts, counts, places) in zip(stored, parts, strict=True):
        if isinstance(kind, _LISTS):
            values = array.values
        else:
            data = array.buffers()[2] or pa.py_buffer(b"")
            values = pa.Array.from_buffers(pa.uint8(), data.size, [None, data])
        starts = own[firsts].astype(np.int64)
        inner.append(_Part(values, starts, own[firsts + counts] - starts, offsets[places]))
    values = _gathered(inner, int(offsets[-1]))

    buffers = [validity, pa.array(offsets).cast(pa.from_numpy_dtype(dtype)).buffers()[1]]
    if isinstance(kind, _LISTS):
        return pa.Array.from_buffers(kind, total, buffers, children=[values])
    return pa.Array.from_buffers(kind, total, [*buffers, values.buffers()[1]])


def _validity(parts: list[_Part], total: int) -> pa.Buffer | None:
    with_nulls = [part for part in parts if part.array.null_count]
    if not with_nulls:
        return None
    is_valid = np.ones(total, bool)
    for array, firsts, counts, places in with_nulls:
        bits = np.frombuffer(array.buffers()[0], BYTE)
        items = ranges(firsts + array.offset, counts)
        is_valid[ranges(places, counts)] = bits[items >> 3] >> (items & 7) & 1
    return pa.py_buffer(np.packbits(is_valid, bitorder="little"))
