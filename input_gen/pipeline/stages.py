"""Puts the stages in order: read, batch and decode, preprocess, (service), pad, prefetch."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from input_gen.pipeline.batch import NO_LABELS, decoded_batches, example_bytes, parallelism
from input_gen.pipeline.infeed import for_infeed
from input_gen.pipeline.order import Order
from input_gen.pipeline.pad import pad_batches
from input_gen.pipeline.placement import Placement
from input_gen.pipeline.prefetch import batches_ahead, prefetch
from input_gen.pipeline.preprocess import Step, preprocess
from input_gen.pipeline.rows import warn_of_changed_rows
from input_gen.pipeline.seeds import seed_at
from input_gen.pipeline.service import DataService, through_service
from input_gen.pipeline.shard import Shard
from input_gen.pipeline.source import Source
from input_gen.pipeline.threads import WithReadingThreads
from input_gen.records import callbacks
from input_gen.records.blocks import slice_rows
from input_gen.records.graphs import untraced
from input_gen.records.limits import cores
from input_gen.specs.schema import Schema, flatten_pair


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """All that one dataset is built from."""

    source: Source
    order: Order
    placement: Placement
    steps: Sequence[Step]
    remainder: str
    service: DataService | None

    @untraced
    def build(self, start: int = 0, *, read_past: tf.Tensor | None = None) -> tf.data.Dataset:
        """The dataset, from batch `start` on.

        Args:
            start: A batch that is known now, and so is reached by arithmetic.
            read_past: How many more to leave out, if that is known only when the graph runs.
        """
        if self.service:
            specs = flatten_pair(self.source.schema.features, self.source.schema.labels)
            for step in self.steps:
                specs.update(flatten_pair(step.feature_spec, step.label_spec))
            watch = not self.placement.on_tpu
            batches = through_service(
                self.service, lambda: self._batches(start), specs, watch=watch
            )
        else:
            batches = self._batches(start, read_past)
        if self.remainder == "pad":
            blanks = self._blank_batches(start if read_past is None else start + read_past)
            batches = pad_batches(batches, self.placement.batch_size, blanks)
        if self.placement.on_tpu:
            batches = for_infeed(batches)
        if batches.element_spec[1] == NO_LABELS:
            batches = batches.map(lambda features, _: features)
        # Nothing is held back from a stream that ends, or that may be made as it is read.
        is_stored = self.source.parts.examples is not None and not self.service
        may_bundle = is_stored and self.order.epochs is None
        batches = prefetch(batches, self._batch_bytes(), may_bundle=may_bundle)
        return batches.with_options(self._options())

    def padded_steps(self) -> int:
        """The steps that every host takes in a padded stream that ends."""
        shards = (Shard(index, self.order.shard.count) for index in range(self.order.shard.count))
        return math.ceil(max(map(self._batch_count, shards)) / self.placement.batches_per_step)

    def _batches(self, start: int, read_past: tf.Tensor | None = None) -> tf.data.Dataset:
        size = self.placement.batch_size
        stays_here = self.source.parts.local and not self.order.portable
        with callbacks.welcome(stays_here):
            blocks = self.source.stream(self.order, start * size)
            if read_past is not None:
                blocks, start = slice_rows(blocks, read_past * size), start + read_past
            if stays_here and self.source.parts.in_parallel:
                blocks = WithReadingThreads(blocks)
            batches = decoded_batches(
                self.source,
                blocks,
                batch_size=size,
                drop_remainder=self.order.epochs is None or self.remainder == "drop",
                seed_for=lambda number: self._seed("decode", start + number),
                order=self.order,
            )
        if not self.steps:
            return batches

        def apply(number: tf.Tensor, batch: tuple[Any, Any]) -> tuple[Any, Any]:
            labels = None if self.source.schema.labels is None else batch[1]
            seed = self._seed("preprocess", number)
            features, labels = preprocess(self.steps, batch[0], labels, self.source.mode, seed)
            features = warn_of_changed_rows(batch[0], features, may_call=stays_here)
            return features, NO_LABELS if labels is None else labels

        width = max(parallelism(self.source, size), batches_ahead(self._batch_bytes()) // 4)
        return batches.enumerate(start).map(apply, num_parallel_calls=width)

    def _batch_bytes(self) -> int:
        return self.placement.batch_size * example_bytes(self.source)

    def _seed(self, purpose: str, number: tf.Tensor) -> tf.Tensor:
        if self.order.remote:  # Workers all count from the same number, so the clock parts them.
            return seed_at(self.order.key(purpose), number, tf.cast(tf.timestamp() * 1e6, tf.int64))
        return seed_at(self.order.key(purpose), number)

    def _batch_count(self, shard: Shard) -> int:
        rows = self.source.length(dataclasses.replace(self.order, shard=shard))
        return -(-rows // self.placement.batch_size)

    def _blank_batches(self, start: int | tf.Tensor) -> tf.Tensor | None:
        per_step = self.placement.batches_per_step
        if self.order.epochs is None or self.service or self.order.shard.count == per_step == 1:
            return None
        real = tf.constant(self._batch_count(self.order.shard), tf.int64)
        return self.padded_steps() * per_step - tf.maximum(real, start)

    def _options(self) -> tf.data.Options:
        options = tf.data.Options()
        options.autotune.enabled = False  # Every stage is sized already, and tuning has a cost.
        options.experimental_optimization.apply_default_optimizations = False
        if not self.placement.on_tpu:  # In the shared pool, a long parse holds up the model.
            options.threading.private_threadpool_size = max(cores(), 2)
        if parallelism(self.source, self.placement.batch_size) == cores():
            options.threading.max_intra_op_parallelism = 1  # Each core has a batch of its own.
        if self.order.shard.count > 1:
            options.experimental_distribute.auto_shard_policy = (
                tf.data.experimental.AutoShardPolicy.OFF
            )
        return options


@untraced
def output_schema(source: Source, steps: Sequence[Step]) -> Schema:
    """What a source gives after preprocessing. It is found by tracing, with no data read."""
    if not steps:
        return source.schema
    with tf.Graph().as_default():
        columns = tf.nest.map_structure(
            lambda spec: tf.compat.v1.placeholder(spec.dtype, spec.shape), source.schema.signature()
        )
        seed = tf.zeros([2], tf.int64)
        return Schema.of_batches(
            *preprocess(steps, *source.schema.nest(columns), source.mode, seed)
        )
