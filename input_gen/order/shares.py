"""Divides a source's units among hosts."""

import dataclasses
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from input_gen.errors import whole_number

_FAIR_RATIO = 1.1
"""The largest share may be this many times the smallest before units are split by record."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """Identifies the share of the data that one host reads.

    Attributes:
        index: This host's number, from 0 to `count - 1`.
        count: The total number of hosts.
    """

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", whole_number("A shard's index", self.index, least=0))
        object.__setattr__(self, "count", whole_number("A shard's count", self.count, least=1))
        if self.index >= self.count:
            raise ValueError(f"Shards count from 0, so there is no {self.index} of {self.count}.")


class Slice(NamedTuple):
    """Every `stride`-th example of a unit, from the one at `offset` on."""

    unit: int
    stride: int = 1
    offset: int = 0

    def size(self, unit_size: int) -> int:
        return len(range(self.offset, unit_size, self.stride))


def share_of(weights: Sequence[int], shard: Shard, *, by_row: bool = False) -> list[Slice]:
    """One host's share, in stored order. Every host works out the same division by itself.

    Args:
        by_row: Whether to split every unit, so that the shares are as alike as can be.
    """
    share = []
    split = [unit for unit, weight in enumerate(weights) if weight]
    if not by_row:
        owned, split = _divide(weights, shard.count)
        share = [Slice(unit) for unit in owned[shard.index]]
    dealt = 0
    for unit in sorted(split):  # Like dealing cards: each unit starts where the last one stopped.
        share.append(Slice(unit, shard.count, (shard.index - dealt) % shard.count))
        dealt += weights[unit]
    return sorted(share)


def _divide(weights: Sequence[int], hosts: int) -> tuple[list[list[int]], list[int]]:
    """The whole units of each host, and the units that all of them split."""
    owned: list[list[int]] = [[] for _ in range(hosts)]
    lightest = [(0, host) for host in range(hosts)]
    for unit in sorted(filter(weights.__getitem__, range(len(weights))), key=lambda p: -weights[p]):
        load, host = lightest[0]
        owned[host].append(unit)
        heapq.heapreplace(lightest, (load + weights[unit], host))

    loads = [load for load, _ in sorted(lightest, key=lambda entry: entry[1])]
    split: list[int] = []
    common = 0.0
    while max(loads) + common > _FAIR_RATIO * (min(loads) + common):
        host = loads.index(max(loads))
        split.append(owned[host].pop())
        loads[host] -= weights[split[-1]]
        common += weights[split[-1]] / hosts
    return owned, split
