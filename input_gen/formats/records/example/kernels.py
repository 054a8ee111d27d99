"""Parses serialized `Example`s and `SequenceExample`s, which may hold anything at all.

A record is a tree of fields, each with a number, and these are the messages:

    record       1: Features     2: FeatureLists
    Features     1: entry, repeated. FeatureLists is the same
    entry        1: key          2: Feature or FeatureList
    FeatureList  1: Feature, repeated
    Feature      1: bytes        2: floats       3: integers
    each list    1: a value, repeated; or many numbers, packed

As in protobuf, unknown fields are passed over, the last entry of a key wins, and a fault anywhere
spoils the record, even in a feature that nobody has asked for. No field is believed to reach
beyond the one that holds it, so no read leaves the record.

The values go onto a *tape*, in the order in which they are met. An integer is a word there, a float
is its four bytes, and a string is two words: where it begins in the data, and its length. A step of
a feature list is two words too: its first value on the tape, and its count.

Most features have one value. For a key that `IS_SINGLE`, that goes straight into the feature's
cell, where its place on the tape would be. A string is copied to a buffer of text first, so its
cell says where it begins there, above `LENGTH_BITS` that hold its length.
"""

import numpy as np

from input_gen.engine.jit.kernel import (
    Bytes,
    Integers,
    Matrix,
    OutBytes,
    OutCounts,
    OutIntegers,
    OutMatrix,
    helper,
    kernel,
)
from input_gen.engine.jit.memory import (
    SHORT,
    WORD,
    copy,
    copy_short,
    load,
    prefetch,
    store,
    trailing_zeros,
)

BYTES, FLOATS, INTEGERS = 1, 2, 3
"""The kinds of lists, by the numbers of their fields."""

ABSENT = -1
"""The count of a key that a record lacks. That of a list of the wrong kind is `ABSENT - kind`."""

NAME_START, NAME_STOP, SIDE, KIND, SLOT, IS_SINGLE = range(6)
"""The columns of the table of keys. An empty row is all zeros."""

LENGTH_BITS = 31

CONTEXT, FEATURE_LISTS = 1, 2
"""The sides of a record, by the numbers of their fields."""

_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED
_LONGEST_HEADER = 5  # Tags and lengths have 32 bits.
_SHORT_HEADERS = 6
_FLOAT, _PAIR = 4, 2 * WORD
_MORE_FOLLOWS = ~0x7F7F7F7F7F7F7F7F  # The top bit of each byte.
_CACHE_LINE, _BYTES_PREFETCHED, _RECORDS_AHEAD = 64, 1024, 3


class Damaged(Exception):
    """The record is no valid protocol buffer."""


class Foreign(Exception):
    """The record is a message of another type."""


class TapeIsFull(Exception):
    """The record may need more room than is left."""


@kernel
def parse_records(
    data: Bytes,
    starts: Integers,
    lengths: Integers,
    names: Bytes,
    keys: Matrix,
    firsts: OutMatrix,
    counts: OutCounts,
    tape: OutBytes,
    text: OutBytes,
    progress: OutIntegers,
) -> None:
    """Fills `firsts` and `counts`, which have a row for each slot and a column for each record.

    Args:
        names: The bytes of the wanted keys.
        keys: A hash table of those, by `hash_of`.
        firsts: Where a feature's first value or step is on the tape, in items of that size.
        text: It needs room for all the records.
        progress: The record to go on with, its column, and the bytes of the tape and of the text
            that are in use. After an exception it names the record that has raised it.
    """
    column, used, written = progress[1], progress[2], progress[3]
    for row in range(progress[0], len(starts)):
        coming = min(row + _RECORDS_AHEAD, len(starts) - 1)
        for offset in range(0, min(lengths[coming], _BYTES_PREFETCHED), _CACHE_LINE):
            prefetch(data, starts[coming] + offset)

        at = starts[row]
        end = at + lengths[row]
        has_entries = False
        has_unknown_fields = False
        while at < end:
            tag, start, at = _field(data, at, end)
            side = tag >> 3
            if tag != _FIRST and tag != _SECOND:
                has_unknown_fields = True
                continue
            while start < at:
                tag, entry, start = _field(data, start, at)
                if tag != _FIRST:
                    has_unknown_fields = True
                    continue
                has_entries = True
                key, first, count, after = _entry(data, entry, start, side, names, keys, tape, used)
                if not keys[key, SIDE]:
                    continue
                if keys[key, IS_SINGLE]:
                    first, written = _single(data, keys[key, KIND], tape, first, text, written)
                else:
                    used = after
                firsts[np.uint64(keys[key, SLOT]), np.uint64(column)] = first
                counts[np.uint64(keys[key, SLOT]), np.uint64(column)] = count
        if has_unknown_fields and not has_entries:
            raise Foreign
        column += 1
        progress[0], progress[1], progress[2], progress[3] = row + 1, column, used, written


