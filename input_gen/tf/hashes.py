"""Random bits for each example, which follow from its identity whichever rows are beside it."""

from __future__ import annotations

import numpy as np

from input_gen.lazy import tf
from input_gen.order.seeds import FLOAT_BITS, MIXING_ROUNDS, ODD


def mixed(*numbers: tf.Tensor | int | np.ndarray) -> tf.Tensor:
    """Returns 64 bits that depend on all of these int64s, which broadcast. They never change."""
    bits = tf.zeros([], tf.uint64)
    for number in numbers:
        own = tf.bitcast(tf.convert_to_tensor(number, tf.int64), tf.uint64)
        bits = tf.raw_ops.BitwiseXor(x=bits, y=own)
        bits = tf.raw_ops.BitwiseXor(x=bits, y=np.uint64(ODD))
        for shift, factor in MIXING_ROUNDS:
            bits = tf.raw_ops.BitwiseXor(x=bits, y=_shifted(bits, shift))
            bits = tf.raw_ops.Mul(x=bits, y=np.uint64(factor))
    return tf.bitcast(bits, tf.int64)


def as_share(bits: tf.Tensor) -> tf.Tensor:
    """64 bits as a float64 from 0 up to 1: the highest 53, over 2**53."""
    high = _shifted(tf.bitcast(bits, tf.uint64), 64 - FLOAT_BITS)
    return tf.cast(tf.bitcast(high, tf.int64), tf.float64) / 2.0**FLOAT_BITS


def row_seeds(key: int, identities: tf.Tensor, epochs: tf.Tensor) -> tf.Tensor:
    """`[rows, 2]`: a stateless seed for each. Users may add to it without overflow."""
    bits = mixed(key, tf.reshape(epochs, [-1, 1]), identities[:, None], np.arange(2))
    return tf.bitcast(_shifted(tf.bitcast(bits, tf.uint64), 2), tf.int64)


def _shifted(bits: tf.Tensor, places: int) -> tf.Tensor:
    return tf.raw_ops.RightShift(x=bits, y=np.uint64(places))
