"""The stage that applies users' preprocessing to each batch."""

from typing import Any

import tensorflow as tf

from input_gen.pipeline.decode import parallelism
from input_gen.pipeline.delivery import batches_ahead
from input_gen.pipeline.job import NO_LABELS, Job, Start
from input_gen.pipeline.preprocess import preprocess
from input_gen.pipeline.row_checks import require_every_row


def preprocessed(job: Job, start: Start, batches: tf.data.Dataset) -> tf.data.Dataset:
    opened = job.opened
    if not opened.steps:
        return batches

    def apply(number: tf.Tensor, batch: tuple[Any, Any]) -> tuple[Any, Any]:
        labels = None if opened.source.schema.labels is None else batch[1]
        seed = job.seed("preprocess", number)
        features, labels = preprocess(opened.steps, batch[0], labels, opened.mode, seed)
        features, labels = require_every_row(batch[0], (features, labels), opened.mode)
        return features, NO_LABELS if labels is None else labels

    width = max(parallelism(job.batch_bytes), batches_ahead(job.batch_bytes) // 4)
    return batches.enumerate(start.first_batch).map(apply, num_parallel_calls=width)
