"""Random orders that follow from a seed alone, on any machine and under any NumPy."""

import hashlib

import numpy as np

# A sort key is a group, then random bits, then the index, which makes each key unique.
_GROUP_BITS = 5
_INDEX_BITS = 31
MOST_GROUPS = 2**_GROUP_BITS

# The finalizer of SplitMix64, by Steele, Lea and Flood, gives each example its random bits.
MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))
ODD = 0x9E3779B97F4A7C15
FLOAT_BITS = 53


def derive(*facts: int | str) -> int:
    """A number below 2**31, which any library takes as a seed, that depends on every fact."""
    return int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:4], "big") >> 1


def permutation(count: int, seed: int) -> np.ndarray:
    return shuffled_within(np.array([count]), seed)


def shuffled_within(sizes: np.ndarray, seed: int, first: int = 0) -> np.ndarray:
    """The numbers from `first` on, cut into up to `MOST_GROUPS` groups, each shuffled by itself.

    A group comes out the same whichever others are asked for with it. NumPy keeps the raw stream
    of a bit generator stable, and not its shuffles, so this sorts random keys.
    """
    count = int(sizes.sum())
    keys = np.random.PCG64(seed).advance(first).random_raw(count)
    keys >>= np.uint64(_GROUP_BITS + _INDEX_BITS)
    keys <<= np.uint64(_INDEX_BITS)
    keys |= np.arange(count, dtype=np.uint64)
    if len(sizes) > 1:
        groups = np.arange(len(sizes), dtype=np.uint64) << np.uint64(64 - _GROUP_BITS)
        keys |= np.repeat(groups, sizes)
    keys.sort()
    keys &= np.uint64(2**_INDEX_BITS - 1)
    return keys.view(np.int64) + first
