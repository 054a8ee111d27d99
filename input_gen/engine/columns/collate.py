"""Cuts stacks into batches of NumPy arrays: padded or ragged, as their specs say.

A *segment* is one column of one batch. All the segments of a stack are worked on at once.
`tf/columns/collate.py` does the same in the graph, where exports need it.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.columns.ops import example_shapes
from input_gen.engine.columns.padding import TOO_MUCH_PADDING, is_mostly_padding
from input_gen.engine.columns.stacks import Stack, StackSpec
from input_gen.engine.columns.values import as_array, put_ranges, take_ranges
from input_gen.engine.columns.varying import Varying, row_offsets
from input_gen.errors import DataError, Mismatch
from input_gen.order.offsets import offsets_of, ranges
from input_gen.specs.feature_spec import (
    DENSE,
    SPARSE,
    FeatureSpec,
    example_shape,
    filler,
    padded_shape,
)
from input_gen.specs.schema import NULL, SHAPE


class Ragged(NamedTuple):
    """A batch of lists that vary in length, without padding.

    Row `i` holds `values[row_splits[i] : row_splits[i + 1]]`.

    Attributes:
        values: The items of all the lists, end to end. For lists of lists it is a `Ragged` too.
        row_splits: Where each list begins, and where the last one ends.
    """

    values: Any
    row_splits: np.ndarray

    @property
    def flat_values(self) -> np.ndarray:
        """The array within any number of levels."""
        values = self.values
        if isinstance(values, Ragged):
            return values.flat_values
        return np.asarray(values)

    @property
    def nested_row_splits(self) -> tuple[np.ndarray, ...]:
        """The `row_splits` of each level, the outermost first."""
        inner = self.values.nested_row_splits if isinstance(self.values, Ragged) else ()
        return self.row_splits, *inner


_EVERY_COLUMN = itertools.repeat(slice(None))
_as_ragged = functools.partial(tuple.__new__, Ragged)  # Unlike the class, this runs no Python.


class _Level(NamedTuple):
    """The lists along one axis: where each begins among the next level's, and its length."""

    firsts: np.ndarray
    counts: np.ndarray


