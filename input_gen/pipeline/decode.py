"""Decodes runs of rows on all cores, and raises the first fault with its place.

Every step through `tf.data` has a fixed cost, so small batches are decoded many at a time, in runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from input_gen.base.errors import DataError
from input_gen.base.lazy import tf
from input_gen.base.machine import cores
from input_gen.columns.blocks import Block, in_python
from input_gen.columns.fitting import DecodeOptions
from input_gen.pipeline.reader import Runs
from input_gen.runtime.attempts import first_of
from input_gen.runtime.graphs import require
from input_gen.sources.decoder import Decode, Decoder
from input_gen.sources.source import Input
from input_gen.specs.feature_spec import is_image
from input_gen.specs.schema import Columns

_RUN_EXAMPLES, _RUN_BYTES, _LEAST_RUN_EXAMPLES = 2**14, 2**23, 256
_RUN_IMAGES = 2048  # They take long enough to decode, and short runs keep more cores busy.
_RUN_EXAMPLES_OF_PYTHON = 256  # The first batch waits for a whole run.
_BATCHES_IF_SIZE_UNKNOWN = 4
_BYTES_IN_FLIGHT = 2 * 2**30
_RUNS_BUFFERED_BY_TF = 3  # For each run being decoded.


def decoded_runs(
    runs: Runs,
    data: Input,
    *,
    size: int,
    is_portable: bool,
    seed_for: Callable[[tf.Tensor], tf.Tensor],
    finish: Callable[[Columns, Block], Any],
) -> tf.data.Dataset:
    """What `finish` makes of each run's columns and its stored rows.

    Args:
        size: The rows in a run.
        seed_for: From a run's number to its seed.
    """

    def way(decode: Decode) -> Callable[[tf.Tensor, Any], Any]:
        def decoded(number: tf.Tensor, run: Any) -> Any:
            block, kept = runs.unpack(run), data.traits.kept_pixels
            return finish(
                decode(block, DecodeOptions(seed_for(number), not is_portable, kept)), block
            )

        return decoded

    def decode_or_explain(number: tf.Tensor, run: Any) -> tf.data.Dataset:
        one = tf.data.Dataset.from_tensors((number, run))
        attempts = [one.map(each) for each in ways]
        checks = one.flat_map(lambda _, own: _raise_faults(decoder, runs.unpack(own), is_portable))
        # If no fault is found, one more attempt raises whatever the last one met.
        explained = checks.flat_map(lambda _: attempts[-1])
        return first_of(*(attempt.ignore_errors() for attempt in attempts), explained)

    decoder, numbered = data.decoder, runs.dataset.enumerate()
    ways = [way(each) for each in (decoder.shortcut, decoder.decode) if each]
    width = parallelism(size * data.row_bytes)
    if runs.are_decoded or not decoder.may_fail:
        return numbered.map(ways[-1], num_parallel_calls=width)
    if _comes_slowly(data) and size * data.row_bytes <= _RUN_BYTES // 8:
        return numbered.flat_map(decode_or_explain)  # `interleave` would wait for several runs.
    width = -(-width // 2)  # `interleave` also works on twice as many runs to come.
    return numbered.prefetch(1).interleave(decode_or_explain, width, 2, num_parallel_calls=width)


def batches_in_a_run(data: Input, batch_size: int) -> int:
    decoder = data.decoder
    if decoder.is_random or decoder.needs_single_batches:
        return 1
    # A run must not span many epochs of a small source, nor of one that may be small.
    examples = data.traits.examples or _BATCHES_IF_SIZE_UNKNOWN * batch_size
    examples = _LEAST_RUN_EXAMPLES if _comes_slowly(data) else max(examples, _LEAST_RUN_EXAMPLES)
    has_images = decoder.may_fail and any(map(is_image, decoder.schema.specs.values()))
    most = _RUN_IMAGES if has_images else _RUN_EXAMPLES
    if data.traits.is_slow_to_fetch:
        most = _RUN_EXAMPLES_OF_PYTHON
    return max(min(examples, most, _RUN_BYTES // data.row_bytes) // batch_size, 1)


def parallelism(size: int) -> int:
    """How many jobs of this many bytes to work on at once: one a core, memory allowing."""
    return min(cores(), max(_BYTES_IN_FLIGHT // (_RUNS_BUFFERED_BY_TF * size), 2))


def _comes_slowly(data: Input) -> bool:
    """Whether it is many small objects, each of which takes a request."""
    return data.traits.is_in_store and data.traits.has_small_units


def _raise_faults(decoder: Decoder, block: Block, is_portable: bool) -> tf.data.Dataset:
    """A dataset that raises the block's first fault, or else has one element."""

    def check(rows: Block) -> bool:
        for _, fault in decoder.faults(rows):
            raise DataError(str(fault))
        return True

    if not is_portable:
        return tf.data.Dataset.from_tensors(in_python(check, block, tf.bool))
    messages = decoder.faults_in_graph(block).map(
        lambda text: require(tf.constant(False), True, text)
    )
    return first_of(messages, tf.data.Dataset.from_tensors(True))
