"""Decodes a large JPEG at a half, a quarter or an eighth of its size, which skips most of the work.

The reduced pixels are sampled where the whole ones would have been, so the box is not rounded.
"""

from __future__ import annotations

import functools

from input_gen.engine.images.resizing import JUST_WITHIN, LEAST_PIXELS_TO_REDUCE, RATIOS
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.tf.images.fitting import crop


def halvings(boxes: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """For each box, how often to halve it. It never gets smaller than the spec."""
    extents = tf.cast(boxes[:, 2:], tf.int64)
    if getattr(spec.fit, "antialias", False):
        return tf.zeros_like(boxes[:, 0])
    shrinking = tf.reduce_min(extents // spec.shape[-3:-1], axis=1, keepdims=True)
    is_large = tf.reduce_prod(extents, axis=1, keepdims=True) >= LEAST_PIXELS_TO_REDUCE
    return tf.reduce_sum(tf.cast(is_large & (shrinking >= RATIOS), tf.int32), axis=1)


def decode_box(
    jpeg: tf.Tensor, box: tf.Tensor, channels: int | None, *, smooth: bool, ratio: int = 1
) -> tf.Tensor:
    """Smoothing takes colours from beyond the box, which a decoder that crops does not see."""
    if smooth:
        return crop(tf.io.decode_jpeg(jpeg, channels, ratio), box)
    return tf.io.decode_and_crop_jpeg(jpeg, box, channels, ratio, fancy_upscaling=False)


def decode_reduced(
    jpeg: tf.Tensor, box: tf.Tensor, halved: tf.Tensor, spec: FeatureSpec, *, smooth: bool
) -> tf.Tensor:
    """The box as uint8, at the spec's size. `smooth` says whether to interpolate the colours."""
    ratio = tf.gather(RATIOS, halved - 1)
    size = spec.shape[-3:-1]
    low = box[:2] // ratio
    high = (box[:2] + box[2:] + ratio - 1) // ratio
    cover = tf.concat([low, high - low], axis=0)
    decode = functools.partial(decode_box, jpeg, cover, spec.shape[-1], smooth=smooth)
    pixels = tf.switch_case(halved - 1, [functools.partial(decode, ratio=x) for x in RATIOS])

    # In reduced pixels, counted from the centre of the cover's first one.
    start, extent = (tf.cast(x / ratio, tf.float32) for x in (box[:2] - low * ratio, box[2:]))
    half_step = extent / size / 2
    centres = tf.stack([start + half_step, start + extent - half_step]) - 0.5
    shares = centres / tf.cast(tf.maximum(high - low - 1, 1), tf.float32)
    corners = tf.reshape(tf.clip_by_value(shares, 0, JUST_WITHIN), [1, 4])
    sampled = tf.raw_ops.CropAndResize(
        image=pixels[None], boxes=corners, box_ind=[0], crop_size=size
    )
    return tf.cast(sampled[0] + 0.5, tf.uint8)
