"""From a loss to a training step, on one replica or on many."""

from __future__ import annotations

import copy
from typing import Any

from input_gen.lazy import tf
from input_gen.training.estimator import internals
from input_gen.training.variables import own_optimizer_of


def minimize(optimizer: Any, loss: tf.Tensor, network: Any, *, on_tpu: bool) -> tf.Operation:
    # A layer that is frozen after it was built stays among the graph's trainable variables.
    # `non_trainable_weights` would fail on a branch that training never calls, and so never builds.
    layers = (
        layer for layer in internals.layers_in(network) if layer.built and not layer.trainable
    )
    frozen = {x.name for layer in layers for x in layer.weights}
    variables = [x for x in tf.compat.v1.trainable_variables() if x.name not in frozen]
    if hasattr(optimizer, "compute_gradients"):
        gradients = optimizer.compute_gradients(loss, var_list=variables)
    else:
        gradients = list(zip(tf.gradients(loss, variables), variables, strict=True))
    usual = [(x, variable) for x, variable in gradients if not own_optimizer_of(variable)]
    own = [
        (x, variable) for x, variable in gradients if own_optimizer_of(variable) and x is not None
    ]
    steps = [(own_optimizer_of(variable), [(x, variable)]) for x, variable in own]
    if not steps or any(x is not None for x, _ in usual):  # A network may be embeddings alone.
        steps.append((_on_all_cores(optimizer, on_tpu), usual))
    *others, (last, pairs) = steps
    advancing = last.apply_gradients(pairs, tf.compat.v1.train.get_global_step())
    return tf.group(advancing, *(each.apply_gradients(own_pairs) for each, own_pairs in others))


def clipping(optimizer: Any, norm: float | None, *, on_tpu: bool = False) -> Any:
    """Returns an optimizer like this one that clips the whole batch's gradients to a joint norm."""
    if norm is None:
        return optimizer

    def apply_gradients(pairs: Any, *args: Any, **options: Any) -> Any:
        found = [(gradient, x) for gradient, x in pairs if gradient is not None]
        # A TPU's gradients have been summed by now. Those of mirrored replicas will be, again.
        replicas = 1 if on_tpu else tf.distribute.get_strategy().num_replicas_in_sync
        whole = [x for x, _ in found] if replicas == 1 else _summed(found)
        whole = list(map(_merged, whole))
        scale = norm / tf.maximum(tf.linalg.global_norm(whole), norm) / replicas
        scaled = [tf.math.scalar_mul(tf.cast(scale, x.dtype), x) for x in whole]
        clipped = list(zip(scaled, (x for _, x in found), strict=True))
        return optimizer.apply_gradients(clipped, *args, **options)

    result = copy.copy(optimizer)
    result.apply_gradients = apply_gradients
    return result


def over_replicas(value: Any, *, on_tpu: bool) -> Any:
    """Returns the sum of a value over all replicas."""
    if on_tpu:
        return tf.compat.v1.tpu.cross_replica_sum(value)
    if tf.distribute.get_strategy().num_replicas_in_sync == 1:
        return value
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, value)


def _summed(pairs: list[tuple[Any, tf.Variable]]) -> list[Any]:
    """`all_reduce` would look for the variables behind gradients, and fail on mirrored ones."""

    def reduce(strategy: Any, own: list[tuple[Any, tf.Variable]]) -> Any:
        return strategy.extended.batch_reduce_to(tf.distribute.ReduceOp.SUM, own)

    return list(tf.distribute.get_replica_context().merge_call(reduce, (pairs,)))


def _on_all_cores(optimizer: Any, on_tpu: bool) -> Any:
    if on_tpu:
        return tf.compat.v1.tpu.CrossShardOptimizer(optimizer)
    return optimizer


def _merged(gradient: Any) -> Any:
    """An embedding's gradient lists a row once for each use, and its norm is that of their sum."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    rows, places = tf.unique(gradient.indices)
    sums = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
    return tf.IndexedSlices(sums, rows, gradient.dense_shape)
