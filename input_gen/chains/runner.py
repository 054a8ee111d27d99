"""`Runner`: decodes stored rows and takes them through some steps, in a session of its own."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.base.errors import DataError
from input_gen.base.fingerprints import MOST_FILES, spread
from input_gen.chains.steps import Steps
from input_gen.columns.blocks import Block
from input_gen.columns.handover import as_block, feedable
from input_gen.columns.rows import ID, Rows, cut, length, with_objects
from input_gen.order.seeds import derive
from input_gen.order.shares import Slice
from input_gen.runtime.graphs import compile_op, depends_on, message_of, placeholders, sketch
from input_gen.runtime.hashes import row_seeds
from input_gen.runtime.site import Site
from input_gen.sources.source import PartedSource, Visit
from input_gen.transforms.examples import Examples

FAILURES = (tf.errors.OpError, UnicodeDecodeError)  # The message may quote a record.

Pick = Callable[[list[Examples]], Any]
"""From the examples before and after each step to the tensors that are wanted."""
Run = Callable[[Rows, int], Any]
"""From stored rows and an epoch to those tensors' values."""

_PIECE_ROWS, _PIECE_BYTES, _PIECE_ROWS_IF_SIZE_UNKNOWN = 8192, 2**23, 16
_PROBED_ROWS, _MOST_PROBED_IF_ENDLESS = 16, 10**6
_EPOCH = tf.TensorSpec([], tf.int64)


class Runner:
    """A run computes only what is picked, so an image that nothing looks at is never decoded.

    Args:
        crops_at_random: Whether training's crops are random. If not, they are the centre.

    Attributes:
        piece_rows: How many stored rows to run at a time.
        flow: How many rows have gone in so far, and how many have come out of each step.
    """

    def __init__(self, stored: PartedSource, steps: Steps, *, crops_at_random: bool) -> None:
        self.stored, self.steps, self._crops_at_random = stored, steps, crops_at_random
        self.flow, self._lock = np.zeros(len(steps) + 1, np.int64), threading.Lock()
        size = max(stored.decoder.row_bytes, stored.traits.example_bytes)
        most = _PIECE_ROWS if stored.decoder.knows_row_bytes else _PIECE_ROWS_IF_SIZE_UNKNOWN
        self.piece_rows = max(min(most, _PIECE_BYTES // size), 1)

    def stages(self, block: Block, epoch: tf.Tensor) -> list[Examples]:
        decoder, seeds = self.stored.decoder, None
        if self._crops_at_random:
            seeds = row_seeds(derive(self.steps.seed, "decode"), block[ID], epoch)
        columns = decoder.decode(block, seeds, Site.ANYWHERE)
        return self.steps.stages(decoder.schema, columns, block[ID], epoch)

    def sketched(self, pick: Pick) -> tuple[Any, Callable[[Any], bool]]:
        """What `pick` gives, with no data, and a test of whether tensors vary with the epoch."""
        with sketch():
            rows, epoch = placeholders((dict(self.stored.signature), _EPOCH))
            return pick(self.stages(as_block(rows), epoch)), lambda x: depends_on(x, epoch)

    def compiled(self, pick: Pick) -> Run:
        def graph(rows: Rows, epoch: tf.Tensor) -> Any:
            stages = self.stages(as_block(rows), epoch)
            return pick(stages), tf.stack([each.count for each in stages])

        @functools.cache
        def function() -> Run:
            return compile_op(graph, dict(self.stored.signature), _EPOCH)

        def run(rows: Rows, epoch: int) -> Any:
            with self._lock:
                ready = function()
            found, counts = ready(feedable(rows), epoch)
            with self._lock:
                self.flow += counts
            return found

        return run

    def explained(self, run: Run, rows: Rows, epoch: int) -> Any:
        """The result, or else the error of the first row that fails by itself."""
        try:
            return run(rows, epoch)
        except FAILURES as error:
            if (count := length(rows)) == 1:
                raise self.blame(rows, error) from None
            for low, high in ((0, count // 2), (count // 2, count)):
                self.explained(run, cut(rows, low, high), epoch)
            raise DataError(message_of(error)) from None

    def blame(self, row: Rows, error: Exception) -> DataError:
        for _, fault in self.stored.decoder.faults(with_objects(row)):
            return DataError(str(fault))
        return DataError(f"{self.place(row, 0)}: a transform fails on it. {message_of(error)}")

    def place(self, rows: Rows, row: int) -> str:
        return self.stored.decoder.place(with_objects(cut(rows, row, row + 1)), 0)

    def first_rows(self) -> Iterator[Rows]:
        """Stored rows for a look at the data: some parts' beginnings, and then all of it."""
        stored, done = self.stored, 0
        parts = spread(len(stored.sizes), MOST_FILES) if len(stored.sizes) > 1 else []
        firsts = (next(stored.read(Slice(x), Visit(block_rows=_PROBED_ROWS)), None) for x in parts)
        yield from self._in_growing_pieces(filter(None, firsts))
        # Code is not asked for more than need be, as it may be slow.
        visit = Visit(block_rows=self.piece_rows if stored.traits.examples else _PROBED_ROWS)
        blocks = (rows for piece in stored.whole_parts() for rows in stored.read(piece, visit))
        for rows in self._in_growing_pieces(blocks):
            yield rows
            if (done := done + length(rows)) >= _MOST_PROBED_IF_ENDLESS and self.may_be_endless:
                return

    def require_results(self, *, has_found: bool) -> None:
        """Follows `first_rows`. It is an error if a step has left nothing of all of them."""
        if not has_found and self.flow[0]:
            step = list(self.steps)[int(np.argmin(self.flow)) - 1]
            among = f"first {self.flow[0]:,} examples" if self.may_be_endless else "data"
            raise DataError(
                f"{step} leaves nothing of the {among}. Check it against the values that "
                "`input-gen inspect` shows, or give it only the `modes` that it is meant for."
            )

    @property
    def may_be_endless(self) -> bool:
        return self.stored.traits.examples is None and len(self.stored.sizes) == 1

    def _in_growing_pieces(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        """One row may come to a great many bytes, which only trying it shows."""
        size = 1
        for rows in blocks:
            done = 0
            while done < length(rows):
                yield cut(rows, done, done + size)
                done, size = done + size, min(2 * size, self.piece_rows)
