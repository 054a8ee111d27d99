"""NumPy arrays that a Python callback can hand to TensorFlow without a copy."""

import collections
import contextlib
import math
import weakref
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from input_gen.records import callbacks
from input_gen.specs.casting import numpy_dtype

_ALIGNMENT = 64  # TensorFlow copies any array that does not start at a multiple of this.
_returned: collections.deque[np.ndarray] = collections.deque(maxlen=2)


def shareable(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """An array of numbers that is yet to be filled."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.__array_interface__["data"][0] % _ALIGNMENT
    return np.ndarray(tuple(shape), dtype, memory, start)


def shareable_copy(values: np.ndarray) -> np.ndarray:
    result = shareable(values.shape, values.dtype)
    result[...] = values
    return result


def take_rows(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # `take` is the quicker, but would first copy all of an array that is not contiguous.
    if column.dtype.hasobject or not column.flags.c_contiguous:
        return column[rows]
    result = shareable((len(rows), *column.shape[1:]), column.dtype)
    return column.take(rows, axis=0, out=result, mode="wrap")  # The default mode copies twice.


def unfilled_batch(count: tf.Tensor, item: tf.TensorSpec) -> tf.Tensor:
    """Room for `count` items, from NumPy.

    TensorFlow has the system map each large tensor anew, at a fault for every 4 KiB. NumPy asks
    for huge pages, and a batch that TensorFlow has let go of can be used again.
    """

    def lend(rows: np.ndarray) -> np.ndarray:
        shape, dtype, memory = (int(rows), *item.shape), numpy_dtype(item.dtype), None
        with contextlib.suppress(IndexError):
            memory = _returned.pop()
        if memory is None or (memory.shape, memory.dtype) != (shape, dtype):
            memory = shareable(shape, dtype)
        weakref.finalize(loan := memory.view(), _returned.append, memory).atexit = False
        return loan

    batch = callbacks.numpy_function(lend, [count], item.dtype)
    return tf.ensure_shape(batch, [None, *item.shape])
