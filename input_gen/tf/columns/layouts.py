"""What can be done alike to the rows of dense, sparse and ragged batches."""

from __future__ import annotations

from typing import Any

from input_gen.engine.columns.unbatching import parts_of
from input_gen.lazy import tf


def row_count(batch: Any) -> tf.Tensor:
    """The rows of a tensor, or of the first in a structure."""
    first = tf.nest.flatten(batch)[0]
    if isinstance(first, tf.RaggedTensor):
        return first.nrows(tf.int64)
    return tf.shape(first, out_type=tf.int64)[0]


def stated_rows(batch: Any) -> int | None:
    """The first axis of its static shape, as a plain number also under `disable_v2_behavior`."""
    return tf.compat.dimension_value(batch.shape[0])


def gather_rows(batch: Any, rows: tf.Tensor) -> Any:
    def gather(tensor: Any) -> Any:
        return (_gather_sparse if isinstance(tensor, tf.SparseTensor) else tf.gather)(tensor, rows)

    return tf.nest.map_structure(gather, batch)


def with_row_count(batch: Any, rows: int) -> Any:
    """The same batch, whose static shapes say how many rows it has."""

    def stated(tensor: Any) -> Any:
        if not isinstance(tensor, tf.RaggedTensor):
            shape = [rows, *tensor.shape[1:]] if tensor.shape.rank else tensor.shape
            tensor.set_shape(shape)
            return tensor
        size = tensor.uniform_row_length
        if size is not None:
            return tf.RaggedTensor.from_uniform_row_length(
                tensor.values, size, rows, validate=False
            )
        splits = tf.ensure_shape(tensor.row_splits, [rows + 1])
        return tf.RaggedTensor.from_row_splits(tensor.values, splits, validate=False)

    return tf.nest.map_structure(stated, batch)


def blank(spec: tf.TypeSpec, rows: int) -> Any:
    """A batch of this spec that holds zeros, or no values. Dense axes that vary have one item."""
    inner = spec.shape[1:].as_list()
    if isinstance(spec, tf.TensorSpec):
        sizes = [rows, *(min(rows, 1) if size is None else size for size in inner)]
        return tf.raw_ops.PlaceholderWithDefault(
            input=tf.zeros(sizes, spec.dtype), shape=spec.shape
        )
    sizes = [rows, *(size or 0 for size in inner)]
    if isinstance(spec, tf.SparseTensorSpec):
        parts = [tf.zeros([0, len(sizes)], tf.int64), tf.zeros([0], spec.dtype)]
        parts.append(
            tf.raw_ops.PlaceholderWithDefault(
                input=tf.constant(sizes, tf.int64), shape=[len(sizes)]
            )
        )
    else:
        empty = tf.RaggedTensor.from_tensor(
            tf.zeros(sizes, spec.dtype),
            ragged_rank=spec.ragged_rank,
            row_splits_dtype=spec.row_splits_dtype,
        )
        wanted = tf.nest.flatten(spec, expand_composites=True)
        parts = [
            tf.raw_ops.PlaceholderWithDefault(input=part, shape=own.shape)
            for part, own in zip(parts_of(empty).values(), wanted, strict=True)
        ]
    return tf.nest.pack_sequence_as(spec, parts, expand_composites=True)


def _gather_sparse(batch: tf.SparseTensor, rows: tf.Tensor) -> tf.SparseTensor:
    ordered = tf.sparse.reorder(batch)
    rows = tf.cast(rows, tf.int64)
    starts, stops = (
        tf.searchsorted(ordered.indices[:, 0], rows, side, tf.int64) for side in ("left", "right")
    )
    entries = tf.ragged.range(starts, stops)
    inner = tf.gather(ordered.indices[:, 1:], entries.values)
    result = tf.SparseTensor(
        tf.concat([entries.value_rowids()[:, None], inner], axis=1),
        tf.gather(ordered.values, entries.values),
        tf.concat([[row_count(rows)], batch.dense_shape[1:]], axis=0),
    )
    result.set_shape(batch.shape.rank and [None, *batch.shape[1:]])
    return result
