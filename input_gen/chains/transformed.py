"""`TransformedSource`: a source whose rows are known only once transforms have run on another's.

So counting them takes a pass. That is made when a plan asks for it, and computes only the count.
"""

import abc
import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from tqdm.auto import tqdm

from input_gen.base import user_cache
from input_gen.base.fingerprints import of_values
from input_gen.base.machine import cores
from input_gen.chains.runner import Runner
from input_gen.columns.rows import Rows, in_pieces
from input_gen.order.shares import Slice
from input_gen.runtime.graphs import eagerly
from input_gen.sources.source import Visit, WrappedSource

_Item = TypeVar("_Item")


class TransformedSource(WrappedSource):
    """Subclasses say what becomes of a piece of stored rows.

    Args:
        has_fixed_counts: Whether each stored row gives equally many rows in every epoch.
        also: What else, after the runner's steps, decides its rows.
    """

    def __init__(self, runner: Runner, *, has_fixed_counts: bool, also: Sequence[Any] = ()) -> None:
        super().__init__(runner.stored)
        stored, steps = runner.stored.traits, runner.steps
        self.runner, self._counts = runner, dict[Slice, int]()
        is_alike = stored.repeats_itself and not stored.shards_itself
        self.has_fixed_counts = has_fixed_counts and is_alike
        # A function may be edited, so what comes of it is never stored.
        may_store = stored.content_key and not any(step._runs_users_code for step in steps)
        facts = (stored.content_key, repr((vars(steps), also, runner.stored.schema.specs)))
        self.traits = dataclasses.replace(
            stored,
            content_key=of_values(*facts) if may_store else None,
            is_remote=False,
            made_by=(*stored.made_by, steps, *also),
        )

    @abc.abstractmethod
    def transformed(self, rows: Rows, epoch: int) -> tuple[Rows | None, np.ndarray]:
        """What comes of these stored rows, if anything, and the stored row that each is from."""

    @abc.abstractmethod
    def origins(self, rows: Rows) -> np.ndarray:
        """The second of those alone."""

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        for rows in self._pieces(piece, visit):
            if found := self.transformed(rows, visit.epoch)[0]:
                yield found

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int] | None:
        if self.runner.may_be_endless or not self.has_fixed_counts:
            return None
        visit = dataclasses.replace(visit, block_rows=self.runner.piece_rows)

        def count_one(piece: Slice) -> int:
            with eagerly():
                return sum(len(self.origins(rows)) for rows in self._pieces(piece, visit))

        def make_pass() -> np.ndarray:
            new = [each for each in pieces if each not in self._counts]
            self._counts.update(zip(new, self.for_each(count_one, counting(new)), strict=True))
            return np.array([self._counts[each] for each in pieces], np.int64)

        return list(self.remembered(make_pass, pieces).tolist())

    def weights(self, *, exact: bool) -> Sequence[int]:
        counts = self.count(self.whole_parts(), Visit()) if exact else None
        return counts or self._weights_as_stored()

    def seems_to_repeat(self) -> bool:
        return self.has_fixed_counts and self.inner.seems_to_repeat()

    def remembered(self, make_pass: Callable[[], np.ndarray], *facts: Any) -> np.ndarray:
        if not (key := self.traits.content_key):
            return make_pass()
        size, name = self.inner.traits.stored_bytes or 0, of_values(key, *facts)
        return user_cache.remembered("kept", name, size, lambda: {"rows": make_pass()})["rows"]

    def for_each(self, work: Callable[[_Item], Any], items: Iterable[_Item]) -> list[Any]:
        """The results in order. Users' Python code stays on the thread that calls for it."""
        if not self.inner.traits.stored_bytes:
            return list(map(work, items))
        results, busy = [], collections.deque[Future[Any]]()
        with ThreadPoolExecutor(cores()) as pool:
            for item in items:  # Taking an item may read it, so only a few wait.
                busy.append(pool.submit(work, item))
                if len(busy) > cores():
                    results.append(busy.popleft().result())
            return results + [each.result() for each in busy]

    def _weights_as_stored(self) -> Sequence[int]:
        return self.inner.weights(exact=False)

    def _pieces(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        for rows in self.inner.read(piece, visit):
            yield from in_pieces(rows, self.runner.piece_rows)


def counting(items: Sequence[_Item]) -> Iterable[_Item]:
    return tqdm(items, "Counting examples", delay=2, disable=None, leave=False)
