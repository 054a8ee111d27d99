"""Copies values that lie here and there into one array."""

import numpy as np

from input_gen.engine.jit.kernel import (
    Bytes,
    Integers,
    OutBytes,
    OutIntegers,
    OutOffsets,
    helper,
    kernel,
)
from input_gen.engine.jit.memory import SHORT, WORD, bytes_at, copy, copy_short, load, prefetch

# The fields of an `ArrowArray` of Arrow's C data interface, which are all words.
_LENGTH, _NULL_COUNT, _OFFSET, _, _, _BUFFERS, _CHILDREN = range(7)
_VALIDITY, _VALUES, _TEXT = range(3)
_AHEAD, _CACHE_LINE, _CACHED_BYTES, _LOW_HALF = 16, 64, 2**21, 0xFFFFFFFF


@kernel
def copy_ranges(
    source: Bytes, firsts: Integers, counts: Integers, size: int, out: OutBytes, places: Integers
) -> None:
    """Copies each range to its place. All are counted in items of `size` bytes.

    What lies between the places is left as it is.
    """
    for at in range(len(firsts)):
        start = firsts[at] * size
        count = counts[at] * size
        place = places[at] * size
        if min(start, count, place) < 0 or start + count > len(source) or place + count > len(out):
            raise IndexError
        copy(out, place, source, start, count)


@kernel
def copy_strings(data: Bytes, starts: Integers, offsets: Integers, out: OutBytes) -> None:
    """Lays strings end to end, where the offsets say."""
    for at in range(len(starts)):
        prefetch(data, starts[min(at + _AHEAD, len(starts) - 1)])
        _append(out, offsets[at], data, starts[at], offsets[at + 1] - offsets[at])


@kernel
def take_numbers(
    batch: int, columns: Integers, rows: Integers, size: int, out: OutBytes, is_valid: OutBytes
) -> None:
    """Stacks some rows of some columns, whose values have 4 or 8 bytes.

    Args:
        batch: The address of a record batch, as Arrow's C data interface has it.
    """
    for column in range(len(columns)):
        array, offset, length = _child(batch, columns[column])
        first = column * len(rows)
        _take_validity(array, rows, is_valid, first)
        values = bytes_at(_buffer(array, _VALUES) + offset * size, length * size)
        _warm(values, 0)
        if size == WORD:
            for at in range(len(rows)):
                copy(out, (first + at) * WORD, values, rows[at] * WORD, WORD)
        else:
            for at in range(len(rows)):
                copy(out, (first + at) * 4, values, rows[at] * 4, 4)


@kernel
def take_strings(
    batch: int,
    columns: Integers,
    rows: Integers,
    bounds: OutIntegers,
    offsets: OutOffsets,
    out: OutBytes,
    is_valid: OutBytes,
) -> None:
    """The same for columns of Arrow's type `binary`. `bounds` is room for a word for each row."""
    place = 0
    for column in range(len(columns)):
        array, offset, length = _child(batch, columns[column])
        first = column * len(rows)
        _take_validity(array, rows, is_valid, first)
        ends = bytes_at(_buffer(array, _VALUES) + 4 * offset, 4 * (length + 1))
        text = bytes_at(_buffer(array, _TEXT), load(ends, 4 * (length - 1)) >> 32)
        _warm(ends, 0)
        # In one loop, each string's place would wait for the fetching of the one before.
        for at in range(len(rows)):
            bounds[at] = load(ends, 4 * rows[at])  # The string's start, and above that its end.
        _warm(text, load(ends, 0) & _LOW_HALF)
        for at in range(len(rows)):
            prefetch(text, bounds[min(at + _AHEAD, len(rows) - 1)] & _LOW_HALF)
            both = bounds[at]
            start = both & _LOW_HALF
            offsets[first + at] = place
            place = _append(out, place, text, start, (both >> 32) - start)
    offsets[len(is_valid)] = place


@helper
def _child(batch: int, column: int) -> tuple[int, int, int]:
    """The address of a column's array, its offset and its length."""
    array = _word(_word(batch, _CHILDREN), column)
    return array, _word(array, _OFFSET), _word(array, _LENGTH)


@helper
def _take_validity(array: int, rows: np.ndarray, is_valid: np.ndarray, first: int) -> None:
    if not (_buffer(array, _VALIDITY) and _word(array, _NULL_COUNT)):
        for at in range(len(rows)):
            is_valid[first + at] = 1
        return
    offset = _word(array, _OFFSET)
    bits = bytes_at(_buffer(array, _VALIDITY), (offset + _word(array, _LENGTH) + 7) // 8)
    for at in range(len(rows)):
        row = np.uint64(offset + rows[at])  # An unsigned index is not checked for wrapping.
        is_valid[np.uint64(first + at)] = bits[row >> np.uint64(3)] >> (row & np.uint64(7)) & 1


@helper
def _warm(data: np.ndarray, start: int) -> None:
    """Memory is many times quicker in order. Once a column is cached, any order is quick."""
    for at in range(start, min(len(data), start + _CACHED_BYTES), _CACHE_LINE):
        prefetch(data, at)


@helper
def _append(out: np.ndarray, place: int, data: np.ndarray, start: int, size: int) -> int:
    if size <= SHORT and start + SHORT <= len(data) and place + SHORT <= len(out):
        copy_short(out, place, data, start)  # The next string covers the excess.
    elif 0 <= size <= min(len(out) - place, len(data) - start):
        copy(out, place, data, start, size)
    else:
        raise IndexError
    return place + size


@helper
def _word(address: int, index: int) -> int:
    return load(bytes_at(address, WORD * (index + 1)), WORD * index)


@helper
def _buffer(array: int, index: int) -> int:
    return _word(_word(array, _BUFFERS), index)
