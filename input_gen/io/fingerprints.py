"""Short digests by which data is known again wherever it lies, made from bounded samples.

Model folders store them, so a change here makes all data look new unless old digests still match.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

MOST_FILES = 32
BYTES_DIGESTED_TOGETHER = 2**22


class Content(NamedTuple):
    """The way to know some data exactly, which takes a pass over it.

    Attributes:
        digests: Yields those of its pieces, in any order, and now and then `None`, so that it can
            be stopped.
        size: The bytes that this reads.
        stamp: Text that is quick to get, and stays only while the data is untouched. Arrays in
            memory have none.
        place: A digest of its paths.
        modified_ns: When its newest file was written.
    """

    digests: Callable[[], Iterator[str | None]]
    size: int
    stamp: str | None = None
    place: str | None = None
    modified_ns: int = 0


def spread(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced numbers below `count`, the first and the last among them."""
    steps = min(count, most)
    return [step * (count - 1) // max(steps - 1, 1) for step in range(steps)]


def of_values(*values: Any) -> str:
    """The digest of numbers, strings, arrays, and lists and dicts of them."""
    return hashlib.sha256(_as_bytes(values)).hexdigest()[:32]


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, str | bytes):
        data = value if isinstance(value, bytes) else value.encode(errors="backslashreplace")
        return b"%d:%b" % (len(data), data)
    if isinstance(value, Mapping):
        return _as_bytes(sorted(value.items()))
    if isinstance(value, Sequence):
        return b"[%b]" % b",".join(map(_as_bytes, value))
    if isinstance(value, int | float | None):
        return str(value).encode()
    array = np.asarray(value)
    if array.dtype.kind not in "OSU":
        return _as_bytes([array.dtype.name, array.shape, array.tobytes()])
    item = array.tolist()
    # No spec takes other objects, and their text may hold an address that differs in each process.
    return _as_bytes(type(value).__name__ if item is value else item)
