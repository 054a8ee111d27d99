"""Chooses the box that a `fit` takes of an image, and brings that to its spec's size.

A *box* is top, left, height and width, in pixels. A *window* is top, left, bottom and right, in
shares of the image. An export does the same with TensorFlow's ops, and tests hold the two together.
"""

import math

import numpy as np

from input_gen.engine.images.codec import cv2
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.fit import RandomResizedCrop

DRAWS = 4
"""Random numbers for each example: area, aspect ratio, top and left."""
RATIOS = (2, 4, 8)
"""How many times smaller a JPEG can be decoded."""
LEAST_PIXELS_TO_REDUCE = 2**20
"""For a smaller box, the slower way of sampling costs what decoding saves."""
JUST_WITHIN = 1 - 1e-6
"""Rounding must not take a sample past the last pixel."""
FRACTIONS_OF_A_PIXEL = 256

_FLOAT = np.float32


def crop_boxes(sizes: np.ndarray, spec: FeatureSpec, draws: np.ndarray | None) -> np.ndarray:
    """A box for each image.

    Args:
        sizes: `[images, 2]`: their heights and widths.
        draws: `[images, DRAWS]` uniform numbers, or `None` for the centre.
    """
    fit = spec.fit
    if not isinstance(fit, RandomResizedCrop):
        return np.concatenate([np.zeros_like(sizes), sizes], axis=1)
    full = sizes.astype(_FLOAT)
    target = np.array(spec.shape[-3:-1], _FLOAT)
    if draws is None:
        box = target * (full / target).min(axis=1, keepdims=True) * _FLOAT(fit.eval_fraction)
        corner = np.full(2, 0.5, _FLOAT)
    else:
        least, most = fit.area
        narrowest, widest = map(math.log, fit.aspect_ratio)
        area = full.prod(axis=1) * (least + (most - least) * draws[:, 0])
        ratio = np.exp(narrowest + (widest - narrowest) * draws[:, 1]) * target[1] / target[0]
        box = np.sqrt(np.stack([area / ratio, area * ratio], axis=1))
        # A side that does not fit is cut to the image, and the other grows to keep the area.
        box = np.maximum(box, area[:, None] / full[:, ::-1])
        corner = draws[:, 2:]
    extent = np.clip(box.round().astype(np.int64), 1, sizes)
    offset = (corner * (sizes - extent + 1).astype(_FLOAT)).astype(np.int64)
    return np.concatenate([np.minimum(offset, sizes - extent), extent], axis=1)


def as_windows(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    corners = np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)
    return np.asarray(corners.astype(_FLOAT) / np.tile(sizes, 2).astype(_FLOAT))


