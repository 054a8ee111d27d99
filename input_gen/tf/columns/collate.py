"""Turns decoded columns into batches: padded, sparse or ragged, as their specs say."""

from __future__ import annotations

from typing import Any

from input_gen.engine.columns.padding import TOO_MUCH_PADDING, is_mostly_padding, value_bytes
from input_gen.engine.columns.varying import Varying
from input_gen.lazy import tf
from input_gen.specs.feature_spec import (
    DENSE,
    SPARSE,
    FeatureSpec,
    example_shape,
    filler,
    kept_parts,
    padded_shape,
)
from input_gen.specs.schema import SHAPE, Columns, Specs, decoded_beside
from input_gen.tf.columns.layouts import row_count
from input_gen.tf.columns.varying import (
    Column,
    example_shapes,
    from_ragged,
    offsets_at,
    repeat,
    same_shapes,
)
from input_gen.tf.graphs import require


def collate(columns: Columns, specs: Specs) -> Columns:
    """The batch of these specs. A column that is collated already stays as it is."""
    batch = {}
    for key, spec in specs.items():
        column = columns[key]
        batch[key] = _laid_out(column, spec) if isinstance(column, Varying) else column
        batch |= {key + suffix: columns[key + suffix] for suffix in decoded_beside(spec)}
        if not spec.keep_shape:
            continue
        if key + SHAPE in columns:
            batch[key + SHAPE] = columns[key + SHAPE]
        elif isinstance(column, Varying):
            batch[key + SHAPE] = tf.minimum(example_shapes(column, spec), _limits(spec))
        else:
            batch[key + SHAPE] = same_shapes(column, spec.shape)
    return batch


def uncollated(batch: Any, shapes: tf.Tensor | None, like: Column) -> Column:
    """A batch as a column of the same build as another. Without `shapes`, none of it is padding.

    A batch that is sparse or ragged, or that has `shapes`, may vary only in its first axis.
    """
    if not isinstance(like, Varying):
        return batch
    if isinstance(batch, tf.SparseTensor):
        batch = tf.RaggedTensor.from_sparse(batch)
    elif isinstance(batch, tf.Tensor) and shapes is not None:
        batch = tf.RaggedTensor.from_tensor(batch, shapes[:, 0])
    if isinstance(batch, tf.RaggedTensor):
        return from_ragged(batch)
    sizes = tf.shape(batch, tf.int64)
    depth = len(like.groups)
    counts = tf.math.cumprod(sizes)
    groups = tuple(tf.fill(counts[at : at + 1], sizes[at + 1]) for at in range(depth))
    inner = tf.tile(sizes[None, depth + 1 :], [counts[depth], 1])
    return Varying(tf.reshape(batch, [-1]), inner, groups)


def within_limits(column: Varying, spec: FeatureSpec) -> Varying:
    """The column, unless an example is beyond a `max_shape` that may not cut it."""
    if spec.truncate or not spec.max_shape:
        return column
    fits = example_shapes(column, spec) <= _limits(spec)
    return require(
        fits,
        column,
        f"feature {spec.name!r} is beyond its max_shape {spec.max_shape}. Raise that, or set "
        "truncate=True.",
    )


def with_modest_padding(columns: Columns, specs: Specs, batch_size: int | None = None) -> Columns:
    """The columns, unless padding them would exhaust the memory. By default they are one batch."""
    return columns | {
        key: _modest(columns[key], spec, batch_size or tf.int32.max)
        for key, spec in specs.items()
        if isinstance(columns[key], Varying) and spec.layout == DENSE and None in padded_shape(spec)
    }


def require_modest_padding(sizes: tf.Tensor, rows: Any, real: Any, spec: FeatureSpec) -> tf.Tensor:
    """`sizes`, unless padding `real` values to `rows` of that shape would exhaust the memory."""
    is_modest = ~_is_mostly_padding(sizes, rows, real, spec)
    return require(is_modest, sizes, *_too_large(spec, sizes))


