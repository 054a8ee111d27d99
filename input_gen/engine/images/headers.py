"""What the first bytes of a JPEG or a PNG tell, and whether that suits a spec."""

import functools
import struct
from typing import Any, NamedTuple

import numpy as np

from input_gen.errors import Mismatch
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import (
    FeatureSpec,
    holds_ids,
)
from input_gen.specs.values import check_shape

JPEG_MAGIC = b"\xff\xd8\xff"
PNG_MAGIC = b"\x89PNG"
JPEG_END = b"\xff\xd9"
PNG_DEPTH_BYTE = 24
PNG_COLOUR_BYTE = 25
PNG_HEADER_BYTES = 33

# The bits of a PNG's colour type.
HAS_COLOUR = 2
HAS_ALPHA = 4
HAS_PALETTE = 3

MOST_VALUES = 2**29
"""A few bytes can claim an image of any size, so larger ones are refused unread."""

_PNG_CHANNELS = {0: 1, 2: 3, HAS_PALETTE: 3, 4: 2, 6: 4}
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MARKERS_WITHOUT_A_LENGTH = frozenset([0x00, 0x01, *range(0xD0, 0xD9)])


class Header(NamedTuple):
    """An encoded image's own description.

    Attributes:
        format: `"jpeg"` or `"png"`.
        channels: As stored. A palette counts as three.
        depth: The bits of one stored value.
        colour_type: A PNG's, or what a PNG with a JPEG's channels would have.
        height_at: Where a JPEG stores its height.
    """

    format: str
    height: int
    width: int
    channels: int
    depth: int
    colour_type: int
    height_at: int = 0


def image_format(data: bytes) -> str | None:
    if data.startswith(JPEG_MAGIC):
        return "jpeg"
    if data.startswith(PNG_MAGIC):
        return "png"
    return None


def header_of(data: bytes, key: str) -> Header:
    """Raises `Mismatch` for bytes that are no image."""
    try:
        if data.startswith(PNG_MAGIC):
            header = _png_header(data[:PNG_HEADER_BYTES])
        elif data.startswith(JPEG_MAGIC):
            header = _jpeg_header(data)
        else:
            what = f"starts with {data[:8]!r}" if data else "is empty"
            raise Mismatch("image", key, f"{what}, so it is not a JPEG or PNG image.")
    except (struct.error, LookupError):
        raise damaged(data, key) from None
    if not 0 < header.height * header.width * header.channels < MOST_VALUES:
        problem = (
            f"claims to be {header.height:,} by {header.width:,} pixels, but an image must have "
            f"from 1 to {MOST_VALUES:,} values. It is damaged, or must be stored smaller."
        )
        raise Mismatch("image", key, problem)
    return header


def damaged(data: bytes, key: str) -> Mismatch:
    problem = f"is a {image_format(data)} image of {len(data):,} bytes that is cut off or damaged."
    return Mismatch("image", key, problem)


def png_chunk(data: bytes, name: bytes) -> bytes | None:
    """The content of a chunk that comes before the pixels."""
    at = PNG_HEADER_BYTES
    while at + 8 <= len(data):
        size, own_name = struct.unpack_from(">I4s", data, at)
        if own_name == name:
            return data[at + 8 : at + 8 + size]
        if own_name == b"IDAT":
            break
        at += size + 12
    return None


def wants_depth(spec: FeatureSpec) -> int | None:
    """The bits for each channel that a spec takes, or `None` if it takes both."""
    if holds_ids(spec) and spec.dtype != dtypes.uint8:
        return None
    if spec.dtype.is_floating and spec.data_format == "png":
        return None
    if spec.dtype == dtypes.uint16:
        return 16
    return 8


def check_header(header: Header, spec: FeatureSpec, *, convert: bool = False) -> None:
    """Raises `Mismatch` if the spec would lose depth, colour or alpha, or has another size."""
    if holds_ids(spec) or not (convert or spec.convert):
        _require_nothing_lost(header, spec)
    if spec.shape[-1] is not None:  # Else a transparent colour may yet add a channel.
        check_shape((header.height, header.width, spec.shape[-1]), one_image_of(spec))


@functools.cache
def one_image_of(spec: FeatureSpec) -> FeatureSpec:
    if len(spec.shape) == 3:
        return spec
    limits = spec.max_shape and spec.max_shape[-3:]
    return spec.replace(shape=spec.shape[-3:], max_shape=limits, is_sequence=False, default=None)


def _require_nothing_lost(header: Header, spec: FeatureSpec) -> None:
    key = str(spec.name)
    or_convert = "" if holds_ids(spec) else ", or set convert=True"
    depth = max(header.depth, 8)
    if wants_depth(spec) not in (None, depth):
        problem = f"is a {depth}-bit image, but its spec says {spec.dtype.name}."
        raise Mismatch("dtype", key, f"{problem} Use uint{depth}{or_convert}.")

    wanted = spec.shape[-1]
    has_palette = header.colour_type == HAS_PALETTE
    has_alpha = header.colour_type & HAS_ALPHA
    has_colour = header.colour_type & HAS_COLOUR and not (has_palette and holds_ids(spec))
    if (has_alpha and wanted in (1, 3)) or (has_colour and wanted == 1):
        problem = f"is an image with {header.channels} channels, but its spec has {wanted}."
        remedy = f"Read it with {4 if has_alpha else 3}{or_convert}."
        if wanted == 1 and has_palette:
            remedy += " If it is a mask, fit=MaskOf('image') gives its palette's indices."
        raise Mismatch("shape", key, f"{problem} {remedy}")


@functools.lru_cache(256)
def _png_header(head: bytes) -> Header:
    width, height, depth, colour_type = struct.unpack_from(">IIBB", head, 16)
    return Header("png", height, width, _PNG_CHANNELS[colour_type], depth, colour_type)


def _jpeg_header(data: bytes) -> Header:
    at = 2
    while True:
        lead, marker, size = struct.unpack_from(">BBH", data, at)
        if lead != 0xFF or marker == 0xFF:  # Decoders pass over anything between two segments.
            at += 1
        elif marker in _FRAME_MARKERS:
            break
        elif marker in _MARKERS_WITHOUT_A_LENGTH:
            at += 2
        else:
            at += 2 + size
    height, width, channels = struct.unpack_from(">HHB", data, at + 5)
    colour_type = HAS_COLOUR if channels > 1 else 0
    return Header("jpeg", height, width, channels, 8, colour_type, at + 5)


def is_encoded(value: Any) -> bool:
    """Whether a value holds images that are already encoded, at any depth of lists."""
    while isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        if not len(value):
            return False
        value = value[0]
    return isinstance(value, bytes)
