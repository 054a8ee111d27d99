"""Evaluation metrics that count each example once, whatever the batches' sizes and padding."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from input_gen.base.arguments import call_with
from input_gen.base.modes import EVAL
from input_gen.columns.layouts import row_count
from input_gen.pipeline.last_batch import MASK

AVERAGE_LOSS, EXAMPLES = "average_loss", "examples"

ModelFn = Callable[..., Any]


def masked(values: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Zero where the mask is, even if the value there is NaN."""
    return tf.where(mask > 0, values, tf.zeros_like(values))


def means(mask: tf.Tensor, **per_example: tf.Tensor) -> dict[str, Any]:
    """Each value's mean over the real examples, and their count."""
    mask = tf.cast(tf.reshape(mask, [-1]), tf.float64)
    count = _Sum(tf.reduce_sum(mask))
    found = {EXAMPLES: (tf.cast(count.read(), tf.int64), count.update)}
    for name, values in per_example.items():
        total = _Sum(tf.reduce_sum(masked(tf.cast(tf.reshape(values, [-1]), tf.float64), mask)))
        mean = tf.math.divide_no_nan(total.read(), count.read())
        found[name] = (tf.cast(mean, tf.float32), tf.group(total.update, count.update))
    return found


def loss_with_exact_mean(losses: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """A loss for each batch whose plain mean, which the Estimator reports, is that over examples.

    It is the change in (batches so far) x (mean over the examples so far).
    """
    sums = [tf.reduce_sum(masked(losses, mask)), tf.reduce_sum(mask), 1.0]
    added = tf.cast(tf.stack(sums), tf.float64)
    after = _Sum(added).update
    before = after - added
    change = after[2] * after[0] / after[1] - before[2] * tf.math.divide_no_nan(
        before[0], before[1]
    )
    return tf.cast(change, tf.float32)


def with_counts(model_fn: ModelFn) -> ModelFn:
    """Adds `EXAMPLES` to any `model_fn`, and `AVERAGE_LOSS` taking its loss for a mean."""

    def counting(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
        spec = call_model_fn(model_fn, features, labels, mode, params, config)
        if mode != EVAL or not hasattr(spec, "eval_metric_ops") or EXAMPLES in spec.eval_metric_ops:
            return spec
        mask = mask_of(features)
        added = means(mask, **{AVERAGE_LOSS: tf.fill(tf.shape(mask), spec.loss)})
        return spec._replace(eval_metric_ops={**added, **spec.eval_metric_ops})

    return counting


def call_model_fn(
    model_fn: ModelFn, features: Any, labels: Any, mode: str, params: Any, config: Any
) -> Any:
    return call_with(
        model_fn, features=features, labels=labels, mode=mode, params=params, config=config
    )


def as_named(predictions: Any) -> Mapping[str, tf.Tensor]:
    return predictions if isinstance(predictions, Mapping) else {"outputs": predictions}


def mask_of(features: Any) -> tf.Tensor:
    if isinstance(features, Mapping) and MASK in features:
        return features[MASK]
    return tf.ones([row_count(features)])


class _Sum:
    """A running total in float64, as float32 stops counting at 2**24."""

    def __init__(self, value: tf.Tensor) -> None:
        self._variable = tf.compat.v1.Variable(
            lambda: tf.zeros(value.shape, tf.float64),
            trainable=False,
            collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.SUM,
            use_resource=True,
        )
        self.update = tf.identity(self._variable.assign_add(value))

    def read(self) -> tf.Tensor:
        context = tf.distribute.get_replica_context()
        return context.merge_call(lambda _: self._variable.read_value())
