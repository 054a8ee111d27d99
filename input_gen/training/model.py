"""`Model`: specs, preprocessing, network, loss and metrics, from which the `model_fn` follows."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping
from types import EllipsisType
from typing import Any

import gin
import tensorflow as tf

from input_gen.base.errors import SpecError
from input_gen.base.modes import EVAL, PREDICT, TRAIN
from input_gen.columns.layouts import gather_rows
from input_gen.pipeline.last_batch import MASK
from input_gen.runtime.equality import comparing_values
from input_gen.specs.structure import SpecStructure, flatten_specs
from input_gen.training import metrics, optimizers
from input_gen.training.bridge import load_estimator
from input_gen.training.starting_weights import KerasSession


@gin.configurable(module="input_gen")
class Model(abc.ABC):
    """A model that runs on any device. A subclass writes `network` and `loss`.

    Args:
        feature_spec: The features that `preprocess` takes, in place of the class's own. `None`
            takes what the data holds.
        label_spec: The same for the labels.
        optimizer: A function from a learning rate to a `tf.compat.v1.train.Optimizer`.
        learning_rate: A number, or a function from the global step to one.
    """

    feature_spec: "SpecStructure | None" = None
    label_spec: "SpecStructure | None" = None

    def __init__(
        self,
        *,
        feature_spec: "SpecStructure | EllipsisType | None" = ...,
        label_spec: "SpecStructure | EllipsisType | None" = ...,
        optimizer: Callable[[Any], Any] = optimizers.adam,
        learning_rate: float | Callable[[tf.Tensor], tf.Tensor] = 1e-3,
    ) -> None:
        if feature_spec is not ...:
            self.feature_spec = feature_spec
        if label_spec is not ...:
            self.label_spec = label_spec
        flatten_specs({"feature_spec": self.feature_spec, "label_spec": self.label_spec}, "model")
        self.optimizer, self.learning_rate = optimizer, learning_rate

    def preprocess(self, features: Any, labels: Any, mode: str, seed: tf.Tensor) -> tuple[Any, Any]:
        """Maps a batch in the input pipeline, and in exports. `mode` and `seed` are optional."""
        return features, labels

    @abc.abstractmethod
    def network(self) -> Any:
        """A new `tf.keras` layer. It gets the features, or the tensor if there is only one."""

    @abc.abstractmethod
    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        """The loss of each example: a vector."""

    def metrics(self, outputs: Any, labels: Any) -> Mapping[str, tf.Tensor]:
        """A vector of each example's value, by name. Evaluation reports their means."""
        return {}

    def predictions(self, outputs: Any) -> Mapping[str, tf.Tensor]:
        """What `predict` and exports give."""
        return metrics.as_named(outputs)

    def create_optimizer(self) -> Any:
        """The optimizer, with its learning rate at the current global step."""
        rate = self.learning_rate
        return self.optimizer(
            rate(tf.compat.v1.train.get_global_step()) if callable(rate) else rate
        )

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        """For an `Estimator` or a `TPUEstimator`, with input from `generator.for_model(self)`."""
        with comparing_values(allow_identity=True):
            return self.__estimator_spec(features, labels, mode, params)

    def _for_run(self, model_dir: str | None, train_input: Any, *, may_write: bool) -> "Model":
        """The model as it is in one folder, for those that keep more there than weights."""
        return self

    def __estimator_spec(self, features: Any, labels: Any, mode: str, params: Any) -> Any:
        estimator, params = load_estimator(), params or {}
        on_tpu, for_tpu_estimator = bool(params.get("use_tpu")), "use_tpu" in params
        make_spec = (
            tf.compat.v1.estimator.tpu.TPUEstimatorSpec
            if for_tpu_estimator
            else estimator.EstimatorSpec
        )
        _require_batches(features, labels)
        mask = metrics.mask_of(features)
        if isinstance(features, Mapping) and MASK in features:
            features = {key: value for key, value in features.items() if key != MASK}
            if mode == TRAIN and not on_tpu:  # Batch norm would count padding in its statistics.
                rows = tf.where((mask > 0) | (tf.reduce_max(mask) <= 0))[:, 0]
                features, mask = gather_rows((features, mask), rows)
                labels = None if labels is None else gather_rows(labels, rows)

        with (
            contextlib.closing(KerasSession()) as session,
            session.as_default(),
            _precision(bool(params.get("use_bfloat16"))),
        ):
            network = self.network()
            leaves = tf.nest.flatten(features)
            outputs = network(leaves[0] if len(leaves) == 1 else features, training=mode == TRAIN)
            scaffold = session.scaffold() if mode == TRAIN else None
        outputs = tf.nest.map_structure(_widen, outputs)
        if mode == PREDICT:
            return make_spec(mode, predictions=dict(self.predictions(outputs)))

        losses = _per_example("The loss", self.loss(outputs, labels))
        loss = tf.math.divide_no_nan(
            tf.reduce_sum(metrics.masked(losses, mask)), _over_replicas(tf.reduce_sum(mask), on_tpu)
        )
        if mode == EVAL:
            values = {
                k: _per_example(f"The metric {k!r}", v)
                for k, v in self.metrics(outputs, labels).items()
            }
            values |= {metrics.AVERAGE_LOSS: losses, "mask": mask}
            if not (on_tpu or tf.distribute.has_strategy()):
                loss = metrics.loss_with_exact_mean(losses, mask)
            if for_tpu_estimator:
                return make_spec(
                    mode, loss=loss, eval_metrics=(lambda **kw: metrics.means(**kw), values)
                )
            return make_spec(mode, loss=loss, eval_metric_ops=metrics.means(**values))

        if network.losses:
            loss += tf.add_n([_widen(x) for x in network.losses]) / _over_replicas(
                tf.ones([]), on_tpu
            )
        optimizer = self.create_optimizer()
        # Each replica's loss is its part of the global mean, so the gradients must just be summed.
        # `compute_gradients` divides by the replicas, and the Estimator's report then does too.
        if hasattr(optimizer, "compute_gradients") and _takes_the_mean():
            loss *= tf.distribute.get_strategy().num_replicas_in_sync
        train_op = tf.group(_minimize(optimizer, loss, network, on_tpu), *network.updates)
        if for_tpu_estimator:
            loss = _over_replicas(loss, on_tpu) if on_tpu else loss
            return make_spec(
                mode, loss=loss, train_op=train_op, scaffold_fn=scaffold and (lambda: scaffold)
            )
        return make_spec(mode, loss=loss, train_op=train_op, scaffold=scaffold)


