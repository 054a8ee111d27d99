"""`Trainer`: the graph of one training step of the table model."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

import input_gen as ig
from input_gen import modeling

from .. import id_table
from ..common import the_label
from . import ids
from .layout import Layout
from .network import OWNERS, TABLE, Network
from .penalties import Penalties
from .schedule import MANY_ROWS, Pass
from .state import State
from .stopping import UntilNoBetter, Validation
from .tasks import Regression, Task

WEIGHT = " weight"

_v1 = tf.compat.v1
_AVERAGE_DECAY = 0.99
_ID_RATE_FACTOR = 40
_ROOM_FOR_LISTS = 8
_USUAL_BATCH = 1024


def targets_of(model: ig.Model, task: Task, labels: Any) -> tf.Tensor:
    return task.targets(the_label(modeling.TrainingOptions.of(model).without_weights(labels)))


def weights_of(batch: Mapping[str, Any]) -> tf.Tensor:
    return modeling.mask_of(batch) * batch.get(WEIGHT, 1.0)


@dataclasses.dataclass(frozen=True)
class Trainer:
    model: ig.Model
    layout: Layout
    network: Network
    state: State
    first_pass: Pass
    validation: Validation | None

    def step(self, batch: Mapping[str, Any], labels: Any) -> tuple[tf.Tensor, tf.Operation]:
        """The loss of an encoded batch, and the op that trains on it."""
        task = self.layout.task
        variables = self.state.weights
        step = _v1.train.get_global_step()
        dense = {name: x.read_value() for name, x in variables.items()}
        outputs, looked_up = self.network(dense | self.state.table, batch, training=True)
        losses = task.losses(outputs, self._targets(labels))
        weights = weights_of(batch)
        sums = tf.reduce_sum([modeling.mask_of(batch), weights], axis=1)
        rows, total = tf.unstack(modeling.over_replicas(sums, on_tpu=False))
        loss = tf.math.divide_no_nan(tf.reduce_sum(modeling.weighted(losses, weights)), total)
        gradients = tf.gradients(loss, [*dense.values(), *(looked_up or ())[1:2]])

        noise = task.noise(loss * tf.distribute.get_strategy().num_replicas_in_sync)
        penalties = Penalties(
            rows=self.layout.examples or MANY_ROWS,
            noise=noise,
            is_regression=isinstance(task, Regression),
        )
        if self.validation:
            penalties = penalties.at(tf.cast(step, tf.float32))
        pairs = [
            (penalties.applied(name, x, gradient, len(task.start)), variables[name])
            for (name, x), gradient in zip(dense.items(), gradients, strict=False)
        ]
        with tf.control_dependencies([loss]):
            updates = [self._averaging(dense, step)]
        if looked_up:
            rate = self.model.learning_rate
            is_new = step < self.first_pass.ends_at
            of_ids = ids.optimizer((rate(step) if callable(rate) else rate) * _ID_RATE_FACTOR)
            changes = ids.changes(
                looked_up, gradients[-1] * rows, tf.cast(is_new, tf.float32), penalties.of_ids
            )
            for optimizer, name, slices in (
                (of_ids, TABLE, changes),
                (id_table.Claims(), OWNERS, looked_up.claims),
            ):
                pair = self._for_replicas(slices, weights), self.state.table[name]
                updates.append(optimizer.apply_gradients([pair]))
        with tf.control_dependencies(updates):  # They read the step, which this one advances.
            optimizer = modeling.clipping(self.model.create_optimizer(), self.model.clip_norm)
            train_op = optimizer.apply_gradients(pairs, step)
        if _v1.distribute.get_loss_reduction() == tf.distribute.ReduceOp.MEAN:
            loss *= tf.distribute.get_strategy().num_replicas_in_sync
        return loss, train_op

    def hooks(self) -> list[UntilNoBetter]:
        def summed_loss(pair: Any) -> tf.Tensor:
            batch, labels = pair
            outputs = self.network(self.state.predicting, batch, training=False).values
            losses = self.layout.task.losses(outputs, self._targets(labels))
            weights = weights_of(batch)
            return tf.reduce_sum([modeling.weighted(losses, weights), weights], axis=1)

        if self.validation:
            return [UntilNoBetter(self.validation, self.state, summed_loss)]
        return []

    def _averaging(self, dense: Mapping[str, tf.Tensor], step: Any) -> tf.Operation:
        """As an optimizer's step, it works under every strategy. The replicas' parts are summed."""
        decay = self.model.ema_decay or _AVERAGE_DECAY
        averages = self.state.averages
        lag = tf.maximum(1 - decay, 9 / (10 + tf.cast(step, tf.float32)))
        rate = lag / tf.distribute.get_strategy().num_replicas_in_sync
        gaps = [(averages[name] - x, averages[name]) for name, x in dense.items()]
        return _v1.train.GradientDescentOptimizer(rate).apply_gradients(gaps)

    def _for_replicas(self, slices: tf.IndexedSlices, weights: tf.Tensor) -> tf.IndexedSlices:
        """If a batch's lists are far longer than usual, some of their ids sit that step out."""
        if tf.distribute.get_strategy().num_replicas_in_sync == 1:
            return slices
        in_a_row = sum(
            1 if column.form == "single" else _ROOM_FOR_LISTS * math.exp(column.numbers[0].centre)
            for column in self.layout.columns
            if column.ids
        )
        size = math.ceil(in_a_row * (weights.shape.as_list()[0] or _USUAL_BATCH))
        return id_table.with_size(slices, size)

    def _targets(self, labels: Any) -> tf.Tensor:
        return targets_of(self.model, self.layout.task, labels)
