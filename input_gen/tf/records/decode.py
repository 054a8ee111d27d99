"""Turns one feature's parsed value lists into a column, inside the graph.

The checks here only stop a bad batch. Where there is Python, `RecordParser` says what is wrong.
"""

from __future__ import annotations

import math

import numpy as np

from input_gen.engine.columns.varying import Varying
from input_gen.formats.records.example.encode import stored_values
from input_gen.formats.records.example.lists import MOST_ROOM_WHEN_EMPTY
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec, default_value, is_image, stored_shape
from input_gen.tf.columns.varying import Column, grouped
from input_gen.tf.graphs import require
from input_gen.tf.images import fitting
from input_gen.tf.images.decoding import decode_images
from input_gen.tf.images.fitting import Decoding
from input_gen.tf.images.headers import sizes_of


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
    lists: tf.RaggedTensor, sizes: tf.RaggedTensor | None, spec: FeatureSpec, how: Decoding
) -> Column:
    """A column with a row for each item. An item is an example, or a sequence's step.

    Args:
        lists: Each item's stored values.
        sizes: Each item's stored shape, if the spec has a `shape_key`.
    """
    lengths = lists.row_lengths()
    if is_image(spec):
        return _decode_image_lists(lists.values, lengths, spec, how)
    if spec.data_format == "raw":
        chunks = require(tf.equal(lengths, 1), lists.values, "raw bytes must be one value")
        size = tf.cast(tf.strings.length(chunks), tf.int64)
        lengths = require(tf.equal(size % spec.dtype.size, 0), size // spec.dtype.size, "odd size")
        values = from_bytes(tf.strings.reduce_join(chunks), spec.dtype)
    else:
        values = from_list(lists.values, spec.dtype)
    column = Varying(values, _shapes(lengths, sizes, spec))
    if spec.fit:
        return fitting.fit_pixels(column, spec, how)
    if None in spec.shape:
        return column
    with tf.control_dependencies([column.shapes]):
        return tf.reshape(values, [-1, *spec.shape])


def windows_of(
    lists: tf.RaggedTensor, sizes: tf.RaggedTensor | None, spec: FeatureSpec, how: Decoding
) -> tf.Tensor:
    """The window that a fit takes of each example's first image. Without an image, it is whole."""
    stored = (lists if sizes is None else sizes).merge_dims(1, -1)
    rows = tf.where(stored.row_lengths() > 0)
    firsts = tf.gather(stored.row_starts(), rows)
    if sizes is None:
        found = sizes_of(tf.gather(stored.values, firsts[:, 0]))
    else:
        found = tf.gather(stored.values, firsts + np.arange(2))
    draws = None if how.draws is None else tf.gather(how.draws, rows[:, 0])
    windows = fitting.as_shares(fitting.crop_boxes(found, spec, draws), found)
    return tf.tensor_scatter_nd_update(whole_windows(stored.nrows()), rows, windows)


def whole_windows(count: tf.Tensor) -> tf.Tensor:
    return tf.tile([[0.0, 0.0, 1.0, 1.0]], [count, 1])


def decode_fixed(values: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """The short way for numbers and strings of one shape, which the parser has already counted."""
    if spec.data_format != "raw":
        return from_list(values, spec.dtype)
    size = math.prod(filter(None, spec.shape)) * spec.dtype.size
    values = require(tf.equal(tf.strings.length(values), size), values, "wrong number of bytes")
    return tf.reshape(from_bytes(values, spec.dtype), [-1, *spec.shape])


def decode_single(lists: tf.RaggedTensor, spec: FeatureSpec) -> tf.Tensor:
    """The short way for one value or none, in a fifth of the ops that lists take."""
    starts = lists.row_starts()
    stops = lists.row_limits()
    values = require(stops - starts <= 1, from_list(lists.values, spec.dtype), "wrong length")
    default = tf.constant(default_value(spec)[None], spec.dtype)
    return tf.gather(tf.concat([default, values], axis=0), (stops - starts) * stops)


def from_bytes(chunks: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype == tf.bool:
        return from_list(tf.io.decode_raw(chunks, tf.uint8), dtype)
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)  # The op lacks these two.
    if signed:
        return tf.bitcast(tf.io.decode_raw(chunks, signed), dtype)
    return tf.io.decode_raw(chunks, dtype)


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
    if shape == (None,) and sizes is None:
        return lengths[:, None]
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
    encoded: tf.Tensor, lengths: tf.Tensor, spec: FeatureSpec, how: Decoding
) -> Column:
    is_list = len(spec.shape) == 4
    wanted = spec.shape[0] if is_list else 1
    if wanted:
        encoded = require(tf.equal(lengths, wanted), encoded, "wrong number of images")
    if not is_list:
        return decode_images(encoded, spec, how)
    images = decode_images(encoded, spec, how.for_items(lengths))
    if None in spec.shape:
        return grouped(images, lengths)
    return tf.reshape(images, [-1, *spec.shape])
