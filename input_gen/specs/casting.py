"""Changes the dtype of NumPy values only where no value is lost."""

import functools
from typing import Any

import numpy as np

from input_gen.errors import Mismatch
from input_gen.lazy import has_tensorflow, tf
from input_gen.specs import dtypes

_EXACT_IN_A_FLOAT = 2**53


def numpy_dtype(dtype: dtypes.DType) -> np.dtype:
    return _numpy_dtypes(dtype.name)


@functools.cache
def _numpy_dtypes(name: str) -> np.dtype:
    return np.dtype(getattr(dtypes, name).as_numpy_dtype)


def as_array(value: Any) -> np.ndarray:
    """Like `np.asarray`, but objects become numbers if they are, and integers keep every digit."""
    array = np.asarray(value)
    if array.dtype == object and array.size and not isinstance(array.flat[0], str | bytes):
        array = np.array(value := array.tolist())
    # NumPy makes floats of a list that mixes signed with unsigned integers, or either with floats.
    if array.dtype == np.float64 and isinstance(value, list | tuple):
        with np.errstate(invalid="ignore"):
            is_rounded = (np.abs(array) >= _EXACT_IN_A_FLOAT).any()
        if is_rounded:
            items = np.array(value, dtype=object).ravel()
            return _as_integers([np.asarray(x).item() for x in items], array)
    return array


def _as_integers(items: list[Any], floats: np.ndarray) -> np.ndarray:
    """The items exactly, if one of the large ones is an integer and none has a fraction."""
    if not any(isinstance(x, int) and abs(x) >= _EXACT_IN_A_FLOAT for x in items):
        return floats
    if not all(isinstance(x, int) or x.is_integer() for x in items):
        return floats
    exact = [int(x) for x in items]
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(exact) and max(exact) <= np.iinfo(dtype).max:
            return np.array(exact, dtype).reshape(floats.shape)
    return np.array(exact, object).reshape(floats.shape)


def cast(value: Any, dtype: dtypes.DType, key: str) -> np.ndarray:
    """Returns `value` as `dtype`. Floats may round, but nothing wraps, overflows or is cut off."""
    if dtype == dtypes.string:
        return _as_strings(value, key)
    found = _as_numbers(value, dtype, key)
    target = numpy_dtype(dtype)
    if found.dtype == target:
        return found
    if found.dtype.kind == "c" and not dtype.is_complex:
        raise Mismatch("dtype", key, f"holds complex numbers, but its spec says {dtype.name}.")
    result, lost = cast_numbers(found, dtype)
    if lost.any():
        raise out_of_range(found[lost].flat[0], dtype, key)
    return result


def out_of_range(value: Any, dtype: dtypes.DType, key: str) -> Mismatch:
    problem = f"holds {value}, which {dtype.name} cannot represent. Give its spec a dtype that can."
    return Mismatch("range", key, problem)


def cast_numbers(found: np.ndarray, dtype: dtypes.DType) -> tuple[np.ndarray, np.ndarray]:
    """The numbers as `dtype`, and which of them that has made wrap, overflow or be cut off."""
    with np.errstate(all="ignore"):
        result = found.astype(numpy_dtype(dtype))
        if dtype.is_floating or dtype.is_complex:
            return result, np.isinf(result) & ~np.isinf(found)
        lost = result.astype(found.dtype) != found
        if "u" in (found.dtype.kind, result.dtype.kind):  # A wrong sign survives the way back.
            lost |= (result if found.dtype.kind == "u" else found) < 0
        return result, lost


def no_dtype_for(values: np.ndarray) -> str:
    """The problem with dates, decimals and other objects that no tensor holds."""
    numbers = (int, float, np.number)
    item = next((x for x in values.flat if not isinstance(x, numbers)), values.flat[0])
    if isinstance(item, int):
        return "holds integers that neither int64 nor uint64 can represent. Give them as strings."
    if item is None:
        return "has None among its values. Only a whole feature can be absent, so fill those in."
    return (
        f"holds {type(item).__name__} values, such as {item!s:.60}, for which TensorFlow has no "
        "dtype. Convert them to numbers or strings first, as astype does."
    )


def _as_numbers(value: Any, dtype: dtypes.DType, key: str) -> np.ndarray:
    try:
        found = as_array(value)
    except ValueError:
        raise Mismatch("shape", key, "has rows of unequal length; it must be one array.") from None
    if not found.size:
        return np.zeros(found.shape, numpy_dtype(dtype))
    if dtype.is_floating and found.dtype == object and all(type(x) is int for x in found.flat):
        found = found.astype(np.float64)
    if found.dtype.kind in "OMm" and not isinstance(found.flat[0], str | bytes):
        raise Mismatch("dtype", key, no_dtype_for(found))
    if found.dtype.kind not in "biufc" and found.dtype != numpy_dtype(dtypes.bfloat16):
        raise Mismatch(
            "dtype", key, f"holds {found.flat[0]!r:.60}, but its spec says {dtype.name}."
        )
    return found


def _as_strings(value: Any, key: str) -> np.ndarray:
    if has_tensorflow() and tf.is_tensor(value):
        value = value.numpy()
    # An object array, because NumPy's own bytes type drops trailing zero bytes.
    found = np.asarray(value, dtype=object)
    kinds = set(map(type, found.flat))
    if kinds == {bytes}:
        return found
    if kinds == {str}:
        return np.fromiter(map(str.encode, found.flat), object, found.size).reshape(found.shape)
    result = np.empty(found.size, dtype=object)
    for index, item in enumerate(found.flat):
        if isinstance(item, np.ndarray) and not item.ndim:
            item = item.item()
        if not isinstance(item, str | bytes):
            raise Mismatch("dtype", key, f"holds {item!r:.60}, but its spec says string.")
        result[index] = item.encode() if isinstance(item, str) else bytes(item)
    return result.reshape(found.shape)
