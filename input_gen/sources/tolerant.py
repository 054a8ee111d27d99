"""`max_bad_records`: takes bad examples out before they are shuffled or counted.

To the later stages they were never there, so batches stay full and resuming stays exact.
"""

import collections
import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from input_gen.base import user_cache
from input_gen.base.errors import DataError, Mismatch
from input_gen.base.fingerprints import of_values
from input_gen.base.machine import cores
from input_gen.columns.handover import as_block, feedable
from input_gen.columns.rows import ID, Rows, cut, length, offsets_of, split_id, take, with_objects
from input_gen.order.by_chunks import Chunks, Held
from input_gen.order.options import Order
from input_gen.order.shares import Shard, Slice
from input_gen.runtime.graphs import compile_op, eagerly
from input_gen.runtime.site import Site
from input_gen.sources.decoder import no_seed
from input_gen.sources.source import PartedSource, Visit, WrappedSource

_log = logging.getLogger("input_gen")
_ROWS_IN_A_TRIAL, _BYTES_IN_A_TRIAL = 1024, 2**23
_NO_IDS = np.zeros(0, np.int64)
_remembered: dict[str, dict[str, np.ndarray]] = {}


class _Screened(NamedTuple):
    """What a pass over a slice has found."""

    bad_ids: np.ndarray
    good_rows: int


