"""Tables that are text with a row for each line. Each file is a part."""

import abc
import codecs
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.rows import first_id, split_id
from input_gen.engine.tasks import stop_if_abandoned
from input_gen.errors import DataError, Mismatch
from input_gen.formats.files.digests import files_digest
from input_gen.formats.files.stored_files import (
    for_each_file,
    held,
    looked_at,
    read_bytes,
)
from input_gen.formats.tables.decoding import UTF_8, head_of, text_of, wrong_encoding
from input_gen.formats.tables.files import TableFile, kind_of
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.scanner import Buffer, Scan, Syntax, scan_lines
from input_gen.formats.tables.table import Cells, Part, StoredColumns, Table, Wanted
from input_gen.io import user_cache
from input_gen.io.filesystems import is_local
from input_gen.io.fingerprints import of_values, spread
from input_gen.order.offsets import offsets_of

Parsed = tuple[dict[str, Any], dict[int, Mismatch]]

MOST_ROW_BYTES = 2**26
HEAD_BYTES = 2**20
_BLOCK_BYTES = 2**23
_LEAST_BLOCK_BYTES = 2**12
_LINE_INDEX_BYTES = 2**16
FILES_DESCRIBED = 16
_USUAL_COMPRESSION = 4
_LAST_ASCII = 127
_TEXT = "text"
_PLAIN = Syntax()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """How one file is written.

    Attributes:
        preamble: What comes before its rows: a byte-order mark, a title, the header.
        names: The columns of delimited text. Those without a name are not read.
        decimal_commas: The names of those whose numbers show a decimal comma.
        numeric: The places of those that hold only numbers in the first rows.
        empty: The places of those that only a delimiter at the end of each row makes.
        is_quoting_known: Whether a quoted cell may be trusted to span lines.
    """

    preamble: bytes = b""
    newline: bytes = b"\n"
    syntax: Syntax = _PLAIN
    names: tuple[str, ...] = ()
    decimal_commas: frozenset[str] = frozenset()
    numeric: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    empty: tuple[int, ...] = ()
    is_quoting_known: bool = True