@helper
def hash_of(data: np.ndarray, start: int, stop: int) -> int:
    """32 bits, which are the same in Python as in a kernel."""
    result = stop - start
    while start < stop:
        result = ((result ^ _word(data, start, stop)) * 0x2545F4914F6CDD1D >> 32) & 0xFFFFFFFF
        start += WORD
    return result ^ result >> 16


@helper
def _find_key(
    data: np.ndarray, start: int, stop: int, side: int, names: np.ndarray, keys: np.ndarray
) -> np.uint64:
    """The key's row in the table, or an empty row."""
    last = np.uint64(len(keys) - 1)  # An unsigned index is not checked for wrapping.
    row = np.uint64(hash_of(data, start, stop)) & last
    while keys[row, SIDE]:
        name = keys[row, NAME_START]
        name_end = keys[row, NAME_STOP]
        if keys[row, SIDE] == side and name_end - name == stop - start:
            at = start
            while at < stop and _word(data, at, stop) == _word(names, name, name_end):
                at += WORD
                name += WORD
            if at >= stop:
                break
        row = (row + np.uint64(1)) & last
    return row


@helper
def _entry(
    data: np.ndarray,
    at: int,
    end: int,
    side: int,
    names: np.ndarray,
    keys: np.ndarray,
    tape: np.ndarray,
    used: int,
) -> tuple[np.uint64, int, int, int]:
    """The row of an entry's key in the table, and then what `_feature` returns."""
    name, name_end, kind = _short_entry(data, at, end)
    value = name_end + 2
    value_end = end
    if not kind:
        name, name_end, value, value_end = _key_and_value(data, at, end)
    key = _find_key(data, name, name_end, side, names, keys)
    wanted = keys[key, KIND]
    if not wanted:
        _require_utf_8(data, name, name_end)
    if side == FEATURE_LISTS:
        first, count, used = _steps(data, value, value_end, wanted, tape, used)
    elif kind and kind == wanted:
        begun = _room_for(kind, end - value, tape, used)
        place = _values(data, name_end + _SHORT_HEADERS, end, kind, tape, begun)
        first, count, used = _as_items(kind, begun, place)
    else:
        first, count, used = _feature(data, value, value_end, wanted, tape, used)
    return key, first, count, used


@helper
def _single(
    data: np.ndarray, kind: int, tape: np.ndarray, first: int, text: np.ndarray, written: int
) -> tuple[int, int]:
    """The cell for a value on the tape, and the bytes of the text that are then in use."""
    word = load(tape, first << _log_size(kind))
    if kind != BYTES:
        return word, written
    size = load(tape, first * _PAIR + WORD)
    if size <= SHORT and word + SHORT <= len(data) and written + SHORT <= len(text):
        copy_short(text, written, data, word)  # What follows covers the excess.
    elif written + size <= len(text):
        copy(text, written, data, word, size)
    else:
        raise IndexError
    return written << LENGTH_BITS | size, written + size


