"""Finds the rows in a buffer of text, with no Python for each row. A quoted cell may span lines."""

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

from input_gen.formats.tables.options import BACKSLASH, DOUBLE, NO_QUOTING

LF, CR, SPACE, QUOTE, ESCAPE = b'\n\r "\\'
MOST_QUOTED_BYTES = 2**24
"""A quote that is not closed within so many bytes counts as never closed."""

Buffer = bytes | memoryview

_UNIT_SEPARATOR = b"\x1f"
_NONE = np.zeros(0, np.int64)
_BYTES_LOOKED_AT_TOGETHER = 8

_memchr = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)(
    ("memchr", ctypes.CDLL(None))
)


class Syntax(NamedTuple):
    """How cells are parted and quoted."""

    delimiter: bytes = b","
    quoting: str = DOUBLE

    @property
    def mark(self) -> bytes:
        """The one byte that parts cells in `simplified` text."""
        is_one_byte = len(self.delimiter) == 1 and self.delimiter != b" "
        if is_one_byte:
            return self.delimiter
        return _UNIT_SEPARATOR

    def simplified(self, data: Buffer) -> Buffer:
        """Plain CSV of the same length, so that rows and cells lie where they do in the data.

        A long delimiter becomes the mark and spaces. Letters hide the quotes that are only text.
        """
        if self.delimiter == self.mark and self.quoting == DOUBLE:
            return data
        data = bytes(data)
        if self.delimiter == b" ":
            data = _with_marks_for_blanks(data)
        elif self.delimiter != self.mark:
            data = data.replace(self.delimiter, self.mark.ljust(len(self.delimiter)))
        if self.quoting == BACKSLASH:
            return data.replace(b"\\\\", b"xx").replace(b'\\"', b"xx")
        if self.quoting == NO_QUOTING:
            return data.replace(b'"', b"x")
        return data


class Scan(NamedTuple):
    """What a buffer holds. All its numbers are places in the buffer.

    Attributes:
        starts: Where the rows begin. Empty ones are left out, unless they count.
        stops: Where they end, before the line break.
        done: How far it has been understood. The rest needs the bytes that follow.
        quoted: Where quoted cells open and close, in turn.
        strays: The quotes that open a cell, and are not closed at a cell's end.
        quoted_breaks: The line breaks within quoted cells.
        text: The buffer, simplified.
    """

    starts: np.ndarray
    stops: np.ndarray
    done: int
    quoted: np.ndarray = _NONE
    strays: np.ndarray = _NONE
    quoted_breaks: np.ndarray = _NONE
    text: Buffer = b""

    def only(self, rows: np.ndarray | slice) -> "Scan":
        return self._replace(starts=self.starts[rows], stops=self.stops[rows])

    def unquoted(self, places: np.ndarray) -> np.ndarray:
        """Which of these places lie in no quoted cell."""
        return np.searchsorted(self.quoted, places) % 2 == 0

    def marks(self, syntax: Syntax) -> np.ndarray:
        """Where cells are parted."""
        found = np.flatnonzero(np.frombuffer(self.text, np.uint8) == syntax.mark[0])
        return found[self.unquoted(found)]

    def widths(self, syntax: Syntax) -> np.ndarray:
        """How many cells each row has."""
        marks = self.marks(syntax)
        return np.searchsorted(marks, self.stops) - np.searchsorted(marks, self.starts) + 1


def holds(data: Any, byte: int) -> bool:
    """`byte in data`, for any buffer, and without holding the GIL."""
    array = np.frombuffer(data, np.uint8)
    return _memchr(array.__array_interface__["data"][0], byte, len(array)) is not None


def scan_lines(data: Buffer, newline: bytes) -> Scan:
    """Every line that has its line break, empty ones too."""
    array = np.frombuffer(data, np.uint8)
    is_break = array == LF
    ends = np.flatnonzero(is_break | (array == CR) if newline == b"\r" else is_break)
    starts = np.concatenate([[0], ends + 1])
    has_return = (array[ends - 1] == CR) & (ends > starts[:-1])
    return Scan(starts[:-1], ends - has_return, int(starts[-1]))


def scan_rows(data: Buffer, syntax: Syntax, ends: np.ndarray | None) -> Scan:
    """The rows of delimited text that have their line break, and hold anything.

    Args:
        ends: Where each of the buffer's unrelated stretches ends, or `None` if more will follow.
    """
    data = syntax.simplified(data)
    delimiter = syntax.mark
    size = len(data)
    if data[-1:] != b"\n":
        size = max(map(bytes(data).rfind, b"\n\r")) + 1
    array = np.frombuffer(data, np.uint8, size)
    is_break = array == LF
    breaks = np.flatnonzero(is_break | (array == CR) if holds(array, CR) else is_break)
    found = Scan(_NONE, _NONE, size)
    if holds(array, QUOTE):
        found = _quotes(array, delimiter, ends)
        is_unquoted = found.unquoted(breaks)
        found = found._replace(quoted_breaks=breaks[~is_unquoted])
        breaks = breaks[is_unquoted & (breaks < found.done)]
    starts = np.concatenate([[0], breaks + 1])
    found = found._replace(starts=starts[:-1], stops=breaks, done=int(starts[-1]), text=data)
    return without_empty(data, found, delimiter)


