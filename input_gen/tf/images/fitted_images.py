"""Decodes images for a spec with a `fit`: only as much of each as its box needs, and resized."""

from __future__ import annotations

from collections.abc import Callable

from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.tf.images import fitting
from input_gen.tf.images.fitting import Decoding
from input_gen.tf.images.headers import is_jpeg, sizes_of
from input_gen.tf.images.reduced_scale import decode_box, decode_reduced, halvings
from input_gen.tf.images.stacking import stack_each

Decode = Callable[["tf.Tensor"], "tf.Tensor"]


def decode_and_fit(
    encoded: tf.Tensor, spec: FeatureSpec, how: Decoding, decode: Decode, pixel: tf.DType
) -> tf.Tensor:
    """`decode` gives a whole image of either format, in the dtype `pixel`."""
    channels = spec.shape[-1]
    smooth = how.draws is None  # Smoothing the colours is not worth its time under a random crop.
    boxes = fitting.crop_boxes(sizes_of(encoded), spec, how.draws)
    all_halvings = halvings(boxes, spec)

    def pixels_of(row: tf.Tensor) -> tf.Tensor:
        image = tf.gather(encoded, row)
        box = tf.gather(boxes, row)
        halved = tf.gather(all_halvings, row)

        def of_the_whole() -> tf.Tensor:
            return fitting.crop(decode(image), box)

        def of_a_jpeg() -> tf.Tensor:
            return tf.cond(
                halved > 0,
                lambda: decode_reduced(image, box, halved, spec, smooth=smooth),
                lambda: decode_box(image, box, channels, smooth=smooth),
            )

        if pixel != tf.uint8 or channels == 4:
            return of_the_whole()
        return tf.cond(is_jpeg(image), of_a_jpeg, of_the_whole)

    def fit(row: tf.Tensor) -> tf.Tensor:
        dtype = tf.float32 if spec.dtype.is_floating else pixel
        # Scaled here, while the pixels are in the processor's cache.
        return fitting.scaled(fitting.resize(pixels_of(row), spec, dtype), pixel, spec)

    return stack_each(fit, tf.size(encoded), tf.TensorSpec(spec.shape[-3:], spec.dtype))
