"""`FieldStacker`: makes a stack of the converted cells of some fields, with their defaults."""

import functools
import math
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.base.buffers import shareable
from input_gen.columns.varying import Varying
from input_gen.engine.stacks import Stack, StackSpec, Values
from input_gen.engine.values import with_scalar_defaults
from input_gen.formats.tables.fields import Field
from input_gen.formats.tables.nested import nulls_in
from input_gen.formats.tables.values import numbers_in, spans_of
from input_gen.specs.feature_spec import example_shape


class FieldStacker:
    """`field` is that of any of the stack's columns, whose `places` are those in the batches."""

    def __init__(self, stack_spec: StackSpec, field: Field) -> None:
        self._stack_spec = stack_spec
        self._field = field
        self._bits = np.dtype(f"u{min(stack_spec.dtype.itemsize, 8)}")
        self._places = stack_spec.places.tolist()
        self._tail = example_shape(field.spec)[field.depth :]

    def stack(self, batch: pa.RecordBatch) -> Stack:
        columns = batch.select(self._places).columns
        array = columns[0] if len(columns) == 1 else pa.concat_arrays(columns)
        if not self._field.is_single:
            return self._lists(array)
        is_null = nulls_in(array)
        values = with_scalar_defaults(self._blanked(array, is_null), is_null, self._stack_spec)
        if self._stack_spec.varies:
            return self._lists_of_one(values, is_null)
        return Stack(values, is_null)

    def _blanked(self, array: pa.Array, is_null: np.ndarray) -> Values:
        """Anything may lie under a null."""
        if self._stack_spec.is_text:
            strings = spans_of(array)
            strings.lengths *= ~is_null
            return strings
        bits = numbers_in(array, self._bits)
        values = np.multiply(bits, ~is_null, out=shareable(bits.shape, self._bits))
        return np.asarray(values).view(self._stack_spec.dtype)

    def _lists_of_one(self, values: Values, is_null: np.ndarray) -> Stack:
        if self._stack_spec.defaults.size:
            return Stack(Varying(values, np.ones((len(is_null), 1), np.int64)), is_null)
        is_there = ~is_null
        return Stack(Varying(values[is_there], is_there.astype(np.int64)[:, None]), is_null)

    def _lists(self, array: pa.Array) -> Stack:
        is_null = nulls_in(array)
        if array.null_count and len(self._default):
            array = array.fill_null(self._default)
        if not self._field.depth:
            return Stack(self._values(array.flatten()), is_null)
        lengths = []
        for _ in range(self._field.depth):
            offsets = array.offsets.to_numpy()
            lengths.append(offsets[1:] - offsets[:-1])
            array = array.flatten()
        shapes = np.empty((len(lengths[-1]), 1 + len(self._tail)), np.int64)
        shapes[:, 0] = lengths.pop() // math.prod(filter(None, self._tail))
        shapes[:, 1:] = np.array(self._tail)
        return Stack(Varying(self._values(array), shapes, tuple(lengths)), is_null)

    def _values(self, array: pa.Array) -> Values:
        if self._stack_spec.is_text:
            return spans_of(array)
        return numbers_in(array, self._stack_spec.dtype)

    @functools.cached_property
    def _default(self) -> Any:
        return self._field.default()
