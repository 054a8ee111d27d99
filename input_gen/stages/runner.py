"""`Runner`: decodes stored rows and takes them through some transforms, in a session of its own."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from input_gen.base.errors import DataError, NothingLeft
from input_gen.base.fingerprints import MOST_FILES, spread
from input_gen.base.lazy import op_errors, tf
from input_gen.base.modes import EVAL
from input_gen.columns.blocks import Block
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.handover import Handover
from input_gen.columns.rows import ID, Rows, cut, length, with_objects
from input_gen.order.seeds import derive
from input_gen.runtime.graphs import compile_op, depends_on, message_of, placeholders, sketch
from input_gen.runtime.hashes import row_seeds
from input_gen.sources.source import ReadOptions, Source
from input_gen.stages.transform_list import TransformList
from input_gen.transforms.examples import Examples

Pick = Callable[[list[Examples]], Any]
"""From the examples before and after each transform to the tensors that are wanted."""

Run = Callable[[Rows, int], Any]
"""From stored rows and an epoch to those tensors' values."""

_PIECE_ROWS, _PIECE_BYTES, _PIECE_ROWS_IF_SIZE_UNKNOWN = 8192, 2**23, 16
_PROBED_ROWS, _MOST_PROBED_IF_ENDLESS = 16, 10**6


def failures() -> tuple[type[Exception], ...]:
    """What a run raises for a bad row. A message may quote a record, which need not be text."""
    return (*op_errors(), DataError, UnicodeDecodeError)


class Runner:
    """A run computes only what is picked, so an image that nothing looks at is never decoded.

    Args:
        steps: The transforms. Without any, it only decodes, exactly as the pipeline does.
        crops_at_random: Whether training's crops are random. If not, they are the centre.

    Attributes:
        piece_rows: How many stored rows to run at a time.
        flow: How many rows have gone in so far, and how many have come out of each transform.
    """

    def __init__(
        self, stored: Source, steps: TransformList | None = None, *, crops_at_random: bool = False
    ) -> None:
        self.stored, self.steps = stored, TransformList((), EVAL, 0) if steps is None else steps
        self._in_python, self._crops_at_random = steps is None, crops_at_random
        self.flow, self._lock = np.zeros(len(self.steps) + 1, np.int64), threading.Lock()
        most = _PIECE_ROWS_IF_SIZE_UNKNOWN if stored.decoder.needs_single_batches else _PIECE_ROWS
        self.piece_rows = max(min(most, _PIECE_BYTES // stored.row_bytes), 1)

    def applied(self, block: Block, epoch: tf.Tensor) -> list[Examples]:
        decoder, seeds = self.stored.decoder, None
        if self._crops_at_random:
            seeds = row_seeds(derive(self.steps.seed, "decode"), block[ID], epoch)
        columns = decoder.decode(block, DecodeOptions(seeds, self._in_python))
        return self.steps.applied(decoder.schema, columns, block[ID], epoch)

    def sketched(self, pick: Pick) -> tuple[Any, Callable[[Any], bool]]:
        """What `pick` gives, with no data, and a test of whether tensors vary with the epoch."""
        with sketch():
            block, epoch = placeholders((dict(self.stored.signature), tf.TensorSpec([], tf.int64)))
            return pick(self.applied(block, epoch)), lambda x: depends_on(x, epoch)

    def compiled(self, pick: Pick) -> Run:
        handover = Handover(self.stored.signature)

        def graph(packed: Any, epoch: tf.Tensor) -> Any:
            examples = self.applied(handover.unpack(packed), epoch)
            return pick(examples), tf.stack([each.count for each in examples])

        function = functools.cache(
            lambda: compile_op(graph, handover.spec, tf.TensorSpec([], tf.int64))
        )

        def run(rows: Rows, epoch: int) -> Any:
            with self._lock:
                ready = function()
            found, counts = ready(handover.pack(self.stored.good(rows)), epoch)
            with self._lock:
                self.flow += counts
            return found

        return run

    def explained(self, run: Run, rows: Rows, epoch: int) -> Any:
        """The result, or else the error of the first row that fails by itself."""
        try:
            return run(rows, epoch)
        except failures() as error:
            if (count := length(rows)) == 1:
                raise self.blame(rows, error) from None
            for low, high in ((0, count // 2), (count // 2, count)):
                self.explained(run, cut(rows, low, high), epoch)
            raise DataError(message_of(error)) from None

    def blame(self, row: Rows, error: Exception) -> DataError:
        for _, fault in self.stored.faults(row):
            return DataError(str(fault))
        return DataError(f"{self.place(row, 0)}: a transform fails on it. {message_of(error)}")

    def place(self, rows: Rows, row: int) -> str:
        return self.stored.decoder.place(with_objects(cut(rows, row, row + 1)), 0)

    def first_rows(self) -> Iterator[Rows]:
        """Stored rows to try the transforms on: some units' beginnings, and then all the data."""
        stored, done, options = self.stored, 0, ReadOptions(_PROBED_ROWS)
        units = np.arange(len(stored.units.weights))
        some = units[spread(len(units), MOST_FILES) if len(units) > 1 else []]
        firsts = (next(stored.read(unit, options), None) for unit in some[:, None])
        yield from self._in_growing_pieces(task() for task in firsts if task)
        if stored.traits.examples:  # Code is not asked for more than need be, as it may be slow.
            options = ReadOptions(self.piece_rows)
        for rows in self._in_growing_pieces(task() for task in stored.read(units, options)):
            yield rows
            if (done := done + length(rows)) >= _MOST_PROBED_IF_ENDLESS and self.may_be_endless:
                return

    def require_results(self, *, has_found: bool) -> None:
        """Follows `first_rows`. It is an error if a transform has left nothing of all of them."""
        if not has_found and self.flow[0]:
            step = list(self.steps)[int(np.argmin(self.flow)) - 1]
            among = f"first {self.flow[0]:,} examples" if self.may_be_endless else "data"
            raise NothingLeft(
                f"{step} leaves nothing of the {among}. Check it against the values that "
                "`input-gen inspect` shows, or give it only the `modes` that it is meant for."
            )

    @property
    def may_be_endless(self) -> bool:
        return self.stored.traits.examples is None and len(self.stored.units.weights) == 1

    def _in_growing_pieces(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        """One row may come to a great many bytes, which only trying it shows."""
        size = 1
        for rows in blocks:
            done = 0
            while done < length(rows):
                yield cut(rows, done, done + size)
                done, size = done + size, min(2 * size, self.piece_rows)


def all_columns(examples: list[Examples]) -> Any:
    return examples[-1].whole()[1]