class Collator:
    """Collates the stacks of one `StackSpec`.

    Attributes:
        keys: The columns that it gives: the stack's own, and then those that stand beside them.
    """

    def __init__(self, stack_spec: StackSpec) -> None:
        spec = stack_spec.spec
        self._stack_spec = stack_spec
        self._spec = spec
        self._shape = example_shape(spec)
        self._limits = stack_spec.limits
        self._filler = filler(spec)
        # Fixed axes at the end move as whole rows. A sparse tensor has no such axes.
        self._depth = len(self._shape)
        while self._depth and self._shape[self._depth - 1] and spec.layout != SPARSE:
            self._depth -= 1
        suffixes = [""]
        if spec.keep_null:
            suffixes.append(NULL)
        if spec.keep_shape:
            suffixes.append(SHAPE)
        self.keys = [key + suffix for suffix in suffixes for key in stack_spec.keys]

    def batches(self, stack: Stack, edges: list[int]) -> list[Iterable[Any]]:
        """The batches between these rows: the stack's own, and then any that stand beside them.

        Each batch is a sequence with an array for each column.
        """
        column = stack.column
        shapes = self._limits
        found: list[Iterable[Any]]
        if self._stack_spec.varies:
            column = Varying(as_array(column.values), column.shapes, column.groups)
            shapes = example_shapes(column, self._spec)
            found = [self._varying(column, shapes, edges)]
        else:
            found = [self._fixed(as_array(column), self._shape, edges)]
        if self._spec.keep_null:
            found.append(self._fixed(stack.is_null, (), edges))
        if self._spec.keep_shape:
            shapes = np.broadcast_to(shapes, (len(stack.is_null), len(self._shape)))
            found.append(self._fixed(self._within_limits(shapes), shapes.shape[1:], edges))
        return found

    def blank(self, rows: int) -> list[Any]:
        """For each of the `keys`, zeros or empty lists. A padded axis that varies has one item."""
        spec = self._spec
        stack_spec = self._stack_spec
        zero = b"" if stack_spec.is_text else 0
        if spec.layout == DENSE:
            column = np.full((rows, *np.maximum(self._limits, 1)), zero, stack_spec.dtype)
        else:
            sizes = [size or 0 for size in self._shape]
            if spec.layout == SPARSE:
                sizes[0] = 0
            counts = np.cumprod([rows, *sizes])
            column = np.full((0, *sizes[self._depth :]), zero, stack_spec.dtype)
            for axis in reversed(range(self._depth)):
                column = Ragged(column, np.arange(counts[axis] + 1) * sizes[axis])  # type: ignore[assignment]
        columns = [column]
        if spec.keep_null:
            columns.append(np.zeros(rows, bool))
        if spec.keep_shape:
            columns.append(np.zeros((rows, len(self._shape) or 1), np.int64))
        return [copy.deepcopy(each) for each in columns for _ in stack_spec.keys]

    def _fixed(self, values: np.ndarray, shape: Any, edges: list[int]) -> Iterator[np.ndarray]:
        columns = values.reshape(len(self._stack_spec.keys), edges[-1], *shape)
        rows = map(slice, edges, edges[1:])
        return map(columns.__getitem__, zip(_EVERY_COLUMN, rows, strict=False))

    def _varying(
        self, column: Varying, shapes: np.ndarray, edges: list[int]
    ) -> Iterator[list[Any]]:
        cells = _segments(len(shapes), edges)
        if self._spec.layout == DENSE:
            segments = list(self._padded(column, shapes, cells))
        else:
            segments = list(self._ragged(column, cells))
        count = len(edges) - 1
        return (segments[batch::count] for batch in range(count))

    def _padded(
        self, column: Varying, shapes: np.ndarray, cells: np.ndarray
    ) -> Iterator[np.ndarray]:
        rows = cells[1:] - cells[:-1]
        sizes = np.where(self._limits, self._limits, np.maximum.reduceat(shapes, cells[:-1]))
        # For each segment, how many items one step along each axis passes, the rows' axis first.
        steps = np.ones((len(rows), self._depth + 1), np.int64)
        steps[:, :-1] = sizes[:, : self._depth]
        steps = steps[:, ::-1].cumprod(axis=1)[:, ::-1]
        bounds = offsets_of(rows * steps[:, 0])
        places = bounds[:-1]
        segments = np.arange(len(rows))
        counts = rows
        values, levels = self._levels(column)
        for axis, level in enumerate(levels):
            segments = segments.repeat(counts)
            along = ranges(np.zeros(len(counts), np.int64), counts)
            places = places.repeat(counts) + along * steps[segments, axis]
            counts = level.counts
        result = np.full((bounds[-1], *values.shape[1:]), self._filler, values.dtype)
        put_ranges(values, *levels[-1], result, places)
        batch_shapes = np.concatenate([rows[:, None], sizes], axis=1).tolist()
        return map(np.ndarray.reshape, _cut(result, bounds), batch_shapes)

    def _ragged(self, column: Varying, cells: np.ndarray) -> Iterable[Any]:
        values, levels = self._levels(column)
        if self._spec.truncate:
            values = take_ranges(values, *levels[-1])
        splits = []
        bounds = cells
        for level in levels:
            offsets = offsets_of(level.counts)
            own = map(offsets.__getitem__, map(slice, bounds[:-1], bounds[1:] + 1))
            bounds = offsets[bounds]
            splits.append(map(np.subtract, own, bounds))
        found: Iterable[Any] = _cut(values, bounds)
        for level_splits in reversed(splits):
            found = map(_as_ragged, zip(found, level_splits, strict=True))
        return found

    def _levels(self, column: Varying) -> tuple[np.ndarray, list[_Level]]:
        """The innermost items, and what `truncate` leaves of the lists along each axis."""
        lengths = list(column.groups)
        repeats = None
        for sizes in column.shapes.T[: self._depth - len(column.groups)]:
            if repeats is None:
                lengths.append(sizes)
                repeats = sizes
            else:
                lengths.append(np.repeat(sizes, repeats))
                repeats = repeats * sizes
        levels: list[_Level] = []
        for counts, limit in zip(lengths, self._limits, strict=False):
            levels.append(_Level(offsets_of(counts)[:-1], counts))
            if self._spec.truncate:
                levels[-1] = self._truncated(levels, limit)
        return column.values.reshape(-1, *self._shape[self._depth :]), levels

    def _truncated(self, levels: list[_Level], limit: int) -> _Level:
        """What is left of the last level, within what is left of the one before it."""
        firsts, counts = levels[-1]
        if len(levels) > 1:
            kept = ranges(*levels[-2])
            firsts = firsts[kept]
            counts = counts[kept]
        if not limit:
            return _Level(firsts, counts)
        if self._spec.truncate == "start":
            firsts = firsts + np.maximum(counts - limit, 0)
        return _Level(firsts, np.minimum(counts, limit))

    def _within_limits(self, shapes: np.ndarray) -> np.ndarray:
        return np.where(self._limits, np.minimum(shapes, self._limits), shapes)


