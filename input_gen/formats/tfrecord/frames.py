"""Finds the frames in a buffer, and checks them all with one checksum.

A frame is a record's length, the checksum of that, the record, and the checksum of the record.
"""

import contextlib
import functools
import itertools
import struct

import numpy as np
from fastcrc import crc32

from input_gen.columns.rows import Spans
from input_gen.formats.tfrecord.files import (
    CHECKSUM_OFFSET,
    FRAME_BYTES,
    HEADER_BYTES,
)

_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = FRAME_BYTES - HEADER_BYTES
_LEAST_WALKS = 32  # Fewer are quicker one by one.
_FRAMES_IN_A_WALK, _FRAMES_IN_A_PROBE, _STEPS_TOGETHER = 16, 2, 8
_RESTART = np.uint32(0x9BE09BAB)
"""The four bytes whose CRC-32C is 0, as that of no bytes is."""


def intact_bounds(data: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """The bounds of the whole, sound frames that the bytes begin with. It overwrites checksums.

    Args:
        known: Some of the bounds, if the data is sound, the first and the last among them.
    """
    bounds = _equal_bounds(data)
    if bounds is None:
        bounds = _walk_side_by_side(data, _likely_bounds(data) if known is None else known)
    if bounds is None:
        bounds = np.zeros(1, np.int64)
    bounds = np.append(bounds[:-1], bounds[-1] + _walk(data.data[bounds[-1] :]))
    return bounds[: _count_intact(data, bounds) + 1] if len(bounds) > 1 else bounds


def records_between(data: np.ndarray, bounds: np.ndarray) -> Spans:
    return Spans(data, bounds[:-1] + HEADER_BYTES, np.diff(bounds) - FRAME_BYTES)


def header_places(data: np.ndarray) -> np.ndarray:
    """Every place in the bytes at which a length stands with its checksum."""
    if len(data) < HEADER_BYTES:
        return np.zeros(0, np.int64)
    word_at = np.ndarray(len(data) - _CHECKSUM_BYTES + 1, "<u4", data, strides=1)
    # No length needs its upper four bytes.
    is_zero = word_at == 0
    places = np.flatnonzero(is_zero[4:-4] & ~is_zero[8:])
    crc = np.full(len(places), crc32.iscsi(bytes(_LENGTH.size)), np.uint32)
    for byte, changes in enumerate(_crc_changes()):
        crc ^= changes[data[places + byte]]
    stored = (crc >> 15 | crc << 17) + np.uint32(CHECKSUM_OFFSET)
    return places[stored == word_at[places + _LENGTH.size]]


@functools.cache
def _crc_changes() -> np.ndarray:
    """`[4, 256]`: how each of a length's lower bytes changes its CRC, whatever the others are."""
    crcs = [
        [crc32.iscsi(_LENGTH.pack(value << 8 * byte)) for value in range(256)] for byte in range(4)
    ]
    return np.array(crcs, np.uint32) ^ np.uint32(crcs[0][0])


def _width(data: bytes | memoryview, room: int) -> int:
    """The size of the first frame, or 0 if it does not fit into `room`."""
    width = _LENGTH.unpack_from(data)[0] + FRAME_BYTES if len(data) >= _LENGTH.size else 0
    return width if width <= room else 0


def _equal_bounds(data: np.ndarray) -> np.ndarray | None:
    """The bounds of frames that are all of one length, which takes no loop."""
    if width := _width(data.data, len(data)):
        lengths = np.ndarray(len(data) // width, "<u8", data, strides=width)
        rest = data.data[len(lengths) * width :]
        has_shorter_one = _width(rest, len(rest))
        if (lengths == lengths[0]).all() and not has_shorter_one:
            return np.arange(len(lengths) + 1, dtype=np.int64) * width
    return None


def _likely_bounds(data: np.ndarray) -> np.ndarray:
    """The first bound, and headers here and there. A walk that leads to each of them proves it."""
    width = _FRAMES_IN_A_PROBE * max(_width(data.data, len(data)), FRAME_BYTES)
    step = width * _FRAMES_IN_A_WALK // _FRAMES_IN_A_PROBE
    if len(data) < 2 * _LEAST_WALKS * step:
        return np.zeros(1, np.int64)
    probes = data[: len(data) // step * step].reshape(-1, step)[:, :width]
    rows, places = np.divmod(header_places(probes.ravel()), width)
    return np.union1d([0], rows * step + places)


def _walk(data: memoryview) -> np.ndarray:
    length_at, size, end, bounds = _LENGTH.unpack_from, len(data), 0, [0]
    with contextlib.suppress(struct.error):  # The data ends within a length.
        while (end := end + length_at(data, end)[0] + FRAME_BYTES) <= size:
            bounds.append(end)
    return np.array(bounds, np.int64)


def _walk_side_by_side(data: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """Walks from every known bound at once. It gives `None` unless each walk ends at the next."""
    is_filled = known[:-1] < known[1:]
    places, stops, found = known[:-1][is_filled], known[1:][is_filled], [known]
    if len(places) < _LEAST_WALKS:
        return None
    length_at = np.ndarray(len(data) - _LENGTH.size + 1, "<u4", data, strides=1)
    while len(places) >= _LEAST_WALKS:
        # Each call into NumPy takes the GIL, so the walks are checked only once they have ended.
        last = np.minimum(stops, len(length_at) - 1)
        for _ in range(_STEPS_TOGETHER):
            found.append(places := np.minimum(places, last))
            places = places + length_at[places] + FRAME_BYTES
        places, stops = places[places < stops], stops[places < stops]
    for place, stop in zip(places.tolist(), stops.tolist(), strict=True):
        found.append(place + _walk(data.data[place:stop]))
    bounds = np.sort(np.concatenate(found))
    bounds = bounds[(np.diff(bounds, prepend=-1) > 0) & (bounds != len(length_at) - 1)]
    if bounds[-2] >= len(length_at):
        return None
    lengths = np.ndarray(len(length_at), "<i8", data, strides=1)[bounds[:-1]]
    are_whole = (lengths >= 0).all() and np.array_equal(np.diff(bounds) - FRAME_BYTES, lengths)
    return bounds if are_whole else None


def _count_intact(data: np.ndarray, bounds: np.ndarray) -> int:
    """How many frames come before the first whose length or record fails its checksum.

    Bytes that are followed by their own CRC, XORed with `_RESTART`, have a CRC of 0. So what comes
    next is summed as if it came first, and any mismatch carries through to the end.
    """
    word_at = np.ndarray(len(data) - _CHECKSUM_BYTES + 1, "<u4", data, strides=1)
    places = np.concatenate([bounds[:-1] + _LENGTH.size, bounds[1:] - _CHECKSUM_BYTES])
    rotated = word_at[places] - np.uint32(CHECKSUM_OFFSET)
    word_at[places] = (rotated >> 17 | rotated << 15) ^ _RESTART
    if crc32.iscsi(data[: bounds[-1]].data) == 0:
        return len(bounds) - 1
    frames = enumerate(itertools.pairwise(bounds))
    return next(index for index, (start, stop) in frames if crc32.iscsi(data[start:stop].data))
