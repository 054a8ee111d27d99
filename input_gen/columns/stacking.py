"""Loops over the images of a batch inside the graph, and joins the results."""

from __future__ import annotations

import math
from collections.abc import Callable

from input_gen.base.lazy import tf
from input_gen.base.machine import cores
from input_gen.columns.fitting import DecodeOptions
from input_gen.runtime.buffers import unfilled_batch

ImageAt = Callable[["tf.Tensor"], "tf.Tensor"]

_SMALL_IMAGE_VALUES = 64 * 64 * 3


def is_small(item: tf.TensorSpec) -> bool:
    return math.prod(item.shape) <= _SMALL_IMAGE_VALUES


def stack_each(
    image_at: ImageAt, count: tf.Tensor, item: tf.TensorSpec, options: DecodeOptions
) -> tf.Tensor:
    if is_small(item) or not options.in_python:
        return tf.map_fn(
            lambda row: tf.ensure_shape(image_at(row), item.shape),
            tf.range(count),
            fn_output_signature=item,
            parallel_iterations=cores(),
        )
    return _written_in_place(image_at, count, item)


def _written_in_place(image_at: ImageAt, count: tf.Tensor, item: tf.TensorSpec) -> tf.Tensor:
    shape, dtype = item.shape, item.dtype
    # The op copies narrow values one by one, so they are bundled into wide ones.
    bundled = tf.int32.size // dtype.size if shape.num_elements() % tf.int32.size == 0 else 1

    def as_rows(images: tf.Tensor) -> tf.Tensor:
        if bundled < 2:
            return tf.reshape(images, [-1, shape.num_elements()])
        bundles = tf.reshape(images, [-1, shape.num_elements() // bundled, bundled])
        return tf.bitcast(bundles, tf.int32)

    def write(row: tf.Tensor, batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = as_rows(tf.ensure_shape(image_at(row), shape))
        return row + 1, tf.raw_ops.InplaceUpdate(x=batch, i=[row], v=image)

    start = (0, as_rows(unfilled_batch(count, item).batch))
    _, batch = tf.while_loop(lambda n, _: n < count, write, start, parallel_iterations=cores())
    return tf.reshape(tf.bitcast(batch, dtype), [-1, *shape])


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
