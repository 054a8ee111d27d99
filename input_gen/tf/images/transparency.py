"""Puts transparent PNGs on white. Dropping alpha would show whatever colour lies beneath it."""

from __future__ import annotations

from input_gen.engine.images.headers import HAS_ALPHA, HAS_PALETTE, PNG_COLOUR_BYTE, PNG_MAGIC
from input_gen.lazy import tf

HAS_CLEAR_COLOURS = r"\C*tRNS\C*IDAT\C*"
"""Matches a PNG that marks some of its colours as transparent."""
_HEADER_BYTES = 2**16


def on_white(encoded: tf.Tensor, pixel: tf.DType, *, only_palettes: bool) -> tf.Tensor:
    """The same vector of images, in which the transparent ones are encoded anew."""
    head = tf.io.decode_raw(encoded, tf.uint8, fixed_length=PNG_COLOUR_BYTE + 1)
    colour = head[:, PNG_COLOUR_BYTE]
    may_be_clear = tf.equal(head[:, 0], PNG_MAGIC[0])
    if only_palettes:
        may_be_clear &= tf.equal(colour, HAS_PALETTE)
    rows = tf.where(may_be_clear)[:, 0]
    starts = tf.strings.substr(tf.gather(encoded, rows), 0, _HEADER_BYTES)
    has_alpha = tf.gather(colour, rows) & HAS_ALPHA > 0
    rows = tf.boolean_mask(rows, has_alpha | tf.strings.regex_full_match(starts, HAS_CLEAR_COLOURS))

    def flattened(png: tf.Tensor) -> tf.Tensor:
        rgb, alpha = tf.split(tf.cast(tf.io.decode_png(png, 4, pixel), tf.float64), [3, 1], 2)
        mixed = pixel.max - (pixel.max - rgb) * alpha / pixel.max
        return tf.io.encode_png(tf.cast(tf.round(mixed), pixel), compression=0)

    opaque = tf.map_fn(flattened, tf.gather(encoded, rows))
    return tf.tensor_scatter_nd_update(encoded, rows[:, None], opaque)
