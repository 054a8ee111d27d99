"""`ImageReader`: makes of one encoded image the pixels that a spec asks for."""

import functools
from typing import Any

import numpy as np
from fastcrc import crc64

from input_gen.engine.columns.strings import Strings
from input_gen.engine.images import codec, resizing, small_pngs
from input_gen.engine.images.codec import UINT8, UINT16
from input_gen.engine.images.headers import (
    HAS_PALETTE,
    Header,
    check_header,
    header_of,
    one_image_of,
)
from input_gen.engine.images.kept_pixels import KeptPixels
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, holds_ids, is_mask
from input_gen.specs.values import check_shape


class ImageReader:
    """Its methods raise `Mismatch` or `codec.Undecodable`.

    Args:
        convert: Whether images may lose channels or depth as they do in TFDS, which drops alpha.
    """

    def __init__(self, spec: FeatureSpec, *, convert: bool) -> None:
        self._spec = spec
        self._name = str(spec.name)
        self._channels = spec.shape[-1]
        self._is_floating = spec.dtype.is_floating
        self._check = functools.lru_cache(256)(
            functools.partial(check_header, spec=spec, convert=convert)
        )
        # Eight bits widen to sixteen exactly, so floats can take PNGs of either depth.
        is_deep = spec.dtype == dtypes.uint16 or (self._is_floating and spec.data_format == "png")
        self._pixel = UINT16 if is_deep else UINT8
        self._scale = 1 / np.float32(np.iinfo(self._pixel).max)
        self._has_plain_jpegs = not is_deep and self._channels != 4
        may_be_clear = spec.convert or (spec.data_format == "png" and self._channels == 3)
        self._whitens = may_be_clear and self._channels in (1, 3) and not (convert or is_mask(spec))

    def header(self, data: bytes) -> Header:
        header = header_of(data, self._name)
        self._check(header)
        return header

    def whole(self, data: bytes, header: Header) -> np.ndarray:
        """At its stored size, and not yet `scaled`."""
        may_be_clear = self._spec.convert or header.colour_type == HAS_PALETTE
        if self._whitens and may_be_clear and codec.is_transparent(data, header):
            data = codec.on_white(data, header, self._pixel)
            header = header_of(data, self._name)
        pixels = codec.decode(data, header, self._channels, self._pixel)
        if self._channels is None:
            check_shape(pixels.shape, one_image_of(self._spec))
        return pixels

    def together(self, images: Strings) -> np.ndarray | None:
        """The final pixels of them all, unless they must be read one by one."""
        shape: Any = self._spec.shape
        pixels = small_pngs.decode_together(images, shape)
        if pixels is None:
            return None
        return self.scaled(codec.widened(pixels, "png", self._pixel))

    def scaled(self, pixels: np.ndarray) -> np.ndarray:
        """A spec of floats gets values from 0 to 1."""
        if self._is_floating:
            return np.asarray(np.multiply(pixels, self._scale, dtype=np.float32))
        return pixels

    def mask(self, data: bytes, header: Header, window: np.ndarray) -> np.ndarray:
        if holds_ids(self._spec):
            return resizing.nearest(codec.decode_ids(data, header), window, self._spec)
        return self.scaled(resizing.nearest(self.whole(data, header), window, self._spec))

    def fit_into(
        self,
        target: np.ndarray,
        data: bytes,
        header: Header,
        box: list[int],
        *,
        smooth: bool,
        kept: KeptPixels | None,
    ) -> None:
        """Decodes only as much as the box needs, unless the whole image can be kept.

        Args:
            smooth: Whether to interpolate a JPEG's colours, which a random crop does not repay.
        """
        is_plain_jpeg = header.format == "jpeg" and self._has_plain_jpegs
        ratio = resizing.reduction_of(box, self._spec) if is_plain_jpeg else 1
        if ratio > 1:  # Its pixels depend on its box, so they are never kept.
            rows = -(-(box[0] + box[2]) // ratio) * ratio
            pixels = codec.decode_jpeg(
                data, header, self._channels, smooth=smooth, ratio=ratio, rows=rows
            )
            target[...] = self.scaled(resizing.sampled_from_reduced(pixels, box, ratio, self._spec))
            return

        key = None
        if kept:
            key = crc64.xz(data), len(data), self._channels, self._pixel, self._whitens, smooth
            if key in kept.images:
                # A copy brings it into the processor's cache faster than resizing does.
                self._resize_into(target, resizing.box_of(kept.images[key], box).copy())
                return
            if not kept.has_room():
                kept = None
        if is_plain_jpeg:
            rows = header.height if kept else box[0] + box[2]
            pixels = codec.decode_jpeg(data, header, self._channels, smooth=smooth, rows=rows)
        else:
            pixels = self.whole(data, header)
        if kept:
            kept.images[key] = pixels
        self._resize_into(target, resizing.box_of(pixels, box))

    def _resize_into(self, target: np.ndarray, pixels: np.ndarray) -> None:
        if self._is_floating:
            floats = resizing.resized_as_floats(pixels, self._spec)
            floats *= self._scale
            floats.clip(0, 1, out=target, casting="unsafe")  # Rounding may have lifted white.
        elif resizing.is_antialiased(self._spec):
            target[...] = resizing.resized_as_floats(pixels, self._spec) + np.float32(0.5)
        else:
            resizing.resize_into(target, pixels)
