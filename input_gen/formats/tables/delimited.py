"""CSV and its kin. Cells stay text until a spec says what they are.

A file's dialect is a guess from its first rows, so every later row is checked against it.
"""

import functools
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from input_gen.engine.columns.arrow_types import nulls_in
from input_gen.engine.rows import split_id
from input_gen.errors import DataError, Mismatch, counted
from input_gen.formats.files.stored_files import read_bytes
from input_gen.formats.tables.decoding import text_of
from input_gen.formats.tables.dialect import sniff
from input_gen.formats.tables.files import TableFile, kind_of
from input_gen.formats.tables.headers import is_word
from input_gen.formats.tables.lines import HEAD_BYTES, Dialect, LineTable, Parsed
from input_gen.formats.tables.numbers import DOUBTFUL_POINT, SURE_COMMA, SURE_POINT, matches
from input_gen.formats.tables.options import DOUBLE, TableOptions
from input_gen.formats.tables.scanner import Buffer, Scan, holds, scan_rows
from input_gen.formats.tables.splitting import split, split_quickly
from input_gen.formats.tables.table import Cells, Wanted, matching
from input_gen.formats.tables.totals import refuse_totals
from input_gen.io.filesystems import is_local
from input_gen.specs import dtypes

_STRAY_QUOTE = (
    "a quote opens a cell, but none closes it at a cell's end. Quote the whole cell, and double "
    "the quotes within it. If the file writes a quote as \\\", set quoting='backslash', and if its "
    "quotes are plain text, quoting='none'."
)
_JOINED_ROWS = (
    "a quote opens a cell that a later line closes, but each of these lines is a whole row too. "
    "Set quoting='none' if quotes are plain text, or quoting='double' if this is one cell."
)
_BYTES_COMPARED = 2**18


class _Plan(NamedTuple):
    """The number of each wanted column that a file has, and those that show a decimal comma."""

    numbers: dict[str, int]
    decimal_commas: frozenset[str]


