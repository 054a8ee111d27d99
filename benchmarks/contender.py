"""One pipeline in a process of its own, so that no other's threads, memory or settings count."""

import functools
import multiprocessing
import pathlib
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import numpy as np
import psutil
import tensorflow as tf

import input_gen as ig
from benchmarks.data import Data
from benchmarks.measure import batches_per_second, consumer, processes
from benchmarks.workloads import workloads

_WARM_UP_SECONDS = 2


class Contender:
    """A workload's rival of that name, or else input-gen, which `is_release` 0.3 or this one.

    Between its turns it is suspended, so it neither takes the others' time nor fills its buffers.

    Attributes:
        start: Its `element_spec`, its seconds to the `first_batch`, and its `peak_mb` by then.
    """

    def __init__(
        self,
        data: Data,
        workload: str,
        rival: str | None = None,
        *,
        is_release: bool = False,
        batch_size: int | None = None,
    ) -> None:
        context = processes()
        self._pipe, theirs = context.Pipe()
        arguments = theirs, data, workload, rival, batch_size
        self._process = context.Process(target=_serve, args=arguments)
        # A new process starts with this one's path.
        code = [str(data.release_folder())] if is_release else []
        with mock.patch.object(sys, "path", [*code, *sys.path]):
            self._process.start()
        theirs.close()
        self.start: dict[str, Any] = self._pipe.recv()
        own = psutil.Process(self._process.pid)
        self._family = [own, *own.children(recursive=True)]
        if is_release and not self.start["code"].startswith(code[0]):
            self._process.kill()
            raise RuntimeError(f"The release's contender runs {self.start['code']}.")
        self._signal(psutil.Process.suspend)

    def examples_per_second(self, seconds: float) -> float:
        self._signal(psutil.Process.resume)
        self._pipe.send(seconds)
        rate = float(self._pipe.recv())
        self._signal(psutil.Process.suspend)
        return rate

    def close(self) -> None:
        # A normal exit can hang while a baseline's `from_generator` is running.
        self._signal(psutil.Process.kill)
        self._process.join()

    def _signal(self, send: Callable[[psutil.Process], None]) -> None:
        for process in self._family:
            send(process)


def _serve(pipe: Connection, data: Data, name: str, rival: str | None, size: int | None) -> None:
    multiprocessing.set_start_method(None, force=True)  # PyTorch starts its workers as usual.
    tf.get_logger().setLevel("ERROR")
    workload = workloads(data)[name]
    size = size or workload.batch_size
    make: Callable[[], Any]
    if rival:
        (make,) = (each.make for each in workload.rivals if each.name == rival)
    else:
        make = functools.partial(_dataset, workload.ours(), workload.mode, size)
    if workload.trains:
        measure = functools.partial(_steps_per_second, make)
        pipe.send({"code": ig.__file__})
    else:
        begun = time.perf_counter()
        consume = consumer(stream := make())
        consume(1)
        start = {"first_batch": time.perf_counter() - begun}
        measure = functools.partial(batches_per_second, consume)
        measure(_WARM_UP_SECONDS)  # Fills the shuffle buffers, and lets AUTOTUNE settle.
        spec = getattr(stream, "element_spec", None)
        pipe.send({**start, "peak_mb": peak_megabytes(), "element_spec": spec, "code": ig.__file__})
    while True:
        pipe.send(measure(pipe.recv()) * size)


def _dataset(generator: ig.InputGenerator, mode: str, size: int) -> tf.data.Dataset:
    dataset = generator.create_dataset(mode, {"batch_size": size})
    return dataset if mode == "train" else dataset.repeat()


def peak_megabytes() -> float:
    """Linux's high-water mark. Unlike `ru_maxrss`, it does not start at the parent's."""
    status = pathlib.Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return peak_megabytes_in(status.read_text())


def peak_megabytes_in(status: str) -> float:
    return int(status.partition("VmHWM:")[2].split()[0]) / 1e3


def _steps_per_second(make_dataset: Callable[[], Any], seconds: float) -> float:
    api, times = ig.load_estimator(), []

    class Clock(tf.compat.v1.train.SessionRunHook):
        def after_run(self, context: Any, _: Any) -> None:
            times.append(time.perf_counter())
            if times[-1] - times[0] > 2 * seconds:
                context.request_stop()

    columns = [tf.feature_column.numeric_column("image", (28, 28, 1))]
    with tempfile.TemporaryDirectory() as folder:
        dnn = api.DNNClassifier([100], columns, folder, n_classes=10)
        dnn.train(lambda: make_dataset().map(lambda x, y: (x, y["label"])).prefetch(2), [Clock()])
    return float(1 / np.diff(times[len(times) // 4 :]).mean())
