"""`Reader`: one host's rows of a source, in their order, from Python into the graph."""

from __future__ import annotations

import abc
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from input_gen.base.buffers import reuse_freed_buffers
from input_gen.base.executor import timed
from input_gen.base.lazy import tf
from input_gen.base.machine import cores
from input_gen.columns.blocks import Block
from input_gen.columns.handover import Handover
from input_gen.columns.rows import EPOCH, ID, Rows, concatenate, length, regrouped
from input_gen.order.options import Order
from input_gen.pipeline.ordering import Ordering
from input_gen.pipeline.stack_handover import StackHandover
from input_gen.runtime.generators import from_generator
from input_gen.runtime.graphs import eagerly
from input_gen.sources.source import ReadOptions, Source
from input_gen.stages.share import Share

FEW_FOR_A_HOST = 64
_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True)
class Runs:
    """Rows that are decoded together, as the elements of a dataset.

    Attributes:
        unpack: Makes a block of an element. It is left to a step that runs on all cores.
        are_decoded: Whether the blocks have `DECODED` columns, in which there is no fault.
    """

    dataset: tf.data.Dataset
    unpack: Callable[[Any], Block] = lambda block: block
    are_decoded: bool = False

    def blocks(self) -> tf.data.Dataset:
        is_packed = isinstance(self.dataset.element_spec, tuple)
        return self.dataset.map(lambda *x: self.unpack(x), cores()) if is_packed else self.dataset


class Reader(abc.ABC):
    """An input in an order. A position counts the examples that all hosts together have taken."""

    @abc.abstractmethod
    def runs(self, start: int, sizes: Sequence[int]) -> Runs:
        """This host's rows from position `start` on, in runs of these sizes over and over."""

    def runs_to_decode(self, start: int, sizes: Sequence[int]) -> Runs:
        """The same, for a `Decoder` and nothing else. So they may be decoded already."""
        return self.runs(start, sizes)

    @abc.abstractmethod
    def count(self) -> int | None:
        """This host's rows in a stream that ends, or `None` if only running it would tell."""

    @abc.abstractmethod
    def length(self) -> int:
        """The same, even if it takes running the stream."""


def uses_lanes(source: Source, order: Order) -> bool:
    """Whether all hosts take their examples from one stream, and not each from its own share."""
    traits, is_alone = source.traits, order.shard.count == 1
    if not order.shuffle or order.is_portable or traits.shards_itself:
        return False
    if (order.keeps_shares or traits.is_cached) and not is_alone:
        return False
    if len(source.units.weights) == 1:  # Every host has to read that unit in any case.
        return True
    # Hosts divide a unit by position, so they must know its count, and agree on its rows.
    is_countable = traits.repeats_itself or traits.examples is not None
    return is_countable and (is_alone or source.seems_to_repeat())


class SourceReader(Reader):
    def __init__(self, source: Source, order: Order) -> None:
        self._whole, self._hosts_order = source, order
        self._has_lanes = uses_lanes(source, order)
        self.order = order if self._has_lanes else order.alone()
        shard = self.order.shard if self._has_lanes else order.shard
        self._options = ReadOptions(
            source.block_rows, hosts=shard.count, seed=order.seed, has_epochs=order.epochs != 1
        )
        if not self._has_lanes:
            self._options = self._options._replace(shard=shard)

    @functools.cached_property
    def source(self) -> Source:
        """The units that this host reads from."""
        source, order = self._whole, self._hosts_order
        if order.shuffle and not order.is_portable:
            source = source.split(order.window or source.window)
        if self._has_lanes or order.shard.count == 1 or source.traits.shards_itself:
            return source
        by_row = order.shuffle and source.traits.is_cached
        return source.divided(functools.partial(Share, order=order, by_row=by_row))

    def runs(self, start: int, sizes: Sequence[int]) -> Runs:
        source = self.source
        handover = Handover(source.signature, max(sizes) * source.traits.example_bytes)
        packed = self.made(start, sizes, lambda x: handover.pack(source.good(concatenate(x))))
        return Runs(_dataset_of(packed, handover.spec), handover.unpack)

    def runs_to_decode(self, start: int, sizes: Sequence[int]) -> Runs:
        source, stacker = self.source, self.source.decoder.stacker
        if stacker is None or self.order.is_portable:
            return self.runs(start, sizes)
        keys = [ID, EPOCH] if EPOCH in source.signature else [ID]
        handover = StackHandover(stacker, keys, max(sizes) * source.traits.example_bytes)
        packed = self.made(start, sizes, handover.pack)
        return Runs(_dataset_of(packed, handover.spec), handover.unpack, are_decoded=True)

    def made(
        self, start: int, sizes: Sequence[int], make: Callable[[list[Rows]], Any]
    ) -> Callable[[], Iterator[Any]]:
        """Each call of the result begins a pass, of what `make` gives for each run's pieces."""
        reuse_freed_buffers()
        rows, source = self.rows_from(start), self.source
        size = max(sizes) * source.traits.example_bytes

        def generate() -> Iterator[Any]:
            for code in source.traits.code:
                code.begin_a_pass()
            tasks = map(functools.partial, itertools.repeat(make), regrouped(rows(), sizes))
            return source.executor.run("gather", tasks, size)

        return generate

    def rows_from(self, start: int) -> Callable[[], Iterator[Rows]]:
        """Whatever must be counted first is counted now, and not once the graph runs."""
        start = self._own(start)
        self.source.load(self._options)
        needs_counts = start > 0 or not self.order.lanes.serves_all
        counts = self.source.count(self._options) if needs_counts else None
        if start and counts is None:
            _log.warning(
                "To resume, the input is replayed from its beginning, past %s examples. That is so "
                "for Python code without parts, and where random numbers may decide how many "
                "examples there are.",
                f"{start:,}",
            )
        repeats = counts is not None and self.source.seems_to_repeat()
        return Ordering(self.source, self.order, self._options, counts, repeats, start).rows

    def count(self) -> int | None:
        if (counts := self.source.count(self._options)) is None:
            return None
        return self.order.lanes.own_before(int(counts.sum()) * (self.order.epochs or 0))

    def length(self) -> int:
        if (count := self.count()) is not None:
            return count
        with eagerly():
            return sum(map(length, self.rows_from(0)()))

    def _own(self, start: int) -> int:
        """A position in the stream that this host reads, once that is known to hold something."""
        order, examples = self._hosts_order, self._whole.traits.examples
        order.require_examples(len(self.source.units.weights))
        if self._has_lanes:
            return start
        # Only so little data can leave a host a share with nothing in it.
        if order.trains and examples and examples < FEW_FOR_A_HOST * (order.shard.count - 1) * 2:
            counts = self.source.count(self._options)
            order.require_examples(1 if counts is None else int(counts.sum()))
        return order.lanes.own_before(start)


def _dataset_of(packed: Callable[[], Iterator[Any]], spec: Any) -> tf.data.Dataset:
    """How long the graph waits for each item tells whether Python is what training waits for."""
    return from_generator(lambda: timed("hand over", packed()), spec)
