"""Reads one host's stored rows in their order, as blocks."""

import abc
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from input_gen.base.buffers import reuse_freed_buffers
from input_gen.base.stores.connections import REQUESTS_AT_ONCE
from input_gen.columns.handover import NUMBERS, blocks_from, in_larger_pieces
from input_gen.columns.rows import EPOCH, Rows, length
from input_gen.order.by_chunks import Chunks, Held, by_chunks
from input_gen.order.by_numbers import by_numbers
from input_gen.order.by_parts import Streams, by_parts, in_stored_order
from input_gen.order.lanes import LANES
from input_gen.order.options import Order
from input_gen.order.shares import Shard, Slice, share_of
from input_gen.order.sizes import window_examples
from input_gen.pipeline.graph_order import read_in_graph
from input_gen.runtime.graphs import eagerly
from input_gen.runtime.site import Site
from input_gen.runtime.threads import reading_threads
from input_gen.sources.decoder import Decoder
from input_gen.sources.source import PartedSource, Source, Traits, Visit

# Python code gives its examples one by one, and each block of them is waited for.
_MOST_MADE_ROWS, _MOST_STORED_ROWS, _LEAST_ROWS = 1024, 8192, 16
_MOST_MADE_BYTES, _MOST_STORED_BYTES = 2**20, 2**22
_LEAST_HANDED_OVER = 256
FEW_FOR_A_HOST = 64
_log = logging.getLogger("input_gen")


class Reading(abc.ABC):
    """A source in an order.

    A position counts the examples that all hosts together have taken.
    """

    @property
    @abc.abstractmethod
    def decoder(self) -> Decoder: ...

    @abc.abstractmethod
    def blocks(self, start: int, size: int) -> tf.data.Dataset:
        """This host's rows from position `start` on. Blocks of `size` rows are cheapest to use."""

    @abc.abstractmethod
    def count(self) -> int | None:
        """This host's rows in a stream that ends, or `None` if only running it would tell."""

    @abc.abstractmethod
    def length(self) -> int:
        """The same, even if it takes running the stream."""


Plan = Callable[[Source, Order, Site], Reading]


