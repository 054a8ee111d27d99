"""Which examples share a batch, where batches go by length.

Each bucket is a queue, which gives a batch when it holds enough. At the end of a period all queues
are emptied. So a period depends on no earlier one, and a resumed run starts at the last such end.
"""

import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from input_gen.order.offsets import offsets_of, ranges

BATCHES_IN_A_PERIOD = 1024


class Leftovers(enum.Enum):
    WAIT = enum.auto()
    """They stay in their queues."""
    APART = enum.auto()
    """Each bucket's make a partial batch."""
    TOGETHER = enum.auto()
    """Those of neighbouring buckets fill batches, so that only the last is partial."""
    ONLY_FULL = enum.auto()
    """The same, without that last one."""


class Dealt(NamedTuple):
    """The rows that go, batch after batch; where the batches begin and end; the rows that wait."""

    rows: np.ndarray
    edges: np.ndarray
    waiting: np.ndarray


@dataclasses.dataclass(frozen=True)
class Buckets:
    """The lengths at which buckets begin, the first left out, and each one's batch size."""

    boundaries: Sequence[int]
    sizes: Sequence[int]

    @classmethod
    def by_tokens(cls, boundaries: Sequence[int], tokens: int) -> "Buckets":
        """Beyond the last boundary, more follow, each at twice the one before."""
        bounds = [each for each in boundaries if each < tokens] or [tokens]
        while bounds[-1] * 2 <= tokens:
            bounds.append(bounds[-1] * 2)
        return cls(bounds, [*(tokens // bound for bound in bounds), 1])

    def deal(self, lengths: np.ndarray, leftovers: Leftovers) -> Dealt:
        """Batches come in the order in which they fill, however the stream is cut into calls."""
        buckets = np.searchsorted(self.boundaries, lengths, "right")
        sizes = np.array(self.sizes)
        queued = np.argsort(buckets, kind="stable")
        counts = np.bincount(buckets, None, len(sizes))
        firsts = offsets_of(counts)[:-1]
        batches = counts // sizes
        widths = np.repeat(sizes, batches)
        starts = np.repeat(firsts, batches) + ranges(np.zeros_like(batches), batches) * widths
        in_turn = np.argsort(queued[starts + widths - 1])
        rows = queued[ranges(starts[in_turn], widths[in_turn])]
        widths = widths[in_turn]
        rest = queued[ranges(firsts + batches * sizes, counts % sizes)]
        if leftovers is Leftovers.WAIT:
            return Dealt(rows, offsets_of(widths), np.sort(rest))
        if leftovers is Leftovers.APART:
            last = (counts % sizes)[counts % sizes > 0].tolist()
        else:
            rest = rest[np.argsort(-lengths[rest], kind="stable")]
            last = []
            while (done := sum(last)) < len(rest):
                size = sizes[buckets[rest[done]]]
                if leftovers is Leftovers.ONLY_FULL and done + size > len(rest):
                    break
                last.append(min(size, len(rest) - done))
        rows = np.concatenate([rows, rest[: sum(last)]])
        return Dealt(rows, offsets_of([*widths.tolist(), *last]), rest[:0])
