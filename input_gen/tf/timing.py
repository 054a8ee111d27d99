"""How fast an input runs, and how many cores it could use on a larger host.

The serial share is the CPU time of the busiest step that cannot spread over more cores, or the time
under the GIL if that is more, over all CPU time. Its reciprocal is the most cores that can be used.
"""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from input_gen.engine.job import BEGINNING, Job
from input_gen.engine.machine import limited_to
from input_gen.engine.tasks import serial_time
from input_gen.engine.workers import pool
from input_gen.lazy import tf
from input_gen.tf.batches import graph_runs, split_up
from input_gen.tf.columns.layouts import row_count
from input_gen.tf.dataset import build
from input_gen.tf.delivery import delivered
from input_gen.tf.generators import from_generator
from input_gen.tf.graphs import cpu_session, data_errors, untraced

_WARM_UP_SHARE = 0.3
_SECONDS_FOR_A_CALL = 0.1
_SECONDS_BETWEEN_PROBES = 0.001
_SECONDS_TO_SETTLE = 10


class Timing(NamedTuple):
    batches: int
    examples: int
    seconds: float
    cpu_seconds: float


class Running:
    """A dataset that runs over and over. It is consumed in TensorFlow's runtime, as by a model."""

    def __init__(self, make_dataset: Callable[[], tf.data.Dataset]) -> None:
        def take_one(done: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            batch = iterator.get_next()
            # A static batch size is a constant, for which no batch would be taken.
            with tf.control_dependencies(tf.nest.flatten(batch, expand_composites=True)[:1]):
                return done + 1, rows + row_count(batch)

        begun = time.perf_counter()
        self._at_a_time = 1
        with tf.Graph().as_default() as graph:
            dataset = untraced(make_dataset)().repeat()
            iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
            self._count = tf.compat.v1.placeholder(tf.int32, [])
            start = (0, tf.zeros([], tf.int64))
            _, self._rows = tf.while_loop(lambda n, _: n < self._count, take_one, start)
            starts = tf.compat.v1.tables_initializer(), iterator.initializer
        self._session = cpu_session(graph)
        try:
            with data_errors():
                for each in (*starts, self._rows):
                    self._session.run(each, {self._count: 1})
        except tf.errors.OutOfRangeError:
            raise ValueError(
                "The input gives no batch. With remainder='drop', lower its batch_size."
            ) from None
        self.first_batch_seconds = time.perf_counter() - begun

    def warmed_up(self, seconds: float) -> Running:
        """Itself, once the batches that were made ahead have drained."""
        self.timed(seconds * _WARM_UP_SHARE)
        return self

    def settled(self) -> Running:
        """Itself, once all buffers in the process are full, so that no other input takes time."""
        for _ in range(round(_SECONDS_TO_SETTLE / _SECONDS_FOR_A_CALL)):
            before = _cpu_seconds()
            time.sleep(_SECONDS_FOR_A_CALL)
            if _cpu_seconds() - before < _SECONDS_FOR_A_CALL / 5:
                break
        return self

    def timed(self, seconds: float) -> Timing:
        start = time.perf_counter()
        cpu = _cpu_seconds()
        batches = 0
        examples = 0
        while (before := time.perf_counter()) - start < seconds or not batches:
            with data_errors():
                examples += int(self._session.run(self._rows, {self._count: self._at_a_time}))
            batches += self._at_a_time
            is_short = time.perf_counter() - before < min(_SECONDS_FOR_A_CALL, seconds / 8)
            self._at_a_time = self._at_a_time * 2 if is_short else max(self._at_a_time * 3 // 4, 1)
        return Timing(batches, examples, time.perf_counter() - start, _cpu_seconds() - cpu)


def _cpu_seconds() -> float:
    return time.process_time() + pool.cpu_seconds[0]


def serial_shares(job: Job, seconds: float) -> dict[str, float]:
    """For each step that could limit the input on a larger host, its share of all CPU time."""
    running = Running(lambda: build(job)).warmed_up(seconds)
    with serial_time() as serial:
        whole = running.timed(seconds)
    found = dict(serial)
    # Where threads outnumber the cores, one often holds the GIL while it waits for a core.
    with limited_to(1):
        running.settled()
        running = Running(lambda: build(Job(job.opened, job.placement))).warmed_up(seconds)
        with _gil_probe() as probes:
            alone = running.timed(seconds)
    held = alone.seconds * sum(probes) / max(len(probes), 1)
    found["the GIL"] = held / alone.cpu_seconds * whole.cpu_seconds
    here = Job(dataclasses.replace(job.opened, service=None), job.placement)
    joins = Running(lambda: _serial_steps(here)).settled().warmed_up(seconds).timed(seconds / 2)
    found["join"] = joins.cpu_seconds / joins.batches * whole.batches
    return {step: own / whole.cpu_seconds for step, own in found.items() if own > 0}


def _serial_steps(job: Job) -> tf.data.Dataset:
    """The graph's steps that take one element at a time, on one decoded run that is replayed."""

    def replayed(runs: tf.data.Dataset) -> tf.data.Dataset:
        calls = from_generator(lambda: iter(lambda: True, None), tf.TensorSpec([], tf.bool))
        return tf.data.Dataset.zip(calls, runs.take(1).cache().repeat()).map(lambda _, run: run)

    runs = replayed(graph_runs(job, BEGINNING))
    # Taking an element costs time for each string in it, so it must be a batch and not its run.
    batch = build(job).take(1).cache().repeat()
    steps = tf.data.Dataset.zip(split_up(job, runs), batch)
    return delivered(job, steps.map(lambda _, own: own))


@contextlib.contextmanager
def _gil_probe() -> Iterator[list[bool]]:
    """Whether another thread held the GIL, at moments a millisecond apart. It needs Linux.

    A thread that wakes from a sleep takes the GIL at once, or else blocks for it. The kernel counts
    that as one more voluntary switch, however long the thread then waits for a core.
    """
    probes: list[bool] = []
    has_ended = threading.Event()

    def probe() -> None:
        import resource

        while not has_ended.is_set():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            time.sleep(_SECONDS_BETWEEN_PROBES)
            probes.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > before + 1)

    if sys.platform == "linux":
        threading.Thread(target=probe, daemon=True).start()
    try:
        yield probes
    finally:
        has_ended.set()
