"""Runs input-gen and its rivals in turn, for several rounds."""

import functools
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from benchmarks.measure import batches_per_second, consumer
from benchmarks.workloads import Workload
from input_gen.inspection.profile import Stopwatch

OURS = "input-gen"


def race(workload: Workload, rounds: int, seconds: float) -> dict[str, list[float]]:
    """Each contender's examples a second, round by round."""
    generator = workload.ours()
    makers = {
        OURS: lambda: generator.create_dataset("train"),
        **{x.name: x.make for x in workload.rivals},
    }
    timers: dict[str, Callable[[], float]]
    if workload.trains:
        ig.load_estimator()
        timers = {
            name: functools.partial(_steps_per_second, make, 2 * seconds)
            for name, make in makers.items()
        }
    else:
        streams = {name: make() for name, make in makers.items()}
        for rival in workload.rivals:
            if isinstance(streams[rival.name], tf.data.Dataset) and not rival.is_limit:
                _require_same_tensors(streams[OURS], streams[rival.name], rival.name)
        consumers = {name: consumer(stream) for name, stream in streams.items()}
        for consume in consumers.values():  # Fills the shuffle buffers, and lets AUTOTUNE settle.
            consume(1)
            batches_per_second(consume, seconds)
        timers = {
            name: functools.partial(batches_per_second, x, seconds) for name, x in consumers.items()
        }
    rates: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            rates[name].append(timer() * workload.batch_size)
    return rates


def _require_same_tensors(ours: tf.data.Dataset, theirs: tf.data.Dataset, name: str) -> None:
    pairs = zip(
        tf.nest.flatten(ours.element_spec), tf.nest.flatten(theirs.element_spec), strict=True
    )
    if not all(a.is_compatible_with(b) for a, b in pairs):
        raise ValueError(f"{name} yields {theirs.element_spec}, not {ours.element_spec}.")


def _steps_per_second(make_dataset: Callable[[], Any], seconds: float) -> float:
    stopwatch, columns = (
        Stopwatch(seconds),
        [tf.feature_column.numeric_column("image", (28, 28, 1))],
    )
    with tempfile.TemporaryDirectory() as folder:
        dnn = ig.load_estimator().DNNClassifier([100], columns, folder, n_classes=10)
        dnn.train(lambda: make_dataset().map(lambda x, y: (x, y["label"])).prefetch(2), [stopwatch])
    times = stopwatch.times[len(stopwatch.times) // 4 :]
    return float(1 / np.diff(times).mean())
