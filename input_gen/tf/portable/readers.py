"""Reads sources and mixtures with TensorFlow's own ops, where there may be no Python."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_gen.engine.machine import cores
from input_gen.engine.mixing.readers import Drawn, InTurn
from input_gen.engine.reader import Reader, SourceReader
from input_gen.engine.rows import ID
from input_gen.engine.share import Share
from input_gen.engine.source import Source, Wrapper
from input_gen.engine.steps.select import Select
from input_gen.formats.dataset_map.source import JoinedSource
from input_gen.formats.records.source import RecordSource
from input_gen.lazy import tf
from input_gen.order.offsets import offsets_of
from input_gen.tf.columns import ops as graph_ops
from input_gen.tf.columns.blocks import Block, slice_rows, without_empty
from input_gen.tf.columns.layouts import blank, gather_rows, row_count
from input_gen.tf.portable.decoders import MEMBER, graph_decoder
from input_gen.tf.portable.order import ReadUnit, ordered_blocks
from input_gen.tf.records.native_reader import NativeReader

_ROUNDS_IN_A_RUN = 8


def runs_of(reader: Reader, start: int, sizes: Sequence[int]) -> tf.data.Dataset:
    """This host's rows from position `start` on, in blocks of these sizes over and over."""
    if isinstance(reader, InTurn):
        return _in_turn(reader, start, max(sizes)).rebatch(sizes)
    if isinstance(reader, Drawn):
        return _drawn(reader, start).rebatch(sizes)
    assert isinstance(reader, SourceReader)
    start = reader.own_position(start)
    counts = reader.unit_counts() if start else None
    read = functools.partial(_unit_reader, reader.source)
    return (
        ordered_blocks(reader.source, read, reader.order, counts, start).prefetch(1).rebatch(sizes)
    )


def _unit_reader(source: Source, block_rows: int) -> ReadUnit:
    if isinstance(source, RecordSource):
        return functools.partial(NativeReader(source.files).read, block_size=block_rows)
    if isinstance(source, JoinedSource):
        return _of_joined(source, block_rows)
    assert isinstance(source, Wrapper)
    read = _unit_reader(source.inner, block_rows)
    if isinstance(source, Select):
        return _selecting(source, read)
    if isinstance(source, Share):
        return _of_a_share(source, read, block_rows)
    return read


def _of_joined(source: JoinedSource, block_rows: int) -> ReadUnit:
    readers = [_unit_reader(member, block_rows) for member in source.members.values()]
    bounds = tf.constant(source.starts, tf.int64)

    def read_member(number: int, unit: tf.Tensor) -> tf.data.Dataset:
        if source.counts[number] == source.counts[source.leader]:
            return readers[number](unit)
        starts = tf.constant(offsets_of(source.counts[number]), tf.int64)
        low = bounds[unit]
        high = bounds[unit + 1]
        first = tf.reduce_sum(tf.cast(starts <= low, tf.int64)) - 1
        stop = tf.reduce_sum(tf.cast(starts < high, tf.int64))
        blocks = tf.data.Dataset.range(first, stop).flat_map(readers[number])
        return slice_rows(blocks, low - starts[first], high - starts[first]).rebatch(block_rows)

    def read(unit: tf.Tensor) -> tf.data.Dataset:
        members = tuple(read_member(number, unit) for number in range(len(readers)))
        return tf.data.Dataset.zip(members).map(lambda *blocks: source.joined(blocks))

    return read


def _selecting(source: Select, read: ReadUnit) -> ReadUnit:
    def select(block: Block) -> Block:
        columns = graph_decoder(source.inner).decode(block, None)
        epochs = tf.zeros_like(block[ID])
        steps = source.runner.steps
        examples = steps.applied(graph_ops, source.inner.schema, columns, block[ID], epochs)
        return dict(gather_rows(block, examples[-1].origins))

    return lambda unit: without_empty(read(unit).map(select))


def _of_a_share(source: Share, read: ReadUnit, block_rows: int) -> ReadUnit:
    table = tf.constant(source.slices)
    are_whole = (source.slices[:, 1] == 1).all()

    def read_slice(number: tf.Tensor) -> tf.data.Dataset:
        unit, stride, offset = tf.unstack(table[number])
        if are_whole:
            return read(unit)
        return read(unit).unbatch().shard(stride, offset).batch(block_rows)

    return read_slice


def _in_turn(reader: InTurn, start: int, size: int) -> tf.data.Dataset:
    pairs = zip(reader.readers, reader.member_positions(start), strict=True)
    streams = [runs_of(member, position, [size]) for member, position in pairs]

    def widened(number: int) -> tf.data.Dataset:
        def widen(block: Block) -> Block:
            blocks = list(map(_no_rows, streams))
            blocks[number] = block
            return _merge(blocks, tf.fill([row_count(block)], number))

        return streams[number].map(widen)

    return functools.reduce(tf.data.Dataset.concatenate, map(widened, range(len(streams))))


def _drawn(reader: Drawn, start: int) -> tf.data.Dataset:
    members = reader.members_from(start)
    round_size = reader.round_size
    edges = np.append(np.arange(0, len(members), round_size), len(members))
    positions = reader.member_positions(start)

    def in_rounds(number: int) -> tf.data.Dataset:
        quotas = np.diff(np.searchsorted(np.flatnonzero(members == number), edges))
        size = max(min(_ROUNDS_IN_A_RUN * int(quotas.max()), 2 * round_size), 1)
        blocks = runs_of(reader.readers[number], positions[number], [size])
        if quotas.any():
            return blocks.prefetch(1).rebatch(quotas)
        # All the rows of so rare a member land in the lanes of other hosts.
        return tf.data.Dataset.from_tensors(_no_rows(blocks)).repeat()

    def mix(number: tf.Tensor, blocks: tuple[Block, ...]) -> Block:
        first = number % (len(edges) - 1) * round_size
        return _merge(blocks, tf.cast(table[first : first + round_size], tf.int32))

    table = tf.constant(members)
    streams = tuple(map(in_rounds, range(len(positions))))
    rounds = tf.data.Dataset.zip(streams).enumerate().map(mix, cores())
    left = reader.rows_left(start)
    if left is None:
        return rounds
    return slice_rows(rounds, 0, left)


def _no_rows(blocks: tf.data.Dataset) -> Block:
    return {key: blank(spec, 0) for key, spec in blocks.element_spec.items()}


def _merge(blocks: Sequence[Block], owners: tf.Tensor) -> Block:
    """One block in which each member's rows lie where `owners` says. Like columns are shared."""
    rows = tf.dynamic_partition(tf.range(tf.size(owners)), owners, len(blocks))
    alike: dict[tuple[str, Any], dict[int, tf.Tensor]] = collections.defaultdict(dict)
    for number, block in enumerate(blocks):
        for key, column in block.items():
            alike[key, column.dtype][number] = column
    merged = {MEMBER: owners}
    for (key, dtype), own in alike.items():
        pieces = [own.get(n, tf.zeros([tf.size(at)], dtype)) for n, at in enumerate(rows)]
        name = f"{','.join(map(str, own))}:{key}"
        merged[name] = tf.ensure_shape(tf.dynamic_stitch(rows, pieces), [None])
    return merged