class LineTable(Table):
    """Text files. A subclass says how rows are found, and how they are parsed.

    Attributes:
        is_seekable: Whether it can be read from the middle. Then a row's id holds the byte at
            which it begins, and otherwise its line.
    """

    def __init__(self, files: Sequence[TableFile], options: TableOptions) -> None:
        super().__init__(files, [Part(file, 0, file.size) for file in files], options)
        are_plain = all(is_local(file.path) and not kind_of(file)[1] for file in files)
        self.is_seekable = are_plain and options.encoding == UTF_8
        self._dialects: dict[TableFile, Dialect] = {}
        self._dialect_numbers = np.full(len(files), -1)
        self._first_of_dialect: dict[Dialect, int] = {}
        self._counts: dict[TableFile, int] = {}
        self._lines_before: dict[TableFile, np.ndarray] = {}

    @abc.abstractmethod
    def _parse(self, data: Buffer, scan: Scan, file: TableFile, wanted: Wanted) -> Parsed: ...

    def scan(self, data: Buffer, dialect: Dialect, ends: np.ndarray | None) -> Scan:
        """The rows in a buffer. See `scan_rows` for `ends`."""
        return scan_lines(data, dialect.newline)

    def _sniff(self, file: TableFile) -> Dialect:
        with text_of(file, self.options.encoding) as read:
            head = read(_LINE_INDEX_BYTES)
        mark = codecs.BOM_UTF8 * head.startswith(codecs.BOM_UTF8)
        return Dialect(preamble=mark, newline=newline_of(head))

    def dialect_of(self, file: TableFile) -> Dialect:
        if file not in self._dialects:
            self._dialects[file] = self._sniff(file)
        return self._dialects[file]

    def dialect_numbers(self, files: np.ndarray) -> np.ndarray:
        """For the files with these numbers, a number that those of one dialect share."""
        for file in np.unique(files[self._dialect_numbers[files] < 0]).tolist():
            dialect = self.dialect_of(self.files[file])
            self._dialect_numbers[file] = self._first_of_dialect.setdefault(dialect, file)
        return self._dialect_numbers[files]

    @functools.cached_property
    def line_bytes(self) -> int:
        """About the size of a stored row."""
        head = head_of(max(self.files, key=lambda x: x.size), self.options.encoding, HEAD_BYTES)[0]
        if head:
            return max(len(head) // (max(map(head.count, b"\n\r")) or 1), 1)
        return HEAD_BYTES

    def stored_row_bytes(self, wanted: Wanted) -> int:
        return self.line_bytes

    def estimate_rows(self) -> int:
        sample = looked_at(self.files)
        inflated = sum(x.size * (_USUAL_COMPRESSION if kind_of(x)[1] else 1) for x in sample)
        size = inflated * sum(x.size for x in self.files) // sum(x.size for x in sample)
        return max(size // self.line_bytes, 1)

    def described_files(self) -> Sequence[TableFile]:
        if self._describes_all:
            return self.files
        files = looked_at(self.files)
        return [files[at] for at in spread(len(files), FILES_DESCRIBED)]

    def read(self, part: int, wanted: Wanted, rows: int) -> Iterator[Callable[[], Cells]]:
        file = self.files[part]
        dialect = self.dialect_of(file)
        size = min(max(rows * self.line_bytes, _LEAST_BLOCK_BYTES), _BLOCK_BYTES)
        line = dialect.preamble.count(dialect.newline) + 1
        for offset, data, scan in self.blocks(file, size):
            numbers = offset + scan.starts
            if not self.is_seekable:
                is_break = np.frombuffer(data, np.uint8, scan.done) == dialect.newline[0]
                breaks = np.flatnonzero(is_break)
                numbers = line + np.searchsorted(breaks, scan.starts)
                line = line + len(breaks)
            for first in range(0, len(numbers), 2 * rows):  # A few long rows make blocks large.
                own = slice(first, first + 2 * rows)
                ids = first_id(part) + numbers[own]
                yield functools.partial(self.cells, data, scan.only(own), ids, wanted)

    def cells(self, data: Buffer, scan: Scan, ids: np.ndarray, wanted: Wanted) -> Cells:
        """At least one row, all from files of one dialect."""
        file = self.files[split_id(int(ids[0]))[0]]
        try:
            if np.frombuffer(data, np.uint8).max() > _LAST_ASCII:  # `isascii` would hold the GIL.
                str(memoryview(data)[scan.starts[0] : scan.stops[-1]], UTF_8)
        except UnicodeDecodeError as error:
            row = np.searchsorted(scan.starts, scan.starts[0] + error.start, "right") - 1
            raise wrong_encoding(self.place(int(ids[row])), UTF_8) from None
        columns, faults = self._parse(data, scan, file, wanted)
        return Cells(ids=ids, columns=StoredColumns(columns), faults=faults)

    def blocks(self, file: TableFile, size: int) -> Iterator[tuple[int, bytes, Scan]]:
        """Stretches of about `size` bytes, each with its offset in the text and its rows."""
        dialect = self.dialect_of(file)
        offset = len(dialect.preamble)
        rest = b""
        with text_of(file, self.options.encoding) as read:
            while len(rest) < offset and (more := read(offset)):
                rest += more
            rest = rest[offset:]
            has_ended = False
            while not has_ended:
                stop_if_abandoned()
                data = b"".join([rest, more := read(max(size, len(rest)))])  # Without the GIL.
                if not data:
                    return
                has_ended = not more
                if has_ended and not data.endswith((b"\n", dialect.newline)):
                    data += b"\n"
                scan = self.scan(data, dialect, np.array([len(data)]) if has_ended else None)
                rest = data[scan.done :]
                if len(rest) > MOST_ROW_BYTES:
                    raise too_long(file, offset + scan.done)
                yield offset, data, scan
                offset += scan.done

    def count(self, parts: Sequence[int]) -> list[int]:
        def count(file: TableFile) -> int:
            with held(file):
                return sum(len(scan.starts) for _, _, scan in self.blocks(file, _BLOCK_BYTES))

        files = [self.files[part] for part in parts]
        unknown = [file for file in files if file not in self._counts]
        if unknown:
            found = user_cache.remembered(
                "rows",
                self.key_of(unknown),
                sum(file.size for file in unknown),
                lambda: {"counts": np.array(for_each_file(count, unknown, "Counting"))},
            )
            self._counts.update(zip(unknown, found["counts"].tolist(), strict=True))
        return [self._counts[file] for file in files]

    def key_of(self, files: Sequence[TableFile]) -> str:
        """Changes whenever the rows that are found in these files may."""
        first = self.dialect_of(self.files[0])
        how = type(self).__name__, repr(self.options), first.preamble, first.newline, first.syntax
        return of_values(files_digest(files), how)

    def place(self, row_id: int) -> str:
        part, number = split_id(row_id)
        file = self.files[part]
        return f"{file.path}, line {self._line_at(file, number) if self.is_seekable else number}"

    def _line_at(self, file: TableFile, offset: int) -> int:
        newline = self.dialect_of(file).newline
        (block, rest) = divmod(offset, _LINE_INDEX_BYTES)
        if block and file not in self._lines_before:
            with text_of(file, UTF_8) as read:
                blocks = iter(lambda: read(_LINE_INDEX_BYTES), b"")
                self._lines_before[file] = offsets_of([each.count(newline) for each in blocks])
        before = int(self._lines_before[file][block]) if block else 0
        return before + read_bytes(file, offset - rest, rest).count(newline) + 1


class TextTable(LineTable):
    """Every line is a value of the column `text`, even an empty one."""

    def columns_of(self, file: TableFile) -> Mapping[str, pa.DataType]:
        return {_TEXT: pa.string()}

    def _parse(self, data: Buffer, scan: Scan, file: TableFile, wanted: Wanted) -> Parsed:
        edges = np.stack([scan.starts, scan.stops], axis=1).ravel()
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
        with_breaks = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers)
        lines = with_breaks.take(np.arange(0, len(edges), 2))
        return {name: lines for name in wanted if self.type_of(file, name) is not None}, {}


def newline_of(head: bytes) -> bytes:
    """Old Macs, and some of Excel's exports, end their lines with CR alone."""
    if b"\r" in head.rstrip() and b"\n" not in head.rstrip():
        return b"\r"
    return b"\n"


def too_long(file: TableFile, offset: int) -> DataError:
    return DataError(
        f"{file.path}: the row at byte {offset:,} is longer than {MOST_ROW_BYTES >> 20} MiB, which "
        "is the limit. Write such data as Parquet."
    )
