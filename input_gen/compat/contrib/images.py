"""The projective transforms of `tf.contrib.image`.

A transform is eight numbers. They take a pixel of the result, (x, y), to where it is read from:
((a0 x + a1 y + a2) / k, (b0 x + b1 y + b2) / k), with k = c0 x + c1 y + 1.
"""

from typing import Any

import tensorflow.compat.v1 as tf


def transform(
    images: Any,
    transforms: Any,
    interpolation: str = "NEAREST",
    output_shape: Any = None,
    name: Any = None,
) -> Any:
    """Of one image with or without channels, or of a batch. What lies outside is zero."""
    images = tf.convert_to_tensor(images)
    batch = _as_batch(images)
    result = tf.raw_ops.ImageProjectiveTransformV2(
        images=batch,
        transforms=tf.reshape(tf.cast(transforms, tf.float32), [-1, 8]),
        output_shape=tf.shape(batch)[1:3] if output_shape is None else output_shape,
        interpolation=interpolation.upper(),
    )
    if output_shape is None:
        result.set_shape(batch.shape)
    if images.shape.ndims == 2:
        return result[0, :, :, 0]
    if images.shape.ndims == 3:
        return result[0]
    return result


def translations_to_projective_transforms(translations: Any, name: Any = None) -> Any:
    right, down = tf.unstack(tf.reshape(tf.cast(translations, tf.float32), [-1, 2]), axis=1)
    one = tf.ones_like(right)
    zero = tf.zeros_like(right)
    return tf.stack([one, zero, -right, zero, one, -down, zero, zero], axis=1)


def angles_to_projective_transforms(
    angles: Any, image_height: Any, image_width: Any, name: Any = None
) -> Any:
    """Turns counterclockwise about the centre, by radians."""
    angles = tf.reshape(tf.cast(angles, tf.float32), [-1])
    cos = tf.cos(angles)
    sin = tf.sin(angles)
    x, y = ((tf.cast(size, tf.float32) - 1) / 2 for size in (image_width, image_height))
    zero = tf.zeros_like(angles)
    numbers = [cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, zero, zero]
    return tf.stack(numbers, axis=1)


def translate(
    images: Any, translations: Any, interpolation: str = "NEAREST", name: Any = None
) -> Any:
    return transform(images, translations_to_projective_transforms(translations), interpolation)


def rotate(images: Any, angles: Any, interpolation: str = "NEAREST", name: Any = None) -> Any:
    shape = tf.shape(_as_batch(tf.convert_to_tensor(images)))
    return transform(
        images, angles_to_projective_transforms(angles, shape[1], shape[2]), interpolation
    )


def _as_batch(images: Any) -> Any:
    if images.shape.ndims == 2:
        return images[None, :, :, None]
    if images.shape.ndims == 3:
        return images[None]
    return images
