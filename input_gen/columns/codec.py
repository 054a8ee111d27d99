"""Encodes and decodes single images from Python, with the ops that the pipeline uses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from input_gen.base.errors import Mismatch
from input_gen.base.lazy import tf
from input_gen.columns import images
from input_gen.columns.headers import JPEG_MAGIC, PNG_MAGIC
from input_gen.runtime.graphs import compile_op
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import FeatureSpec, holds_ids
from input_gen.specs.values import check_shape

_JPEG_QUALITY = 95


def image_format(data: bytes) -> str | None:
    if data.startswith(JPEG_MAGIC):
        return "jpeg"
    return "png" if data.startswith(PNG_MAGIC) else None


def decode_image(data: bytes, key: str) -> np.ndarray:
    """The pixels with the depth and channels that they were stored with."""
    found = image_format(data)
    if found is None:
        what = f"starts with {data[:8]!r}" if data else "is empty"
        raise Mismatch("image", key, f"{what}, so it is not a JPEG or PNG image.")
    is_deep = found == "png" and data[images.PNG_DEPTH_BYTE :][:1] == b"\x10"
    try:
        return np.asarray(_decoder(tf.uint16 if is_deep else tf.uint8)(data))
    except tf.errors.InvalidArgumentError:
        raise Mismatch(
            "image", key, f"is a {found} image of {len(data):,} bytes that is cut off or damaged."
        ) from None


def check_image(data: bytes, spec: FeatureSpec, *, convert: bool = False) -> tuple[int, ...]:
    """The shape that an image decodes to under its spec, before any `fit`, or `Mismatch`."""
    key, pixels = str(spec.name), decode_image(data, str(spec.name))
    height, width, channels = pixels.shape
    has_colour, has_alpha = channels >= 3, False
    if image_format(data) == "png":
        kind = data[images.PNG_COLOUR_BYTE]
        has_colour, has_alpha = bool(kind & images.HAS_COLOUR), bool(kind & images.HAS_ALPHA)
        if kind == images.HAS_PALETTE and holds_ids(spec):
            has_colour = False
    depth, wanted = pixels.itemsize * 8, spec.shape[-1]
    convert = (convert or spec.convert) and not holds_ids(spec)
    if not convert and images.wants_depth(spec) not in (None, depth):
        problem = f"is a {depth}-bit image, but its spec says {spec.dtype.name}."
        raise Mismatch("dtype", key, f"{problem} Use {pixels.dtype}{_or_convert(spec)}.")
    if not convert and ((has_alpha and wanted in (1, 3)) or (has_colour and wanted == 1)):
        problem = f"is an image with {channels} channels, but its spec has {wanted}."
        remedy = f"Read it with {4 if has_alpha else 3}{_or_convert(spec)}."
        if wanted == 1 and image_format(data) == "png" and kind == images.HAS_PALETTE:
            remedy += " If it is a mask, fit=MaskOf('image') gives its palette's indices."
        raise Mismatch("shape", key, f"{problem} {remedy}")
    shape = (height, width, wanted or channels)
    check_shape(shape, spec if len(spec.shape) == 3 else _one_of_list(spec))
    return shape


def _or_convert(spec: FeatureSpec) -> str:
    return "" if holds_ids(spec) else ", or set convert=True"


def encode_image(pixels: np.ndarray, data_format: str, key: str) -> bytes:
    if pixels.dtype.kind == "i":  # Only a mask's ids are.
        pixels = cast(pixels, tf.uint8 if pixels.max(initial=0) < 256 else tf.uint16, key)
    if pixels.dtype not in (np.uint8, np.uint16):
        values = pixels.astype(np.float64)
        if not np.all((values >= 0) & (values <= 1)):
            raise Mismatch("range", key, "is a float image with values outside [0, 1]. Scale it.")
        depth = np.uint16 if data_format == "png" else np.uint8
        pixels = np.round(values * np.iinfo(depth).max).astype(depth)
    try:
        return bytes(_encoder(data_format, tf.as_dtype(pixels.dtype))(pixels))
    except tf.errors.OpError:
        problem = f"has shape {pixels.shape}, which a {data_format} image cannot have."
        raise Mismatch("shape", key, problem) from None


@functools.cache
def _one_of_list(spec: FeatureSpec) -> FeatureSpec:
    limits = spec.max_shape and spec.max_shape[-3:]
    return spec.replace(shape=spec.shape[-3:], max_shape=limits, is_sequence=False, default=None)


@functools.cache
def _decoder(dtype: tf.DType) -> Callable[..., Any]:
    return compile_op(lambda data: tf.io.decode_png(data, dtype=dtype), tf.string)


@functools.cache
def _encoder(data_format: str, dtype: tf.DType) -> Callable[..., Any]:
    if data_format == "png":
        return compile_op(tf.io.encode_png, dtype)
    return compile_op(lambda pixels: tf.io.encode_jpeg(pixels, quality=_JPEG_QUALITY), dtype)
