"""Crop boxes and resizing for specs that have a `fit`."""

from __future__ import annotations

import math
from typing import NamedTuple

from input_gen.engine.columns.varying import Varying
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec, is_mask
from input_gen.specs.fit import RandomResizedCrop
from input_gen.tf.columns.varying import repeat
from input_gen.tf.images.masks import nearest

_MOST_SHRINKING_FOR_A_CAST = 3


class Decoding(NamedTuple):
    """How to decode some images.

    Attributes:
        draws: The random numbers for a `fit`, a row for each image.
        convert: Whether colour, alpha and depth may be dropped, whatever the spec says.
        windows: For masks, the window of each one's image.
    """

    draws: tf.Tensor | None
    convert: bool
    windows: tf.Tensor | None = None

    def for_items(self, counts: tf.Tensor) -> Decoding:
        """For the frames or steps of examples, which share their example's window."""
        both = (None if x is None else repeat(x, counts) for x in (self.draws, self.windows))
        return self._replace(draws=next(both), windows=next(both))


def crop_boxes(sizes: tf.Tensor, spec: FeatureSpec, draws: tf.Tensor | None) -> tf.Tensor:
    """`[images, 4]` of top, left, height and width, for images of these heights and widths.

    Args:
        sizes: `[images, 2]`.
        spec: A spec with a `fit`.
        draws: `[images, DRAWS]` uniform numbers in training, else `None`.
    """
    sizes = tf.cast(sizes, tf.int32)
    if not isinstance(spec.fit, RandomResizedCrop):
        return tf.concat([tf.zeros_like(sizes), sizes], axis=1)
    full = tf.cast(sizes, tf.float32)
    target = tf.constant(spec.shape[-3:-1], tf.float32)
    if draws is None:
        largest = target * tf.reduce_min(full / target, axis=1, keepdims=True)
        box = largest * spec.fit.eval_fraction
        corner = 0.5
    else:
        least, most = spec.fit.area
        narrowest, widest = (math.log(ratio) for ratio in spec.fit.aspect_ratio)
        area = tf.reduce_prod(full, axis=1) * (least + (most - least) * draws[:, 0])
        ratio = tf.exp(narrowest + (widest - narrowest) * draws[:, 1]) * target[1] / target[0]
        box = tf.sqrt(tf.stack([area / ratio, area * ratio], axis=1))
        # A side that does not fit is cut to the image, and the other grows to keep the area.
        box = tf.maximum(box, area[:, None] / full[:, ::-1])
        corner = draws[:, 2:]
    extent = tf.clip_by_value(tf.cast(tf.round(box), tf.int32), 1, sizes)
    offset = tf.cast(corner * tf.cast(sizes - extent + 1, tf.float32), tf.int32)
    return tf.concat([tf.minimum(offset, sizes - extent), extent], axis=1)


def as_shares(boxes: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
    """`crop_boxes` as windows: top, left, bottom and right, in shares of the images."""
    corners = tf.concat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)
    return tf.cast(corners, tf.float32) / tf.tile(tf.cast(sizes, tf.float32), [1, 2])


def crop(image: tf.Tensor, box: tf.Tensor) -> tf.Tensor:
    return tf.slice(image, [box[0], box[1], 0], [box[2], box[3], -1])


def resize(image: tf.Tensor, spec: FeatureSpec, dtype: tf.DType) -> tf.Tensor:
    """One image at the spec's size. Integers are rounded."""
    size = spec.shape[-3:-1]

    def resized_as(source: tf.DType) -> tf.Tensor:
        batch = tf.expand_dims(tf.cast(image, source), 0)
        batch = tf.raw_ops.ResizeBilinear(images=batch, size=size, half_pixel_centers=True)
        return tf.squeeze(batch, 0)

    # The op is quicker on floats, which pays for a cast unless it skips most of the pixels.
    values = math.prod(filter(None, spec.shape[-3:]))
    is_near = tf.size(image, tf.int64) <= _MOST_SHRINKING_FOR_A_CAST * values
    if getattr(spec.fit, "antialias", False):
        resized = tf.image.resize(tf.ensure_shape(image, [None] * 3), size, antialias=True)
    else:
        resized = tf.cond(is_near, lambda: resized_as(tf.float32), lambda: resized_as(image.dtype))
    if dtype.is_integer:
        resized = resized + 0.5 if dtype.is_unsigned else tf.round(resized)
    return tf.cast(resized, dtype)


def scaled(images: tf.Tensor, pixel: tf.DType, spec: FeatureSpec) -> tf.Tensor:
    """A spec of floats gets values from 0 to 1."""
    if not spec.dtype.is_floating:
        return images
    return tf.cast(tf.cast(images, tf.float32) / pixel.max, spec.dtype)


def fit_pixels(images: Varying, spec: FeatureSpec, how: Decoding) -> tf.Tensor:
    """Fits images that are already decoded."""

    def fit(place: tuple[tf.Tensor, ...]) -> tf.Tensor:
        start, size, shape, box = place
        image = tf.reshape(images.values[start : start + size], shape)
        if is_mask(spec):
            return tf.ensure_shape(nearest(image, box, spec), spec.shape)
        return resize(tf.cast(crop(image, box), tf.float32), spec, spec.dtype)

    sizes = tf.reduce_prod(images.shapes, 1)
    boxes = how.windows if is_mask(spec) else crop_boxes(images.shapes[:, :2], spec, how.draws)
    return tf.map_fn(
        fit,
        (tf.cumsum(sizes, exclusive=True), sizes, images.shapes, boxes),
        fn_output_signature=tf.TensorSpec(spec.shape, spec.dtype),
    )
