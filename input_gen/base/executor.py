"""Runs tasks on every core, ahead of their consumer, and yields their results in order.

Tasks are plain functions. They spend their time in NumPy, Arrow and the kernel, which release the
GIL. Results always come in the order of the tasks, so the number of cores cannot change them.
"""

import atexit
import collections
import contextlib
import functools
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from contextvars import ContextVar
from typing import Any, TypeVar

from input_gen.base.machine import cores

_T = TypeVar("_T")

MOST_BYTES = 2**29
"""How much the tasks of one step may hold together, however many cores there are."""

_BYTES_FOR_A_THREAD, _BYTES_FOR_A_STREAM = 2**27, 2**25
_LEAST_THREADS = 8  # More than a small host has cores, as some may be waiting for a disk.
_SECONDS_BEFORE_HELPING, _SECONDS_AT_EXIT = 0.05, 10
_END: Any = object()

busy_seconds: dict[str, float] = collections.defaultdict(float)
"""For each step, how long its tasks have run in this process, waits included."""

serial_seconds: dict[str, float] = collections.defaultdict(float)
"""For each step, its CPU time over the number of its tasks that could run at once on any host."""

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
_feeders: weakref.WeakKeyDictionary[threading.Thread, Callable[[], None]]
_feeders = weakref.WeakKeyDictionary()


class Executor:
    """All executors share one pool of threads.

    Args:
        threads: How many tasks are worth running at once; by default one for each of several cores.
            With 0, they run on the consumer's thread, and only when it asks for a result.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = (cores() if cores() > 1 else 0) if threads is None else threads

    def run(
        self, step: str, tasks: Iterable[Callable[[], _T]], task_bytes: int = 1
    ) -> Iterator[_T]:
        """The tasks' results. `step` names them in the figures of this module."""
        most = max(MOST_BYTES // max(task_bytes, 1), 2)
        here = min(most, max(self.threads * _BYTES_FOR_A_THREAD // max(task_bytes, 1), 1))
        return self._ahead((functools.partial(_timed, step, most, x) for x in tasks), here)

    def run_together(self, step: str, tasks: Sequence[Callable[[], _T]], most: int) -> list[_T]:
        """The same for a few tasks whose results are all needed at once. Up to `most` may run."""
        timed = [functools.partial(_timed, step, most, task) for task in tasks]
        if not self.threads:
            return [task() for task in timed]
        return list(map(_result, [self._submit(task, _abandoned.get()) for task in timed]))

    def chain(
        self, step: str, streams: Iterable[Iterable[_T]], item_bytes: int, most: int
    ) -> Iterator[_T]:
        """The items of one stream after the other. Up to `most` are read ahead side by side."""
        if not self.threads:
            yield from timed(step, (item for stream in streams for item in stream))
            return
        depth = max(_BYTES_FOR_A_STREAM // max(item_bytes, 1), 1)
        abandoned = threading.Event()

        def advance(items: Iterator[_T], room: int) -> tuple[_T, Iterator[_T], Any]:
            """An item, and the reading of the next one if there is room for it."""
            item = _timed(step, most, functools.partial(next, items, _END))
            return item, items, begin(items, room - 1) if room > 1 and item is not _END else None

        def begin(items: Iterator[_T], room: int) -> Any:
            return self._submit(functools.partial(advance, items, room), abandoned)

        firsts = (functools.partial(advance, iter(stream), depth) for stream in streams)
        try:
            for item, items, coming in self._ahead(firsts, most):
                while item is not _END:
                    coming = coming or begin(items, depth)
                    yield item
                    item, _, coming = _result(coming)
        finally:
            abandoned.set()

    def _ahead(self, tasks: Iterator[Callable[[], _T]], most: int) -> Iterator[_T]:
        """A thread of its own submits the tasks, as the next one may take long to be known."""
        if not self.threads:
            yield from (task() for task in tasks)
            return
        begun: queue.SimpleQueue[Any] = queue.SimpleQueue()
        room, abandoned = threading.Semaphore(min(self.threads + 1, most)), threading.Event()

        def feed() -> None:
            try:
                while room.acquire() and not abandoned.is_set():
                    if not (task := _timed("plan", 1, functools.partial(next, tasks, None))):
                        return begun.put(_END)
                    begun.put(self._submit(task, abandoned))
                raise futures.CancelledError
            except BaseException as error:
                return begun.put(error)

        def abandon() -> None:
            abandoned.set()
            room.release()

        _feeders[feeder := threading.Thread(target=feed, daemon=True)] = abandon
        feeder.start()
        try:
            while (future := begun.get()) is not _END:
                if isinstance(future, BaseException):
                    raise future
                results, future = [_result(future)], None
                room.release()
                yield results.pop()  # So that this frame does not keep it in memory.
        finally:
            abandon()

    def _submit(self, task: Callable[[], Any], abandoned: threading.Event | None) -> Any:
        def unless_abandoned() -> Any:
            token = _abandoned.set(abandoned)
            try:
                stop_if_abandoned()
                return task()
            finally:
                _abandoned.reset(token)

        return _pool(max(self.threads, _LEAST_THREADS)).submit(unless_abandoned), unless_abandoned


def stop_if_abandoned() -> None:
    """Ends a long task whose result is no longer wanted, as after Ctrl-C or an error."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise futures.CancelledError


def _result(submitted: tuple[futures.Future[_T], Callable[[], _T]]) -> _T:
    """Tasks may wait for other tasks. So that no full pool can block, the waiter helps out."""
    future, task = submitted
    with contextlib.suppress(futures.TimeoutError):
        future.exception(_SECONDS_BEFORE_HELPING)
    return task() if future.cancel() else future.result()


_within = threading.local()


def _timed(step: str, most: int, task: Callable[[], _T]) -> _T:
    """The time of a task that runs within another counts only for its own step."""
    outer, _within.seconds = getattr(_within, "seconds", 0.0), 0.0
    begun, cpu = time.perf_counter(), time.thread_time()
    try:
        return task()
    finally:
        cpu = time.thread_time() - cpu
        busy_seconds[step] += time.perf_counter() - begun
        serial_seconds[step] += (cpu - _within.seconds) / most
        _within.seconds = outer + cpu


def timed(step: str, items: Iterator[_T]) -> Iterator[_T]:
    """The same items, whose making counts as a step that runs on one thread."""
    while (item := _timed(step, 1, functools.partial(next, items, _END))) is not _END:
        yield item


@functools.cache
def _pool(threads: int) -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(threads, "input-gen")


@atexit.register
def _end_feeders() -> None:
    """Python kills the threads that are left at exit, which aborts it if they are within Arrow."""
    feeders, deadline = dict(_feeders), time.monotonic() + _SECONDS_AT_EXIT
    for abandon in feeders.values():
        abandon()
    for feeder in filter(threading.Thread.is_alive, feeders):
        feeder.join(max(deadline - time.monotonic(), 0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
