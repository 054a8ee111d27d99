"""Hands stacks over to the graph, which cuts them into columns without copying them again.

So the graph's first steps are as small for a thousand columns as for three.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from input_gen.engine.buffers import as_shareable
from input_gen.engine.columns.stacks import Stack, StackSpec, Values
from input_gen.engine.columns.strings import Strings, end_to_end
from input_gen.engine.columns.varying import Varying, row_offsets
from input_gen.errors import DataError
from input_gen.lazy import tf
from input_gen.specs.feature_spec import example_shape
from input_gen.specs.schema import NULL, Columns

_MANY_BYTES = 2**28
_MOST_SERIALIZED_BYTES = 2**31 - 2**10


def vector(dtype: Any) -> tf.TensorSpec:
    """The spec of a column with one value for each row."""
    return tf.TensorSpec([None], dtype)


class Handover:
    """Stacks cross as a few flat arrays, which TensorFlow need not copy.

    Args:
        size: About how many bytes cross at a time.

    Attributes:
        spec: What `pack` gives, and `unpack` takes.
    """

    def __init__(self, stack_specs: Sequence[StackSpec], size: int = 0) -> None:
        strings = _OfStrings(size)
        self._stacks = [_OfAStack(each, strings) for each in stack_specs]
        self.spec = tuple(spec for each in self._stacks for spec in each.spec)

    def pack(self, stacks: Sequence[Stack]) -> list[np.ndarray]:
        return list(itertools.chain.from_iterable(map(_OfAStack.pack, self._stacks, stacks)))

    def unpack(self, tensors: Sequence[tf.Tensor]) -> Columns:
        rest = iter(tensors)
        columns: Columns = {}
        for handover in self._stacks:
            columns |= handover.unpack(rest)
        return columns


class _OfAStack:
    """It crosses as its values, its nulls if those are kept, and any other leaves and sizes."""

    def __init__(self, stack_spec: StackSpec, strings: _OfStrings) -> None:
        self._stack_spec = stack_spec
        self._keys = stack_spec.keys
        self._strings = strings
        spec = stack_spec.spec
        levels = stack_spec.levels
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
            cells = np.arange(len(self._keys) + 1) * (len(stack.is_null) // len(self._keys))
            sizes = np.diff([offsets[cells] for offsets in row_offsets(column)])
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
        leaves = [*itertools.islice(tensors, self._stack_spec.levels + 1), values]
        sizes = tf.unstack(next(tensors))
        if len(self._keys) == 1:
            return columns | {self._keys[0]: Varying.from_leaves(leaves)}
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
            values = Strings(data, offsets[:-1], values.lengths)
        return self._strings.pack(values)

    def _unstacked(self, values: tf.Tensor, shape: Sequence[Any]) -> list[tf.Tensor]:
        if len(self._keys) == 1:
            return [tf.reshape(values, [-1, *shape])]
        return list(tf.unstack(tf.reshape(values, [len(self._keys), -1, *shape])))


class _OfStrings:
    """Strings cross as their bytes, their starts and their lengths."""

    def __init__(self, size: int) -> None:
        self._is_large = size > _MANY_BYTES
        self._place = np.dtype(np.int64 if self._is_large else np.int32)
        data = tf.TensorSpec([], tf.string) if self._is_large else vector(tf.uint8)
        self.spec = [data, vector(self._place), vector(self._place)]

    def pack(self, spans: Strings) -> list[np.ndarray]:
        if self._is_large:
            data = np.array(spans.data.tobytes(), object)
        elif len(spans.data) > _MOST_SERIALIZED_BYTES:
            raise DataError(
                "Some examples that are decoded together take over 2 GiB, which is far more than "
                "the first ones led to expect. Lower batch_size, or store the large ones first."
            )
        else:
            data = as_shareable(spans.data)
        place = self._place
        return [data, as_shareable(spans.starts, place), as_shareable(spans.lengths, place)]

    def unpack(self, tensors: Iterator[tf.Tensor]) -> tf.Tensor:
        data, starts, lengths = itertools.islice(tensors, 3)
        if not self._is_large:
            # A string would be copied under the GIL. This one ends with the array's bytes.
            size = tf.size(data)
            data = tf.io.serialize_tensor(data)
            starts += tf.strings.length(data) - size
        return tf.strings.substr(data, starts, lengths)