def is_same_in_every_batch(spec: FeatureSpec) -> bool:
    """Whether a row looks the same whichever rows share its batch."""
    return spec.layout == DENSE and None not in padded_shape(spec)


def require_modest_padding(
    stacks: Sequence[Stack],
    stack_specs: Sequence[StackSpec],
    edges: list[int],
    place: Callable[[int], str],
) -> None:
    """If padding these batches would exhaust the memory, the largest example is at fault."""
    for stack, stack_spec in zip(stacks, stack_specs, strict=True):
        if stack_spec.pads_freely:
            _require_modest(stack, stack_spec, edges, place)


def _require_modest(
    stack: Stack, stack_spec: StackSpec, edges: list[int], place: Callable[[int], str]
) -> None:
    shapes = example_shapes(stack.column, stack_spec.spec)
    limits = stack_spec.limits
    cells = _segments(len(shapes), edges)
    sizes = np.where(limits, limits, np.maximum.reduceat(shapes, cells[:-1]))
    room = np.maximum(sizes, 1).prod(axis=1, dtype=float) * (cells[1:] - cells[:-1])
    if not is_mostly_padding(room.max(), 0, stack_spec.value_bytes):
        return
    real = np.diff(row_offsets(stack.column)[-1][cells])
    shapes = np.where(limits, np.minimum(shapes, limits), shapes)
    for segment in np.flatnonzero(is_mostly_padding(room, real, stack_spec.value_bytes))[:1]:
        own = range(cells[segment], cells[segment + 1])
        cell = max(own, key=lambda at: math.prod(np.maximum(shapes[at], 1).tolist()))
        number, row = divmod(cell, edges[-1])
        problem = f"has shape {tuple(shapes[cell].tolist())}. {TOO_MUCH_PADDING}"
        fault = Mismatch("shape", str(stack_spec.specs[number].name), problem)
        raise DataError(str(fault.at(place(row))))


def _segments(cells: int, edges: list[int]) -> np.ndarray:
    """The cell at which each segment begins, and then the number of cells."""
    firsts = np.arange(0, cells, edges[-1])[:, None] + edges[:-1]
    return np.concatenate([firsts.ravel(), [cells]])


def _cut(array: np.ndarray, bounds: np.ndarray) -> Iterator[np.ndarray]:
    edges = bounds.tolist()
    return map(array.__getitem__, map(slice, edges, edges[1:]))


def with_ragged(batch: Any) -> Any:
    """What a session has fetched, with a `Ragged` for each sparse or ragged tensor."""
    if isinstance(batch, Mapping):
        return {key: with_ragged(value) for key, value in batch.items()}
    if hasattr(batch, "dense_shape"):
        return _of_sparse(batch.indices, batch.values, int(batch.dense_shape[0]))
    if hasattr(batch, "row_splits"):
        return Ragged(with_ragged(batch.values), batch.row_splits)
    if type(batch) in (tuple, list):
        return type(batch)(map(with_ragged, batch))
    return batch


def _of_sparse(indices: np.ndarray, values: np.ndarray, rows: int) -> Any:
    order = np.lexsort(indices.T[::-1])
    owners, *inner = indices[order].T
    levels = []
    for places in inner:
        lengths = np.zeros(rows, np.int64)
        np.maximum.at(lengths, owners, places + 1)
        levels.append(offsets_of(lengths))
        owners = levels[-1][owners] + places
        rows = int(levels[-1][-1])
    if rows != len(values):
        raise DataError(
            "Preprocessing gives a sparse tensor with gaps in its rows, which a Ragged cannot "
            "hold. Make it dense or ragged there, or use create_dataset."
        )
    found: Any = values[order]
    for splits in reversed(levels):
        found = Ragged(found, splits)
    return found