def _modest(column: Varying, spec: FeatureSpec, batch_size: int) -> Varying:
    shapes = tf.minimum(example_shapes(column, spec), _limits(spec))
    count = row_count(shapes)
    size = tf.constant(batch_size, tf.int64)
    edges = tf.concat([tf.range(0, count, size), [count]], axis=0)
    largest = tf.math.unsorted_segment_max(shapes, tf.range(count) // size, tf.size(edges) - 1)
    values = offsets_at(column, edges)[-1]
    too_much = _is_mostly_padding(largest, edges[1:] - edges[:-1], values[1:] - values[:-1], spec)
    shape = tf.reshape(tf.gather(largest, tf.where(too_much)[:1]), [-1])
    return require(~too_much, column, *_too_large(spec, shape))


def _too_large(spec: FeatureSpec, shape: tf.Tensor) -> tuple[Any, ...]:
    sizes = tf.strings.reduce_join(tf.as_string(shape), separator=", ")
    return f"feature {spec.name} reaches the shape (", sizes, f"). {TOO_MUCH_PADDING}"


def _is_mostly_padding(shape: tf.Tensor, rows: Any, real: Any, spec: FeatureSpec) -> tf.Tensor:
    padded = _room(shape) * tf.cast(rows, tf.float64)
    return is_mostly_padding(padded, tf.cast(real, tf.float64), value_bytes(spec))


def _room(shapes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(tf.cast(tf.maximum(shapes, 1), tf.float64), axis=-1)


def _limits(spec: FeatureSpec) -> tf.Tensor:
    return tf.constant([size or tf.int64.max for size in padded_shape(spec)], tf.int64)


def _laid_out(column: Varying, spec: FeatureSpec) -> Any:
    if spec.layout == DENSE:
        return _padded(column, spec)
    ragged = as_ragged(column, spec, keeps_fixed_axes=spec.layout != SPARSE)
    if spec.truncate:
        ragged = ragged[(slice(None), *kept_parts(spec)[: ragged.ragged_rank])]
    if spec.layout != SPARSE:
        return ragged
    sparse = ragged.to_sparse()
    if any(padded_shape(spec)):
        wanted = tf.constant([0, *(size or 0 for size in padded_shape(spec))], tf.int64)
        sparse = tf.SparseTensor(
            sparse.indices, sparse.values, tf.maximum(sparse.dense_shape, wanted)
        )
    sparse.set_shape([None, *padded_shape(spec)])
    return sparse


def _padded(column: Varying, spec: FeatureSpec) -> tf.Tensor:
    wanted = padded_shape(spec)
    largest = [tf.reduce_max(lengths) for lengths in column.groups]
    largest += tf.unstack(tf.reduce_max(column.shapes, axis=0))
    sizes = [size or tf.maximum(found, 0) for size, found in zip(wanted, largest, strict=True)]
    ragged = as_ragged(column, spec, keeps_fixed_axes=False)
    if spec.truncate == "start":
        ragged = ragged[(slice(None), *kept_parts(spec)[: ragged.ragged_rank])]
    batch = ragged.to_tensor(filler(spec), shape=[row_count(column.leaves), *sizes])
    batch.set_shape([None, *wanted])
    return batch


def as_ragged(
    column: Varying, spec: FeatureSpec, *, keeps_fixed_axes: bool = True
) -> tf.RaggedTensor:
    shape = example_shape(spec)
    # Fixed axes at the end move as whole rows, and need no lengths of their own.
    depth = len(shape) - shape[::-1].index(None)
    lengths = list(column.groups)
    repeats = None
    for sizes in tf.unstack(column.shapes, axis=1)[: depth - len(column.groups)]:
        lengths.append(sizes if repeats is None else repeat(sizes, repeats))
        repeats = sizes if repeats is None else repeats * sizes
    result = tf.reshape(column.values, [-1, *shape[depth:]])
    for size, own in reversed(list(zip(shape, lengths, strict=False))):
        if size and keeps_fixed_axes:
            result = tf.RaggedTensor.from_uniform_row_length(
                result, tf.constant(size, tf.int64), row_count(own), validate=False
            )
        else:
            result = tf.RaggedTensor.from_row_lengths(result, own, validate=False)
    return result
