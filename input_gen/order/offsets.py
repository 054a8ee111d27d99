"""Arithmetic on stretches that lie end to end in an array."""

from typing import Any

import numpy as np


def offsets_of(sizes: Any) -> np.ndarray:
    """Where each of these stretches begins if they lie end to end, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The numbers in all of these ranges, one after the other."""
    offsets = offsets_of(sizes)
    return (starts - offsets[:-1]).repeat(sizes) + np.arange(offsets[-1])
