"""The sizes of windows and ranges. They follow from the data, never from the machine or the batch.

A change here gives seeds other orders, so it must raise `ORDER_VERSION`.
"""

import statistics
from collections.abc import Sequence

PROBE_BYTES = 2**23
"""How far to read for signs that examples grow."""

# The usual window stays below 32 MiB, as malloc reuses no larger buffer.
_USUAL_WINDOW_BYTES = 28 * 2**20
_MOST_WINDOW_BYTES = 2**27
_USUAL_WINDOW_EXAMPLES = 10_240
_MOST_WINDOW_EXAMPLES = 2**18
_WINDOWS_BEFORE_THEY_GROW = 64
# With this many ranges of one class each, a batch has over 90% of a full shuffle's classes.
_RANGES_IN_A_WINDOW = 1024
# Two hosts both read a range on the border of their lanes. With this many, that wastes an eighth.
_LEAST_RANGES_IN_A_WINDOW = 256
_EXAMPLES_IN_A_RANGE = 8  # Each range takes a call into the kernel.
# The index keeps a few numbers for each range, so very large data gets larger ones.
_MANY_RANGES = 2**20
_LARGE_RANGE_BYTES = 2**21
_LAST_EXAMPLES = 5
_LEAST_FACTOR = 8
_LEAST_BYTES = 2**16


def window_examples(example_bytes: int, total_bytes: int) -> int:
    """The default window. With no stored bytes it is small, as examples may be slow to make."""
    size = _USUAL_WINDOW_EXAMPLES * example_bytes
    if total_bytes:
        size = max(size, _USUAL_WINDOW_BYTES, total_bytes // _WINDOWS_BEFORE_THEY_GROW)
    return min(max(min(size, _MOST_WINDOW_BYTES) // example_bytes, 2), _MOST_WINDOW_EXAMPLES)


def range_bytes(example_bytes: int, total_bytes: int, window: int) -> int:
    """The size of the byte ranges that plain files are shuffled in."""
    window_bytes = min(window * example_bytes, total_bytes)
    return max(
        window_bytes // _RANGES_IN_A_WINDOW,
        min(_EXAMPLES_IN_A_RANGE * example_bytes, window_bytes // _LEAST_RANGES_IN_A_WINDOW),
        min(total_bytes // _MANY_RANGES, _LARGE_RANGE_BYTES),
        example_bytes,
    )


def revised_size(estimate: int, sizes: Sequence[int]) -> int:
    """The size of the last of these examples, if buffers sized by `estimate` could not hold such.

    The estimate also decides the order, so it stands unless it is far out.
    """
    late = statistics.median_low(sizes[-_LAST_EXAMPLES:] or [0])
    if late > max(_LEAST_FACTOR * estimate, _LEAST_BYTES):
        return late
    return estimate
