"""`TableModel`: one model for any table, which needs no settings."""

import copy
import functools
import logging
import operator
import posixpath
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf

import input_gen as ig
from input_gen import modeling
from input_gen.modeling import listing

from ..common import ANALYSIS, AVERAGE_LOSS, MASK, map_specs
from ..wide_and_deep_02 import WideAndDeep02, is_of_release_02
from . import ids, schedule
from .encoding import encode, is_encoded
from .layout import Layout
from .network import Network
from .planner import Planner
from .state import State, mark_version, saved_version
from .stopping import Validation
from .tasks import TASKS
from .trainer import WEIGHT, Trainer, targets_of, weights_of

_HIDDEN_UNITS = (64, 64)
_LEARNING_RATE = 0.005

_log = logging.getLogger("input_gen")


@gin.configurable(module="input_gen_models")
class TableModel(ig.Model):
    """Learns a classification or regression task on a table with a wide and deep model.

    The model combines a linear part with a dense network, and takes numbers, times, ids and lists
    of ids. `train_eval` chooses how to encode each column the first time it sees the column, and
    saves that choice in the model folder. Without `num_epochs`, `max_steps` or `patience`, the
    model also decides how long to train.

    Args:
        task: `"binary"`, `"multiclass"` or `"regression"`. By default it is inferred from the
            label.
        positive_labels: The label values that count as positive in a binary task. If the label has
            only two values, the default is the one that sorts last, such as 1, `True` or `"yes"`.
            The model folder remembers the choice.
        hidden_units: The width of each hidden layer; by default two layers of 64.
        dropout: The dropout rate after each hidden layer.
        max_ids: The maximum number of rows in the embedding table that all id columns share. Each
            row takes 48 bytes. If there are more ids than rows, ids share rows.
        analysis: An `Analysis` of the data, or the path of one, from which to choose the encodings.
            It is needed to use `model_fn` in a plain Estimator. `train_eval` uses it only for the
            first run in a model folder.
        **options: See `Model`. Here `learning_rate` is 0.005 by default, and applies to the
            network. The rate for the id embeddings is proportional to it.
    """

    def __init__(
        self,
        task: str = "auto",
        *,
        positive_labels: Sequence[Any] | None = None,
        hidden_units: Sequence[int] | None = None,
        dropout: float = 0.0,
        max_ids: int = 2**25,
        analysis: "ig.Analysis | str | None" = None,
        **options: Any,
    ) -> None:
        bound = gin.get_bindings(ig.Model, resolve_references=False)
        rate: dict[str, Any] = {} if "learning_rate" in bound else {"learning_rate": _LEARNING_RATE}
        super().__init__(**rate | options)
        if task not in ("auto", *TASKS):
            raise ValueError(f"Unknown task {task!r}. Choose from {listing(['auto', *TASKS])}.")
        if positive_labels is not None and task not in ("auto", "binary"):
            raise ValueError(f"positive_labels is for a binary task, but task is {task!r}.")
        is_single = isinstance(positive_labels, str | bytes | int | float)
        self.positive_labels: Any = [positive_labels] if is_single else positive_labels
        self.task = task
        self.hidden_units = hidden_units
        self.dropout = dropout
        self.max_ids = operator.index(max_ids)
        if max_ids < ids.BUCKET:
            raise ValueError(f"max_ids must be {ids.BUCKET} or more, but it is {max_ids!r}.")
        self.analysis: ig.Analysis | None = None
        self.layout: Layout | None = None
        self.followed_folder: str | None = None  # A folder whose table another process may grow.
        self.first_pass = schedule.Pass()
        self.validation: Validation | None = None
        if analysis is not None:
            self.analysis = (
                analysis if isinstance(analysis, ig.Analysis) else ig.Analysis.load(analysis)
            )
            self.layout = self._planner().first(modeling.Survey.of_analysis(self.analysis))
            if self.analysis.feature_spec is not None:
                self.feature_spec = self.analysis.feature_spec
                self.label_spec = self.analysis.label_spec

    def network(self) -> Any:
        """Raises `TypeError`, because `model_fn` builds the network itself."""
        raise TypeError("A table model builds its own network.")

    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        """Raises `TypeError`, because `model_fn` computes the loss itself."""
        raise TypeError("A table model computes its own loss.")

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        """Serves as the `model_fn` of an Estimator, on a CPU or a GPU.

        Outside `train_eval`, the model must have been created with `analysis`.
        """
        if "use_tpu" in (params or {}):
            raise ValueError("A table model does not run on a TPU. Use a CPU or a GPU.")
        if self.analysis and is_of_release_02(getattr(config, "model_dir", None)):
            old = WideAndDeep02(self, config.model_dir)
            return old.model_fn(features, labels, mode, params, config)
        if self.layout is None:
            raise ValueError(
                f"{type(self).__name__} has no analysis of the data. Train it with train_eval, or "
                "make it with analysis=ig.analyze(generator)."
            )
        earlier = self._as_first_trained(getattr(config, "model_dir", None))
        if earlier:
            return earlier.model_fn(features, labels, mode, params, config)
        task = self.layout.task
        network = self._network()
        mark_version(self.layout.began_with)
        state = State(network, getattr(config, "tf_random_seed", 0) or 0, training=mode == "train")
        scaffold = tf.compat.v1.train.Scaffold(saver=state.saver(config))
        spec = functools.partial(ig.load_estimator().EstimatorSpec, mode, scaffold=scaffold)
        if not is_encoded(features):
            features = self._packed(features, labels)
        if mode == "train":
            trainer = Trainer(self, self.layout, network, state, self.first_pass, self.validation)
            loss, train_op = trainer.step(features, labels)
            return spec(loss=loss, train_op=train_op, training_hooks=trainer.hooks())
        outputs = network(state.predicting, features, training=False).values
        predictions = self._outputs_named(task.predictions(outputs))
        if mode == ig.load_estimator().ModeKeys.PREDICT:
            return spec(predictions, export_outputs=self._signatures(predictions))
        targets = targets_of(self, task, labels)
        weights = weights_of(features)
        vectors = task.vectors(outputs, targets)
        modeling.publish(labels=targets, weights=weights, vectors=vectors)
        means = modeling.means(modeling.mask_of(features), weights, vectors)
        losses = tf.cast(vectors[AVERAGE_LOSS], tf.float32)
        found = means | task.streams(outputs, targets, weights, means)
        loss = modeling.loss_with_exact_mean(losses, weights)
        return spec(predictions, loss, eval_metric_ops=found)

    def _as_first_trained(self, model_dir: str | None) -> "TableModel | None":
        """A copy that encodes its analysis as a plain Estimator's folder did, if that differs."""
        checkpoint = model_dir and tf.train.latest_checkpoint(model_dir)
        if not (self.analysis and self.layout and model_dir and checkpoint):
            return None
        if Layout.load(model_dir) or saved_version(checkpoint) == self.layout.began_with:
            return None
        earlier = copy.copy(self)
        survey = modeling.Survey.of_analysis(self.analysis)
        earlier.layout = self._planner().first(survey, saved_version(checkpoint))
        return earlier

    def _outputs_named(self, predictions: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return predictions

    def _signatures(self, predictions: dict[str, tf.Tensor]) -> Any:
        return None

    def declare_data(self) -> modeling.Declared:
        has_classes = None if self.task == "auto" else self.task != "regression"
        return modeling.Declared(
            has_classes=None if self.positive_labels else has_classes,
            more_classes=self.positive_labels or (),
            needs_classes=True,
            takes_fractions=True,
        )

    def adjust_spec(self, spec: ig.FeatureSpec, is_inferred: bool) -> ig.FeatureSpec:
        """A null is a signal of its own, and padding is no id."""
        if (
            modeling.example_shape(spec).count(None) == 1
            and not spec.data_format
            and not spec.keep_shape
        ):
            return spec.replace(layout="sparse", pad_value=None)
        marked = modeling.keeping_nulls(spec, fills=is_inferred)
        if spec.name == self.weight_key:
            return marked.replace(keep_null=spec.keep_null)
        return marked

    @property
    def reads_after_transforms(self) -> bool:  # type: ignore[override]
        return self.layout is None or self.layout.began_with > 1

    def adjust_request_specs(self, specs: Any) -> Any:
        """An `Example`'s floats are float32, so a column that needs more comes as its 8 bytes."""
        exact = {x.name for x in self.layout.columns if x.needs_float64} if self.layout else ()

        def as_requested(spec: ig.FeatureSpec, name: str) -> ig.FeatureSpec:
            if (spec.name or name) in exact and spec.dtype == tf.float64:
                return spec.replace(data_format="raw")
            return spec

        return map_specs(as_requested, specs)

    def _packed(self, features: Any, labels: Any) -> Any:
        assert self.layout
        flat = modeling.by_name(features)
        with tf.device("/device:CPU:0"):
            packed = encode(self.layout.columns, flat)
        if self.weight_key and labels is not None:
            ones = modeling.mask_of(packed)
            packed[WEIGHT] = modeling.TrainingOptions.of(self).weights(
                flat, labels, ones, on_tpu=False
            )
        return packed | ({MASK: flat[MASK]} if MASK in flat else {})

    def adjust_input(self, generator: Any) -> Any:
        """Thousands of rows are then encoded at once, and a batch is a few tensors."""
        generator = schedule.with_batches_for(generator, self.first_pass.rows)
        if self.layout is None:
            return generator
        return modeling.encoding_early(generator, self._packed)

    def for_folder(self, model_dir: str | None, train_input: Any, *, may_write: bool) -> ig.Model:
        if model_dir and is_of_release_02(model_dir):
            old = WideAndDeep02(self, model_dir)
            return old.for_folder(model_dir, train_input, may_write=may_write)
        bound = copy.copy(self)
        is_trained = bool(model_dir and (train_input is None or modeling.latest_step(model_dir)))
        earlier = Layout.load(model_dir) if model_dir and is_trained else None
        if not isinstance(train_input, ig.InputGenerator):
            bound.layout = earlier or self.layout
            bound.followed_folder = model_dir if train_input is None else None
            return bound
        bound.layout = earlier or self.layout
        survey = modeling.Survey(train_input.for_model(bound))
        planner = self._planner()
        layout = planner.later(earlier, survey) if earlier else self.layout or planner.first(survey)
        if model_dir:
            _log.info("The label is %r, so the task is %s.", layout.task.label, layout.task)
            bound.first_pass = schedule.Pass.of(survey, model_dir)
            checkpoint = tf.train.latest_checkpoint(model_dir) if earlier else None
            layout = planner.with_room(layout, survey, bound.first_pass.data, checkpoint)
            if may_write:
                layout.save(model_dir)
            if may_write and not earlier:
                (self.analysis or survey.analysis).save(posixpath.join(model_dir, ANALYSIS))
        bound.layout = layout
        return bound

    def _planner(self) -> Planner:
        return Planner(self.task, self.positive_labels, self.weight_key, self.max_ids)

    def plan_training(
        self, train_input: ig.InputGenerator, *, is_distributed: bool
    ) -> tuple[ig.Model, ig.InputGenerator]:
        assert self.layout
        bound = copy.copy(self)
        train_input, bound.validation = schedule.planned(
            self, self._packed, self.layout.columns, train_input, self.first_pass, is_distributed
        )
        return bound, train_input

    def _network(self) -> Network:
        assert self.layout
        latest = self.followed_folder and Layout.load(self.followed_folder)
        return Network(
            columns=self.layout.columns,
            hidden_units=_HIDDEN_UNITS if self.hidden_units is None else self.hidden_units,
            dropout=self.dropout,
            start=self.layout.task.start,
            rows=(latest or self.layout).rows,
        )
