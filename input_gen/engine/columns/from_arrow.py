"""Turns an Arrow array that a user has made into a column, and holds it to its spec.

Whole arrays are checked at once. Whatever is unusual goes the way of Python's values, which also
words the faults.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns import ops
from input_gen.engine.columns.arrow_types import (
    is_binary,
    is_list,
    is_text,
    nulls_in,
    plain_array,
    time_unit_of,
)
from input_gen.engine.columns.from_python import column_of_values
from input_gen.engine.columns.strings import Strings, strings_of
from input_gen.engine.columns.to_arrow import array_of_numbers
from input_gen.errors import Mismatch
from input_gen.order.offsets import offsets_of
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import DAY, MICROSECONDS_IN_A_DAY, FeatureSpec, example_shape
from input_gen.specs.values import check_limits, check_shape, conform


def column_of_array(array: pa.Array, spec: FeatureSpec) -> Any:
    """A null takes the spec's default. Raises `Mismatch` if any row does not fit."""
    array = _plain(array)
    if not array.null_count:
        return _without_nulls(array, spec)
    default = column_of_values([None], spec)
    is_null = nulls_in(array)
    present = _without_nulls(array.drop_null(), spec)
    rows = np.cumsum(~is_null) - 1
    rows[is_null] = len(array) - array.null_count
    return ops.take(ops.concatenate([present, default]), rows)


def as_values(array: pa.Array) -> list[Any]:
    """A Python or NumPy value for each row."""
    array = _plain(array)
    if is_text(array.type):
        return list(array.cast(pa.large_binary()).to_pylist())
    if not array.type.num_fields:
        return list(array.to_pylist())
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    items = array.flatten()
    flat: Any
    if pa.types.is_primitive(items.type) and not items.null_count:
        flat = items.to_numpy(zero_copy_only=False)
    else:
        flat = as_values(items)
    edges = offsets_of(lengths).tolist()
    values = list(map(flat.__getitem__, map(slice, edges, edges[1:])))
    for row in np.flatnonzero(nulls_in(array)):
        values[row] = None
    return values


def _plain(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.FixedShapeTensorArray) and not array.null_count:
        return array_of_numbers(array.to_numpy_ndarray())
    return plain_array(array)


def _without_nulls(array: pa.Array, spec: FeatureSpec) -> Any:
    lengths = []
    values = array
    while is_list(values.type) and not values.null_count:
        lengths.append(pc.list_value_length(values).to_numpy().astype(np.int64))
        values = plain_array(values.flatten())
    varies = example_shape(spec)[:1] == (None,)
    inner = lengths[1:] if varies else lengths
    are_alike = all(len(own) and (own == own[0]).all() for own in inner)
    if not len(values) or values.null_count or not are_alike or None in example_shape(spec)[1:]:
        return column_of_values(as_values(array), spec)

    items = _flat(values, spec).reshape((-1, *(int(own[0]) for own in inner)))
    if not varies:
        return _conformed(items, spec)
    if not lengths or items.shape[1:] != example_shape(spec)[1:] or spec.data_format:
        return column_of_values(as_values(array), spec)
    check_limits((int(lengths[0].max()),), spec.max_shape or (), spec)
    if not isinstance(items, Strings):
        items = ops.constant(cast(items, spec.dtype, str(spec.name)))
    return ops.grouped(items, lengths[0])


def _flat(values: pa.Array, spec: FeatureSpec) -> Any:
    if (is_text(values.type) or is_binary(values.type)) and spec.dtype == dtypes.string:
        return strings_of(values.cast(pa.large_binary()))
    if time_unit_of(values.type):
        try:
            if (spec.time_unit or time_unit_of(values.type)) == DAY:
                return _as_days(values)
            return values.cast(pa.timestamp("us")).view(pa.int64()).to_numpy()
        except pa.ArrowInvalid as error:
            raise Mismatch("range", str(spec.name), f"has too fine a time: {error}.") from None
    return values.to_numpy(zero_copy_only=False)


def _as_days(times: pa.Array) -> np.ndarray:
    microseconds = times.cast(pa.timestamp("us")).view(pa.int64()).to_numpy()
    days, rest = np.divmod(microseconds, MICROSECONDS_IN_A_DAY)
    if rest.any():
        raise pa.ArrowInvalid("its spec counts whole days")
    return np.asarray(days)


def _conformed(items: Any, spec: FeatureSpec) -> Any:
    if isinstance(items, Strings):
        check_shape(items.shape[1:], spec)
        return items
    return ops.constant(conform(items, spec, batch_axes=1))
