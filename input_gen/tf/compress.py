"""Compresses the images in batches, for their way from one machine to another."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from input_gen.engine.machine import cores
from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.specs.feature_spec import DENSE, FeatureSpec, is_image, padded_shape
from input_gen.specs.schema import FEATURES, LABELS, flatten_pair, stored_name
from input_gen.specs.structure import SpecStructure, flatten_specs, unflatten
from input_gen.tf.graphs import require

BatchFn = Callable[..., Any]


def create_compress_fn(
    feature_spec: SpecStructure, label_spec: SpecStructure | None = None, quality: int = 90
) -> BatchFn:
    """Returns a function for `Dataset.map` that encodes each image in a batch as a string.

    Use it to shrink batches that are sent between machines. Tensors whose spec has
    `data_format="jpeg"` become JPEG, those with `"png"` are encoded losslessly, and all others are
    unchanged. Float images must lie in [0, 1].

    Args:
        feature_spec: The specs of the features in the batches.
        label_spec: The specs of the labels, if any label is an image.
        quality: The JPEG quality, from 1 to 100.
    """
    if quality not in range(1, 101):
        raise ValueError(f"The JPEG quality must be from 1 to 100, but it is {quality!r}.")
    return _over_images(
        feature_spec, label_spec, lambda x, spec, key: _encode(x, spec, key, quality)
    )


def create_decompress_fn(
    feature_spec: SpecStructure, label_spec: SpecStructure | None = None
) -> BatchFn:
    """Returns a function for `Dataset.map` that decodes the images in a compressed batch.

    Pass the same specs that you gave to `create_compress_fn`.
    """
    return _over_images(feature_spec, label_spec, _decode)


def is_compressible(spec: FeatureSpec) -> bool:
    return is_image(spec) and spec.layout == DENSE


def _over_images(feature_spec: Any, label_spec: Any, change: BatchFn) -> BatchFn:
    flatten_specs({"feature_spec": feature_spec, "label_spec": label_spec}, "specs")
    images = {
        path: s for path, s in flatten_pair(feature_spec, label_spec).items() if is_compressible(s)
    }

    def over_batch(features: Any, *rest: Any) -> Any:
        labels = rest[0] if rest else None
        leaves = flatten_pair(features, labels)
        for path, spec in images.items():
            if path in leaves:
                leaves[path] = change(leaves[path], spec, stored_name(path))
            elif path[0] == FEATURES or labels is not None:
                raise SpecError(f"The batch has no {stored_name(path)!r}, which the specs name.")
        pair = unflatten(leaves)
        if rest:
            return (pair[FEATURES], pair.get(LABELS))
        return pair[FEATURES]

    return over_batch


def _encode(images: tf.Tensor, spec: FeatureSpec, key: str, quality: int) -> tf.Tensor:
    wanted = (None, *padded_shape(spec))
    if images.dtype != spec.dtype or not images.shape.is_compatible_with(wanted):
        raise SpecError(
            f"{key!r} is {images.dtype.name} of shape {images.shape}, but its spec asks for "
            f"batches of {spec.dtype.name} of shape {wanted}."
        )
    images = tf.ensure_shape(images, wanted)
    leading = images.shape[:-3]
    shape = tf.shape(images)
    frames = tf.reshape(images, tf.concat([[tf.reduce_prod(shape[:-3])], shape[-3:]], axis=0))
    if spec.dtype.is_floating:
        in_range = (tf.reduce_min(frames) >= 0) & (tf.reduce_max(frames) <= 1)
        in_range &= ~tf.math.is_nan(tf.reduce_sum(frames))
        problem = f"feature {key} is a float image with values outside [0, 1]."
        remedy = "Normalize it after decompressing, or leave data_format out of its spec."
        frames = require(in_range, frames, f"{problem} {remedy}")

    def encode(frame: tf.Tensor) -> tf.Tensor:
        if spec.data_format == "jpeg":
            if spec.dtype.is_floating:
                frame = tf.cast(tf.cast(frame, tf.float32) * 255 + 0.5, tf.uint8)
            return tf.io.encode_jpeg(frame, quality=quality)
        if spec.dtype.is_floating:  # PNG has no floats, so it carries their bytes as pixels.
            frame = tf.reshape(tf.bitcast(frame, tf.uint8), [shape[-3], -1, shape[-1]])
        return tf.io.encode_png(frame)

    encoded = tf.map_fn(encode, frames, fn_output_signature=tf.string, parallel_iterations=cores())
    return tf.ensure_shape(tf.reshape(encoded, shape[:-3]), leading)


def _decode(encoded: tf.Tensor, spec: FeatureSpec, key: str) -> tf.Tensor:
    if encoded.dtype != tf.string:
        raise SpecError(f"{key!r} is not compressed. Use create_compress_fn with the same specs.")
    image_shape = padded_shape(spec)[-3:]

    def decode(data: tf.Tensor) -> tf.Tensor:
        if spec.data_format == "jpeg":
            frame = tf.io.decode_jpeg(data, image_shape[2] or 0, dct_method="INTEGER_ACCURATE")
            if spec.dtype.is_floating:
                frame = tf.cast(tf.cast(frame, tf.float32) / 255, spec.dtype)
            return frame
        if not spec.dtype.is_floating:
            return tf.io.decode_png(data, dtype=spec.dtype)
        frame = tf.io.decode_png(data)
        sizes = [tf.shape(frame)[0], -1, tf.shape(frame)[2], spec.dtype.size]
        return tf.bitcast(tf.reshape(frame, sizes), spec.dtype)

    flat = tf.reshape(encoded, [-1])
    frames = tf.cond(
        tf.size(flat) > 0,
        lambda: tf.map_fn(
            decode, flat, fn_output_signature=spec.dtype, parallel_iterations=cores()
        ),
        lambda: tf.zeros([0, *(size or 0 for size in image_shape)], spec.dtype),
    )
    images = tf.reshape(frames, tf.concat([tf.shape(encoded), tf.shape(frames)[1:]], axis=0))
    return tf.ensure_shape(images, encoded.shape.concatenate(image_shape))
