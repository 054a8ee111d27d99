"""The canned DNN and linear estimators as models, with feature columns made from the specs."""

import abc
import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import tensorflow as tf

import input_gen as ig
from input_gen.contract.labels import Declared
from input_gen.training.gradients import clipping
from input_gen.training.metrics import mask_of
from input_gen.training.options import TrainingOptions
from input_gen.training.ranking import exact_areas

from .common import CLASS_SPEC, IMAGE_SPEC, as_float, class_ids, the_label

_MASK = "example_mask"
_INVALID = re.compile(r"[^A-Za-z0-9_.\\/>-]")


def feature_columns(
    feature_spec: Mapping[str, ig.FeatureSpec],
    *,
    hash_buckets: int = 1000,
    embedding_size: int | None = 8,
) -> list[Any]:
    """A numeric column for each number, and a hashed one for each string and each list of ids.

    A list of ids is a spec of integers with `layout="sparse"`.

    Args:
        feature_spec: A flat dict of specs.
        hash_buckets: How many buckets strings and ids are hashed into.
        embedding_size: The width of their embeddings, or `None` for sparse columns.
    """
    columns = []
    for key, spec in feature_spec.items():
        if spec.layout != "dense" and not (spec.dtype == tf.string or spec.dtype.is_integer):
            raise ig.SpecError(
                f"{key!r} is a {spec.layout} list of {spec.dtype.name}, which are no ids. For a "
                "numeric column, make it dense with a max_shape."
            )
        if spec.dtype == tf.string or spec.layout != "dense":
            hashed = tf.feature_column.categorical_column_with_hash_bucket(
                key, hash_buckets, spec.dtype
            )
            columns.append(
                tf.feature_column.embedding_column(hashed, embedding_size)
                if embedding_size
                else hashed
            )
            continue
        shape = spec.max_shape or ((None, *spec.shape) if spec.is_sequence else spec.shape)
        if None in shape:
            raise ig.SpecError(
                f"A numeric column needs a fixed shape, so give {key!r} a max_shape. If it is a "
                "list of ids, set layout='sparse' instead, as padding would count as id 0."
            )
        columns.append(tf.feature_column.numeric_column(key, shape or (1,), normalizer_fn=as_float))
    return columns


class _Canned(ig.Model):
    """Hands `model_fn` over to a canned estimator, which has its own network and loss."""

    _takes_any_name = False

    def __init__(self, *, hash_buckets: int = 1000, **options: Any) -> None:
        super().__init__(**options)
        self.hash_buckets = hash_buckets

    @abc.abstractmethod
    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any: ...

    def _declared(self) -> Declared:
        classes = getattr(self, "num_classes", None)
        return Declared(classes=classes, predicts_numbers=not classes, takes_fractions=True)

    def _label(self, labels: Any) -> tf.Tensor:
        return tf.cast(the_label(labels), tf.float32)

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        if "use_tpu" in (params or {}):
            raise ValueError(
                "Canned estimators do not run on a TPU. Use MLPClassifier or MLPRegressor."
            )
        ig.load_estimator()
        options, weights = TrainingOptions.of(self), None
        flat = _flatten(options.without_weights(features), "")
        flat = _with_valid_names(flat, self._takes_any_name)
        if labels is not None and the_label(labels).shape.rank == 0:
            raise ig.SpecError("The input is not batched. Call .batch() on the dataset.")
        if labels is not None and (options.weight_key or _MASK in flat):
            weights = options.weights(features, labels, mask_of(flat), on_tpu=False)
        specs = {k: _spec_of(x) for k, x in flat.items() if k != _MASK}
        reductions = tf.compat.v1.losses.Reduction
        estimator = self._estimator(
            specs,
            optimizer=lambda: clipping(self.create_optimizer(), options.clip_norm),
            weight_column=None if weights is None else _MASK,
            loss_reduction=reductions.MEAN
            if options.weight_key
            else reductions.SUM_BY_NONZERO_WEIGHTS,
            config=config,
        )
        flat |= {} if weights is None else {_MASK: weights}
        label = None if labels is None else self._label(labels)
        with exact_areas():
            spec = estimator.model_fn(flat, label, mode, config)
        return options.averaged(spec, config)

    def network(self) -> Any:
        raise TypeError("A canned estimator builds its own network.")

    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        raise TypeError("A canned estimator computes its own loss.")


