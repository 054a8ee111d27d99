"""Makes batches fit a TPU's infeed, which takes only static shapes and some dtypes."""

from __future__ import annotations

from typing import Any

from input_gen.engine.job import Opened
from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.specs.feature_spec import DENSE
from input_gen.specs.schema import FEATURES, LABELS, flatten_pair, stored_name
from input_gen.specs.structure import unflatten
from input_gen.specs.values import element_of
from input_gen.tf.graphs import require
from input_gen.tf.preprocess import output_schema

_WIDENED = {"int16": "int32", "uint16": "int32", "float16": "float32"}
_NARROWED = {"float64": "float32", "complex128": "complex64", "uint64": "int64"}


def require_dense(opened: Opened) -> None:
    """Refuses sparse and ragged features before any data is read, unless they are preprocessed."""
    schema = opened.source.schema
    if any(spec.layout != DENSE for spec in schema.specs.values()):
        schema = output_schema(schema, opened.preprocessors, opened.mode)
    for key, spec in schema.specs.items():
        if spec.layout != DENSE:
            raise SpecError(
                f"A TPU takes only dense tensors, but {stored_name(schema.paths[key])!r} has "
                f"layout={spec.layout!r}. Use layout='dense' with a max_shape, and a pad_value "
                "such as -1 that no id has."
            )


def for_infeed(batches: tf.data.Dataset) -> tf.data.Dataset:
    def convert(features: Any, labels: Any = None) -> Any:
        leaves = flatten_pair(features, labels)
        pair = unflatten({path: _convert(x, stored_name(path)) for path, x in leaves.items()})
        return element_of(pair[FEATURES], pair.get(LABELS))

    return batches.map(convert)


def _convert(tensor: Any, name: str) -> tf.Tensor:
    if not isinstance(tensor, tf.Tensor) or tensor.dtype == tf.string:
        raise SpecError(
            f"A TPU takes only dense numbers, and {name!r} is not that. Turn it into numbers in "
            "preprocess_fn (with tf.strings.to_hash_bucket_fast, say), or leave it out."
        )
    if not tensor.shape.is_fully_defined():
        raise SpecError(
            f"A TPU needs static shapes, but {name!r} has shape {tensor.shape}. Set max_shape or "
            "fit on its spec, or state the shape with tf.ensure_shape in preprocess_fn."
        )
    if tensor.dtype.name not in _NARROWED:
        return tf.cast(tensor, _WIDENED.get(tensor.dtype.name, tensor.dtype))
    result = tf.cast(tensor, _NARROWED[tensor.dtype.name])
    if tensor.dtype == tf.uint64:
        kept = result >= 0
    else:
        kept = tf.equal(tf.math.is_inf(tf.abs(result)), tf.math.is_inf(tf.abs(tensor)))
    problem = f"feature {name} is too large for {result.dtype.name}, which a TPU needs."
    return require(kept, result, f"{problem} Scale it in preprocess_fn.")
