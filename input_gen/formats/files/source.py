"""What the sources of files have in common, and plain local files as byte ranges."""

import abc
import functools
import hashlib
import operator
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.rows import Rows
from input_gen.engine.source import (
    Access,
    Medium,
    ReadOptions,
    Size,
    Source,
    Task,
    Units,
    Wrapper,
)
from input_gen.formats.files.digests import files_content, files_fingerprint
from input_gen.formats.files.ranges import RangeReader
from input_gen.formats.files.stored_files import are_in_store, for_each_file
from input_gen.io import user_cache
from input_gen.io.fingerprints import Content, of_values
from input_gen.order.offsets import offsets_of
from input_gen.order.sizes import range_bytes

_MANY_OBJECTS = 256
_SMALL_OBJECT_BYTES = 2**22


class RowOffsets(NamedTuple):
    """Where some rows of a file begin, their ids, and where the last one ends.

    Attributes:
        has_tail: Whether the last row ends with the source's `tail`, which the file lacks.
    """

    starts: np.ndarray
    ids: np.ndarray
    end: int
    has_tail: bool = False


class Ranges(NamedTuple):
    """Byte ranges that hold whole rows: an array for each field, and an item for each range."""

    files: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    first_ids: np.ndarray
    counts: np.ndarray
    have_tails: np.ndarray

    def only(self, which: np.ndarray | slice) -> "Ranges":
        return Ranges(*map(operator.itemgetter(which), self))


class FileSource(Source):
    """Files, which are known by their sizes and by samples of their bytes.

    Attributes:
        is_seekable: Whether they can be read from the middle.
        stored_row_bytes: If so, the typical size of a row in them.
        tail: See `RowOffsets`.
    """

    files: Sequence[Any]
    is_seekable: bool
    stored_row_bytes: int
    tail: bytes

    @abc.abstractmethod
    def row_offsets(self, number: int) -> Iterator[RowOffsets]:
        """Finds the rows of a seekable file, by going through it from its beginning."""

    @abc.abstractmethod
    def rows_in(self, data: np.ndarray, ranges: Ranges) -> Rows:
        """The rows of these ranges, whose bytes lie end to end in `data`."""

    @abc.abstractmethod
    def index_key(self) -> str:
        """Text that changes whenever what `row_offsets` finds may."""

    @abc.abstractmethod
    def _names(self) -> list[tuple[Any, ...]]: ...

    @abc.abstractmethod
    def _warn_of_poor_mixing(self, window: int) -> None: ...

    def split(self, window: int) -> Source:
        if not self.is_seekable:
            self._warn_of_poor_mixing(window)
            return self
        size = range_bytes(self.stored_row_bytes, self.size.stored_bytes, window)
        return ByteRanges(self, size)

    def fingerprint(self) -> str:
        return files_fingerprint(self.files)

    def content(self) -> Content:
        return files_content(self.files)

    def identity(self) -> object:
        facts = self._names()
        return f"{len(facts)} files ({hashlib.sha256(repr(facts).encode()).hexdigest()[:12]})"

    def place(self) -> str:
        return of_values(sorted({getattr(file, "place", file.path) for file in self.files}))

    def arrangement(self) -> object:
        # Files of one size can only be told apart, and so be seen to swap places, by their names.
        ranks = sorted(range(len(self.files)), key=lambda at: self.files[at].path)
        return [super().arrangement(), ranks, self.is_seekable]

    def _access_to_the_files(self) -> Access:
        if not are_in_store(self.files):
            return Access()
        sizes = [file.size for file in self.files]
        are_small = len(sizes) > _MANY_OBJECTS and max(sizes) <= _SMALL_OBJECT_BYTES
        return Access(Medium.STORE, has_small_units=are_small)


def name_of(file: Any) -> str:
    return posixpath.basename(file.path)


class ByteRanges(Wrapper):
    """Each unit holds the rows that begin within `size` bytes of a file.

    A byte in the middle of a file does not show where a row begins: a record may hold records, and
    a quoted cell may hold lines. So one pass makes an index, which the user's cache folder keeps.
    """

    inner: FileSource
    reads_windows_whole = True

    def __init__(self, inner: FileSource, size: int) -> None:
        super().__init__(inner)
        self._size = size
        key = of_values(inner.index_key(), size)
        found = user_cache.remembered("ranges", key, inner.size.stored_bytes, self._make_index)
        self.index = Ranges(**found)
        self._reader = RangeReader(inner.files)

    def _size_from(self, inner: Size) -> Size:
        return inner._replace(examples=max(int(self.index.counts.sum()), 1))

    def _access_from(self, inner: Access) -> Access:
        return inner._replace(has_small_units=True, most_open=None)

    def list_units(self) -> Units:
        return Units(self.index.stops - self.index.starts, self.index.first_ids)

    def count(self, options: ReadOptions) -> np.ndarray:
        return self.index.counts

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        yield functools.partial(self.rows_of, units)

    def rows_of(self, units: np.ndarray) -> Rows:
        ranges = self.index.only(units)
        tail = np.frombuffer(self.inner.tail, np.uint8)
        places = offsets_of(ranges.stops - ranges.starts)
        data = np.empty(places[-1], np.uint8)
        is_edge = np.ones(len(places), bool)  # Neighbours are read as one.
        is_edge[1:-1] = ranges.starts[1:] != ranges.stops[:-1]
        is_edge[1:-1] |= ranges.files[1:] != ranges.files[:-1]
        firsts = is_edge[:-1]
        edges = places[is_edge]
        self._reader.read(ranges.files[firsts], ranges.starts[firsts], edges, data)
        for end in places[1:][ranges.have_tails].tolist():
            data[end - len(tail) : end] = tail
        return self.inner.rows_in(data, ranges)

    def _make_index(self) -> user_cache.Arrays:
        numbers = {file: number for number, file in enumerate(self.inner.files)}
        own = for_each_file(lambda x: self._index_of(numbers[x]), self.inner.files, "Indexing")
        return Ranges(*map(np.concatenate, zip(*own, strict=True)))._asdict()

    def _index_of(self, number: int) -> Ranges:
        found = [np.zeros((3, 0), np.int64)]
        rows = 0
        last = -1
        end = 0
        has_tail = False
        for offsets in self.inner.row_offsets(number):
            if len(offsets.starts):
                ranges = offsets.starts // self._size
                firsts = np.flatnonzero(np.diff(ranges, prepend=last))
                found.append(np.stack([offsets.starts[firsts], offsets.ids[firsts], rows + firsts]))
                rows = rows + len(ranges)
                last = ranges[-1]
                end = offsets.end
                has_tail = offsets.has_tail
        starts, ids, before = np.concatenate(found, axis=1)
        stops = np.append(starts, end)[1:]
        counts = np.diff(before, append=rows)
        files = np.full(len(starts), number)
        return Ranges(files, starts, stops, ids, counts, (stops == end) & has_tail)