def reduction_of(box: list[int], spec: FeatureSpec) -> int:
    """The ratio at which to decode a JPEG for this box. It never gets smaller than the spec."""
    _, _, height, width = box
    if height * width < LEAST_PIXELS_TO_REDUCE or is_antialiased(spec):
        return 1
    shrinking = min(height // (spec.shape[-3] or 1), width // (spec.shape[-2] or 1))
    return max(ratio for ratio in (1, *RATIOS) if ratio <= max(shrinking, 1))


def is_antialiased(spec: FeatureSpec) -> bool:
    return bool(getattr(spec.fit, "antialias", False))


def box_of(pixels: np.ndarray, box: list[int]) -> np.ndarray:
    top, left, height, width = box
    return pixels[top : top + height, left : left + width]


def resize_into(target: np.ndarray, pixels: np.ndarray) -> None:
    """Bilinear, with the pixels' centres aligned. Both arrays have one dtype."""
    cv2.resize(pixels, (target.shape[1], target.shape[0]), target)


def resized_as_floats(pixels: np.ndarray, spec: FeatureSpec) -> np.ndarray:
    """At the spec's size, on the scale that the pixels have."""
    size = [side or 1 for side in spec.shape[-3:-1]]
    floats = pixels.astype(_FLOAT)
    if is_antialiased(spec):
        return _antialiased(_antialiased(floats, size[0], 0), size[1], 1)
    result = np.empty((*size, pixels.shape[2]), _FLOAT)
    resize_into(result, floats)
    return result


def sampled_from_reduced(
    pixels: np.ndarray, box: list[int], ratio: int, spec: FeatureSpec
) -> np.ndarray:
    """Samples a reduced JPEG where its whole pixels would have been, so the box is not rounded."""
    samples = []
    for start, extent, size in zip(box[:2], box[2:], spec.shape[-3:-1], strict=True):
        low = start // ratio
        last = -(-(start + extent) // ratio) - low - 1
        samples.append(
            _samples(low, last, (start - low * ratio) / ratio, extent / ratio, size or 1)
        )
    (above, below, down), (before, after, across) = samples
    rows = []
    for row in (pixels[above], pixels[below]):
        left = row.take(before, axis=1).astype(_FLOAT)
        rows.append(left + (row.take(after, axis=1) - left) * across[:, None])
    mixed = rows[0] + (rows[1] - rows[0]) * down[:, None, None]
    return np.asarray((mixed + _FLOAT(0.5)).astype(np.uint8))


def nearest(mask: np.ndarray, window: np.ndarray, spec: FeatureSpec) -> np.ndarray:
    """The pixels under the centres of the spec's grid, when that is laid over a window."""
    for axis, count in enumerate(filter(None, spec.shape[-3:-1])):
        size = mask.shape[axis]
        # A window that ends on a pixel's edge must do so again after its way through float32.
        fine = window[axis::2].astype(np.float64) * size
        low, high = np.round(fine * FRACTIONS_OF_A_PIXEL) / FRACTIONS_OF_A_PIXEL
        centres = low + (np.arange(count) + 0.5) * (high - low) / count
        mask = mask.take(np.minimum(centres.astype(np.int64), size - 1), axis=axis)
    return mask


def _samples(
    low: int, last: int, start: float, extent: float, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along one axis: the pixels before and after each sample, and how far it is between them.

    Args:
        low: The first pixel that the box touches. `last` and `start` count from it.
    """
    half_step = _FLOAT(extent) / _FLOAT(size) / _FLOAT(2)
    ends = np.array([_FLOAT(start) + half_step, _FLOAT(start + extent) - half_step])
    shares = np.clip((ends - _FLOAT(0.5)) / _FLOAT(max(last, 1)), 0, _FLOAT(JUST_WITHIN))
    if size == 1:
        places = np.array([shares.mean() * _FLOAT(last)])
    else:
        step = (shares[1] - shares[0]) * _FLOAT(last) / _FLOAT(size - 1)
        places = shares[0] * _FLOAT(last) + np.arange(size, dtype=_FLOAT) * step
    before = np.floor(places)
    return low + before.astype(np.int64), low + np.ceil(places).astype(np.int64), places - before


def _antialiased(pixels: np.ndarray, size: int, axis: int) -> np.ndarray:
    """Each result is the mean under a triangle that is as wide as two results, or two pixels."""
    count = pixels.shape[axis]
    step = _FLOAT(1) / (_FLOAT(size) / _FLOAT(count))
    radius = max(step, _FLOAT(1))
    centres = (np.arange(size, dtype=_FLOAT) + _FLOAT(0.5)) * step
    firsts = np.clip(np.ceil(centres - radius - _FLOAT(0.5)), 0, count - 1)
    sources = firsts + np.arange(2 * math.ceil(radius) + 1, dtype=_FLOAT)[:, None]
    distances = np.abs((sources + _FLOAT(0.5) - centres) * (_FLOAT(1) / radius))
    weights = np.maximum(1 - distances, 0) * (sources < count)
    weights *= 1 / weights.cumsum(axis=0)[-1]

    # The terms are added in TensorFlow's order, so that both round alike.
    pixels = np.ascontiguousarray(pixels.swapaxes(0, axis))
    result = np.zeros((size, *pixels.shape[1:]), _FLOAT)
    for source, weight in zip(sources.astype(np.int64), weights, strict=True):
        result += pixels.take(source, axis=0, mode="clip") * weight[:, None, None]
    return result.swapaxes(0, axis)
