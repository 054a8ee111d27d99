"""Picks the reader of an input, and reads a mixture's members side by side or in turn."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from input_gen.base.lazy import tf
from input_gen.base.machine import cores
from input_gen.base.modes import TRAIN
from input_gen.columns.blocks import Block, slice_rows
from input_gen.columns.layouts import blank, row_count
from input_gen.order.options import Order
from input_gen.order.quotas import Draws
from input_gen.order.seeds import derive
from input_gen.order.shares import Shard
from input_gen.pipeline.portable import PortableReader
from input_gen.pipeline.reader import FEW_FOR_A_HOST, Reader, Runs, SourceReader, uses_lanes
from input_gen.sources.members import shared_columns
from input_gen.sources.mixture import MEMBER, Member, Mixture
from input_gen.sources.source import Input, Source

_ROUND_EXAMPLES, _ROUND_BYTES, _LEAST_ROUND_EXAMPLES = 4096, 2**23, 64
_ROUND_IF_SIZE_UNKNOWN, _ROUNDS_IN_A_RUN = 256, 8


def reader_of(data: Input, order: Order) -> Reader:
    if isinstance(data, Source):
        return (PortableReader if order.is_portable else SourceReader)(data, order)
    assert isinstance(data, Mixture)
    return (_Drawn if data.mode == TRAIN else _InTurn)(data, order)


def has_lanes(data: Input, order: Order) -> bool:
    """Whether all hosts take their examples from one stream."""
    if isinstance(data, Source):
        return uses_lanes(data, order)
    assert isinstance(data, Mixture)
    return all(x.order.shuffle and has_lanes(x.source, order) for x in data.members)


class _OfMembers(Reader):
    def __init__(self, source: Mixture, order: Order) -> None:
        self._source, self._order = source, order

    @functools.cached_property
    def _readers(self) -> list[Reader]:
        members = enumerate(self._source.members)
        return [reader_of(x.source, self._order_of(n, x)) for n, x in members]

    def _order_of(self, number: int, member: Member) -> Order:
        order = self._order
        return dataclasses.replace(
            order,
            seed=derive(order.seed, member.name, member.order.seed),
            shuffle=order.shuffle and member.order.shuffle,
            window=member.order.window or order.window,
        )


class _InTurn(_OfMembers):
    """One pass over each member."""

    def runs(self, start: int, sizes: Sequence[int]) -> Runs:
        streams, left = [], self._order.lanes.own_before(start)
        for reader in self._readers:
            done = min(left, reader.length()) if left else 0
            streams.append(reader.runs(done * self._order.shard.count, [max(sizes)]).blocks())
            left -= done

        def widened(number: int) -> tf.data.Dataset:
            def widen(block: Block) -> Block:
                blocks = [block if n == number else _no_rows(x) for n, x in enumerate(streams)]
                return _merge(blocks, tf.fill([row_count(block)], number))

            return streams[number].map(widen)

        blocks = functools.reduce(tf.data.Dataset.concatenate, map(widened, range(len(streams))))
        return Runs(blocks.rebatch(sizes))

    def count(self) -> int | None:
        counts = [reader.count() for reader in self._readers]
        return None if None in counts else sum(filter(None, counts))

    def length(self) -> int:
        return sum(reader.length() for reader in self._readers)


class _Drawn(_OfMembers):
    """Draws from the members by their weights. Without lanes, each host has draws of its own."""

    def __init__(self, source: Mixture, order: Order) -> None:
        super().__init__(source, order)
        if order.epochs and order.is_on_service:
            raise ValueError("A mixture on a data service has no epochs. Leave num_epochs out.")
        self._uses_lanes, traits = has_lanes(source, order), source.traits
        size = min(_ROUND_BYTES // traits.example_bytes, _ROUND_EXAMPLES)
        size = min(size, traits.examples or _ROUND_IF_SIZE_UNKNOWN)
        self._round_size = max(size, _LEAST_ROUND_EXAMPLES)

    def runs(self, start: int, sizes: Sequence[int]) -> Runs:
        done = self._order.lanes.own_before(start)
        position = start if self._uses_lanes else done
        members = self._draws.own_from(position)
        edges = np.append(np.arange(0, len(members), self._round_size), len(members))

        def in_rounds(number: int, reader: Reader) -> tf.data.Dataset:
            given = self._draws.position_in(number, position)
            quotas = np.diff(np.searchsorted(np.flatnonzero(members == number), edges))
            # Without lanes, `given` counts this host's rows, and a position counts every host's.
            size = max(min(_ROUNDS_IN_A_RUN * int(quotas.max()), 2 * self._round_size), 1)
            blocks = reader.runs(given * self._hosts_of(number), [size]).blocks()
            if quotas.any():
                return blocks.prefetch(1).rebatch(quotas)
            # All the rows of so rare a member land in the lanes of other hosts.
            return tf.data.Dataset.from_tensors(_no_rows(blocks)).repeat()

        def mix(number: tf.Tensor, blocks: tuple[Block, ...]) -> Block:
            first = number % (len(edges) - 1) * self._round_size
            return _merge(blocks, tf.cast(table[first : first + self._round_size], tf.int32))

        table = tf.constant(members)
        streams = tuple(in_rounds(number, each) for number, each in enumerate(self._readers))
        rounds = tf.data.Dataset.zip(streams).enumerate().map(mix, cores())
        rounds = slice_rows(rounds, 0, self.length() - done) if self._order.epochs else rounds
        return Runs(rounds.rebatch(sizes))

    def count(self) -> int | None:
        counts = [reader.count() for reader in self._single_passes]
        return None if None in counts else self._own_of(sum(filter(None, counts)))

    def length(self) -> int:
        return self._own_of(sum(reader.length() for reader in self._single_passes))

    def _own_of(self, in_an_epoch: int) -> int:
        return self._order.lanes.own_before(in_an_epoch * (self._order.epochs or 0))

    @functools.cached_property
    def _single_passes(self) -> list[Reader]:
        return [reader_of(x.source, Order()) for x in self._source.members]

    @functools.cached_property
    def _draws(self) -> Draws:
        order = self._order if self._uses_lanes else self._order.alone()
        weights = [member.weight for member in self._source.members]
        return Draws.make(weights, self._round_size, order.lanes, derive(order.seed, "mixture"))

    def _order_of(self, number: int, member: Member) -> Order:
        order = dataclasses.replace(super()._order_of(number, member), epochs=None)
        if self._uses_lanes:
            return dataclasses.replace(order, member_lanes=self._draws.lanes_of(number))
        hosts = self._hosts_of(number)
        return dataclasses.replace(order, shard=Shard(order.shard.index % hosts, hosts))

    def _hosts_of(self, number: int) -> int:
        """Among how many hosts a member is divided, if each of them has draws of its own."""
        hosts, examples = (
            self._order.shard.count,
            self._source.members[number].source.traits.examples,
        )
        if self._uses_lanes or hosts == 1:
            return 1
        if examples is not None and examples < FEW_FOR_A_HOST * hosts:
            # Hosts that a tiny member cannot reach would have to do without it, so they share.
            return min(hosts, self._single_passes[number].count() or hosts)
        return hosts


def _no_rows(blocks: tf.data.Dataset) -> Block:
    return {key: blank(spec, 0) for key, spec in blocks.element_spec.items()}


def _merge(blocks: Sequence[Block], owners: tf.Tensor) -> Block:
    """One block in which each member's rows lie where `owners` says."""
    rows = tf.dynamic_partition(tf.range(tf.size(owners)), owners, len(blocks))
    merged = {MEMBER: owners}
    for name, own in shared_columns(blocks).items():
        like = next(iter(own.values()))
        pieces = [
            own[n] if n in own else tf.zeros([tf.size(at), *like.shape[1:]], like.dtype)
            for n, at in enumerate(rows)
        ]
        merged[name] = tf.ensure_shape(tf.dynamic_stitch(rows, pieces), [None, *like.shape[1:]])
    return merged
