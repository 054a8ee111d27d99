"""The stages from stored rows to batches: read, decode in runs, and collate."""

from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.base.errors import DataError, Mismatch
from input_gen.columns.blocks import Block, in_python, slice_rows
from input_gen.columns.collate import (
    TOO_MUCH_PADDING,
    Refuse,
    collate,
    is_same_in_every_batch,
    with_modest_padding,
)
from input_gen.columns.handover import stretch
from input_gen.columns.layouts import row_count, with_row_count
from input_gen.columns.varying import Varying, offsets_at
from input_gen.pipeline.decode import decoded_runs, parallelism
from input_gen.pipeline.job import NO_LABELS, Job, Start
from input_gen.runtime.site import Site
from input_gen.runtime.threads import WithReadingThreads
from input_gen.sources.decoder import Decoder
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import Columns

_BATCHES_COLLATED_AHEAD = 4  # For each core. They are small, and threads should not wait for each.


def stored_blocks(job: Job, start: Start) -> tf.data.Dataset:
    blocks = job.reading.blocks(start.position, job.run_size)
    if start.read_past is not None:
        blocks = slice_rows(blocks, start.read_past * job.placement.batch_size)
    waits_in_python = job.site is Site.HERE and job.opened.source.traits.stored_bytes
    return WithReadingThreads(blocks) if waits_in_python else blocks


def decoded(
    job: Job, start: Start, blocks: tf.data.Dataset, sizes: np.ndarray | None = None
) -> tf.data.Dataset:
    """Runs of columns. Those that do not depend on how the run is cut are collated already.

    Args:
        sizes: The runs' sizes, for a stage that sorts their rows before anything is collated.
    """
    decoder, size = job.reading.decoder, job.placement.batch_size
    specs = decoder.schema.specs
    ready = {k: s for k, s in specs.items() if job.run_size == size or is_same_in_every_batch(s)}

    def finish(columns: Columns, run: Block) -> Columns:
        if sizes is not None:
            return columns
        refuse = _naming_the_place(decoder, run) if job.site.explains_in_python else None
        columns = with_modest_padding(columns, specs, size, refuse)
        return columns | collate(columns, ready)

    return decoded_runs(
        blocks,
        decoder,
        job.opened.source.traits,
        size=job.run_size,
        site=job.site,
        sizes=sizes,
        seed_for=lambda number: job.seed("decode", start.first_batch + number),
        finish=finish,
    )


def collated(job: Job, runs: tf.data.Dataset) -> tf.data.Dataset:
    """Batches of `(features, labels)`."""
    schema, size = job.reading.decoder.schema, job.placement.batch_size

    def with_edges(run: Columns) -> tuple[Columns, tf.Tensor]:
        count = _rows_in(run)
        stop = count + (1 if job.has_full_batches else size)
        return run, tf.minimum(tf.range(0, stop, size), count)

    if all(map(is_same_in_every_batch, schema.specs.values())):
        batches = runs.map(lambda run: _as_batch(job, run))
        return batches.rebatch(size, drop_remainder=job.has_full_batches)
    if job.run_size == size:
        if job.has_full_batches:
            runs = runs.filter(lambda run: tf.equal(_rows_in(run), size))
        return runs.map(lambda run: _as_whole_batch(job, run))
    return _batches_of(job, runs.flat_map(lambda run: _with_bounds(*with_edges(run))))


def cut_at(job: Job, runs_and_edges: tf.data.Dataset, *, skip: Any) -> tf.data.Dataset:
    """The same for runs whose batches have been chosen, without the first `skip` of those."""

    def pieces(run: Columns, edges: tf.Tensor) -> tf.data.Dataset:
        return _with_bounds(
            with_modest_padding(run, job.reading.decoder.schema.specs, edges), edges
        )

    return _batches_of(job, runs_and_edges.flat_map(pieces).skip(skip))


def _batches_of(job: Job, pieces: tf.data.Dataset) -> tf.data.Dataset:
    return pieces.map(
        lambda run, bounds: _as_whole_batch(job, _cut(run, bounds)),
        num_parallel_calls=parallelism(job.batch_bytes) * _BATCHES_COLLATED_AHEAD,
    )


def _as_batch(job: Job, columns: Columns) -> tuple[Any, Any]:
    schema = job.reading.decoder.schema
    features, labels = schema.nest(collate(columns, schema.specs))
    return features, NO_LABELS if labels is None else labels


def _as_whole_batch(job: Job, columns: Columns) -> tuple[Any, Any]:
    batch, size = _as_batch(job, columns), job.placement.batch_size
    return with_row_count(batch, size) if job.has_full_batches else batch


def _with_bounds(run: Columns, edges: tf.Tensor) -> tf.data.Dataset:
    """The run, once for each of its batches, with that batch's bounds.

    Those are starts and then as many stops: for the rows, and then for the later leaves of each
    varying column, in the order of the keys.
    """
    offsets = [edges]
    for _, column in sorted(run.items()):
        offsets += offsets_at(column, edges)[1:] if isinstance(column, Varying) else []
    table = tf.stack(offsets, axis=1)
    bounds = tf.concat([table[:-1], table[1:]], axis=1)[:, :, None]
    return tf.data.Dataset.zip(
        tf.data.Dataset.from_tensors(run).repeat(), tf.data.Dataset.from_tensor_slices(bounds)
    )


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


def _rows_in(run: Columns) -> tf.Tensor:
    column = next(iter(run.values()))
    return row_count(column.leaves if isinstance(column, Varying) else column)


def _naming_the_place(decoder: Decoder, run: Block) -> Refuse:
    def refuse(spec: FeatureSpec, row: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
        def explain(rows: Block) -> np.bool_:
            at, sizes = int(rows.pop(" row")), tuple(rows.pop(" shape").tolist())
            fault = Mismatch("shape", str(spec.name), f"has shape {sizes}. {TOO_MUCH_PADDING}")
            raise DataError(str(fault.at(decoder.place(rows, at))))

        return in_python(explain, {**run, " row": row, " shape": shape}, tf.bool)

    return refuse
