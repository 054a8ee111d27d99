"""`Order`: all that a stream of examples depends on, apart from the data."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable

import numpy as np

from input_gen.base.errors import DataError
from input_gen.columns.rows import EPOCH, Rows, length
from input_gen.order.lanes import Lanes
from input_gen.order.seeds import derive, permutation
from input_gen.order.shares import Shard

ORDER_VERSION = 2
"""Goes up with any change that gives a seed another order, so that resumed runs are told."""

_FEW_ROWS = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """The defaults give one pass over all the data, in stored order.

    Attributes:
        trains: Whether the stream is for training, where hosts should take equally many examples.
        epochs: How many passes there are, or `None` for no end.
        window: How many examples are shuffled together, or `None` for the default.
        member_lanes: For a member of a mixture, the lanes that its examples land in.
        marks_epochs: Whether rows get the column `EPOCH`, and the ids of their stored order.
        keeps_shares: Whether each of several hosts must have the same examples in every epoch.
    """

    shard: Shard = dataclasses.field(default_factory=Shard)
    seed: int = 0
    shuffle: bool = False
    trains: bool = False
    epochs: int | None = 1
    window: int | None = None
    member_lanes: Lanes | None = None
    marks_epochs: bool = False
    keeps_shares: bool = False

    @functools.cached_property
    def lanes(self) -> Lanes:
        return self.member_lanes or Lanes.of(self.shard)

    def host_seed(self, purpose: str) -> int:
        """A seed that differs from host to host."""
        return derive(self.seed, purpose, self.shard.index, self.shard.count)

    def alone(self) -> "Order":
        """The order of a host that has a share of the data to itself."""
        seed = self.host_seed("share") if self.shard.count > 1 else self.seed
        return dataclasses.replace(self, shard=Shard(), seed=seed, member_lanes=None)

    def epochs_from(self, first: int) -> Iterable[int]:
        return itertools.count(first) if self.epochs is None else range(first, self.epochs)

    def marked(self, rows: Rows, epoch: int) -> Rows:
        return {**rows, EPOCH: np.full(length(rows), epoch)} if self.marks_epochs else rows

    def rows_of_window(
        self, position: int, count: int, start: int, *window: int, is_all: bool = False
    ) -> np.ndarray:
        """This host's rows of the window that begins at `position`, for positions from `start`.

        Args:
            window: Its epoch, and its number in that.
            is_all: Whether it holds the whole epoch, in pieces that are too few to mix it.
        """
        if position + count <= start:
            return np.zeros(0, np.int64)
        rows = self.lanes.deal(position, count, derive(self.seed, "window", *window))
        if is_all and count <= _FEW_ROWS:  # Else each lane would have the same few in every epoch.
            rows = permutation(count, derive(self.seed, "all", *window))[rows]
        return rows[max(self.lanes.own_before(start) - self.lanes.own_before(position), 0) :]

    def require_examples(self, in_an_epoch: int) -> None:
        """An endless stream of nothing would hang."""
        if not in_an_epoch and self.epochs is None:
            raise DataError(
                "There is no good example for this host to train on in a whole epoch. Where hosts "
                "keep shares of their own, each needs at least one, and Python code must start "
                "afresh each time that it is called."
            )
