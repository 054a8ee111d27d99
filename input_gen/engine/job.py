"""`Opened`: a generator's options and data for one mode. `Job`: the same, for one host."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from input_gen.engine.mixing.readers import reader_of
from input_gen.engine.placement import Placement
from input_gen.engine.reader import Reader
from input_gen.engine.run_sizes import batches_in_a_run
from input_gen.engine.source import Input
from input_gen.errors import DataError
from input_gen.order.options import Order

if TYPE_CHECKING:
    import tensorflow as tf

    from input_gen.tf.preprocess import Preprocessor
    from input_gen.tf.service import DataService
    from input_gen.transforms.bucket import Bucket


class Start(NamedTuple):
    """Where a dataset begins.

    Attributes:
        position: How many examples all hosts together have taken. It is reached by arithmetic.
        batch: The number of this host's next batch, from which seeds follow.
        read_past: How many more batches to leave out, if that is known only when the graph runs.
    """

    position: int = 0
    batch: int = 0
    read_past: tf.Tensor | None = None

    @property
    def first_batch(self) -> int | tf.Tensor:
        if self.read_past is None:
            return self.batch
        return self.batch + self.read_past


BEGINNING = Start()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Opened:
    """All that any part of input-gen needs of a generator.

    Attributes:
        preprocessors: Its preprocessing, and its model's.
        order: Its order, for a host that is alone.
        bucket: What puts examples of like length in a batch, if anything does.
        service: The service that does this mode's work, if any does.
    """

    mode: str
    source: Input
    preprocessors: Sequence[Preprocessor]
    order: Order
    batch_size: int
    remainder: str | None
    bucket: Bucket | None
    service: DataService | None

    def checked(self) -> Opened:
        """Itself, unless a look at the first examples shows that it cannot work."""
        for fault in self.source.first_faults():
            raise DataError(str(fault))
        if self.service and (reason := self.source.origin.needs_python or self._sorts_here):
            raise ValueError(
                f"This input cannot run on a data service, because {reason}. Write the examples "
                "with write_records and read those files, or leave `service` out."
            )
        return self

    @property
    def _sorts_here(self) -> str | None:
        if self.bucket:
            return f"{self.bucket} runs in the trainer's process"
        return None


@dataclasses.dataclass(frozen=True)
class Job:
    """All that one dataset is built from."""

    opened: Opened
    placement: Placement

    @functools.cached_property
    def order(self) -> Order:
        opened = self.opened
        placement = self.placement
        can_be_portable = not (opened.source.origin.needs_python or opened.bucket)
        return dataclasses.replace(
            opened.order,
            shard=placement.shard,
            is_portable=bool(opened.service) or (placement.on_tpu and can_be_portable),
            is_on_service=bool(opened.service),
        )

    @functools.cached_property
    def reader(self) -> Reader:
        return reader_of(self.opened.source, self.order)

    @property
    def remainder(self) -> str:
        return self.opened.remainder or ("pad" if self.placement.on_tpu else "keep")

    @property
    def has_full_batches(self) -> bool:
        has_no_partial = self.order.epochs is None or self.remainder == "drop"
        return has_no_partial and not self.counts_tokens

    @property
    def counts_tokens(self) -> bool:
        """Whether `tokens_per_batch` decides the batches' sizes."""
        return bool(self.opened.bucket and self.opened.bucket.tokens_per_batch)

    @property
    def run_size(self) -> int:
        """How many rows are decoded together: a whole number of batches."""
        size = self.placement.batch_size
        return size * batches_in_a_run(self.opened.source, size)

    @property
    def batch_bytes(self) -> int:
        return self.placement.batch_size * self.opened.source.row_bytes

    def start_at(self, batch: int) -> Start:
        """Where this host is after so many batches, if every host has taken as many."""
        return Start(batch * self.placement.batch_size * self.placement.shard.count, batch)

    def after(self, start: Start, batches: int) -> Start:
        """The same, counted from another start."""
        return Start(start.position + self.start_at(batches).position, start.batch + batches)
