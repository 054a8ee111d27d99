"""Turns the windows of `order/` into tasks for the executor: reading, and then shuffling."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.columns.shuffle import reordered
from input_gen.engine.cursor import Cursor
from input_gen.engine.executor import MOST_BYTES, Executor
from input_gen.engine.rows import CELLS, Rows, cells_in, concatenate, ids_of, take
from input_gen.engine.source import Medium, ReadOptions, Source, Task
from input_gen.errors import DataError
from input_gen.order.lanes import LANES
from input_gen.order.offsets import ranges
from input_gen.order.options import Order
from input_gen.order.windows import Window, queues_of, rows_from_queues, units_of_windows

_LEAST_BLOCK_ROWS = 16
_CORES_TO_READ_AHEAD = 8
_CORES_FOR_A_WINDOW = 4  # Shuffling is under a quarter of the work, and each window takes memory.
_held = operator.attrgetter("held")
_bounds_held = operator.attrgetter("first", "end")


class _Request(NamedTuple):
    """Units to read, in any order, and the rows that come before them in their window or epoch."""

    epoch: int
    units: np.ndarray
    skipped: int = 0
    window: Window | None = None


@dataclasses.dataclass(frozen=True)
class Ordering:
    """One host's rows from position `start` on.

    Attributes:
        counts: The rows in each unit. With them, only the units that this host needs are read.
            Without them all are, from the stream's beginning. The order is the same either way.
        repeats: Whether a unit has as many rows at each reading. Code that yields other examples
            at each call may not, and then the counts tell only about where an epoch begins.
    """

    source: Source
    order: Order
    options: ReadOptions
    counts: np.ndarray | None
    repeats: bool
    start: int

    def rows(self) -> Iterator[Rows]:
        source = self.source
        order = self.order
        lanes = max(self.order.lanes.count, LANES)
        if self.counts is not None:
            order.require_examples(int(self.counts.sum()))
        units = len(source.units.weights)
        if not units:
            return iter(())
        if not order.shuffle:
            return self._in_stored_order()
        size = order.window or source.window
        windows = max(round((source.size.examples or 1) / size / math.ceil(lanes / LANES)), 1)
        window_bytes = size * source.size.example_bytes
        if not source.access.has_small_units or (windows > 1 and units < windows * LANES):
            tasks = self._of_queues(size, source.access.most_open or lanes)
        elif source.reads_windows_whole:
            counted = dataclasses.replace(self, counts=source.count(self.options))
            tasks = counted.whole_windows(windows)
            threads = max(source.executor.threads - 1, min(source.executor.threads, 1))
            return Executor(threads).run("read", tasks, window_bytes)
        else:
            tasks = self._of_units(windows)
        threads = -(-source.executor.threads // _CORES_FOR_A_WINDOW)
        return Executor(threads).run("shuffle", tasks, window_bytes)

    def whole_windows(self, windows: int) -> Iterator[Task]:
        """A task for each, which reads and shuffles it."""
        return (functools.partial(self._read_and_shuffled, x) for x in self._requests(windows))

    def _in_stored_order(self) -> Iterator[Rows]:
        (epochs, position) = self._epochs()
        counts = self._trusted_counts
        ends = np.zeros(0, np.int64) if counts is None else np.cumsum(counts)
        first = int(np.searchsorted(ends, self.start - position, "right"))
        skip = self.start - position - (int(ends[first - 1]) if first else 0)
        units = np.arange(len(self.source.units.weights))
        has_rows = False
        requests = (_Request(x, units if n else units[first:]) for n, x in enumerate(epochs))
        for rows in self._read(requests):
            if isinstance(rows, _Request):
                self.order.require_examples(has_rows or len(rows.units) < len(units))
                has_rows = False
                continue
            if skip < len(rows):
                if skip:
                    yield rows[skip : len(rows)]
                else:
                    yield rows
            skip = max(skip - len(rows), 0)
            has_rows = True

    def _of_units(self, windows: int) -> Iterator[Task]:
        pieces: list[Rows] = []
        position = 0
        in_this_epoch = {0: 0}
        for item in self._read(self._requests(windows)):
            if not isinstance(item, _Request):
                pieces.append(item)
                continue
            window = item.window
            assert window
            if self.counts is None:
                count = sum(map(len, pieces))
                window = dataclasses.replace(window, position=position, count=count)
                if window.epoch not in in_this_epoch:
                    self.order.require_examples(in_this_epoch.popitem()[1])
                in_this_epoch[window.epoch] = in_this_epoch.get(window.epoch, 0) + count
                position += count
            if any(window.stretch(self.order, self.start)):
                yield functools.partial(self._shuffled, window, pieces, item.skipped, item.units)
            pieces = []

    def _requests(self, windows: int) -> Iterator[_Request]:
        (epochs, position) = self._epochs()
        source = self.source
        weights = source.units.weights
        is_far = source.access.medium is Medium.STORE
        for epoch in epochs:
            cut_up = units_of_windows(weights, windows, self.order, epoch, begins_short=is_far)
            is_all = len(cut_up) == 1 and len(weights) < LANES
            for number, units in enumerate(cut_up):
                place = functools.partial(Window, epoch=epoch, number=number, is_all=is_all)
                if self.counts is None:
                    yield _Request(epoch, units, 0, place(position=0, count=0))
                    continue
                ends = self.counts[units].cumsum()
                window = place(position=position, count=int(ends[-1]))
                position += window.count
                low, high = window.stretch(self.order, self.start)
                if low < high:
                    first, last = ends.searchsorted([low, high - 1], "right")
                    skipped = int(ends[first - 1]) if first else 0
                    yield _Request(epoch, units[first : last + 1], skipped, window)

    def _of_queues(self, size: int, width: int) -> Iterator[Task]:
        (epochs, position) = self._epochs()
        counts = self._trusted_counts
        sizes = self.source.units.weights.tolist()
        for epoch in epochs:
            begun = position
            queues = queues_of(sizes, width, self.order, epoch)
            cursors = [self._cursor(queue, epoch, size, len(queues)) for queue in queues]
            weights = np.array([max(sum(sizes[x] for x in queue), 1) for queue in queues], float)
            done = np.zeros(len(queues), np.int64)
            totals = [each.total for each in cursors]
            for number, wanted in enumerate(rows_from_queues(weights, size)):
                if counts is None:
                    pieces, found = self._take(cursors, done, done + wanted)
                else:
                    found = np.minimum(wanted, totals - done)
                is_all = not number and bool((found < wanted).all())
                count = int(found.sum())
                window = Window(
                    epoch=epoch, number=number, position=position, count=count, is_all=is_all
                )
                low, high = window.stretch(self.order, self.start)
                if low < high:
                    skipped = 0
                    if counts is not None:
                        before = np.cumsum(found) - found
                        edges = (done + np.clip(x - before, 0, found) for x in (low, high))
                        pieces, _ = self._take(cursors, *edges)
                        skipped = low
                    yield functools.partial(self._shuffled, window, pieces, skipped)
                weights[found < wanted] = 0
                done = done + found
                position = position + count
                pieces = []
            self.order.require_examples(position - begun)

    def _cursor(self, queue: list[int], epoch: int, size: int, queues: int) -> Cursor:
        source = self.source
        counts = self._trusted_counts
        options = self.options._replace(epoch=epoch)
        if source.access.medium is Medium.GENERATOR or options.block_rows > size:
            rows = min(options.block_rows, max(size // queues, _LEAST_BLOCK_ROWS))
            options = options._replace(block_rows=rows)
        # Where there are fewer queues than cores, each has several tasks under way.
        threads = 0 if source.access.medium is Medium.STORE else source.executor.threads // queues
        executor = Executor(threads if threads > 1 else 0)

        def read(at: int) -> Iterator[Rows]:
            tasks = source.read(np.array(queue[at : at + 1]), options)
            if not executor.threads:  # They are timed as part of the task that takes their rows.
                return filter(len, (task() for task in tasks))
            return filter(len, executor.run("read", tasks))

        def ahead(blocks: Iterator[Any]) -> Iterator[Any]:
            """One block for each queue, on a host that has the cores to gain by that memory."""
            if (
                source.access.medium is Medium.STORE
                or source.executor.threads < _CORES_TO_READ_AHEAD
            ):
                return blocks
            return source.executor.chain("read", [blocks], MOST_BYTES, queues)

        return Cursor(
            read, [None] * len(queue) if counts is None else counts[queue].tolist(), ahead
        )

    def _take(
        self, cursors: list[Cursor], starts: np.ndarray, stops: np.ndarray
    ) -> tuple[list[Rows], np.ndarray]:
        """These rows of all the cursors, and how many each has given. Most have them at hand."""
        firsts, ends = np.array(list(map(_bounds_held, cursors))).T
        are_held = (starts < stops) & (stops <= ends)
        blocks = itertools.compress(map(_held, cursors), are_held)
        cuts = map(Rows.slice, blocks, (starts - firsts)[are_held], (stops - starts)[are_held])
        pieces: dict[int, Any] = dict(zip(are_held.nonzero()[0].tolist(), zip(cuts), strict=True))
        found = (stops - starts) * are_held
        others = ((starts < stops) & ~are_held).nonzero()[0].tolist()
        tasks = [functools.partial(cursors[at].take, starts[at], stops[at]) for at in others]
        read = self.source.executor.run_together("read", tasks, len(cursors))
        for at, own in zip(others, read, strict=True):
            pieces[at] = own
            found[at] = sum(map(len, own))
        return list(itertools.chain.from_iterable(map(pieces.__getitem__, sorted(pieces)))), found

    def _read(self, requests: Iterator[_Request]) -> Iterator[Rows | _Request]:
        """Each request's rows, and then the request itself."""

        def streams() -> Iterator[Iterator[Callable[[], Rows | _Request]]]:
            for request in requests:
                options = self.options._replace(epoch=request.epoch)
                if source.reads_in_any_order:
                    yield source.read(request.units, options)
                else:
                    yield from source.streams(np.sort(request.units), options)
                yield iter([functools.partial(lambda itself: itself, request)])

        source = self.source
        inline = (task() for stream in streams() for task in stream)
        # Rows that are only numbers are too little work for a thread.
        results = inline if source.reads_in_any_order else source.run(streams(), self.options)
        return (each for each in results if isinstance(each, _Request) or len(each))

    def _read_and_shuffled(self, request: _Request) -> Rows:
        assert request.window
        options = self.options._replace(epoch=request.epoch)
        pieces = [task() for task in self.source.read(np.sort(request.units), options)]
        return self._shuffled(request.window, pieces, request.skipped, request.units)

    def _shuffled(
        self, window: Window, pieces: list[Rows], skipped: int, units: np.ndarray | None = None
    ) -> Rows:
        """`pieces` hold the window from its row `skipped` on, or else these units as stored."""
        rows = concatenate(pieces)
        numbers = window.shuffled(self.order, self.start) - skipped
        pieces.clear()
        if units is not None and not self.source.reads_in_any_order:
            stored_order = units.argsort()
            firsts = ids_of(rows).searchsorted(self.source.units.first_ids[units[stored_order]])
            starts, sizes = np.empty((2, len(units)), np.int64)
            starts[stored_order] = firsts
            sizes[stored_order] = np.concatenate([firsts[1:], [len(rows)]]) - firsts
            if self.counts is not None and (sizes != self.counts[units]).any():
                raise DataError(
                    "The transforms give another number of examples than when they were counted. A "
                    "function must treat an example alike each time, whatever others are beside it."
                )
            numbers = ranges(starts, sizes)[numbers]
        if CELLS not in rows.schema.names:
            return take(rows, numbers)
        cells = reordered(cells_in([rows]), numbers).to_struct_array()
        return take(rows.drop_columns(CELLS), numbers).append_column(CELLS, cells)

    def _epochs(self) -> tuple[Iterator[int], int]:
        total = 0 if self.counts is None else int(self.counts.sum())
        epochs, position = self.order.epochs_from(self.start, total)
        return iter(epochs), position

    @property
    def _trusted_counts(self) -> np.ndarray | None:
        if self.repeats:
            return self.counts
        return None
