"""Tells from its first rows how a delimited file is written: delimiter, title and header."""

import codecs
import collections
import logging
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from input_gen.base.errors import DataError
from input_gen.formats.tables.decoding import head_of
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.lines import HEAD_BYTES, Dialect
from input_gen.formats.tables.numbers import DOUBTFUL_POINT, NULL_WORDS, SURE_COMMA, SURE_POINT
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.scanner import scan_rows
from input_gen.formats.tables.table import plain

_DELIMITERS = ",;\t|"
_ROWS_LOOKED_AT, _MOST_TITLE_ROWS = 200, 50
_LEAST_AGREEMENT = 0.6
_DECLARATION = re.compile(rb'"?sep=([^"\r\n])"?[ ,;]*[\r\n]+', re.IGNORECASE)  # Excel obeys it.
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_log = logging.getLogger("input_gen")


class _Reading(NamedTuple):
    """The first rows as one delimiter would split them.

    Attributes:
        top: The first of them that is no title.
        matches: How many of the wanted names it holds.
    """

    delimiter: str
    rows: list[list[str]]
    edges: np.ndarray
    top: int
    matches: int

    @property
    def width(self) -> int:
        return len(self.rows[self.top])

    @property
    def agreeing(self) -> int:
        return sum(len(row) == self.width for row in self.rows[self.top :])

    @property
    def is_delimited(self) -> bool:
        return self.width > 1 and self.agreeing >= _LEAST_AGREEMENT * (len(self.rows) - self.top)

    def column(self, number: int) -> list[str]:
        """Its cells below the top row, without the nulls."""
        cells = (row[number] for row in self.rows[self.top + 1 :] if len(row) == self.width)
        return [cell for cell in cells if cell.lower() not in NULL_WORDS]

    def holds_numbers(self, number: int) -> bool:
        cells = self.column(number)
        return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def sniff(file: TableFile, options: TableOptions, wanted: Collection[str]) -> Dialect:
    """`wanted` are the names that the specs read, which help to find the header."""
    head, skipped, reading = _best_reading(file, options, wanted)
    if reading is None:
        return Dialect(preamble=head.rstrip(), delimiter=b",")
    names, has_header = _names(file, reading, options.column_names)
    if reading.top:
        _log.info("%s: %d rows at the top are taken for a title.", file.path, reading.top)
    start = reading.edges[reading.top][int(has_header)]
    return Dialect(
        preamble=head[: skipped + start],
        newline=b"\r" if b"\r" in head and b"\n" not in head.rstrip() else b"\n",
        delimiter=reading.delimiter.encode(),
        names=tuple(names),
        decimal_commas=_decimal_commas(reading, names),
    )


def seems_delimited(file: TableFile, options: TableOptions, wanted: Collection[str]) -> bool:
    """Whether a file whose name does not tell is CSV, and not lines of text."""
    reading = _best_reading(file, options, wanted)[2]
    if reading is None or reading.matches:
        return True
    return reading.width > 1 and reading.agreeing > max(0.9 * len(reading.rows), 1)


def _best_reading(
    file: TableFile, options: TableOptions, wanted: Collection[str]
) -> tuple[bytes, int, _Reading | None]:
    """The file's head, where in that the rows begin, and how they read if there are any."""
    head, is_all = head_of(file, options.encoding, HEAD_BYTES)
    skipped = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
    candidates = options.delimiter or _DELIMITERS.replace(options.list_separator or '"', "")
    if declared := _DECLARATION.match(head, skipped):
        candidates, skipped = options.delimiter or declared[1].decode(), declared.end()
    names = set(map(plain, options.column_names or wanted))
    readings = [_read(head[skipped:], x, names, options.column_names) for x in candidates]
    if None in readings:
        if is_all:
            return head, skipped, None
        raise DataError(
            f"{file.path} has no whole row in its first {HEAD_BYTES >> 20} MiB, the limit for a "
            "header. Write such data as Parquet."
        )

    def merit(reading: _Reading) -> tuple[int, bool, bool, int]:
        fits = reading.width == len(options.column_names or ())
        return reading.matches, fits, reading.is_delimited, reading.agreeing

    best, *others = sorted(filter(None, readings), key=merit, reverse=True)
    if others and merit(others[0]) == merit(best) and best.is_delimited and len(best.rows) > 1:
        raise DataError(
            f"{file.path} can be split at {best.delimiter!r} as well as at "
            f"{others[0].delimiter!r}. Say which with `delimiter`."
        )
    return head, skipped, best


