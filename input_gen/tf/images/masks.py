"""Decodes masks, whose pixels are ids: a palette is not applied, and nothing is interpolated."""

from __future__ import annotations

import struct
import zlib

from input_gen.engine.images.headers import (
    HAS_PALETTE,
    PNG_COLOUR_BYTE,
    PNG_DEPTH_BYTE,
    PNG_HEADER_BYTES,
)
from input_gen.engine.images.resizing import FRACTIONS_OF_A_PIXEL
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec

_CHUNK_FRAME_BYTES = 12
_GREYS = b"PLTE" + bytes(level for level in range(256) for _ in range(3))
_GREY_PALETTE = struct.pack(">I", 3 * 256) + _GREYS + struct.pack(">I", zlib.crc32(_GREYS))


def decode_ids(image: tf.Tensor, is_png: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """The numbers that one image stores. The decoder alone would stretch them to its own depth."""
    head = tf.io.decode_raw(image, tf.uint8, fixed_length=PNG_COLOUR_BYTE + 1)
    depth = tf.where(is_png, tf.cast(head[PNG_DEPTH_BYTE], tf.int32), 8)

    def indices() -> tf.Tensor:
        return tf.cast(tf.io.decode_png(_with_grey_palette(image), 3)[..., :1], spec.dtype)

    def deep() -> tf.Tensor:
        return tf.cast(tf.io.decode_png(image, 1, tf.uint16), spec.dtype)

    def shallow() -> tf.Tensor:
        step = tf.cast(255 // (2**depth - 1), tf.uint8)
        return tf.cast(tf.raw_ops.Div(x=tf.io.decode_png(image, 1), y=step), spec.dtype)

    has_palette = is_png & tf.equal(head[PNG_COLOUR_BYTE], HAS_PALETTE)
    return tf.cond(has_palette, indices, lambda: tf.cond(depth > 8, deep, shallow))


def nearest(mask: tf.Tensor, window: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """The pixels under the centres of the spec's grid, when that is laid over a window."""
    for axis, count in enumerate(spec.shape[-3:-1]):
        size = tf.shape(mask)[axis]
        # A window that ends on a pixel's edge must do so again after its way through float32.
        fine = tf.cast(window[axis::2], tf.float64) * tf.cast(size, tf.float64)
        low, high = tf.unstack(tf.round(fine * FRACTIONS_OF_A_PIXEL) / FRACTIONS_OF_A_PIXEL)
        centres = low + (tf.range(count, dtype=tf.float64) + 0.5) * (high - low) / count
        mask = tf.gather(mask, tf.minimum(tf.cast(centres, tf.int32), size - 1), axis=axis)
    return mask


def _with_grey_palette(png: tf.Tensor) -> tf.Tensor:
    """The same pixels, with a palette whose greys are their own indices, and with no alpha."""

    def is_before_the_pixels(at: tf.Tensor) -> tf.Tensor:
        return tf.not_equal(_four_bytes(png, at + 4), "IDAT")

    def past_the_chunk(at: tf.Tensor) -> list[tf.Tensor]:
        size = tf.io.decode_raw(_four_bytes(png, at), tf.int32, little_endian=False)[0]
        return [at + _CHUNK_FRAME_BYTES + tf.cast(tf.maximum(size, 0), tf.int64)]

    # In a file that has no pixels, `substr` fails at its end.
    start = [tf.constant(PNG_HEADER_BYTES, tf.int64)]
    (at,) = tf.while_loop(is_before_the_pixels, past_the_chunk, start)
    rest = tf.strings.substr(png, at, tf.cast(tf.strings.length(png), tf.int64))
    return tf.strings.join([tf.strings.substr(png, 0, PNG_HEADER_BYTES), _GREY_PALETTE, rest])


def _four_bytes(data: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(data, at, tf.constant(4, tf.int64))
