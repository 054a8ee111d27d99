"""A table's column in the graph's blocks, which mixtures, caches and transforms take."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.carriers import carrier_signature, from_carriers, to_carriers
from input_gen.columns.handover import Signature, vector
from input_gen.columns.rows import Rows, as_spans, offsets_of
from input_gen.columns.varying import Column, Varying, same_shapes, where_there
from input_gen.formats.tables.fields import Field
from input_gen.formats.tables.nested import nulls_in
from input_gen.formats.tables.values import numbers_in, spans_of, to_arrow
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.feature_spec import default_value, example_shape
from input_gen.specs.schema import NULL

_IS_THERE = "#is there"


class BlockColumn:
    """A single value travels as a column of its own dtype, and lists as carriers.

    Args:
        key: What its columns' names begin with.
    """

    def __init__(self, key: str, field: Field) -> None:
        self.key = key
        self._field = field
        self._spec = field.spec
        self._shape = example_shape(field.spec)
        self._dtype = numpy_dtype(field.spec.dtype)
        default = default_value(field.spec).ravel()
        self._fills = bool(default.size)
        if not field.is_single:
            self._default = field.default()
        elif self._dtype.hasobject:
            self._default = to_arrow(as_spans([b"".join(filter(None, default))]), field.type)[0]
        else:
            self._default = to_arrow(np.append(default, np.zeros(1, self._dtype)), field.type)[0]

    def signature(self) -> Signature:
        if not self._field.is_single:
            signature = dict(carrier_signature(self._carried()))
        else:
            signature = {self.key: vector(self._spec.dtype)}
            if self._shape:
                signature[self.key + _IS_THERE] = vector("bool")
        if self._spec.keep_null:
            signature[self.key + NULL] = vector("bool")
        return signature

    def rows_of(self, array: pa.Array) -> Rows:
        """From the field's converted cells."""
        rows = {}
        if self._spec.keep_null:
            rows[self.key + NULL] = nulls_in(array)
        if self._field.is_single and self._shape:
            rows[self.key + _IS_THERE] = ~nulls_in(array) | self._fills
        if array.null_count:
            array = array.fill_null(self._default)
        if self._field.is_single:
            return rows | {self.key: self._values(array)}
        lengths = []
        for _ in range(max(self._field.depth, 1)):
            lengths.append(array.value_lengths().to_numpy().astype(np.int64))
            array = array.flatten()
        column = Varying(self._values(array), lengths[-1][:, None], tuple(lengths[:-1]))
        return rows | to_carriers({self.key: column})

    def decode(self, block: Block) -> Column:
        """The column that the graph makes of those rows."""
        if self._field.is_single and not self._shape:
            return block[self.key]
        if self._field.is_single:
            return where_there(block[self.key], block[self.key + _IS_THERE])
        values, sizes, groups = from_carriers(block, self._carried())[self.key]
        if not self._field.depth:
            return tf.reshape(values, [-1, *self._shape])
        tail = self._shape[self._field.depth :]
        counts = sizes // math.prod(filter(None, tail))
        return Varying(values, tf.concat([counts, same_shapes(sizes, tail)], axis=1), groups)

    def strings_of(self, block: Block, row: int) -> list[bytes]:
        """One row's list of strings, from a block of arrays."""
        if self._field.is_single:
            return [block[self.key][row]] * int(block[self.key + _IS_THERE][row])
        *_, lengths, data = (block[key][row] for key in self.signature())
        edges = offsets_of(np.frombuffer(lengths, np.int64))
        return [data[start:stop] for start, stop in itertools.pairwise(edges)]

    def _values(self, array: pa.Array) -> Any:
        return spans_of(array) if self._dtype.hasobject else numbers_in(array, self._dtype)

    def _carried(self) -> dict[str, Varying]:
        groups = (vector("int64"),) * max(self._field.depth - 1, 0)
        shapes = tf.TensorSpec([None, 1], tf.int64)
        return {self.key: Varying(vector(self._spec.dtype), shapes, groups)}
