"""The sizes of windows and chunks. They follow from the data, never from the machine or the batch.

A change here gives seeds other orders, so it must raise `ORDER_VERSION`.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from input_gen.order.lanes import LANES

PROBE_BYTES = 2**23
"""How far to read for signs that examples grow."""

# A window of stored data is as large as memory comfortably allows, within these bounds.
_USUAL_WINDOW_BYTES, _MOST_WINDOW_BYTES = 2**25, 2**27
_USUAL_WINDOW_EXAMPLES, _MOST_WINDOW_EXAMPLES = 10_240, 2**18
_WINDOWS_BEFORE_THEY_GROW = 64
# A window of plain records is one buffer, of up to 1.5 times this. malloc reuses none over 32 MiB.
_USUAL_BUFFER_BYTES = 20 * 2**20
# With this many chunks of one class each, a batch has over 90% of a full shuffle's classes.
_CHUNKS_IN_A_WINDOW = 1024
# Hosts both read a chunk on the border of their lanes. With this many, that wastes an eighth.
_LEAST_CHUNKS_IN_A_WINDOW = 256
# Finding a chunk's first example reads about half of another.
_EXAMPLES_IN_A_CHUNK = 8
# The plan keeps a few numbers for each chunk, so very large data gets larger ones.
_MANY_CHUNKS, _LARGE_CHUNK_BYTES = 2**20, 2**21

_MANY_OBJECTS, _SHORT_READ_BYTES = 256, 2**20

_LAST_EXAMPLES = 5
_LEAST_FACTOR, _LEAST_BYTES = 8, 2**16


class Chunking(NamedTuple):
    chunk_bytes: int
    per_window: int


def window_examples(
    example_bytes: int, total_bytes: int | None, usual_bytes: int = _USUAL_WINDOW_BYTES
) -> int:
    """The default window. Without `total_bytes` it is small, as examples may be slow to make."""
    size = _USUAL_WINDOW_EXAMPLES * example_bytes
    if total_bytes is not None:
        size = max(size, usual_bytes, total_bytes // _WINDOWS_BEFORE_THEY_GROW)
    return min(max(min(size, _MOST_WINDOW_BYTES) // example_bytes, 2), _MOST_WINDOW_EXAMPLES)


def first_window(examples: int, parts: int, example_bytes: int) -> int | None:
    """The window that many objects begin with: a short read of one object for each lane."""
    if parts <= _MANY_OBJECTS:
        return None
    return LANES * max(min(examples // parts, _SHORT_READ_BYTES // example_bytes), 1)


def buffer_examples(example_bytes: int, total_bytes: int) -> int:
    """The default window for data that is read into one buffer."""
    return window_examples(example_bytes, total_bytes, _USUAL_BUFFER_BYTES)


def chunking(example_bytes: int, total_bytes: int, window: int, lanes: int) -> Chunking:
    window_bytes = min(window * example_bytes, total_bytes)
    chunk_bytes = max(
        window_bytes // _CHUNKS_IN_A_WINDOW,
        min(_EXAMPLES_IN_A_CHUNK * example_bytes, window_bytes // _LEAST_CHUNKS_IN_A_WINDOW),
        min(total_bytes // _MANY_CHUNKS, _LARGE_CHUNK_BYTES),
        example_bytes,
    )
    return Chunking(chunk_bytes, max(window_bytes // chunk_bytes, 1) * -(-lanes // LANES))


def revised_size(estimate: int, sizes: Sequence[int]) -> int:
    """The size of the last of these examples, if buffers sized by `estimate` could not hold such.

    The estimate also decides the order, so it stands unless it is far out.
    """
    late = statistics.median_low(sizes[-_LAST_EXAMPLES:] or [0])
    return late if late > max(_LEAST_FACTOR * estimate, _LEAST_BYTES) else estimate
