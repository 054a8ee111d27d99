"""Which rows are shuffled together, and in what order they come.

An epoch is a sequence of windows. Small units, such as byte ranges, are shuffled, and a window
takes some of them whole. Large ones, such as compressed files, are dealt into one queue for each
lane, and a window takes the next rows of every queue.
"""

import dataclasses
import heapq
from collections.abc import Iterator, Sequence

import numpy as np

from input_gen.order.lanes import LANES
from input_gen.order.options import Order
from input_gen.order.seeds import derive, permutation

_FEW_ROWS = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Window:
    """Rows that are shuffled together.

    Attributes:
        number: Its place in its epoch.
        position: That of its first row in the stream.
        count: Its rows, on all hosts together.
        is_all: Whether it holds the whole epoch, in pieces that are too few to mix it.
    """

    epoch: int
    number: int
    position: int
    count: int
    is_all: bool

    def stretch(self, order: Order, start: int) -> tuple[int, int]:
        """Which of its rows this host must read, to go on at position `start`."""
        if order.lanes.own_before(self.position + self.count) <= self._first_own(order, start):
            return 0, 0
        if self._is_tiny:
            return (0, self.count)
        return order.lanes.stretch(self.position, self.count)

    def shuffled(self, order: Order, start: int) -> np.ndarray:
        """The row for each of this host's positions from `start` on."""
        place = self.epoch, self.number
        rows = order.lanes.deal(self.position, self.count, derive(order.seed, "window", *place))
        if self._is_tiny:  # Else each lane would have the same few rows in every epoch.
            rows = permutation(self.count, derive(order.seed, "all", *place))[rows]
        return rows[self._first_own(order, start) - order.lanes.own_before(self.position) :]

    @property
    def _is_tiny(self) -> bool:
        return self.is_all and self.count <= _FEW_ROWS

    def _first_own(self, order: Order, start: int) -> int:
        return order.lanes.own_before(max(start, self.position))


def units_of_windows(
    weights: np.ndarray, windows: int, order: Order, epoch: int, *, begins_short: bool
) -> list[np.ndarray]:
    """The units of an epoch, shuffled and cut into about so many windows of equal weight.

    Args:
        begins_short: Whether the first windows hold one unit for each lane, and then double. That
            is for units that each take a request, so that the first batch waits for few.
    """
    shuffled = permutation(len(weights), derive(order.seed, "units", epoch))
    so_far = np.cumsum(weights[shuffled])
    edges = np.searchsorted(so_far, np.arange(1, windows) * (so_far[-1] / windows), "right")
    if begins_short and not epoch:
        first = edges[0] if len(edges) else len(weights)
        edges = np.append(LANES << np.arange(int(first // LANES // 2).bit_length()), edges)
    return [units for units in np.split(shuffled, edges) if len(units)]


def queues_of(weights: Sequence[int], width: int, order: Order, epoch: int) -> list[list[int]]:
    """The units of an epoch in up to `width` queues of about equal weight, each shuffled."""
    shuffled = permutation(len(weights), derive(order.seed, "parts", epoch)).tolist()
    queues: list[list[int]] = [[] for _ in range(min(width, len(weights)))]
    lightest = [(0, queue) for queue in range(len(queues))]
    # A unit that would come last and tower over its queue goes first.
    towering = sum(weights) / len(queues) / 2
    for unit in sorted(shuffled, key=lambda unit: weights[unit] <= towering):
        load, queue = lightest[0]
        queues[queue].append(unit)
        heapq.heapreplace(lightest, (load + max(weights[unit], 1), queue))
    return queues


def rows_from_queues(weights: np.ndarray, window: int) -> Iterator[np.ndarray]:
    """How many rows each window takes from each queue: more from heavy ones, so all end together.

    The caller sets a queue's weight to 0 once it has ended.
    """
    while weights.any():
        yield np.ceil(window * weights / weights.sum()).astype(np.int64)
