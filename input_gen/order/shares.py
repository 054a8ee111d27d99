"""Divides a source's parts among hosts."""

import dataclasses
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from input_gen.base.errors import whole_number

_FAIR_RATIO = 1.1
"""The largest share may be this many times the smallest before parts are split by record."""


@dataclasses.dataclass(frozen=True)
class Shard:
    """Host `index` of `count`."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "index", whole_number("A shard's index", self.index, least=0))
        object.__setattr__(self, "count", whole_number("A shard's count", self.count, least=1))
        if self.index >= self.count:
            raise ValueError(f"Shards count from 0, so there is no {self.index} of {self.count}.")


class Slice(NamedTuple):
    """Every `stride`-th example of a part, from the one at `offset` on."""

    part: int
    stride: int = 1
    offset: int = 0

    def size(self, part_size: int) -> int:
        return len(range(self.offset, part_size, self.stride))


def share_of(weights: Sequence[int], shard: Shard) -> list[Slice]:
    """One host's share, in stored order. Every host works out the same division by itself."""
    if shard.count == 1:
        return [Slice(part) for part, weight in enumerate(weights) if weight]
    owned, split = _divide(weights, shard.count)
    share = [Slice(part) for part in owned[shard.index]]
    dealt = 0
    for part in sorted(split):  # Like dealing cards: each part starts where the last one stopped.
        share.append(Slice(part, shard.count, (shard.index - dealt) % shard.count))
        dealt += weights[part]
    return sorted(share)


def _divide(weights: Sequence[int], hosts: int) -> tuple[list[list[int]], list[int]]:
    """The whole parts of each host, and the parts that all of them split."""
    owned: list[list[int]] = [[] for _ in range(hosts)]
    lightest = [(0, host) for host in range(hosts)]
    for part in sorted(filter(weights.__getitem__, range(len(weights))), key=lambda p: -weights[p]):
        load, host = lightest[0]
        owned[host].append(part)
        heapq.heapreplace(lightest, (load + weights[part], host))

    loads = [load for load, _ in sorted(lightest, key=lambda entry: entry[1])]
    split: list[int] = []
    common = 0.0
    while max(loads) + common > _FAIR_RATIO * (min(loads) + common):
        host = loads.index(max(loads))
        split.append(owned[host].pop())
        loads[host] -= weights[split[-1]]
        common += weights[split[-1]] / hosts
    return owned, split
