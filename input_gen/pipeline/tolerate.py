"""`max_bad_records`: takes bad examples out before they are shuffled or counted.

To the later stages they were never there, so batches stay full and resuming stays exact.
"""

import collections
import logging
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from input_gen.pipeline.batch import example_bytes, in_python
from input_gen.pipeline.order import Layout, Order, ReadSlice
from input_gen.pipeline.shard import Slice
from input_gen.pipeline.source import PartedSource, Source, WrappedSource
from input_gen.records.blocks import (
    ID,
    Block,
    first_of,
    gather_rows,
    row_count,
    split_id,
    without_empty,
)
from input_gen.records.graphs import iterate
from input_gen.specs.errors import DataError, Mismatch

_log = logging.getLogger("input_gen")
_BYTES_IN_A_TRIAL = 2**23
_good_counts: dict[tuple[str, Slice], int] = {}


def _if_it_decodes(source: Source, block: Block) -> tf.data.Dataset:
    """The block, or no element if `decode` refuses it."""
    seed = tf.zeros([2], tf.int64)
    attempt = tf.data.Dataset.from_tensors(block).map(lambda rows: source.decode(rows, seed))
    return attempt.ignore_errors().map(lambda _: block)


class TolerantSource(WrappedSource):
    """Skips and reports up to `limit` bad examples in each pass of a host."""

    def __init__(self, inner: PartedSource, limit: int) -> None:
        super().__init__(inner)
        self.needs_python = inner.needs_python or "max_bad_records needs Python to report each one"
        self.content_key = inner.content_key and f"{inner.content_key}, without {limit} bad"
        self.most_skipped = limit
        self._reported: set[str] = set()
        self._lock = threading.Lock()

    def first_faults(self) -> Iterator[Mismatch]:
        by_place = {fault.place: fault for fault in reversed(list(self.inner.first_faults()))}
        if len(by_place) > self.most_skipped:
            yield self._one_too_many(list(by_place.values())[-1 - self.most_skipped])

    def slice_reader(self, share: Sequence[Slice], order: Order, block_size: int) -> ReadSlice:
        if (
            self.parts.random_access
        ):  # Such blocks are sized for row numbers, but here they are decoded.
            block_size = min(block_size, max(_BYTES_IN_A_TRIAL // example_bytes(self.inner), 1))
        read = self.inner.slice_reader(share, order, block_size)
        skipped: dict[int, set[int]] = collections.defaultdict(set)
        clean: set[int] = set()  # Blocks that need no trial in later epochs, by their first id.

        def remember(block: Block) -> bool:
            if self.repeats_itself:
                clean.add(int(block[ID][0]))
            return True

        def good_rows(block: Block) -> np.ndarray:
            tally = skipped[0 if self.repeats_itself else int(block.pop("epoch"))]
            bad = dict(reversed(list(self.inner.faults(block))))
            for row in sorted(bad):
                self._skip(bad[row], int(block[ID][row]), tally)
            return np.setdiff1d(np.arange(len(block[ID])), list(bad)).astype(np.int64)

        def screen(block: Block, epoch: tf.Tensor) -> tf.data.Dataset:
            def where(test: Callable[[Block], bool]) -> Callable[[Block], tf.Tensor]:
                return lambda rows: tf.reshape(in_python(test, {ID: rows[ID][:1]}, tf.bool), [])

            def repair(rows: Block) -> Block:
                columns = rows if self.repeats_itself else {**rows, "epoch": epoch}
                return gather_rows(rows, tf.reshape(in_python(good_rows, columns, tf.int64), [-1]))

            one = tf.data.Dataset.from_tensors(block)
            known = one.filter(where(lambda rows: int(rows[ID][0]) in clean))
            tried = _if_it_decodes(self.inner, block).filter(where(remember))
            return first_of(known, tried, one.map(repair))

        return lambda position, epoch: without_empty(
            read(position, epoch).flat_map(lambda block: screen(block, epoch))
        )

    def slice_counts(self, share: Sequence[Slice]) -> list[int] | None:
        if self.inner.slice_counts(share) is None:
            return None
        key = self.content_key and f"{self.content_key} {self.schema.specs}"
        if key and all((key, piece) in _good_counts for piece in share):
            return [_good_counts[key, piece] for piece in share]

        def tallies() -> tf.data.Dataset:
            blocks = self.one_pass(share, Order(), Layout.choose(self.parts, 1, Order()).block)
            return blocks.map(lambda block: (split_id(block[ID][0])[0], row_count(block)))

        counts: collections.Counter[int] = collections.Counter()
        for part, rows in iterate(tallies):
            counts[int(part)] += int(rows)
        if key:
            _good_counts.update({(key, piece): counts[piece.part] for piece in share})
        return [counts[piece.part] for piece in share]

    def _skip(self, fault: Mismatch, row_id: int, tally: set[int]) -> None:
        with self._lock:
            if row_id not in tally and len(tally) >= self.most_skipped:
                raise DataError(str(self._one_too_many(fault)))
            tally.add(row_id)
            if str(fault) not in self._reported:
                self._reported.add(str(fault))
                _log.warning(
                    "Skipped bad record %d of at most %d. %s", len(tally), self.most_skipped, fault
                )

    def _one_too_many(self, fault: Mismatch) -> Mismatch:
        problem = (
            f"{fault.problem} That is one more than max_bad_records={self.most_skipped} allows."
        )
        return Mismatch(fault.kind, fault.key, problem).at(fault.place)
