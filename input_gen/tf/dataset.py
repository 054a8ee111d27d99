"""A batch's way from stored rows to the model, one step after the other."""

from __future__ import annotations

from input_gen.engine.job import BEGINNING, Job, Start
from input_gen.lazy import tf
from input_gen.tf.batches import graph_batches
from input_gen.tf.delivery import delivered, remote
from input_gen.tf.graphs import untraced
from input_gen.tf.infeed import for_infeed, require_dense
from input_gen.tf.last_batch import padded
from input_gen.tf.per_batch import preprocessed


@untraced
def build(job: Job, start: Start = BEGINNING) -> tf.data.Dataset:
    def make_batches() -> tf.data.Dataset:
        return preprocessed(job, start, graph_batches(job, start))

    if job.placement.on_tpu:
        require_dense(job.opened)
    batches = remote(job, start, make_batches) if job.opened.service else make_batches()
    if job.remainder == "pad":
        batches = padded(job, start, batches)
    if job.placement.on_tpu:
        batches = for_infeed(batches)
    return delivered(job, batches)
