"""`Model`: specs, preprocessing, network, loss and metrics, from which the `model_fn` follows."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any

import gin

from input_gen.arguments import call_with, parameters_of
from input_gen.engine.last_batch import MASK
from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.modes import EVAL, PREDICT, TRAIN
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.structure import SpecStructure, flatten_specs
from input_gen.tf.columns.layouts import gather_rows
from input_gen.tf.equality import comparing_values
from input_gen.training import metrics, optimizers
from input_gen.training.contract.labels import Declared
from input_gen.training.estimator import load_estimator
from input_gen.training.gradients import clipping, minimize, over_replicas
from input_gen.training.keras_objects import made_optimizer, require_keras_2
from input_gen.training.model_fns import as_named
from input_gen.training.networks import losses_and_updates
from input_gen.training.options import TrainingOptions
from input_gen.training.scores import publish
from input_gen.training.variables import with_fits


@gin.configurable(module="input_gen")
class Model(abc.ABC):
    """Builds an Estimator's `model_fn` for CPUs, GPUs or TPUs from a network and a loss.

    A subclass implements `network` and `loss`, and may override `preprocess`, `metrics` and
    `predictions`. It may set `feature_spec`, `label_spec`, `weight_key`, `clip_norm` and
    `ema_decay` as class attributes instead of passing them. A classifier may also set the attribute
    `num_classes`, and its labels are then checked against that number.

    Args:
        feature_spec: The specs of the features that `preprocess` receives. They override the class
            attribute. With `None`, the specs come from the input.
        label_spec: The specs of the labels, used in the same way.
        optimizer: A function that takes a learning rate and returns a
            `tf.compat.v1.train.Optimizer`. The default is Adam.
        learning_rate: A number, or a function from the global step to a learning rate.
        weight_key: The name of the feature or label that holds each example's weight in the loss
            and the metrics. The network does not receive it, and an export does not require it.
        clip_norm: If set, each step's gradients are clipped to this global norm.
        ema_decay: If set, the decay of an exponential moving average of the weights. Evaluation,
            `predict` and exports then use the averaged weights.
    """

    feature_spec: SpecStructure | None = None
    label_spec: SpecStructure | None = None
    weight_key: str | None = None
    clip_norm: float | None = None
    ema_decay: float | None = None
    reads_after_transforms = False
    folder_files: Sequence[str] = ()

    def __init__(
        self,
        *,
        feature_spec: SpecStructure | EllipsisType | None = ...,
        label_spec: SpecStructure | EllipsisType | None = ...,
        optimizer: Callable[[Any], Any] = optimizers.adam,
        learning_rate: float | Callable[[tf.Tensor], tf.Tensor] = 1e-3,
        weight_key: str | None = None,
        clip_norm: float | None = None,
        ema_decay: float | None = None,
    ) -> None:
        if feature_spec is not ...:
            self.feature_spec = feature_spec
        if label_spec is not ...:
            self.label_spec = label_spec
        flatten_specs({"feature_spec": self.feature_spec, "label_spec": self.label_spec}, "model")
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        given = {"weight_key": weight_key, "clip_norm": clip_norm, "ema_decay": ema_decay}
        vars(self).update({name: value for name, value in given.items() if value is not None})
        TrainingOptions.of(self)

    def preprocess(self, features: Any, labels: Any, mode: str, seed: tf.Tensor) -> tuple[Any, Any]:
        """Transforms a batch before the network, in the input pipeline and in exports.

        By default it changes nothing. An override may leave out the parameters `mode` and `seed`.

        Args:
            features: A batch of features.
            labels: A batch of labels, or `None` in predict mode.
            mode: The current mode, such as `"train"`.
            seed: A seed for stateless random ops.

        Returns:
            The new `(features, labels)`.
        """
        return features, labels

    preprocess.changes_nothing = True  # type: ignore[attr-defined]

    @abc.abstractmethod
    def network(self) -> Any:
        """Returns a new `tf.keras` layer or model that maps features to outputs.

        The layer is called with the features, or with the bare tensor if there is only one feature.
        """

    @abc.abstractmethod
    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        """Returns a vector with the loss of each example, given the network's outputs."""

    def metrics(self, outputs: Any, labels: Any) -> Mapping[str, Any]:
        """Returns a dict of evaluation metrics by name. By default there are none.

        A value is either a vector with one entry for each example, whose mean is reported, or a
        streaming metric: a `(value, update_op)` pair from `tf.compat.v1.metrics`, or a Keras
        metric. A Keras metric that you have not updated is updated with the labels, outputs and
        weights.

        Examples that only pad a batch are removed before the call. An override also receives the
        example weights if it has a parameter named `weights`.
        """
        return {}

    def predictions(self, outputs: Any) -> Mapping[str, tf.Tensor]:
        """Maps the network's outputs to the dict of tensors that `predict` and exports return."""
        return as_named(outputs)

    def create_optimizer(self) -> Any:
        """Returns a new optimizer, with the learning rate for the current global step."""
        rate = self.learning_rate
        if callable(rate):
            rate = rate(tf.compat.v1.train.get_global_step())
        return made_optimizer(self.optimizer, rate)

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        """Serves as the `model_fn` of an `Estimator` or a `TPUEstimator`.

        Feed that Estimator from `generator.for_model(model)`, so that the input uses this model's
        specs and `preprocess`.
        """
        with comparing_values():
            spec = self._estimator_spec(features, labels, mode, params)
        return with_fits(TrainingOptions.of(self).averaged(spec, config), config)

    def declare_data(self) -> Declared:
        """Returns what the model knows of its label, so that the contract need not find it out."""
        return Declared(classes=getattr(self, "num_classes", None))

    def for_folder(self, model_dir: str | None, train_input: Any, *, may_write: bool) -> Model:
        """Returns the model as it is in one folder. Override it to keep more there than weights.

        Name those files in the attribute `folder_files`, so that they go back with the weights.

        Args:
            model_dir: The model folder, or `None` if the model is only timed.
            train_input: The input that it is about to train on, or `None`.
            may_write: Whether this process is the one that writes the folder's files.
        """
        return self

    def plan_training(self, train_input: Any, *, is_distributed: bool) -> tuple[Model, Any] | None:
        """Returns a model and an input that will end by themselves, or `None` if it cannot tell.

        `train_eval` calls it if there is no `max_steps`, `patience` or `num_epochs`.
        """
        return None

    def adjust_spec(self, spec: FeatureSpec, is_inferred: bool) -> FeatureSpec:
        """Returns the spec to read a feature by, such as one with another layout.

        It applies if no function of the user's sees the feature first. A model that sets the
        attribute `reads_after_transforms` also has it applied to the results of transforms.
        """
        return spec

    adjust_spec.changes_nothing = True  # type: ignore[attr-defined]

    def adjust_input(self, generator: Any) -> Any:
        """Returns the generator that `train_eval` is to read in the place of this one."""
        return generator

    def adjust_request_specs(self, specs: Any) -> Any:
        """Returns the specs of an export's requests, given those of the training data."""
        return specs

    def _estimator_spec(self, features: Any, labels: Any, mode: str, params: Any) -> Any:
        estimator = load_estimator()
        params = params or {}
        on_tpu = bool(params.get("use_tpu"))
        for_tpu_estimator = "use_tpu" in params
        make_spec = (
            tf.compat.v1.estimator.tpu.TPUEstimatorSpec
            if for_tpu_estimator
            else estimator.EstimatorSpec
        )
        _require_batches(features, labels)
        mask = metrics.mask_of(features)
        is_padded = isinstance(features, Mapping) and MASK in features
        if is_padded:
            features = {key: value for key, value in features.items() if key != MASK}
            # Batch norm would count padding in its statistics, and a loss among its negatives.
            if mode != PREDICT and not on_tpu:
                rows = _real_rows(mask)
                publish(rows=rows)
                features, mask = gather_rows((features, mask), rows)
                labels = None if labels is None else gather_rows(labels, rows)
        options = TrainingOptions.of(self)
        weights = (
            mask if mode == PREDICT else options.weights(features, labels, mask, on_tpu=on_tpu)
        )
        features = options.without_weights(features)

        from input_gen.training.starting_weights import KerasSession

        with (
            contextlib.closing(KerasSession()) as session,
            session.as_default(),
            _precision(bool(params.get("use_bfloat16"))),
        ):
            network = self.network()
            require_keras_2(network)
            leaves = tf.nest.flatten(features)
            outputs = network(leaves[0] if len(leaves) == 1 else features, training=mode == TRAIN)
            scaffold = session.scaffold() if mode == TRAIN else None
        outputs = tf.nest.map_structure(_widen, outputs)
        if mode == PREDICT:
            named = self.predictions(outputs).items()
            return make_spec(mode, predictions={name: _padded(x) for name, x in named})

        losses = metrics.per_example("The loss", self.loss(outputs, labels))
        total = over_replicas(tf.reduce_sum(weights), on_tpu=on_tpu)
        loss = tf.math.divide_no_nan(tf.reduce_sum(metrics.weighted(losses, weights)), total)
        if mode == EVAL:
            if not (on_tpu or tf.distribute.has_strategy()):
                loss = metrics.loss_with_exact_mean(losses, weights)
            batch = (outputs, labels, losses, weights, mask if is_padded else None)
            publish(
                labels=options.without_weights(labels),
                weights=weights,
                outputs=outputs,
                predict=self.predictions,
            )
            if for_tpu_estimator:
                return make_spec(mode, loss=loss, eval_metrics=_for_the_host(self._measure, batch))
            return make_spec(mode, loss=loss, eval_metric_ops=self._measure(*batch))

        penalties, updates = losses_and_updates(network)
        if penalties:
            replicas = over_replicas(tf.ones([]), on_tpu=on_tpu)
            loss += tf.add_n([_widen(x) for x in penalties]) / replicas
        optimizer = clipping(self.create_optimizer(), options.clip_norm, on_tpu=on_tpu)
        # Each replica's loss is its part of the global mean, so the gradients must just be summed.
        # `compute_gradients` divides by the replicas, and the Estimator's report then does too.
        if hasattr(optimizer, "compute_gradients") and _takes_the_mean():
            loss *= tf.distribute.get_strategy().num_replicas_in_sync
        train_op = tf.group(minimize(optimizer, loss, network, on_tpu=on_tpu), *updates)
        if for_tpu_estimator:
            if on_tpu:
                loss = over_replicas(loss, on_tpu=True)
            return make_spec(
                mode, loss=loss, train_op=train_op, scaffold_fn=scaffold and (lambda: scaffold)
            )
        return make_spec(mode, loss=loss, train_op=train_op, scaffold=scaffold)

    def _measure(
        self, outputs: Any, labels: Any, losses: tf.Tensor, weights: tf.Tensor, mask: Any
    ) -> dict[str, Any]:
        """A batch's `eval_metric_ops`. Padding goes first, as streaming metrics would count it."""
        if mask is not None:
            batch = (outputs, labels, losses, weights)
            rows = tf.where(mask > 0)[:, 0]
            outputs, labels, losses, weights = tf.nest.map_structure(
                lambda x: gather_rows(x, rows) if _has_rows(x, mask) else x, batch
            )
        vectors = {metrics.AVERAGE_LOSS: losses}
        streams = {}
        key = self.weight_key
        sees_weights = "weights" in parameters_of(self.metrics) or (
            isinstance(labels, Mapping) and key in labels
        )
        for name, metric in call_with(self.metrics, outputs, labels, weights=weights).items():
            if not metrics.is_streaming(metric):
                vectors[name] = metrics.per_example(f"The metric {name!r}", metric)
                continue
            streams[name] = metric
            if not (isinstance(metric, tuple) or metric.updates):
                metrics.update(metric, labels, outputs, weights)
            elif key and not sees_weights:
                raise SpecError(
                    f"The metric {name!r} would ignore weight_key. Give `metrics` a parameter "
                    "`weights`, and pass that on to each metric that is to be weighted."
                )
        publish(vectors=vectors if mask is None else metrics.among_padding(vectors, mask))
        return metrics.means(tf.ones_like(weights), weights, vectors) | streams


