"""How many rows are decoded together, and how many such runs are worked on at once."""

from input_gen.engine.machine import cores
from input_gen.engine.source import Input, Medium

RUN_BYTES = 2**23

_RUN_EXAMPLES = 2**14
_LEAST_RUN_EXAMPLES = 256
_RUN_IMAGES = 2048  # They take long enough to decode, and short runs keep more cores busy.
_RUN_EXAMPLES_OF_PYTHON = 256  # The first batch waits for a whole run.
_BATCHES_IF_SIZE_UNKNOWN = 4
_BYTES_IN_FLIGHT = 2 * 2**30
_RUNS_BUFFERED_BY_TF = 3  # For each run being decoded.


def batches_in_a_run(data: Input, batch_size: int) -> int:
    if data.decoder.needs_single_batches:
        return 1
    # A run must not span many epochs of a small source, nor of one that may be small.
    examples = max(data.size.examples or _BATCHES_IF_SIZE_UNKNOWN * batch_size, _LEAST_RUN_EXAMPLES)
    if comes_slowly(data):
        examples = _LEAST_RUN_EXAMPLES
    most = _RUN_EXAMPLES
    if data.is_slow_to_fetch:
        most = _RUN_EXAMPLES_OF_PYTHON
    elif data.decoder.has_images:
        most = _RUN_IMAGES
    stored = RUN_BYTES // data.row_bytes
    return max(min(examples, most, stored) // batch_size, 1)


def parallelism(size: int) -> int:
    """How many jobs of this many bytes to work on at once: one a core, memory allowing."""
    return min(cores(), max(_BYTES_IN_FLIGHT // (_RUNS_BUFFERED_BY_TF * size), 2))


def comes_slowly(data: Input) -> bool:
    """Whether it is many small objects, each of which takes a request."""
    return data.access.medium is Medium.STORE and data.access.has_small_units
