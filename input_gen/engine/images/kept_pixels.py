"""Decoded images that a cache keeps in memory, so that each epoch only crops and resizes them."""

from collections.abc import Hashable

import numpy as np

from input_gen.engine.machine import free_memory

_MEMORY_LEFT_FREE = 0.5


class KeptPixels:
    """It takes at most half of the memory that was free at first.

    Attributes:
        images: By the digest of their encoded bytes, and the way in which they were decoded.
    """

    def __init__(self) -> None:
        self.images: dict[Hashable, np.ndarray] = {}
        self._least_free = free_memory() * _MEMORY_LEFT_FREE

    def has_room(self) -> bool:
        return free_memory() > self._least_free
