"""The engine's runs as a `tf.data.Dataset`, in which the graph cuts and pads their batches.

That takes no Python for each batch, however small they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from input_gen.engine.buckets import runs_of
from input_gen.engine.columns.collate import is_same_in_every_batch
from input_gen.engine.columns.stacks import Stack
from input_gen.engine.columns.varying import Varying
from input_gen.engine.executor import timed
from input_gen.engine.job import Job, Start
from input_gen.engine.run_sizes import parallelism
from input_gen.lazy import tf
from input_gen.specs.schema import Columns
from input_gen.specs.values import element_of
from input_gen.tf.columns.blocks import stretch
from input_gen.tf.columns.collate import collate
from input_gen.tf.columns.layouts import row_count, with_row_count
from input_gen.tf.columns.varying import offsets_at
from input_gen.tf.generators import from_generator
from input_gen.tf.handover import Handover, vector
from input_gen.tf.portable.runs import portable_run_size, portable_runs

_BATCHES_COLLATED_AHEAD = 4  # For each core. They are small, and threads should not wait for each.
_MANY_STRINGS = 512


def graph_batches(job: Job, start: Start) -> tf.data.Dataset:
    """Batches of `(features, labels)`, or of the features alone if there are no labels."""
    found = split_up(job, graph_runs(job, start))
    if job.order.is_portable and start.read_past is not None:
        found = found.skip(start.read_past % (portable_run_size(job) // job.placement.batch_size))
    if _is_cut_before_collating(job):
        return collated(job, found)
    return found


def graph_runs(job: Job, start: Start) -> tf.data.Dataset:
    """Decoded runs. The columns that do not depend on how a run is cut are collated already."""
    specs = job.opened.source.schema.specs

    def finish(columns: Columns, edges: tf.Tensor) -> Any:
        if not _is_cut_before_collating(job):
            return _as_batch(job, columns)
        columns |= collate(columns, {k: x for k, x in specs.items() if is_same_in_every_batch(x)})
        bounds = _bounds(columns, edges)
        if job.has_full_batches:
            bounds = tf.boolean_mask(bounds, edges[1:] - edges[:-1] >= job.placement.batch_size)
        return columns, bounds

    if job.order.is_portable:
        return portable_runs(job, start, finish)
    return _from_the_engine(job, start, finish)


def _from_the_engine(
    job: Job, start: Start, finish: Callable[[Columns, tf.Tensor], Any]
) -> tf.data.Dataset:
    data = job.opened.source
    size = job.run_size * data.row_bytes
    handover = Handover(data.decoder.stack_specs, job.run_size * data.size.example_bytes)

    def pack(stacks: list[Stack], edges: list[int]) -> tuple[np.ndarray, ...]:
        return np.array(edges, np.int64), *handover.pack(stacks)

    runs = runs_of(job, start, pack)

    def generate(read_past: Any = 0) -> Iterator[Any]:
        own = runs_of(job, job.after(start, int(read_past)), pack) if read_past else runs
        # How long the graph waits for each run tells whether Python is what training waits for.
        return timed("hand over", own())

    arguments = [] if start.read_past is None else [start.read_past]
    packed = from_generator(generate, (vector(tf.int64), *handover.spec), *arguments)
    return packed.map(lambda edges, *own: finish(handover.unpack(own), edges), parallelism(size))


def split_up(job: Job, runs: tf.data.Dataset) -> tf.data.Dataset:
    """An element for each batch: the batch, or its run and its bounds. This takes one thread."""

    def for_each_batch(run: Columns, bounds: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.zip(
            tf.data.Dataset.from_tensors(run).repeat(), tf.data.Dataset.from_tensor_slices(bounds)
        )

    size = job.placement.batch_size
    if _is_cut_before_collating(job):
        return runs.flat_map(for_each_batch)
    if _run_size(job) > size:
        return runs.rebatch(size, drop_remainder=job.has_full_batches)
    if job.has_full_batches:
        runs = runs.filter(lambda *batch: tf.equal(row_count(batch), size))
        return runs.map(lambda *batch: with_row_count(element_of(*batch), size))
    return runs


def collated(job: Job, runs_and_bounds: tf.data.Dataset) -> tf.data.Dataset:
    def batch(run: Columns, bounds: tf.Tensor) -> Any:
        found = _as_batch(job, _cut(run, bounds))
        if job.has_full_batches:
            return with_row_count(found, job.placement.batch_size)
        return found

    return runs_and_bounds.map(batch, parallelism(job.batch_bytes) * _BATCHES_COLLATED_AHEAD)


def _run_size(job: Job) -> int:
    if job.order.is_portable:
        return portable_run_size(job)
    return job.run_size


def _is_cut_before_collating(job: Job) -> bool:
    """Else `rebatch` cuts the runs. It copies on one thread, which is slow for many strings."""
    specs = job.opened.source.schema.specs.values()
    size = job.placement.batch_size
    has_many_strings = size >= _MANY_STRINGS and any(x.dtype == tf.string for x in specs)
    is_rebatched = all(map(is_same_in_every_batch, specs)) and not has_many_strings
    return bool(job.opened.bucket) or not (is_rebatched or _run_size(job) == size)


def _as_batch(job: Job, columns: Columns) -> Any:
    schema = job.opened.source.schema
    return element_of(*schema.nest(collate(columns, schema.specs)))


def _bounds(run: Columns, edges: tf.Tensor) -> tf.Tensor:
    """For each batch, its starts and then as many stops.

    They are for the rows, and then for the later leaves of each varying column, by its key.
    """
    offsets = [edges]
    for _, column in sorted(run.items()):
        offsets += offsets_at(column, edges)[1:] if isinstance(column, Varying) else []
    table = tf.stack(offsets, axis=1)
    return tf.concat([table[:-1], table[1:]], axis=1)[:, :, None]


def _cut(run: Columns, bounds: tf.Tensor) -> Columns:
    ends = tf.unstack(bounds)
    rows, *others = zip(ends[: len(ends) // 2], ends[len(ends) // 2 :], strict=True)
    batch = {}
    inner = iter(others)
    for key, column in sorted(run.items()):
        if isinstance(column, Varying):
            first, *rest = column.leaves
            leaves = [stretch(first, *rows), *(stretch(leaf, *next(inner)) for leaf in rest)]
            batch[key] = Varying.from_leaves(leaves)
        else:
            batch[key] = stretch(column, *rows)
    return batch
