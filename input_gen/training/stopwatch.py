"""A hook that times the steps of training, and ends it after some seconds."""

import time
from typing import Any

import tensorflow as tf


class Stopwatch(tf.compat.v1.train.SessionRunHook):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.times: list[float] = []

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self.times.append(time.perf_counter())
        if len(self.times) > 4 and self.times[-1] - self.times[2] > self._seconds:
            run_context.request_stop()