@helper
def _short_entry(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    """The key's bounds and the list's kind, for the usual entry. For any other the kind is 0.

    That is a key, and then a feature, its list and that list's one field, all under 128 bytes.
    Their three headers follow from the entry's size, so one comparison checks them.
    """
    if not 2 <= end - at < 0x80 or _byte(data, at) != _FIRST:
        return 0, 0, 0
    name_end = at + 2 + _byte(data, at + 1)
    size = end - name_end - _SHORT_HEADERS
    if size < 0 or name_end + WORD > len(data):
        return 0, 0, 0
    headers = load(data, name_end) & 0xFFFFFFFFFFFF
    kind = headers >> 19 & 3
    tags = _SECOND | (kind << 3 | _DELIMITED) << 16 | _FIRST << 32
    if headers != tags | (size + 4) << 8 | (size + 2) << 24 | size << 40:
        return 0, 0, 0
    return at + 2, name_end, kind


@helper
def _key_and_value(data: np.ndarray, at: int, end: int) -> tuple[int, int, int, int]:
    """Where those of any entry begin and end."""
    name = name_end = value = value_end = 0
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag == _FIRST and not name:
            name, name_end = start, at
        elif tag == _SECOND and not value:
            value, value_end = start, at
        else:  # No writer makes such an entry, and protobuf's own parsers disagree about it.
            raise Damaged
    return name, name_end, value, value_end


@helper
def _steps(
    data: np.ndarray, start: int, end: int, kind: int, tape: np.ndarray, used: int
) -> tuple[int, int, int]:
    """Like `_feature`, for the steps of a feature list."""
    count = 0
    at = start
    while at < end:
        tag, _, at = _field(data, at, end)
        if tag == _FIRST:
            count += 1
    first = (used + _PAIR - 1) // _PAIR
    place = first * _PAIR
    used = place + count * _PAIR
    if used > len(tape):
        raise TapeIsFull
    at = start
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag == _FIRST:
            own_first, own_count, used = _feature(data, start, at, kind, tape, used)
            store(tape, place, own_first)
            store(tape, place + WORD, own_count)
            place += _PAIR
    return first, count, used


@helper
def _feature(
    data: np.ndarray, at: int, end: int, wanted: int, tape: np.ndarray, used: int
) -> tuple[int, int, int]:
    """Puts a feature's values on the tape. Returns the first, their count, and the bytes in use."""
    kind = wanted
    begun = place = _room_for(wanted, end - at, tape, used)
    while at < end:
        tag, start, at = _field(data, at, end)
        if tag & 7 != _DELIMITED or tag >> 3 > INTEGERS:
            continue
        if tag >> 3 != kind:  # The last kind wins, and lists of one kind add up.
            kind = tag >> 3
            place = begun
        while start < at:
            tag, value, start = _field(data, start, at)
            is_one_integer = kind == INTEGERS and tag == 1 << 3 | _VARINT
            is_one_float = kind == FLOATS and tag == 1 << 3 | _FIXED_32
            if tag == _FIRST or is_one_integer or is_one_float:
                place = _values(data, value, start, kind, tape, place)
    if kind != wanted:
        return 0, ABSENT - kind, used
    return _as_items(kind, begun, place)


@helper
def _room_for(kind: int, size: int, tape: np.ndarray, used: int) -> int:
    """Where the values of a feature of so many bytes begin. No byte makes more than a word."""
    if used + _PAIR + WORD * size > len(tape):
        raise TapeIsFull
    return used + (-used & (1 << _log_size(kind)) - 1)


@helper
def _as_items(kind: int, begun: int, place: int) -> tuple[int, int, int]:
    if place == begun:
        return 0, 0, place
    return begun >> _log_size(kind), (place - begun) >> _log_size(kind), place


@helper
def _log_size(kind: int) -> int:
    """A float takes 2**2 bytes of the tape, an integer 2**3, and a string 2**4."""
    return 4 if kind == BYTES else kind


@helper
def _values(data: np.ndarray, at: int, end: int, kind: int, tape: np.ndarray, place: int) -> int:
    """Puts the content of one of a list's fields on the tape, and returns the place after it."""
    if kind == BYTES:
        store(tape, place, at)
        store(tape, place + WORD, end - at)
        return place + _PAIR
    if kind == FLOATS:
        if (end - at) % _FLOAT:
            raise Damaged
        copy(tape, place, data, at, end - at)
        return place + end - at
    while at < end:
        value, at = _varint(data, at, end)
        store(tape, place, value)
        place += WORD
    return place


@helper
def _field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    """The tag of the field that begins here, and where its content begins and ends."""
    if end - at >= 2:  # Most tags and lengths have one byte.
        tag = _byte(data, at)
        size = _byte(data, at + 1)
        if (tag | size) < 0x80 and tag & 7 == _DELIMITED and tag >= _FIRST and size <= end - at - 2:
            return tag, at + 2, at + 2 + size
    return _any_field(data, at, end)


@helper
def _any_field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    tag, start = _varint(data, at, min(end, at + _LONGEST_HEADER))
    if not 0 < tag >> 3 < 2**29:
        raise Damaged
    if tag & 7 == _DELIMITED:
        size, start = _varint(data, start, min(end, start + _LONGEST_HEADER))
    elif tag & 7 == _VARINT:
        size = _varint(data, start, end)[1] - start
    elif tag & 7 == _FIXED_32:
        size = _FLOAT
    elif tag & 7 == _FIXED_64:
        size = WORD
    else:  # Groups were given up long before there were Examples.
        raise Damaged
    if size > end - start:
        raise Damaged
    return tag, start, start + size


@helper
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """A number of up to ten bytes, each with seven of its bits, and the place after it."""
    if at + WORD <= len(data):  # A loop would end at a place that the processor cannot foresee.
        word = load(data, at)
        lasts = ~word & _MORE_FOLLOWS
        size = (trailing_zeros(lasts) >> 3) + 1
        if size <= min(WORD, end - at):
            word &= (lasts ^ (lasts - 1)) & ~_MORE_FOLLOWS
            word = (word & 0x007F007F007F007F) | (word & 0x7F007F007F007F00) >> 1
            word = (word & 0x00003FFF00003FFF) | (word & 0x3FFF00003FFF0000) >> 2
            return (word & 0x000000000FFFFFFF) | (word & 0x0FFFFFFF00000000) >> 4, at + size
    value = 0
    shift = 0
    while at < end and (shift < 63 or data[at] <= 1):
        value |= (data[at] & 0x7F) << shift
        if data[at] < 0x80:
            return value, at + 1
        shift += 7
        at += 1
    raise Damaged


@helper
def _byte(data: np.ndarray, at: int) -> int:
    return np.int64(data[np.uint64(at)])  # type: ignore[return-value]


@helper
def _word(data: np.ndarray, at: int, end: int) -> int:
    """Up to a word of the bytes before `end`, filled up with zeros."""
    size = min(end - at, WORD)
    if at + WORD <= len(data):
        word = load(data, at)
        return word if size == WORD else word & ((1 << 8 * size) - 1)
    word = 0
    for offset in range(size):
        word |= int(data[at + offset]) << 8 * offset
    return word


@helper
def _require_utf_8(data: np.ndarray, at: int, end: int) -> None:
    while at < end:
        first = _byte(data, at)
        at += 1
        if first < 0x80:
            continue
        more = 1 + (first >= 0xE0) + (first >= 0xF0)
        if not 0xC2 <= first <= 0xF4 or more > end - at:
            raise Damaged
        code = first & (0x3F >> more)
        for _ in range(more):
            if data[at] >> 6 != 2:
                raise Damaged
            code = code << 6 | (data[at] & 0x3F)
            at += 1
        is_overlong = code < 1 << 5 * more + 1
        if is_overlong or 0xD800 <= code <= 0xDFFF or code > 0x10FFFF:
            raise Damaged
