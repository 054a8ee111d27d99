"""Lends TensorFlow the memory for large batches."""

from __future__ import annotations

import collections
import contextlib
import itertools
import weakref
from typing import NamedTuple

import numpy as np

from input_gen.base.buffers import shareable
from input_gen.base.lazy import tf
from input_gen.runtime import callbacks
from input_gen.specs.casting import numpy_dtype

_returned: collections.deque[np.ndarray] = collections.deque(maxlen=2)
_lent: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Loan(NamedTuple):
    """A batch, and the number by which Python can write to it for as long as the graph holds it."""

    batch: tf.Tensor
    number: tf.Tensor


def unfilled_batch(count: tf.Tensor, item: tf.TensorSpec) -> Loan:
    """Room for `count` items, from NumPy.

    TensorFlow has the system map each large tensor anew, at a fault for every 4 KiB. NumPy asks
    for huge pages, and a batch that TensorFlow has let go of can be used again.
    """

    def lend(rows: np.ndarray) -> tuple[np.ndarray, np.int64]:
        shape, dtype, memory = (int(rows), *item.shape), numpy_dtype(item.dtype), None
        with contextlib.suppress(IndexError):
            memory = _returned.pop()
        if memory is None or (memory.shape, memory.dtype) != (shape, dtype):
            memory = shareable(shape, dtype)
        weakref.finalize(loan := memory.view(), _returned.append, memory).atexit = False
        _lent[number := next(_numbers)] = loan
        return loan, np.int64(number)

    batch, number = callbacks.numpy_function(lend, [count], [item.dtype, tf.int64])
    return Loan(tf.ensure_shape(batch, [None, *item.shape]), number)


def lent(number: np.ndarray) -> np.ndarray:
    return _lent[int(number)]
