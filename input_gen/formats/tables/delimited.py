"""CSV and its kin. Arrow only splits the cells: they stay text until a spec says what they are."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.csv

from input_gen.base.errors import Mismatch
from input_gen.columns.rows import split_id
from input_gen.formats.tables.decoding import text_of
from input_gen.formats.tables.dialect import sniff
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.lines import Dialect, LineTable, Parsed
from input_gen.formats.tables.nested import Nested
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.scanner import QUOTE, Scan, padding, scan_rows
from input_gen.formats.tables.table import Cells, Wanted, matching

_STRAY_QUOTE = (
    "a quote opens a cell, but none closes it at a cell's end. Quote the whole cell, and double "
    "the quotes within it."
)


class CsvTable(LineTable):
    """`names` are those that the specs read, which help to find the header."""

    is_text = True
    line_breaks = b"\r\n"

    def __init__(
        self, files: Sequence[TableFile], options: TableOptions, names: Collection[str]
    ) -> None:
        super().__init__(files, options)
        self._names = names
        self._numbers: dict[tuple[int, str], int | None] = {}

    def columns_of(self, file: TableFile) -> Mapping[str, pa.DataType]:
        return dict.fromkeys(filter(None, self.dialect_of(file).names), pa.string())

    def type_of(self, file: TableFile, name: str) -> pa.DataType | None:
        is_empty = not self.dialect_of(file).names
        return pa.string() if is_empty or self._number_of(file, name) is not None else None

    def scan(self, data: bytes, dialect: Dialect, ends: np.ndarray | None) -> Scan:
        return scan_rows(data, dialect.delimiter, ends)

    def cells(self, data: bytes, scan: Scan, ids: np.ndarray, wanted: Wanted) -> Cells:
        cells, file = super().cells(data, scan, ids, wanted), self.files[split_id(int(ids[0]))[0]]
        dialect = self.dialect_of(file)
        stored = ((name, dialect.names[self._number_of(file, name) or 0]) for name in cells.columns)
        cells.decimal_commas = frozenset(name for name, x in stored if x in dialect.decimal_commas)
        cells.has_empty_nulls = True
        return cells

    def _sniff(self, file: TableFile) -> Dialect:
        if file != self.files[0] and not self.options.column_names:
            first = self.dialect_of(self.files[0])
            with text_of(file, self.options.encoding) as read:
                head = read(4 * len(first.preamble) + 8)  # An encoding may take 4 bytes for one.
            if first.names and head.startswith(first.preamble + b"\n") | head.startswith(
                first.preamble + b"\r"
            ):
                return first
        return sniff(file, self.options, self._names)

    def _parse(self, data: bytes, scan: Scan, file: TableFile, wanted: Wanted) -> Parsed:
        dialect, count = self.dialect_of(file), len(scan.starts)
        numbers = {x: at for x in wanted if (at := self._number_of(file, x)) is not None}
        strays = scan.strays[(scan.strays >= scan.starts[0]) & (scan.strays < scan.stops[-1])]
        rows = np.searchsorted(scan.starts, strays, "right") - 1
        faults = {row: Mismatch("quote", "", _STRAY_QUOTE) for row in rows.tolist()}

        def split() -> tuple[np.ndarray, dict[int, pa.Array]]:
            is_good = np.ones(count, bool)
            is_good[list(faults)] = False
            return is_good, _split(data, scan.only(is_good), dialect, {0, *numbers.values()})

        try:
            is_good, columns = split()
        except pa.ArrowInvalid:
            faults = _rows_of_another_width(data, scan, dialect) | faults
            is_good, columns = split()
        if faults:
            places = pa.array(np.cumsum(is_good) - 1, mask=~is_good)
            columns = {number: column.take(places) for number, column in columns.items()}
        assert len(columns[0]) == count
        return {name: Nested([], columns[number]) for name, number in numbers.items()}, faults

    def _number_of(self, file: TableFile, name: str) -> int | None:
        names = self.dialect_of(file).names
        if (key := (id(names), name)) not in self._numbers:
            found = matching(name, names, file)
            self._numbers[key] = None if found is None else names.index(found)
        return self._numbers[key]


def _split(data: bytes, scan: Scan, dialect: Dialect, numbers: set[int]) -> dict[int, pa.Array]:
    if not len(scan.starts):
        return dict.fromkeys(numbers, pa.array([], pa.string()))
    text, keys = _rows_alone(data, scan, dialect), [str(number) for number in numbers]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(text)),
        # With one block, no edge of a block falls within a quoted cell.
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(text) + 1,
            column_names=list(map(str, range(len(dialect.names)))),
        ),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter.decode(),
            quote_char='"' if QUOTE in data else False,  # Without one, it is an eighth faster.
            newlines_in_values=True,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=keys,
            column_types=dict.fromkeys(keys, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    chunked = zip(numbers, table.columns, strict=True)
    return {at: x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for at, x in chunked}


def _rows_alone(data: bytes, scan: Scan, dialect: Dialect) -> np.ndarray:
    """The rows, each with one byte of its line break, and without the spaces around cells."""
    low, high = int(scan.starts[0]), int(scan.stops[-1]) + 1
    array = np.frombuffer(data, np.uint8, high - low, low)
    gaps, spaces = (scan.stops[:-1] + 1, scan.starts[1:]), padding(data, scan, dialect.delimiter)
    if not len(spaces[0]) and (gaps[1] - gaps[0]).max(initial=0) <= 1:  # That is CRLF's LF.
        return array
    depth = np.zeros(len(data) + 1, np.int8)
    for starts, stops in (gaps, spaces):
        depth[starts] += 1
        depth[stops] -= 1
    return array[np.cumsum(depth, dtype=np.int8)[low:high] == 0]


def _rows_of_another_width(data: bytes, scan: Scan, dialect: Dialect) -> dict[int, Mismatch]:
    marks = np.flatnonzero(np.frombuffer(data, np.uint8) == dialect.delimiter[0])
    marks, wanted = marks[scan.unquoted(marks)], len(dialect.names)
    widths = np.searchsorted(marks, scan.stops) - np.searchsorted(marks, scan.starts) + 1

    def fault(width: int) -> Mismatch:
        remedy = (
            f"A cell that holds {dialect.delimiter.decode()!r} must be quoted."
            if width > wanted
            else "Complete the row, or remove it if it is a note."
        )
        cells = f"{width} cell{'s' * (width > 1)}"
        return Mismatch("cells", "", f"the row has {cells}, but the table has {wanted}. {remedy}")

    return {row: fault(int(widths[row])) for row in np.flatnonzero(widths != wanted).tolist()}
