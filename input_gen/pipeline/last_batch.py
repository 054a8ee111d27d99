"""`remainder="pad"`: fills the last batch, and gives every host the same number of batches."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from input_gen.base.errors import SpecError
from input_gen.base.lazy import tf
from input_gen.columns.layouts import blank, gather_rows, row_count, with_row_count
from input_gen.order.shares import Shard
from input_gen.pipeline.buckets import Bucketing
from input_gen.pipeline.job import BEGINNING, Job, Start
from input_gen.specs.values import as_pair, element_of

MASK = "example_mask"


def padded(job: Job, start: Start, batches: tf.data.Dataset) -> tf.data.Dataset:
    """Adds `MASK` to the features, and then batches that hold no example, if other hosts go on."""
    require_room_for_the_mask(as_pair(batches.element_spec)[0])
    placement = job.placement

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

    full = batches.map(mark if job.counts_tokens else pad)
    if not _may_need_blanks(job):
        return full
    count = tf.constant(blank_batches(job, start), tf.int64)
    if start.read_past is not None:
        count -= tf.maximum(start.read_past - _batches_left(job, start), 0)
    return full.concatenate(tf.data.Dataset.range(count).map(no_example))


def require_room_for_the_mask(features: Any) -> None:
    if not isinstance(features, Mapping) or MASK in features:
        raise SpecError(
            f"remainder='pad' adds features[{MASK!r}], so the features must be a dict without it."
        )


def blank_batches(job: Job, start: Start) -> int:
    """How many batches without an example this host gives at its end, while others go on."""
    if not _may_need_blanks(job):
        return 0
    return padded_steps(job, start) * job.placement.batches_per_step - _batches_left(job, start)


def padded_steps(job: Job, start: Start = BEGINNING) -> int:
    """The steps that every host takes from a start on, in a padded stream that ends."""
    hosts = job.placement.shard.count
    placements = (dataclasses.replace(job.placement, shard=Shard(n, hosts)) for n in range(hosts))
    jobs = (job if each == job.placement else Job(job.opened, each) for each in placements)
    most = max(_batches_left(each, start) for each in jobs)
    return -(-most // job.placement.batches_per_step)


def _may_need_blanks(job: Job) -> bool:
    is_alone = job.placement.shard.count == job.placement.batches_per_step == 1
    return not (job.order.epochs is None or job.opened.service or is_alone)


def _batches_left(job: Job, start: Start) -> int:
    if job.counts_tokens or (job.opened.bucket and not job.order.trains):
        return max(Bucketing(job).count() - start.batch, 0)
    rows = max(job.reader.length() - job.order.lanes.own_before(start.position), 0)
    return -(-rows // job.placement.batch_size)
