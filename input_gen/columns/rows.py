"""Rows in Python, between reading and the graph: NumPy columns by name. It needs no TensorFlow."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_gen.base.buffers import take_rows

Rows = dict[str, Any]
"""Arrays, `Spans` or `Bundle`s, with an item for each row. The first is no `Bundle`."""

ID = "id"
"""The column that says where each row came from: its part, then its index in that part."""
EPOCH = "epoch"
"""The column that says which epoch each row is in, where a transform's seed needs that."""
RECORD = "record"
"""The column of serialized records."""

_INDEX_BITS = 40


class Spans(NamedTuple):
    """A column of byte strings, as stretches of one buffer. No row has an object of its own."""

    data: Any
    starts: Any
    lengths: Any


class Bundle(abc.ABC):
    """Many columns that are cut and shuffled as one, until they are handed to the graph."""

    @abc.abstractmethod
    def __getitem__(self, rows: slice | np.ndarray) -> "Bundle": ...

    @abc.abstractmethod
    def followed_by(self, others: Sequence[Any]) -> "Bundle": ...

    @abc.abstractmethod
    def columns(self) -> Rows:
        """Each column of spans has `bytes` of its own, which hold no other rows."""


def unbundled(rows: Rows) -> Rows:
    plain: Rows = {}
    for key, column in rows.items():
        plain |= column.columns() if isinstance(column, Bundle) else {key: column}
    return plain


def first_id(part: Any) -> Any:
    return part * 2**_INDEX_BITS


def split_id(row_id: Any) -> tuple[Any, Any]:
    return row_id // 2**_INDEX_BITS, row_id % 2**_INDEX_BITS


def object_array(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object)


def offsets_of(sizes: Any) -> np.ndarray:
    """Where each of these stretches begins if they lie end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The numbers in all of these ranges, one after the other."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def length(rows: Rows) -> int:
    column = next(iter(rows.values()))
    return len(column.starts if isinstance(column, Spans) else column)


def cut(rows: Rows, start: int, stop: int) -> Rows:
    return {
        key: Spans(x.data, x.starts[start:stop], x.lengths[start:stop])
        if isinstance(x, Spans)
        else x[start:stop]
        for key, x in rows.items()
    }


def take(rows: Rows, numbers: np.ndarray) -> Rows:
    def taken(column: Any) -> Any:
        if isinstance(column, Spans):
            return Spans(column.data, column.starts[numbers], column.lengths[numbers])
        return column[numbers] if isinstance(column, Bundle) else take_rows(column, numbers)

    return {key: taken(column) for key, column in rows.items()}


def concatenate(pieces: Sequence[Rows]) -> Rows:
    def whole(columns: Sequence[Any]) -> Any:
        if isinstance(columns[0], Bundle):
            return columns[0].followed_by(columns[1:])
        return _joined(columns) if isinstance(columns[0], Spans) else np.concatenate(columns)

    if len(pieces) == 1:
        return pieces[0]
    return {key: whole([piece[key] for piece in pieces]) for key in pieces[0]}


def in_pieces(rows: Rows, most: int) -> Iterator[Rows]:
    """Pieces of about equal length."""
    count = length(rows)
    pieces = -(-count // most)
    return (cut(rows, n * count // pieces, (n + 1) * count // pieces) for n in range(pieces))


def in_groups(blocks: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows, `size` at a time, and then the rest."""
    waiting: list[Rows] = []
    count = 0
    for rows in blocks:
        while count + length(rows) >= size:
            yield concatenate([*waiting, cut(rows, 0, size - count)])
            rows, waiting, count = cut(rows, size - count, length(rows)), [], 0
        if length(rows):
            waiting, count = [*waiting, rows], count + length(rows)
    if waiting:
        yield concatenate(waiting)


def with_objects(rows: Rows) -> Rows:
    """The same rows with a bytes object for each span, as a block from the graph has."""

    def objects(spans: Spans) -> np.ndarray:
        return object_array(map(bytes, _views(spans)))

    return {key: objects(x) if isinstance(x, Spans) else x for key, x in unbundled(rows).items()}


def as_spans(strings: "Spans | np.ndarray") -> Spans:
    if isinstance(strings, Spans):
        return strings
    lengths = np.fromiter(map(len, strings), np.int64)
    return Spans(b"".join(strings), offsets_of(lengths)[:-1], lengths)


def trimmed(spans: Spans) -> Spans:
    """The same strings, without the bytes before the first and after the last."""
    if not len(spans.starts):
        return spans._replace(data=b"")
    low, high = int(spans.starts.min()), int((spans.starts + spans.lengths).max())
    return Spans(memoryview(spans.data)[low:high], spans.starts - low, spans.lengths)


def compacted(spans: Spans) -> Spans:
    """The same strings, end to end in bytes of their own."""
    return Spans(b"".join(_views(spans)), offsets_of(spans.lengths)[:-1], spans.lengths)


def _views(spans: Spans) -> Iterator[memoryview]:
    data = memoryview(spans.data)
    for start, size in zip(spans.starts.tolist(), spans.lengths.tolist(), strict=True):
        yield data[start : start + size]


def _joined(columns: Sequence[Spans]) -> Spans:
    columns = [trimmed(each) for each in columns]
    offsets = offsets_of([len(each.data) for each in columns])
    return Spans(
        b"".join(each.data for each in columns),
        np.concatenate([x.starts + at for x, at in zip(columns, offsets, strict=False)]),
        np.concatenate([each.lengths for each in columns]),
    )
