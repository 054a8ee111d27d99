"""`remainder="pad"`: fills the last batch, and gives every host the same number of batches."""

from __future__ import annotations

from typing import Any

from input_gen.engine.job import Job, Start
from input_gen.engine.last_batch import (
    MASK,
    batches_left,
    blank_batches,
    may_need_blanks,
    require_room_for_the_mask,
)
from input_gen.lazy import tf
from input_gen.specs.values import as_pair, element_of
from input_gen.tf.columns.layouts import blank, gather_rows, row_count, with_row_count


def padded(job: Job, start: Start, batches: tf.data.Dataset) -> tf.data.Dataset:
    """Adds `MASK` to the features, and then batches that hold no example, if other hosts go on."""
    require_room_for_the_mask(as_pair(batches.element_spec)[0])
    placement = job.placement

    def pad(*batch: Any) -> Any:
        size = row_count(batch)
        rows = tf.range(placement.batch_size, dtype=tf.int64)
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
        if job.counts_tokens:
            return zeros
        return with_row_count(zeros, size)

    full = batches.map(mark if job.counts_tokens else pad)
    if not may_need_blanks(job):
        return full
    count = tf.constant(blank_batches(job, start), tf.int64)
    if start.read_past is not None:
        count -= tf.maximum(start.read_past - batches_left(job, start), 0)
    return full.concatenate(tf.data.Dataset.range(count).map(no_example))
