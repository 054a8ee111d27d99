"""Decodes runs of records in the graph, on all cores, and raises the first fault with its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from input_gen.engine.job import Job, Start
from input_gen.engine.run_sizes import RUN_BYTES, comes_slowly, parallelism
from input_gen.lazy import tf
from input_gen.specs.schema import Columns
from input_gen.tf.attempts import first_of
from input_gen.tf.columns.blocks import Block
from input_gen.tf.columns.collate import with_modest_padding
from input_gen.tf.columns.layouts import row_count
from input_gen.tf.graphs import require
from input_gen.tf.portable.decoders import GraphDecoder, graph_decoder
from input_gen.tf.portable.readers import runs_of
from input_gen.tf.seeds import batch_seed


def portable_run_size(job: Job) -> int:
    if graph_decoder(job.opened.source).needs_single_batches:
        return job.placement.batch_size
    return job.run_size


def portable_runs(
    job: Job, start: Start, finish: Callable[[Columns, tf.Tensor], Any]
) -> tf.data.Dataset:
    """What `finish` makes of each run's columns, and of the rows at which its batches begin."""
    data = job.opened.source
    decoder = graph_decoder(data)
    size = job.placement.batch_size
    run_size = portable_run_size(job)

    def decoding(*, quickly: bool) -> Callable[[tf.Tensor, Block], Any]:
        def decoded(number: tf.Tensor, block: Block) -> Any:
            seed = batch_seed(job.order, "decode", start.first_batch + number)
            columns = decoder.decode(block, seed, quickly=quickly)
            count = row_count(block)
            edges = tf.concat([tf.range(0, count, size), [count]], axis=0)
            return finish(with_modest_padding(columns, data.schema.specs, size), edges)

        return decoded

    def decode_or_explain(number: tf.Tensor, block: Block) -> tf.data.Dataset:
        one = tf.data.Dataset.from_tensors((number, block))
        attempts = [one.map(decoding(quickly=False))]
        if decoder.has_shortcut:
            attempts.insert(0, one.map(decoding(quickly=True)))
        checks = one.flat_map(lambda _, own: _raise_faults(decoder, own))
        # If no fault is found, one more attempt raises whatever the last one met.
        explained = checks.flat_map(lambda _: attempts[-1])
        return first_of(*(attempt.ignore_errors() for attempt in attempts), explained)

    runs = runs_of(job.reader, start.position, [run_size])
    if start.read_past is not None:
        runs = runs.skip(start.read_past // (run_size // size))
    numbered = runs.enumerate()
    if comes_slowly(data) and run_size * data.row_bytes <= RUN_BYTES // 8:
        return numbered.flat_map(decode_or_explain)  # `interleave` would wait for several runs.
    # `interleave` also works on twice as many runs to come.
    width = -(-parallelism(run_size * data.row_bytes) // 2)
    return numbered.prefetch(1).interleave(decode_or_explain, width, 2, num_parallel_calls=width)


def _raise_faults(decoder: GraphDecoder, block: Block) -> tf.data.Dataset:
    """A dataset that raises the block's first fault, or else has one element."""
    messages = decoder.faults(block).map(lambda text: require(tf.constant(False), True, text))
    return first_of(messages, tf.data.Dataset.from_tensors(True))
