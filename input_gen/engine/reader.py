"""`Reader`: one host's rows of an input, in their order."""

import abc
import functools
import logging
from collections.abc import Callable, Iterator

import numpy as np

from input_gen.engine.ordering import Ordering
from input_gen.engine.rows import Regrouper, Rows, concatenate
from input_gen.engine.share import Share
from input_gen.engine.source import ReadOptions, Run, Source
from input_gen.lazy import eagerly
from input_gen.order.options import Order

Take = Callable[[int], Run | None]
"""Gives the next so many rows. They are fewer only at the end, after which there are none."""

FEW_FOR_A_HOST = 64
_log = logging.getLogger("input_gen")


class Reader(abc.ABC):
    """An input in an order. A position counts the examples that all hosts together have taken."""

    @abc.abstractmethod
    def runs_from(self, start: int) -> Callable[[], Take]:
        """Each call of the result begins a pass, through this host's rows from a position on."""

    @abc.abstractmethod
    def fetched(self, run: Run) -> Run:
        """One of its runs, with the values that its rows have only stood for so far."""

    @abc.abstractmethod
    def count(self) -> int | None:
        """This host's rows in a stream that ends, or `None` if only running it would tell."""

    @abc.abstractmethod
    def length(self) -> int:
        """The same, even if it takes running the stream."""


def uses_lanes(source: Source, order: Order) -> bool:
    """Whether all hosts take their examples from one stream, and not each from its own share."""
    is_alone = order.shard.count == 1
    if not order.shuffle or order.is_portable or source.origin.shards_itself:
        return False
    if (order.keeps_shares or source.access.is_cached) and not is_alone:
        return False
    if len(source.units.weights) == 1:  # Every host has to read that unit in any case.
        return True
    # Hosts divide a unit by position, so they must know its count, and agree on its rows.
    is_countable = source.origin.repeats_itself or source.size.examples is not None
    return is_countable and (is_alone or source.seems_to_repeat())


class SourceReader(Reader):
    def __init__(self, source: Source, order: Order) -> None:
        self._whole = source
        self._hosts_order = order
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
        source = self._whole
        order = self._hosts_order
        if order.shuffle and not order.is_portable:
            source = source.split(order.window or source.window)
        if self._has_lanes or order.shard.count == 1 or source.origin.shards_itself:
            return source
        by_row = order.shuffle and source.access.is_cached
        return source.divided(functools.partial(Share, order=order, by_row=by_row))

    def runs_from(self, start: int) -> Callable[[], Take]:
        rows = self.rows_from(start)
        return lambda: functools.partial(_next_run, Regrouper(rows()))

    def fetched(self, run: Run) -> Run:
        if self.source.is_lazy:
            return Run(run.size, [self.source.fetch(concatenate(run.parts))])
        return run

    def unit_counts(self) -> np.ndarray | None:
        return self.source.count(self._options)

    def rows_from(self, start: int) -> Callable[[], Iterator[Rows]]:
        """Whatever must be counted first is counted now, and not at the first batch."""
        start = self.own_position(start)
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
        counts = self.source.count(self._options)
        if counts is None:
            return None
        return self.order.lanes.own_before(int(counts.sum()) * (self.order.epochs or 0))

    def length(self) -> int:
        count = self.count()
        if count is not None:
            return count
        with eagerly():
            return sum(map(len, self.rows_from(0)()))

    def own_position(self, start: int) -> int:
        """A position in the stream that this host reads, once that is known to hold something."""
        order = self._hosts_order
        examples = self._whole.size.examples
        order.require_examples(len(self.source.units.weights))
        if self._has_lanes:
            return start
        # Only so little data can leave a host a share with nothing in it.
        if order.trains and examples and examples < FEW_FOR_A_HOST * (order.shard.count - 1) * 2:
            counts = self.source.count(self._options)
            order.require_examples(1 if counts is None else int(counts.sum()))
        return order.lanes.own_before(start)


def _next_run(rows: Regrouper, size: int) -> Run | None:
    pieces = rows.take(size)
    if not pieces:
        return None
    return Run(sum(map(len, pieces)), pieces)
