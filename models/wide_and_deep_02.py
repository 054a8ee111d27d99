"""The network of release 0.2's `WideAndDeepClassifier`, for the folders that it has trained.

It is `tf.estimator.DNNLinearCombinedClassifier`, with feature columns from the folder's analysis.
"""

import copy
import logging
import math
import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from input_gen import modeling
from input_gen.modeling import listing

from .binary_labels import BinaryLabels
from .canned import _Canned, for_columns
from .common import ANALYSIS, MASK, map_specs, the_label

Facts = Mapping[str, Any]

POSITIVE_LABELS = "positive_labels.json"
_POSITIVE_LABELS_FORMAT = ("positive labels", 1)
_HIDDEN_UNITS = (64, 32)
# A rarer value would only be learnt by heart.
_LEAST_COUNT = 5
_FEW_VALUES = 100
_BUCKETS_FOR_THE_REST = 1000
_WIDEST_EMBEDDING = 16
_PERCENT_IN_A_BUCKET = 5
_MOST_DEVIATIONS = 5.0
_log = logging.getLogger("input_gen")


def is_of_release_02(model_dir: str | None) -> bool:
    checkpoint = model_dir and tf.train.latest_checkpoint(model_dir)
    saved = tf.train.list_variables(checkpoint) if checkpoint else ()
    return any(name.startswith("linear/linear_model/feature_") for name, _ in saved) or any(
        name.startswith("dnn/") and "/input_layer/feature_" in name for name, _ in saved
    )


class WideAndDeep02(_Canned):
    """It takes the settings of a table model, and keeps its own specs and labels."""

    def __init__(self, model: Any, model_dir: str) -> None:
        vars(self).update(vars(copy.copy(model)))
        for name in (
            "preprocess",
            "create_optimizer",
            "declare_data",
            *vars(modeling.TrainingOptions()),
        ):
            setattr(self, name, getattr(model, name))
        if model.task not in ("auto", "binary"):
            raise ig.SpecError(f"task is {model.task!r}, but this model folder's is binary.")
        self.hidden_units = _HIDDEN_UNITS if model.hidden_units is None else model.hidden_units
        self.dropout = model.dropout
        self._given_spec = model.feature_spec
        analysis, chosen = (posixpath.join(model_dir, x) for x in (ANALYSIS, POSITIVE_LABELS))
        self.analysis = (
            ig.Analysis.load(analysis) if tf.io.gfile.exists(analysis) else model.analysis
        )
        earlier = None
        if tf.io.gfile.exists(chosen):
            earlier = modeling.read_document(chosen, *_POSITIVE_LABELS_FORMAT)["values"]
        ((name, facts),) = self.analysis.labels.items()
        positive = earlier if model.positive_labels is None else model.positive_labels
        self._labels = BinaryLabels(name, facts, positive)
        if earlier:  # A later day's command must not turn the scores upside down.
            self._labels.require_the_meaning_of(earlier)
        if self.analysis.feature_spec is not None:
            self.feature_spec = _spec_for_columns(
                self.analysis.feature_spec, self.analysis.features
            )
            self.label_spec = self.analysis.label_spec

    def model_fn(
        self, features: Any, labels: Any, mode: str, params: Any = None, config: Any = None
    ) -> Any:
        flat = for_columns(features)
        options = modeling.TrainingOptions.of(self)
        facts = options.without_weights(self.analysis.features)
        inputs, self._wide, self._deep = _columns_for(flat, facts)
        if options.weight_key in flat:
            inputs[options.weight_key] = flat[options.weight_key]
        if MASK in flat and MASK not in self.analysis.features:
            inputs[MASK] = flat[MASK]
        spec = super().model_fn(inputs, labels, mode, params, config)
        return spec._replace(
            predictions={k: x for k, x in spec.predictions.items() if not k.startswith("all_")}
        )

    def _estimator(self, specs: Mapping[str, ig.FeatureSpec], **common: Any) -> Any:
        optimizer = common.pop("optimizer")
        return tf.compat.v1.estimator.DNNLinearCombinedClassifier(
            linear_feature_columns=self._wide,
            linear_optimizer=optimizer,
            dnn_feature_columns=self._deep,
            dnn_optimizer=optimizer,
            dnn_hidden_units=self.hidden_units,
            dnn_dropout=self.dropout or None,
            **common,
        )

    def _label(self, labels: Any) -> tf.Tensor:
        return self._labels(the_label(labels))

    def for_folder(self, model_dir: str | None, train_input: Any, *, may_write: bool) -> ig.Model:
        for own in (self._given_spec, getattr(train_input, "feature_spec", None)):
            self._require_the_same_columns(own)
        if train_input is not None:
            _log.info("The positive labels are %s.", listing(self._labels.positive))
        if model_dir and may_write:
            path = posixpath.join(model_dir, POSITIVE_LABELS)
            values = self._labels.positive
            modeling.write_document(path, *_POSITIVE_LABELS_FORMAT, {"values": values})
        return self

    def _require_the_same_columns(self, given: Any) -> None:
        """The analysis decides the network, so other specs could only be ignored."""
        if given is None or self.analysis.feature_spec is None:
            return
        wanted, trained = (
            {x.name or name: x.dtype for name, x in modeling.by_name(specs).items()}
            for specs in (given, self.analysis.feature_spec)
        )
        wanted = {k: x for k, x in wanted.items() if k not in self.analysis.labels}
        changed = {name for name, _ in wanted.items() ^ trained.items()}
        if changed:
            raise ig.SpecError(
                f"feature_spec differs in {listing(changed)} from the columns that this model "
                "folder was trained on, and its network cannot change. Train in a new folder."
            )


