"""Times streams of batches."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

Consume = Callable[[int], Any]
"""Takes that many batches from a running stream."""

_SECONDS_PER_CALL = 0.05
_LEAST_BATCHES = 20  # Slow batches arrive in bursts.


def consumer(stream: tf.data.Dataset | Iterable[Any]) -> Consume:
    """A dataset is consumed inside TensorFlow's runtime, so that Python's loop is not measured."""
    iterator: Any = iter(stream)

    def consume(count: Any) -> None:
        for _ in range(count):
            next(iterator)

    if not isinstance(stream, tf.data.Dataset):
        return consume

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32)], autograph=False)
    def in_runtime(count: tf.Tensor) -> None:
        def step(done: tf.Tensor) -> list[tf.Tensor]:
            iterator.get_next()
            return [done + 1]

        tf.while_loop(lambda done: done < count, step, [0])

    return in_runtime


def batches_per_second(consume: Consume, seconds: float) -> float:
    """The rate over `seconds`, after half as long to warm up."""
    chunk = 1
    for duration, least in ((seconds / 2, _LEAST_BATCHES // 2), (seconds, _LEAST_BATCHES)):
        start, taken = time.perf_counter(), 0
        while (before := time.perf_counter()) - start < duration or taken < least:
            consume(chunk)
            taken += chunk
            chunk = (
                chunk * 2
                if time.perf_counter() - before < _SECONDS_PER_CALL / 2
                else max(chunk * 3 // 4, 1)
            )
    return taken / (time.perf_counter() - start)


def seconds_to_first_batch(make_dataset: Callable[[], tf.data.Dataset]) -> float:
    start = time.perf_counter()
    iterator = iter(make_dataset())
    next(iterator)
    return time.perf_counter() - start


def processes() -> Any:
    """Starts processes that have only imported TensorFlow, which spares each some seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow"])
    return context


def alone(work: Callable[..., Any], *arguments: Any) -> Any:
    """Does the work in a new process, which has this one's environment."""
    with processes().Pool(1, _set_environment, [dict(os.environ)]) as pool:
        return pool.apply(work, arguments)


def _set_environment(variables: dict[str, str]) -> None:
    """A fork has the variables that its server began with, and so lacks a test store's address."""
    os.environ.update(variables)
