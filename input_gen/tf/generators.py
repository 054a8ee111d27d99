"""Python generators as datasets.

`Dataset.from_generator` will not do. On TensorFlow 2.22 it tells `malloc` to map every block above
128 KiB anew, for the whole process, which slows down all large tensors, the model's included.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from input_gen.engine.buffers import as_shareable
from input_gen.lazy import eagerly, tf
from input_gen.specs.casting import numpy_dtype
from input_gen.tf import callbacks

_running: dict[int, Iterator[Any]] = {}
_numbers = itertools.count()


def from_generator(
    generate: Callable[..., Iterator[Any]], signature: Any, *arguments: tf.Tensor
) -> tf.data.Dataset:
    """What `generate` yields: NumPy arrays, in the signature's structure or flat.

    It is called for each iterator, with the values that the `arguments` then have.
    """
    leaves = tf.nest.flatten(signature, expand_composites=True)

    def start(*values: np.ndarray) -> np.ndarray:
        number = next(_numbers)
        with eagerly():
            _running[number] = generate(*values)
        # TensorFlow keeps this very array while its iterator lives, and so the generator ends too.
        ticket = as_shareable(np.array([number], np.int64))
        weakref.finalize(ticket, _running.pop, number).atexit = False
        return ticket

    def take_one(ticket: np.ndarray) -> list[Any]:
        with eagerly():
            item = next(_running[int(ticket[0])], None)
        if item is None:
            return [False, *(np.zeros(0, numpy_dtype(leaf.dtype)) for leaf in leaves)]
        return [True, *tf.nest.flatten(item)]

    def advance(ticket: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
        dtypes = [tf.bool, *(leaf.dtype for leaf in leaves)]
        found, *tensors = callbacks.numpy_function(take_one, [ticket], dtypes)
        return ticket, (tf.reshape(found, []), *tensors)

    def as_element(_: tf.Tensor, *tensors: tf.Tensor) -> Any:
        for tensor, leaf in zip(tensors, leaves, strict=True):
            tensor.set_shape(leaf.shape)
        return tf.nest.pack_sequence_as(signature, tensors, expand_composites=True)

    def run(_: tf.Tensor) -> tf.data.Dataset:
        ticket = callbacks.numpy_function(start, arguments, tf.int64)
        items = tf.data.Dataset.range(tf.int64.max).scan(ticket, advance)
        return items.take_while(lambda found, *_: found).map(as_element)

    return tf.data.Dataset.range(1).flat_map(run)
