"""Lanes: how the positions of one endless stream of examples are divided among hosts.

Positions go to 32 lanes in turn, and a host serves some of the lanes. What a lane holds does not
depend on who serves it, so a step has the same examples on 1, 2, 4, 8, 16 or 32 hosts.
"""

import dataclasses
import functools

import numpy as np

from input_gen.order.seeds import MOST_GROUPS, shuffled_within
from input_gen.order.shares import Shard

LANES = MOST_GROUPS
# With their bits reversed, the lanes of every second, fourth or eighth position are neighbours.
_IN_TURN = np.array([int(f"{turn:05b}"[::-1], 2) for turn in range(LANES)], np.uint16)


@dataclasses.dataclass(frozen=True, eq=False)
class Lanes:
    """One host's view of the lanes.

    Attributes:
        cycle: The lane of each position. It repeats for ever.
        count: How many lanes there are.
        own: Those that this host serves.
    """

    cycle: np.ndarray
    count: int
    own: range

    @classmethod
    def of(cls, shard: Shard) -> "Lanes":
        """Host `index` serves every `count`-th position, from position `index` on."""
        if LANES % shard.count:
            cycle = np.arange(shard.count, dtype=np.uint16)
            return cls(cycle, shard.count, range(shard.index, shard.index + 1))
        first = int(_IN_TURN[shard.index])
        return cls(_IN_TURN, LANES, range(first, first + LANES // shard.count))

    @property
    def serves_all(self) -> bool:
        return len(self.own) == self.count

    @functools.cached_property
    def is_own(self) -> np.ndarray:
        """For each position of the cycle, whether this host serves it."""
        return (self.cycle >= self.own.start) & (self.cycle < self.own.stop)

    def own_before(self, position: int) -> int:
        """How many earlier positions this host serves."""
        cycles, rest = divmod(position, len(self.cycle))
        return cycles * int(self._own_so_far[-1]) + int(self._own_so_far[rest])

    def own_among(self, position: int, count: int) -> np.ndarray:
        """Which of the `count` positions from this one on are this host's."""
        return repeated(self.is_own, position, count)

    def stretch(self, position: int, count: int) -> tuple[int, int]:
        """Where this host's rows begin and end, in a window of `count` rows from `position`."""
        if self.serves_all:
            return 0, count
        lanes = repeated(self.cycle, position, count)
        return int((lanes < self.own.start).sum()), int((lanes < self.own.stop).sum())

    def deal(self, position: int, count: int, seed: int) -> np.ndarray:
        """The row for each of this host's positions in that window.

        Each lane gets a stretch of neighbouring rows, and shuffles it. So a host needs only one
        stretch of the window.
        """
        lanes = repeated(self.cycle, position, count)
        sizes = np.bincount(lanes, minlength=self.count)
        first = int(sizes[: self.own.start].sum())
        by_lane = shuffled_within(sizes[self.own.start : self.own.stop], seed, first)
        if not self.serves_all:
            lanes = lanes[self.own_among(position, count)]
        rows = np.empty_like(by_lane)
        rows[np.argsort(lanes, kind="stable")] = by_lane
        return rows

    @functools.cached_property
    def _own_so_far(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.is_own)])


def repeated(cycle: np.ndarray, start: int, count: int) -> np.ndarray:
    """`count` items from `start` on, of a cycle that repeats for ever."""
    head = cycle[start % len(cycle) :][:count]
    cycles, rest = divmod(count - len(head), len(cycle))
    return np.concatenate([head, cycle[None].repeat(cycles, 0).ravel(), cycle[:rest]])
