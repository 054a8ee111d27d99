"""`Materialize`: decodes rows, transforms them, and holds the results as rows again."""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from input_gen.engine.arrow_decoder import ArrowDecoder
from input_gen.engine.columns import ops
from input_gen.engine.columns.deferred import Deferred, any_is_random, empties
from input_gen.engine.rows import Rows, ids_of, in_pieces, rows_of_cells, rows_of_ids
from input_gen.engine.source import Access, Origin, ReadOptions, Size, Source, Task
from input_gen.engine.steps.examples import Examples
from input_gen.engine.steps.runner import Runner
from input_gen.engine.steps.stage import Stage
from input_gen.engine.steps.step_list import StepList
from input_gen.errors import DataError, Mismatch
from input_gen.lazy import eagerly
from input_gen.order.lanes import LANES
from input_gen.order.sizes import window_examples
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import IDENTITY
from input_gen.specs.schema import Columns, Schema

_MEASURED_ROWS = 15
_BYTES_MADE_TOGETHER = 2**23
_BYTES_FOR_OPEN_UNITS = 2**28
_log = logging.getLogger("input_gen")


class Materializing(Stage):
    """A stage that makes new rows. `finish` gives the specs and the columns that are wanted.

    Attributes:
        specs: What `finish` gives first.
        columns: Its columns, deferred.
        growth: How many rows a stored row comes to, on average. A subclass measures it.
        made_bytes: The size of such a row.
        held_rows: Of how many stored rows an open unit may hold the results.
    """

    decoder: ArrowDecoder
    growth: float
    made_bytes: int
    held_rows = 1

    def __init__(
        self,
        stored: Source,
        steps: StepList,
        finish: Callable[[Examples], tuple[Any, Any]],
        *also: object,
    ) -> None:
        for fault in stored.first_faults():
            raise DataError(str(fault))
        runner = Runner(stored, steps, crops_at_random=True)
        self.specs, self.columns = finish(runner.examples[-1])
        origins = runner.examples[-1].origins
        super().__init__(runner, has_fixed_counts=not origins.is_random, also=also)
        self.is_lazy = False
        self._make = runner.compiled([self.columns, origins, self._lost(runner.examples)])
        self._warned: set[str] = set()

    @property
    def window(self) -> int:
        """It takes no longer to fill than one of stored rows."""
        size = 0
        if self.size.stored_bytes:
            size = self.made_bytes * (self.size.examples or 1)
        most = max(round(self.inner.window * self.growth), 2)
        return min(window_examples(self.made_bytes, size), most)

    @property
    def block_rows(self) -> int:
        most = min(self.inner.block_rows * self.growth, _BYTES_MADE_TOGETHER / self.made_bytes)
        return max(round(most), 1)

    def split(self, window: int) -> Source:
        return self.over(self.inner.split(self._stored_rows(window)))

    def fetch(self, rows: Rows) -> Rows:
        return rows

    def first_faults(self) -> Iterator[Mismatch]:
        return iter(())  # They were raised when it was opened.

    def _size_from(self, inner: Size) -> Size:
        examples = inner.examples and max(round(inner.examples * self.growth), 1)
        return Size(self.made_bytes, examples, inner.stored_bytes)

    def _access_from(self, inner: Access) -> Access:
        held = self.held_rows * self.growth * self.made_bytes
        most_open = min(max(int(_BYTES_FOR_OPEN_UNITS / held), 1), inner.most_open or LANES)
        return inner._replace(most_open=most_open if most_open < LANES else None)

    def _origin_from(self, inner: Origin) -> Origin:
        last = [*self.runner.steps, *self._also][-1]
        origin = super()._origin_from(inner)
        return origin._replace(
            needs_python=f"{last} runs in the trainer's process",
            repeats_itself=inner.repeats_itself and not any_is_random(self.columns),
        )

    def _stored_rows(self, made_rows: int) -> int:
        return max(round(made_rows / self.growth), 1)

    def _made(self, rows: Rows, epoch: int) -> tuple[Any, np.ndarray]:
        """The columns, and the stored row that each of their rows is from."""
        columns, origins, lost = self.runner.explained(self._make, self.runner.fetched(rows, epoch))
        for step, own in lost.items():
            if len(own) and not self._warned:
                self._warned.add(step)
                _warn_of_a_short_episode(self.runner.place(rows, int(own[0])), step)
        return columns, origins

    def _first_results(self, most_rows: int) -> Iterator[tuple[int, int, int, Any]]:
        """From the first piece that gives anything on: its rows, the results', their size, them."""
        stored = total = 0
        with eagerly():
            for rows in self.runner.first_rows():
                columns, origins = self._made(rows, 0)
                if stored or len(origins):
                    size = sum(map(ops.bytes_in, columns.values()))
                    stored = stored + len(rows)
                    total = total + size
                    yield len(rows), len(origins), size, columns
                if stored >= most_rows or total >= _BYTES_MADE_TOGETHER:
                    break
        self.runner.require_results(has_found=stored > 0)

    def _lost(self, examples: list[Examples]) -> dict[str, Deferred]:
        """For each step that warns of them, the stored rows that it makes nothing of."""
        return {
            repr(step): Deferred.of(np.setdiff1d, before.origins, after.origins)
            for step, before, after in zip(self.runner.steps, examples, examples[1:], strict=False)
            if step.warns_of_lost_rows
        }


class Materialize(Materializing):
    """Each row has the id of the stored row that it comes from."""

    def __init__(self, stored: Source, steps: StepList) -> None:
        super().__init__(stored, steps, _with_identities)
        runner = self.runner
        sizes = [each[:3] for each in self._first_results(_MEASURED_ROWS)]
        self._origins = runner.compiled(runner.examples[-1].origins)
        count, made, size = np.sum(sizes or [(1, 1, 1)], axis=0).tolist()
        self.growth = made / count
        self.made_bytes = max(round(size / made), 1)
        runner.piece_rows = max(min(runner.piece_rows, _BYTES_MADE_TOGETHER * count // size), 1)
        place_of = stored.decoder.stored.place_of
        self.decoder = ArrowDecoder(self.specs, steps.mode, empties(self.columns), place_of)
        self.decoder.needs_single_batches = False

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        size = self._stored_rows(options.block_rows)
        for task in self.inner.read(units, options._replace(block_rows=size)):
            for rows in in_pieces(task(), self.runner.piece_rows):
                yield functools.partial(self._materialized, rows, options)

    def arrangement(self) -> object:
        return [self.inner.arrangement(), self.made_bytes]

    def _materialized(self, rows: Rows, options: ReadOptions) -> Rows:
        if options.is_counting:
            origins = self.runner.explained(self._origins, self.runner.fetched(rows))
            return rows_of_ids(ids_of(rows)[origins])
        columns, origins = self._made(rows, options.epoch)
        return rows_of_cells(ids_of(rows)[origins], self.decoder.batch_of(columns))


def _with_identities(examples: Examples) -> tuple[Schema, Columns]:
    return examples.with_unseen(
        IDENTITY, FeatureSpec((), dtypes.int64), examples.identities
    ).whole()


@functools.lru_cache(64)  # A generator opens its data many times.
def _warn_of_a_short_episode(place: str, step: str) -> None:
    _log.warning(
        "%s has too few steps for %s, so it gives no example, and nor will others as short. To use "
        "them, lower the size, or pad them in a Map.",
        place,
        step,
    )
