"""What kernels need beyond indexing an array. `lowering.py` has the machine's form of each.

Each checks its bounds exactly when Numba checks those of an index. Words are little-endian.
"""

import numpy as np

WORD = 8
"""The bytes in a word."""
SHORT = 16
"""The bytes that `copy_short` copies."""


def load(data: np.ndarray, at: int) -> int:
    """The signed word that begins at any byte."""
    return int.from_bytes(data[at : at + WORD].tobytes(), "little", signed=True)


def store(data: np.ndarray, at: int, word: int) -> None:
    """The inverse of `load`."""
    raise NotImplementedError("This is only for kernels.")


def copy(target: np.ndarray, place: int, source: np.ndarray, start: int, size: int) -> None:
    """`target[place : place + size] = source[start : start + size]`, for two arrays of bytes."""
    raise NotImplementedError("This is only for kernels.")


def copy_short(target: np.ndarray, place: int, source: np.ndarray, start: int) -> None:
    """Copies `SHORT` bytes in one instruction. LLVM would merge two `copy`s into one slow call."""
    raise NotImplementedError("This is only for kernels.")


def prefetch(data: np.ndarray, at: int) -> None:
    """Asks the processor to fetch a byte into its cache. This is harmless at any place."""
    raise NotImplementedError("This is only for kernels.")


def trailing_zeros(word: int) -> int:
    """How many zeros lie below its lowest bit that is set."""
    raise NotImplementedError("This is only for kernels.")


def bytes_at(address: int, size: int) -> np.ndarray:
    """Memory that Arrow has lent, as an array."""
    raise NotImplementedError("This is only for kernels.")


def open_file(paths: np.ndarray, at: int) -> int:
    """C's `open`, to read the file whose path begins there and ends with a zero."""
    raise NotImplementedError("This is only for kernels.")


def read_file(descriptor: int, target: np.ndarray, place: int, size: int, offset: int) -> int:
    """C's `pread`."""
    raise NotImplementedError("This is only for kernels.")


def close_file(descriptor: int) -> None:
    """C's `close`."""
    raise NotImplementedError("This is only for kernels.")
