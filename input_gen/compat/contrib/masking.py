"""Lets the sequences of a batch that have ended keep their values, in a loop over time."""

from typing import Any

import tensorflow.compat.v1 as tf


def rows_where(condition: Any, chosen: Any, others: Any) -> Any:
    """Like `tf.where` for whole rows, but with the static shape that a loop's variable needs."""
    rows = tf.where(condition, chosen, others)
    rows.set_shape(others.shape)
    return rows
