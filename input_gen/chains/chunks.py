"""A transformed source as chunks: those of the stored data, with other numbers of rows in them."""

import dataclasses
import functools

import numpy as np

from input_gen.base.errors import DataError
from input_gen.chains.transformed import TransformedSource, counting
from input_gen.columns.rows import ID, Rows, in_pieces, length, offsets_of, ranges
from input_gen.order.by_chunks import Chunks, Held, held_together
from input_gen.order.options import Order
from input_gen.runtime.graphs import eagerly
from input_gen.sources.source import PartedSource, Visit

_MOST_CHUNKS = 2**20


def chunks_of(source: PartedSource, order: Order, window: int | None, rows: int) -> Chunks | None:
    """Its chunks for this window. Rows that go by number become chunks, `rows` to a window."""
    if held := source.numbered(Visit(hosts=order.shard.count)):
        return _NumberedChunks(held, rows)
    return source.chunks(dataclasses.replace(order, window=window))


class TransformedChunks(Chunks):
    """`needs_ids` says whether the stored rows must have the ids that they have in stored order."""

    def __init__(self, source: TransformedSource, stored: Chunks, *, needs_ids: bool) -> None:
        self._source, self._stored = source, stored
        self.count, self.per_window = stored.count, stored.per_window
        self._sizes: np.ndarray | None = None
        if needs_ids:
            stored.first_ids()

    def first_ids(self) -> np.ndarray:
        return self._stored.first_ids()

    def sizes(self) -> np.ndarray:
        def make_pass() -> np.ndarray:
            windows = np.array_split(np.arange(self.count), -(-self.count // self.per_window))
            with eagerly():
                return np.concatenate([self._count(each) for each in counting(windows)])

        if self._sizes is None:
            self._sizes = self._source.remembered(make_pass, self._stored.first_ids(), self.count)
        return self._sizes

    @property
    def has_fixed_sizes(self) -> bool:
        return self._source.has_fixed_counts

    def read(self, chunks: np.ndarray, epoch: int = 0) -> Held:
        stored_order = np.argsort(chunks)  # Then each piece is one stretch of the buffer.
        held = self._transformed(chunks[stored_order], epoch)
        starts, sizes = np.empty((2, len(chunks)), np.int64)
        starts[stored_order], sizes[stored_order] = offsets_of(held.sizes)[:-1], held.sizes
        if self._sizes is not None and (sizes != self._sizes[chunks]).any():
            raise DataError(
                "The transforms give another number of examples than when they were counted. A "
                "function must treat an example alike each time, whichever others are beside it."
            )
        places = ranges(starts, sizes)
        return Held(sizes, lambda numbers: held.take(places[numbers]))

    def _transformed(self, chunks: np.ndarray, epoch: int) -> Held:
        source, (stored, pieces) = self._source, self._read_pieces(chunks)
        results = source.for_each(functools.partial(source.transformed, epoch=epoch), pieces)
        origins = _across(pieces, [origins for _, origins in results])
        return held_together(by_chunk(stored, origins), [rows for rows, _ in results if rows])

    def _count(self, chunks: np.ndarray) -> np.ndarray:
        return by_chunk(*self._origins(chunks))

    def _origins(self, chunks: np.ndarray) -> tuple[Held, np.ndarray]:
        stored, pieces = self._read_pieces(chunks)
        return stored, _across(pieces, self._source.for_each(self._source.origins, pieces))

    def _read_pieces(self, chunks: np.ndarray) -> tuple[Held, list[Rows]]:
        stored, size = self._stored.read(chunks), self._source.runner.piece_rows
        count = int(stored.sizes.sum())
        return stored, list(in_pieces(stored.take(np.arange(count)), size)) if count else []


def by_chunk(stored: Held, origins: np.ndarray) -> np.ndarray:
    """How many rows have come of each chunk."""
    return np.diff(np.searchsorted(origins, offsets_of(stored.sizes)))


def _across(pieces: list[Rows], origins: list[np.ndarray]) -> np.ndarray:
    firsts = offsets_of([length(each) for each in pieces])
    return np.concatenate([firsts[:0], *(x + at for x, at in zip(origins, firsts, strict=False))])


class _NumberedChunks(Chunks):
    """Up to a million rows are a chunk each, so shuffling the chunks shuffles them all."""

    def __init__(self, held: Held, window: int) -> None:
        total = int(held.sizes[0])
        size = max(-(-total // _MOST_CHUNKS), 1)
        self._held, self._edges = held, np.append(np.arange(0, max(total, 1), size), total)
        self.count, self.per_window = len(self._edges) - 1, max(window // size, 1)

    def sizes(self) -> np.ndarray:
        return np.diff(self._edges)

    def first_ids(self) -> np.ndarray:
        return np.asarray(self._held.take(self._edges[:-1])[ID])

    def read(self, chunks: np.ndarray, epoch: int = 0) -> Held:
        sizes = self._edges[chunks + 1] - self._edges[chunks]
        numbers = ranges(self._edges[chunks], sizes)
        return Held(sizes, lambda rows: self._held.take(numbers[rows]))
