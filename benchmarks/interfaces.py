"""Every backend and transform through each interface, on a small and a large input."""

import contextlib
import functools
import gc
import logging
import pathlib
import statistics
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

import input_gen as ig
from benchmarks import features, targets
from benchmarks.data import Data
from benchmarks.measure import batches_per_second, consumer, processes

HEADER = ("input", "rows", "batches", "create_dataset", "over 0.3", "Estimator", "over 0.3")
_SIZES = (2000, 200_000)


def rows(
    data: Data, only: Collection[str] | None, rounds: int, seconds: float
) -> Iterator[list[str]]:
    for count in _SIZES:
        folder = data.built(f"readings_{count}", functools.partial(features.write, count))
        rates = {}
        for name in features.generators(count, folder):
            if only and name not in only:
                continue
            row = [name, f"{count:,}"]
            with contextlib.ExitStack() as stack:
                sides = [stack.enter_context(processes().Pool(1))]
                if name not in features.NEW:
                    with mock.patch.object(sys, "path", [str(data.release_folder()), *sys.path]):
                        sides.append(stack.enter_context(processes().Pool(1)))
                    if not sides[1].apply(_code).startswith(str(data.release_folder())):
                        raise RuntimeError("The release's process runs other code.")
                for interface in ("batches", "create_dataset", "Estimator"):
                    own = sides[:1] if interface == "batches" else sides
                    job = name, count, folder, interface, seconds
                    found = [[side.apply(_rate, job) for side in own] for _ in range(rounds)]
                    rates[name, interface] = statistics.median(each[0] for each in found)
                    row.append(f"{rates[name, interface]:,.0f}")
                    if interface != "batches":
                        row.append(_over_the_release(found, f"{name}, {count} rows, {interface}"))
            yield row
        if ("HDF5", "batches") in rates and ("Arrow", "batches") in rates:
            ratio = rates["HDF5", "batches"] / rates["Arrow", "batches"]
            targets.at_least(0.8, ratio, f"HDF5 over Arrow files, {count} rows")


def _over_the_release(rounds: list[list[float]], what: str) -> str:
    if len(rounds[0]) == 1:
        return ""
    ratio = statistics.median(ours / theirs for ours, theirs in rounds)
    targets.at_least(0.9, ratio, f"{what}, over the release")
    return f"{ratio:.2f}"


def _code() -> str:
    return ig.__file__


def _rate(name: str, count: int, folder: pathlib.Path, interface: str, seconds: float) -> float:
    logging.disable(logging.WARNING)
    generator = _generator(name, count, folder)
    if interface == "Estimator":
        rate = _steps_per_second(generator, seconds)
    else:
        consume = consumer(getattr(generator, interface)("train"))
        consume(1)
        rate = batches_per_second(consume, seconds)
        del consume
    gc.collect()
    return rate * features.BATCH_SIZE


@functools.cache
def _generator(name: str, count: int, folder: pathlib.Path) -> ig.InputGenerator:
    return features.generators(count, folder)[name]()


def _steps_per_second(generator: ig.InputGenerator, seconds: float) -> float:
    """Of a model that takes each batch and computes nothing."""
    api = ig.load_estimator()
    times = []

    def model_fn(features: Any, labels: Any, mode: str) -> Any:
        with tf.control_dependencies(tf.nest.flatten(features, expand_composites=True)):
            step = tf.compat.v1.train.get_global_step().assign_add(1)
        return api.EstimatorSpec(mode, loss=tf.zeros([]), train_op=step)

    class Clock(tf.compat.v1.train.SessionRunHook):
        def after_run(self, context: Any, _: Any) -> None:
            times.append(time.perf_counter())
            if times[-1] - times[0] > 1.5 * seconds and len(times) > 30:
                context.request_stop()

    with tempfile.TemporaryDirectory() as folder:
        config = api.RunConfig(folder, save_checkpoints_secs=None, save_summary_steps=0)
        estimator = api.Estimator(model_fn, config=config)
        estimator.train(generator.create_dataset_input_fn("train"), [Clock()])
    steady = times[len(times) // 3 :]
    return (len(steady) - 1) / (steady[-1] - steady[0])
