"""Rows in Python, between reading and the graph: NumPy columns by name. It needs no TensorFlow."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.base.buffers import misalignment, shareable, take_rows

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
"""A table's columns, as one record batch of Arrow's in which nulls are still null."""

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

    def __getitem__(self, rows: slice | np.ndarray) -> "Spans":
        return Spans(self.data, self.starts[rows], self.lengths[rows])


@dataclasses.dataclass(frozen=True)
class _Picked:
    """Rows of an array that `concatenate` has yet to copy."""

    array: np.ndarray
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "_Picked":
        return _Picked(self.array, self.numbers[rows])


def first_id(part: Any) -> Any:
    """An id holds the number of a file, a row group or the like, and then a place within that."""
    return part * 2**_INDEX_BITS


def split_id(row_id: Any) -> tuple[Any, Any]:
    return row_id // 2**_INDEX_BITS, row_id % 2**_INDEX_BITS


def object_array(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object)


def offsets_of(sizes: Any) -> np.ndarray:
    """Where each of these stretches begins if they lie end to end, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The numbers in all of these ranges, one after the other."""
    offsets = offsets_of(sizes)
    return (starts - offsets[:-1]).repeat(sizes) + np.arange(offsets[-1])


def length(rows: Rows) -> int:
    return len(rows[ID])


def cut(rows: Rows, start: int, stop: int) -> Rows:
    return dict(zip(rows, map(operator.itemgetter(slice(start, stop)), rows.values()), strict=True))


def take(rows: Rows, numbers: np.ndarray) -> Rows:
    return {key: _taken(column, numbers) for key, column in rows.items()}


def pick(rows: Rows, numbers: np.ndarray) -> Rows:
    """Like `take`, for rows that will only be cut and concatenated. That saves one copy."""
    return {
        key: _Picked(column, numbers) if isinstance(column, np.ndarray) else _taken(column, numbers)
        for key, column in rows.items()
    }


def concatenate(pieces: Sequence[Rows]) -> Rows:
    if have_faults(pieces):
        pieces = [{FAULTS: empty_spans(length(piece))} | piece for piece in pieces]
    return {key: column_of(pieces, key) for key in pieces[0]}


def have_faults(pieces: Sequence[Rows]) -> bool:
    return any(map(operator.contains, pieces, itertools.repeat(FAULTS)))


def column_of(pieces: Sequence[Rows], key: str) -> Any:
    columns = list(map(operator.itemgetter(key), pieces))
    if len(columns) == 1 and not isinstance(columns[0], _Picked):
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


def regrouped(blocks: Iterable[Rows], sizes: Sequence[int]) -> Iterator[list[Rows]]:
    """The pieces of groups of these sizes, over and over, and then those of the rest."""
    waiting: list[Rows] = []
    cycle = itertools.cycle(sizes)
    wanted = next(cycle)
    for rows in blocks:
        done, count = 0, length(rows)
        while count - done >= wanted:
            yield [*waiting, cut(rows, done, done + wanted)]
            done, waiting, wanted = done + wanted, [], next(cycle)
        if done < count:
            waiting, wanted = [*waiting, cut(rows, done, count)], wanted - (count - done)
    if waiting:
        yield waiting


def with_objects(rows: Rows) -> Rows:
    """The same rows with a bytes object for each span, as a block from the graph has."""

    def objects(spans: Spans) -> np.ndarray:
        data, bounds = spans.data.data, zip(spans.starts, spans.starts + spans.lengths, strict=True)
        return object_array(bytes(data[start:stop]) for start, stop in bounds)

    return {key: objects(x) if isinstance(x, Spans) else x for key, x in rows.items()}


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
    like = columns[0].array if isinstance(columns[0], _Picked) else columns[0]
    result, done = shareable((sum(map(len, columns)), *like.shape[1:]), like.dtype), 0
    if not any(map(isinstance, columns, itertools.repeat(_Picked))):
        return np.concatenate(columns, out=result, casting="unsafe")
    for column in columns:
        own = result[done : (done := done + len(column))]
        if isinstance(column, _Picked):
            take_rows(column.array, column.numbers, own)
        else:
            own[...] = column
    return result
