"""Decodes a stream of blocks in parallel, and raises the first fault with its place.

Every step through `tf.data` has a fixed cost, so small batches are decoded many at a time, in runs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.base.errors import DataError
from input_gen.base.machine import cores
from input_gen.columns.blocks import Block, in_python
from input_gen.runtime.attempts import first_of
from input_gen.runtime.graphs import require
from input_gen.runtime.site import Site
from input_gen.sources.decoder import Decode, Decoder
from input_gen.sources.faults import FAULTS, are_all_good
from input_gen.sources.source import Traits
from input_gen.specs.feature_spec import is_image
from input_gen.specs.schema import Columns

_RUN_EXAMPLES, _RUN_BYTES = 8192, 2**23
_RUN_IMAGES = 2048  # They take long enough to decode, and short runs keep more cores busy.
_BATCHES_IF_SIZE_UNKNOWN = 4
_BYTES_IN_FLIGHT = 2 * 2**30
_RUNS_BUFFERED_BY_TF = 3  # For each run being decoded.


def decoded_runs(
    blocks: tf.data.Dataset,
    decoder: Decoder,
    traits: Traits,
    *,
    size: int,
    site: Site,
    sizes: np.ndarray | None = None,
    seed_for: Callable[[tf.Tensor], tf.Tensor],
    finish: Callable[[Columns, Block], Any],
) -> tf.data.Dataset:
    """What `finish` makes of each run's columns and its stored rows.

    Args:
        size: The rows in a run.
        sizes: The rows in each run of a cycle that repeats, where they are not all `size`.
        seed_for: From a run's number to its seed.
    """

    def way(decode: Decode) -> Callable[[tf.Tensor, Block], Any]:
        return lambda number, run: finish(decode(run, seed_for(number), site), run)

    def decode_or_explain(number: tf.Tensor, run: Block) -> tf.data.Dataset:
        attempts = [tf.data.Dataset.from_tensors((number, run)).map(each) for each in ways]
        # If no fault is found, one more attempt raises whatever the last one met.
        explained = _raise_faults(decoder, run, site).flat_map(lambda _: attempts[-1])
        return first_of(*(attempt.ignore_errors() for attempt in attempts), explained)

    def explain_or_decode(number: tf.Tensor, run: Block) -> Any:
        is_good = tf.cond(
            are_all_good(run), lambda: tf.constant(True), lambda: _check(decoder, run)
        )
        with tf.control_dependencies([is_good]):
            marks = tf.identity(run[FAULTS])
        return ways[-1](number, run | {FAULTS: marks})

    ways = [way(each) for each in (decoder.shortcut, decoder.decode) if each]
    runs = blocks.prefetch(1).rebatch(size if sizes is None else sizes).enumerate()
    width = parallelism(size * example_bytes(decoder, traits))
    if not decoder.may_fail:
        return runs.map(ways[-1], num_parallel_calls=width)
    if decoder.refuses_only_marked_rows and site.explains_in_python:
        # An attempt is a dataset of its own for each run, which costs much with many columns.
        return runs.map(explain_or_decode, num_parallel_calls=width)
    if traits.first_window and traits.first_window * traits.example_bytes <= _RUN_BYTES:
        # Tiny objects come slowly, and `interleave` gives nothing until it has several runs.
        return runs.flat_map(decode_or_explain)
    width = -(-width // 2)  # `interleave` also works on twice as many runs to come.
    return runs.interleave(decode_or_explain, width, block_length=2, num_parallel_calls=width)


def batches_in_a_run(decoder: Decoder, traits: Traits, batch_size: int) -> int:
    images = [spec for spec in decoder.schema.specs.values() if is_image(spec)]
    if decoder.needs_single_batches or not decoder.knows_row_bytes:
        return 1
    # A run must not span many epochs of a small source, nor of one that may be small.
    examples = traits.examples or _BATCHES_IF_SIZE_UNKNOWN * batch_size
    if traits.first_window:  # Nor may the first few runs reach beyond the first window.
        examples = traits.first_window // (_RUNS_BUFFERED_BY_TF + 1)
    most = _RUN_IMAGES if images and decoder.may_fail else _RUN_EXAMPLES
    return max(min(examples, most, _RUN_BYTES // example_bytes(decoder, traits)) // batch_size, 1)


def parallelism(size: int) -> int:
    """How many jobs of this many bytes to work on at once: one a core, memory allowing."""
    return min(cores(), max(_BYTES_IN_FLIGHT // (_RUNS_BUFFERED_BY_TF * size), 2))


def example_bytes(decoder: Decoder, traits: Traits) -> int:
    """About the size of a decoded example, or of a stored one if that is larger."""
    return max(decoder.row_bytes, traits.example_bytes)


def _raise_faults(decoder: Decoder, block: Block, site: Site) -> tf.data.Dataset:
    """A dataset that raises the block's first fault, or else has one element."""
    if not site.explains_in_python:
        messages = decoder.faults_in_graph(block).map(
            lambda text: require(tf.constant(False), True, text)
        )
        return first_of(messages, tf.data.Dataset.from_tensors(True))
    return tf.data.Dataset.from_tensors(block).map(lambda rows: _check(decoder, rows))


def _check(decoder: Decoder, block: Block) -> tf.Tensor:
    def check(rows: Block) -> bool:
        for _, fault in decoder.faults(rows):
            raise DataError(str(fault))
        return True

    return in_python(check, block, tf.bool)
