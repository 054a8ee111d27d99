"""Flat Arrow values as a spec's dtype, wherever that loses nothing."""

import decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns.arrow_types import as_mask, is_binary, is_text, nulls_in, time_unit_of
from input_gen.engine.columns.strings import Strings, strings_of
from input_gen.formats.tables import numbers
from input_gen.formats.tables.numbers import Flaw, Spelling
from input_gen.specs import dtypes
from input_gen.specs.casting import cast_numbers, numpy_dtype
from input_gen.specs.feature_spec import DAY, MICROSECOND

_NANOSECONDS = {"day": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_HAS_A_CLOCK = (
    "which has a time of day, but the column is counted in days. Give its spec "
    "time_unit='microsecond', or set its dtypes to 'datetime'."
)
_FINER = (
    "which is finer than the microseconds that times are given in. To drop those digits, give its "
    "spec time_unit='microsecond'. To keep them, read it as 'string'."
)
EXACT_IN_A_FLOAT = 2**53
_DIGITS_IN_INT64 = 18


class Values(NamedTuple):
    """`data` is an array of numbers or `Strings`, in which nulls are filled."""

    data: Any
    is_null: np.ndarray
    flaws: list[Flaw]


def dtype_for(kind: pa.DataType) -> dtypes.DType | None:
    """The dtype that holds these values and their wider kin, or `None` if none can."""
    if is_text(kind) or is_binary(kind) or pa.types.is_null(kind):
        return dtypes.string
    if pa.types.is_decimal(kind):
        if kind.scale:
            return dtypes.float64
        return (dtypes.int64, dtypes.string)[kind.precision > _DIGITS_IN_INT64]
    if pa.types.is_floating(kind):
        if kind.bit_width == 64:
            return dtypes.float64
        return dtypes.float32
    if pa.types.is_integer(kind) or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind)):
        if kind == pa.uint64():
            return dtypes.uint64
        return dtypes.int64
    if pa.types.is_boolean(kind):
        return dtypes.bool
    return None


def as_values(array: pa.Array, dtype: dtypes.DType, filling: Any, spelling: Spelling) -> Values:
    """`filling` takes the place of nulls. Without one, they are zero or empty."""
    if dtype == dtypes.string:
        return _as_spans(array, filling or b"")
    array, flaws = _as_numbers(array, dtype, spelling)
    is_null = nulls_in(array)
    kind = array.type
    letter = "f" if pa.types.is_floating(kind) else str(kind)[0]
    found = _flat(array.buffers()[1], f"{letter}{kind.byte_width}", array.offset, len(array))
    if array.null_count:  # Any bits may lie under a null.
        bits = found.view(f"u{kind.byte_width}")
        found = (bits * ~is_null).view(found.dtype)
    if found.dtype != numpy_dtype(dtype):
        if spelling.is_inferred and dtype.is_floating and letter != "f":
            is_long = np.abs(found.astype(np.float64)) >= EXACT_IN_A_FLOAT
            if is_long.any():
                flaws.append(numbers.lost_digits(is_long))
        found, lost = cast_numbers(found, dtype)
        if lost.any():
            problem = f"which {dtype.name} cannot represent. Give its spec a dtype that can."
            flaws.append(Flaw(np.flatnonzero(lost), "range", problem))
    if filling and array.null_count:
        found[is_null] = filling
    return Values(found, is_null, flaws)


def _as_numbers(
    array: pa.Array, dtype: dtypes.DType, spelling: Spelling
) -> tuple[pa.Array, list[Flaw]]:
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return array, []
    if pa.types.is_temporal(kind):
        return _since_1970(array, spelling.time_unit)
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return array.cast(pa.uint8()), []
    # A decimal goes by way of text too, as Arrow's cast does not give the nearest float.
    if pa.types.is_decimal(kind):
        spelling = Spelling()
    return numbers.parse(as_text(array), dtype, spelling)


def as_text(array: pa.Array) -> pa.Array:
    texts = array.cast(pa.string())
    if not (pa.types.is_decimal(array.type) and b"E" in bytes(texts.buffers()[2] or b"")):
        return texts
    distinct = texts.dictionary_encode()  # Arrow writes a zero of ten places as 0E-10.
    plain = [format(decimal.Decimal(each), "f") for each in distinct.dictionary.to_pylist()]
    return pa.array(plain).take(distinct.indices)


def _since_1970(array: pa.Array, unit: str | None) -> tuple[pa.Array, list[Flaw]]:
    """By default days for dates, and microseconds for the rest, whatever unit a file has."""
    kind = array.type
    ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).cast(pa.int64())
    own = getattr(kind, "unit", "day" if kind.bit_width == 32 else "ms")
    counts_days = (unit or time_unit_of(kind)) == DAY
    size = _NANOSECONDS[own]
    wanted = _NANOSECONDS["day" if counts_days else "us"]
    if size >= wanted:
        return pc.multiply_checked(ticks, size // wanted), []
    whole = pc.divide(ticks, wanted // size)
    if unit == MICROSECOND:  # It says what a time is counted in, so finer digits are not wanted.
        is_rounded_up = pc.greater(pc.multiply(whole, wanted // size), ticks)  # Before 1970.
        return pc.subtract(whole, is_rounded_up.cast(pa.int64())), []
    finer = np.flatnonzero(as_mask(pc.not_equal(pc.multiply(whole, wanted // size), ticks)))
    problem = _HAS_A_CLOCK if counts_days else _FINER
    if not len(finer):
        return whole, []
    return whole, [Flaw(finer, "range", problem)]


def _as_spans(array: pa.Array, filling: bytes) -> Values:
    if pa.types.is_timestamp(array.type):  # In UTC, and so with no need for a time zone's rules.
        array = array.cast(pa.timestamp(array.type.unit))
    if not (is_text(array.type) or is_binary(array.type)):
        array = as_text(array)
    if array.type not in (pa.string(), pa.binary()):
        array = array.cast(pa.large_binary())
    is_null = nulls_in(array)
    spans = strings_of(array)
    if array.null_count and (filling or (spans.lengths * is_null).any()):
        spans = strings_of(array.cast(pa.large_binary()).fill_null(filling))
    return Values(spans, is_null, [])


def arrow_type(dtype: dtypes.DType) -> pa.DataType:
    """The type that holds a dtype. Arrow lacks bfloat16, and its truth values are single bits."""
    if dtype == dtypes.string:
        return pa.binary()
    stored = {"bool": "uint8", "bfloat16": "uint16"}.get(dtype.name, dtype.name)
    return pa.from_numpy_dtype(np.dtype(stored))


def to_arrow(data: Any, kind: pa.DataType, is_null: np.ndarray | None = None) -> pa.Array:
    """Numbers, or `Strings` that lie end to end, as an array of such a type."""
    is_valid = None
    if is_null is not None and is_null.any():
        is_valid = pa.py_buffer(np.packbits(~is_null, bitorder="little"))
    if isinstance(data, Strings):
        buffers = as_array(data).cast(kind).buffers()[1:]
    else:
        buffers = [pa.py_buffer(np.ascontiguousarray(data).view(np.uint8))]
    return pa.Array.from_buffers(kind, len(data), [is_valid, *buffers])


def as_array(spans: Strings) -> pa.Array:
    """The strings must lie end to end."""
    edges = np.append(spans.starts, (spans.starts[-1:] + spans.lengths[-1:]).sum())
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(spans.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(spans.starts), buffers)


def _flat(buffer: pa.Buffer | None, dtype: Any, start: int, count: int) -> np.ndarray:
    return np.frombuffer(buffer or b"", dtype, start + count)[start:]
