"""Plain local text as chunks. A chunk holds the rows that begin in its range of bytes.

A row usually begins after any line break, so a fresh start needs no index. A line break in a quoted
cell belies that. At the first sign of one, a pass over the files finds where rows really begin.
"""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from input_gen.base import user_cache
from input_gen.base.errors import DataError
from input_gen.base.fingerprints import of_values
from input_gen.base.machine import cores
from input_gen.columns.rows import Rows, concatenate, first_id, offsets_of, ranges, take
from input_gen.formats.stored_files import for_each_file, require_unchanged
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.lines import MOST_ROW_BYTES, LineTable, too_long
from input_gen.formats.tables.table import Cells, Wanted
from input_gen.order.by_chunks import Chunks, Held
from input_gen.order.sizes import Chunking

_BYTES_PARSED_TOGETHER = 2**22
_BYTES_QUICK_TO_INDEX = 2**24
_LF, _CR_OR_LF = re.compile(rb"\n"), re.compile(rb"[\r\n]")


class _NeedsIndex(Exception):
    pass


class LineChunks(Chunks):
    """`as_rows` turns the wanted cells into rows."""

    def __init__(
        self, table: LineTable, chunking: Chunking, wanted: Wanted, as_rows: Callable[[Cells], Rows]
    ) -> None:
        self._table, self._wanted, self._as_rows = table, wanted, as_rows
        self._size, self.per_window = chunking
        counts = [-(-file.size // self._size) for file in table.files]
        self._files = np.repeat(np.arange(len(counts)), counts)
        self._offsets = ranges(np.zeros(len(counts), np.int64), np.array(counts)) * self._size
        self.count, self._bytes = len(self._files), sum(file.size for file in table.files)
        self._key = of_values(table.key_of(table.files), self._size)
        is_stored = os.path.exists(user_cache.path_in_cache("lines", f"{self._key}.npz"))
        self._is_indexed = self._bytes < _BYTES_QUICK_TO_INDEX or is_stored
        self._guessed_sizes = np.full(self.count, -1)

    def sizes(self) -> np.ndarray:
        self._is_indexed = True
        return self._index["rows"]

    def first_ids(self) -> np.ndarray:
        return first_id(self._files) + self._offsets

    def read(self, chunks: np.ndarray, epoch: int = 0) -> Held:
        order = np.argsort(chunks)
        try:
            pieces = self._read_sorted(chunks[order])
        except _NeedsIndex:
            self._is_indexed = True
            self._require_right_guesses()
            pieces = self._read_sorted(chunks[order])
        starts, sizes = np.empty((2, len(chunks)), np.int64)
        sizes[order] = np.concatenate([counts for counts, _ in pieces])
        if not self._is_indexed:
            self._guessed_sizes[chunks] = sizes
        starts[order] = offsets_of(sizes[order])[:-1]
        found = [rows for _, rows in pieces if rows]
        rows = concatenate(found or [self._as_rows(Cells(ids=sizes[:0], columns={}))])
        places = ranges(starts, sizes)
        return Held(sizes, lambda numbers: take(rows, places[numbers]))

    def _require_right_guesses(self) -> None:
        """A chunk that lies wholly within a quoted cell shows no quote, and may look like rows."""
        guessed = self._guessed_sizes
        for chunk in np.flatnonzero((guessed >= 0) & (guessed != self._index["rows"]))[:1]:
            raise DataError(
                f"A long quoted cell of {self._table.files[self._files[chunk]].path} holds lines "
                "that were taken for rows. The files are indexed now, so start this run anew."
            )

    def _read_sorted(self, chunks: np.ndarray) -> list[tuple[np.ndarray, Rows | None]]:
        table, most = self._table, max(_BYTES_PARSED_TOGETHER // self._size, 1)
        files = [table.files[at] for at in self._files[chunks].tolist()]
        groups, done = [], 0
        for _, alike in itertools.groupby(files, table.dialect_of):
            own = chunks[done : (done := done + len(list(alike)))]
            groups += np.array_split(own, -(-len(own) // most))
        read = functools.partial(self._read_alike, self._index if self._is_indexed else None)
        with ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(read, groups))

    def _read_alike(
        self, index: user_cache.Arrays | None, chunks: np.ndarray
    ) -> tuple[np.ndarray, Rows | None]:
        """The rows in each of these chunks, whose files have one dialect, and those rows."""
        table, files = self._table, self._files[chunks]
        offsets, texts = zip(*self._texts(chunks, index), strict=True)
        edges, data = offsets_of([len(text) for text in texts]), b"".join(texts)
        scan = table.scan(data, table.dialect_of(table.files[files[0]]), edges[1:])
        if scan.has_odd_line and index is None:
            raise _NeedsIndex
        sizes = np.diff(np.searchsorted(scan.starts, edges))
        if not len(scan.starts):
            return sizes, None
        ids = scan.starts + np.repeat(first_id(files) + np.array(offsets) - edges[:-1], sizes)
        cells = table.cells(data, scan, ids, self._wanted)
        if cells.faults and index is None and table.has_quotes:
            raise _NeedsIndex  # The whole chunk may lie within one quoted cell.
        return sizes, self._as_rows(cells)

    def _texts(
        self, chunks: np.ndarray, index: user_cache.Arrays | None
    ) -> Iterator[tuple[int, bytes]]:
        """Each chunk's rows with their line breaks, and the offset at which they begin."""
        for number, own in itertools.groupby(chunks.tolist(), lambda x: int(self._files[x])):
            file = self._table.files[number]
            endings = (b"\n", self._table.dialect_of(file).newline)
            try:
                with open(file.path, "rb", 0) as source:
                    read = functools.partial(os.pread, source.fileno())
                    for chunk in own:
                        if index is None:
                            start, text = self._guess(file, read, int(self._offsets[chunk]))
                        else:
                            start = int(index["starts"][chunk])
                            text = read(int(index["stops"][chunk]) - start, start)
                        is_last = text and start + len(text) == file.size
                        lacks_break = is_last and not text.endswith(endings)
                        yield start, text + b"\n" if lacks_break else text
                require_unchanged(file)
            except OSError as error:
                raise DataError(f"{file.path} cannot be read: {error.strerror or error}.") from None

    def _guess(
        self, file: TableFile, read: Callable[[int, int], bytes], offset: int
    ) -> tuple[int, bytes]:
        dialect = self._table.dialect_of(file)
        first = len(dialect.preamble)
        breaks = _CR_OR_LF if self._table.has_quotes or dialect.newline == b"\r" else _LF
        low = offset - 1 if offset > first else first
        if (last := offset + self._size - 1 - low) < 0:
            return low, b""
        data, start = read(last + 2 * self._table.line_bytes, low), 0
        if offset > first:
            if not (found := breaks.search(data, 0, last)):
                return low, b""
            start = found.end()
        while not (found := breaks.search(data, last)):
            if not (more := read(len(data), low + len(data))):
                break
            if len(data) - last > MOST_ROW_BYTES:
                raise too_long(file, offset)
            data += more
        return low + start, data[start : found.end() if found else None]

    @functools.cached_property
    def _index(self) -> user_cache.Arrays:
        """For each chunk its `rows`, and the offsets at which they `starts` and `stops`."""

        def of_file(file: TableFile) -> np.ndarray:
            rows = np.zeros(-(-file.size // self._size), np.int64)
            edges = np.full(len(rows) + 1, file.size)
            for offset, _, scan in self._table.blocks(file, _BYTES_PARSED_TOGETHER):
                starts = offset + scan.starts
                own, first, counts = np.unique(
                    starts // self._size, return_index=True, return_counts=True
                )
                rows[own] += counts
                edges[own] = np.minimum(edges[own], starts[first])
            edges = np.minimum.accumulate(edges[::-1])[::-1]
            return np.stack([rows, edges[:-1], edges[1:]])

        def make() -> user_cache.Arrays:
            found = np.concatenate(for_each_file(of_file, self._table.files, "Indexing"), axis=1)
            return dict(zip(("rows", "starts", "stops"), found, strict=True))

        return user_cache.remembered("lines", self._key, self._bytes, make)
