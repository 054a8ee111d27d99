"""Cuts plain rows of delimited text into cells. Any other rows are left to Arrow's reader."""

import numpy as np

from input_gen.engine.jit.kernel import (
    Bytes,
    Integers,
    Matrix,
    OutBytes,
    OutMatrix,
    OutOffsets,
    helper,
    kernel,
)
from input_gen.engine.jit.memory import SHORT, WORD, copy, copy_short, load, trailing_zeros

_SPACE = ord(" ")
_EACH_BYTE, _LOW_BITS = 0x0101010101010101, 0x7F7F7F7F7F7F7F7F
_ROWS_CACHED = 256


@kernel
def find_cells(
    text: Bytes,
    starts: Integers,
    stops: Integers,
    delimiter: int,
    quote: int,
    slots: Integers,
    cells: OutMatrix,
) -> bool:
    """Whether every row is plain: as wide as `slots`, with no space around a cell and no escape.

    Args:
        slots: For each column, the row of `cells` that it goes to.
        cells: It gets a column for each row of text: a cell's start, and above that its length.
    """
    for row in range(len(starts)):
        at = starts[row]
        stop = stops[row]
        for column in range(len(slots)):
            if at > stop:
                return False
            if at < stop and text[at] == quote:
                start = at + 1
                end = _find(text, start, stop, quote)
                at = end + 1
                if end == stop or (at < stop and text[at] != delimiter):
                    return False
            else:
                start = at
                at = end = _find(text, start, stop, delimiter)
                if start < end and (text[start] == _SPACE or text[end - 1] == _SPACE):
                    return False
            cells[slots[column], row] = (end - start) << 32 | start
            at += 1
        if at <= stop:
            return False
    return True


@kernel
def copy_cells(
    text: Bytes, cells: Matrix, ends: Integers, out: OutBytes, offsets: OutOffsets
) -> None:
    """Lays the cells of each row of `cells` end to end, as Arrow's strings lie.

    Args:
        ends: Where each row's cells begin in `out`, and where the last ones end.
    """
    rows = cells.shape[1]
    for slot in range(len(ends)):
        offsets[slot * rows] = ends[slot]
    for first in range(0, rows, _ROWS_CACHED):
        for slot in range(len(ends) - 1):
            place = offsets[slot * rows + first] + 0
            room = ends[slot + 1] - SHORT
            for row in range(first, min(first + _ROWS_CACHED, rows)):
                cell = cells[np.uint64(slot), np.uint64(row)]
                start = cell & 0xFFFFFFFF
                size = cell >> 32
                if size <= SHORT and start + SHORT <= len(text) and place <= room:
                    copy_short(out, place, text, start)  # The next cell covers the excess.
                else:
                    copy(out, place, text, start, size)
                place += size
                offsets[np.uint64(slot * rows + row + 1)] = place


@helper
def _find(text: np.ndarray, at: int, stop: int, byte: int) -> int:
    """The first place of a byte before `stop`, or `stop`."""
    while at < stop and at + WORD <= len(text):
        word = load(text, at) ^ byte * _EACH_BYTE
        zeros = ~((word & _LOW_BITS) + _LOW_BITS | word | _LOW_BITS)  # Each zero byte's top bit.
        if zeros:
            return min(at + (trailing_zeros(zeros) >> 3), stop)
        at += WORD
    while at < stop and text[at] != byte:
        at += 1
    return min(at, stop)
