"""`InGroups`: a stage that makes its rows of a few thousand stored ones together."""

import abc
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from input_gen.engine.rows import Regrouper, Rows, concatenate, first_id
from input_gen.engine.source import Access, Medium, ReadOptions, Source, Task, Units
from input_gen.engine.steps.materialize import Materializing
from input_gen.lazy import eagerly


class InGroups(Materializing):
    """Each of its units is some stored ones, enough for a group of `held_rows` stored rows.

    The groups are the same in every epoch and on every host. So their results are counted, shuffled
    and divided among hosts like any stored rows.
    """

    @abc.abstractmethod
    def _of_a_group(self, rows: Rows, row_id: int, options: ReadOptions) -> Rows:
        """Its results, all of which have this id."""

    def list_units(self) -> Units:
        return Units.of([self.inner.units.weights[each].sum() for each in self._members])

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        # Small units come to about one group, which should not be cut in two.
        size = self.held_rows * (2 if self.inner.access.has_small_units else 1)
        for unit in units.tolist():
            tasks = self.inner.read(self._members[unit], options._replace(block_rows=size))
            groups = Regrouper(task() for task in tasks)
            for number, pieces in enumerate(iter(functools.partial(groups.take, size), [])):
                yield functools.partial(self._of_pieces, pieces, first_id(unit) + number, options)

    def split(self, window: int) -> Source:
        return self.over(self.inner.split(self.inner.window))

    def arrangement(self) -> object:
        return [self.inner.arrangement(), self.held_rows]

    def _access_from(self, inner: Access) -> Access:
        return super()._access_from(inner)._replace(has_small_units=False)

    @functools.cached_property
    def _members(self) -> list[np.ndarray]:
        """The stored units in each of its own."""
        weights = self.inner.units.weights
        examples = self.inner.size.examples
        units = np.arange(len(weights))
        if self.inner.access.has_small_units and self.access.medium is not Medium.STORE:
            # A group is every so-manyth, and so a sample of all the data even if that is sorted.
            count = min(max(round((examples or 1) / self.held_rows), 1), len(units))
            return [units[first::count] for first in range(count)]
        if examples is None and len(units) > 1:  # Code's parts are taken to be like its first.
            examples = self._rows_of_the_first() * len(units)
        least = self.held_rows * weights.sum() / (examples or 1)
        edges = []
        size = 0
        for unit, own in enumerate(weights[:-1].tolist(), 1):
            size = size + own
            if size >= least:
                edges.append(unit)
                size = 0
        return np.split(units, edges)

    def _rows_of_the_first(self) -> int:
        with eagerly():
            tasks = self.inner.read(np.zeros(1, np.int64), ReadOptions(self.held_rows))
            return sum(len(task()) for task in itertools.islice(tasks, 1))

    def _of_pieces(self, pieces: list[Rows], row_id: int, options: ReadOptions) -> Rows:
        return self._of_a_group(concatenate(pieces), row_id, options)
