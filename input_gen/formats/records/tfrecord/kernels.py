"""Walks from frame to frame in bytes that may be damaged."""

import numpy as np

from input_gen.engine.jit.kernel import OutBytes, OutIntegers, helper, kernel
from input_gen.engine.jit.memory import WORD, load, prefetch, store
from input_gen.formats.records.tfrecord.files import CHECKSUM_OFFSET, FRAME_BYTES, HEADER_BYTES

_RESTART = 0x9BE09BAB  # The four bytes whose CRC-32C is 0, as that of no bytes is.
_LOW_HALF = 0xFFFFFFFF
_BYTES_AHEAD = 4096
_CACHE_LINE = 64


@kernel
def walk_frames(data: OutBytes, bounds: OutIntegers) -> int:
    """Finds the ends of the whole frames that follow `bounds[0]`. Returns how many fit `bounds`.

    It also rewrites their checksums, so that one CRC can check them all. Bytes that are followed
    by their own CRC, XORed with `_RESTART`, have a CRC of 0. So what comes next is summed as if it
    came first, and any mismatch carries through to the end.
    """
    at = bounds[0]
    count = 0
    while count + 1 < len(bounds) and len(data) - at >= FRAME_BYTES:
        length = load(data, at)
        if not 0 <= length <= len(data) - at - FRAME_BYTES:
            break
        # Each header tells where the next one is, so the walk would wait for memory at every one.
        for offset in range(0, min(length + FRAME_BYTES, _BYTES_AHEAD), _CACHE_LINE):
            prefetch(data, at + _BYTES_AHEAD + offset)
        _rewrite_checksum(data, at + HEADER_BYTES)
        at += length + FRAME_BYTES
        _rewrite_checksum(data, at)
        count += 1
        bounds[count] = at
    return count


@helper
def _rewrite_checksum(data: np.ndarray, end: int) -> None:
    """The checksum is the upper half of the word that ends there."""
    word = load(data, end - WORD)
    rotated = ((word >> 32) - CHECKSUM_OFFSET) & _LOW_HALF
    crc = (rotated >> 17 | rotated << 15) & _LOW_HALF
    store(data, end - WORD, (crc ^ _RESTART) << 32 | word & _LOW_HALF)
