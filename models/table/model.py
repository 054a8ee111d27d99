"""`TableModel`: one model for any table, which needs no settings."""

import copy
import dataclasses
import logging
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import tensorflow as tf

import input_gen as ig
from input_gen.base.errors import unknown, whole_number
from input_gen.base.modes import PREDICT, TRAIN
from input_gen.columns.layouts import row_count
from input_gen.contract.labels import Declared
from input_gen.generator import with_transforms
from input_gen.pipeline.checkpoints import latest_step
from input_gen.pipeline.last_batch import MASK
from input_gen.specs.expected import with_a_default
from input_gen.specs.feature_spec import can_keep_null, example_shape
from input_gen.training import metrics
from input_gen.training.gradients import clipping, over_replicas
from input_gen.training.options import TrainingOptions
from input_gen.training.run_folder import ANALYSIS
from input_gen.training.scores import publish

from ..common import flat_features, the_label
from ..survey import Survey
from ..wide_and_deep_02 import WideAndDeep02, is_of_release_02
from . import id_table, schedule
from .columns import Column, column_of, kind_of
from .encoding import NULL_SUFFIX, Encode, encode, in_encoded_order, is_encoded
from .layout import Layout, continued
from .network import TABLE, Network
from .penalties import Penalties
from .state import State, saved_table
from .stopping import UntilNoBetter, Validation
from .tasks import TASKS, task_of

_v1 = tf.compat.v1
_HIDDEN_UNITS, _DROPOUT, _AVERAGE_DECAY = (64, 64), 0.05, 0.99
_LEARNING_RATE, _ID_RATE_FACTOR = 0.005, 40
_WEIGHT = " weight"

_log = logging.getLogger("input_gen")


