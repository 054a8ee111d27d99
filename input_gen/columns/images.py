"""Decodes vectors of JPEG and PNG images inside the graph."""

import math
from collections.abc import Callable

import tensorflow as tf

from input_gen.base.machine import cores
from input_gen.columns import fitting
from input_gen.columns.fitting import Decoding
from input_gen.columns.masks import (
    HAS_PALETTE,
    PNG_COLOUR_BYTE,
    PNG_DEPTH_BYTE,
    decode_ids,
    nearest,
)
from input_gen.columns.varying import Column, Varying
from input_gen.runtime.buffers import unfilled_batch
from input_gen.runtime.graphs import require
from input_gen.runtime.site import Site
from input_gen.specs.feature_spec import FeatureSpec, holds_ids, is_mask

JPEG_MAGIC, PNG_MAGIC = b"\xff\xd8\xff", b"\x89PNG"
HAS_COLOUR, HAS_ALPHA = 2, 4

_SMALL_IMAGE_VALUES = 64 * 64 * 3
_SMALL_IMAGES_PER_TURN = 8


def decode_images(encoded: tf.Tensor, spec: FeatureSpec, how: Decoding) -> Column:
    """A vector of images, each in either format. Only the spec's last three axes count here."""
    shape = spec.shape[-3:]
    if holds_ids(spec) or not (how.convert or spec.convert):
        encoded = _require_nothing_lost(encoded, spec)
    # Eight bits widen to sixteen exactly, so floats can take PNGs of either depth.
    is_deep = spec.dtype == tf.uint16 or (spec.dtype.is_floating and spec.data_format == "png")
    pixel = tf.uint16 if is_deep else tf.uint8

    def decode(image: tf.Tensor) -> tf.Tensor:  # The op goes by the bytes, and takes JPEG too.
        if shape[2] != 4:
            return tf.io.decode_png(image, shape[2] or 0, pixel)
        return tf.cond(
            _is_jpeg(image) | _is_shallow_and_opaque(image),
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
        return Varying(_scale(values, pixel, spec), tf.reshape(shapes, [-1, 3]))
    if is_mask(spec):
        return _decode_masks(encoded, spec, how, decode, pixel)
    if spec.fit:
        return _decode_and_fit(encoded, spec, how, decode, pixel)
    return _scale(_decode_alike(encoded, spec, decode, pixel, how.site), pixel, spec)


def _is_jpeg(encoded: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.strings.substr(encoded, 0, len(JPEG_MAGIC)), JPEG_MAGIC)


def _is_shallow_and_opaque(png: tf.Tensor) -> tf.Tensor:
    """TensorFlow gives a PNG of under 8 bits the alpha of its own depth, such as 1 or 15."""
    depth = tf.io.decode_raw(png, tf.uint8, fixed_length=PNG_DEPTH_BYTE + 1)[PNG_DEPTH_BYTE]
    return tf.cond(
        depth < 8, lambda: ~tf.strings.regex_full_match(png, r"\C*tRNS\C*IDAT\C*"), lambda: False
    )


def _require_nothing_lost(encoded: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """The decoder would silently drop depth, colour and alpha, so the headers are checked first."""
    head = tf.io.decode_raw(encoded, tf.uint8, fixed_length=PNG_COLOUR_BYTE + 1)
    depth, colour = head[:, PNG_DEPTH_BYTE], head[:, PNG_COLOUR_BYTE]
    unwanted = {1: HAS_COLOUR | HAS_ALPHA, 3: HAS_ALPHA}.get(spec.shape[-1] or 4, 0)
    colour_ok = tf.equal(colour & unwanted, 0) | (tf.equal(colour, HAS_PALETTE) & holds_ids(spec))
    png_ok = tf.equal(head[:, 0], PNG_MAGIC[0]) & colour_ok
    if wants_depth(spec):
        png_ok &= tf.equal(tf.equal(depth, 16), wants_depth(spec) == 16)
    is_jpeg = _is_jpeg(encoded)
    jpeg_ok = is_jpeg & (wants_depth(spec) != 16)
    if spec.shape[-1] == 1:
        jpegs = tf.gather(encoded, tf.where(is_jpeg)[:, 0])
        shapes = tf.map_fn(tf.io.extract_jpeg_shape, jpegs, fn_output_signature=tf.int32)
        jpeg_ok &= tf.reduce_all(tf.equal(tf.reshape(shapes, [-1, 3])[:, 2], 1))
    return require(png_ok | jpeg_ok, encoded, "an image has another format, depth or channels")


def wants_depth(spec: FeatureSpec) -> int | None:
    """The bits for each channel that a spec takes, or `None` if it takes both."""
    is_wide_enough = holds_ids(spec) and spec.dtype != tf.uint8
    if is_wide_enough or (spec.dtype.is_floating and spec.data_format == "png"):
        return None
    return 16 if spec.dtype == tf.uint16 else 8


def _matches(shapes: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    wanted = tf.constant([size or -1 for size in spec.shape[-3:]], tf.int64)
    return tf.equal(shapes, wanted) | (wanted < 0)


def _scale(images: tf.Tensor, pixel: tf.DType, spec: FeatureSpec) -> tf.Tensor:
    if not spec.dtype.is_floating:
        return images
    return tf.cast(tf.cast(images, tf.float32) / pixel.max, spec.dtype)


def _decode_alike(
    encoded: tf.Tensor,
    spec: FeatureSpec,
    decode: Callable[..., tf.Tensor],
    pixel: tf.DType,
    site: Site,
) -> tf.Tensor:
    item, count = tf.TensorSpec(spec.shape[-3:], pixel), tf.size(encoded)
    if not _is_small(item):
        return _stack_each(lambda index: decode(encoded[index]), count, item, site)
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


def _is_small(item: tf.TensorSpec) -> bool:
    return math.prod(item.shape) <= _SMALL_IMAGE_VALUES


def _stack_each(
    image_at: Callable[[tf.Tensor], tf.Tensor], count: tf.Tensor, item: tf.TensorSpec, site: Site
) -> tf.Tensor:
    def checked(index: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(image_at(index), item.shape)

    if _is_small(item) or site is not Site.HERE:
        return tf.map_fn(
            checked, tf.range(count), fn_output_signature=item, parallel_iterations=cores()
        )

    def write(index: tf.Tensor, batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.expand_dims(checked(index), 0)
        return index + 1, tf.raw_ops.InplaceUpdate(x=batch, i=[index], v=image)

    start = (0, unfilled_batch(count, item))
    _, batch = tf.while_loop(lambda n, _: n < count, write, start, parallel_iterations=cores())
    return batch


def _decode_flat(
    encoded: tf.Tensor, decode: Callable[..., tf.Tensor], pixel: tf.DType
) -> tuple[tf.Tensor, tf.Tensor]:
    def flat(image: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        decoded = decode(image)
        return tf.reshape(decoded, [-1]), tf.shape(decoded, out_type=tf.int64)

    return map_to_flat(flat, encoded, pixel, 3)


def map_to_flat(
    decode: Callable[..., tuple[tf.Tensor, tf.Tensor]], items: tf.Tensor, dtype: tf.DType, rank: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Maps each item to its flat values and its shape. Returns both, the values joined."""

    def turn(index: tf.Tensor, values: tf.TensorArray, shapes: tf.TensorArray) -> tuple:
        flat, shape = decode(items[index])
        return index + 1, values.write(index, flat), shapes.write(index, shape)

    count = tf.size(items)
    # One empty piece at the end lets there be no items at all.
    values = tf.TensorArray(dtype, count + 1, infer_shape=False, element_shape=[None])
    start = (
        0,
        values.write(count, tf.zeros([0], dtype)),
        tf.TensorArray(tf.int64, count, element_shape=[rank]),
    )
    _, values, shapes = tf.while_loop(
        lambda index, *_: index < count, turn, start, parallel_iterations=cores()
    )
    return values.concat(), shapes.stack()


def sizes_of(encoded: tf.Tensor) -> tf.Tensor:
    """`[images, 2]`: the heights and widths that their headers give."""

    def size_of(image: tf.Tensor) -> tf.Tensor:
        def of_png() -> tf.Tensor:
            sizes = tf.strings.substr(image, 16, 8)
            return tf.io.decode_raw(sizes, tf.int32, little_endian=False)[::-1]

        return tf.cond(_is_jpeg(image), lambda: tf.io.extract_jpeg_shape(image)[:2], of_png)

    return tf.map_fn(size_of, encoded, fn_output_signature=tf.TensorSpec([2], tf.int32))


def _decode_masks(
    encoded: tf.Tensor,
    spec: FeatureSpec,
    how: Decoding,
    decode: Callable[..., tf.Tensor],
    pixel: tf.DType,
) -> tf.Tensor:
    def fit(index: tf.Tensor) -> tf.Tensor:
        image, window = encoded[index], tf.gather(how.windows, index)
        if holds_ids(spec):
            return nearest(decode_ids(image, ~_is_jpeg(image), spec), window, spec)
        return _scale(nearest(decode(image), window, spec), pixel, spec)

    return _stack_each(fit, tf.size(encoded), tf.TensorSpec(spec.shape[-3:], spec.dtype), how.site)


def _decode_and_fit(
    encoded: tf.Tensor,
    spec: FeatureSpec,
    how: Decoding,
    decode: Callable[..., tf.Tensor],
    pixel: tf.DType,
) -> tf.Tensor:
    dtype = tf.float32 if spec.dtype.is_floating else pixel

    can_fuse = pixel == tf.uint8 and spec.shape[-1] != 4

    boxes = fitting.crop_boxes(sizes_of(encoded), spec, how.draws)

    def fit(index: tf.Tensor) -> tf.Tensor:
        image, box = encoded[index], boxes[index]

        def only_the_box() -> tf.Tensor:
            # Smoothing the colour planes is not worth its time under a random crop.
            return tf.io.decode_and_crop_jpeg(
                image, box, spec.shape[-1], fancy_upscaling=how.draws is None
            )

        def whole() -> tf.Tensor:
            return fitting.crop(decode(image), box)

        cropped = tf.cond(_is_jpeg(image), only_the_box, whole) if can_fuse else whole()
        # Scaled here, while the pixels are in the processor's cache.
        return _scale(fitting.resize(cropped, spec, dtype), pixel, spec)

    return _stack_each(fit, tf.size(encoded), tf.TensorSpec(spec.shape[-3:], spec.dtype), how.site)
