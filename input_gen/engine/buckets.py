"""`Bucket`: the step that sorts decoded runs into batches by length, and where it resumes."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.collate import require_modest_padding
from input_gen.engine.columns.stacking import merged, with_rows
from input_gen.engine.columns.stacks import Stack
from input_gen.engine.executor import Executor
from input_gen.engine.job import Job, Start
from input_gen.engine.mixing.mixture import Mixture
from input_gen.engine.runs import Finish, Pass, eagerly_taken, made_runs, plain_runs
from input_gen.engine.steps.examples import key_named
from input_gen.engine.workers.user_code import watching_draws
from input_gen.errors import DataError, SpecError, unknown
from input_gen.order.buckets import BATCHES_IN_A_PERIOD, Buckets, Leftovers
from input_gen.specs.feature_spec import example_shape, padded_shape
from input_gen.specs.schema import stored_name

_T = TypeVar("_T")
_log = logging.getLogger("input_gen")


class _Dealt(NamedTuple):
    """Some of the rows of some stacks, batch after batch, and where those batches begin and end."""

    stacks: list[Stack]
    rows: np.ndarray
    edges: np.ndarray


def runs_of(job: Job, start: Start, finish: Finish[_T]) -> Pass[_T]:
    """What `finish` makes of a job's batches, a run of them at a time."""
    if job.opened.bucket:
        return Bucketing(job).runs(start, finish)
    return plain_runs(job, start, finish)


class Bucketing:
    """One host's batches. `order/buckets.py` says what a period is."""

    def __init__(self, job: Job) -> None:
        assert job.opened.bucket
        self._job = job
        self._bucket = job.opened.bucket
        self._key = _key_of(job)
        boundaries = self._bucket.boundaries
        self._tokens = self._bucket.tokens_per_batch
        sizes = [job.placement.batch_size] * (len(boundaries) + 1)
        self._buckets = Buckets(boundaries, sizes)
        if self._tokens:
            self._buckets = Buckets.by_tokens(boundaries, self._tokens)

    def runs(self, start: Start, finish: Finish[_T]) -> Pass[_T]:
        data = self._job.opened.source
        stack_specs = data.decoder.stack_specs
        period, done = self._place_of(start)
        dealt = self._dealt_from(period)

        def gathered(stacks: list[Stack], rows: np.ndarray, edges: list[int]) -> _T:
            stacks = with_rows(stacks, stack_specs, rows)
            require_modest_padding(stacks, stack_specs, edges, lambda _: str(self._bucket))
            return finish(stacks, edges)

        def tasks() -> Iterator[functools.partial[_T]]:
            to_skip = done
            for stacks, rows, edges in eagerly_taken(dealt()):
                own = edges[to_skip:]
                to_skip = max(to_skip - (len(edges) - 1), 0)
                if len(own) > 1:
                    yield functools.partial(
                        gathered, stacks, rows[own[0] :], (own - own[0]).tolist()
                    )

        size = self._job.run_size * data.row_bytes
        return lambda: Executor(data.executor.threads).run("batch", tasks(), size)

    def count(self) -> int:
        """The batches in a stream that ends."""
        return sum(len(each.edges) - 1 for each in eagerly_taken(self._dealt_from(0)()))

    def _place_of(self, start: Start) -> tuple[int, int]:
        """The period in which a start lies, and how many of its batches come before that."""
        if not self._tokens:
            rows = self._job.order.lanes.own_before(start.position)
            return divmod(-(-rows // self._job.placement.batch_size), BATCHES_IN_A_PERIOD)
        if not start.batch:
            return 0, 0
        if self._epochs_in_a_period:
            with watching_draws(self._job.opened.source.origin.code) as draws:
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
        if is_seeded or isinstance(source, Mixture) or not source.origin.repeats_itself:
            return None
        rows = self._of_epochs(1).reader.count()
        if rows:
            return (-(-self._usual_period // rows), rows)
        return None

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
        job = self._job
        rows = self._usual_period
        if self._tokens and job.order.trains and self._epochs_in_a_period:
            rows = int(np.prod(self._epochs_in_a_period))
        return list(np.diff(np.append(np.arange(0, rows, job.run_size), rows)).tolist())

    def _dealt_from(self, period: int) -> Pass[_Dealt]:
        job = self._job
        sizes = self._run_sizes
        data = job.opened.source
        stack_specs = data.decoder.stack_specs
        runs = made_runs(job, period * sum(sizes) * job.order.shard.count, sizes, data.decoded)

        def deal() -> Iterator[_Dealt]:
            waiting: list[Stack] = []
            for number, known in zip(itertools.count(1), runs()):
                if waiting:
                    held = len(self._lengths(waiting))
                    places = np.arange(held), held + np.arange(len(self._lengths(known)))
                    known = merged([waiting, known], stack_specs, places)
                rows, edges, staying = self._deal(self._lengths(known), number % len(sizes) == 0)
                waiting = with_rows(known, stack_specs, staying) if len(staying) else []
                yield _Dealt(known, rows, edges)
            if waiting:
                rows, edges, _ = self._deal(self._lengths(waiting), True)
                yield _Dealt(waiting, rows, edges)

        return deal

    def _lengths(self, stacks: list[Stack]) -> np.ndarray:
        decoder = self._job.opened.source.decoder
        pairs = zip(stacks, decoder.stack_specs, strict=True)
        stack, keys = next((stack, own.keys) for stack, own in pairs if self._key in own.keys)
        lengths = ops.lengths(stack.column).reshape(len(keys), -1)[keys.index(self._key)]
        most = padded_shape(decoder.schema.specs[self._key])[0]
        return np.asarray(np.minimum(lengths, most or 2**62))

    def _deal(self, lengths: np.ndarray, is_the_end: bool) -> tuple[np.ndarray, ...]:
        if self._tokens and lengths.max(initial=0) > self._tokens:
            raise DataError(
                f"An example's {self._bucket.key!r} has {lengths.max():,} items, more than "
                f"tokens_per_batch={self._tokens}. Raise that, drop such examples with a Filter, "
                "or give the spec a max_shape and truncate=True."
            )
        leftovers = Leftovers.TOGETHER if self._job.order.trains else Leftovers.APART
        if self._job.remainder == "drop":
            leftovers = Leftovers.ONLY_FULL
        return self._buckets.deal(lengths, leftovers if is_the_end else Leftovers.WAIT)


def _key_of(job: Job) -> str:
    bucket = job.opened.bucket
    decoder = job.opened.source.decoder
    assert bucket
    key = key_named(bucket.key, decoder.schema)
    if not key:
        names = map(stored_name, decoder.schema.paths.values())
        raise SpecError(f"{bucket}: {unknown('key', bucket.key, names)}")
    shape = example_shape(decoder.schema.specs[key])
    if shape[:1] != (None,):
        raise SpecError(
            f"{bucket} needs a list whose length varies, but that key has the shape {shape}."
        )
    if isinstance(job.opened.source, Mixture) and job.opened.source.decoder.collates:
        raise SpecError(
            f"{bucket} needs the members of a mixture to give examples alike, and unpadded. Give "
            "them the same specs, and a Map in place of a preprocess_fn of their own."
        )
    return key
