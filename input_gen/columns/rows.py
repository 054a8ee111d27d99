"""Rows in Python, between reading and the graph: NumPy columns by name. It needs no TensorFlow."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.base.buffers import misalignment, shareable, take_rows
from input_gen.base.offsets import offsets_of

Rows = dict[str, Any]
"""Arrays of numbers, `Spans` or a record batch, with an item for each row. One of them is `ID`."""

ID = "id"
"""The column that says where each row is stored. Ids grow in stored order."""

EPOCH = "epoch"
"""The column that says which epoch each row is in, from which transforms' seeds follow."""

FAULTS = "fault"
"""The faults that Python has found, which count only if their rows are used. Good rows lack it."""
RECORD = "record"
"""The column of serialized records."""
CELLS = "cells"
"""The values of any other rows, as one record batch of Arrow's."""

_INDEX_BITS = 40
_GAP_WORTH_COPYING = 16  # Between two records lie so many bytes of their frames.
_data, _starts, _lengths = map(operator.attrgetter, ("data", "starts", "lengths"))


class Spans:
    """A column of byte strings, as stretches of one array of bytes. Selecting copies none."""

    __slots__ = ("data", "lengths", "starts")

    def __init__(self, data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> None:
        self.data, self.starts, self.lengths = data, starts, lengths

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> "Spans":
        return Spans(self.data, self.starts[rows], self.lengths[rows])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.starts.shape

    def reshape(self, shape: Any) -> "Spans":
        return Spans(self.data, self.starts.reshape(shape), self.lengths.reshape(shape))


def first_id(part: Any) -> Any:
    """An id holds the number of a file, a row group or the like, and then a place within that."""
    return part * 2**_INDEX_BITS


def split_id(row_id: Any) -> tuple[Any, Any]:
    return row_id // 2**_INDEX_BITS, row_id % 2**_INDEX_BITS


def object_array(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object)


def length(rows: Rows) -> int:
    return len(rows[ID])


def cut(rows: Rows, start: int, stop: int) -> Rows:
    return dict(zip(rows, map(operator.itemgetter(slice(start, stop)), rows.values()), strict=True))


def take(rows: Rows, numbers: np.ndarray) -> Rows:
    return {key: _taken(column, numbers) for key, column in rows.items()}


def concatenate(pieces: Sequence[Rows]) -> Rows:
    if have_faults(pieces):
        pieces = [{FAULTS: empty_spans(length(piece))} | piece for piece in pieces]
    return {key: column_of(pieces, key) for key in pieces[0]}


def have_faults(pieces: Sequence[Rows]) -> bool:
    return any(map(operator.contains, pieces, itertools.repeat(FAULTS)))


def column_of(pieces: Sequence[Rows], key: str) -> Any:
    columns = list(map(operator.itemgetter(key), pieces))
    if len(columns) == 1:
        return columns[0]
    if isinstance(columns[0], Spans):
        return joined(columns)
    if isinstance(columns[0], pa.RecordBatch):
        return pa.concat_batches(columns)
    return _concatenated(columns)


def in_columns(whole: pa.Array, rows: int) -> Iterator[pa.Array]:
    """The columns of so many rows that lie end to end in an array, and then empty ones forever."""
    return map(whole.slice, itertools.count(0, rows), itertools.repeat(rows))


def in_pieces(rows: Rows, most: int) -> Iterator[Rows]:
    """Pieces of about equal length."""
    count = length(rows)
    pieces = -(-count // most)
    return (cut(rows, n * count // pieces, (n + 1) * count // pieces) for n in range(pieces))


class Regrouper:
    """Hands out the rows of some blocks in groups of any sizes, without copying them."""

    def __init__(self, blocks: Iterable[Rows]) -> None:
        self._blocks = iter(blocks)
        self._held: Rows = {}
        self._done = 0
        self._left = 0

    def take(self, wanted: int) -> list[Rows]:
        """The pieces of the next rows, which are fewer only at the end."""
        pieces = []
        while wanted:
            if not self._left:
                self._held = next(self._blocks, {})
                if not self._held:
                    break
                self._done = 0
                self._left = len(self._held[ID])
            size = min(wanted, self._left)
            pieces.append(cut(self._held, self._done, self._done + size))
            self._done += size
            self._left -= size
            wanted -= size
        if not self._left:
            self._held = {}
        return pieces


def bytes_in(rows: Rows) -> int:
    size = 0
    for column in rows.values():
        if isinstance(column, Spans):
            size += int(column.lengths.sum()) + column.lengths.nbytes
        else:
            size += column.nbytes
    return size


def as_spans(strings: Spans | Sequence[bytes] | np.ndarray) -> Spans:
    if isinstance(strings, Spans):
        return strings
    lengths = np.fromiter(map(len, strings), np.int64)
    return Spans(np.frombuffer(b"".join(strings), np.uint8), offsets_of(lengths)[:-1], lengths)


def empty_spans(count: int) -> Spans:
    return Spans(np.zeros(0, np.uint8), *np.zeros((2, count), np.int64))


def joined(columns: Sequence[Spans]) -> Spans:
    """All these strings, in an array that holds little else."""
    columns = list(itertools.compress(columns, map(len, map(_starts, columns))))
    if not columns:
        return empty_spans(0)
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
        return Spans(columns[0].data[low : highs[0]], starts - low, lengths)
    data = list(map(operator.getitem, map(_data, columns), map(slice, lows, highs)))
    starts += (offsets_of(highs - lows)[:-1] - lows).repeat(counts)
    return Spans(_concatenated(data), starts, lengths)


def compacted(spans: Spans) -> Spans:
    """The same strings, end to end. NumPy has no way to copy stretches, so Arrow does that."""
    # Every second value of this array is a span. `take` never looks at the ones between them.
    count, offsets = len(spans), offsets_of(spans.lengths)
    edges = np.zeros(2 * count + 2, np.int64)
    edges[1:-1:2], edges[2:-1:2] = spans.starts, spans.starts + spans.lengths
    edges[-1] = min(2 * offsets[-1], len(spans.data))  # It reserves memory by the last edge.
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(spans.data)]
    values = pa.Array.from_buffers(pa.large_binary(), 2 * count + 1, buffers)
    odd = pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(np.arange(count) * 2 + 1)])
    data = pc.take(values, odd, boundscheck=False).buffers()[2]
    return Spans(np.frombuffer(data or b"", np.uint8)[: offsets[-1]], offsets[:-1], spans.lengths)


def _taken(column: Any, numbers: np.ndarray) -> Any:
    if isinstance(column, pa.RecordBatch):
        return pc.take(column, numbers, boundscheck=False)
    return take_rows(column, numbers) if isinstance(column, np.ndarray) else column[numbers]


def _concatenated(columns: Sequence[Any]) -> np.ndarray:
    result = shareable((sum(map(len, columns)),), columns[0].dtype)
    return np.concatenate(columns, out=result)
