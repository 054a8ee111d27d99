"""Cuts a stream of blocks into batches, and decodes them in parallel.

Every step through `tf.data` has a fixed cost, so small batches are decoded many at a time, in runs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.pipeline.order import Layout, Order
from input_gen.pipeline.source import Decode, Source
from input_gen.records import callbacks
from input_gen.records.blocks import Block, first_of
from input_gen.records.diagnose import padding_faults
from input_gen.records.graphs import require
from input_gen.records.limits import cores
from input_gen.specs.errors import DataError
from input_gen.specs.feature_spec import is_image, padded_shape

NO_LABELS = ()
"""Stands for absent labels between the stages, as not all of `tf.data` can carry a `None`."""

_RUN_EXAMPLES, _RUN_BYTES = 8192, 2**23
_RUN_IMAGES = 2048  # They take long enough to decode, and short runs keep more cores busy.
_BATCHES_IF_SIZE_UNKNOWN = 4
_BYTES_IN_FLIGHT = 2 * 2**30
_RUNS_BUFFERED_BY_TF = 3  # For each run being decoded.


def decoded_batches(
    source: Source,
    blocks: tf.data.Dataset,
    *,
    batch_size: int,
    drop_remainder: bool,
    seed_for: Callable[[tf.Tensor], tf.Tensor],
    order: Order,
) -> tf.data.Dataset:
    """Batches of `(features, labels)`. `seed_for` maps a batch's number to its seed."""

    def decoder(columns_of: Decode) -> Callable[[tf.Tensor, Block], Any]:
        def decode(number: tf.Tensor, run: Block) -> Any:
            features, labels = source.schema.nest(columns_of(run, seed_for(number)))
            return features, NO_LABELS if labels is None else labels

        return decode

    decoders = [decoder(each) for each in (source.shortcut, source.decode) if each]
    run_size = batch_size * _batches_in_a_run(source, batch_size)
    # Cutting runs out of shuffled windows copies every row, so windows of about that size stay.
    window = Layout.choose(source.parts, 1, order).window
    stays = order.shuffle and run_size > batch_size and run_size / 2 <= window <= 2 * run_size
    runs = decoded_runs(
        source, blocks, run_size, *decoders, blocks_are_runs=stays, portable=order.portable
    )
    return runs.rebatch(batch_size, drop_remainder=drop_remainder)


def decoded_runs(
    source: Source,
    blocks: tf.data.Dataset,
    run_size: int,
    *decoders: Callable[[tf.Tensor, Block], Any],
    blocks_are_runs: bool = False,
    portable: bool = False,
) -> tf.data.Dataset:
    """Decodes numbered runs of rows by the first decoder that can, or else raises their fault."""

    def decode_or_explain(number: tf.Tensor, run: Block) -> tf.data.Dataset:
        attempts = [tf.data.Dataset.from_tensors((number, run)).map(each) for each in decoders]
        # If no fault is found, one more attempt raises whatever the last one met.
        explained = _raise_faults(source, run, portable).flat_map(lambda _: attempts[-1])
        return first_of(*(attempt.ignore_errors() for attempt in attempts), explained)

    blocks = blocks.prefetch(1)
    runs = (blocks if blocks_are_runs else blocks.rebatch(run_size)).enumerate()
    width = parallelism(source, run_size)
    if source.may_fail_in_graph:
        width = -(-width // 2)  # `interleave` also works on twice as many runs to come.
        return runs.interleave(decode_or_explain, width, block_length=2, num_parallel_calls=width)
    return runs.map(decoders[-1], num_parallel_calls=width)


def parallelism(source: Source, examples: int) -> int:
    """How many sets of this many examples to work on at once: one a core, memory allowing."""
    affordable = _BYTES_IN_FLIGHT // (_RUNS_BUFFERED_BY_TF * examples * example_bytes(source))
    return min(cores(), max(affordable, 2))


def example_bytes(source: Source) -> int:
    """About the size of a decoded example, or of a stored one if that is larger."""
    specs = source.schema.specs.values()
    decoded = sum(math.prod(filter(None, padded_shape(s))) * s.dtype.size for s in specs)
    return int(max(decoded, source.parts.example_bytes))


def _raise_faults(source: Source, block: Block, portable: bool) -> tf.data.Dataset:
    """A dataset that raises the block's first fault, or else has one element."""
    if portable and not source.needs_python:
        messages = source.faults_in_graph(block).map(
            lambda text: require(tf.constant(False), True, text)
        )
        return first_of(messages, tf.data.Dataset.from_tensors(True))

    def check(rows: Block) -> bool:
        for _, fault in source.faults(rows):
            raise DataError(str(fault))
        for stored in source.records_in(rows):
            for row, fault in padding_faults(stored.records, stored.parser):
                raise DataError(str(fault.at(stored.place(row))))
        return True

    return tf.data.Dataset.from_tensors(block).map(lambda rows: in_python(check, rows, tf.bool))


def in_python(function: Callable[[Block], Any], block: Block, dtype: tf.DType) -> tf.Tensor:
    """Calls a function on a block of NumPy arrays, from inside the graph."""
    keys = list(block)

    def call(*columns: np.ndarray) -> Any:
        return function(dict(zip(keys, columns, strict=True)))

    return callbacks.numpy_function(call, [block[key] for key in keys], dtype)


def first_failure(count: tf.Tensor | int, attempt: Callable[[tf.Tensor], Any]) -> tf.data.Dataset:
    """The first number below `count` for which `attempt` raises an error, if there is one."""
    passed = tf.data.Dataset.range(count).map(lambda n: (n, attempt(n))).ignore_errors()
    end = tf.data.Dataset.from_tensors(tf.cast(count, tf.int64))
    numbers = passed.map(lambda n, _: n).concatenate(end).enumerate()
    return numbers.filter(tf.not_equal).take(1).map(lambda expected, _: expected)


def _batches_in_a_run(source: Source, batch_size: int) -> int:
    # Padding and seeds belong to single batches.
    if source.is_random or any(None in padded_shape(s) for s in source.schema.specs.values()):
        return 1
    # A run must not span many epochs of a small source, nor of one that may be small.
    examples = source.parts.examples or _BATCHES_IF_SIZE_UNKNOWN * batch_size
    decodes_images = source.may_fail_in_graph and any(map(is_image, source.schema.specs.values()))
    most = _RUN_IMAGES if decodes_images else _RUN_EXAMPLES
    return max(min(examples, most, _RUN_BYTES // example_bytes(source)) // batch_size, 1)