def _real_rows(mask: tf.Tensor) -> tf.Tensor:
    """Or all rows, if none is real. After a `tf.where`, `jit` would compile nothing."""
    is_kept = tf.cast((mask > 0) | (tf.reduce_max(mask) <= 0), tf.int64)
    return tf.cast(tf.argsort(-is_kept, stable=True), tf.int64)[: tf.reduce_sum(is_kept)]


def _for_the_host(measure: Callable[..., Any], batch: tuple[Any, ...]) -> tuple[Any, list[Any]]:
    """`eval_metrics`: a TPU sends the tensors that have rows to its host, which measures them."""
    leaves = tf.nest.flatten(batch)
    sent = [at for at, x in enumerate(leaves) if _has_rows(x, batch[2])]

    def on_the_host(*tensors: tf.Tensor) -> Any:
        received = dict(zip(sent, tensors, strict=True))
        with comparing_values():
            return measure(
                *tf.nest.pack_sequence_as(batch, list(map(received.get, range(len(leaves)))))
            )

    return on_the_host, [leaves[at] for at in sent]


def _has_rows(leaf: Any, vector: tf.Tensor) -> bool:
    return tf.is_tensor(leaf) and bool(
        leaf.shape.rank != 0 and leaf.shape[:1].is_compatible_with(vector.shape)
    )


