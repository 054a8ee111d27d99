"""Helpers for datasets whose elements are blocks: dicts of tensors with a row for each example."""

from typing import Any

import tensorflow as tf

Block = dict[str, Any]

ID = "id"
"""The column that says where each row came from: its part, then its index in that part."""
INDEX_BITS = 40
RECORD = "record"
"""The column of serialized records."""


def first_id(part: Any) -> Any:
    return part * 2**INDEX_BITS


def split_id(row_id: Any) -> tuple[Any, Any]:
    return row_id // 2**INDEX_BITS, row_id % 2**INDEX_BITS


def row_count(rows: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(rows)[0], out_type=tf.int64)[0]


def gather_rows(rows: Any, indices: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda column: tf.gather(column, indices), rows)


def without_empty(blocks: tf.data.Dataset) -> tf.data.Dataset:
    return blocks.filter(lambda block: row_count(block) > 0)


def slice_rows(blocks: tf.data.Dataset, start: Any, stop: Any = tf.int64.max) -> tf.data.Dataset:
    """The rows from `start` up to `stop`, counted across the blocks."""
    start, stop = (tf.convert_to_tensor(each, tf.int64) for each in (start, stop))

    def cut(seen: tf.Tensor, block: Block) -> tuple[tf.Tensor, tuple[tf.Tensor, Block]]:
        size = row_count(block)
        low, high = (tf.clip_by_value(each - seen, 0, size) for each in (start, stop))
        return seen + size, (seen, tf.nest.map_structure(lambda column: column[low:high], block))

    pieces = blocks.scan(tf.constant(0, tf.int64), cut).take_while(lambda seen, _: seen < stop)
    return without_empty(pieces.map(lambda _, block: block))


def first_of(*choices: tf.data.Dataset) -> tf.data.Dataset:
    """The first element of the first dataset that has one. Later ones are never started.

    With `ignore_errors` on the earlier choices, this is the `try` and `except` that graphs lack.
    """
    chain = choices[-1]
    for choice in reversed(choices[:-1]):
        chain = choice.concatenate(chain)
    return chain.take(1)
