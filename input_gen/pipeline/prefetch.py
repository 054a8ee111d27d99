"""Keeps batches ready for the model, and wakes the input's threads as seldom as it can."""

import math

import tensorflow as tf

_MOST_BATCHES_AHEAD, _BYTES_AHEAD = 32, 2**23
_BATCHES_IN_A_BUNDLE, _LARGEST_BUNDLED_BYTES = 16, 2**17


def batches_ahead(batch_bytes: int) -> int:
    """Small batches queue deeply, so that threads do not wait for each other at every one."""
    return min(max(_BYTES_AHEAD // batch_bytes, 2), _MOST_BATCHES_AHEAD)


def prefetch(batches: tf.data.Dataset, batch_bytes: int, *, may_bundle: bool) -> tf.data.Dataset:
    """Taking a batch wakes every stage, which a small model feels, so small ones go in bundles."""
    leaves = tf.nest.flatten(batches.element_spec)
    if may_bundle and sum(map(_fixed_bytes, leaves)) <= _LARGEST_BUNDLED_BYTES:
        return batches.batch(_BATCHES_IN_A_BUNDLE).prefetch(2).unbatch()
    return batches.prefetch(batches_ahead(batch_bytes))


def _fixed_bytes(leaf: tf.TypeSpec) -> float:
    is_plain = isinstance(leaf, tf.TensorSpec) and leaf.dtype != tf.string
    if not (is_plain and leaf.shape.is_fully_defined()):
        return math.inf
    return int(leaf.shape.num_elements() * leaf.dtype.size)
