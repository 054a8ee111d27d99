"""`SelectedSource`: the stored rows that a `Filter`, a `Split` or a `Sample` keeps, undecoded."""

import functools
import threading
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.chains.chunks import TransformedChunks, by_chunk, chunks_of
from input_gen.chains.runner import FAILURES, Runner
from input_gen.chains.steps import Steps
from input_gen.chains.transformed import TransformedSource
from input_gen.columns.blocks import Block, without_empty
from input_gen.columns.layouts import gather_rows
from input_gen.columns.rows import Rows, cut, length, offsets_of, ranges, take, with_objects
from input_gen.order.by_chunks import Chunks, Held
from input_gen.order.options import Order
from input_gen.runtime.graphs import eagerly
from input_gen.runtime.site import Site
from input_gen.sources.source import PartedSource, ReadInGraph

_ROWS_CHECKED, _MOST_ROWS_REMEMBERED = 3, 2**26


class SelectedSource(TransformedSource):
    """A row that cannot be judged for a fault of its own is kept, so that decoding reports it."""

    def __init__(self, stored: PartedSource, steps: Steps) -> None:
        super().__init__(Runner(stored, steps, crops_at_random=False), has_fixed_counts=True)
        self._kept = self.runner.compiled(lambda stages: stages[-1].origins)

    def transformed(self, rows: Rows, epoch: int) -> tuple[Rows | None, np.ndarray]:
        kept = self.origins(rows)
        return take(rows, kept) if len(kept) else None, kept

    def origins(self, rows: Rows) -> np.ndarray:
        try:
            return np.asarray(self._kept(rows, 0))
        except FAILURES as error:
            if (count := length(rows)) == 1:
                if not any(self.decoder.faults(with_objects(rows))):
                    raise self.runner.blame(rows, error) from None
                return np.zeros(1, np.int64)
        first, second = cut(rows, 0, count // 2), cut(rows, count // 2, count)
        return np.concatenate([self.origins(first), self.origins(second) + count // 2])

    def chunks(self, order: Order) -> Chunks | None:
        stored = chunks_of(self.inner, order, order.window, order.window or self.runner.piece_rows)
        return stored and _SelectedChunks(self, stored)

    def reader_in_graph(self, site: Site, block_rows: int) -> ReadInGraph:
        def select(block: Block) -> Block:
            kept = self.runner.stages(block, tf.zeros([], tf.int64))[-1].origins
            return dict(gather_rows(block, kept))

        read = self.inner.reader_in_graph(site, block_rows)
        return lambda part: without_empty(read(part).map(select))

    def first_faults(self) -> Iterator[Mismatch]:
        if self._first_kept:
            yield from (fault for _, fault in self.decoder.faults(self._first_kept))

    @functools.cached_property
    def _first_kept(self) -> Rows | None:
        with eagerly():
            found = (self.transformed(rows, 0)[0] for rows in self.runner.first_rows())
            kept = next(filter(None, found), None)
        if isinstance(self.inner, SelectedSource):  # That may be the one which leaves nothing.
            list(self.inner.first_faults())
        self.runner.require_results(has_found=kept is not None)
        return kept and with_objects(cut(kept, 0, _ROWS_CHECKED))


class _SelectedChunks(TransformedChunks):
    """It remembers which rows it keeps, as far as memory allows, so each is judged only once."""

    def __init__(self, source: SelectedSource, stored: Chunks) -> None:
        super().__init__(source, stored, needs_ids=source.runner.steps.needs_ids)
        self._is_kept = bytearray()  # For each row of each chunk that has been judged.
        self._first_rows = np.full(stored.count, -1)  # Where those are in it.
        self._lock = threading.Lock()

    def unreadable(self) -> Rows | None:
        return self._stored.unreadable()

    def _transformed(self, chunks: np.ndarray, epoch: int) -> Held:
        """The kept rows stay where they were read."""
        stored, kept = self._origins(chunks)
        return Held(by_chunk(stored, kept), lambda numbers: stored.take(kept[numbers]))

    def _origins(self, chunks: np.ndarray) -> tuple[Held, np.ndarray]:
        with self._lock:  # Two iterators may share it.
            return self._remembered_origins(chunks)

    def _remembered_origins(self, chunks: np.ndarray) -> tuple[Held, np.ndarray]:
        if (self._first_rows[chunks] >= 0).all():
            stored = self._stored.read(chunks)
            rows = ranges(self._first_rows[chunks], stored.sizes)
            return stored, np.flatnonzero(np.frombuffer(self._is_kept, bool)[rows])
        stored, kept = super()._origins(chunks)
        if (done := len(self._is_kept)) < _MOST_ROWS_REMEMBERED:
            edges = offsets_of(stored.sizes)
            is_kept = np.zeros(edges[-1], bool)
            is_kept[kept] = True
            self._is_kept += is_kept.tobytes()
            self._first_rows[chunks] = done + edges[:-1]
        return stored, kept
