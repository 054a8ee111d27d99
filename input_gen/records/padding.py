"""Lays examples of different shapes side by side in one padded tensor."""

from collections.abc import Sequence

import tensorflow as tf

from input_gen.records.graphs import require
from input_gen.specs.feature_spec import Shape


def pad_flat(values: tf.Tensor, shapes: tf.Tensor, shape: Shape, fill: tf.Tensor) -> tf.Tensor:
    """Pads examples whose values lie end to end.

    Args:
        values: All values, in row-major order.
        shapes: `[examples, axes]`, each example's own shape.
        shape: What is known of those shapes.
        fill: The scalar to pad with.
    """
    count = tf.shape(shapes, out_type=tf.int64)[0]
    if None not in shape:
        return tf.reshape(values, [count, *shape])
    # Fixed axes at the end move as whole rows, and need no lengths of their own.
    depth = len(shape) - shape[::-1].index(None)
    rows = tf.reshape(values, [-1, *shape[depth:]])
    lengths, repeats = [], tf.ones([count], tf.int64)
    for axis in range(depth):
        lengths.append(repeat(shapes[:, axis], repeats) if axis else shapes[:, 0])
        repeats *= shapes[:, axis]
    largest = tf.maximum(tf.reduce_max(shapes, axis=0), 0)
    sizes = [largest[axis] if size is None else size for axis, size in enumerate(shape)]
    ragged = tf.RaggedTensor.from_nested_row_lengths(rows, lengths, validate=False)
    return tf.ensure_shape(ragged.to_tensor(fill, shape=[count, *sizes]), [None, *shape])


def group_rows(
    items: tf.Tensor, shapes: tf.Tensor, lengths: tf.Tensor, fill: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Groups padded items, `lengths` at a time, under a new axis. Returns their shapes too."""
    groups = tf.RaggedTensor.from_row_lengths(items, lengths, validate=False)
    largest = tf.math.unsorted_segment_max(shapes, groups.value_rowids(), tf.size(lengths))
    fixed = [size or 0 for size in items.shape[1:]]
    largest = tf.maximum(largest, tf.constant(fixed, tf.int64))
    padded = tf.ensure_shape(groups.to_tensor(fill), [None, None, *items.shape[1:]])
    return padded, tf.concat([lengths[:, None], largest], axis=1)


def limit(
    batch: tf.Tensor, shapes: tf.Tensor, max_shape: Shape, truncate: bool, fill: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Pads, or cuts, a batch to `max_shape`."""
    limits = tf.constant([size or tf.int64.max for size in max_shape], tf.int64)
    if not truncate:
        batch = require(shapes <= limits, batch, "an example is beyond its max_shape")
    batch = batch[(slice(None), *(slice(size) for size in max_shape))]
    found = tf.shape(batch)
    sizes = [found[axis] if size is None else size for axis, size in enumerate((None, *max_shape))]
    return tf.ensure_shape(pad_to(batch, sizes, fill), [None, *max_shape]), tf.minimum(
        shapes, limits
    )


def pad_to(tensor: tf.Tensor, sizes: Sequence[int | tf.Tensor], fill: tf.Tensor) -> tf.Tensor:
    extra = tf.convert_to_tensor(sizes, tf.int32) - tf.shape(tensor)
    paddings = tf.stack([tf.zeros_like(extra), extra], axis=1)
    return tf.raw_ops.PadV2(input=tensor, paddings=paddings, constant_values=fill)


def repeat(values: tf.Tensor, repeats: tf.Tensor) -> tf.Tensor:
    """Like `tf.repeat` on the first axis, in two ops and linear memory."""
    ends = tf.cumsum(repeats)
    return tf.gather(values, tf.searchsorted(ends, tf.range(tf.reduce_sum(repeats)), side="right"))
