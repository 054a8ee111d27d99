"""`Runner`: decodes stored rows, and takes them through some transforms."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.deferred import Deferred, Program, empties, map_deferred
from input_gen.engine.decoder import CENTRE, Inputs, Pieces
from input_gen.engine.images.decoder import Crops
from input_gen.engine.images.resizing import DRAWS
from input_gen.engine.rows import EPOCH, ID, Rows, column_of, concatenate, with_epoch
from input_gen.engine.source import ReadOptions, Source
from input_gen.engine.steps.step_list import StepList
from input_gen.errors import DataError, NothingLeft
from input_gen.io.fingerprints import MOST_FILES, spread
from input_gen.modes import EVAL
from input_gen.order.seeds import derive

Run = Callable[[Pieces], Any]
"""From rows that are fetched to the values of some results."""

_PIECE_ROWS = 8192
_PIECE_BYTES = 2**23
_PIECE_ROWS_IF_SIZE_UNKNOWN = 16
_PROBED_ROWS = 16
_MOST_PROBED_IF_ENDLESS = 10**6


class Runner:
    """A run works out only the results that it is for, so an image may never be decoded.

    Args:
        steps: The transforms. Without any, it only decodes.
        crops_at_random: Whether training's crops are random. If not, they are the centre.

    Attributes:
        examples: Those before the first transform, and after each.
        piece_rows: How many stored rows to run at a time.
        flow: How many rows have gone in so far, and how many have come out of each transform.
    """

    def __init__(
        self, stored: Source, steps: StepList | None = None, *, crops_at_random: bool = False
    ) -> None:
        self.stored = stored
        self.steps = StepList((), EVAL, 0) if steps is None else steps
        self.flow = np.zeros(len(self.steps) + 1, np.int64)
        self._lock = threading.Lock()
        self._is_random = crops_at_random and stored.decoder.is_random
        most = _PIECE_ROWS_IF_SIZE_UNKNOWN if stored.decoder.needs_single_batches else _PIECE_ROWS
        self.piece_rows = max(min(most, _PIECE_BYTES // stored.row_bytes), 1)

        no_rows = np.zeros(0, np.int64)
        pieces = Deferred(None, (), None)
        ids = Deferred(ids_in, (pieces,), no_rows)
        self._epochs = Deferred(epochs_of, (pieces,), no_rows, is_random=True)
        columns = stored.decoder.deferred(Inputs(pieces, ids, self._epochs, self._deferred_crops))
        self.examples = self.steps.applied(ops, stored.schema, columns, ids, self._epochs)

    def crops(self, identities: np.ndarray, epochs: np.ndarray) -> Crops:
        """Each example's follow from its identity and its epoch, whichever rows are beside it."""
        seeds = ops.row_seeds(derive(self.steps.seed, "decode"), identities, epochs)
        draws = ops.as_share(ops.mixed(seeds[:, :1], np.arange(DRAWS))).astype(np.float32)
        return Crops(draws, self.stored.kept_pixels)

    def compiled(self, results: Any) -> Run:
        """For a structure of columns of its `examples`."""
        program = Program([results, [each.origins for each in self.examples]])

        def run(pieces: Pieces) -> Any:
            if not any(map(len, pieces)):
                return empties(results)
            found, origins = program(pieces)
            with self._lock:
                self.flow += list(map(len, origins))
            return found

        return run

    def explained(self, run: Run, pieces: Pieces) -> Any:
        """The result, or else the error of the first row that fails by itself."""
        try:
            return run(pieces)
        except DataError as error:
            rows = concatenate(pieces)
            count = len(rows)
            if count == 1:
                raise self.blame(rows, error) from error.__cause__
            for low, high in ((0, count // 2), (count // 2, count)):
                self.explained(run, [rows[low:high]])
            raise

    def blame(self, row: Rows, error: DataError) -> DataError:
        """For one row that is fetched."""
        place = self.place(row, 0)
        if str(error).startswith(place):
            return error
        for _, fault in self.stored.decoder.stored.checked([row])[1]:
            return DataError(str(fault))
        return DataError(f"{place}: a transform fails on it. {error}")

    def fetched(self, rows: Rows, epoch: int = 0) -> Pieces:
        """Rows as they are read, as a run takes them."""
        return [self.stored.fetch(with_epoch(rows, epoch))]

    def place(self, rows: Rows, row: int) -> str:
        return self.stored.decoder.stored.place([rows], row)

    def first_rows(self) -> Iterator[Rows]:
        """Stored rows to try the transforms on: some units' beginnings, and then all the data."""
        stored = self.stored
        options = ReadOptions(_PROBED_ROWS)
        units = np.arange(len(stored.units.weights))
        some = units[spread(len(units), MOST_FILES) if len(units) > 1 else []]
        firsts = (next(stored.read(unit, options), None) for unit in some[:, None])
        yield from self._in_growing_pieces(task() for task in firsts if task)
        if stored.size.examples:  # Code is not asked for more than need be, as it may be slow.
            options = ReadOptions(self.piece_rows)
        done = 0
        for rows in self._in_growing_pieces(task() for task in stored.read(units, options)):
            yield rows
            done += len(rows)
            if done >= _MOST_PROBED_IF_ENDLESS and self.may_be_endless:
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
        return self.stored.size.examples is None and len(self.stored.units.weights) == 1

    def _deferred_crops(self, identities: Deferred) -> Deferred:
        if self._is_random:
            return Deferred.of(self.crops, identities, self._epochs)
        return Deferred.of(lambda: CENTRE)

    def _in_growing_pieces(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        """One row may come to a great many bytes, which only trying it shows."""
        size = 1
        for rows in blocks:
            done = 0
            while done < len(rows):
                yield rows[done : done + size]
                done += size
                size = min(2 * size, self.piece_rows)


def ids_in(pieces: Pieces) -> np.ndarray:
    return np.asarray(column_of(pieces, ID).to_numpy())


def epochs_of(pieces: Pieces) -> np.ndarray:
    if EPOCH in pieces[0].schema.names:
        return np.asarray(column_of(pieces, EPOCH).to_numpy())
    return np.zeros(sum(map(len, pieces)), np.int64)


def with_objects(results: Any) -> Any:
    """The same columns, with their strings as `bytes` objects."""
    return map_deferred(functools.partial(Deferred.of, ops.as_objects), results)
