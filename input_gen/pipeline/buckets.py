"""`Bucket`: the step that sorts decoded runs into batches by length, and where it resumes."""

from __future__ import annotations

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from input_gen.base.errors import DataError, SpecError, unknown
from input_gen.base.lazy import tf
from input_gen.columns import varying
from input_gen.columns.layouts import blank
from input_gen.columns.varying import Varying
from input_gen.order.buckets import BATCHES_IN_A_PERIOD, Buckets, Leftovers
from input_gen.pipeline.batches import collated, decoded, split_up, with_bounds
from input_gen.pipeline.decode import parallelism
from input_gen.pipeline.job import Job, Start
from input_gen.runtime import callbacks
from input_gen.runtime.graphs import iterate
from input_gen.sources.mixture import Mixture
from input_gen.specs.feature_spec import example_shape, padded_shape
from input_gen.specs.schema import Columns, stored_name
from input_gen.transforms.examples import key_named
from input_gen.workers.user_code import watching_draws

_log = logging.getLogger("input_gen")


class Bucketing:
    """One host's batches. `order/buckets.py` says what a period is."""

    def __init__(self, job: Job) -> None:
        assert job.opened.bucket
        self._job, self._bucket, self._key = job, job.opened.bucket, _key_of(job)
        boundaries, self._tokens = self._bucket.boundaries, self._bucket.tokens_per_batch
        sizes = [job.placement.batch_size] * (len(boundaries) + 1)
        self._buckets = Buckets(boundaries, sizes)
        if self._tokens:
            self._buckets = Buckets.by_tokens(boundaries, self._tokens)

    def batches(self, start: Start) -> tf.data.Dataset:
        """The batches from `start` on."""
        period, done = self._place_of(start)
        skipped = done if start.read_past is None else done + start.read_past
        return collated(self._job, split_up(self._job, self.dealt(self.runs(period))).skip(skipped))

    def count(self) -> int:
        """The batches in a stream that ends."""
        sizes = iterate(lambda: self.dealt(self.runs(0)).map(lambda _, each: tf.shape(each)[0]))
        return int(sum(sizes))

    def _place_of(self, start: Start) -> tuple[int, int]:
        """The period in which a start lies, and how many of its batches come before that."""
        if not self._tokens:
            rows = self._job.order.lanes.own_before(start.position)
            return divmod(-(-rows // self._job.placement.batch_size), BATCHES_IN_A_PERIOD)
        if not start.batch:
            return 0, 0
        if self._epochs_in_a_period:
            with watching_draws(self._job.opened.source.traits.code) as draws:
                batches = Bucketing(self._of_epochs(self._epochs_in_a_period[0])).count()
            if not draws.seen:  # Else another period may have other lengths.
                return divmod(start.batch, batches)
        _log.warning(
            "With tokens_per_batch, nothing tells how many examples %s batches of this input hold, "
            "so it is replayed from its beginning to resume.",
            f"{start.batch:,}",
        )
        return 0, start.batch

    @functools.cached_property
    def _epochs_in_a_period(self) -> tuple[int, int] | None:
        """With `tokens_per_batch`: so many epochs, of so many rows, give equally many batches."""
        source = self._job.opened.source
        is_seeded = self._key in source.decoder.seeded_keys
        if is_seeded or isinstance(source, Mixture) or not source.traits.repeats_itself:
            return None
        rows = self._of_epochs(1).reader.count()
        return (-(-self._usual_period // rows), rows) if rows else None

    @property
    def _usual_period(self) -> int:
        return BATCHES_IN_A_PERIOD * max(self._buckets.sizes)

    def _of_epochs(self, epochs: int) -> Job:
        opened = self._job.opened
        order = dataclasses.replace(opened.order, epochs=epochs)
        return Job(dataclasses.replace(opened, order=order), self._job.placement)

    @functools.cached_property
    def _run_sizes(self) -> list[int]:
        """Those of a period's runs."""
        job, rows = self._job, self._usual_period
        if self._tokens and job.order.trains and self._epochs_in_a_period:
            rows = int(np.prod(self._epochs_in_a_period))
        return list(np.diff(np.append(np.arange(0, rows, job.run_size), rows)).tolist())

    def runs(self, period: int) -> tf.data.Dataset:
        """The decoded runs from a period on."""
        job, sizes = self._job, self._run_sizes
        first = Start(period * sum(sizes) * job.order.shard.count, period * len(sizes))
        runs = job.reader.runs_to_decode(first.position, sizes)
        return decoded(job, first, runs, lambda run, _: run)

    def dealt(self, runs: tf.data.Dataset) -> tf.data.Dataset:
        """Columns in the order of their batches, and those batches' bounds."""
        job, sizes = self._job, self._run_sizes
        nothing = tf.nest.map_structure(lambda spec: blank(_any_rows(spec), 0), runs.element_spec)

        def deal(waiting: Columns, step: tuple[tf.Tensor, Columns]) -> tuple[Columns, Any]:
            is_the_end, run = step
            known = tf.nest.map_structure(lambda *both: tf.concat(both, axis=0), waiting, run)
            inputs = [self._lengths(known[self._key]), is_the_end]
            found = callbacks.numpy_function(self._deal, inputs, [tf.int64] * 3)
            going, edges, staying = (tf.reshape(each, [-1]) for each in found)
            return _gathered(known, staying), (known, going, edges)

        steps = runs.enumerate(1).map(lambda n, run: (tf.equal(n % len(sizes), 0), run))
        steps = steps.concatenate(tf.data.Dataset.from_tensors((True, nothing)))
        dealt = steps.scan(nothing, deal).prefetch(1)
        return dealt.map(
            lambda known, going, edges: with_bounds(job, _gathered(known, going), edges),
            parallelism(job.run_size * job.opened.source.row_bytes),
        )

    def _lengths(self, column: Varying) -> tf.Tensor:
        lengths = column.groups[0] if column.groups else column.shapes[:, 0]
        most = padded_shape(self._job.opened.source.schema.specs[self._key])[0]
        return tf.minimum(lengths, most) if most else lengths

    def _deal(self, lengths: np.ndarray, is_the_end: bool) -> tuple[np.ndarray, ...]:
        if self._tokens and lengths.max(initial=0) > self._tokens:
            raise DataError(
                f"An example's {self._bucket.key!r} has {lengths.max():,} items, more than "
                f"tokens_per_batch={self._tokens}. Raise that, drop such examples with a Filter, "
                "or give the spec a max_shape and truncate=True."
            )
        leftovers = Leftovers.TOGETHER if self._job.order.trains else Leftovers.APART
        leftovers = Leftovers.ONLY_FULL if self._job.remainder == "drop" else leftovers
        return self._buckets.deal(lengths, leftovers if is_the_end else Leftovers.WAIT)


def _key_of(job: Job) -> str:
    bucket, decoder = job.opened.bucket, job.opened.source.decoder
    assert bucket
    if not (key := key_named(bucket.key, decoder.schema)):
        names = map(stored_name, decoder.schema.paths.values())
        raise SpecError(f"{bucket}: {unknown('key', bucket.key, names)}")
    if (shape := example_shape(decoder.schema.specs[key]))[:1] != (None,):
        raise SpecError(
            f"{bucket} needs a list whose length varies, but that key has the shape {shape}."
        )
    if decoder.collates:
        raise SpecError(
            f"{bucket} needs the members of a mixture to give examples alike, and unpadded. Give "
            "them the same specs, and a Map in place of a preprocess_fn of their own."
        )
    return key


def _any_rows(spec: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec([None, *spec.shape[1:].as_list()], spec.dtype)


def _gathered(columns: Columns, rows: tf.Tensor) -> Columns:
    return {key: varying.take(column, rows) for key, column in columns.items()}
