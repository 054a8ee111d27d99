"""`FieldStacker`: makes a stack of the converted cells of some fields, with their defaults."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.buffers import shareable
from input_gen.engine.columns.arrow import column_of
from input_gen.engine.columns.arrow_types import nulls_in
from input_gen.engine.columns.stacks import Stack, StackSpec, Values
from input_gen.engine.columns.strings import strings_of
from input_gen.engine.columns.values import numbers_in, with_scalar_defaults
from input_gen.engine.columns.varying import Varying
from input_gen.formats.tables.fields import Field


class FieldStacker:
    """`field` is that of any of the stack's columns, whose `places` are those in the batches."""

    def __init__(self, stack_spec: StackSpec, field: Field) -> None:
        self._stack_spec = stack_spec
        self._field = field
        self._bits = np.dtype(f"u{min(stack_spec.dtype.itemsize, 8)}")
        self._places = stack_spec.places.tolist()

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
            strings = strings_of(array)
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
        return Stack(column_of(array, self._field.spec), is_null)

    @functools.cached_property
    def _default(self) -> Any:
        return self._field.default()
