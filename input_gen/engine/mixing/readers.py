"""Picks the reader of an input, and reads a mixture's members side by side or in turn."""

import abc
import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from input_gen.engine.mixing.mixture import Member, Mixture
from input_gen.engine.reader import FEW_FOR_A_HOST, Reader, SourceReader, Take, uses_lanes
from input_gen.engine.source import Input, Run, Source
from input_gen.modes import TRAIN
from input_gen.order.lanes import repeated
from input_gen.order.options import Order
from input_gen.order.quotas import Draws
from input_gen.order.seeds import derive
from input_gen.order.shares import Shard

_ROUND_EXAMPLES = 4096
_ROUND_BYTES = 2**23
_LEAST_ROUND_EXAMPLES = 64
_ROUND_IF_SIZE_UNKNOWN = 256


def reader_of(data: Input, order: Order) -> Reader:
    if isinstance(data, Source):
        return SourceReader(data, order)
    assert isinstance(data, Mixture)
    if data.mode == TRAIN:
        return Drawn(data, order)
    return InTurn(data, order)


def has_lanes(data: Input, order: Order) -> bool:
    """Whether all hosts take their examples from one stream."""
    if isinstance(data, Source):
        return uses_lanes(data, order)
    assert isinstance(data, Mixture)
    return all(x.order.shuffle and has_lanes(x.source, order) for x in data.members)


_TakeParts = Callable[[int, int], tuple[list[Run | None], np.ndarray]]
"""From a run's size and the rows before it, to each member's part and the owner of each row."""


class _OfMembers(Reader):
    def __init__(self, source: Mixture, order: Order) -> None:
        self._source = source
        self._order = order

    @functools.cached_property
    def readers(self) -> list[Reader]:
        members = enumerate(self._source.members)
        return [reader_of(x.source, self._order_of(n, x)) for n, x in members]

    @abc.abstractmethod
    def member_positions(self, start: int) -> list[int]:
        """Where each member's own stream is at a position of the mixture."""

    @abc.abstractmethod
    def _taking(self, start: int, members: list[Take]) -> _TakeParts: ...

    def runs_from(self, start: int) -> Callable[[], Take]:
        pairs = zip(self.readers, self.member_positions(start), strict=True)
        members = [reader.runs_from(position) for reader, position in pairs]
        key = self._order.host_seed("decode")
        before = self._order.lanes.own_before(start)

        def begin() -> Take:
            take_parts = self._taking(start, [each() for each in members])
            done = 0

            def take(size: int) -> Run | None:
                nonlocal done
                parts, owners = take_parts(size, done)
                run = Run(len(owners), parts, owners, derive(key, before + done))
                done += run.size
                if run.size:
                    return run
                return None

            return take

        return begin

    def fetched(self, run: Run) -> Run:
        parts = list(run.parts)
        for number, member in enumerate(self._source.members):
            if parts[number]:
                with member.blamed():
                    parts[number] = self.readers[number].fetched(parts[number])
        return run._replace(parts=parts)

    def _order_of(self, number: int, member: Member) -> Order:
        order = self._order
        return dataclasses.replace(
            order,
            seed=derive(order.seed, member.name, member.order.seed),
            shuffle=order.shuffle and member.order.shuffle,
            window=member.order.window or order.window,
        )


class InTurn(_OfMembers):
    """One pass over each member."""

    def member_positions(self, start: int) -> list[int]:
        positions = []
        left = self._order.lanes.own_before(start)
        for reader in self.readers:
            done = min(left, reader.length()) if left else 0
            positions.append(done * self._order.shard.count)
            left -= done
        return positions

    def _taking(self, start: int, members: list[Take]) -> _TakeParts:
        def take(size: int, done: int) -> tuple[list[Run | None], np.ndarray]:
            parts = []
            counts: list[int] = []
            for member in members:
                part = member(size - sum(counts))
                parts.append(part)
                counts.append(part.size if part else 0)
            return parts, np.arange(len(parts)).repeat(counts)

        return take

    def count(self) -> int | None:
        counts = [reader.count() for reader in self.readers]
        if None in counts:
            return None
        return sum(filter(None, counts))

    def length(self) -> int:
        return sum(reader.length() for reader in self.readers)


class Drawn(_OfMembers):
    """Draws from the members by their weights. Without lanes, each host has draws of its own."""

    def __init__(self, source: Mixture, order: Order) -> None:
        super().__init__(source, order)
        if order.epochs and order.is_on_service:
            raise ValueError("A mixture on a data service has no epochs. Leave num_epochs out.")
        self._uses_lanes = has_lanes(source, order)
        size = min(_ROUND_BYTES // source.size.example_bytes, _ROUND_EXAMPLES)
        size = min(size, source.size.examples or _ROUND_IF_SIZE_UNKNOWN)
        self.round_size = max(size, _LEAST_ROUND_EXAMPLES)

    def members_from(self, start: int) -> np.ndarray:
        """The member of each of this host's rows, for one period."""
        return self._draws.own_from(self._position_of(start))

    def member_positions(self, start: int) -> list[int]:
        # Without lanes, the draws count this host's rows, and a position counts every host's.
        position = self._position_of(start)
        numbers = range(len(self.readers))
        return [self._draws.position_in(n, position) * self._hosts_of(n) for n in numbers]

    def rows_left(self, start: int) -> int | None:
        if not self._order.epochs:
            return None
        return max(self.length() - self._order.lanes.own_before(start), 0)

    def _taking(self, start: int, members: list[Take]) -> _TakeParts:
        period = self.members_from(start)
        left = self.rows_left(start)

        def take(size: int, done: int) -> tuple[list[Run | None], np.ndarray]:
            if left is not None:
                size = min(size, left - done)
            owners = repeated(period, done, size)
            counts = np.bincount(owners, minlength=len(members)).tolist()
            return [member(count) for member, count in zip(members, counts, strict=True)], owners

        return take

    def _position_of(self, start: int) -> int:
        if self._uses_lanes:
            return start
        return self._order.lanes.own_before(start)

    def count(self) -> int | None:
        counts = [reader.count() for reader in self._single_passes]
        if None in counts:
            return None
        return self._own_of(sum(filter(None, counts)))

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
        return Draws.make(weights, self.round_size, order.lanes, derive(order.seed, "mixture"))

    def _order_of(self, number: int, member: Member) -> Order:
        order = dataclasses.replace(super()._order_of(number, member), epochs=None)
        if self._uses_lanes:
            return dataclasses.replace(order, member_lanes=self._draws.lanes_of(number))
        hosts = self._hosts_of(number)
        return dataclasses.replace(order, shard=Shard(order.shard.index % hosts, hosts))

    def _hosts_of(self, number: int) -> int:
        """Among how many hosts a member is divided, if each of them has draws of its own."""
        hosts = self._order.shard.count
        examples = self._source.members[number].source.size.examples
        if self._uses_lanes or hosts == 1:
            return 1
        if examples is not None and examples < FEW_FOR_A_HOST * hosts:
            # Hosts that a tiny member cannot reach would have to do without it, so they share.
            return min(hosts, self._single_passes[number].count() or hosts)
        return hosts