class TolerantSource(WrappedSource):
    """Skips and reports up to `limit` bad examples for each host in a pass."""

    def __init__(self, inner: PartedSource, limit: int) -> None:
        super().__init__(inner)
        self._limit, key = limit, inner.traits.content_key
        self.traits = dataclasses.replace(
            inner.traits,
            # Which examples are good may differ from pass to pass, if the examples do.
            examples=inner.traits.examples if inner.traits.repeats_itself else None,
            needs_python=inner.traits.needs_python or "max_bad_records reports each one in Python",
            content_key=key and f"{key}, without {limit} bad",
        )
        self._screened: dict[tuple[Slice, Shard], _Screened] = {}
        self._tallies: dict[object, set[int]] = collections.defaultdict(set)
        self._reported: set[str] = set()
        self._lock = threading.Lock()

    def first_faults(self) -> Iterator[Mismatch]:
        by_place = {fault.place: fault for fault in reversed(list(self.inner.first_faults()))}
        if len(by_place) > self._limit:
            yield self._one_too_many(list(by_place.values())[-1 - self._limit], 1)

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        earlier, bad_ids, good_rows = self._screened.get((piece, visit.shard)), [_NO_IDS], 0
        known = earlier.bad_ids if earlier else None
        if known is not None and len(known) and not self.traits.content_key:
            known = None  # Python code may yield a good example where it last yielded a bad one.
        for rows in self.inner.read(piece, visit):
            is_good = self.screen(rows, visit, known)
            bad_ids.append(rows[ID][~is_good])
            good_rows += int(is_good.sum())
            if is_good.any():
                yield rows if is_good.all() else take(rows, np.flatnonzero(is_good))
        if self.traits.repeats_itself:
            self._screened[piece, visit.shard] = _Screened(np.concatenate(bad_ids), good_rows)

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int] | None:
        ends = self.traits.content_key or self.inner.count(pieces, visit) is not None
        if not (ends and self.traits.repeats_itself):
            return None
        return self._pass_over(pieces, visit)["good_rows"].tolist()

    def chunks(self, order: Order) -> Chunks | None:
        inner = self.inner.chunks(order)
        return inner and _GoodChunks(self, inner, Visit(hosts=order.shard.count))

    def numbered(self, visit: Visit) -> Held | None:
        if (held := self.inner.numbered(visit)) is None:
            return None
        bad = self.bad_ids(visit)
        good_before = bad - np.arange(len(bad))
        return Held(
            held.sizes - len(bad),
            lambda numbers: held.take(numbers + np.searchsorted(good_before, numbers, "right")),
        )

    def bad_ids(self, visit: Visit) -> np.ndarray:
        """Those of all the data, in stored order."""
        return self._pass_over(self.whole_parts(), visit)["bad_ids"]

    def screen(self, rows: Rows, visit: Visit, known_bad: np.ndarray | None) -> np.ndarray:
        """Which rows are good. The others are reported, and count against the limit."""
        suspects = np.flatnonzero(
            self._fails_a_trial(rows) if known_bad is None else np.isin(rows[ID], known_bad)
        )
        faults = dict(reversed(list(self.decoder.faults(with_objects(take(rows, suspects))))))
        for suspect in sorted(faults):
            self._skip(faults[suspect], int(rows[ID][suspects[suspect]]), visit)
        is_good = np.ones(length(rows), bool)
        is_good[suspects[sorted(faults)] if known_bad is None else suspects] = False
        return is_good

    def _fails_a_trial(self, rows: Rows) -> np.ndarray:
        """For each row, whether decoding it together with its neighbours fails."""
        size = min(_ROWS_IN_A_TRIAL, max(_BYTES_IN_A_TRIAL // self._row_bytes, 1))
        starts, decodes = range(0, length(rows), size), self._decodes
        with ThreadPoolExecutor(cores()) as pool:
            passed = list(pool.map(lambda at: decodes(cut(rows, at, at + size)), starts))
        return ~np.repeat(np.array(passed, bool), size)[: length(rows)]

    def _pass_over(self, pieces: Sequence[Slice], visit: Visit) -> dict[str, np.ndarray]:
        """The slices' `bad_ids`, and the `good_rows` of each. For files, it is made only once."""
        content = self.inner.traits.content_key
        key = content and of_values(content, repr(self.schema.specs), pieces, tf.__version__)
        if key and (found := _remembered.get(key) or user_cache.load_arrays("bad", key)):
            parts = split_id(found["bad_ids"])[0]
            for piece, good_rows in zip(pieces, found["good_rows"].tolist(), strict=True):
                own = found["bad_ids"][parts == piece.part]
                self._screened[piece, visit.shard] = _Screened(own, good_rows)
            return found
        for piece in (each for each in pieces if (each, visit.shard) not in self._screened):
            with eagerly():
                collections.deque(self.read(piece, visit), maxlen=0)
        screened = [self._screened[piece, visit.shard] for piece in pieces]
        found = {
            "bad_ids": np.concatenate([_NO_IDS, *(each.bad_ids for each in screened)]),
            "good_rows": np.array([each.good_rows for each in screened], np.int64),
        }
        if key:
            _remembered[key] = found
            if (self.traits.stored_bytes or 0) >= user_cache.BYTES_WORTH_SAVING:
                user_cache.save_arrays("bad", key, **found)
        return found

    @property
    def _row_bytes(self) -> int:
        return max(self.decoder.row_bytes, self.traits.example_bytes)

    @functools.cached_property
    def _decodes(self) -> Callable[[Rows], bool]:
        decode = compile_op(
            lambda rows: self.decoder.decode(as_block(rows), no_seed(), Site.ANYWHERE),
            dict(self.signature),
        )

        def decodes(rows: Rows) -> bool:
            try:
                decode(feedable(rows))
            except (tf.errors.OpError, UnicodeDecodeError):  # The message may quote a record.
                return False
            return True

        return decodes

    def _skip(self, fault: Mismatch, row_id: int, visit: Visit) -> None:
        most = self._limit * visit.hosts
        with self._lock:
            tally = self._tallies[visit.shard, 0 if self.traits.repeats_itself else visit.epoch]
            if row_id not in tally and len(tally) >= most:
                raise DataError(str(self._one_too_many(fault, visit.hosts)))
            tally.add(row_id)
            if str(fault) not in self._reported:
                self._reported.add(str(fault))
                _log.warning("Skipped bad record %d of at most %d. %s", len(tally), most, fault)

    def _one_too_many(self, fault: Mismatch, hosts: int) -> Mismatch:
        whom = f" {hosts} hosts" if hosts > 1 else ""
        problem = (
            f"{fault.problem} That is one more than max_bad_records={self._limit} allows{whom}."
        )
        return Mismatch(fault.kind, fault.key, problem).at(fault.place)


class _GoodChunks(Chunks):
    def __init__(self, source: TolerantSource, inner: Chunks, visit: Visit) -> None:
        self._source, self._inner, self._visit = source, inner, visit
        self.count, self.per_window = inner.count, inner.per_window
        self._bad, self._are_screened = _NO_IDS, np.zeros(inner.count, bool)
        unreadable = inner.unreadable()
        self._marks = _NO_IDS if unreadable is None else unreadable[ID]
        if unreadable is not None:
            source.screen(unreadable, visit, self._marks)

    def first_ids(self) -> np.ndarray:
        return self._inner.first_ids()

    def sizes(self) -> np.ndarray:
        bad = self._source.bad_ids(self._visit)
        self._bad, self._are_screened[:] = np.setdiff1d(bad, self._marks), True
        owners = np.searchsorted(self.first_ids(), self._bad, "right") - 1
        return self._inner.sizes() - np.bincount(owners, minlength=self.count)

    def read(self, chunks: np.ndarray, epoch: int = 0) -> Held:
        held = self._inner.read(chunks)
        rows = held.take(np.arange(held.sizes.sum()))
        known = self._bad if self._are_screened[chunks].all() else None
        is_good = self._source.screen(rows, self._visit, known)
        self._bad, self._are_screened[chunks] = np.union1d(self._bad, rows[ID][~is_good]), True
        good = np.flatnonzero(is_good)
        sizes = np.diff(np.searchsorted(good, offsets_of(held.sizes)))
        return Held(sizes, lambda numbers: take(rows, good[numbers]))
