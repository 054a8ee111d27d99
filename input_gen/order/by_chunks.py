"""The plan for data that can be read from the middle.

Each epoch shuffles the chunks and takes them a window at a time. One host learns how many rows the
chunks hold as it reads them. Several hosts, and a run that resumes, are told beforehand, and so
read only the chunks that their own rows lie in. The order is the same either way.
"""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from input_gen.columns.rows import Rows, concatenate, take
from input_gen.order.ahead import read_ahead
from input_gen.order.lanes import LANES
from input_gen.order.options import Order
from input_gen.order.seeds import derive, permutation


class Held(NamedTuple):
    """Chunks that have been read: the rows in each, and a way to take rows by number across all."""

    sizes: np.ndarray
    take: Callable[[np.ndarray], Rows]


def held_together(sizes: np.ndarray, pieces: list[Rows]) -> Held:
    rows = concatenate(pieces) if pieces else {}
    return Held(sizes, lambda numbers: take(rows, numbers))


class Chunks(abc.ABC):
    """Data in stretches that can each be read alone. They are numbered in stored order.

    Attributes:
        count: How many there are.
        per_window: About how many are shuffled together.
    """

    count: int
    per_window: int

    @abc.abstractmethod
    def read(self, chunks: np.ndarray, epoch: int = 0) -> Held:
        """Stored rows are the same in every epoch. Those that transforms make need not be."""

    @abc.abstractmethod
    def sizes(self) -> np.ndarray:
        """The rows in every chunk. Finding that out may take a pass over the data."""

    @abc.abstractmethod
    def first_ids(self) -> np.ndarray:
        """For every chunk, the id at which its rows begin. It costs what `sizes` does."""

    @property
    def has_fixed_sizes(self) -> bool:
        """Whether each holds equally many rows in every epoch. If not, there are no `sizes`."""
        return True

    def unreadable(self) -> Rows | None:
        """Rows that stand for damaged data, which is in no chunk."""
        return None


def by_chunks(chunks: Chunks, sizes: np.ndarray | None, order: Order, start: int) -> Iterator[Rows]:
    """This host's rows from position `start` on, a window at a time.

    Args:
        sizes: `chunks.sizes()`. Without it, every window is read whole, from the first on.
    """
    return read_ahead(_read_windows(chunks, sizes, order, start))


def _read_windows(
    chunks: Chunks, sizes: np.ndarray | None, order: Order, start: int
) -> Iterator[Callable[[], Rows]]:
    total = 0 if sizes is None else int(sizes.sum())
    first_epoch = start // total if total else 0
    position = first_epoch * total
    for epoch in order.epochs_from(first_epoch):
        begun = position
        shuffled = permutation(chunks.count, derive(order.seed, "chunks", epoch))
        windows = np.array_split(shuffled, max(round(chunks.count / chunks.per_window), 1))
        for number, window in enumerate(windows):
            held = chunks.read(window, epoch) if sizes is None else None
            ends = np.cumsum(held.sizes if held else np.take(sizes, window))  # type: ignore[arg-type]
            count = int(ends[-1])
            is_all = len(windows) == 1 and chunks.count < LANES
            rows = order.rows_of_window(position, count, start, epoch, number, is_all=is_all)
            position += count
            if not len(rows):
                continue
            if held is None:
                first, last = np.searchsorted(ends, [rows.min(), rows.max()], "right")
                held = chunks.read(window[first : last + 1], epoch)
                rows -= ends[first - 1] if first else 0
            yield functools.partial(_in_order, held, rows, order, epoch)
        order.require_examples(position - begun)


def _in_order(held: Held, rows: np.ndarray, order: Order, epoch: int) -> Rows:
    return order.marked(held.take(rows), epoch)
