"""Evaluation metrics that count each example once, whatever the batches' sizes and padding."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from input_gen.engine.last_batch import MASK
from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.modes import EVAL
from input_gen.tf.columns.layouts import row_count
from input_gen.training.model_fns import ModelFn, call_model_fn
from input_gen.training.ranking import exact_areas

AVERAGE_LOSS = "average_loss"
EXAMPLES = "examples"


def weighted(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns `values * weights`, with zero where the weight is, even if the value there is NaN."""
    return tf.where(weights > 0, values, tf.zeros_like(values)) * weights


def per_example(what: str, values: tf.Tensor) -> tf.Tensor:
    if values.shape.rank != 1:
        raise SpecError(
            f"{what} must have one value for each example, but it has shape {values.shape}. "
            "Reduce every axis but the first."
        )
    return tf.cast(values, tf.float32)


def is_streaming(metric: Any) -> bool:
    return isinstance(metric, tuple | tf.keras.metrics.Metric)


def update(metric: Any, labels: Any, outputs: Any, weights: tf.Tensor) -> None:
    """Gives a batch to a Keras metric."""
    leaves = [tf.nest.flatten(each) for each in (labels, outputs)]
    if any(len(each) != 1 for each in leaves):
        raise SpecError(
            f"The model has several labels or outputs, so `metrics` must call update_state on "
            f"{metric.name!r} itself."
        )
    # Keras cannot weigh a vector of labels against a column of outputs.
    truth, guess = (x[:, 0] if x.shape.rank == 2 and x.shape[1] == 1 else x for (x,) in leaves)
    metric.update_state(truth, guess, sample_weight=weights)


def means(mask: tf.Tensor, weights: tf.Tensor, vectors: Mapping[str, tf.Tensor]) -> dict[str, Any]:
    """Returns `eval_metric_ops` for the weighted mean of each vector, and the count `examples`."""
    mask, weights = (tf.cast(tf.reshape(x, [-1]), tf.float64) for x in (mask, weights))
    count = _Sum(tf.reduce_sum(mask))
    weight = _Sum(tf.reduce_sum(weights))
    found = {EXAMPLES: (tf.cast(count.read(), tf.int64), count.update)}
    for name, values in vectors.items():
        values = tf.cast(tf.reshape(values, [-1]), tf.float64)
        total = _Sum(tf.reduce_sum(weighted(values, weights)))
        mean = tf.math.divide_no_nan(total.read(), weight.read())
        found[name] = (tf.cast(mean, tf.float32), tf.group(total.update, weight.update))
    return found


def among_padding(vectors: Mapping[str, tf.Tensor], mask: tf.Tensor) -> dict[str, tf.Tensor]:
    """Vectors of the real examples, with a zero for each row of padding."""
    rows = tf.where(mask > 0)
    size = tf.shape(mask, tf.int64)
    return {name: tf.scatter_nd(rows, values, size) for name, values in vectors.items()}


def loss_with_exact_mean(losses: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns a loss for an evaluation's batch, such that the Estimator reports the exact mean.

    An Estimator takes the plain mean over batches. So this is the change in the number of batches
    times the mean over all examples so far.
    """
    sums = [tf.reduce_sum(weighted(losses, weights)), tf.reduce_sum(weights), 1.0]
    added = tf.cast(tf.stack(sums), tf.float64)
    after = _Sum(added).update
    before = after - added
    now, earlier = (x[2] * tf.math.divide_no_nan(x[0], x[1]) for x in (after, before))
    return tf.cast(now - earlier, tf.float32)


def with_counts(model_fn: ModelFn) -> ModelFn:
    """Adds `EXAMPLES` to any `model_fn`, and `AVERAGE_LOSS` taking its loss for a mean.

    The AUC of a canned head becomes exact.
    """

    def counting(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
        with exact_areas() if mode == EVAL else contextlib.nullcontext():
            spec = call_model_fn(model_fn, features, labels, mode, params, config)
        if mode != EVAL or not hasattr(spec, "eval_metric_ops") or EXAMPLES in spec.eval_metric_ops:
            return spec
        mask = mask_of(features)
        added = means(mask, mask, {AVERAGE_LOSS: tf.fill(tf.shape(mask), spec.loss)})
        return spec._replace(eval_metric_ops={**added, **spec.eval_metric_ops})

    return counting


def mask_of(features: Any) -> tf.Tensor:
    """Returns 1 for each real example of a batch, and 0 for each row that only pads it."""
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