class _CannedClassifier(_Canned):
    feature_spec = IMAGE_SPEC
    label_spec = CLASS_SPEC

    def __init__(self, *, num_classes: int = 10, **options: Any) -> None:
        super().__init__(**options)
        self.num_classes = num_classes

    def _label(self, labels: Any) -> tf.Tensor:
        return class_ids(labels)


@gin.configurable(module="input_gen_models")
class CannedDNNClassifier(_CannedClassifier):
    """`tf.estimator.DNNClassifier`, with columns made from the specs."""

    def __init__(self, *, hidden_units: Sequence[int] = (100,), **options: Any) -> None:
        super().__init__(**options)
        self.hidden_units = list(hidden_units)

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        columns = feature_columns(specs, hash_buckets=self.hash_buckets)
        return tf.compat.v1.estimator.DNNClassifier(
            self.hidden_units, columns, n_classes=self.num_classes, **common
        )


@gin.configurable(module="input_gen_models")
class CannedLinearClassifier(_CannedClassifier):
    """`tf.estimator.LinearClassifier`, with columns made from the specs."""

    _takes_any_name = True

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        columns = feature_columns(specs, hash_buckets=self.hash_buckets, embedding_size=None)
        return tf.compat.v1.estimator.LinearClassifier(
            columns, n_classes=self.num_classes, **common
        )


@gin.configurable(module="input_gen_models")
class CannedDNNRegressor(_Canned):
    """`tf.estimator.DNNRegressor`, with columns made from the specs."""

    def __init__(
        self, *, hidden_units: Sequence[int] = (100,), num_outputs: int = 1, **options: Any
    ) -> None:
        super().__init__(**options)
        self.hidden_units, self.num_outputs = list(hidden_units), num_outputs

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        columns = feature_columns(specs, hash_buckets=self.hash_buckets)
        return tf.compat.v1.estimator.DNNRegressor(
            self.hidden_units, columns, label_dimension=self.num_outputs, **common
        )


@gin.configurable(module="input_gen_models")
class CannedLinearRegressor(_Canned):
    """`tf.estimator.LinearRegressor`, with columns made from the specs."""

    _takes_any_name = True

    def __init__(self, *, num_outputs: int = 1, **options: Any) -> None:
        super().__init__(**options)
        self.num_outputs = num_outputs

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        columns = feature_columns(specs, hash_buckets=self.hash_buckets, embedding_size=None)
        return tf.compat.v1.estimator.LinearRegressor(
            columns, label_dimension=self.num_outputs, **common
        )


def _spec_of(batch: Any) -> ig.FeatureSpec:
    if isinstance(batch, tf.SparseTensor):
        return ig.FeatureSpec((None,), batch.dtype, layout="sparse")
    return ig.FeatureSpec(batch.shape[1:].as_list(), batch.dtype)


def _with_valid_names(features: dict[str, tf.Tensor], takes_any: bool) -> dict[str, tf.Tensor]:
    """A column's key becomes a name in the graph, so other characters are written as numbers.

    Linear models write them as "_" by themselves, and their checkpoints have those names. So their
    keys change only where two would become one.
    """
    plain = collections.Counter(_INVALID.sub("_", key) for key in features)

    def valid(key: str) -> str:
        if takes_any and plain[_INVALID.sub("_", key)] == 1:
            return key
        return _INVALID.sub(lambda match: f".{ord(match[0]):x}.", key)

    return {valid(key): tensor for key, tensor in features.items()}


def _flatten(features: Any, path: str) -> dict[str, tf.Tensor]:
    if not isinstance(features, Mapping):
        is_ragged = isinstance(features, tf.RaggedTensor)  # Feature columns do not take those.
        return {path or "features": features.to_sparse() if is_ragged else features}
    children = (
        _flatten(child, f"{path}/{key}" if path else key) for key, child in features.items()
    )
    return {key: tensor for child in children for key, tensor in child.items()}