def without_empty(data: Buffer, scan: Scan, delimiter: bytes = b"") -> Scan:
    """Spreadsheets write an empty row as its delimiters alone."""
    filling = b' \t\r"' + delimiter
    array = np.frombuffer(data, np.uint8)
    is_filling = _table_of(filling)
    is_kept = scan.stops > scan.starts
    doubtful = np.flatnonzero(is_kept)
    for step in range(_BYTES_LOOKED_AT_TOGETHER):
        places = np.minimum(scan.starts[doubtful] + step, scan.stops[doubtful] - 1)
        doubtful = doubtful[is_filling[array[places]]]
        if not len(doubtful):
            break
    for row in doubtful.tolist():
        line = bytes(data[scan.starts[row] : scan.stops[row]])
        if not line.strip(filling):
            cells = [cell.strip() for cell in (line.split(delimiter) if delimiter else [line])]
            # Alone in its line, a pair of quotes is how pandas writes a null.
            is_kept[row] = cells == [b'""'] or not set(cells) <= {b"", b'""'}
    return scan.only(is_kept)


def padding(scan: Scan, delimiter: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Where the spaces around cells begin and end."""
    if not holds(scan.text, SPACE):
        return _NONE, _NONE
    array = np.frombuffer(scan.text, np.uint8, scan.done)
    is_edge = _table_of(delimiter + b"\r\n")
    starts, stops = _runs_of(array, SPACE)
    # The buffer ends in a line break, which thus also stands before its first byte.
    is_padding = (is_edge[array[starts - 1]] | is_edge[array[stops]]) & scan.unquoted(starts)
    return starts[is_padding], stops[is_padding]


def _quotes(array: np.ndarray, delimiter: bytes, ends: np.ndarray | None) -> Scan:
    starts, stops = _runs_of(array, QUOTE)
    is_odd = (stops - starts) % 2 == 1  # Quotes in pairs neither open nor close anything.
    starts = starts[is_odd]
    stops = stops[is_odd]
    before = starts - 1
    after = stops
    if ((array[before] == SPACE) | (array[after] == SPACE)).any():
        spaces = _runs_of(array, SPACE)
        before = _jump(starts, *spaces[::-1]) - 1
        after = _jump(stops, *spaces)
    is_edge = _table_of(delimiter + b"\r\n")
    begins_a_cell = is_edge[array[before]]
    ends_a_cell = is_edge[array[after]]

    is_closed = ends_a_cell[1:] & (np.diff(starts) < MOST_QUOTED_BYTES)
    if ends is not None:
        is_closed &= np.diff(np.searchsorted(ends, starts, "right")) == 0
    may_open = begins_a_cell & np.append(is_closed, False)[: len(starts)]
    # In a row of quotes that may open a cell, every other one does, and the next one closes it.
    numbers = np.arange(len(starts))
    opens = (numbers - np.maximum.accumulate(np.where(may_open, -1, numbers))) % 2 == 1
    closes = np.roll(opens, 1)
    strays = starts[begins_a_cell & ~opens & ~closes]
    done = len(array)
    is_last = len(strays) and strays[-1] == starts[-1]
    if ends is None and is_last and done - strays[-1] < MOST_QUOTED_BYTES:
        strays, done = strays[:-1], int(strays[-1])
    return Scan(_NONE, _NONE, done, starts[opens | closes], strays)


def _with_marks_for_blanks(data: bytes) -> bytes:
    """Blanks at either end of a line part nothing."""
    array = np.frombuffer(b"\n" + data.replace(b"\t", b" ") + b"\n", np.uint8).copy()
    (starts, stops) = _runs_of(array, SPACE)
    is_break = _table_of(b"\r\n")
    array[starts[~is_break[array[starts - 1]] & ~is_break[array[stops]]]] = _UNIT_SEPARATOR[0]
    return array[1:-1].tobytes()


def _runs_of(array: np.ndarray, byte: int) -> tuple[np.ndarray, np.ndarray]:
    is_there = np.concatenate([[False], array == byte, [False]])
    edges = np.flatnonzero(is_there[1:] != is_there[:-1])
    return edges[::2], edges[1::2]


def _jump(places: np.ndarray, from_here: np.ndarray, to_here: np.ndarray) -> np.ndarray:
    at = np.minimum(np.searchsorted(from_here, places), len(from_here) - 1)
    return np.where(from_here[at] == places, to_here[at], places)


@functools.cache
def _table_of(members: bytes) -> np.ndarray:
    table = np.zeros(256, bool)
    table[list(members)] = True
    return table
