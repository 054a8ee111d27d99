"""`Faults`: what is wrong with some rows, in words only once somebody asks."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from input_gen.engine.columns.stacks import StackSpec
from input_gen.errors import Mismatch
from input_gen.specs.feature_spec import FeatureSpec

Describe = Callable[[int], Mismatch]

_DescribeCell = Callable[[int, FeatureSpec], Mismatch]
Refuse = Callable[[np.ndarray, _DescribeCell], None]
"""Takes which cells are bad, and a function that words the fault of one, given its own spec."""


class _Found(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    items: np.ndarray
    describe: Describe


class Faults:
    """A cell has at most one fault: the first that was added.

    One in a column below 0 spoils its row, so that those in the row's real columns do not count.
    """

    def __init__(self) -> None:
        self.found: list[_Found] = []

    def add(
        self, rows: np.ndarray, columns: np.ndarray, items: np.ndarray, describe: Describe
    ) -> None:
        """The three arrays have an entry for each fault. `describe` is given its item."""
        if len(rows):
            self.found.append(_Found(rows, columns, items, describe))

    def add_rows(self, rows: np.ndarray, describe: Describe) -> None:
        self.add(rows, np.full(len(rows), -1), rows, describe)

    def absorb(self, other: "Faults", columns: np.ndarray, of_rows: int) -> None:
        """Adds those of some of the columns, which have these numbers here.

        Args:
            of_rows: The column, below 0, of the faults that spoil a row.
        """
        for found in other.found:
            own = np.where(found.columns < 0, of_rows, columns[np.maximum(found.columns, 0)])
            self.found.append(found._replace(columns=own))

    def add_by_row(self, faults: Mapping[int, Mismatch], column: int) -> None:
        rows = np.fromiter(faults, np.int64)
        self.add(rows, np.full(len(rows), column), rows, faults.__getitem__)

    def __bool__(self) -> bool:
        return bool(self.found)

    def __iter__(self) -> Iterator[tuple[int, Mismatch]]:
        """By row, and then by column."""
        return ((row, fault) for row, _, fault in self.with_columns())

    def with_columns(self, only: int | None = None) -> Iterator[tuple[int, int, Mismatch]]:
        """The same with each one's column. With `only`, those that spoil this column."""
        if not self.found:
            return
        rows, columns, items = map(np.concatenate, list(zip(*self.found, strict=True))[:3])
        owners = np.repeat(np.arange(len(self.found)), [len(each.rows) for each in self.found])
        last_row = -1
        last_column = 0
        order = np.lexsort([columns, rows])
        if only is not None:
            order = order[(columns[order] < 0) | (columns[order] == only)]
        for at in order.tolist():
            row = int(rows[at])
            column = int(columns[at])
            if row == last_row and (column == last_column or last_column < 0 <= column):
                continue
            last_row = row
            last_column = column
            yield row, column, self.found[owners[at]].describe(int(items[at]))


def refusing(faults: Faults, stack_spec: StackSpec, rows: int) -> Refuse:
    """For the cells of a stack with so many rows."""

    def refuse(is_bad: np.ndarray, describe: _DescribeCell) -> None:
        if np.logical_or.reduce(is_bad):
            cells = np.flatnonzero(is_bad)
            specs = stack_spec.specs
            columns = stack_spec.places[cells // rows]
            faults.add(cells % rows, columns, cells, lambda x: describe(x, specs[x // rows]))

    return refuse
