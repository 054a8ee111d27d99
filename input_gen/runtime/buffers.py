"""Lends TensorFlow the memory for large batches."""

import collections
import contextlib
import weakref

import numpy as np
import tensorflow as tf

from input_gen.base.buffers import shareable
from input_gen.runtime import callbacks
from input_gen.specs.casting import numpy_dtype

_returned: collections.deque[np.ndarray] = collections.deque(maxlen=2)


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
