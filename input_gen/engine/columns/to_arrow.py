"""Gives a column to a user as an Arrow array, with a list for each axis."""

from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.columns import ops
from input_gen.engine.columns.strings import Strings, as_arrow
from input_gen.engine.columns.varying import Varying
from input_gen.errors import DataError, SpecError
from input_gen.order.offsets import offsets_of
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import DAY, MICROSECOND, FeatureSpec, example_shape

_TIME_TYPES = {DAY: pa.date32(), MICROSECOND: pa.timestamp("us")}


def array_of_column(column: Any, spec: FeatureSpec, is_null: np.ndarray | None = None) -> pa.Array:
    """Text is of the type `string`, though nothing has checked that it is UTF-8."""
    array = _flat(ops.flat_values(column), spec)
    shape = example_shape(spec)
    if isinstance(column, Varying):
        levels = _lengths_by_axis(column)
        for size, lengths in reversed(list(zip(shape, levels, strict=True))):
            array = _lists(array, size, lengths)
    else:
        for size in reversed(column.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
    if is_null is None or not is_null.any():
        return array
    return array.take(pa.array(np.arange(len(array)), mask=is_null))


def array_of_images(column: Varying, spec: FeatureSpec) -> pa.Array:
    """Encoded images. A row without any is null."""
    images = as_arrow(column.values).cast(pa.binary())
    counts = column.shapes[:, 0]
    offsets = offsets_of(counts)
    if len(spec.shape) == 4:
        return pa.ListArray.from_arrays(
            offsets.astype(np.int32), images, mask=pa.array(counts == 0)
        )
    if (counts > 1).any():
        raise DataError(f"feature {spec.name!r} has several images, but its spec is that of one.")
    if counts.all():
        return images
    return images.take(pa.array(offsets[:-1], mask=counts == 0))


def array_of_numbers(numbers: np.ndarray) -> pa.Array:
    """A row for each item of its first axis."""
    array = pa.array(numbers.reshape(-1))
    for size in reversed(numbers.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _flat(values: Any, spec: FeatureSpec) -> pa.Array:
    if isinstance(values, Strings):
        return as_arrow(values).cast(pa.binary()).view(pa.string())
    if spec.dtype == dtypes.bfloat16:
        return pa.array(values.astype(np.float32))
    if spec.dtype.is_complex:
        raise SpecError(
            f"Arrow has no complex numbers, so a Transform cannot take {spec.name!r}. Split it "
            "into its real and imaginary parts with a Map before that."
        )
    if spec.time_unit and spec.dtype == dtypes.int64:
        kind = _TIME_TYPES[spec.time_unit]
        return pa.array(values).cast(f"int{kind.bit_width}").view(kind)
    return pa.array(values)


def _lengths_by_axis(column: Varying) -> list[np.ndarray]:
    """For each axis, the length of every list along it."""
    levels = list(column.groups)
    lists_in_an_item = np.ones(len(column.shapes), np.int64)
    for sizes in column.shapes.T:
        levels.append(sizes.repeat(lists_in_an_item))
        lists_in_an_item = lists_in_an_item * sizes
    return levels


def _lists(items: pa.Array, size: int | None, lengths: np.ndarray) -> pa.Array:
    if size is not None:
        return pa.FixedSizeListArray.from_arrays(items, size)
    return pa.ListArray.from_arrays(pa.array(offsets_of(lengths), pa.int32()), items)
