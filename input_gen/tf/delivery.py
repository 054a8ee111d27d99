"""Gets batches to the model: from a data service, and ready ahead of time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from input_gen.engine.job import Job, Start
from input_gen.engine.machine import cores
from input_gen.engine.run_sizes import parallelism
from input_gen.lazy import tf
from input_gen.specs.schema import flatten_pair
from input_gen.tf.service import through_service

_MOST_BATCHES_AHEAD = 32
_BYTES_AHEAD = 2**23
_BATCHES_TAKEN_TOGETHER = 16
_LARGEST_SMALL_BATCH = 2**17
_BYTES_QUICK_TO_COUNT = 2**30


def remote(job: Job, start: Start, make_batches: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    opened = job.opened
    assert opened.service
    specs = flatten_pair(opened.source.schema.features, opened.source.schema.labels)
    for step in opened.preprocessors:
        specs.update(flatten_pair(step.feature_spec, step.label_spec))
    owed = None if job.order.epochs is None else functools.partial(_examples_owed, job, start)
    watch = not job.placement.on_tpu
    return through_service(opened.service, make_batches, specs, watch=watch, owed=owed)


def _examples_owed(job: Job, start: Start) -> int | None:
    is_small = (job.opened.source.size.stored_bytes or math.inf) < _BYTES_QUICK_TO_COUNT
    is_whole = not start.position and job.remainder != "drop"
    if is_small and is_whole:
        return job.reader.count()
    return None


def delivered(job: Job, batches: tf.data.Dataset) -> tf.data.Dataset:
    # Nothing is held back from a stream that ends, or that may be made as it is read.
    is_stored = job.opened.source.size.examples is not None and not job.opened.service
    size = sum(map(_fixed_bytes, tf.nest.flatten(batches.element_spec)))
    if is_stored and job.order.epochs is None and size <= _LARGEST_SMALL_BATCH:
        # Taking a batch wakes every stage, which a small model feels.
        batches = batches.batch(_BATCHES_TAKEN_TOGETHER).prefetch(2).unbatch()
    else:
        batches = batches.prefetch(batches_ahead(job.batch_bytes))
    return batches.with_options(_options(job))


def batches_ahead(batch_bytes: int) -> int:
    """Small batches queue deeply, so that threads do not wait for each other at every one."""
    return min(max(_BYTES_AHEAD // batch_bytes, 2), _MOST_BATCHES_AHEAD)


def _fixed_bytes(leaf: tf.TypeSpec) -> float:
    is_plain = isinstance(leaf, tf.TensorSpec) and leaf.dtype != tf.string
    if not (is_plain and leaf.shape.is_fully_defined()):
        return math.inf
    return int(leaf.shape.num_elements() * leaf.dtype.size)


def _options(job: Job) -> tf.data.Options:
    options = tf.data.Options()
    options.autotune.enabled = False  # Every stage is sized already, and tuning has a cost.
    options.experimental_optimization.apply_default_optimizations = False
    if not job.placement.on_tpu:  # In the shared pool, a long parse holds up the model.
        options.threading.private_threadpool_size = cores()
    if parallelism(job.batch_bytes) == cores():
        options.threading.max_intra_op_parallelism = 1  # Each core has a batch of its own.
    if job.order.shard.count > 1:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return options
