"""Decodes a run's small PNGs together, as a call for each would cost more than its decoding."""

import struct
import zlib

import numpy as np
import pyarrow as pa

from input_gen.engine.buffers import shareable
from input_gen.engine.columns.strings import Strings
from input_gen.engine.images import kernels

MOST_VALUES = 2**13
"""OpenCV is faster for an image with more."""

_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def decode_together(images: Strings, shape: tuple[int, int, int]) -> np.ndarray | None:
    """Their pixels, if all are sound PNGs of 8 bits that have just this shape and no palette."""
    height, width, channels = shape
    fields = b"IHDR" + struct.pack(">IIBBxxx", width, height, 8, _COLOUR_TYPES[channels])
    header = _SIGNATURE + struct.pack(">I17sI", len(fields) - 4, fields, zlib.crc32(fields))
    starts, lengths = map(np.ascontiguousarray, (images.starts, images.lengths))
    streams = np.empty(lengths.sum(), np.uint8)
    sums = np.empty(len(images), np.int64)
    size = kernels.join_streams(
        images.data, starts, lengths, np.frombuffer(header, np.uint8), streams, sums
    )
    if size < 0:
        return None
    try:
        # Arrow goes on from each zlib stream to the next.
        lines = pa.decompress(streams[:size], len(images) * height * (width * channels + 1), "gzip")
    except OSError:
        return None
    pixels = shareable((len(images), *shape), np.dtype(np.uint8))
    if kernels.unfilter(np.frombuffer(lines, np.uint8), sums, height, channels, pixels.reshape(-1)):
        return pixels
    return None
