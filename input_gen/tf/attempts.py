"""The `try` and `except` that graphs lack, made of datasets that ignore errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from input_gen.lazy import tf


def first_of(*choices: tf.data.Dataset) -> tf.data.Dataset:
    """The first element of the first dataset that has one. Later ones are never started."""
    chain = choices[-1]
    for choice in reversed(choices[:-1]):
        chain = choice.concatenate(chain)
    return chain.take(1)


def first_failure(count: tf.Tensor | int, attempt: Callable[[tf.Tensor], Any]) -> tf.data.Dataset:
    """The first number below `count` for which `attempt` raises an error, if there is one."""
    passed = tf.data.Dataset.range(count).map(lambda n: (n, attempt(n))).ignore_errors()
    end = tf.data.Dataset.from_tensors(tf.cast(count, tf.int64))
    numbers = passed.map(lambda n, _: n).concatenate(end).enumerate()
    return numbers.filter(tf.not_equal).take(1).map(lambda expected, _: expected)
