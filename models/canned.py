"""The canned DNN and linear estimators as models, with feature columns made from the specs."""

import abc
import collections
import contextlib
import copy
import posixpath
import re
import types
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

import input_gen as ig
from input_gen import modeling
from input_gen.modeling import listing

from .common import ANALYSIS, CLASS_SPEC, IMAGE_SPEC, MASK, as_float, class_ids, the_label

_USUAL_CLASSES = 10
_INVALID = re.compile(r"[^A-Za-z0-9_.\\/>-]")


def feature_columns(
    feature_spec: Mapping[str, ig.FeatureSpec],
    *,
    hash_buckets: int = 1000,
    embedding_size: int | None = 8,
) -> list[Any]:
    """Returns a list with a feature column for each spec.

    Dense numbers get a numeric column. Strings and lists of ids get a hashed column. A list of ids
    is an integer spec with `layout="sparse"`.

    Args:
        feature_spec: A flat dict of specs.
        hash_buckets: The number of buckets into which strings and ids are hashed.
        embedding_size: The embedding width for the hashed columns. `None` leaves them categorical,
            as linear models need.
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

    _is_linear = False
    feature_facts: Mapping[str, Mapping[str, Any]] = types.MappingProxyType({})
    label_facts: Mapping[str, Any] = types.MappingProxyType({})

    def __init__(self, *, hash_buckets: int = 1000, **options: Any) -> None:
        super().__init__(**options)
        self.hash_buckets = hash_buckets

    @abc.abstractmethod
    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any: ...

    def declare_data(self) -> modeling.Declared:
        classes = getattr(self, "num_classes", None)
        known = {"has_classes": None if classes else False, "needs_classes": bool(classes)}
        return modeling.Declared(classes=classes, takes_fractions=True, **known)  # type: ignore[arg-type]

    def for_folder(self, model_dir: str | None, train_input: Any, *, may_write: bool) -> ig.Model:
        """A folder's first run decides. One that has no analysis takes its numbers as they are."""
        path = model_dir and posixpath.join(model_dir, ANALYSIS)
        analysis = None
        if model_dir and path and (train_input is None or modeling.latest_step(model_dir)):
            analysis = ig.Analysis.load(path) if tf.io.gfile.exists(path) else None
        elif isinstance(train_input, ig.InputGenerator):
            analysis = self._analysis_of(train_input)
            if analysis and path and may_write:
                analysis.save(path)
        bound = copy.copy(self)
        if analysis:
            bound.feature_facts = analysis.features
            labels = modeling.TrainingOptions.of(self).without_weights(analysis.labels)
            bound.label_facts = next(iter(labels.values()), {})
        return bound

    def _analysis_of(self, train_input: ig.InputGenerator) -> ig.Analysis | None:
        """With the `classes` of a label of text among its facts."""
        survey = modeling.Survey(train_input.for_model(self))
        is_classifier = hasattr(self, "num_classes")
        if is_classifier and any(spec.dtype == tf.string for spec in survey.labels):
            name, facts = survey.label(self.weight_key)
            facts["classes"] = survey.classes_of(name, is_forced=True)
        elif is_classifier and not any(map(_is_to_be_scaled, survey.features.values())):
            return None
        return survey.analysis

    @abc.abstractmethod
    def _label(self, labels: Any) -> tf.Tensor: ...

    @property
    def _classes(self) -> Sequence[str] | None:
        return self.label_facts.get("classes")

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        """Builds the canned estimator for these features, and returns its `EstimatorSpec`."""
        if "use_tpu" in (params or {}):
            raise ValueError(
                "Canned estimators do not run on a TPU. Use MLPClassifier or MLPRegressor."
            )
        ig.load_estimator()
        options = modeling.TrainingOptions.of(self)
        weights = None
        flat = for_columns(options.without_weights(features))
        flat = {key: _scaled(x, self.feature_facts.get(key)) for key, x in flat.items()}
        flat = _with_valid_names(flat, self._is_linear)
        if labels is not None and the_label(labels).shape.rank == 0:
            raise ig.SpecError("The input is not batched. Call .batch() on the dataset.")
        if labels is not None and (options.weight_key or MASK in flat):
            weights = options.weights(features, labels, modeling.mask_of(flat), on_tpu=False)
        specs = {k: _spec_of(x) for k, x in flat.items() if k != MASK}
        reductions = tf.compat.v1.losses.Reduction
        estimator = self._estimator(
            specs,
            optimizer=lambda: modeling.clipping(self.create_optimizer(), options.clip_norm),
            weight_column=None if weights is None else MASK,
            loss_reduction=reductions.MEAN
            if options.weight_key
            else reductions.SUM_BY_NONZERO_WEIGHTS,
            config=config,
        )
        flat |= {} if weights is None else {MASK: weights}
        label = None if labels is None else self._label(labels)
        ids = label if label is None or not self._classes else self._class_ids(label)
        modeling.publish(labels=ids, **{} if weights is None else {"weights": weights})
        with modeling.exact_areas(), self._compiling(specs, mode):
            spec = estimator.model_fn(flat, label, mode, config)
        return options.averaged(spec, config)

    def _compiling(self, specs: Mapping[str, ig.FeatureSpec], mode: str) -> Any:
        """Keeps XLA out where it would get only scraps between lookups, and slow the step."""
        has_ids = any(x.dtype == tf.string or x.layout != "dense" for x in specs.values())
        if mode == "train" and (has_ids or self._is_linear):
            return tf.xla.experimental.jit_scope(compile_ops=False)
        return contextlib.nullcontext()

    def _class_ids(self, label: tf.Tensor) -> tf.Tensor:
        return tf.argmax(tf.equal(label[:, None], list(self._classes or ())), axis=1)

    def network(self) -> Any:
        """Raises `TypeError`, because the canned estimator builds its own network."""
        raise TypeError("A canned estimator builds its own network.")

    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        """Raises `TypeError`, because the canned estimator computes its own loss."""
        raise TypeError("A canned estimator computes its own loss.")


