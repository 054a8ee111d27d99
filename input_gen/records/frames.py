"""Reads a block of a plain file's frames with one read, and checks it with one checksum.

A frame is a record's length, the checksum of that, the record, and the checksum of the record.
"""

import contextlib
import itertools
import struct

import google_crc32c
import numpy as np

from input_gen.records.files import (
    CHECKSUM_OFFSET,
    FRAME_BYTES,
    HEADER_BYTES,
    MOST_RECORD_BYTES,
    RecordFile,
    is_header,
    require_unchanged,
)

_LENGTH = struct.Struct("<Q")
_CHECKSUM_BYTES = FRAME_BYTES - HEADER_BYTES
_RESTART = np.uint32(0x9BE09BAB)
"""The four bytes whose CRC-32C is 0, as that of no bytes is."""


def read_frames(
    file: RecordFile, offset: int, size: int, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `most` frames from `size` bytes: their bytes, and their bounds within those.

    There are none only at the end of the file, or at damage. The checksums come back overwritten.
    """
    left = file.size - offset
    with open(file.path, "rb") as stream:
        stream.seek(offset)
        head = stream.read(HEADER_BYTES)
        stream.seek(offset)
        first = _width(head, min(left, MOST_RECORD_BYTES + FRAME_BYTES)) if is_header(head) else 0
        data = np.empty(min(max(size, first), left), np.uint8)
        data = data[: stream.readinto(data.data)]
    require_unchanged(file)
    bounds = intact_bounds(data, most)
    return data[: bounds[-1]], bounds


def intact_bounds(data: np.ndarray, most: int) -> np.ndarray:
    """The bounds of the whole, sound frames that the bytes begin with. It overwrites checksums."""
    bounds = _equal_bounds(data, most)
    if bounds is None:
        bounds = _walk(data.data, most)
    return bounds[: _count_intact(data, bounds) + 1] if len(bounds) > 1 else bounds


def _width(data: bytes | memoryview, room: int) -> int:
    """The size of the first frame, or 0 if it does not fit into `room`."""
    width = _LENGTH.unpack_from(data)[0] + FRAME_BYTES if len(data) >= _LENGTH.size else 0
    return width if width <= room else 0


def _equal_bounds(data: np.ndarray, most: int) -> np.ndarray | None:
    """The bounds of frames that are all of one length, which takes no loop."""
    if width := _width(data.data, len(data)):
        lengths = np.ndarray(min(len(data) // width, most), "<u8", data, strides=width)
        rest = data.data[len(lengths) * width :]
        has_shorter_one = len(lengths) < most and _width(rest, len(rest))
        if (lengths == lengths[0]).all() and not has_shorter_one:
            return np.arange(len(lengths) + 1, dtype=np.int64) * width
    return None


def _walk(data: memoryview, most: int) -> np.ndarray:
    length_at, size, end, bounds = _LENGTH.unpack_from, len(data), 0, [0]
    with contextlib.suppress(struct.error):  # The data ends within a length.
        for _ in range(most):
            end += length_at(data, end)[0] + FRAME_BYTES
            if end > size:
                break
            bounds.append(end)
    return np.array(bounds, np.int64)


def _count_intact(data: np.ndarray, bounds: np.ndarray) -> int:
    """How many frames come before the first whose length or record fails its checksum.

    Bytes that are followed by their own CRC, XORed with `_RESTART`, have a CRC of 0. So what comes
    next is summed as if it came first, and any mismatch carries through to the end.
    """
    word_at = np.ndarray(len(data) - _CHECKSUM_BYTES + 1, "<u4", data, strides=1)
    places = np.concatenate([bounds[:-1] + _LENGTH.size, bounds[1:] - _CHECKSUM_BYTES])
    rotated = word_at[places] - np.uint32(CHECKSUM_OFFSET)
    word_at[places] = (rotated >> 17 | rotated << 15) ^ _RESTART
    if google_crc32c.value(data[: bounds[-1]]) == 0:
        return len(bounds) - 1
    frames = enumerate(itertools.pairwise(bounds))
    return next(index for index, (start, stop) in frames if google_crc32c.value(data[start:stop]))
