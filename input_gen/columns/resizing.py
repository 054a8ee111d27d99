"""Resizes pixels with OpenCV, which takes a third of the time that TensorFlow's op does."""

import numpy as np


def resize_into(target: np.ndarray, pixels: np.ndarray) -> None:
    """Bilinear, with pixels' centres aligned. A target of floats gets values from 0 to 1."""
    import cv2  # It takes a tenth of a second to load, and most programs have no use for it.

    height, width, _ = target.shape
    if target.dtype == pixels.dtype:
        cv2.resize(pixels, (width, height), target)
        return
    cv2.resize(pixels.astype(target.dtype), (width, height), target)
    # Rounding may have lifted white a little.
    np.minimum(np.divide(target, np.iinfo(pixels.dtype).max, out=target), 1, out=target)


def box_of(pixels: np.ndarray, box: list[int]) -> np.ndarray:
    top, left, height, width = box
    return pixels[top : top + height, left : left + width]
