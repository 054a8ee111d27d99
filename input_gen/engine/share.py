"""`Share`: the units that one host has to itself, where hosts do not share one stream."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from input_gen.engine.rows import selected
from input_gen.engine.source import (
    ReadOptions,
    Size,
    Source,
    Task,
    Units,
    Wrapper,
)
from input_gen.engine.tasks import Ready
from input_gen.io.user_cache import BYTES_WORTH_SAVING
from input_gen.order.options import Order
from input_gen.order.shares import Slice, share_of


class Share(Wrapper):
    """Of a unit that several hosts must divide, it takes every so-manyth row."""

    def __init__(self, inner: Source, order: Order, *, by_row: bool) -> None:
        super().__init__(inner)
        self._hosts = order.shard.count
        weights = inner.units.weights
        # In training, the examples of a smaller share would come more often. And bytes are a poor
        # measure of a few rows.
        is_small = (
            0 < inner.size.stored_bytes < BYTES_WORTH_SAVING and not inner.access.has_small_units
        )
        if (order.trains and (inner.size.stored_bytes or inner.origin.made_by)) or is_small:
            counts = self._inner_counts(ReadOptions(shard=order.shard))
            if counts is not None:
                weights = counts
        slices = share_of(weights.tolist(), order.shard, by_row=by_row)
        self.slices = np.array(slices, np.int64).reshape(-1, len(Slice._fields))

    def list_units(self) -> Units:
        units, strides, _ = self.slices.T
        weights, first_ids = self.inner.units
        return Units(-(-weights[units] // strides), first_ids[units])

    def count(self, options: ReadOptions) -> np.ndarray | None:
        (units, strides, offsets) = self.slices.T
        counts = self._inner_counts(options)
        if counts is None:
            return None
        return np.maximum(-((offsets - counts[units]) // strides), 0)

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        if (self.slices[units, 1] == 1).all():
            yield from self.inner.read(self.slices[units, 0], options._replace(hosts=1))
            return
        for unit, stride, offset in self.slices[units].tolist():
            done = 0
            tasks = self.inner.read(np.array([unit]), options._replace(hosts=stride))
            for rows in (task() for task in tasks):
                own = np.arange((offset - done) % stride, len(rows), stride)
                done += len(rows)
                yield Ready(selected(rows, own))

    def _size_from(self, inner: Size) -> Size:
        return inner._replace(examples=inner.examples and -(-inner.examples // self._hosts))

    def _inner_counts(self, options: ReadOptions) -> np.ndarray | None:
        return self.inner.count(options._replace(hosts=self._hosts))
