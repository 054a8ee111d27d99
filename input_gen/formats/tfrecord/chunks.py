"""Plain local files as chunks: byte ranges that can each be read alone."""

from collections.abc import Callable, Sequence

import numpy as np

from input_gen.base.errors import DataError
from input_gen.columns.rows import ID, Rows, concatenate, first_id, offsets_of, ranges, take
from input_gen.formats.tfrecord.edges import Edges, Misfit
from input_gen.formats.tfrecord.files import (
    DAMAGE_MARK,
    FRAME_BYTES,
    HEADER_BYTES,
    RecordFile,
)
from input_gen.formats.tfrecord.frames import intact_bounds
from input_gen.formats.tfrecord.index import Indexer
from input_gen.formats.tfrecord.ranges import read_ranges
from input_gen.formats.tfrecord.streams import Piece, damage_at
from input_gen.order.by_chunks import Chunks, Held

DAMAGE_PIECE = Piece(DAMAGE_MARK, np.zeros(1, np.int64), np.array([len(DAMAGE_MARK)], np.int64))


class RecordChunks(Chunks):
    """Until the files are indexed, a row's id is `~(first_id(file) + the byte where it begins)`.

    Args:
        as_rows: Turns records into rows, which lack only their ids.
        may_guess: See `Edges`.
    """

    def __init__(
        self,
        files: Sequence[RecordFile],
        indexer: Indexer,
        per_window: int,
        as_rows: Callable[[Piece], Rows],
        *,
        may_guess: bool,
    ) -> None:
        self._files, self._as_rows = files, as_rows
        self._edges = Edges(files, indexer, may_guess=may_guess)
        self.count, self.per_window = int(self._edges.first_chunks[-1]), per_window
        self._owners = np.repeat(np.arange(len(files)), np.diff(self._edges.first_chunks))
        self._sizes_read = np.full(self.count, -1)

    def sizes(self) -> np.ndarray:
        return np.diff(self._edges.require_index().indexes)[self._edges_before(slice(None))]

    def first_ids(self) -> np.ndarray:
        indexes = self._edges.require_index().indexes
        return first_id(self._owners) + indexes[self._edges_before(slice(None))]

    def unreadable(self) -> Rows | None:
        index = self._edges.index
        if not (index and index.is_damaged.any()):
            return None
        files = np.flatnonzero(index.is_damaged)
        ids = first_id(files) + index.indexes[self._edges.first_chunks[files + 1] + files]
        return {**concatenate([self._as_rows(DAMAGE_PIECE)] * len(ids)), ID: ids}

    def read(self, chunks: np.ndarray, epoch: int = 0) -> Held:
        stored_order = np.argsort(chunks)
        while True:
            try:
                rows, first_rows = self._read_sorted(chunks[stored_order])
                break
            except Misfit as misfit:
                self._edges.correct(misfit.file)
        starts, sizes = np.empty((2, len(chunks)), np.int64)
        starts[stored_order], sizes[stored_order] = first_rows[:-1], np.diff(first_rows)
        self._require_promised_counts(chunks, sizes)
        places = ranges(starts, sizes)
        return Held(sizes, lambda numbers: take(rows, places[numbers]))

    def _edges_before(self, chunks: np.ndarray | slice) -> np.ndarray:
        numbers = np.arange(self.count) if isinstance(chunks, slice) else chunks
        return numbers + self._owners[chunks]

    def _read_sorted(self, chunks: np.ndarray) -> tuple[Rows, np.ndarray]:
        """The chunks' rows, and at which of them each chunk begins and the last one ends."""
        edges, files = self._edges_before(chunks), self._owners[chunks]
        # Neighbouring chunks are read as one range.
        is_first = np.diff(edges, prepend=-2) > 1
        is_last, range_of = np.roll(is_first, -1), np.cumsum(is_first) - 1
        borders = self._edges.offsets(np.concatenate([edges[is_first], edges[is_last] + 1]))
        lows, highs = borders.reshape(2, -1)
        places = offsets_of(np.maximum(highs - lows, 0))
        # A chunk's `shift` turns its places in the buffer into offsets in its file.
        shift = (lows - places[:-1])[range_of]
        are_known, known = self._edges.known(edges)
        hints = np.union1d(places, (known - shift)[are_known].clip(0, places[-1]))
        buffer, bounds = self._read_frames(files[is_first], lows, highs, places, hints)

        begins = np.clip(self._edges.nominal[edges] - shift, places[range_of], places[range_of + 1])
        first_rows = np.append(np.searchsorted(bounds, begins), len(bounds) - 1)
        if index := self._edges.index:
            ids = ranges(first_id(files) + index.indexes[edges], np.diff(first_rows))
        else:
            offsets = [bounds[rows] + shift for rows in (first_rows[:-1], first_rows[1:])]
            self._edges.confirm(np.concatenate([edges, edges + 1]), np.concatenate(offsets))
            ids = ~(np.repeat(first_id(files) + shift, np.diff(first_rows)) + bounds[:-1])
        piece = Piece(buffer, bounds[:-1] + HEADER_BYTES, np.diff(bounds) - FRAME_BYTES)
        return {**self._as_rows(piece), ID: ids}, first_rows

    def _read_frames(
        self,
        files: np.ndarray,
        lows: np.ndarray,
        highs: np.ndarray,
        places: np.ndarray,
        hints: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """These ranges at their `places`, and its frames' bounds. `hints` are likely ones."""
        sizes, buffer = np.diff(places), np.empty(places[-1], np.uint8)
        read_ranges(self._files, np.stack([files, lows, sizes, places[:-1]], axis=1), buffer)
        bounds = intact_bounds(buffer, hints)
        reached = bounds[np.minimum(np.searchsorted(bounds, places[1:]), len(bounds) - 1)]
        if len(misfits := files[(reached != places[1:]) | (highs < lows)]):
            raise Misfit(int(misfits[0]))
        return buffer, bounds

    def _require_promised_counts(self, chunks: np.ndarray, sizes: np.ndarray) -> None:
        """A file that is cut between two records shows only once all its chunks have been read."""
        if self._edges.index or self._sizes_read[chunks].min() >= 0:
            return
        self._sizes_read[chunks] = sizes
        for number in np.unique(self._owners[chunks]).tolist():
            file = self._files[number]
            own = self._sizes_read[slice(*self._edges.first_chunks[number : number + 2])]
            if file.count is not None and own.min() >= 0 and own.sum() != file.count:
                raise DataError(str(damage_at(file, file.skip + int(own.sum()))))
