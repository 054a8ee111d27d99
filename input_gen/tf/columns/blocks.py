"""Blocks: dicts of dense tensors with a row for each example, as they are before decoding."""

from __future__ import annotations

from typing import Any

from input_gen.lazy import tf
from input_gen.tf.columns.layouts import row_count

Block = dict[str, Any]


def without_empty(blocks: tf.data.Dataset) -> tf.data.Dataset:
    return blocks.filter(lambda block: row_count(block) > 0)


def slice_rows(blocks: tf.data.Dataset, start: Any, stop: Any = 2**63 - 1) -> tf.data.Dataset:
    """The rows from `start` up to `stop`, counted across the blocks."""
    start, stop = (tf.convert_to_tensor(each, tf.int64) for each in (start, stop))

    def cut(seen: tf.Tensor, block: Block) -> tuple[tf.Tensor, tuple[tf.Tensor, Block]]:
        size = row_count(block)
        low, high = (tf.clip_by_value(each - seen, 0, size) for each in (start, stop))
        return seen + size, (seen, tf.nest.map_structure(lambda column: column[low:high], block))

    pieces = blocks.scan(tf.constant(0, tf.int64), cut).take_while(lambda seen, _: seen < stop)
    return without_empty(pieces.map(lambda _, block: block))


def stretch(tensor: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """`tensor[low[0]:high[0]]`, in one op."""
    result = tf.strided_slice(tensor, low, high, tf.ones([1], tf.int64))
    result.set_shape([None, *tensor.shape[1:]])
    return result
