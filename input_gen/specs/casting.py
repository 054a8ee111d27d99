"""Changes the dtype of NumPy values only where no value is lost."""

from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.specs.errors import Mismatch


def numpy_dtype(dtype: tf.DType) -> np.dtype:
    return np.dtype(dtype.as_numpy_dtype)


def cast(value: Any, dtype: tf.DType, key: str) -> np.ndarray:
    """Returns `value` as `dtype`. Floats may round, but nothing wraps, overflows or is cut off."""
    if dtype == tf.string:
        return _as_strings(value, key)
    found, target = _as_numbers(value, dtype, key), numpy_dtype(dtype)
    if found.dtype == target:
        return found
    if found.dtype.kind == "c" and not dtype.is_complex:
        raise Mismatch("dtype", key, f"holds complex numbers, but its spec says {dtype.name}.")
    with np.errstate(all="ignore"):
        result = found.astype(target)
        if dtype.is_floating or dtype.is_complex:
            lost = np.isinf(result) & ~np.isinf(found)
        else:
            lost = (result.astype(found.dtype) != found) | ((result < 0) != (found < 0))
    if lost.any():
        raise Mismatch(
            "range",
            key,
            f"holds {found[lost].flat[0]}, which {dtype.name} cannot represent. "
            "Give its spec a dtype that can.",
        )
    return result


def _as_numbers(value: Any, dtype: tf.DType, key: str) -> np.ndarray:
    try:
        found = np.asarray(value)
        if found.dtype == object and found.size:
            found = np.array(found.tolist())
    except ValueError:
        raise Mismatch("shape", key, "has rows of unequal length; it must be one array.") from None
    if not found.size:
        return np.zeros(found.shape, numpy_dtype(dtype))
    if found.dtype.kind not in "biufc" and found.dtype != numpy_dtype(tf.bfloat16):
        raise Mismatch(
            "dtype", key, f"holds {found.flat[0]!r:.60}, but its spec says {dtype.name}."
        )
    return found


def _as_strings(value: Any, key: str) -> np.ndarray:
    # An object array, because NumPy's own bytes type drops trailing zero bytes.
    found = np.asarray(value.numpy() if tf.is_tensor(value) else value, dtype=object)
    result = np.empty(found.size, dtype=object)
    for index, item in enumerate(found.flat):
        if isinstance(item, np.ndarray) and not item.ndim:
            item = item.item()
        if not isinstance(item, str | bytes):
            raise Mismatch("dtype", key, f"holds {item!r:.60}, but its spec says string.")
        result[index] = item.encode() if isinstance(item, str) else bytes(item)
    return result.reshape(found.shape)
