"""`specs_from`: specs for feature columns, for a parse spec, or for a TFX schema."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import gin
import numpy as np

from input_gen.errors import SpecError
from input_gen.io.storage import PathLike, as_path
from input_gen.lazy import tf
from input_gen.specs.feature_spec import RAGGED, SPARSE, FeatureSpec
from input_gen.specs.tfx_schema import read_tfx_schema
from input_gen.tf.tensor2robot import by_flat_key, is_extended_spec, spec_of_extended


@gin.register(module="input_gen")
def specs_from(x: Iterable[Any] | Mapping[str, Any] | PathLike) -> dict[str, FeatureSpec]:
    """Converts feature columns, a parse spec or a TFX schema to `FeatureSpec`s.

    Args:
        x: A list of feature columns; a parse spec, such as
            `{"ids": tf.io.VarLenFeature(tf.int64)}`; a structure of Tensor2Robot's specs; or the
            path of a TFX `schema.pbtxt`, which needs the extra `tfx`.

    Returns:
        A dict of specs that give the same batches as `tf.io.parse_example` would.
    """
    if isinstance(x, str | os.PathLike):
        return read_tfx_schema(as_path(x))
    leaves = by_flat_key(x)
    if all(map(is_extended_spec, leaves.values())) and "" not in leaves:
        x = leaves
    specs = {}
    for key, feature in (x if isinstance(x, Mapping) else _parse_spec(x)).items():
        try:
            specs[key] = _spec_of(feature)
        except SpecError as error:
            raise SpecError(f"Feature {key!r}: {error}") from None
    if not specs:
        raise SpecError("specs_from was given no feature.")
    return specs


def _parse_spec(given: Any) -> Mapping[str, Any]:
    is_one = hasattr(given, "parse_example_spec") or not isinstance(given, Iterable)
    columns = [given] if is_one else list(given)
    for column in (each for each in columns if not hasattr(each, "name")):
        raise SpecError(
            "specs_from takes feature columns, a parse spec or the path of a TFX schema, but it "
            f"was given {column!r:.80}."
        )
    # Some of the columns that only TensorFlow 1's names make have only its interface.
    is_new = all(getattr(column, "_is_v2_column", False) for column in columns)
    api = tf.feature_column if is_new else tf.compat.v1.feature_column
    try:
        return dict(api.make_parse_example_spec(columns))
    except ValueError as error:
        raise SpecError(f"These feature columns make no parse spec: {error}") from None


def _spec_of(feature: Any) -> FeatureSpec:
    if isinstance(feature, FeatureSpec):
        return feature
    if is_extended_spec(feature):
        return spec_of_extended(feature)
    if isinstance(feature, tf.io.VarLenFeature):
        return FeatureSpec((None,), feature.dtype, layout=SPARSE)
    if isinstance(feature, tf.io.FixedLenFeature):
        shape = _shape_of(feature)
        default = _plain(feature.default_value)
        if np.size(default) == np.prod(shape) and default is not None:
            default = np.array(default, object).reshape(shape).tolist()
        return FeatureSpec(shape, feature.dtype, default=default)
    if isinstance(feature, tf.io.FixedLenSequenceFeature):
        shape = _shape_of(feature)
        filler = _plain(feature.default_value)
        # Without `allow_missing`, TensorFlow takes it only as a feature list.
        if not feature.allow_missing:
            return FeatureSpec(shape, feature.dtype, is_sequence=True, pad_value=filler)
        return FeatureSpec((None, *shape), feature.dtype, default=(), pad_value=filler)
    if isinstance(feature, tf.io.RaggedFeature) and not feature.partitions:
        return FeatureSpec((None,), feature.dtype, name=feature.value_key, layout=RAGGED)
    if isinstance(feature, tf.io.RaggedFeature | tf.io.SparseFeature):
        raise SpecError(
            f"a {type(feature).__name__} that is made of several stored keys has no one spec. Read "
            "each key with layout='ragged', and put them together in preprocess_fn."
        )
    raise SpecError(f"{feature!r:.80} is none of tf.io's kinds of feature.")


def _shape_of(feature: Any) -> tuple[int, ...]:
    return tuple(tf.TensorShape(feature.shape).as_list())


def _plain(value: Any) -> Any:
    if tf.is_tensor(value):
        return tf.get_static_value(value)
    return value
