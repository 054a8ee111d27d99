"""`remainder="pad"`: fills the last batch, and gives every host the same number of batches."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from input_gen.records.blocks import gather_rows, row_count
from input_gen.specs.errors import SpecError

MASK = "example_mask"


def pad_batches(
    batches: tf.data.Dataset, batch_size: int, blank_batches: tf.Tensor | None
) -> tf.data.Dataset:
    """Adds `MASK` to the features, then `blank_batches` that hold no example."""
    feature_specs = batches.element_spec[0]
    if not isinstance(feature_specs, Mapping) or MASK in feature_specs:
        raise SpecError(
            f"remainder='pad' adds features[{MASK!r}], so the features must be a dict without it."
        )
    if not all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(batches.element_spec)):
        raise SpecError("remainder='pad' needs dense tensors, but preprocess_fn gives other kinds.")

    def pad(*batch: Any) -> Any:
        size, rows = row_count(batch), tf.range(batch_size, dtype=tf.int64)
        # Real rows are repeated, as zeros could be out of a vocabulary or make a NaN.
        features, labels = tf.cond(
            size < batch_size, lambda: gather_rows(batch, rows % size), lambda: batch
        )
        padded = ({**features, MASK: tf.cast(rows < size, tf.float32)}, labels)
        return tf.nest.map_structure(
            lambda x: tf.ensure_shape(x, [batch_size, *x.shape[1:]]), padded
        )

    def blank(spec: tf.TensorSpec) -> tf.Tensor:
        zeros = tf.zeros([1 if size is None else size for size in spec.shape], spec.dtype)
        return tf.raw_ops.PlaceholderWithDefault(input=zeros, shape=spec.shape)

    padded = batches.map(pad)
    if blank_batches is None:
        return padded
    blanks = tf.data.Dataset.range(blank_batches)
    return padded.concatenate(
        blanks.map(lambda _: tf.nest.map_structure(blank, padded.element_spec))
    )