class _OfParts(Reading):
    def __init__(self, source: PartedSource, order: Order, visit: Visit) -> None:
        self._source, self._order = source, order
        self._visit = dataclasses.replace(visit, seed=order.seed, block_rows=_block_rows(source))

    @property
    def decoder(self) -> Decoder:
        return self._source.decoder

    def blocks(self, start: int, size: int) -> tf.data.Dataset:
        reuse_freed_buffers()
        rows = self._rows_from(start)
        # Tiny data has tiny epochs. Python code is not waited for, as it may be slow or live.
        least = 1 if self._source.traits.examples is None else min(size, _LEAST_HANDED_OVER)
        signature = {
            **self._source.signature,
            **({EPOCH: NUMBERS} if self._order.marks_epochs else {}),
        }
        return blocks_from(lambda: in_larger_pieces(rows(), least), signature, size)

    def length(self) -> int:
        if (count := self.count()) is not None:
            return count
        with eagerly():
            return sum(map(length, self._rows_from(0)()))

    @abc.abstractmethod
    def _rows_from(self, start: int) -> Callable[[], Iterator[Rows]]:
        """Whatever must be counted first is counted now, and not once the graph runs."""

    def _shuffled(
        self, pieces: Sequence[Slice], order: Order, start: int, *, needs_counts: bool
    ) -> Callable[[], Iterator[Rows]]:
        traits = self._source.traits
        window = order.window or window_examples(traits.example_bytes, traits.stored_bytes)
        rows = min(self._visit.block_rows, max(window // min(len(pieces), LANES), _LEAST_ROWS))
        streams = self._streams(pieces, rows, start, needs_counts=needs_counts)
        return functools.partial(by_parts, streams, window, order, start)

    def _streams(
        self, pieces: Sequence[Slice], block_rows: int, start: int, *, needs_counts: bool
    ) -> Streams:
        source, traits = self._source, self._source.traits

        def read(number: int, epoch: int) -> Iterator[Rows]:
            visit = dataclasses.replace(self._visit, epoch=epoch, block_rows=block_rows)
            return source.read(pieces[number], visit)

        counts = source.count(pieces, self._visit) if needs_counts else None
        if start and counts is None:
            _warn_of_replay(start)
        return Streams(
            read=read,
            weights=[source.sizes[piece.part] // piece.stride for piece in pieces],
            # Code that yields other examples at each call may yield other numbers of them too.
            counts=counts if counts and source.seems_to_repeat() else None,
            in_an_epoch=sum(counts or ()),
            threads=_readers(traits),
            most_open=traits.most_open,
            expect=(lambda at: source.expect(pieces[at].part)) if traits.is_in_store else None,
            first_window=traits.first_window,
        )


class InLanes(_OfParts):
    """One shuffled stream for all hosts, of which this one serves its lanes."""

    def __init__(self, source: PartedSource, order: Order) -> None:
        super().__init__(source, order, Visit(hosts=order.shard.count))

    def count(self) -> int | None:
        if self._numbered:
            counts = self._numbered.sizes
        elif self._chunks:
            if not self._chunks.has_fixed_sizes:
                return None
            counts = self._chunks.sizes()
        elif (counts := self._source.count(self._source.whole_parts(), self._visit)) is None:  # type: ignore[assignment]
            return None
        return self._order.lanes.own_before(int(sum(counts)) * (self._order.epochs or 0))

    def _rows_from(self, start: int) -> Callable[[], Iterator[Rows]]:
        order, needs_counts = self._order, start > 0 or not self._order.lanes.serves_all
        if held := self._numbered:
            order.require_examples(int(held.sizes[0]))
            return functools.partial(by_numbers, held, order, start)
        if chunks := self._chunks:
            sizes = chunks.sizes() if needs_counts and chunks.has_fixed_sizes else None
            if order.marks_epochs and not self._source.traits.is_regrouped:
                chunks.first_ids()  # Rows have lasting ids only once these are known.
            if start and sizes is None:
                _warn_of_replay(start)
            return functools.partial(by_chunks, chunks, sizes, order, start)
        return self._shuffled(self._source.whole_parts(), order, start, needs_counts=needs_counts)

    @functools.cached_property
    def _numbered(self) -> Held | None:
        return self._source.numbered(self._visit)

    @functools.cached_property
    def _chunks(self) -> Chunks | None:
        return self._source.chunks(self._order)


class OwnShare(_OfParts):
    """A share of the parts that this host has to itself, in every epoch."""

    def __init__(self, source: PartedSource, order: Order, site: Site) -> None:
        super().__init__(source, order, Visit(shard=order.shard))
        self._site = site
        if order.shard.count == 1 or source.traits.shards_itself:
            self.share = share_of(source.sizes, Shard())
        else:  # In training, the examples of a smaller share would come more often.
            self.share = share_of(source.weights(exact=order.trains), order.shard)

    def blocks(self, start: int, size: int) -> tf.data.Dataset:
        self._order.require_examples(len(self.share))
        examples, hosts = self._source.traits.examples, self._order.shard.count
        # Only so little data can leave a host a share with nothing in it.
        if self._order.trains and hosts > 1 and examples and examples < FEW_FOR_A_HOST * hosts:
            counts = self._source.count(self.share, self._visit)
            self._order.require_examples(1 if counts is None else sum(counts))
        if self._site is Site.HERE:
            return super().blocks(start, size)
        own_start, order = self._order.lanes.own_before(start), self._order.alone()
        return read_in_graph(self._source, self.share, order, own_start, self._site)

    def count(self) -> int | None:
        counts = self._source.count(self.share, self._visit)
        return None if counts is None else sum(counts) * (self._order.epochs or 0)

    def _rows_from(self, start: int) -> Callable[[], Iterator[Rows]]:
        start, order = self._order.lanes.own_before(start), self._order.alone()
        if order.shuffle and self.share:
            return self._shuffled(self.share, order, start, needs_counts=start > 0)
        streams = self._streams(self.share, self._visit.block_rows, start, needs_counts=start > 0)
        return functools.partial(in_stored_order, streams, order, start)


def _warn_of_replay(start: int) -> None:
    _log.warning(
        "To resume, the input is replayed from its beginning, past %s examples. That is so for "
        "Python code without parts, and where a seed decides how many examples there are.",
        f"{start:,}",
    )


def _readers(traits: Traits) -> int:
    if traits.is_in_store:
        return REQUESTS_AT_ONCE
    return (traits.most_readers or reading_threads()) if traits.stored_bytes else 1


def _block_rows(source: PartedSource) -> int:
    traits = source.traits
    if traits.stored_bytes:
        return max(min(_MOST_STORED_ROWS, _MOST_STORED_BYTES // traits.example_bytes), 1)
    return max(min(_MOST_MADE_ROWS, _MOST_MADE_BYTES // traits.example_bytes), 1)