def _read(
    text: bytes, delimiter: str, names: set[str], given: Sequence[str] | None
) -> _Reading | None:
    scan = scan_rows(text, delimiter.encode(), np.array([len(text)])).only(slice(_ROWS_LOOKED_AT))
    if not len(scan.starts):
        return None
    edges = np.stack([scan.starts, scan.stops], axis=1)
    end = re.escape(delimiter)
    space = "" if delimiter == " " else " *"
    cell = re.compile(f'{space}"((?:[^"]|"")*)"{space}{end}|([^{end}]*){end}')
    rows = [
        [
            (quoted.replace('""', '"') or bare).strip()
            for quoted, bare in cell.findall(text[start:stop].decode() + delimiter)
        ]
        for start, stop in edges.tolist()
    ]
    first = rows[:_MOST_TITLE_ROWS]
    matches = [len(names.intersection(map(plain, row))) if names else 0 for row in first]
    # A title may well name one column, so a row as wide as most is preferred.
    width = collections.Counter(map(len, rows[::-1])).most_common(1)[0][0]
    top = max(range(len(first)), key=lambda at: (matches[at], len(first[at]) == width))
    if not matches[top] or (given and matches[top] * 2 <= len(given)):
        top, matches = _first_full_row(rows, width, has_header=not given), [0] * len(first)
    return _Reading(delimiter, rows, edges, top, matches[top])


def _first_full_row(rows: list[list[str]], width: int, *, has_header: bool) -> int:
    wide = [number for number, row in enumerate(rows) if len(row) == width]
    if not has_header:  # Then a row of another width is more likely a bad one than a title.
        return next((at for at, row in enumerate(rows) if len(row) > 1), 0)
    # A spreadsheet pads a title to the table's width, and pandas leaves its index unnamed.
    used = [at for at in range(1, width) if any(rows[number][at] for number in wide)]
    early = [number for number in wide if number < _MOST_TITLE_ROWS]
    top = next((x for x in early if sum(map(bool, rows[x][1:])) * 2 > len(used)), wide[0])
    return top if top < _MOST_TITLE_ROWS else 0


def _names(
    file: TableFile, reading: _Reading, given: Sequence[str] | None
) -> tuple[Sequence[str], bool]:
    """The columns' names, and whether the top row is a header."""
    top = reading.rows[reading.top]
    numeric = [cell for at, cell in enumerate(top) if reading.holds_numbers(at)]
    if given:
        if len(given) != reading.width and reading.agreeing * 2 > len(reading.rows):
            raise DataError(
                f"{file.path} has {reading.width} columns, but column_names has {len(given)} "
                "names. Name every column, and choose among them with feature_spec."
            )
        are_words = (not _NUMBER.fullmatch(x) and x.lower() not in NULL_WORDS for x in numeric)
        if not reading.matches and numeric and all(are_words):
            _log.warning("%s: column_names replace its first row, %s.", file.path, f"{top!s:.200}")
            return given, True
        return given, bool(reading.matches)
    comes_again = sum(cell in reading.column(at) for at, cell in enumerate(top))
    has_data = any(map(_NUMBER.fullmatch, numeric)) if numeric else 0 < comes_again < len(top)
    if has_data and not reading.matches:
        raise DataError(
            f"{file.path} seems to have no header: its first row, {top!s:.200}, is like the "
            "others. Name the columns with column_names, which may also repeat a header."
        )
    return top, True


def _decimal_commas(reading: _Reading, names: Sequence[str]) -> frozenset[str]:
    def showing(pattern: str) -> set[str]:
        shows = re.compile(pattern).fullmatch
        columns = enumerate(names[: reading.width])
        return {name for at, name in columns if any(map(shows, reading.column(at)))}

    commas, points = showing(SURE_COMMA), showing(SURE_POINT)
    # Spreadsheets part cells by semicolons just where the comma is the decimal mark.
    if reading.delimiter == ";" and not points:
        return frozenset(names if commas else showing(DOUBTFUL_POINT))
    return frozenset(commas - points)
