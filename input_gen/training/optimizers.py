"""Optimizers and learning-rate schedules for gin files.

An optimizer is any function from a learning rate to a `tf.compat.v1.train.Optimizer`, and a
schedule is any function from the global step to a learning rate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import gin

from input_gen.lazy import tf

_configurable = gin.configurable(module="input_gen")


@_configurable
def adam(
    learning_rate: tf.Tensor, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-7
) -> tf.compat.v1.train.Optimizer:
    return tf.compat.v1.train.AdamOptimizer(learning_rate, beta1, beta2, epsilon)


@_configurable
def adamw(
    learning_rate: tf.Tensor,
    weight_decay: float = 0.01,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-7,
) -> tf.compat.v1.train.Optimizer:
    """Adam, but each step first takes `learning_rate * weight_decay` of every weight away."""
    from input_gen.training.adamw import AdamW

    return AdamW(learning_rate, weight_decay, beta1=beta1, beta2=beta2, epsilon=epsilon)


@_configurable
def sgd(
    learning_rate: tf.Tensor, momentum: float = 0.0, nesterov: bool = False
) -> tf.compat.v1.train.Optimizer:
    if not momentum:
        return tf.compat.v1.train.GradientDescentOptimizer(learning_rate)
    return tf.compat.v1.train.MomentumOptimizer(learning_rate, momentum, use_nesterov=nesterov)


@_configurable
def rmsprop(
    learning_rate: tf.Tensor, decay: float = 0.9, momentum: float = 0.0
) -> tf.compat.v1.train.Optimizer:
    return tf.compat.v1.train.RMSPropOptimizer(learning_rate, decay, momentum)


@_configurable
def adagrad(learning_rate: tf.Tensor) -> tf.compat.v1.train.Optimizer:
    return tf.compat.v1.train.AdagradOptimizer(learning_rate)


@_configurable
def cosine_schedule(
    step: tf.Tensor, peak: float = gin.REQUIRED, steps: int = gin.REQUIRED, warmup_steps: int = 0
) -> tf.Tensor:
    """Rises to `peak` over `warmup_steps`, then falls to zero at `steps` along a cosine."""
    step = tf.cast(step, tf.float32)
    progress = tf.clip_by_value((step - warmup_steps) / max(steps - warmup_steps, 1), 0, 1)
    warmth = tf.minimum((step + 1) / (warmup_steps + 1), 1)
    return peak * warmth * (1 + tf.cos(math.pi * progress)) / 2


@_configurable
def exponential_schedule(
    step: tf.Tensor, initial: float = gin.REQUIRED, half_life_steps: int = gin.REQUIRED
) -> tf.Tensor:
    return initial * 0.5 ** (tf.cast(step, tf.float32) / half_life_steps)


@_configurable
def piecewise_schedule(
    step: tf.Tensor, boundaries: Sequence[int] = gin.REQUIRED, rates: Sequence[float] = gin.REQUIRED
) -> tf.Tensor:
    """Takes the next of the `rates` at each of the `boundaries`."""
    if len(rates) != len(boundaries) + 1:
        raise ValueError(
            f"{len(boundaries)} boundaries need {len(boundaries) + 1} rates, not {rates}."
        )
    passed = tf.cast(step, tf.int64) >= tf.constant(boundaries, tf.int64)
    return tf.gather(tf.constant(rates, tf.float32), tf.reduce_sum(tf.cast(passed, tf.int32)))
