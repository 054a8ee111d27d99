"""Tells a delimited file's title, header and first rows apart."""

import collections
import itertools
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from input_gen.errors import DataError
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.numbers import NULL_WORDS
from input_gen.formats.tables.scanner import Scan, Syntax
from input_gen.formats.tables.table import plain

MOST_TITLE_ROWS = 50
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)\d\d")
_log = logging.getLogger("input_gen")

Rows = list[list[str]]


class FirstRows(NamedTuple):
    """The first rows as one syntax would split them.

    Attributes:
        top: The first of them that is no title.
        matches: How many of the wanted names it holds.
    """

    syntax: Syntax
    scan: Scan
    rows: Rows
    top: int
    matches: int

    @property
    def width(self) -> int:
        return len(self.rows[self.top])

    @property
    def agreeing(self) -> int:
        return sum(len(row) == self.width for row in self.rows[self.top :])

    def column(self, number: int) -> list[str]:
        """Its cells below the top row, without the nulls."""
        cells = (row[number] for row in self.rows[self.top + 1 :] if len(row) == self.width)
        return [cell for cell in cells if cell.lower() not in NULL_WORDS]

    def holds_numbers(self, number: int) -> bool:
        cells = self.column(number)
        return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def is_word(cell: str) -> bool:
    return not _NUMBER.fullmatch(cell) and cell.lower() not in NULL_WORDS


def top_row(rows: Rows, wanted: set[str], given: Sequence[str] | None) -> tuple[Rows, int, int]:
    """The `rows`, `top` and `matches` of a `FirstRows`."""
    width = collections.Counter(map(len, rows[::-1])).most_common(1)[0][0]
    rows = _with_padded_header(rows, width)
    first = rows[:MOST_TITLE_ROWS]
    matches = [len(wanted.intersection(map(plain, row))) if wanted else 0 for row in first]
    # A title may well name one column, so a row as wide as most is preferred.
    top = max(range(len(first)), key=lambda at: (matches[at], len(first[at]) == width))
    # Without a header, a cell may equal a column's name by chance.
    if matches[top] * 2 > min(len(given or ()), len(first[top])):
        return rows, top, matches[top]
    if given:  # Then a row of another width is more likely a bad one than a title.
        return rows, next((at for at, row in enumerate(first) if len(row) > 1), 0), 0
    # A spreadsheet pads a title to the table's width, and pandas leaves its index unnamed.
    wide = [at for at, row in enumerate(first) if len(row) == width]
    used = sum(any(row[at] for row in rows if len(row) == width) for at in range(1, width))
    filled = (at for at in wide if sum(map(bool, rows[at][1:])) * 2 > used)
    return rows, next(itertools.chain(filled, wide, [0])), 0


def header_of(
    file: TableFile, sample: FirstRows, given: Sequence[str] | None
) -> tuple[Sequence[str], bool]:
    """The columns' names, and whether the top row is a header."""
    top = sample.rows[sample.top]
    numeric = {at: cell for at, cell in enumerate(top) if sample.holds_numbers(at)}
    if given:
        return _given_names(file, sample, given, list(numeric.values()))
    comes_again = sum(cell in sample.column(at) for at, cell in enumerate(top))
    if numeric:
        has_data = any(map(_NUMBER.fullmatch, numeric.values())) and not _counts_up(sample, numeric)
    else:
        has_data = 0 < comes_again < len(top)
    above = sample.rows[sample.top - 1] if sample.top else []
    lacks_one_name = 1 < len(above) == len(top) - 1 and all(above)  # As R writes row names.
    if lacks_one_name and (has_data or not numeric) and not sample.matches:
        raise DataError(
            f"{file.path}: the row {above!s:.200} may be a header, but the rows below it have one "
            "more cell. Add the missing name to it, or remove it and give column_names."
        )
    if has_data and not sample.matches:
        raise DataError(
            f"{file.path} seems to have no header: its first row, {top!s:.200}, is like the "
            "others. Name the columns with column_names, which may also repeat a header."
        )
    return _with_every_column_named(top, sample), True


def _given_names(
    file: TableFile, sample: FirstRows, given: Sequence[str], above_numbers: list[str]
) -> tuple[Sequence[str], bool]:
    top = sample.rows[sample.top]
    by_plain = {plain(name): name for name in given}
    named = [by_plain.get(plain(cell)) for cell in top]
    is_replaced = bool(above_numbers) and all(map(is_word, above_numbers))
    if sample.matches and sample.matches >= min(len(given), sum(map(bool, top))):
        header = [name or cell for name, cell in zip(named, top, strict=True)]
        return _with_every_column_named(header, sample), True
    unused = range(len(given), sample.width)
    if unused and not any(top[at] or sample.column(at) for at in unused):
        given = [*given, *[""] * len(unused)]
    if len(given) != sample.width and sample.agreeing * 2 > len(sample.rows):
        raise DataError(
            f"{file.path} has {sample.width} columns, but column_names has {len(given)} "
            "names. Name every column, and choose among them with feature_spec."
        )
    if not (sample.matches or is_replaced):
        return given, False
    if any(name not in (None, own) for name, own in zip(named, given, strict=False)):
        raise DataError(
            f"{file.path} has the header {top!s:.200}, in which some of column_names stand at "
            "other places and some are absent. Leave column_names out, or make the two agree."
        )
    _log.warning("%s: column_names replace its first row, %s.", file.path, f"{top!s:.200}")
    return given, True


def _with_padded_header(rows: Rows, width: int) -> Rows:
    """Some writers end each row with a delimiter, but not the header."""
    wide = [at for at, row in enumerate(rows) if len(row) == width]
    above = rows[wide[0] - 1] if wide[0] else []
    if 0 < len(above) < width and not any(any(rows[at][len(above) :]) for at in wide):
        return [*rows[: wide[0] - 1], above + [""] * (width - len(above)), *rows[wide[0] :]]
    return rows


def _with_every_column_named(header: Sequence[str], sample: FirstRows) -> list[str]:
    """Only an index at the front, and columns with nothing in them, stay without a name."""
    first = next((at for at, name in enumerate(header) if name), len(header))
    return [
        name or (f"column_{at + 1}" if at > first and sample.column(at) else "")
        for at, name in enumerate(header)
    ]


def _counts_up(sample: FirstRows, numeric: dict[int, str]) -> bool:
    """Whether the numbers in the top row are names, such as years or pandas's 0, 1, 2."""
    numbers = {at: cell for at, cell in numeric.items() if _NUMBER.fullmatch(cell)}
    cells = list(numbers.values())
    if not all(map(str.isdecimal, cells)) or sorted(set(cells), key=int) != cells:
        return False
    below = [cell for at in numbers for cell in sample.column(at)]
    are_years = all(map(_YEAR.fullmatch, cells)) and not any(map(_YEAR.fullmatch, below))
    are_places = cells == list(map(str, range(max(len(cells), 2))))
    are_places &= not any(map(str.isdecimal, below))
    has_a_name = any(map(is_word, numeric.values()))
    return are_years or are_places or (has_a_name and len(cells) > 1)
