"""Which member of a mixture each position is drawn from.

Positions come in rounds. Each member's quota in a round is fixed by the weights alone, so the
shares hold exactly, and only the order within a round is random. After a long period, they repeat.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from input_gen.order.lanes import Lanes, repeated
from input_gen.order.seeds import permutation

_PERIOD = 2**20
"""About how many positions a period has, which is how finely weights are resolved."""


@dataclasses.dataclass(frozen=True, eq=False)
class Draws:
    """The member at each position of one period, and the lanes of those positions."""

    members: np.ndarray
    lanes: Lanes

    @classmethod
    def make(cls, weights: Sequence[float], round_size: int, lanes: Lanes, seed: int) -> "Draws":
        cycle = len(lanes.cycle)
        period = cycle * -(-_PERIOD // cycle)
        edges = np.append(np.arange(0, period, round_size), period)
        quotas = np.diff(_drawn_before(edges, weights), axis=1).T
        kinds = np.arange(len(weights), dtype=np.min_scalar_type(len(weights)))
        members = np.repeat(np.tile(kinds, len(quotas)), quotas.ravel())
        shuffled = permutation(period, seed)
        rounds = (shuffled // round_size).astype(np.uint16)
        return cls(members[shuffled[np.argsort(rounds, kind="stable")]], lanes)

    def lanes_of(self, member: int) -> Lanes:
        """The lanes that a member's own positions land in."""
        cycle = repeated(self.lanes.cycle, 0, len(self.members))[self.members == member]
        return dataclasses.replace(self.lanes, cycle=cycle)

    def position_in(self, member: int, position: int) -> int:
        """How many rows a member has given before a position of the mixture."""
        periods, rest = divmod(position, len(self.members))
        is_drawn = self.members == member
        return periods * int(is_drawn.sum()) + int(is_drawn[:rest].sum())

    def own_from(self, position: int) -> np.ndarray:
        """The members of this host's positions, for one period from `position` on."""
        is_own = self.lanes.own_among(position, len(self.members))
        return repeated(self.members, position, len(self.members))[is_own]


def _drawn_before(edges: np.ndarray, weights: Sequence[float]) -> np.ndarray:
    """`[members, edges]`: how many rows each has given by each of these positions."""
    left = edges
    drawn = {}
    # Each takes its share of what the others have left, so counts never fall and always add up.
    by_weight = sorted(range(len(weights)), key=weights.__getitem__)
    for rank, member in enumerate(by_weight):
        share = weights[member] / sum(weights[other] for other in by_weight[rank:])
        quota = max(round(share * left[-1]), 1)
        drawn[member] = (left * quota + left[-1] // 2) // left[-1]
        left = left - drawn[member]
    return np.stack([drawn[member] for member in range(len(weights))])