class _CannedClassifier(_Canned):
    feature_spec = IMAGE_SPEC
    label_spec = CLASS_SPEC

    def __init__(self, *, num_classes: int = _USUAL_CLASSES, **options: Any) -> None:
        super().__init__(**options)
        self.num_classes = num_classes

    def _label(self, labels: Any) -> tf.Tensor:
        if self._classes:
            return tf.reshape(the_label(labels), [-1])
        return class_ids(labels)

    def _of_the_head(self) -> dict[str, Any]:
        if not self._classes:
            return {"n_classes": self.num_classes}
        if self.num_classes not in (_USUAL_CLASSES, len(self._classes)):
            raise ig.SpecError(
                f"num_classes is {self.num_classes}, but the label has {len(self._classes)}: "
                f"{listing(self._classes)}. Leave it out."
            )
        return {"n_classes": len(self._classes), "label_vocabulary": list(self._classes)}


@gin.configurable(module="input_gen_models")
class CannedDNNClassifier(_CannedClassifier):
    """Wraps `tf.estimator.DNNClassifier`, with feature columns made from the specs.

    The default specs are those of Fashion-MNIST. Pass `feature_spec=None` and `label_spec=None` to
    use the input's specs instead.

    Args:
        hidden_units: The width of each hidden layer.
        **options: `num_classes` (10 by default), `hash_buckets` (see `feature_columns`), and the
            options of `Model`.
    """

    def __init__(self, *, hidden_units: Sequence[int] = (100,), **options: Any) -> None:
        super().__init__(**options)
        self.hidden_units = list(hidden_units)

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        columns = feature_columns(specs, hash_buckets=self.hash_buckets)
        return tf.compat.v1.estimator.DNNClassifier(
            self.hidden_units, columns, **self._of_the_head(), **common
        )


@gin.configurable(module="input_gen_models")
class CannedLinearClassifier(_CannedClassifier):
    """Wraps `tf.estimator.LinearClassifier`, with feature columns made from the specs.

    The default specs are those of Fashion-MNIST. Pass `feature_spec=None` and `label_spec=None` to
    use the input's specs instead.

    Args:
        num_classes: The number of classes. For a string label, `train_eval` finds the classes in
            the data.
        **options: `hash_buckets` (see `feature_columns`), and the options of `Model`.
    """

    _is_linear = True

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        columns = feature_columns(specs, hash_buckets=self.hash_buckets, embedding_size=None)
        return tf.compat.v1.estimator.LinearClassifier(columns, **self._of_the_head(), **common)


