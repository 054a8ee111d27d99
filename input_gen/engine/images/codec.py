"""Decodes and encodes single images, without holding the GIL.

Each decoder gives exactly the pixels that TensorFlow's does, so that an export agrees with
training. JPEGs go through `simplejpeg`, which can be set up as TensorFlow sets up libjpeg-turbo.
"""

import io

import numpy as np
import PIL.Image

from input_gen.engine.images.headers import (
    HAS_ALPHA,
    HAS_PALETTE,
    JPEG_END,
    Header,
    check_header,
    damaged,
    header_of,
    one_image_of,
    png_chunk,
)
from input_gen.errors import Mismatch
from input_gen.lazy import LazyModule
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.values import check_shape

# They take a tenth of a second to load, and most programs have no use for them.
cv2 = LazyModule("cv2")
simplejpeg = LazyModule("simplejpeg")

UINT8 = np.dtype(np.uint8)
UINT16 = np.dtype(np.uint16)

_JPEG_QUALITY = 95
_ROWS_OF_CONTEXT = 16  # Colours are smoothed with those of the next block.
_WIDENING = {"png": 257, "jpeg": 256}  # From 8 bits to 16, as in TensorFlow.


class Undecodable(Exception):
    """The bytes after a sound header are cut off or damaged."""


def decode_image(data: bytes, key: str) -> np.ndarray:
    """The pixels with the depth and channels that they were stored with, or `Mismatch`."""
    header = header_of(data, key)
    try:
        return decode(data, header, None, UINT16 if header.depth == 16 else UINT8)
    except Undecodable:
        raise damaged(data, key) from None


def check_image(data: bytes, spec: FeatureSpec) -> None:
    """Raises `Mismatch`, unless the image can be read by this spec."""
    pixels = decode_image(data, str(spec.name))
    check_header(header_of(data, str(spec.name)), spec)
    if spec.shape[-1] is None:
        check_shape(pixels.shape, one_image_of(spec))


def decode(data: bytes, header: Header, channels: int | None, dtype: np.dtype) -> np.ndarray:
    """`[height, width, channels]`. Without `channels`, it has its own."""
    if header.format == "png":
        pixels = _decode_png(data, header, channels, keeps_depth=dtype is UINT16)
    else:
        pixels = decode_jpeg(data, header, channels)
    pixels = widened(pixels, header.format, dtype)
    if channels == 4 and pixels.shape[2] == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
    return pixels


def widened(pixels: np.ndarray, image_format: str, dtype: np.dtype) -> np.ndarray:
    if pixels.itemsize < dtype.itemsize:
        return np.asarray(pixels.astype(dtype) * dtype.type(_WIDENING[image_format]))
    return pixels


