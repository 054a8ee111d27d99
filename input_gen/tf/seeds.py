"""Seeds that follow from a position alone, so that no random state ever needs saving."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np

from input_gen.lazy import tf
from input_gen.order.options import Order

_ODD_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xD1B54A32D192ED03], np.uint64)


def seed_at(key: int, *position: Any) -> tf.Tensor:
    """A stateless seed for one position, such as an epoch and a window in it.

    The random ops scramble their seeds, so a few cheap ops that keep positions apart are enough.
    """
    digest = hashlib.sha256(str(key).encode()).digest()
    seed = tf.constant(np.frombuffer(digest[:16], "<u8"))
    for index in position:
        index = tf.bitcast(tf.convert_to_tensor(index, tf.int64), tf.uint64)
        seed = tf.raw_ops.Mul(x=tf.raw_ops.BitwiseXor(x=seed, y=index), y=_ODD_MULTIPLIERS)
    return tf.bitcast(tf.raw_ops.RightShift(x=seed, y=np.uint64(2)), tf.int64)


def shuffled(values: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    counter = tf.bitcast(seed, tf.uint64)
    philox = tf.random.Algorithm.PHILOX.value
    return tf.raw_ops.StatelessShuffle(value=values, key=counter[:1], counter=counter, alg=philox)


def batch_seed(order: Order, purpose: str, batch: tf.Tensor) -> tf.Tensor:
    """The seed for a host's batch with this number."""
    key = order.host_seed(purpose)
    if order.is_on_service:
        # Every worker numbers its batches from 0, so the time keeps their seeds apart.
        return seed_at(key, batch, tf.cast(tf.timestamp() * 1e6, tf.int64))
    return seed_at(key, batch)
