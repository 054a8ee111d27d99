"""The plans for parts that can only be read from their beginning, such as compressed files.

To shuffle, each epoch deals the parts into one queue for each lane. A window takes rows from every
queue, more from the heavier ones, so that all end together. Where the queues are alike, a lane's
stretch of the window is its own queue, and no part is read by two hosts.
"""

import dataclasses
import functools
import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from input_gen.columns.cursor import Cursor
from input_gen.columns.rows import Rows, concatenate, cut, length, take
from input_gen.order.ahead import read_ahead
from input_gen.order.lanes import LANES
from input_gen.order.options import Order
from input_gen.order.seeds import derive, permutation

_PARTS_AHEAD, _SHORT_WINDOWS = 32, 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Streams:
    """Parts to be read.

    Attributes:
        read: From a part's number and an epoch to its rows.
        weights: The parts' sizes, in any one unit, as far as they show without reading.
        counts: Their rows. Without these, an epoch is read from its beginning.
        in_an_epoch: The rows of all. Without that, every epoch is read, from the first on.
        threads: How many parts may be read at the same time.
        most_open: How many there is memory to have open, if that is a limit.
        expect: Says that a part will soon be read, if it is worth saying.
        first_window: The size of the very first windows, if it is smaller. The later ones double.
    """

    read: Callable[[int, int], Iterator[Rows]]
    weights: Sequence[int]
    counts: Sequence[int] | None
    in_an_epoch: int = 0
    threads: int = 1
    most_open: int | None = None
    expect: Callable[[int], None] | None = None
    first_window: int | None = None

    def cursor(self, parts: Sequence[int], epoch: int, afterwards: Sequence[int]) -> Cursor:
        """`afterwards` are the parts that follow in the next epoch."""

        def read(at: int) -> Iterator[Rows]:
            is_starting = self.first_window and not epoch and at < _SHORT_WINDOWS
            if self.expect and not is_starting:
                for part in parts[at + 1 : at + 2] or afterwards[:1]:
                    self.expect(part)
            return self.read(parts[at], epoch)

        counts = None if self.counts is None else [self.counts[part] for part in parts]
        return Cursor(read, len(parts), counts)

    def shares(self, weights: np.ndarray, epoch: int, number: int, usual: int) -> np.ndarray:
        """How many rows a window takes from each of the queues that have these weights."""
        doublings = min(max(number + 1 - _SHORT_WINDOWS, 0), usual.bit_length())
        if epoch or not self.first_window or (size := self.first_window << doublings) >= usual:
            return np.ceil(usual * weights / weights.sum()).astype(np.int64)
        # Rounding up would make many queues open one more part, for a single row.
        nearest = np.rint(size * weights / weights.sum()).astype(np.int64)
        return np.maximum(nearest, weights > 0)

    def epoch_at(self, position: int) -> tuple[int, int]:
        """The latest epoch that is known to begin by a position, and where it does."""
        total = self.in_an_epoch
        return (position // total, position - position % total) if total else (0, 0)


def in_stored_order(streams: Streams, order: Order, start: int) -> Iterator[Rows]:
    """All the rows from position `start` on."""
    (first_epoch, position), parts = streams.epoch_at(start), len(streams.weights)
    for epoch in order.epochs_from(first_epoch):
        begun, expected = position, 0
        for part in range(parts):
            if streams.counts and start and position + streams.counts[part] <= start:
                position += streams.counts[part]
                continue
            if streams.expect:
                coming = range(max(expected, part + 1), min(part + _PARTS_AHEAD, parts))
                for each in coming:
                    streams.expect(each)
                expected = coming.stop
            for rows in streams.read(part, epoch):
                done, position = max(start - position, 0), position + length(rows)
                if done < length(rows):
                    yield order.marked(cut(rows, done, length(rows)), epoch)
        order.require_examples(position - begun)


def by_parts(streams: Streams, window: int, order: Order, start: int) -> Iterator[Rows]:
    """This host's shuffled rows from position `start` on, a window at a time."""
    if streams.threads == 1:  # Users' code stays on the thread that calls for its rows.
        yield from (take() for take in _read_windows(streams, window, order, start, map))
        return
    pool = ThreadPoolExecutor(streams.threads)
    try:
        yield from read_ahead(_read_windows(streams, window, order, start, pool.map))
    finally:
        pool.shutdown(wait=False)


def _read_windows(
    streams: Streams, window: int, order: Order, start: int, map_over: Callable[..., Iterator]
) -> Iterator[Callable[[], Rows]]:
    def read(cursors: list[Cursor], starts: np.ndarray, stops: np.ndarray) -> list[list[Rows]]:
        return list(map_over(Cursor.take, cursors, starts.tolist(), stops.tolist()))

    def queues_of(epoch: int) -> list[list[int]]:
        width = streams.most_open or max(order.lanes.count, LANES)
        return _deal(streams.weights, width, derive(order.seed, "parts", epoch))

    first_epoch, position = streams.epoch_at(start)
    for epoch in order.epochs_from(first_epoch):
        begun = position
        queues = queues_of(epoch)
        goes_on = streams.expect and order.lanes.serves_all and epoch + 1 != order.epochs
        following = queues_of(epoch + 1) if goes_on else [[] for _ in queues]
        cursors = [streams.cursor(x, epoch, y) for x, y in zip(queues, following, strict=True)]
        weights = np.array([sum(streams.weights[part] for part in queue) for queue in queues])
        weights, done = np.maximum(weights, 1).astype(float), np.zeros(len(queues), np.int64)
        for number in itertools.count():
            if not weights.any():
                break
            wanted = streams.shares(weights, epoch, number, window)
            if streams.counts is None:
                pieces = read(cursors, done, done + wanted)
                sizes = np.array([sum(map(length, each)) for each in pieces])
            else:
                sizes = np.minimum(wanted, [cursor.total for cursor in cursors] - done)
            count, is_all = int(sizes.sum()), not number and bool((sizes < wanted).all())
            rows = order.rows_of_window(position, count, start, epoch, number, is_all=is_all)
            if len(rows) and streams.counts is not None:
                before, first = np.cumsum(sizes) - sizes, rows.min()
                low, high = (np.clip(x - before, 0, sizes) for x in (first, rows.max() + 1))
                pieces, rows = read(cursors, done + low, done + high), rows - first
            if len(rows):
                yield functools.partial(_in_order, pieces, rows, order, epoch)
            weights[sizes < wanted] = 0
            done, position = done + sizes, position + count
        order.require_examples(position - begun)


def _in_order(pieces: list[list[Rows]], rows: np.ndarray, order: Order, epoch: int) -> Rows:
    whole = concatenate([x for each in pieces for x in each])
    pieces.clear()  # Whoever has read them still holds this list.
    return order.marked(take(whole, rows), epoch)


def _deal(weights: Sequence[int], width: int, seed: int) -> list[list[int]]:
    """The parts in queues of about equal weight, each in a random order."""
    shuffled = permutation(len(weights), seed).tolist()
    queues: list[list[int]] = [[] for _ in range(min(width, len(weights)))]
    lightest = [(0, queue) for queue in range(len(queues))]
    # A part that would come last and tower over its queue goes first.
    towering = sum(weights) / len(queues) / 2
    for part in sorted(shuffled, key=lambda part: weights[part] <= towering):
        load, queue = lightest[0]
        queues[queue].append(part)
        heapq.heapreplace(lightest, (load + max(weights[part], 1), queue))
    return queues
