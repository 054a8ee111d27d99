"""The steps from stored rows to batches: read, decode in runs, and collate."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from input_gen.base.errors import DataError, Mismatch
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block, in_python, stretch
from input_gen.columns.collate import (
    TOO_MUCH_PADDING,
    Refuse,
    collate,
    is_same_in_every_batch,
    with_modest_padding,
)
from input_gen.columns.layouts import row_count, with_row_count
from input_gen.columns.rows import ID
from input_gen.columns.varying import Varying, offsets_at
from input_gen.pipeline.decode import decoded_runs, parallelism
from input_gen.pipeline.job import Job, Start
from input_gen.pipeline.reader import Runs
from input_gen.sources.decoder import Decoder
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import Columns

_BATCHES_COLLATED_AHEAD = 4  # For each core. They are small, and threads should not wait for each.
_MANY_STRINGS = 512


def plain_batches(job: Job, start: Start) -> tf.data.Dataset:
    """Batches of `(features, labels)`, or of the features alone if there are no labels."""
    found = split_up(job, plain_runs(job, start))
    in_a_run = job.run_size // job.placement.batch_size
    found = found if start.read_past is None else found.skip(start.read_past % in_a_run)
    return collated(job, found) if _is_cut_before_collating(job) else found


def plain_runs(job: Job, start: Start) -> tf.data.Dataset:
    """Decoded runs. The columns that do not depend on how a run is cut are collated already."""
    source, size = job.opened.source, job.placement.batch_size
    specs = source.schema.specs

    def finish(columns: Columns, run: Block) -> Any:
        refuse = None if job.order.is_portable else _naming_the_place(source.decoder, run)
        columns = with_modest_padding(columns, specs, size, refuse)
        if not _is_cut_before_collating(job):
            return _as_batch(job, columns)
        columns |= collate(columns, {k: x for k, x in specs.items() if is_same_in_every_batch(x)})
        count = row_count(run.get(ID, run))
        stop = count + (1 if job.has_full_batches else size)
        return columns, _bounds(columns, tf.minimum(tf.range(0, stop, size), count))

    runs = job.reader.runs_to_decode(start.position, [job.run_size])
    if start.read_past is not None:
        skipped = runs.dataset.skip(start.read_past // (job.run_size // size))
        runs = dataclasses.replace(runs, dataset=skipped)
    return decoded(job, start, runs, finish)


def split_up(job: Job, runs: tf.data.Dataset) -> tf.data.Dataset:
    """An element for each batch: the batch, or its run and its bounds. This takes one thread."""

    def for_each_batch(run: Columns, bounds: tf.Tensor) -> tf.data.Dataset:
        return tf.data.Dataset.zip(
            tf.data.Dataset.from_tensors(run).repeat(), tf.data.Dataset.from_tensor_slices(bounds)
        )

    size = job.placement.batch_size
    if _is_cut_before_collating(job):
        return runs.flat_map(for_each_batch)
    if job.run_size > size:
        return runs.rebatch(size, drop_remainder=job.has_full_batches)
    if job.has_full_batches:
        runs = runs.filter(lambda *batch: tf.equal(row_count(batch), size))
        return runs.map(lambda *batch: with_row_count(element_of(*batch), size))
    return runs


def collated(job: Job, runs_and_bounds: tf.data.Dataset) -> tf.data.Dataset:
    def batch(run: Columns, bounds: tf.Tensor) -> Any:
        found = _as_batch(job, _cut(run, bounds))
        return with_row_count(found, job.placement.batch_size) if job.has_full_batches else found

    return runs_and_bounds.map(batch, parallelism(job.batch_bytes) * _BATCHES_COLLATED_AHEAD)


def decoded(
    job: Job, start: Start, runs: Runs, finish: Callable[[Columns, Block], Any]
) -> tf.data.Dataset:
    return decoded_runs(
        runs,
        job.opened.source,
        size=job.run_size,
        is_portable=job.order.is_portable,
        seed_for=lambda number: job.seed("decode", start.first_batch + number),
        finish=finish,
    )


def element_of(features: Any, labels: Any = None) -> Any:
    """Not all of `tf.data` can carry a `None`."""
    return features if labels is None else (features, labels)


def with_bounds(job: Job, run: Columns, edges: tf.Tensor) -> tuple[Columns, tf.Tensor]:
    """What `split_up` takes, for a run in which the batches' edges have been chosen."""
    return with_modest_padding(run, job.opened.source.schema.specs, edges), _bounds(run, edges)


def _is_cut_before_collating(job: Job) -> bool:
    """Else `rebatch` cuts the runs. It copies on one thread, which is slow for many strings."""
    specs, size = job.opened.source.schema.specs.values(), job.placement.batch_size
    has_many_strings = size >= _MANY_STRINGS and any(x.dtype == tf.string for x in specs)
    is_rebatched = all(map(is_same_in_every_batch, specs)) and not has_many_strings
    return bool(job.opened.bucket) or not (is_rebatched or job.run_size == size)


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
    batch, inner = {}, iter(others)
    for key, column in sorted(run.items()):
        if isinstance(column, Varying):
            first, *rest = column.leaves
            leaves = [stretch(first, *rows), *(stretch(leaf, *next(inner)) for leaf in rest)]
            batch[key] = Varying.from_leaves(leaves)
        else:
            batch[key] = stretch(column, *rows)
    return batch


def _naming_the_place(decoder: Decoder, run: Block) -> Refuse:
    def refuse(spec: FeatureSpec, row: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
        def explain(rows: Block) -> np.bool_:
            at, sizes = int(rows.pop(" row")), tuple(rows.pop(" shape").tolist())
            fault = Mismatch("shape", str(spec.name), f"has shape {sizes}. {TOO_MUCH_PADDING}")
            raise DataError(str(fault.at(decoder.place(rows, at))))

        return in_python(explain, {**run, " row": row, " shape": shape}, tf.bool)

    return refuse
