"""Decodes many small PNGs in a few calls. Their bytes may hold anything at all."""

import numpy as np

from input_gen.engine.jit.kernel import Bytes, Integers, OutBytes, OutIntegers, helper, kernel
from input_gen.engine.jit.memory import copy

_FRAME_BYTES = 12  # A chunk's length, its name and its checksum.
_IDAT = 0x49444154
_IEND = 0x49454E44
_TRNS = 0x74524E53
_ANCILLARY = 0x20000000  # The bit of a chunk's name that lets a decoder pass it over.
_ADLER_MODULUS = 65521


@kernel
def join_streams(
    data: Bytes,
    starts: Integers,
    lengths: Integers,
    header: Bytes,
    out: OutBytes,
    sums: OutIntegers,
) -> int:
    """Lays the images' compressed pixels end to end, and notes the checksum that ends each.

    Returns:
        Their size, or -1 if an image has another header, is cut off or has a transparent colour.
    """
    size = 0
    for image in range(len(starts)):
        at = starts[image] + len(header)
        end = starts[image] + lengths[image]
        if at > end:
            return -1
        for byte in range(len(header)):
            if data[starts[image] + byte] != header[byte]:
                return -1
        first = size
        name = 0
        while name != _IEND:
            if at + _FRAME_BYTES > end:
                return -1
            length = _number(data, at)
            name = _number(data, at + 4)
            if at + _FRAME_BYTES + length > end or name == _TRNS:
                return -1
            if name == _IDAT:
                copy(out, size, data, at + 8, length)
                size += length
            elif name != _IEND and not name & _ANCILLARY:
                return -1
            at += _FRAME_BYTES + length
        if size - first < 4:
            return -1
        sums[image] = _number(out, size - 4)
    return size


@kernel
def unfilter(lines: Bytes, sums: Integers, height: int, channels: int, out: OutBytes) -> bool:
    """Undoes the filter that the first byte of each line names.

    Returns:
        Whether every image has its checksum, and so lies where it was expected.
    """
    width = len(out) // (len(sums) * height)
    for image in range(len(sums)):
        start = image * height * (width + 1)
        if _adler(lines, start, start + height * (width + 1)) != sums[image]:
            return False
        for row in range(height):
            source = start + row * (width + 1)
            place = (image * height + row) * width
            kind = lines[source]
            if kind > 4:
                return False
            for column in range(width):
                left = 0
                above = 0
                corner = 0
                if column >= channels:
                    left = int(out[place + column - channels])
                if row:
                    above = int(out[place + column - width])
                if row and column >= channels:
                    corner = int(out[place + column - width - channels])
                out[place + column] = lines[source + 1 + column] + _guess(kind, left, above, corner)
    return True


@helper
def _guess(kind: int, left: int, above: int, corner: int) -> int:
    """What a filter predicts a value to be, from its neighbours."""
    if kind == 0:
        return 0
    if kind == 1:
        return left
    if kind == 2:
        return above
    if kind == 3:
        return (left + above) >> 1
    from_left = abs(above - corner)
    from_above = abs(left - corner)
    from_corner = abs(left + above - 2 * corner)
    nearer = above if from_above <= from_corner else corner
    return left if from_left <= min(from_above, from_corner) else nearer


@helper
def _adler(data: np.ndarray, start: int, stop: int) -> int:
    """Adler-32. The sums of a small image cannot overflow."""
    low = 1
    high = 0
    for at in range(start, stop):
        low += data[at]
        high += low
    return (high % _ADLER_MODULUS) << 16 | low % _ADLER_MODULUS


@helper
def _number(data: np.ndarray, at: int) -> int:
    """Of four bytes, the highest first."""
    number = 0
    for byte in range(at, at + 4):
        number = number << 8 | data[byte]
    return number
