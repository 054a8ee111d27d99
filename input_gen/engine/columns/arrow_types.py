"""What Arrow's types mean for a spec."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.errors import SpecError
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import DAY, MICROSECOND, FeatureSpec


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(kind: pa.DataType) -> bool:
    usual = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in usual or pa.types.is_fixed_size_binary(kind)


def time_unit_of(kind: pa.DataType) -> str | None:
    if pa.types.is_date(kind):
        return DAY
    if pa.types.is_timestamp(kind):
        return MICROSECOND
    return None


def nulls_in(array: pa.Array) -> np.ndarray:
    if array.null_count:
        return _bits(array.is_null(), 1)
    return np.zeros(len(array), bool)


def as_mask(truths: pa.Array) -> np.ndarray:
    """A null counts as false."""
    if truths.null_count:
        truths = truths.fill_null(False)
    return _bits(truths, 1)


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    bits = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    return np.unpackbits(bits, None, array.offset + len(array), "little")[array.offset :].view(bool)


def is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.MapType)
    return isinstance(kind, (*lists, pa.ListViewType, pa.LargeListViewType))


def shape_and_values(kind: pa.DataType) -> tuple[tuple[int | None, ...], pa.DataType]:
    """The axes of a type of lists, and the type of its values."""
    shape: list[int | None] = []
    while is_list(kind):
        shape = [*shape, getattr(kind, "list_size", None)]
        kind = kind.value_type
    return tuple(shape), kind


def without_extensions(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.storage_type
    return kind


def plain_array(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return plain_array(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return plain_array(array.dictionary_decode())
    is_encoded = isinstance(array, pa.RunEndEncodedArray)
    if is_encoded:
        return plain_array(pc.run_end_decode(array))
    return array


def spec_of_type(kind: pa.DataType, name: str) -> FeatureSpec:
    """A list is an axis that varies, and a list of a fixed size one that does not."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return spec_of_type(kind.value_type, name).replace(shape=tuple(kind.shape))
    shape, values = shape_and_values(without_extensions(kind))
    if isinstance(values, pa.DictionaryType):
        values = values.value_type
    if is_text(values) or is_binary(values):
        return FeatureSpec(shape, dtypes.string)
    if time_unit_of(values):
        return FeatureSpec(shape, dtypes.int64, time_unit=time_unit_of(values))
    if pa.types.is_integer(values) or pa.types.is_floating(values) or pa.types.is_boolean(values):
        return FeatureSpec(shape, np.dtype(values.to_pandas_dtype()))
    raise SpecError(
        f"The column {name!r} has the type {kind}, for which there is no dtype. Cast it to "
        "numbers, text, dates or timestamps, or to lists of those."
    )