def _minimize(optimizer: Any, loss: tf.Tensor, network: Any, on_tpu: bool) -> tf.Operation:
    # A layer that is frozen after it was built stays among the graph's trainable variables.
    # `non_trainable_weights` would fail on a branch that training never calls, and so never builds.
    layers = (layer for layer in network._flatten_layers() if layer.built and not layer.trainable)
    frozen = {x.name for layer in layers for x in layer.weights}
    variables = [x for x in tf.compat.v1.trainable_variables() if x.name not in frozen]
    if hasattr(optimizer, "compute_gradients"):
        gradients = optimizer.compute_gradients(loss, var_list=variables)
    else:
        gradients = list(zip(tf.gradients(loss, variables), variables, strict=True))
    if on_tpu:
        optimizer = tf.compat.v1.tpu.CrossShardOptimizer(optimizer)
    return optimizer.apply_gradients(gradients, tf.compat.v1.train.get_global_step())


def _takes_the_mean() -> bool:
    return bool(tf.compat.v1.distribute.get_loss_reduction() == tf.distribute.ReduceOp.MEAN)


def _over_replicas(value: tf.Tensor, on_tpu: bool) -> tf.Tensor:
    if on_tpu:
        return tf.compat.v1.tpu.cross_replica_sum(value)
    if tf.distribute.get_strategy().num_replicas_in_sync == 1:
        return value
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, value)


def _widen(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tensor, tf.float32) if tensor.dtype == tf.bfloat16 else tensor


def _per_example(what: str, values: tf.Tensor) -> tf.Tensor:
    if values.shape.rank != 1:
        raise SpecError(
            f"{what} must have one value for each example, but it has shape {values.shape}. "
            "Reduce every axis but the first."
        )
    return tf.cast(values, tf.float32)


def _require_batches(features: Any, labels: Any) -> None:
    tensors = [x for x in tf.nest.flatten((features, labels)) if isinstance(x, tf.Tensor)]
    shapes = [x.shape for x in tensors if x.shape.rank is not None]
    if any(shape.rank == 0 for shape in shapes) or len({s[0] for s in shapes} - {None}) > 1:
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
