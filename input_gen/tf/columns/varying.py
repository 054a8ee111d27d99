"""What is done to a `Varying` of tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from input_gen.engine.columns.varying import Varying
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec, example_shape

Column: TypeAlias = "tf.Tensor | Varying"


def offsets_at(column: Varying, rows: tf.Tensor) -> list[tf.Tensor]:
    """For each of the `leaves`, where these examples begin."""
    offsets = [rows]
    for sizes in _sizes(column):
        offsets.append(tf.gather(_offsets(sizes), offsets[-1]))
    return offsets


def grouped(items: Column, lengths: tf.Tensor) -> Varying:
    """The items under a new first axis, `lengths` at a time."""
    if isinstance(items, Varying):
        return items._replace(groups=(lengths, *items.groups))
    shapes = tf.concat([lengths[:, None], same_shapes(lengths, items.shape[1:].as_list())], axis=1)
    return Varying(tf.reshape(items, [-1]), shapes)


def lists_of(column: Varying) -> tf.RaggedTensor:
    """Each example's values, as one flat list."""
    rows = tf.range(tf.shape(column.leaves[0], tf.int64)[0] + 1)
    splits = offsets_at(column, rows)[-1]
    return tf.RaggedTensor.from_row_splits(column.values, splits, validate=False)


def from_ragged(batch: tf.RaggedTensor) -> Varying:
    *outer, innermost = batch.with_row_splits_dtype(tf.int64).nested_row_lengths()
    values, shapes, _ = grouped(batch.flat_values, innermost)
    return Varying(values, shapes, tuple(outer))


def same_shapes(rows: tf.Tensor, shape: Sequence[int | None]) -> tf.Tensor:
    """One shape for each of the rows. An axis that varies counts as 0."""
    sizes = tf.constant([size or 0 for size in shape], tf.int64, [len(shape)])
    return tf.broadcast_to(sizes, [tf.shape(rows)[0], len(shape)])


def example_shapes(column: Varying, spec: FeatureSpec) -> tf.Tensor:
    """`[examples, axes]`: the smallest shape that holds each."""
    shapes = column.shapes
    for lengths in reversed(column.groups):
        owners = repeat(tf.range(tf.size(lengths)), lengths)
        largest = tf.math.unsorted_segment_max(shapes, owners, tf.size(lengths))
        least = same_shapes(lengths, example_shape(spec)[-int(shapes.shape[1]) :])
        shapes = tf.concat([lengths[:, None], tf.maximum(largest, least)], axis=1)
    return shapes


def gather(column: Varying, rows: tf.Tensor) -> Varying:
    leaves = []
    rows = tf.cast(rows, tf.int64)
    for leaf, sizes in zip(column.leaves, _sizes(column), strict=False):
        leaves.append(tf.gather(leaf, rows))
        starts = tf.gather(_offsets(sizes), rows)
        rows = tf.ragged.range(starts, starts + tf.gather(sizes, rows)).values
    return Varying.from_leaves([*leaves, tf.gather(column.values, rows)])


def take(column: Column, rows: tf.Tensor) -> Column:
    if isinstance(column, Varying):
        return gather(column, rows)
    return tf.gather(column, rows)


def repeat(values: tf.Tensor, repeats: tf.Tensor) -> tf.Tensor:
    """Like `tf.repeat` on the first axis, in a few ops and linear memory."""
    ends = tf.cumsum(repeats)
    return tf.gather(values, tf.searchsorted(ends, tf.range(tf.reduce_sum(repeats)), side="right"))


def _sizes(column: Varying) -> list[tf.Tensor]:
    """For each leaf but the values, how many items of the next leaf each of its own stands for."""
    return [*column.groups, tf.reduce_prod(column.shapes, axis=1)]


def _offsets(sizes: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.zeros([1], tf.int64), tf.cumsum(sizes)], axis=0)
