"""`Order`: all that a stream of examples depends on, apart from the data."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable

from input_gen.errors import DataError
from input_gen.order.lanes import Lanes
from input_gen.order.seeds import derive
from input_gen.order.shares import Shard

ORDER_VERSION = 3
"""Goes up with any change that gives a seed another order, so that resumed runs are told."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """The defaults give one pass over all the data, in stored order.

    Attributes:
        trains: Whether the stream is for training, where hosts should take equally many examples.
        epochs: How many passes there are, or `None` for no end.
        window: How many examples are shuffled together, or `None` for the default.
        member_lanes: For a member of a mixture, the lanes that its examples land in.
        keeps_shares: Whether each of several hosts must have the same examples in every epoch.
        is_portable: Whether the graph reads without Python, as on a TPU's hosts.
        is_on_service: Whether the workers of a data service divide that graph's work.
    """

    shard: Shard = dataclasses.field(default_factory=Shard)
    seed: int = 0
    shuffle: bool = False
    trains: bool = False
    epochs: int | None = 1
    window: int | None = None
    member_lanes: Lanes | None = None
    keeps_shares: bool = False
    is_portable: bool = False
    is_on_service: bool = False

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

    def epochs_from(self, position: int, in_an_epoch: int) -> tuple[Iterable[int], int]:
        """The epochs from that of a position on, and the position at which the first begins.

        Args:
            in_an_epoch: How many examples each holds. If that is not known it is 0, and the stream
                must be read from its beginning.
        """
        first = position // in_an_epoch if in_an_epoch else 0
        epochs = itertools.count(first) if self.epochs is None else range(first, self.epochs)
        return epochs, first * in_an_epoch

    def require_examples(self, in_an_epoch: int) -> None:
        """An endless stream of nothing would hang."""
        if not in_an_epoch and self.epochs is None:
            raise DataError(
                "There is no good example for this host to train on in a whole epoch. Where hosts "
                "keep shares of their own, each needs at least one, and Python code must start "
                "afresh each time that it is called."
            )
