"""A batch's way from stored rows to the model, one step after the other."""

from __future__ import annotations

from input_gen.base.lazy import tf
from input_gen.pipeline.batches import graph_batches
from input_gen.pipeline.delivery import delivered, remote
from input_gen.pipeline.infeed import for_infeed, require_dense
from input_gen.pipeline.job import BEGINNING, Job, Start
from input_gen.pipeline.last_batch import padded
from input_gen.pipeline.per_batch import preprocessed
from input_gen.runtime.graphs import untraced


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