def decode_jpeg(
    data: bytes,
    header: Header,
    channels: int | None,
    *,
    smooth: bool = True,
    ratio: int = 1,
    rows: int | None = None,
) -> np.ndarray:
    """Grey or RGB.

    Args:
        smooth: Whether to interpolate the colours, which are often stored at half the size.
        ratio: 1, 2, 4 or 8: how many times smaller to decode it, which skips most of the work.
        rows: How many stored rows are wanted. The result may then end soon after those.
    """
    if data.rfind(JPEG_END) < header.height_at:  # The decoder would make the rest grey.
        raise Undecodable
    height = header.height
    if rows is not None and rows + _ROWS_OF_CONTEXT * smooth < height:
        # A decoder that is told a smaller height stops there.
        height = rows + _ROWS_OF_CONTEXT * smooth
        view = memoryview(data)
        at = header.height_at
        data = b"".join([view[:at], height.to_bytes(2, "big"), view[at + 2 :]])

    colours = "RGB"
    if header.channels == 4:
        colours = "CMYK"
    elif (channels or header.channels) == 1:
        colours = "GRAY"
    options = {}
    if ratio > 1:
        options = {
            "min_height": -(-height // ratio),
            "min_width": -(-header.width // ratio),
            "min_factor": ratio,
        }
    try:
        pixels = simplejpeg.decode_jpeg(
            data, colours, fastdct=True, fastupsample=not smooth, strict=False, **options
        )
    except ValueError:
        raise Undecodable from None
    if colours == "CMYK":
        return _from_inks(pixels, data, channels)
    return np.asarray(pixels)


def decode_ids(data: bytes, header: Header) -> np.ndarray:
    """The numbers that a mask stores. A decoder would apply its palette, or stretch its depth."""
    if header.colour_type == HAS_PALETTE:
        try:
            return np.asarray(PIL.Image.open(io.BytesIO(data)))[..., None]
        except (OSError, SyntaxError, ValueError):
            raise Undecodable from None
    if header.depth == 16:
        return decode(data, header, 1, UINT16)
    return decode(data, header, 1, UINT8) // UINT8.type(255 // (2**header.depth - 1))


def is_transparent(data: bytes, header: Header) -> bool:
    if header.format != "png":
        return False
    return bool(header.colour_type & HAS_ALPHA) or png_chunk(data, b"tRNS") is not None


def on_white(data: bytes, header: Header, dtype: np.dtype) -> bytes:
    """An opaque PNG of the same picture. Dropping alpha would show whatever colour lies beneath."""
    pixels = decode(data, header, 4, dtype).astype(np.float64)
    white = np.iinfo(dtype).max
    mixed = white - (white - pixels[..., :3]) * pixels[..., 3:] / white
    return _encode_png(mixed.round().astype(dtype), compression=0)


def encode_image(
    pixels: np.ndarray, data_format: str, key: str, *, is_shallow: bool = False
) -> bytes:
    """Floats become 16 bits in a PNG, unless it `is_shallow`."""
    if pixels.dtype.kind == "i":  # Only a mask's ids are.
        pixels = cast(pixels, dtypes.uint8 if pixels.max(initial=0) < 256 else dtypes.uint16, key)
    if pixels.dtype not in (UINT8, UINT16):
        values = pixels.astype(np.float64)
        if not np.all((values >= 0) & (values <= 1)):
            raise Mismatch("range", key, "is a float image with values outside [0, 1]. Scale it.")
        depth = UINT16 if data_format == "png" and not is_shallow else UINT8
        pixels = np.round(values * np.iinfo(depth).max).astype(depth)

    channels = pixels.shape[-1]
    if pixels.size and data_format == "png" and channels in (1, 3, 4):
        return _encode_png(pixels, compression=6)
    if pixels.size and data_format == "jpeg" and channels in (1, 3):
        colours, sampling = ("GRAY", "Gray") if channels == 1 else ("RGB", "420")
        pixels = np.ascontiguousarray(pixels)
        return bytes(simplejpeg.encode_jpeg(pixels, _JPEG_QUALITY, colours, sampling, False))
    problem = f"has shape {pixels.shape}, which a {data_format} image cannot have."
    raise Mismatch("shape", key, problem)


def _decode_png(
    data: bytes, header: Header, channels: int | None, *, keeps_depth: bool
) -> np.ndarray:
    if channels is None:
        channels = header.channels
        if header.colour_type == HAS_PALETTE and is_transparent(data, header):
            channels = 4
    if channels in (2, 4) and is_transparent(data, header):
        pixels = _with_alpha(data, header)
        if header.depth == 16 and not keeps_depth:
            pixels = (pixels >> 8).astype(UINT8)
        if channels == 4:
            return pixels
        return pixels[..., 2:]

    flags = cv2.IMREAD_IGNORE_ORIENTATION
    if keeps_depth:
        flags |= cv2.IMREAD_ANYDEPTH
    if channels == 1:
        return _imdecode(data, flags | cv2.IMREAD_GRAYSCALE)[..., None]
    pixels = _imdecode(data, flags | cv2.IMREAD_COLOR)
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels))


def _with_alpha(data: bytes, header: Header) -> np.ndarray:
    """RGBA at the stored depth."""
    pixels = _imdecode(data, cv2.IMREAD_UNCHANGED)
    if pixels.ndim == 3:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA))
    # OpenCV ignores that one level of grey is transparent.
    white = np.iinfo(pixels.dtype).max
    level = int.from_bytes((png_chunk(data, b"tRNS") or b"")[:2], "big")
    alpha = np.where(pixels == level * white // (2**header.depth - 1), 0, white)
    return np.stack([pixels, pixels, pixels, alpha.astype(pixels.dtype)], axis=2)


def _imdecode(data: bytes, flags: int) -> np.ndarray:
    try:
        pixels: np.ndarray | None = cv2.imdecode(np.frombuffer(data, UINT8), flags)
    except cv2.error:
        raise Undecodable from None
    if pixels is None:
        raise Undecodable
    return pixels


def _encode_png(pixels: np.ndarray, *, compression: int) -> bytes:
    if pixels.shape[2] > 1:  # OpenCV has blue first.
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    options = [cv2.IMWRITE_PNG_COMPRESSION, compression]
    return bytes(cv2.imencode(".png", np.ascontiguousarray(pixels), options)[1])


def _from_inks(inks: np.ndarray, data: bytes, channels: int | None) -> np.ndarray:
    """Adobe's programs store how little of each ink there is, and others how much."""
    light = inks.astype(np.uint16)
    if b"\xff\xee\x00\x0eAdobe" not in data:
        light = 255 - light
    pixels = (light[..., :3] * light[..., 3:] // 255).astype(UINT8)
    if channels == 1:
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))[..., None]
    return pixels
