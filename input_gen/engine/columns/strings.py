"""`Strings`: the text of a decoded column, which NumPy could hold only as Python objects."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.buffers import misalignment, shareable
from input_gen.engine.columns import kernels
from input_gen.order.offsets import offsets_of

_GAP_WORTH_COPYING = 16  # Between two records lie so many bytes of their frames.


_data, _starts, _lengths = map(operator.attrgetter, ("data", "starts", "lengths"))


class Strings:
    """Byte strings in any shape, as stretches of one array of bytes. Selecting copies none."""

    __slots__ = ("data", "lengths", "starts")

    def __init__(self, data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.data = data
        self.starts = starts
        self.lengths = lengths

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> "Strings":
        return Strings(self.data, self.starts[rows], self.lengths[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.starts.shape

    def reshape(self, shape: Any) -> "Strings":
        return Strings(self.data, self.starts.reshape(shape), self.lengths.reshape(shape))


def as_strings(strings: Strings | Sequence[bytes] | np.ndarray) -> Strings:
    if isinstance(strings, Strings):
        return strings
    lengths = np.fromiter(map(len, strings), np.int64)
    return Strings(np.frombuffer(b"".join(strings), np.uint8), offsets_of(lengths)[:-1], lengths)


def empty_strings(count: int) -> Strings:
    return Strings(np.zeros(0, np.uint8), *np.zeros((2, count), np.int64))


def joined(columns: Sequence[Strings]) -> Strings:
    """All these strings, in an array that holds little else."""
    columns = list(itertools.compress(columns, map(len, map(_starts, columns))))
    if not columns:
        return empty_strings(0)
    counts = np.array(list(map(len, map(_starts, columns))))
    firsts = offsets_of(counts)[:-1]
    starts = np.concatenate(list(map(_starts, columns)))
    lengths = np.concatenate(list(map(_lengths, columns)))
    lows = np.minimum.reduceat(starts, firsts)
    highs = np.maximum.reduceat(starts + lengths, firsts)
    is_loose = highs - lows > 1.5 * np.add.reduceat(lengths, firsts) + _GAP_WORTH_COPYING * counts
    if is_loose.any():
        pairs = zip(columns, is_loose.tolist(), strict=True)
        return joined([compacted(column) if own else column for column, own in pairs])
    if len(columns) == 1:
        low = max(lows[0] - misalignment(columns[0].data[lows[0] :]), 0)
        return Strings(columns[0].data[low : highs[0]], starts - low, lengths)
    data = list(map(operator.getitem, map(_data, columns), map(slice, lows, highs)))
    starts += (offsets_of(highs - lows)[:-1] - lows).repeat(counts)
    return Strings(_concatenated(data), starts, lengths)


def compacted(strings: Strings) -> Strings:
    """The same strings, end to end."""
    data, offsets = end_to_end(strings)
    return Strings(data, offsets[:-1], strings.lengths)


def _concatenated(columns: Sequence[Any]) -> np.ndarray:
    result = shareable((sum(map(len, columns)),), columns[0].dtype)
    return np.concatenate(columns, out=result)


def end_to_end(strings: Strings) -> tuple[np.ndarray, np.ndarray]:
    """Their bytes, and the offsets of each among those."""
    offsets = offsets_of(strings.lengths)
    first = strings.starts[:1].sum()
    if (strings.starts - first == offsets[:-1]).all():
        return strings.data[first : first + offsets[-1]], offsets
    data = shareable((offsets[-1],), np.dtype(np.uint8))
    kernels.copy_strings(strings.data, np.ascontiguousarray(strings.starts), offsets, data)
    return data, offsets


def as_arrow(strings: Strings) -> pa.Array:
    data, offsets = end_to_end(strings)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def strings_of(array: pa.Array) -> Strings:
    """The strings of an Arrow array, without a copy."""
    if not len(array):
        return empty_strings(0)
    if array.type.num_fields:  # It is a view of lists of bytes.
        data = np.frombuffer(array.values.buffers()[1] or b"", np.uint8)
        return Strings(data, array.offsets.to_numpy(), array.sizes.to_numpy())
    _, offsets, data = array.buffers()
    dtype = "i8" if array.type == pa.large_binary() else "i4"
    edges = np.frombuffer(offsets, dtype, array.offset + len(array) + 1)[array.offset :]
    edges = edges.astype(np.int64, copy=False)
    return Strings(np.frombuffer(data or b"", np.uint8), edges[:-1], edges[1:] - edges[:-1])
