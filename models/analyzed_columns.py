"""Feature columns from an analysis. They are named by number, so a feature may have any name."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from input_gen.specs.feature_spec import example_shape, is_image
from input_gen.specs.schema import FEATURES, stored_name
from input_gen.specs.structure import flatten, unflatten

Facts = Mapping[str, Any]

_LEAST_COUNT, _FEW_VALUES = 5, 100  # A rarer value would only be learnt by heart.
_BUCKETS_FOR_THE_REST, _WIDEST_EMBEDDING = 1000, 16
_PERCENT_IN_A_BUCKET, _MOST_DEVIATIONS = 5, 5.0
_log = logging.getLogger("input_gen")


def spec_for_columns(feature_spec: Any, analyzed: Mapping[str, Facts]) -> Any:
    """The same specs with no padding, which feature columns would take for values."""
    leaves = {}
    for path, spec in flatten(feature_spec).items():
        name = stored_name((FEATURES, *path))
        least, most = analyzed[name]["length"]
        if (varying := example_shape(spec).count(None)) > 1 or (varying and is_image(spec)):
            _log.warning("%r varies in several axes, so the model leaves it out.", name)
        elif (
            spec.shape == (None,)
            and spec.dtype.is_floating
            and least == most
            and not spec.is_sequence
        ):
            default = 0 if spec.default == () else spec.default
            plain = {"layout": "dense", "max_shape": None, "truncate": False}
            leaves[path] = spec.replace(shape=(most or 1,), default=default, **plain)
        else:
            leaves[path] = spec.replace(layout="sparse", pad_value=None) if varying else spec
    return unflatten(leaves)


def columns_for(
    features: Mapping[str, Any], analyzed: Mapping[str, Facts]
) -> tuple[dict[str, Any], list[Any], list[Any]]:
    """The tensors that the columns read, the columns of the linear part, and the network's."""
    inputs: dict[str, Any] = {}
    wide, deep = [], []
    for number, (name, facts) in enumerate(analyzed.items()):
        if (tensor := features.get(name)) is None:
            continue
        tensor, key = _as_matrix(tensor), f"feature_{number}"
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
        rows, count = tensor.indices[:, 0], tensor.dense_shape[0]
        return tf.math.unsorted_segment_mean(_without_nan(tensor.values), rows, count)[:, None]
    tensor = _without_nan(tensor)  # pandas gives NaN for the null that training saw as zero.
    return tf.reduce_mean(tensor, axis=1, keepdims=True) if is_list else tensor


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
