"""`remainder="pad"`: fills the last batch, and gives every host the same number of batches."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from input_gen.base.errors import SpecError
from input_gen.base.lazy import tf
from input_gen.columns.layouts import blank, gather_rows, row_count, with_row_count
from input_gen.order.shares import Shard
from input_gen.pipeline.batches import element_of
from input_gen.pipeline.buckets import Bucketing
from input_gen.pipeline.job import BEGINNING, Job, Start
from input_gen.specs.values import as_pair

MASK = "example_mask"


def padded(job: Job, start: Start, batches: tf.data.Dataset) -> tf.data.Dataset:
    """Adds `MASK` to the features, and then batches that hold no example, if other hosts go on."""
    feature_specs, placement = as_pair(batches.element_spec)[0], job.placement
    if not isinstance(feature_specs, Mapping) or MASK in feature_specs:
        raise SpecError(
            f"remainder='pad' adds features[{MASK!r}], so the features must be a dict without it."
        )

    def pad(*batch: Any) -> Any:
        size, rows = row_count(batch), tf.range(placement.batch_size, dtype=tf.int64)
        # Real rows are repeated, as zeros could be out of a vocabulary or make a NaN.
        features, *labels = tf.cond(
            size < placement.batch_size, lambda: gather_rows(batch, rows % size), lambda: batch
        )
        mask = {MASK: tf.cast(rows < size, tf.float32)}
        return with_row_count(element_of({**features, **mask}, *labels), placement.batch_size)

    def mark(features: Any, labels: Any = None) -> Any:
        return element_of({**features, MASK: tf.ones([row_count(features)])}, labels)

    def no_example(_: tf.Tensor) -> Any:
        size = 1 if job.counts_tokens else placement.batch_size
        zeros = tf.nest.map_structure(lambda x: blank(x, size), full.element_spec)
        return zeros if job.counts_tokens else with_row_count(zeros, size)

    full, per_step = batches.map(mark if job.counts_tokens else pad), placement.batches_per_step
    if job.order.epochs is None or job.opened.service or placement.shard.count == per_step == 1:
        return full
    taken = tf.constant(_batches_left(job, start), tf.int64)
    taken = taken if start.read_past is None else tf.maximum(taken, start.read_past)
    blanks = tf.data.Dataset.range(padded_steps(job, start) * per_step - taken)
    return full.concatenate(blanks.map(no_example))


def padded_steps(job: Job, start: Start = BEGINNING) -> int:
    """The steps that every host takes from a start on, in a padded stream that ends."""
    hosts = job.placement.shard.count
    placements = (dataclasses.replace(job.placement, shard=Shard(n, hosts)) for n in range(hosts))
    jobs = (job if each == job.placement else Job(job.opened, each) for each in placements)
    most = max(_batches_left(each, start) for each in jobs)
    return -(-most // job.placement.batches_per_step)


def _batches_left(job: Job, start: Start) -> int:
    if job.counts_tokens or (job.opened.bucket and not job.order.trains):
        return max(Bucketing(job).count() - start.batch, 0)
    rows = max(job.reader.length() - job.order.lanes.own_before(start.position), 0)
    return -(-rows // job.placement.batch_size)