def _spec_for_columns(feature_spec: Any, analyzed: Mapping[str, Facts]) -> Any:
    """The same specs with no padding, which feature columns would take for values."""

    def for_columns(spec: ig.FeatureSpec, name: str) -> ig.FeatureSpec | None:
        least, most = analyzed[name]["length"]
        varying = modeling.example_shape(spec).count(None)
        if varying > 1 or (varying and spec.data_format in ("jpeg", "png")):
            return None
        is_a_list = spec.shape == (None,) and not spec.is_sequence
        if is_a_list and spec.dtype.is_floating and least == most:
            default = 0 if spec.default == () else spec.default
            plain = {"layout": "dense", "max_shape": None, "truncate": False}
            return spec.replace(shape=(most or 1,), default=default, **plain)
        if varying:
            return spec.replace(layout="sparse", pad_value=None)
        return spec

    return map_specs(for_columns, feature_spec)


def _columns_for(
    features: Mapping[str, Any], analyzed: Mapping[str, Facts]
) -> tuple[dict[str, Any], list[Any], list[Any]]:
    """The tensors that the columns read, the columns of the linear part, and the network's."""
    inputs: dict[str, Any] = {}
    wide = []
    deep = []
    for number, (name, facts) in enumerate(analyzed.items()):
        tensor = features.get(name)
        if tensor is None:
            continue
        tensor = _as_matrix(tensor)
        key = f"feature_{number}"
        is_list = isinstance(tensor, tf.SparseTensor) or tensor.shape.as_list()[1] is None
        dtype = tf.as_dtype(facts["dtype"])  # Later data may have fractions where this had none.
        is_whole = dtype.is_integer and (is_list or tensor.shape[1] == 1)
        if tensor.dtype == tf.string or (is_whole and facts["vocabulary"]):
            inputs[key] = _as_ids(tensor) if is_whole else tensor
            wide.append(ids := _categories(key, facts, inputs[key].dtype))
            width = min(math.ceil(2 * ids.num_buckets**0.25), _WIDEST_EMBEDDING)
            deep.append(tf.feature_column.embedding_column(ids, width))
        if tensor.dtype == tf.string or (is_whole and is_list) or facts["mean"] is None:
            continue
        numbers = _as_numbers(tensor, is_list)
        inputs[f"{key}_scaled"] = scaled = _scaled(numbers, facts, is_list)
        deep.append(tf.feature_column.numeric_column(f"{key}_scaled", int(scaled.shape[1])))
        if numbers.shape[1] == 1:
            bounds = _bounds(facts, dtype)
            places = tf.searchsorted(bounds, tf.reshape(numbers, [-1]), "right", tf.int64)
            inputs[f"{key}_bucket"] = places[:, None]
            wide.append(
                tf.feature_column.categorical_column_with_identity(f"{key}_bucket", len(bounds) + 1)
            )
    if not deep:
        raise ig.SpecError("No feature has values that this model can use.")
    return inputs, wide, deep


