"""The step that applies users' preprocessing to each batch."""

from __future__ import annotations

from typing import Any

from input_gen.engine.job import Job, Start
from input_gen.engine.run_sizes import parallelism
from input_gen.lazy import tf
from input_gen.specs.values import as_pair, element_of
from input_gen.tf.delivery import batches_ahead
from input_gen.tf.preprocess import preprocess
from input_gen.tf.row_checks import require_every_row
from input_gen.tf.seeds import batch_seed


def preprocessed(job: Job, start: Start, batches: tf.data.Dataset) -> tf.data.Dataset:
    opened = job.opened
    if not opened.preprocessors:
        return batches

    def apply(number: tf.Tensor, batch: Any) -> Any:
        seed = batch_seed(job.order, "preprocess", number)
        (features, labels) = as_pair(batch)
        results = preprocess(opened.preprocessors, features, labels, opened.mode, seed)
        return element_of(*require_every_row(features, results, opened.mode))

    width = max(parallelism(job.batch_bytes), batches_ahead(job.batch_bytes) // 4)
    return batches.enumerate(start.first_batch).map(apply, num_parallel_calls=width)
