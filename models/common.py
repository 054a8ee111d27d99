"""What the ready-made models share."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

import input_gen as ig

AVERAGE_LOSS = "average_loss"
MASK = "example_mask"
ANALYSIS = "analysis.json"
IMAGE_SPEC = {"image": ig.FeatureSpec((28, 28, 1), "uint8")}
CLASS_SPEC = {"label": ig.FeatureSpec((), "int64")}


def as_float(tensor: tf.Tensor) -> tf.Tensor:
    """Numbers as float32, with uint8 taken for pixels and scaled to [0, 1]."""
    if tensor.dtype == tf.string:
        return tensor
    if tensor.dtype == tf.uint8:
        return tf.cast(tensor, tf.float32) / 255
    return tf.cast(tensor, tf.float32)


def the_label(labels: Any) -> tf.Tensor:
    leaves = [] if labels is None else tf.nest.flatten(labels)
    if len(leaves) != 1:
        raise ig.SpecError(
            f"This model needs exactly one label, but it gets {len(leaves)}. "
            "Set label_spec or label_keys."
        )
    return leaves[0]


def class_ids(labels: Any) -> tf.Tensor:
    label = the_label(labels)
    if not (label.dtype.is_integer or label.dtype.is_bool) or label.shape[1:].num_elements() != 1:
        raise ig.SpecError(
            f"A classifier wants one integer class id for each example, but the labels are "
            f"{label.dtype.name} of shape {label.shape}. If they are one-hot, take their argmax."
        )
    return tf.cast(tf.reshape(label, [-1]), tf.int32)


def mlp(hidden_units: Sequence[int], outputs: int, batch_norm: bool, dropout: float) -> Any:
    """Dense layers over all the features, flattened and side by side."""
    layers = tf.keras.layers
    network = tf.keras.Sequential([layers.Lambda(_side_by_side)])
    for units in hidden_units:
        network.add(layers.Dense(units, use_bias=not batch_norm))
        if batch_norm:
            network.add(layers.BatchNormalization(momentum=0.9))
        network.add(layers.ReLU())
        if dropout:
            network.add(layers.Dropout(dropout))
    network.add(layers.Dense(outputs))
    return network


def _side_by_side(features: Any) -> tf.Tensor:
    tensors = tf.nest.flatten(features)
    for tensor in tensors:
        is_fixed = isinstance(tensor, tf.Tensor) and tensor.shape[1:].is_fully_defined()
        if tensor.dtype == tf.string or not is_fixed:
            raise ig.SpecError(
                f"An MLP takes dense numbers of fixed shapes, but a feature is {tensor.dtype.name} "
                f"of shape {tensor.shape}. Leave it out of feature_spec, or give it a max_shape. "
                "For strings and lists of ids, use a canned model and layout='sparse'."
            )
    return tf.concat(
        [tf.reshape(as_float(x), [-1, x.shape[1:].num_elements()]) for x in tensors], axis=1
    )


def map_specs(change: Callable[[ig.FeatureSpec, str], Any], specs: Any, name: str = "") -> Any:
    """`change` gets each with its name. One for which it gives `None` is left out."""
    if not isinstance(specs, Mapping):
        return change(specs, name or "features")
    changed = {key: map_specs(change, x, posixpath.join(name, key)) for key, x in specs.items()}
    return {key: x for key, x in changed.items() if x}
