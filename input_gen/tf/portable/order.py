"""The order without Python, for a TPU's hosts and the data service. It cannot seek.

An epoch shuffles the files and takes them a group at a time. A group's files are read side by
side, and the rows are shuffled in windows. Nothing carries over between groups, so the workers of a
data service can divide them, and a resumed run reads past only the rows before it in its own.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from input_gen.engine.rows import EPOCH, ID
from input_gen.engine.source import Source
from input_gen.lazy import tf
from input_gen.order.options import Order
from input_gen.order.sizes import window_examples
from input_gen.tf.columns.blocks import Block, slice_rows
from input_gen.tf.columns.layouts import gather_rows, row_count
from input_gen.tf.seeds import seed_at, shuffled

ReadUnit = Callable[["tf.Tensor"], "tf.data.Dataset"]
"""From a unit's number to its blocks."""

_BLOCK_EXAMPLES = 1024
_BLOCK_BYTES = 2**20
_LEAST_BLOCK_EXAMPLES = 16
_PARTS_SIDE_BY_SIDE = 32
_PARTS_FOR_EACH_WORKER = 8  # Fewer, so that a small set still has groups for several workers.
_WINDOWS_IN_A_GROUP = 4  # Small parts make larger groups, as a group's last window is partial.
_BLOCKS_BUFFERED_BY_TF = 6  # For each part being read: two of its own, four of parts to come.
_BYTES_BUFFERED = 2**28


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Sizes:
    window: int
    block: int
    side_by_side: int
    groups: int


def ordered_blocks(
    source: Source,
    make_reader: Callable[[int], ReadUnit],
    order: Order,
    counts: np.ndarray | None,
    start: int,
) -> tf.data.Dataset:
    """The blocks of a host's share from its row `start` on. `make_reader` takes their size."""
    files = len(source.units.weights)
    sizes = _choose_sizes(source, max(files, 1), order)
    read = make_reader(sizes.block)

    def slice_order(epoch: tf.Tensor | int) -> tf.Tensor:
        positions = tf.range(files, dtype=tf.int64)
        seed = seed_at(order.host_seed("parts"), epoch)
        if order.shuffle:
            return shuffled(positions, seed)
        return positions

    def group_start(group: tf.Tensor) -> tf.Tensor:
        return group * files // sizes.groups

    def read_group(number: tf.Tensor) -> tf.data.Dataset:
        epoch = number // sizes.groups
        group = number % sizes.groups
        positions = slice_order(epoch)[group_start(group) : group_start(group + 1)]
        blocks = tf.data.Dataset.from_tensor_slices(positions).interleave(
            read, sizes.side_by_side, num_parallel_calls=sizes.side_by_side
        )

        def shuffle(index: tf.Tensor, window: Block) -> Block:
            seed = seed_at(order.host_seed("windows"), number, index)
            return dict(gather_rows(window, shuffled(tf.range(row_count(window)), seed)))

        return marked(blocks.rebatch(sizes.window).enumerate().map(shuffle), number)

    def marked(blocks: tf.data.Dataset, group: tf.Tensor) -> tf.data.Dataset:
        def mark(block: Block) -> Block:
            return {**block, EPOCH: tf.zeros_like(block[ID]) + group // sizes.groups}

        return blocks.map(mark)

    first = 0
    skip = start
    if counts is not None and counts.any():
        epoch, row = divmod(start, int(counts.sum()))
        ordered = tf.gather(tf.constant(counts, tf.int64), slice_order(epoch))
        groups = tf.range(sizes.groups, dtype=tf.int64)
        starts = tf.gather(tf.cumsum(ordered, exclusive=True), group_start(groups))
        group = tf.reduce_sum(tf.cast(starts <= row, tf.int64)) - 1
        first = epoch * sizes.groups + group
        skip = row - starts[group]

    stop = order.epochs * sizes.groups if order.epochs else tf.int64.max
    numbers = tf.data.Dataset.range(first, stop if files else 0)
    if order.shuffle:
        blocks = numbers.flat_map(read_group)
    else:  # This opens the next files ahead of time, which hides the wait on slow storage.
        blocks = numbers.interleave(
            lambda n: marked(read(n % sizes.groups), n), 1, num_parallel_calls=1
        )
    # Each remote worker would skip rows of its own, so they start with the whole group.
    if start and not order.is_on_service:
        return slice_rows(blocks, skip)
    return blocks


def _choose_sizes(source: Source, slices: int, order: Order) -> _Sizes:
    size = source.size.example_bytes
    block = max(min(_BLOCK_EXAMPLES, _BLOCK_BYTES // size), 1)
    if not order.shuffle:
        return _Sizes(window=block, block=block, side_by_side=1, groups=slices)
    window = order.window or window_examples(size, 0)
    affordable = _BYTES_BUFFERED // (_BLOCKS_BUFFERED_BY_TF * block * size)
    most = _PARTS_FOR_EACH_WORKER if order.is_on_service else _PARTS_SIDE_BY_SIDE
    width = max(min(most, affordable), 2)
    part_size = (source.size.examples or 1) / slices
    groups = math.ceil(slices / max(width, _WINDOWS_IN_A_GROUP * window / part_size))
    width = min(width, math.ceil(slices / groups))
    block = min(block, max(window // width, _LEAST_BLOCK_EXAMPLES))
    return _Sizes(window=window, block=block, side_by_side=width, groups=groups)
