"""The order of a host's examples, and the arithmetic that finds any position in it.

An epoch shuffles the parts and takes them a group at a time. A group's parts are read side by
side, and the rows are shuffled in windows. Nothing carries over between groups, so a resumed run
jumps to its group, and reads past only the rows before it in that one.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from input_gen.pipeline.seeds import derive, seed_at, shuffled
from input_gen.pipeline.shard import Shard
from input_gen.records.blocks import Block, gather_rows, row_count, slice_rows

ORDER_VERSION = 1
"""Goes up with any change that gives a seed another order, so that resumed runs are told."""

_WINDOW_EXAMPLES, _WINDOW_BYTES = 10_240, 256 * 10**6
_BLOCK_EXAMPLES, _BLOCK_BYTES = 1024, 2**20
_LEAST_BLOCK_EXAMPLES = 16
_PARTS_SIDE_BY_SIDE = 32
_PARTS_FOR_EACH_WORKER = 8
_WINDOWS_IN_A_GROUP = 4
_BLOCKS_BUFFERED_BY_TF = 6  # For each part being read: two of its own, four of parts to come.

ReadSlice = Callable[[tf.Tensor, tf.Tensor], tf.data.Dataset]
"""From a position in a host's share and an epoch, to that slice's blocks."""


@dataclasses.dataclass(frozen=True)
class Order:
    """What a stream of examples depends on, apart from the data.

    Attributes:
        epochs: How many passes there are, or `None` for no end.
        window: The shuffle window in examples, or `None` for the default.
        portable: Whether the graph should do without Python, as it may run on another machine.
        remote: Whether tf.data service workers divide the groups among themselves.
    """

    shard: Shard = dataclasses.field(default_factory=Shard)
    seed: int = 0
    shuffle: bool = False
    epochs: int | None = 1
    window: int | None = None
    portable: bool = False
    remote: bool = False

    def key(self, purpose: str) -> int:
        return derive(self.seed, purpose, self.shard.index, self.shard.count)


@dataclasses.dataclass(frozen=True)
class Parts:
    """What is known of a source's parts without reading them through.

    Attributes:
        weights: Their sizes, in any one unit.
        example_bytes: The typical size of a stored example.
        examples: About how many examples they hold together, if that can be told.
        in_parallel: Whether several may be read at the same time, on different threads.
        random_access: Whether rows are only numbers, so that all fit in one window.
        local: Whether any is on this machine alone, so that the graph will run here.
    """

    weights: Sequence[int]
    example_bytes: int
    examples: int | None
    in_parallel: bool = True
    random_access: bool = False
    local: bool = True


@dataclasses.dataclass(frozen=True)
class Layout:
    """The sizes of windows, blocks and groups. They never depend on the machine or the batch."""

    window: int
    block: int
    side_by_side: int
    groups: int
    slices: int

    @classmethod
    def choose(cls, parts: Parts, slices: int, order: Order) -> "Layout":
        block = max(min(_BLOCK_EXAMPLES, _BLOCK_BYTES // parts.example_bytes), 1)
        if not order.shuffle:
            return cls(block, block, 1, slices, slices)
        if parts.random_access:
            return cls(order.window or _WINDOW_BYTES // 8, _BLOCK_BYTES // 8, 1, 1, slices)
        window = order.window or max(min(_WINDOW_EXAMPLES, _WINDOW_BYTES // parts.example_bytes), 2)
        affordable = _WINDOW_BYTES // (_BLOCKS_BUFFERED_BY_TF * block * parts.example_bytes)
        most = _PARTS_FOR_EACH_WORKER if order.remote else _PARTS_SIDE_BY_SIDE
        width = max(min(most, affordable), 2)
        part_size = parts.examples / len(parts.weights) if parts.examples else window / width
        groups = math.ceil(slices / max(width, _WINDOWS_IN_A_GROUP * window / part_size))
        width = min(width, math.ceil(slices / groups))
        block = min(block, max(window // width, _LEAST_BLOCK_EXAMPLES))
        return cls(window, block, width, groups, slices)

    def group_start(self, group: tf.Tensor) -> tf.Tensor:
        return group * self.slices // self.groups


def read_in_order(
    read: ReadSlice,
    layout: Layout,
    order: Order,
    *,
    start: int,
    counts: Sequence[int] | None,
    in_parallel: bool,
) -> tf.data.Dataset:
    """The blocks from row `start` on. Without the slices' `counts`, it replays up to there."""

    def slice_order(epoch: tf.Tensor | int) -> tf.Tensor:
        positions = tf.range(layout.slices, dtype=tf.int64)
        return (
            shuffled(positions, seed_at(order.key("parts"), epoch)) if order.shuffle else positions
        )

    def read_group(number: tf.Tensor) -> tf.data.Dataset:
        epoch, group = number // layout.groups, number % layout.groups
        positions = slice_order(epoch)[layout.group_start(group) : layout.group_start(group + 1)]
        blocks = tf.data.Dataset.from_tensor_slices(positions).interleave(
            lambda position: read(position, epoch),
            cycle_length=layout.side_by_side,
            num_parallel_calls=layout.side_by_side if in_parallel else None,
        )
        if not order.shuffle:
            return blocks

        def shuffle(index: tf.Tensor, window: Block) -> Block:
            seed = seed_at(order.key("windows"), number, index)
            return gather_rows(window, shuffled(tf.range(row_count(window)), seed))

        return blocks.rebatch(layout.window).enumerate().map(shuffle)

    first, skip = 0, start
    if counts is not None:
        epoch, row = divmod(start, sum(counts))
        before = tf.cumsum(
            tf.gather(tf.constant(counts, tf.int64), slice_order(epoch)), exclusive=True
        )
        starts = tf.gather(before, layout.group_start(tf.range(layout.groups, dtype=tf.int64)))
        group = tf.reduce_sum(tf.cast(starts <= row, tf.int64)) - 1
        first, skip = epoch * layout.groups + group, row - starts[group]

    numbers = tf.data.Dataset.range(
        first, order.epochs * layout.groups if order.epochs else tf.int64.max
    )
    if layout.groups == layout.slices > 1 and in_parallel and not order.shuffle:
        # This opens the next files ahead of time, which hides the wait on slow storage.
        blocks = numbers.interleave(
            lambda number: read(number % layout.groups, number // layout.groups),
            1,
            num_parallel_calls=1,
        )
    else:
        blocks = numbers.flat_map(read_group)
    # Each remote worker would skip rows of its own, so they start with the whole group.
    return slice_rows(blocks, skip) if start and not order.remote else blocks
