"""The column whose size varies: flat values, and a shape for each row. Nothing in it is padding."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from input_gen.order.offsets import offsets_of


class Varying(NamedTuple):
    """Items of different shapes, as tensors or as NumPy arrays. An item is usually an example.

    Attributes:
        values: Those of all items, end to end, each in row-major order.
        shapes: `[items, axes]`.
        groups: Where examples are lists of items that differ, as the steps of a sequence may, the
            lengths of those lists. There is a vector for each level, the outermost first.
    """

    values: Any
    shapes: Any
    groups: tuple[Any, ...] = ()

    @property
    def leaves(self) -> list[Any]:
        """Its arrays, from the one with an item for each example to the values."""
        return [*self.groups, self.shapes, self.values]

    @classmethod
    def from_leaves(cls, leaves: Sequence[Any]) -> Varying:
        return cls(leaves[-1], leaves[-2], tuple(leaves[:-2]))


def row_offsets(column: Varying) -> list[np.ndarray]:
    """For each of the `leaves` of a NumPy column, where each example begins, and the last ends."""
    offsets = [np.arange(len(column.leaves[0]) + 1)]
    for sizes in (*column.groups, column.shapes.prod(axis=1)):
        offsets.append(offsets_of(sizes)[offsets[-1]])
    return offsets


def examples_of(column: Varying) -> list[Any]:
    """The rows of a NumPy column. Items that differ in shape come as a list of arrays."""
    edges = itertools.pairwise(offsets_of(column.shapes.prod(axis=1)).tolist())
    shapes = zip(edges, column.shapes.tolist(), strict=True)
    items = [column.values[start:stop].reshape(shape) for (start, stop), shape in shapes]
    for sizes in reversed(column.groups):
        items = [items[a:b] for a, b in itertools.pairwise(offsets_of(sizes).tolist())]
    return items
