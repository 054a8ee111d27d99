"""Decodes vectors of JPEG and PNG images inside the graph."""

from __future__ import annotations

from collections.abc import Callable

from input_gen.engine.columns.varying import Varying
from input_gen.engine.images.headers import (
    HAS_ALPHA,
    HAS_COLOUR,
    HAS_PALETTE,
    PNG_COLOUR_BYTE,
    PNG_DEPTH_BYTE,
    PNG_MAGIC,
    wants_depth,
)
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec, holds_ids, is_mask
from input_gen.tf.columns.varying import Column
from input_gen.tf.graphs import require
from input_gen.tf.images.fitted_images import decode_and_fit
from input_gen.tf.images.fitting import Decoding, scaled
from input_gen.tf.images.headers import is_jpeg
from input_gen.tf.images.masks import decode_ids, nearest
from input_gen.tf.images.stacking import is_small, map_to_flat, stack_each
from input_gen.tf.images.transparency import HAS_CLEAR_COLOURS, on_white

_SMALL_IMAGES_PER_TURN = 8


def decode_images(encoded: tf.Tensor, spec: FeatureSpec, how: Decoding) -> Column:
    """A vector of images, each in either format. Only the spec's last three axes count here."""
    shape = spec.shape[-3:]
    if holds_ids(spec) or not (how.convert or spec.convert):
        encoded = _require_nothing_lost(encoded, spec)
    # Eight bits widen to sixteen exactly, so floats can take PNGs of either depth.
    is_deep = spec.dtype == tf.uint16 or (spec.dtype.is_floating and spec.data_format == "png")
    pixel = tf.uint16 if is_deep else tf.uint8
    may_be_clear = spec.convert or (spec.data_format == "png" and shape[2] == 3)
    # TFDS itself drops alpha, and its datasets give the pixels that it gives.
    if may_be_clear and shape[2] in (1, 3) and not (how.convert or is_mask(spec)):
        encoded = on_white(encoded, pixel, only_palettes=not spec.convert)

    def decode(image: tf.Tensor) -> tf.Tensor:  # The op goes by the bytes, and takes JPEG too.
        if shape[2] != 4:
            return tf.io.decode_png(image, shape[2] or 0, pixel)
        return tf.cond(
            is_jpeg(image) | _is_shallow_and_opaque(image),
            lambda: pad_to_opaque(tf.io.decode_png(image, 3, pixel)),
            lambda: tf.io.decode_png(image, 4, pixel),
        )

    def pad_to_opaque(colour: tf.Tensor) -> tf.Tensor:
        return tf.concat(
            [colour, tf.fill(tf.shape(colour[..., :1]), tf.constant(pixel.max, pixel))], axis=2
        )

    if None in shape:
        values, shapes = _decode_flat(encoded, decode, pixel)
        shapes = require(_matches(shapes, spec), shapes, "an image has another size")
        return Varying(scaled(values, pixel, spec), tf.reshape(shapes, [-1, 3]))
    if is_mask(spec):
        return _decode_masks(encoded, spec, how, decode, pixel)
    if spec.fit:
        return decode_and_fit(encoded, spec, how, decode, pixel)
    return scaled(_decode_alike(encoded, spec, decode, pixel), pixel, spec)


def _is_shallow_and_opaque(png: tf.Tensor) -> tf.Tensor:
    """TensorFlow gives a PNG of under 8 bits the alpha of its own depth, such as 1 or 15."""
    depth = tf.io.decode_raw(png, tf.uint8, fixed_length=PNG_DEPTH_BYTE + 1)[PNG_DEPTH_BYTE]
    return tf.cond(
        depth < 8, lambda: ~tf.strings.regex_full_match(png, HAS_CLEAR_COLOURS), lambda: False
    )


def _require_nothing_lost(encoded: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """The decoder would silently drop depth, colour and alpha, so the headers are checked first."""
    head = tf.io.decode_raw(encoded, tf.uint8, fixed_length=PNG_COLOUR_BYTE + 1)
    depth = head[:, PNG_DEPTH_BYTE]
    colour = head[:, PNG_COLOUR_BYTE]
    unwanted = {1: HAS_COLOUR | HAS_ALPHA, 3: HAS_ALPHA}.get(spec.shape[-1] or 4, 0)
    colour_ok = tf.equal(colour & unwanted, 0) | (tf.equal(colour, HAS_PALETTE) & holds_ids(spec))
    png_ok = tf.equal(head[:, 0], PNG_MAGIC[0]) & colour_ok
    if wants_depth(spec):
        png_ok &= tf.equal(tf.equal(depth, 16), wants_depth(spec) == 16)
    are_jpegs = is_jpeg(encoded)
    jpeg_ok = are_jpegs & (wants_depth(spec) != 16)
    if spec.shape[-1] == 1:
        jpegs = tf.gather(encoded, tf.where(are_jpegs)[:, 0])
        shapes = tf.map_fn(tf.io.extract_jpeg_shape, jpegs, fn_output_signature=tf.int32)
        jpeg_ok &= tf.reduce_all(tf.equal(tf.reshape(shapes, [-1, 3])[:, 2], 1))
    return require(png_ok | jpeg_ok, encoded, "an image has another format, depth or channels")


def _matches(shapes: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    wanted = tf.constant([size or -1 for size in spec.shape[-3:]], tf.int64)
    return tf.equal(shapes, wanted) | (wanted < 0)


def _decode_alike(
    encoded: tf.Tensor,
    spec: FeatureSpec,
    decode: Callable[..., tf.Tensor],
    pixel: tf.DType,
) -> tf.Tensor:
    item = tf.TensorSpec(spec.shape[-3:], pixel)
    count = tf.size(encoded)
    if not is_small(item):
        return stack_each(lambda index: decode(encoded[index]), count, item)
    # A turn of the loop costs as much as a small image, so each turn decodes several.
    width = _SMALL_IMAGES_PER_TURN
    padded = tf.gather(encoded, tf.range(count + -count % width) % tf.maximum(count, 1))

    def turn(images: tf.Tensor) -> tf.Tensor:
        stacked = tf.stack([decode(image) for image in tf.unstack(images, width)])
        return tf.ensure_shape(stacked, (width, *item.shape))

    images = tf.map_fn(
        turn,
        tf.reshape(padded, [-1, width]),
        fn_output_signature=tf.TensorSpec((width, *item.shape), pixel),
        parallel_iterations=1,
    )
    return tf.reshape(images, [-1, *item.shape])[:count]


def _decode_flat(
    encoded: tf.Tensor, decode: Callable[..., tf.Tensor], pixel: tf.DType
) -> tuple[tf.Tensor, tf.Tensor]:
    def flat(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        decoded = decode(image)
        return tf.reshape(decoded, [-1]), tf.shape(decoded, out_type=tf.int64)

    return map_to_flat(flat, encoded, pixel, 3)


def _decode_masks(
    encoded: tf.Tensor,
    spec: FeatureSpec,
    how: Decoding,
    decode: Callable[..., tf.Tensor],
    pixel: tf.DType,
) -> tf.Tensor:
    def fit(index: tf.Tensor) -> tf.Tensor:
        image = encoded[index]
        window = tf.gather(how.windows, index)
        if holds_ids(spec):
            return nearest(decode_ids(image, ~is_jpeg(image), spec), window, spec)
        return scaled(nearest(decode(image), window, spec), pixel, spec)

    return stack_each(fit, tf.size(encoded), tf.TensorSpec(spec.shape[-3:], spec.dtype))
