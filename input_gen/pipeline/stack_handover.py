"""Hands stacks over to the graph, which cuts them into columns without copying them again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from input_gen.base.buffers import as_shareable
from input_gen.base.lazy import tf
from input_gen.columns.blocks import DECODED, Block
from input_gen.columns.handover import StringHandover, vector
from input_gen.columns.rows import Rows, Spans, column_of
from input_gen.columns.varying import Varying, row_offsets
from input_gen.engine.stacks import Stack, StackSpec, Values
from input_gen.engine.values import end_to_end
from input_gen.sources.decoder import Stacker
from input_gen.specs.feature_spec import example_shape
from input_gen.specs.schema import NULL, Columns


class StackHandover:
    """Like `Handover`, for rows that are decoded in Python.

    Args:
        keys: The columns of integers that cross as they are, such as `ID`.
    """

    def __init__(self, stacker: Stacker, keys: Sequence[str], size: int) -> None:
        self._stacker = stacker
        self._keys = keys
        strings = StringHandover(size)
        self._stacks = [_OfAStack(x, stacker.levels_of(x), strings) for x in stacker.stack_specs]
        of_stacks = (spec for each in self._stacks for spec in each.spec)
        self.spec = (*(vector("int64") for _ in keys), *of_stacks)

    def pack(self, pieces: Sequence[Rows]) -> tuple[np.ndarray, ...]:
        stacks = self._stacker.good_stacks(pieces)
        arrays = [as_shareable(column_of(pieces, key)) for key in self._keys]
        for handover, stack in zip(self._stacks, stacks, strict=True):
            arrays += handover.pack(stack)
        return tuple(arrays)

    def unpack(self, tensors: Sequence[tf.Tensor]) -> Block:
        rest = iter(tensors)
        block: Block = {key: next(rest) for key in self._keys}
        block[DECODED] = {}
        for handover in self._stacks:
            block[DECODED] |= handover.unpack(rest)
        return block


class _OfAStack:
    """It crosses as its values, its nulls if those are kept, and any other leaves and sizes."""

    def __init__(self, stack_spec: StackSpec, levels: int, strings: StringHandover) -> None:
        self._stack_spec = stack_spec
        self._keys = stack_spec.keys
        self._levels = levels
        self._strings = strings
        spec = stack_spec.spec
        self.spec = list(strings.spec) if stack_spec.is_text else [vector(spec.dtype)]
        if spec.keep_null:
            self.spec.append(vector("bool"))
        if stack_spec.varies:
            self.spec += [vector("int64")] * levels
            self.spec.append(tf.TensorSpec([None, len(example_shape(spec)) - levels], tf.int64))
            self.spec.append(tf.TensorSpec([levels + 2, len(self._keys)], tf.int64))

    def pack(self, stack: Stack) -> list[np.ndarray]:
        column = stack.column
        arrays = self._packed(column.values if isinstance(column, Varying) else column)
        if self._stack_spec.spec.keep_null:
            arrays.append(as_shareable(stack.is_null))
        if isinstance(column, Varying):
            rows = len(stack.is_null) // len(self._keys)
            sizes = np.diff([offsets[::rows] for offsets in row_offsets(column)])
            arrays += map(as_shareable, (*column.groups, column.shapes, sizes))
        return arrays

    def unpack(self, tensors: Iterator[tf.Tensor]) -> Columns:
        spec = self._stack_spec.spec
        values = self._strings.unpack(tensors) if self._stack_spec.is_text else next(tensors)
        columns = {}
        if spec.keep_null:
            marks = self._unstacked(next(tensors), ())
            columns = {key + NULL: own for key, own in zip(self._keys, marks, strict=True)}
        if not self._stack_spec.varies:
            return columns | dict(zip(self._keys, self._unstacked(values, spec.shape), strict=True))
        leaves = [*(next(tensors) for _ in range(self._levels + 1)), values]
        sizes = tf.unstack(next(tensors))
        pieces = [tf.split(*pair, num=len(self._keys)) for pair in zip(leaves, sizes, strict=True)]
        for key, *own in zip(self._keys, *pieces, strict=True):
            for piece, leaf in zip(own, leaves, strict=True):
                piece.set_shape(leaf.shape)
            columns[key] = Varying.from_leaves(own)
        return columns

    def _packed(self, values: Values) -> list[np.ndarray]:
        if isinstance(values, np.ndarray):
            return [as_shareable(values)]
        if len(values.data) > 2 * values.lengths.sum():  # The graph would copy all of it twice.
            data, offsets = end_to_end(values)
            values = Spans(data, offsets[:-1], values.lengths)
        return self._strings.pack(values)

    def _unstacked(self, values: tf.Tensor, shape: Sequence[Any]) -> list[tf.Tensor]:
        return list(tf.unstack(tf.reshape(values, [len(self._keys), -1, *shape])))