class _CannedRegressor(_Canned):
    """The estimator learns the standardized label, and what it gives is scaled back."""

    def _label(self, labels: Any) -> tf.Tensor:
        mean, deviation = self._label_scale
        return tf.cast((tf.cast(the_label(labels), tf.float64) - mean) / deviation, tf.float32)

    @property
    def _label_scale(self) -> tuple[float, float]:
        return self.label_facts.get("mean") or 0.0, self.label_facts.get("deviation") or 1.0

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        """Returns the canned estimator's `EstimatorSpec`, with results in the label's own units."""
        spec = super().model_fn(features, labels, mode, params, config)
        if not self.label_facts:
            return spec
        mean, deviation = self._label_scale
        spec = spec._replace(
            predictions={k: x * deviation + mean for k, x in spec.predictions.items()},
            loss=None if spec.loss is None else spec.loss * deviation**2,
            eval_metric_ops={
                name: (x * deviation**2 if "loss" in name else x * deviation + mean, update)
                for name, (x, update) in spec.eval_metric_ops.items()
            },
        )
        if labels is not None:
            modeling.publish(labels=the_label(labels))
            return spec
        api = ig.load_estimator().export
        number = api.RegressionOutput(spec.predictions["predictions"])
        outputs = {"predict": api.PredictOutput(spec.predictions)}
        return spec._replace(export_outputs=dict.fromkeys(spec.export_outputs, number) | outputs)


@gin.configurable(module="input_gen_models")
class CannedDNNRegressor(_CannedRegressor):
    """Wraps `tf.estimator.DNNRegressor`, with feature columns made from the specs.

    Under `train_eval`, it learns the standardized label, and reports results in the label's own
    units.

    Args:
        hidden_units: The width of each hidden layer.
        num_outputs: The number of values in each example's label.
        **options: `hash_buckets` (see `feature_columns`), and the options of `Model`.
    """

    def __init__(
        self, *, hidden_units: Sequence[int] = (100,), num_outputs: int = 1, **options: Any
    ) -> None:
        super().__init__(**options)
        self.hidden_units = list(hidden_units)
        self.num_outputs = num_outputs

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        columns = feature_columns(specs, hash_buckets=self.hash_buckets)
        return tf.compat.v1.estimator.DNNRegressor(
            self.hidden_units, columns, label_dimension=self.num_outputs, **common
        )


@gin.configurable(module="input_gen_models")
class CannedLinearRegressor(_CannedRegressor):
    """Wraps `tf.estimator.LinearRegressor`, with feature columns made from the specs.

    Under `train_eval`, it learns the standardized label, and reports results in the label's own
    units.

    Args:
        num_outputs: The number of values in each example's label.
        **options: `hash_buckets` (see `feature_columns`), and the options of `Model`.
    """

    _is_linear = True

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


def for_columns(features: Any) -> dict[str, tf.Tensor]:
    """Flat, and with none that is ragged, as feature columns do not take those."""
    flat = modeling.by_name(features).items()
    return {key: x.to_sparse() if isinstance(x, tf.RaggedTensor) else x for key, x in flat}


def _is_to_be_scaled(spec: ig.FeatureSpec) -> bool:
    """Pixels have a scale of their own."""
    return spec.layout == "dense" and spec.dtype not in (tf.string, tf.uint8, tf.bool)


def _scaled(numbers: tf.Tensor, facts: Mapping[str, Any] | None) -> tf.Tensor:
    if not (facts and facts["mean"] is not None and _is_to_be_scaled(_spec_of(numbers))):
        return numbers
    is_vector = bool(facts["means"]) and numbers.shape.rank == 2
    mean, deviation = (np.array(facts[x + "s" * is_vector]) for x in ("mean", "deviation"))
    scaled = (tf.cast(numbers, tf.float64) - mean) / np.where(deviation > 0, deviation, 1)
    return tf.cast(scaled, tf.float32)
