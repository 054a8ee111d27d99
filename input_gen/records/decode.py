"""Turns one feature's parsed value lists into a batch, inside the graph.

The checks here only stop a bad batch. `diagnose` then finds the record and says what is wrong.
"""

import math

import tensorflow as tf

from input_gen.records import fitting
from input_gen.records.encode import stored_values
from input_gen.records.graphs import require
from input_gen.records.images import decode_images
from input_gen.records.padding import MOST_ROOM_WHEN_EMPTY, group_rows, pad_flat, repeat
from input_gen.specs.feature_spec import FeatureSpec, default_value, is_image, stored_shape


def with_default(
    lists: tf.RaggedTensor, sizes: tf.RaggedTensor | None, absent: tf.Tensor, spec: FeatureSpec
) -> tuple[tf.RaggedTensor, tf.RaggedTensor | None]:
    """Puts the stored form of the default into the `absent` rows of the lists and their shapes."""
    lossless = spec.replace(data_format="png") if is_image(spec) else spec
    values, shape = stored_values(
        default_value(spec), lossless.replace(max_shape=None, truncate=False)
    )
    rows = tf.where(absent, lists.nrows(), tf.range(lists.nrows()))

    def fill(ragged: tf.RaggedTensor, row: list | tuple) -> tf.RaggedTensor:
        splits = tf.concat([ragged.row_splits, ragged.row_splits[-1:] + len(row)], axis=0)
        flat = tf.concat([ragged.values, tf.constant(row, ragged.dtype, [len(row)])], axis=0)
        return tf.gather(tf.RaggedTensor.from_row_splits(flat, splits, validate=False), rows)

    return fill(lists, values), None if sizes is None else fill(sizes, shape)


def decode_lists(
    lists: tf.RaggedTensor,
    sizes: tf.RaggedTensor | None,
    spec: FeatureSpec,
    draws: tf.Tensor | None,
    *,
    convert_images: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the padded items and their shapes. An item is an example, or a sequence's step.

    Args:
        lists: Each item's stored values.
        sizes: Each item's stored shape, if the spec has a `shape_key`.
        spec: The feature's spec.
        draws: The random numbers for a `fit`, a row for each item.
        convert_images: Whether images may lose channels or depth to meet the spec.
    """
    lengths = lists.row_lengths()
    if is_image(spec):
        return _decode_image_lists(lists.values, lengths, spec, draws, convert_images)
    if spec.data_format == "raw":
        chunks = require(tf.equal(lengths, 1), lists.values, "raw bytes must be one value")
        size = tf.cast(tf.strings.length(chunks), tf.int64)
        lengths = require(tf.equal(size % spec.dtype.size, 0), size // spec.dtype.size, "odd size")
        values = from_bytes(tf.strings.reduce_join(chunks), spec.dtype)
    else:
        values = from_list(lists.values, spec.dtype)
    shapes = _shapes(lengths, sizes, spec)
    padded = pad_flat(values, shapes, spec)
    if spec.fit:
        padded = fitting.fit_padded(padded, shapes, spec, draws)
        shapes = fixed_shapes(padded, spec)
    return padded, shapes


def decode_fixed(values: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """The short way for numbers and strings of one shape, which the parser has already counted."""
    if spec.data_format != "raw":
        return from_list(values, spec.dtype)
    size = math.prod(filter(None, spec.shape)) * spec.dtype.size
    values = require(tf.equal(tf.strings.length(values), size), values, "wrong number of bytes")
    return tf.reshape(from_bytes(values, spec.dtype), [-1, *spec.shape])


def fixed_shapes(batch: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    shape = tf.constant(spec.shape, tf.int64, [len(spec.shape)])
    return tf.broadcast_to(shape, [tf.shape(batch)[0], len(spec.shape)])


def from_bytes(chunks: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype == tf.bool:
        return from_list(tf.io.decode_raw(chunks, tf.uint8), dtype)
    carrier = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)  # The op lacks these two.
    values = tf.io.decode_raw(chunks, carrier or dtype)
    return tf.bitcast(values, dtype) if carrier else values


def from_list(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Casts stored values, unless that would wrap one or overflow."""
    if values.dtype == dtype:
        return values
    result = tf.cast(values, dtype)
    if dtype == tf.float64:
        return result
    if dtype.is_floating:
        kept = tf.equal(tf.math.is_inf(tf.cast(result, tf.float32)), tf.math.is_inf(values))
    else:
        least, most = (0, 1) if dtype == tf.bool else (dtype.min, min(dtype.max, tf.int64.max))
        kept = (values >= int(least)) & (values <= int(most))
    return require(kept, result, f"a value does not fit {dtype.name}")


def _shapes(lengths: tf.Tensor, sizes: tf.RaggedTensor | None, spec: FeatureSpec) -> tf.Tensor:
    shape = stored_shape(spec)
    wanted = tf.constant([size or -1 for size in shape], tf.int64, [len(shape)])
    if sizes is None:
        varying = lengths // math.prod(filter(None, shape))
        shapes = tf.where(wanted < 0, varying[:, None], wanted)
    else:
        flat = require(tf.equal(sizes.row_lengths(), len(shape)), sizes.values, "wrong rank")
        shapes = tf.reshape(flat, [tf.size(lengths), len(shape)])
        # The bound keeps a huge size, or a product that overflows, from being allocated.
        room = tf.reduce_prod(tf.cast(tf.maximum(shapes, 1), tf.float64), axis=1, keepdims=True)
        most = tf.cast(tf.maximum(lengths, MOST_ROOM_WHEN_EMPTY), tf.float64)[:, None]
        is_sane = (shapes >= 0) & (room <= most) & (tf.equal(shapes, wanted) | (wanted < 0))
        shapes = require(is_sane, shapes, "a stored shape does not fit the spec")
    return require(tf.equal(tf.reduce_prod(shapes, axis=1), lengths), shapes, "wrong length")


def _decode_image_lists(
    encoded: tf.Tensor,
    lengths: tf.Tensor,
    spec: FeatureSpec,
    draws: tf.Tensor | None,
    convert: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    is_list = len(spec.shape) == 4
    wanted = spec.shape[0] if is_list else 1
    if wanted:
        encoded = require(tf.equal(lengths, wanted), encoded, "wrong number of images")
    if not is_list:
        return decode_images(encoded, spec, draws, convert=convert)
    draws = None if draws is None else repeat(draws, lengths)
    images, shapes = decode_images(encoded, spec, draws, convert=convert)
    if wanted:  # Also right for no items at all, where grouping would give the axis no length.
        grouped = tf.reshape(
            images, tf.concat([[tf.size(lengths), wanted], tf.shape(images)[1:]], 0)
        )
        return tf.ensure_shape(grouped, [None, *spec.shape]), group_rows(
            images, shapes, lengths, spec
        )[1]
    return group_rows(images, shapes, lengths, spec)