def _as_matrix(tensor: Any) -> Any:
    if not isinstance(tensor, tf.SparseTensor):
        size = tensor.shape[1:].num_elements()
        return tf.reshape(tensor, [-1, size] if size else [tf.shape(tensor)[0], -1])
    if tensor.shape.rank == 2:
        return tensor
    rows = tf.RaggedTensor.from_value_rowids(
        tensor.values, tensor.indices[:, 0], tensor.dense_shape[0]
    )
    return rows.to_sparse()


def _as_ids(tensor: Any) -> Any:
    """A fraction is an id that has not been seen."""
    ids = tf.cast(tensor, tf.int64)
    if tensor.dtype.is_integer or isinstance(tensor, tf.SparseTensor):
        return ids
    return tf.where(tf.equal(tf.round(tensor), tensor), ids, tf.int64.min)


def _categories(key: str, facts: Facts, dtype: tf.DType) -> Any:
    is_small = facts["is_vocabulary_complete"] and len(facts["vocabulary"]) <= _FEW_VALUES
    counted = zip(facts["vocabulary"], facts["vocabulary_counts"], strict=True)
    words = [word for word, count in counted if is_small or count >= _LEAST_COUNT]
    if dtype == tf.string:
        words = [word.encode(errors="surrogateescape") for word in words]
    else:
        words = [(word + 2**63) % 2**64 - 2**63 for word in words]  # As uint64 is cast.
    # Where even common values did not fit the vocabulary, hashing tells them apart.
    is_cut = len(words) == len(facts["vocabulary"]) > 0 and not facts["is_vocabulary_complete"]
    buckets = _BUCKETS_FOR_THE_REST if is_cut else 1
    if not words:
        return tf.feature_column.categorical_column_with_hash_bucket(key, buckets, dtype)
    return tf.feature_column.categorical_column_with_vocabulary_list(
        key, words, dtype, num_oov_buckets=buckets
    )


def _as_numbers(tensor: Any, is_list: bool) -> tf.Tensor:
    """Float64, by way of the float32 that an export's clients send. A list gives its mean."""
    tensor = tf.cast(
        tf.cast(tensor, tf.float32) if tensor.dtype.is_floating else tensor, tf.float64
    )
    if isinstance(tensor, tf.SparseTensor):
        rows = tensor.indices[:, 0]
        count = tensor.dense_shape[0]
        return tf.math.unsorted_segment_mean(_without_nan(tensor.values), rows, count)[:, None]
    tensor = _without_nan(tensor)  # pandas gives NaN for the null that training saw as zero.
    if is_list:
        return tf.reduce_mean(tensor, axis=1, keepdims=True)
    return tensor


def _without_nan(numbers: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.math.is_nan(numbers), tf.zeros_like(numbers), numbers)


def _scaled(numbers: tf.Tensor, facts: Facts, is_list: bool) -> tf.Tensor:
    has_places = facts["means"] and not is_list
    mean, deviation = (facts[x + "s" * bool(has_places)] for x in ("mean", "deviation"))
    scaled = _without_nan(tf.math.divide_no_nan(numbers - np.array(mean), np.array(deviation)))
    return tf.cast(tf.clip_by_value(scaled, -_MOST_DEVIATIONS, _MOST_DEVIATIONS), tf.float32)


def _bounds(facts: Facts, dtype: tf.DType) -> np.ndarray:
    """Each quantile's own value gets a bucket, as a common value such as 0 often means much."""
    quantiles = np.array(facts["quantiles"][::_PERCENT_IN_A_BUCKET])
    if dtype.is_floating:
        with np.errstate(over="ignore"):
            quantiles = quantiles.astype(np.float32).astype(np.float64)
    return np.unique([quantiles[1:], np.nextafter(quantiles[:-1], np.inf)])
