"""Finds what decoding a JPEG passes over: a scan that stops early, and an EXIF orientation."""

import contextlib
import struct

import numpy as np
from PIL import Image

from input_gen.engine.images.codec import decode_image
from input_gen.errors import Mismatch

_END = b"\xff\xd9"
_EXIF = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112
_HEAD_BYTES = 2**17


def stops_early(data: bytes) -> bool:
    """Whether the scan ends before the last pixel, so that the decoder makes the rest grey.

    Bytes that are added before the end marker change the picture only if it still wanted some.
    """
    scan, marker, rest = data.rpartition(_END)
    longer = scan.rstrip(b"\xff") + bytes(64) + marker + rest
    with contextlib.suppress(Mismatch):  # An image that does not decode has a fault of its own.
        return bool(marker) and not np.array_equal(decode_image(data, ""), decode_image(longer, ""))
    return False


def is_turned(data: bytes) -> bool:
    """Whether its EXIF data tells a viewer to rotate or mirror it."""
    start = data.find(_EXIF, 0, _HEAD_BYTES)
    exif = Image.Exif()
    with contextlib.suppress(SyntaxError, struct.error):  # So Pillow reports damaged EXIF data.
        if start >= 0:
            exif.load(data[start : start + _HEAD_BYTES])
        return exif.get(_ORIENTATION_TAG) in range(2, 9)
    return False
