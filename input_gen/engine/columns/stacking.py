"""From columns to stacks and back, and from stacks to others with some of their rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.engine.buffers import shareable
from input_gen.engine.columns import ops
from input_gen.engine.columns.stacks import Stack, StackSpec
from input_gen.engine.columns.varying import Varying, row_offsets
from input_gen.specs.schema import NULL, Columns


def stack_of(column: Any) -> Stack:
    """For the cells of a column in which no null is marked."""
    is_null = np.zeros(ops.count(column), bool)
    if isinstance(column, Varying):
        return Stack(column, is_null)
    return Stack(column.reshape(-1), is_null)


def stacked(columns: Mapping[str, Any], stack_specs: Sequence[StackSpec]) -> list[Stack]:
    stacks = []
    for stack_spec in stack_specs:
        stack = stack_of(ops.concatenate(list(map(columns.__getitem__, stack_spec.keys))))
        if stack_spec.spec.keep_null:
            marks = [columns[key + NULL] for key in stack_spec.keys]
            stack = stack._replace(is_null=np.concatenate(marks))
        stacks.append(stack)
    return stacks


def unstacked(stacks: Sequence[Stack], stack_specs: Sequence[StackSpec]) -> Columns:
    """Each column by itself, without a copy."""
    columns: Columns = {}
    for stack, stack_spec in zip(stacks, stack_specs, strict=True):
        columns |= columns_of(stack, stack_spec)
    return columns


def columns_of(stack: Stack, stack_spec: StackSpec) -> Columns:
    keys = stack_spec.keys
    rows = len(stack.is_null) // len(keys)
    if not stack_spec.varies:
        whole = stack.column.reshape((len(keys), rows, *stack_spec.spec.shape))
        pieces = list(map(whole.__getitem__, range(len(keys))))
    elif len(keys) == 1:
        pieces = [stack.column]
    else:
        cells = np.arange(len(keys) + 1) * rows
        leaves = []
        for leaf, offsets in zip(stack.column.leaves, row_offsets(stack.column), strict=True):
            edges = offsets[cells].tolist()
            leaves.append(map(leaf.__getitem__, map(slice, edges, edges[1:])))
        pieces = list(map(Varying.from_leaves, zip(*leaves, strict=True)))
    columns = dict(zip(keys, pieces, strict=True))
    if stack_spec.spec.keep_null:
        marks = stack.is_null.reshape(len(keys), rows)
        columns.update(zip([key + NULL for key in keys], marks, strict=True))
    return columns


def cells_of(stack: Stack, stack_spec: StackSpec) -> Any:
    """The stack as one long column."""
    if stack_spec.varies:
        return stack.column
    return stack.column.reshape((-1, *stack_spec.spec.shape))


def with_rows(
    stacks: Sequence[Stack], stack_specs: Sequence[StackSpec], rows: np.ndarray
) -> list[Stack]:
    found = []
    for stack, stack_spec in zip(stacks, stack_specs, strict=True):
        cells = _cells(rows, len(stack_spec.keys), len(stack.is_null))
        column = ops.take(cells_of(stack, stack_spec), cells)
        found.append(stack_of(column)._replace(is_null=stack.is_null[cells]))
    return found


def merged(
    pieces: Sequence[Sequence[Stack]], stack_specs: Sequence[StackSpec], places: Sequence[Any]
) -> list[Stack]:
    """The rows of several runs as one. `places` has for each run where its rows go."""
    if len(pieces) == 1:
        return list(pieces[0])
    found = []
    for stacks, stack_spec in zip(zip(*pieces, strict=True), stack_specs, strict=True):
        total = sum(len(stack.is_null) for stack in stacks)
        targets = [_cells(own, len(stack_spec.keys), total) for own in places]
        columns = [cells_of(stack, stack_spec) for stack in stacks]
        is_null = _scattered([stack.is_null for stack in stacks], targets, total)
        if isinstance(columns[0], np.ndarray):
            column = _scattered(columns, targets, total)
        else:
            sources = np.empty(total, np.int64)
            sources[np.concatenate(targets)] = np.arange(total)
            column = ops.take(ops.concatenate(columns), sources)
        found.append(stack_of(column)._replace(is_null=is_null))
    return found


def _cells(rows: np.ndarray, columns: int, cells: int) -> np.ndarray:
    """Those of some rows, in a stack with so many."""
    return np.asarray(np.arange(columns)[:, None] * (cells // columns) + rows).ravel()


def _scattered(arrays: Sequence[np.ndarray], places: Sequence[np.ndarray], total: int) -> Any:
    result = shareable((total, *arrays[0].shape[1:]), arrays[0].dtype)
    for array, own in zip(arrays, places, strict=True):
        result[own] = array
    return result