class CsvTable(LineTable):
    """`names` are those that the specs read, which help to find the header."""

    is_text = spells_times = True

    def __init__(
        self, files: Sequence[TableFile], options: TableOptions, names: Collection[str]
    ) -> None:
        super().__init__(files, options)
        self._names = names
        self._numbers: dict[tuple[int, str], int | None] = {}
        self._doubtful_number = functools.cache(self._find_doubtful_number)

    def columns_of(self, file: TableFile) -> Mapping[str, pa.DataType]:
        return dict.fromkeys(filter(None, self.dialect_of(file).names), pa.string())

    def type_of(self, file: TableFile, name: str) -> pa.DataType | None:
        is_empty = not self.dialect_of(file).names
        if is_empty or self._number_of(file, name) is not None:
            return pa.string()
        return None

    def layout_of(self, file: TableFile) -> object:
        return id(self.dialect_of(file).names)

    def scan(self, data: Buffer, dialect: Dialect, ends: np.ndarray | None) -> Scan:
        return scan_rows(data, dialect.syntax, ends)

    def cells(self, data: Buffer, scan: Scan, ids: np.ndarray, wanted: Wanted) -> Cells:
        cells = super().cells(data, scan, ids, wanted)
        file = self.files[split_id(int(ids[0]))[0]]
        dialect = self.dialect_of(file)
        if not dialect.is_quoting_known and (row := _first_joined_row(scan, dialect)) is not None:
            raise DataError(f"{self.place(int(ids[row]))}: {_JOINED_ROWS}")
        cells.decimal_commas = self._plan_for(file, wanted).decimal_commas
        cells.is_comma_separated = dialect.syntax.delimiter == b","
        if len(scan.quoted) if dialect.syntax.delimiter == b"," else holds(data, ord(",")):
            self._require_one_decimal_mark(cells, wanted)
        return cells

    def _sniff(self, file: TableFile) -> Dialect:
        dialect = self._dialect_like_the_first(file) or sniff(file, self.options, self._names)
        if is_local(file.path) and not kind_of(file)[1]:
            refuse_totals(file, dialect)
        return dialect

    def _dialect_like_the_first(self, file: TableFile) -> Dialect | None:
        """Sniffing takes milliseconds, so a file that begins like the first gets its dialect."""
        if file != self.files[0] and not self.options.column_names:
            first = self.dialect_of(self.files[0])
            size = 4 * len(first.preamble) + _BYTES_COMPARED  # 4 bytes may make one.
            if self.is_seekable:
                head = read_bytes(file, 0, size)
            else:
                with text_of(file, self.options.encoding) as read:
                    head = read(size)
            is_plain = first.syntax.quoting == DOUBLE and not (first.decimal_commas or first.empty)
            telling = b'"' if first.syntax.delimiter == b"\t" else b'\\"'
            has_its_header = head.startswith((first.preamble + b"\n", first.preamble + b"\r"))
            if first.names and is_plain and has_its_header and telling not in head:
                return first
        return None

    def _parse(self, data: Buffer, scan: Scan, file: TableFile, wanted: Wanted) -> Parsed:
        dialect = self.dialect_of(file)
        count = len(scan.starts)
        numbers = self._plan_for(file, wanted).numbers
        # A survey reads few rows, and is not worth the time that kernels take to load.
        cut = split if next(iter(wanted.values()), None) is None else split_quickly
        strays = scan.strays[(scan.strays >= scan.starts[0]) & (scan.strays < scan.stops[-1])]
        rows = np.searchsorted(scan.starts, strays, "right") - 1
        faults = {row: Mismatch("quote", "", _STRAY_QUOTE) for row in rows.tolist()}

        def good_rows() -> dict[int, pa.Array]:
            is_good = np.ones(count, bool)
            read = {0, *numbers.values(), *dialect.empty}
            is_good[list(faults)] = False
            columns = cut(data, scan.only(is_good), dialect.syntax, len(dialect.names), read)
            places = pa.array(np.cumsum(is_good) - 1, mask=~is_good) if faults else None
            if faults:
                return {at: x.take(places) for at, x in columns.items()}
            return columns

        try:
            columns = good_rows()
        except pa.ArrowInvalid:
            faults = _rows_of_another_width(scan.widths(dialect.syntax), dialect) | faults
            columns = good_rows()
        for at in (at for at in dialect.empty if columns[at].null_count < count):
            named = len(dialect.names) - len(dialect.empty)
            for row in np.flatnonzero(~nulls_in(columns[at])).tolist():
                faults[row] = _width_fault(at + 1, named, dialect)
            columns = good_rows()
        assert len(columns[0]) == count
        return dict(zip(numbers, map(columns.get, numbers.values()), strict=True)), faults

    def _plan_for(self, file: TableFile, wanted: Wanted) -> _Plan:
        key = id(self.dialect_of(file)), *wanted
        return self.fact(CsvTable._plan, file, wanted, key=key)

    def _plan(self, file: TableFile, wanted: Wanted) -> _Plan:
        dialect = self.dialect_of(file)
        numbers = {x: at for x in wanted if (at := self._number_of(file, x)) is not None}
        commas = (
            name for name, at in numbers.items() if dialect.names[at] in dialect.decimal_commas
        )
        return _Plan(numbers, frozenset(commas))

    def _require_one_decimal_mark(self, cells: Cells, wanted: Wanted) -> None:
        """After a decimal comma, 1.200 anywhere in the same file may well mean 1200."""
        names = self.fact(_not_read_as_text, wanted, key=(*wanted, *map(id, wanted.values())))[0]
        names = list(filter(cells.columns.data.__contains__, names))
        names = list(itertools.filterfalse(cells.decimal_commas.__contains__, names))
        arrays = list(map(cells.columns.data.__getitem__, names))
        if not (arrays and holds(pa.concat_arrays(arrays).buffers()[2] or b"", ord(","))):
            return
        for name, texts in zip(names, arrays, strict=True):
            rows = np.flatnonzero(matches(texts, SURE_COMMA))
            for part, at in zip(*np.unique(split_id(cells.ids[rows])[0], True), strict=True):
                other = self._doubtful_number(self.files[part])
                if other:
                    raise DataError(
                        f"{self.place(int(cells.ids[rows[at]]))}: feature {name!r} holds "
                        f"{texts[int(rows[at])].as_py()!r}, with a decimal comma, so the point of "
                        f"{other!r} in this file may part either thousands or decimals. Save the "
                        "file with no marks between the thousands, or set dtypes if it is text."
                    )

    def _find_doubtful_number(self, file: TableFile) -> str | None:
        """A cell such as 1.200, unless another shows that the file has decimal points."""
        syntax = self.dialect_of(file).syntax
        found = None
        edge = f"[{re.escape(syntax.mark.decode())}\\r\\n]"
        doubtful, sure = (
            re.compile(f'(?:^|{edge})[ "]*({x})[ "]*{edge}'.encode())
            for x in (DOUBTFUL_POINT, SURE_POINT)
        )
        for _, _, scan in self.blocks(file, HEAD_BYTES):
            if sure.search(scan.text):
                return None
            found = found or doubtful.search(scan.text)
        if found:
            return found[1].decode()
        return None

    def _number_of(self, file: TableFile, name: str) -> int | None:
        names = self.dialect_of(file).names
        key = (id(names), name)
        if key not in self._numbers:
            found = matching(name, names, file)
            self._numbers[key] = None if found is None else names.index(found)
        return self._numbers[key]


def _not_read_as_text(_: CsvTable, wanted: Wanted) -> tuple[list[str], Wanted]:
    """Those names, and `wanted` itself, which keeps the ids of its specs from being used again."""
    return [name for name, x in wanted.items() if x is None or x.dtype != dtypes.string], wanted


def _first_joined_row(scan: Scan, dialect: Dialect) -> int | None:
    """A row of several lines, each of which could as well be a row of a file without quoting."""
    breaks = scan.quoted_breaks
    breaks = breaks[(breaks >= scan.starts[0]) & (breaks < scan.stops[-1])]
    rows = np.unique(np.searchsorted(scan.starts, breaks, "right") - 1).tolist()

    def is_a_row(line: bytes) -> bool:
        cells = [cell.decode().strip() for cell in line.split(dialect.syntax.mark)]
        is_as_wide = len(cells) == len(dialect.names) > 1
        return is_as_wide and not any(is_word(cells[at]) for at in dialect.numeric)

    for row in rows:
        lines = bytes(scan.text[scan.starts[row] : scan.stops[row]]).splitlines()
        if all(map(is_a_row, lines)):
            return int(row)
    return None


def _rows_of_another_width(widths: np.ndarray, dialect: Dialect) -> dict[int, Mismatch]:
    wanted = len(dialect.names)
    rows = np.flatnonzero(widths != wanted).tolist()
    return {row: _width_fault(int(widths[row]), wanted, dialect) for row in rows}


def _width_fault(width: int, wanted: int, dialect: Dialect) -> Mismatch:
    remedy = (
        f"A cell that holds {dialect.syntax.delimiter.decode()!r} must be quoted."
        if width > wanted
        else "Complete the row, or remove it if it is a note."
    )
    cells = counted(width, "cell")
    return Mismatch("cells", "", f"the row has {cells}, but the table has {wanted}. {remedy}")
