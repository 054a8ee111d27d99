"""Lays examples of different shapes side by side in one padded tensor."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from input_gen.records.graphs import require
from input_gen.specs.feature_spec import FeatureSpec, Shape, filler, stored_shape

MOST_ROOM_WHEN_EMPTY = 2**20
"""The most that the other sizes in a stored shape may multiply to, when one of them is 0."""
TOO_MUCH_PADDING = (
    "Padding the batch to that would take over 1 GiB, more than 99% of it padding, which is the "
    "limit. Set max_shape and truncate=True, or lower batch_size."
)

_MOST_BYTES, _MOST_GROWTH = 2**30, 100
_STRING_BYTES, _LEAST_VALUE_BYTES = 24, 4  # Padding also makes indexes, which are wider than bytes.


def is_mostly_padding(padded: Any, real: Any, spec: FeatureSpec) -> Any:
    """Whether so many values, of which so many are real, are too many. It takes tensors too."""
    size = _STRING_BYTES if spec.dtype == tf.string else max(spec.dtype.size, _LEAST_VALUE_BYTES)
    return (padded * size > _MOST_BYTES) & (padded > real * _MOST_GROWTH)


def require_modest_padding(
    sizes: tf.Tensor, rows: tf.Tensor, real: tf.Tensor, spec: FeatureSpec
) -> tf.Tensor:
    """`sizes`, unless padding `real` values to `rows` of that shape would exhaust the memory."""
    room = tf.reduce_prod(tf.cast(tf.maximum(sizes, 1), tf.float64)) * tf.cast(rows, tf.float64)
    is_modest = ~is_mostly_padding(room, tf.cast(real, tf.float64), spec)
    shape = tf.strings.reduce_join(tf.as_string(sizes), separator=", ")
    return require(
        is_modest,
        sizes,
        f"feature {spec.name} reaches the shape (",
        shape,
        f"). {TOO_MUCH_PADDING}",
    )


def pad_flat(values: tf.Tensor, shapes: tf.Tensor, spec: FeatureSpec) -> tf.Tensor:
    """Pads examples whose values lie end to end.

    Args:
        values: All values, in row-major order.
        shapes: `[examples, axes]`, each example's own shape.
        spec: A spec whose last axes are those.
    """
    shape = stored_shape(spec)[len(spec.shape) - shapes.shape[1] :]
    count = tf.shape(shapes, out_type=tf.int64)[0]
    if None not in shape:
        return tf.reshape(values, [count, *shape])
    largest = tf.maximum(tf.reduce_max(shapes, axis=0), 0)
    if spec.max_shape and not spec.fit:  # `limit` would cut it, but only once it was allocated.
        largest = tf.minimum(largest, _as_limits(spec.max_shape[-len(shape) :]))
    largest = require_modest_padding(largest, count, tf.size(values, tf.int64), spec)
    with tf.control_dependencies([largest]):
        shapes = tf.identity(shapes)
    # Fixed axes at the end move as whole rows, and need no lengths of their own.
    depth = len(shape) - shape[::-1].index(None)
    rows = tf.reshape(values, [-1, *shape[depth:]])
    lengths, repeats = [], tf.ones([count], tf.int64)
    for axis in range(depth):
        lengths.append(repeat(shapes[:, axis], repeats) if axis else shapes[:, 0])
        repeats *= shapes[:, axis]
    sizes = [largest[axis] if size is None else size for axis, size in enumerate(shape)]
    ragged = tf.RaggedTensor.from_nested_row_lengths(rows, lengths, validate=False)
    return tf.ensure_shape(ragged.to_tensor(filler(spec), shape=[count, *sizes]), [None, *shape])


def group_rows(
    items: tf.Tensor, shapes: tf.Tensor, lengths: tf.Tensor, spec: FeatureSpec
) -> tuple[tf.Tensor, tf.Tensor]:
    """Groups padded items, `lengths` at a time, under a new axis. Returns their shapes too."""
    groups = tf.RaggedTensor.from_row_lengths(items, lengths, validate=False)
    largest = tf.math.unsorted_segment_max(shapes, groups.value_rowids(), tf.size(lengths))
    fixed = [size or 0 for size in items.shape[1:]]
    largest = tf.maximum(largest, tf.constant(fixed, tf.int64))
    sizes = tf.shape(items, out_type=tf.int64)[1:]
    length = tf.maximum(tf.reduce_max(lengths), 0)
    if spec.max_shape and (most := spec.max_shape[-items.shape.rank]):
        length = tf.minimum(length, most)
    rows, real = groups.nrows(), tf.size(items, tf.int64)
    sizes = require_modest_padding(tf.concat([[length], sizes], 0), rows, real, spec)
    padded = groups.to_tensor(filler(spec), shape=tf.concat([[rows], sizes], 0))
    padded = tf.ensure_shape(padded, [None, None, *items.shape[1:]])
    return padded, tf.concat([lengths[:, None], largest], axis=1)


def limit(
    batch: tf.Tensor, shapes: tf.Tensor, max_shape: Shape, truncate: bool, fill: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Pads, or cuts, a batch to `max_shape`."""
    limits = _as_limits(max_shape)
    if not truncate:
        batch = require(shapes <= limits, batch, "an example is beyond its max_shape")
    batch = batch[(slice(None), *(slice(size) for size in max_shape))]
    found = tf.shape(batch)
    sizes = [found[axis] if size is None else size for axis, size in enumerate((None, *max_shape))]
    return tf.ensure_shape(pad_to(batch, sizes, fill), [None, *max_shape]), tf.minimum(
        shapes, limits
    )


def _as_limits(max_shape: Shape) -> tf.Tensor:
    return tf.constant([size or tf.int64.max for size in max_shape], tf.int64)


def pad_to(tensor: tf.Tensor, sizes: Sequence[int | tf.Tensor], fill: tf.Tensor) -> tf.Tensor:
    extra = tf.convert_to_tensor(sizes, tf.int32) - tf.shape(tensor)
    paddings = tf.stack([tf.zeros_like(extra), extra], axis=1)
    return tf.raw_ops.PadV2(input=tensor, paddings=paddings, constant_values=fill)


def repeat(values: tf.Tensor, repeats: tf.Tensor) -> tf.Tensor:
    """Like `tf.repeat` on the first axis, in two ops and linear memory."""
    ends = tf.cumsum(repeats)
    return tf.gather(values, tf.searchsorted(ends, tf.range(tf.reduce_sum(repeats)), side="right"))