@gin.configurable(module="input_gen_models")
class TableModel(ig.Model):
    """A linear model beside a network, over any numbers, times, ids and lists of ids.

    `train_eval` decides what to make of each column when it first meets it, and keeps that in the
    model folder. Without `num_epochs` and `max_steps`, the model also decides how long to train.

    Args:
        task: `"binary"`, `"multiclass"` or `"regression"`. By default the label tells.
        positive_labels: The label's values that count as positive. If it has only two, the default
            is the one that sorts last, such as 1, True or "yes". A model folder keeps the choice.
        hidden_units: The widths of the network's layers; by default two of 64.
        dropout: The share of their outputs that training drops; by default 0.05.
        max_ids: The most rows in the table of ids. Each takes 40 bytes, and more ids share them.
        analysis: An `Analysis` or its file, for a plain Estimator or a folder's first run.
        learning_rate: That of the network. The ids' is in proportion.
        **options: See `Model`.
    """

    def __init__(
        self,
        task: str = "auto",
        *,
        positive_labels: Sequence[Any] | None = None,
        hidden_units: Sequence[int] | None = None,
        dropout: float | None = None,
        max_ids: int = 2**25,
        analysis: "ig.Analysis | str | None" = None,
        **options: Any,
    ) -> None:
        bound = gin.get_bindings(ig.Model, resolve_references=False)
        rate: dict[str, Any] = {} if "learning_rate" in bound else {"learning_rate": _LEARNING_RATE}
        super().__init__(**rate | options)
        if task not in ("auto", *TASKS):
            raise ValueError(unknown("task", task, ["auto", *TASKS]))
        if positive_labels is not None and task not in ("auto", "binary"):
            raise ValueError(f"positive_labels is for a binary task, but task is {task!r}.")
        is_single = isinstance(positive_labels, str | bytes | int | float)
        self.positive_labels: Any = [positive_labels] if is_single else positive_labels
        self.task, self.hidden_units, self.dropout = task, hidden_units, dropout
        self.max_ids = whole_number("max_ids", max_ids, least=2)
        self.analysis: ig.Analysis | None = None
        self._layout: Layout | None = None
        self._follows: Any = None  # A folder in which another process may be training.
        self._pass = schedule.Pass()
        self._validation: Validation | None = None
        if analysis is not None:
            self.analysis = (
                analysis if isinstance(analysis, ig.Analysis) else ig.Analysis.load(analysis)
            )
            self._layout = self._first_layout(Survey.of_analysis(self.analysis))
            if self.analysis.feature_spec is not None:
                self.feature_spec, self.label_spec = (
                    self.analysis.feature_spec,
                    self.analysis.label_spec,
                )

    def network(self) -> Any:
        raise TypeError("A table model builds its own network.")

    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        raise TypeError("A table model computes its own loss.")

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        if "use_tpu" in (params or {}):
            raise ValueError("A table model does not run on a TPU. Use a CPU or a GPU.")
        if self.analysis and is_of_release_02(getattr(config, "model_dir", None)):
            return WideAndDeep02(self, config.model_dir).model_fn(
                features, labels, mode, params, config
            )
        if self._follows and self._layout and (latest := Layout.load(self._follows)):
            self._layout = dataclasses.replace(self._layout, rows=latest.rows)
        if self._layout is None:
            raise ValueError(
                f"{type(self).__name__} has no analysis of the data. Train it with train_eval, or "
                "make it with analysis=ig.analyze(generator)."
            )
        api, task, network = ig.load_estimator(), self._layout.task, self._network()
        state = State(network, getattr(config, "tf_random_seed", 0) or 0, training=mode == TRAIN)
        scaffold = _v1.train.Scaffold(saver=state.saver(config))
        if not is_encoded(features):
            features = self._packed(features, labels)
        if mode == TRAIN:
            loss, train_op = self._step(network, state, features, labels)
            hooks = [self._stopping(network, state)] if self._validation else []
            return api.EstimatorSpec(
                mode, None, loss, train_op, scaffold=scaffold, training_hooks=hooks
            )
        outputs = network(state.averages, features, training=False).values
        predictions = self._outputs_named(task.predictions(outputs))
        if mode == PREDICT:
            signatures = self._signatures(predictions)
            return api.EstimatorSpec(
                mode, predictions, export_outputs=signatures, scaffold=scaffold
            )
        targets, weights = self._targets(labels), self._weights(features)
        vectors = task.vectors(outputs, targets)
        publish(labels=targets, weights=weights, vectors=vectors)
        means = metrics.means(metrics.mask_of(features), weights, vectors)
        loss = metrics.loss_with_exact_mean(
            tf.cast(vectors[metrics.AVERAGE_LOSS], tf.float32), weights
        )
        found = means | task.streams(outputs, targets, weights, means)
        return api.EstimatorSpec(mode, predictions, loss, eval_metric_ops=found, scaffold=scaffold)

    def _outputs_named(self, predictions: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return predictions

    def _signatures(self, predictions: dict[str, tf.Tensor]) -> Any:
        return None

    def _declared(self) -> Declared:
        has_classes = None if self.task == "auto" else self.task != "regression"
        return Declared(
            has_classes=None if self.positive_labels else has_classes,
            more_classes=self.positive_labels or (),
            needs_classes=True,
            takes_fractions=True,
        )

    def _reading(self, spec: ig.FeatureSpec, is_inferred: bool) -> ig.FeatureSpec:
        """A null is a signal of its own, and padding is no id."""
        if example_shape(spec).count(None) == 1 and not spec.data_format and not spec.keep_shape:
            return spec.replace(layout="sparse", pad_value=None)
        if is_inferred and not spec.shape and not spec.is_sequence:
            spec = with_a_default(spec)
        is_marked = can_keep_null(spec) and spec.dtype != tf.string and None not in spec.shape
        return spec.replace(keep_null=True) if is_marked and spec.name != self.weight_key else spec

    def _packed(self, features: Any, labels: Any) -> Any:
        assert self._layout
        flat = flat_features(features)
        with tf.device("/device:CPU:0"):
            packed = encode(self._layout.columns, flat)
        if self.weight_key and labels is not None:
            ones = tf.ones([row_count(packed)])
            packed[_WEIGHT] = TrainingOptions.of(self).weights(flat, labels, ones, on_tpu=False)
        return packed | ({MASK: flat[MASK]} if MASK in flat else {})

    def _fed_by(self, generator: Any) -> Any:
        """Thousands of rows are then encoded at once, and a batch is a few tensors."""
        is_direct = generator._reading and not (generator.batching or generator._is_transformed())
        if not (self._layout and is_direct) or isinstance(generator, ig.MixtureInputGenerator):
            return generator
        return with_transforms(generator, generator._transforming.then(Encode(self._packed)))

    def _for_run(self, model_dir: str | None, train_input: Any, *, may_write: bool) -> ig.Model:
        if model_dir and is_of_release_02(model_dir):
            old = WideAndDeep02(self, model_dir)
            return old._for_run(model_dir, train_input, may_write=may_write)
        bound = copy.copy(self)
        is_trained = bool(model_dir and (train_input is None or latest_step(model_dir)))
        earlier = Layout.load(model_dir) if model_dir and is_trained else None
        if not isinstance(train_input, ig.InputGenerator):
            bound._layout, bound._follows = (
                earlier or self._layout,
                train_input is None and model_dir,
            )
            return bound
        survey = Survey(train_input.for_model(self))
        if earlier:
            task = continued(earlier.task, self.task, self.positive_labels, survey.held_classes)
            layout = dataclasses.replace(earlier, task=task, columns=self._columns(survey, earlier))
        else:
            layout = self._layout or self._first_layout(survey)
        if model_dir:
            _log.info("The label is %r, so the task is %s.", layout.task.label, layout.task)
            bound._pass = schedule.Pass.of(survey, model_dir)
            layout = self._with_room(
                layout, survey, bound._pass.data, model_dir if earlier else None
            )
            if may_write:
                layout.save(model_dir)
            if may_write and not earlier:
                (self.analysis or survey.analysis).save(posixpath.join(model_dir, ANALYSIS))
        bound._layout = layout
        return bound

    def _until_done(
        self, train_input: ig.InputGenerator, *, is_distributed: bool
    ) -> tuple[ig.Model, ig.InputGenerator]:
        bound = copy.copy(self)
        train_input, bound._validation = schedule.planned(
            self, train_input, self._pass, is_distributed
        )
        return bound, train_input

    def _first_layout(self, survey: Survey) -> Layout:
        name, facts = survey.label(self.weight_key)
        own = survey.classes_of(name, is_forced=self.task in ("binary", "multiclass"))
        task = task_of(self.task, name, facts, own, self.positive_labels)
        columns = self._columns(survey, None)
        rows = id_table.rows_for(sum(column.ids for column in columns), 0, self.max_ids)
        return Layout(task=task, columns=columns, rows=rows)

    def _columns(self, survey: Survey, earlier: Layout | None) -> list[Column]:
        """Those that were there before stay as they are, and only then is there no analysis."""
        known, found = {x.name: x for x in earlier.columns} if earlier else {}, []
        for name, spec in survey.features.items():
            is_mark = (
                name.endswith(NULL_SUFFIX) and name.removesuffix(NULL_SUFFIX) in survey.features
            )
            if is_mark or name == self.weight_key:
                continue
            # Whole numbers may have been read as floats for a day.
            kinds = {kind := kind_of(spec.dtype.name), "whole" if kind == "float" else kind}
            if name in known and known[name].kind in kinds:
                found.append(known[name])
            elif example_shape(spec).count(None) > 1:
                _log.warning("%r varies in several axes, so the model leaves it out.", name)
            else:
                how: dict[str, Any] = {
                    "is_list": None in example_shape(spec),
                    "time_unit": survey.time_unit_of(name),
                }
                rows = survey.analysis.examples, survey.rows or survey.analysis.examples
                found += filter(
                    None, [column_of(name, survey.analysis.features[name], rows, **how)]
                )
        if not found:
            raise ig.SpecError("No feature has values that this model can use.")
        return in_encoded_order(found)

    def _with_room(self, layout: Layout, survey: Survey, data: str, trained: str | None) -> Layout:
        """The table doubles before new data could fill it."""
        has_ids = any(column.ids for column in layout.columns)
        if trained and has_ids and data != layout.sized_for and layout.rows < self.max_ids:
            table = saved_table(tf.train.latest_checkpoint(trained))
            held = 0 if table is None else id_table.ids_in(table)
            coming = survey.new_ids([column.name for column in layout.columns if column.ids])
            # Copies of a row count as ids too, so only a crowded table grows.
            if 4 * (held + coming) > layout.rows:
                wanted = id_table.rows_for(coming, min(held, coming), self.max_ids)
                crowded = 2 * (held + coming) > layout.rows and 2 * layout.rows <= self.max_ids
                layout = dataclasses.replace(layout, rows=max(wanted, layout.rows << crowded))
        more = (survey.rows or schedule.MANY_ROWS) * (data != layout.sized_for)
        return dataclasses.replace(layout, sized_for=data, examples=layout.examples + more)

    def _network(self) -> Network:
        assert self._layout
        return Network(
            columns=self._layout.columns,
            hidden_units=_HIDDEN_UNITS if self.hidden_units is None else self.hidden_units,
            dropout=_DROPOUT if self.dropout is None else self.dropout,
            start=self._layout.task.start,
            rows=self._layout.rows,
        )

    def _targets(self, labels: Any) -> tf.Tensor:
        assert self._layout
        return self._layout.task.targets(
            the_label(TrainingOptions.of(self).without_weights(labels))
        )

    def _weights(self, packed: Mapping[str, Any]) -> tf.Tensor:
        return metrics.mask_of(packed) * packed.get(_WEIGHT, 1.0)

    def _step(self, network: Network, state: State, packed: Any, labels: Any) -> tuple[Any, Any]:
        """The loss, and the op that trains on it."""
        assert self._layout
        task, step, weights = self._layout.task, _v1.train.get_global_step(), self._weights(packed)
        dense = {name: x.read_value() for name, x in state.weights.items() if name != TABLE}
        outputs, looked_up = network(state.weights | dense, packed, training=True)
        losses = task.losses(outputs, self._targets(labels))
        rows, total = tf.unstack(
            over_replicas(tf.reduce_sum([metrics.mask_of(packed), weights], axis=1), on_tpu=False)
        )
        loss = tf.math.divide_no_nan(tf.reduce_sum(metrics.weighted(losses, weights)), total)
        gradients = tf.gradients(loss, [*dense.values(), *(looked_up or ())[1:2]])
        # The replicas' changes are summed, so each has its share of those that are not the loss's.
        share, now = (
            1 / tf.distribute.get_strategy().num_replicas_in_sync,
            tf.cast(step, tf.float32),
        )
        noise = task.noise(over_replicas(loss, on_tpu=False))
        penalties = Penalties(rows=self._layout.examples or schedule.MANY_ROWS, noise=noise)
        penalties = penalties.at(now) if self._validation else penalties
        pairs = [
            (penalties.applied(name, x, gradient, len(task.start)), state.weights[name])
            for (name, x), gradient in zip(dense.items(), gradients, strict=False)
        ]
        lag = share * tf.maximum(1 - (self.ema_decay or _AVERAGE_DECAY), 9 / (10 + now))
        lags = [((state.averages[k] - x) * lag, state.averages[k]) for k, x in dense.items()]
        with tf.control_dependencies([loss]):
            updates = [_v1.train.GradientDescentOptimizer(1.0).apply_gradients(lags)]
        if looked_up:
            rate = self.learning_rate(step) if callable(self.learning_rate) else self.learning_rate
            is_new = tf.cast(step < self._pass.ends_at, tf.float32)
            changes = id_table.changes(*looked_up, gradients[-1] * rows, is_new, penalties.of_ids)
            optimizer = id_table.IdOptimizer(rate * _ID_RATE_FACTOR)
            updates.append(optimizer.apply_gradients([(changes, state.weights[TABLE])]))
        with tf.control_dependencies(updates):  # They read the step, which this one advances.
            optimizer = clipping(self.create_optimizer(), self.clip_norm)
            return (
                loss / share if share < 1 and _reports_the_mean() else loss,
                optimizer.apply_gradients(pairs, step),
            )

    def _stopping(self, network: Network, state: State) -> UntilNoBetter:
        assert self._validation and self._layout
        task = self._layout.task

        def summed_loss(batch: Any) -> tf.Tensor:
            outputs, weights = (
                network(state.averages, batch[0], training=False),
                self._weights(batch[0]),
            )
            losses = task.losses(outputs.values, self._targets(batch[1]))
            return tf.reduce_sum([metrics.weighted(losses, weights), weights], axis=1)

        return UntilNoBetter(self._validation, state, summed_loss)


def _reports_the_mean() -> bool:
    return bool(_v1.distribute.get_loss_reduction() == tf.distribute.ReduceOp.MEAN)
