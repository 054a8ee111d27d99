"""Guards the estimate of an example's size, from which every buffer's length follows."""

import statistics
from collections.abc import Sequence

PROBE_BYTES = 2**23
"""How far to read for signs that examples grow."""

_LAST_EXAMPLES = 5
_LEAST_FACTOR, _LEAST_BYTES = 8, 2**16


def revised_size(estimate: int, sizes: Sequence[int]) -> int:
    """The size of the last of these examples, if buffers sized by `estimate` could not hold such.

    The estimate also decides the order, so it stands unless it is far out.
    """
    late = statistics.median_low(sizes[-_LAST_EXAMPLES:] or [0])
    return late if late > max(_LEAST_FACTOR * estimate, _LEAST_BYTES) else estimate
