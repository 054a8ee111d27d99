"""Stages that leave stored rows out, and pass the others on undecoded."""

import abc
import collections
import functools
import logging
import threading
from collections.abc import Iterator

import numpy as np

from input_gen.engine.rows import Rows, ids_of, in_pieces, selected, take
from input_gen.engine.source import Flow, Origin, ReadOptions, Size, Source, Task
from input_gen.engine.steps.runner import Runner
from input_gen.engine.steps.stage import Stage
from input_gen.engine.steps.step_list import StepList
from input_gen.errors import DataError, Mismatch
from input_gen.lazy import eagerly

_ROWS_CHECKED = 3
_MOST_ROWS_REMEMBERED = 2**24
_ROWS_IN_A_TRIAL = 1024
_log = logging.getLogger("input_gen")


class _Verdicts:
    """Which rows were kept, so that each is judged only once, as far as memory allows."""

    def __init__(self) -> None:
        self._known = np.zeros(0, np.int64)  # Sorted. Each is twice an id, plus one if it is kept.
        self._new: list[np.ndarray] = []
        self._new_rows = 0
        self._lock = threading.Lock()

    def of(self, ids: np.ndarray) -> np.ndarray | None:
        known = self._known
        found = known[np.searchsorted(known, 2 * ids) % len(known)] if len(known) else None
        if found is None or (found >> 1 != ids).any():
            return None
        return (found & 1).astype(bool)

    def add(self, ids: np.ndarray, are_kept: np.ndarray) -> None:
        with self._lock:
            if len(self._known) < _MOST_ROWS_REMEMBERED:
                self._new.append(2 * ids + are_kept)
                self._new_rows += len(ids)
            if self._new_rows > len(self._known) // 2:  # So each is sorted only a few times.
                merged = np.sort(np.concatenate([self._known, *self._new]))
                self._known = merged[np.diff(merged, prepend=-1) > 0]
                self._new = []
                self._new_rows = 0


class _Selection(Stage):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._verdicts = _Verdicts()
        self._lock = threading.Lock()
        self._flow = np.zeros(2, np.int64)  # Unlike the runner's, it counts remembered verdicts.

    @abc.abstractmethod
    def _judge(self, rows: Rows, options: ReadOptions) -> np.ndarray:
        """For each row, whether it is kept."""

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        for task in self.inner.read(units, options):
            yield lambda task=task: self._selected(task(), options)  # type: ignore[misc]

    def _selected(self, rows: Rows, options: ReadOptions) -> Rows:
        if not len(rows):
            return rows
        are_kept = self._verdicts.of(ids_of(rows))
        if are_kept is None:
            pieces = in_pieces(rows, self.runner.piece_rows)
            are_kept = np.concatenate([self._judge(piece, options) for piece in pieces])
            if not self.origin.code:  # Code may give another example in the same place.
                self._verdicts.add(ids_of(rows), are_kept)
        with self._lock:
            self._flow += len(are_kept), int(are_kept.sum())
        if are_kept.all():
            return rows
        return selected(rows, np.flatnonzero(are_kept))


class Select(_Selection):
    """Keeps the rows that a `Filter`, a `Split` or a `Sample` does.

    A row that cannot be judged for a fault of its own is kept, so that decoding reports it.
    """

    def __init__(self, stored: Source, steps: StepList) -> None:
        super().__init__(Runner(stored, steps))
        self._kept = self.runner.compiled(self.runner.examples[-1].origins)

    def flows(self) -> Iterator[Flow]:
        yield from self.inner.flows()
        yield Flow(list(self.runner.steps)[-1], *self._flow.tolist())

    def first_faults(self) -> Iterator[Mismatch]:
        if self._first_kept:
            yield from (fault for _, fault in self.faults(self._first_kept))

    def _judge(self, rows: Rows, options: ReadOptions) -> np.ndarray:
        (fetched,) = self.runner.fetched(rows)
        return self._judge_fetched(fetched)

    def _judge_fetched(self, rows: Rows) -> np.ndarray:
        count = len(rows)
        are_kept = np.zeros(count, bool)
        try:
            are_kept[self._kept([rows])] = True
            return are_kept
        except DataError as error:
            if count == 1:
                if not self.decoder.stored.checked([rows])[1]:
                    raise self.runner.blame(rows, error) from None
                return ~are_kept
        halves = rows[: count // 2], rows[count // 2 : count]
        return np.concatenate(list(map(self._judge_fetched, halves)))

    @functools.cached_property
    def _first_kept(self) -> Rows | None:
        with eagerly():
            judged = ((x, self._judge(x, ReadOptions())) for x in self.runner.first_rows())
            kept = next((take(x, np.flatnonzero(own)) for x, own in judged if own.any()), None)
        if kept is None and not self.runner.flow[0]:  # An earlier transform may have left nothing.
            list(self.inner.first_faults())
        self.runner.require_results(has_found=kept is not None)
        return kept and kept[:_ROWS_CHECKED]


class SkipBadRecords(_Selection):
    """`max_bad_records`: skips and reports up to `limit` bad examples for each host in a pass.

    To the later stages they were never there, so batches stay full and resuming stays exact.
    """

    def __init__(self, stored: Source, limit: int) -> None:
        super().__init__(Runner(stored))
        self.runner.piece_rows = min(self.runner.piece_rows, _ROWS_IN_A_TRIAL)
        self._limit = limit
        self._tallies: dict[object, set[int]] = collections.defaultdict(set)
        self._reported: set[str] = set()

    def first_faults(self) -> Iterator[Mismatch]:
        by_place = {fault.place: fault for fault in reversed(list(self.inner.first_faults()))}
        if len(by_place) > self._limit:
            yield self._one_too_many(list(by_place.values())[-1 - self._limit], 1)

    def _size_from(self, inner: Size) -> Size:
        if self.inner.origin.repeats_itself:
            return inner
        return inner._replace(examples=None)  # Which are good may differ from pass to pass.

    def _origin_from(self, inner: Origin) -> Origin:
        key = super()._origin_from(inner).content_key
        return inner._replace(
            needs_python=inner.needs_python or "max_bad_records reports each one in Python",
            content_key=key and f"{key}, without {self._limit} bad",
        )

    def _judge(self, rows: Rows, options: ReadOptions) -> np.ndarray:
        are_good = np.ones(len(rows), bool)
        for row, fault in sorted(dict(reversed(self.faults(rows))).items()):
            are_good[row] = False
            self._skip(fault, int(ids_of(rows)[row]), options)
        return are_good

    def _skip(self, fault: Mismatch, row_id: int, options: ReadOptions) -> None:
        most = self._limit * options.hosts
        epoch = options.epoch
        with self._lock:
            tally = self._tallies[options.shard, 0 if self.origin.repeats_itself else epoch]
            if row_id not in tally and len(tally) >= most:
                raise DataError(str(self._one_too_many(fault, options.hosts)))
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
