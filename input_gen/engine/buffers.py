"""Memory for NumPy arrays that a Python callback hands to TensorFlow without a copy."""

import math
from collections.abc import Sequence

import numpy as np

_ALIGNMENT = 64  # TensorFlow copies any array that does not start at a multiple of this.
_CACHED_BYTES = 2**18
_MOST_REUSED_BYTES = 2**25 - 2**16  # glibc learns nothing from a block of 32 MiB or more.


def reuse_freed_buffers() -> None:
    """Spares each window the page faults of fresh memory.

    glibc returns a freed block to the system if it is larger than any freed before. So this frees
    a large one, which it never touches. A threshold that the user has set is left as it is.
    """
    np.empty(_MOST_REUSED_BYTES, np.uint8)


def shareable(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An array of numbers that is yet to be filled."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(tuple(shape), dtype, memory, -misalignment(memory) % _ALIGNMENT)


def as_shareable(values: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """The array itself, or else a copy. NumPy copies without the GIL, and TensorFlow does not."""
    if dtype is None:
        dtype = values.dtype
    if values.flags.c_contiguous and values.dtype == dtype and not misalignment(values):
        return values
    result = shareable(values.shape, dtype)
    result[...] = values
    return result


def misalignment(values: np.ndarray) -> int:
    return int(values.__array_interface__["data"][0] % _ALIGNMENT)


def take_rows(column: np.ndarray, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    if column.dtype.hasobject:
        return column[rows]
    result = shareable((len(rows), *column.shape[1:]), column.dtype) if out is None else out
    if column.flags.c_contiguous:
        return column.take(rows, axis=0, out=result, mode="wrap")  # The default mode copies twice.
    # `take` would first copy the whole array. A few rows at a time stay in the processor's cache.
    step = max(_CACHED_BYTES * len(rows) // max(result.nbytes, 1), 1)
    for start in range(0, len(rows), step):
        result[start : start + step] = column[rows[start : start + step]]
    return result
