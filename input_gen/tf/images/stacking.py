"""Loops over the images of a batch inside the graph, and joins the results."""

from __future__ import annotations

import math
from collections.abc import Callable

from input_gen.engine.machine import cores
from input_gen.lazy import tf

ImageAt = Callable[["tf.Tensor"], "tf.Tensor"]

_SMALL_IMAGE_VALUES = 64 * 64 * 3


def is_small(item: tf.TensorSpec) -> bool:
    return math.prod(item.shape) <= _SMALL_IMAGE_VALUES


def stack_each(image_at: ImageAt, count: tf.Tensor, item: tf.TensorSpec) -> tf.Tensor:
    return tf.map_fn(
        lambda row: tf.ensure_shape(image_at(row), item.shape),
        tf.range(count),
        fn_output_signature=item,
        parallel_iterations=cores(),
    )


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
