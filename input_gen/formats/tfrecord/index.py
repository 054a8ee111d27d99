"""The index of plain files: where each chunk's first record begins, and which record that is."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from input_gen.base import user_cache
from input_gen.base.errors import DataError, Mismatch
from input_gen.columns.rows import offsets_of
from input_gen.formats.digests import files_digest
from input_gen.formats.stored_files import for_each_file, stop_if_abandoned
from input_gen.formats.tfrecord.files import FRAME_BYTES, HEADER_BYTES, RecordFile
from input_gen.formats.tfrecord.streams import damage_at, frame_width, read_pieces

_PIECE_BYTES = 2**22
_WORTH_HOPPING_BYTES = 2**15  # Records this large are passed over, and only their headers read.


class Index(NamedTuple):
    """A file has an edge before each of its chunks, and one after the last.

    Attributes:
        offsets: For each edge, the byte at which the next record begins.
        indexes: That record's index, counted from the file's `skip`.
        is_damaged: For each file, whether damage ends it early.
    """

    offsets: np.ndarray
    indexes: np.ndarray
    is_damaged: np.ndarray


class Indexer(NamedTuple):
    """A way to index files.

    Attributes:
        record_bytes: About the size of a record.
        mark_damage: Whether every record is checked, and a file ends at its first damaged one.
    """

    chunk_bytes: int
    record_bytes: int
    mark_damage: bool

    def stored(self, files: Sequence[RecordFile]) -> Index | None:
        arrays = user_cache.load_arrays("index", self._key(files))
        return Index(**arrays) if arrays else None

    def make(self, files: Sequence[RecordFile]) -> Index:
        own = for_each_file(self.of_file, files, "Indexing")
        index = Index(*map(np.concatenate, zip(*own, strict=True)))
        if sum(file.size for file in files) >= user_cache.BYTES_WORTH_SAVING:
            user_cache.save_arrays("index", self._key(files), **index._asdict())
        return index

    def of_file(self, file: RecordFile, *, verify: bool = False) -> Index:
        low, high = extent(file)
        wanted = np.append(np.arange(low, high, self.chunk_bytes), high)
        offsets, indexes = np.full((2, len(wanted)), -1, np.int64)
        hops = self.record_bytes >= _WORTH_HOPPING_BYTES and not (verify or self.mark_damage)
        found, count, end, is_damaged = 0, 0, 0, False
        try:
            for bounds in _hop(file) if hops else _walk(file):
                reached = int(np.searchsorted(wanted, bounds[-1], "right"))
                rows = np.searchsorted(bounds, wanted[found:reached])
                offsets[found:reached], indexes[found:reached] = bounds[rows], count + rows
                found, count, end = reached, count + len(bounds) - 1, bounds[-1]
                if found == len(wanted) and not file.is_whole:
                    break
            if file.promised_count not in (None, count) or count < file.skip + (file.count or 0):
                raise damage_at(file, count)
        except Mismatch as fault:
            if not self.mark_damage:
                raise DataError(str(fault)) from None
            offsets[found:], indexes[found:], is_damaged = end, count, True
        return Index(offsets, np.maximum(indexes - file.skip, 0), np.array([is_damaged]))

    def _key(self, files: Sequence[RecordFile]) -> str:
        return f"{files_digest(files)}-{self.chunk_bytes}{'-marked' * self.mark_damage}"


@functools.lru_cache(maxsize=256)
def _extent_of_some(file: RecordFile) -> tuple[int, int]:
    found: dict[int, int] = {}
    count = 0
    for bounds in _until_damage(file):
        found |= {
            x: bounds[x - count] for x in (file.skip, file.stop) if 0 <= x - count < len(bounds)
        }
        if file.stop in found:
            break
        count += len(bounds) - 1
    # Where damage comes first, reading on to the file's end meets it.
    return int(found.get(file.skip, file.size - 1)), int(found.get(file.stop, file.size))


def extent(file: RecordFile) -> tuple[int, int]:
    """The bytes that hold the records which are wanted."""
    return (0, file.size) if file.is_whole else _extent_of_some(file)


def index_at(file: RecordFile, offset: int) -> int:
    """Which record begins at a byte. It reads the file up to there."""
    count = 0
    for bounds in _until_damage(file):
        if offset < bounds[-1]:
            return count + int(np.searchsorted(bounds, offset))
        count += len(bounds) - 1
    return count


def _until_damage(file: RecordFile) -> Iterator[np.ndarray]:
    try:
        yield from _walk(file)
    except Mismatch:
        return


def _walk(file: RecordFile) -> Iterator[np.ndarray]:
    """The bounds of the file's frames, many at a time, once their checksums have been checked."""
    end = 0
    for piece in read_pieces(file, _PIECE_BYTES):
        yield (bounds := end + offsets_of(piece.lengths + FRAME_BYTES))
        end = bounds[-1]


def _hop(file: RecordFile) -> Iterator[np.ndarray]:
    """The same from the headers alone."""
    bounds = [0]
    try:
        with open(file.path, "rb", 0) as source:
            while bounds[-1] < file.size:
                stop_if_abandoned()
                header = os.pread(source.fileno(), HEADER_BYTES, bounds[-1])
                if (end := bounds[-1] + frame_width(header, file)) > file.size:
                    break
                bounds.append(end)
    except (Mismatch, OSError):
        pass
    # The walk says what is wrong, and where.
    yield from [np.array(bounds)] if bounds[-1] == file.size else _walk(file)
