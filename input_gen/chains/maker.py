"""`Maker`: the columns that some steps make of stored rows, as arrays."""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.base.errors import DataError
from input_gen.chains.runner import Runner
from input_gen.chains.steps import Steps
from input_gen.columns.rows import Rows, length
from input_gen.columns.store import block_bytes
from input_gen.runtime.graphs import eagerly
from input_gen.sources.source import PartedSource
from input_gen.transforms.examples import Examples
from input_gen.transforms.windows import Windows

_MEASURED_BYTES = 2**23
_log = logging.getLogger("input_gen")


class Maker:
    """`finish` gives the specs and the columns that are wanted of the last step's examples.

    Attributes:
        specs: What `finish` gives first.
        sketched: Its columns, with no data.
        origins_vary: Whether the number of examples depends on the epoch.
        varies: Whether some of the sketched tensors do.
    """

    def __init__(
        self, stored: PartedSource, steps: Steps, finish: Callable[[Examples], tuple[Any, Any]]
    ) -> None:
        for fault in stored.first_faults():
            raise DataError(str(fault))
        self.runner = runner = Runner(stored, steps, crops_at_random=True)
        found, self.varies = runner.sketched(lambda x: (*finish(x[-1]), x[-1].origins))
        self.specs, self.sketched, origins = found
        self.origins_vary, self._has_warned = self.varies(origins), False
        self._make = runner.compiled(lambda x: (finish(x[-1])[1], x[-1].origins, self._lost(x)))

    def __call__(self, rows: Rows, epoch: int) -> tuple[Any, np.ndarray]:
        """The columns, and the stored row that each of their rows is from."""
        columns, origins, lost = self.runner.explained(self._make, rows, epoch)
        for step, own in lost.items():
            if len(own) and not self._has_warned:
                self._has_warned = True
                _warn_of_a_short_episode(self.runner.place(rows, int(own[0])), step)
        return columns, origins

    def first_results(self, most_rows: int) -> Iterator[tuple[int, Any, int]]:
        """From the first piece that gives anything on: its rows, its columns and their rows."""
        stored = size = 0
        with eagerly():
            for rows in self.runner.first_rows():
                columns, origins = self(rows, 0)
                if stored or len(origins):
                    stored, size = stored + length(rows), size + block_bytes(columns)
                    yield length(rows), columns, len(origins)
                if stored >= most_rows or size >= _MEASURED_BYTES:
                    break
        self.runner.require_results(has_found=stored > 0)

    def _lost(self, stages: list[Examples]) -> dict[str, tf.Tensor]:
        """For each `Windows`, the stored rows that it makes nothing of."""
        return {
            repr(step): tf.raw_ops.ListDiff(x=before.origins, y=after.origins).out
            for step, before, after in zip(self.runner.steps, stages, stages[1:], strict=False)
            if isinstance(step, Windows)
        }


@functools.lru_cache(64)  # A generator opens its data many times.
def _warn_of_a_short_episode(place: str, step: str) -> None:
    _log.warning(
        "%s has too few steps for %s, so it gives no example, and nor will others as short. To use "
        "them, lower the size, or pad them in a Map.",
        place,
        step,
    )
