"""Knows where chunks begin. Without an index it finds that out as they are read.

A chunk holds the records that begin within its bytes. A header has a checksum of its own, so the
first one can be searched for. That is only a guess, as a record could hold TFRecord data itself.
Reading proves it: the records from one edge must lead exactly to the next.
"""

from collections.abc import Sequence

import numpy as np

from input_gen.base import user_cache
from input_gen.base.errors import DataError
from input_gen.columns.rows import offsets_of, ranges
from input_gen.formats.tfrecord.files import HEADER_BYTES, RecordFile
from input_gen.formats.tfrecord.frames import header_places
from input_gen.formats.tfrecord.index import Index, Indexer, extent
from input_gen.formats.tfrecord.ranges import read_ranges

_UNKNOWN = -1
_LEAST_SEARCHED_BYTES, _SEARCHES_IN_A_CHUNK = 64, 16
_LARGEST_SEARCHED_RECORD = 2**20  # Hopping from header to header is cheaper for larger ones.


class Misfit(Exception):
    """A file's records do not lead from edge to edge: a guess is wrong, or it is damaged."""

    def __init__(self, file: int) -> None:
        self.file = file


class Edges:
    """The edges of all files, one after the other. Chunk `c` of file `f` follows edge `c + f`.

    Args:
        may_guess: Whether the records give no sign of holding TFRecord data.

    Attributes:
        index: The files' index, once there is one.
        first_chunks: For each file, the number of its first chunk; then the number of chunks.
        nominal: For each edge, the byte from which on it is the first record.
    """

    def __init__(self, files: Sequence[RecordFile], indexer: Indexer, *, may_guess: bool) -> None:
        self._files, self._indexer = files, indexer
        lows, self._highs = np.array([extent(file) for file in files], np.int64).T
        counts = -(-(self._highs - lows) // indexer.chunk_bytes)
        self.first_chunks = offsets_of(counts)
        self._first_edges = offsets_of(counts + 1)
        self._owners = np.repeat(np.arange(len(files)), counts + 1)
        steps = ranges(np.zeros_like(counts), counts + 1) * indexer.chunk_bytes
        self.nominal = np.minimum(lows[self._owners] + steps, self._highs[self._owners])
        self._offsets = np.full(len(self.nominal), _UNKNOWN)
        self._offsets[self._first_edges[:-1]] = lows
        self._offsets[self._first_edges[1:] - 1] = self._highs
        self._were_used = np.zeros(len(self.nominal), bool)
        self.index = indexer.stored(files)
        is_small = sum(file.size for file in files) < user_cache.BYTES_WORTH_SAVING
        # Damage ends a file, and only reading from its beginning tells which chunks come after.
        if self.index or is_small or indexer.mark_damage or not may_guess:
            self.require_index()

    def require_index(self) -> Index:
        self.index = self.index or self._indexer.make(self._files)
        self._offsets = self.index.offsets
        return self.index

    def offsets(self, edges: np.ndarray) -> np.ndarray:
        """Where the first record after each of these edges begins."""
        self._search(np.unique(edges[self._offsets[edges] == _UNKNOWN]))
        return self._offsets[edges]

    def known(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of these edges' offsets need no search, and the offsets."""
        return self._offsets[edges] != _UNKNOWN, self._offsets[edges]

    def confirm(self, edges: np.ndarray, offsets: np.ndarray) -> None:
        """Notes what reading has shown, unless that is not as it was guessed."""
        known = self._offsets[edges]
        if len(wrong := edges[(known != _UNKNOWN) & (known != offsets)]):
            raise Misfit(int(self._owners[wrong[0]]))
        self._offsets[edges], self._were_used[edges] = offsets, True

    def correct(self, file: int) -> None:
        """Takes the edges of a file that did not read as guessed from a walk, or raises why."""
        if not self._walk(file, verify=True):
            raise DataError(f"{self._files[file].path} has changed while in use. Start again.")

    def _walk(self, file: int, *, verify: bool = False) -> bool:
        """Sets a file's edges by reading it from its beginning. Returns whether any was wrong."""
        own = slice(*self._first_edges[file : file + 2])
        offsets = self._indexer.of_file(self._files[file], verify=verify).offsets
        are_wrong = (self._offsets[own] != offsets) & (self._offsets[own] != _UNKNOWN)
        if (are_wrong & self._were_used[own]).any():
            self.require_index()
            raise DataError(
                f"A record of {self._files[file].path} holds TFRecord data itself, and some of "
                "that was taken for records. The files are indexed now, so start this run anew."
            )
        self._offsets[own] = offsets
        return bool(are_wrong.any())

    def _search(self, edges: np.ndarray) -> None:
        """Looks for the first header after each of these sorted edges, a few bytes at a time."""
        chunk_bytes, record_bytes, _ = self._indexer
        if record_bytes > _LARGEST_SEARCHED_RECORD:
            for file in np.unique(self._owners[edges]).tolist():
                self._walk(file)
            return
        step = max(min(record_bytes, chunk_bytes // _SEARCHES_IN_A_CHUNK), _LEAST_SEARCHED_BYTES)
        met: dict[int, int] = {}
        left, done = edges, 0
        while len(left):
            step = min(step, chunk_bytes)
            self._offsets[left] = self._first_headers(left, done, step)
            left, done, step = left[self._offsets[left] == _UNKNOWN], done + step, step + step // 4
            # Within a very long record, a search ends where another has begun.
            passed = left + done // chunk_bytes
            has_met = (passed > left) & (
                np.isin(passed, edges) | (self._offsets[passed] != _UNKNOWN)
            )
            met |= zip(left[has_met].tolist(), passed[has_met].tolist(), strict=True)
            left = left[~has_met]
        for edge, later in sorted(met.items(), reverse=True):
            self._offsets[edge:later] = self._offsets[later]

    def _first_headers(self, edges: np.ndarray, distance: int, size: int) -> np.ndarray:
        """For each edge, the first header among `size` bytes at a distance, or the file's end."""
        files, starts = self._owners[edges], self.nominal[edges] + distance
        width, room = size + HEADER_BYTES - 1, self._highs[files] - starts
        probes = np.zeros(len(edges) * width, np.uint8)
        wanted = [files, starts, np.minimum(room, width), np.arange(len(edges)) * width]
        read_ranges(self._files, np.stack(wanted, axis=1), probes)
        rows, columns = np.divmod(header_places(probes)[::-1], width)
        found = np.where(room <= size, self._highs[files], _UNKNOWN)
        rows, columns = rows[columns < size], columns[columns < size]
        found[rows] = starts[rows] + columns  # They are reversed, so the first is written last.
        return found
