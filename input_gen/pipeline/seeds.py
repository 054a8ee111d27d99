"""Seeds that follow from a position alone, so that no random state ever needs saving."""

import hashlib
from typing import Any

import tensorflow as tf


def derive(*facts: int | str) -> int:
    """A number below 2**31, which any library takes as a seed, that depends on every fact."""
    return int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:4], "big") >> 1


def seed_at(key: int, *position: Any) -> tf.Tensor:
    """A stateless seed for one position, such as an epoch and a window in it."""
    seed = tf.constant([key, 0], tf.int64)
    for index in position:
        offset = tf.stack([tf.constant(0, tf.int64), tf.convert_to_tensor(index, tf.int64)])
        seed = tf.random.stateless_uniform([2], seed + offset, 0, 2**62, tf.int64, alg="philox")
    return seed


def shuffled(values: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.experimental.stateless_shuffle(values, seed, alg="philox")