def _takes_the_mean() -> bool:
    return bool(tf.compat.v1.distribute.get_loss_reduction() == tf.distribute.ReduceOp.MEAN)


def _padded(prediction: Any) -> Any:
    """An Estimator takes no ragged prediction."""
    if isinstance(prediction, tf.RaggedTensor):
        return prediction.to_tensor()
    return prediction


def _widen(tensor: tf.Tensor) -> tf.Tensor:
    if tensor.dtype == tf.bfloat16:
        return tf.cast(tensor, tf.float32)
    return tensor


def _require_batches(features: Any, labels: Any) -> None:
    tensors = [x for x in tf.nest.flatten((features, labels)) if isinstance(x, tf.Tensor)]
    shapes = [x.shape for x in tensors if x.shape.rank is not None]
    if (
        any(shape.rank == 0 for shape in shapes)
        or len({s.as_list()[0] for s in shapes} - {None}) > 1
    ):
        raise SpecError(
            f"The input is not batched: its tensors, of shapes {', '.join(map(str, shapes))}, do "
            "not share a first axis. Call .batch() on the dataset, or use an InputGenerator."
        )


@contextlib.contextmanager
def _precision(use_bfloat16: bool) -> Iterator[None]:
    before = tf.keras.mixed_precision.global_policy()
    if use_bfloat16:
        tf.keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        yield
    finally:
        if use_bfloat16:
            tf.keras.mixed_precision.set_global_policy(before)
