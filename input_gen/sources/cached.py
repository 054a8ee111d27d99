"""`cache`: examples that are kept in a store, and read by their numbers in it.

The numbers take the place of the source's rows and go through the same plan, so on one host the
stream does not change.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.columns.blocks import Block
from input_gen.columns.handover import NUMBERS, fetched
from input_gen.columns.kept_pixels import KeptPixels
from input_gen.columns.rows import ID, Rows, first_id, ranges
from input_gen.columns.store import ColumnStore
from input_gen.order.by_chunks import Chunks, Held
from input_gen.order.options import Order
from input_gen.order.shares import Shard, Slice
from input_gen.runtime.site import Site
from input_gen.sources.decoder import Decoder, StoredRows
from input_gen.sources.source import PartedSource, Visit, WrappedSource
from input_gen.specs.schema import Columns

MemoryCaches = dict[tuple[str, Shard], tuple[str, ColumnStore, KeptPixels]]
"""What a generator keeps between its datasets for each mode and shard, under a key."""

_NUMBER = "number"


class SourceToCache(WrappedSource):
    """Asks the pipeline for a cache, which can be filled only once the host is known.

    Args:
        folder: Where to keep it, or `None` for memory.
    """

    def __init__(
        self, inner: PartedSource, mode: str, folder: str | None, kept: MemoryCaches
    ) -> None:
        super().__init__(inner)
        if not inner.traits.repeats_itself:
            what = (
                "random transforms" if inner.traits.made_by else "a generator that takes a `seed`"
            )
            raise ValueError(
                f"cache would freeze {what}, whose epochs differ. Leave cache out, or move the "
                "randomness to preprocess_fn, or to a Map after all that changes the count."
            )
        reason = "cache keeps its examples in the trainer's process"
        self.traits = dataclasses.replace(inner.traits, needs_python=reason)
        self.mode, self.folder, self.kept = mode, folder, kept


class CachedSource(WrappedSource):
    """Reads a store that was filled in stored order, as the source itself would be read."""

    def __init__(self, wanted: SourceToCache, store: ColumnStore) -> None:
        super().__init__(wanted.inner)
        self._ids = store.column(ID)
        self.traits, self.signature = wanted.traits, {_NUMBER: NUMBERS, ID: NUMBERS}
        self.decoder = _StoreDecoder(wanted.decoder, wanted.mode, store)

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        low, high = self._numbers_of(piece)
        for first in range(low, high, visit.block_rows):
            yield self.rows(np.arange(first, min(first + visit.block_rows, high), dtype=np.int64))

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int]:
        return [high - low for low, high in map(self._numbers_of, pieces)]

    def expect(self, part: int) -> None:
        return

    def chunks(self, order: Order) -> Chunks | None:
        inner = self.inner.chunks(order)
        return inner and _CachedChunks(inner, self._ids, self.rows)

    def numbered(self, visit: Visit) -> Held | None:
        return self.inner.numbered(visit) and self._all()

    def _all(self) -> Held:
        return Held(np.array([len(self._ids)]), self.rows)

    def rows(self, numbers: np.ndarray) -> Rows:
        return {_NUMBER: numbers, ID: self._ids[numbers]}

    def _numbers_of(self, piece: Slice) -> tuple[int, int]:
        low, high = np.searchsorted(self._ids, [first_id(piece.part), first_id(piece.part + 1)])
        return int(low), int(high)


class CachedInAnyOrder(CachedSource):
    """Reads a store of shuffled rows. It has no parts any more, so only `numbered` may be used."""

    def numbered(self, visit: Visit) -> Held:
        return self._all()


class _CachedChunks(Chunks):
    def __init__(self, inner: Chunks, ids: np.ndarray, rows: Callable[[np.ndarray], Rows]) -> None:
        self._rows = rows
        self.count, self.per_window, self._ids = inner.count, inner.per_window, inner.first_ids()
        self._edges = np.append(np.searchsorted(ids, self._ids), len(ids))

    def first_ids(self) -> np.ndarray:
        return self._ids

    def sizes(self) -> np.ndarray:
        return np.diff(self._edges)

    def read(self, chunks: np.ndarray, epoch: int = 0) -> Held:
        sizes = self._edges[chunks + 1] - self._edges[chunks]
        numbers = ranges(self._edges[chunks], sizes)
        return Held(sizes, lambda rows: self._rows(numbers[rows]))


class _StoreDecoder(Decoder):
    """Where crops are random the store holds stored rows, as their pixels may not fit."""

    def __init__(self, inner: Decoder, mode: str, store: ColumnStore) -> None:
        super().__init__(inner.schema, mode)
        self._inner, self._store, self.may_fail = inner, store, inner.is_random
        self.nests_lists, self.knows_row_bytes = inner.nests_lists, inner.knows_row_bytes
        self.is_random = self.needs_single_batches = inner.is_random

    def decode(self, block: Block, seed: tf.Tensor | None, site: Site) -> Columns:
        rows = fetched(self._store.take, block[_NUMBER], self._store.signature)
        if self.is_random:
            return self._inner.decode(rows, seed, site)
        return {key: rows[key] for key in self.schema.column_keys()}

    def place(self, block: Block, row: int) -> str:
        return self._inner.place(self._store.take(block[_NUMBER][row : row + 1]), 0)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        if self.is_random:
            yield from self._inner.faults(self._store.take(block[_NUMBER]))

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        if self.is_random:
            yield from self._inner.records_in(self._store.take(block[_NUMBER]))
