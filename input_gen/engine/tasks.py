"""The pool of threads that every executor shares, and the time that its tasks take.

`concurrent.futures` runs some 200 lines of Python for each task, all under the GIL, which is more
than the rest of a batch takes. Plain locks and `SimpleQueue` run none.
"""

import collections
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, TypeVar

_T = TypeVar("_T")

# More than a small host has cores, as some may be waiting. But `malloc` keeps memory for each.
_LEAST_THREADS = 4
_SECONDS_BEFORE_HELPING = 0.05

busy_seconds: dict[str, float] = collections.defaultdict(float)
"""For each step, how long its tasks have run in this process, waits included."""

_serial_seconds: list[dict[str, float]] = []
"""That of each `serial_time` that is under way."""


class _OfThisThread(threading.local):
    abandoned: threading.Event | None = None
    """Is set once the result of the task that runs here is no longer wanted."""
    seconds = 0.0
    """Its CPU time that has been counted for some step."""


_here = _OfThisThread()
_pools: dict[int, tuple[queue.SimpleQueue["Task | None"], list[threading.Thread]]] = {}
_pools_lock = threading.Lock()
_is_exiting = threading.Event()


class Task:
    """A call that runs once, on the first thread that claims it.

    Args:
        step, most: As for `timed_call`.
        abandoned: By default that of the task within which it is made.
    """

    def __init__(
        self,
        step: str,
        most: int,
        function: Callable[[], Any],
        abandoned: threading.Event | None = None,
    ) -> None:
        self._unclaimed = [(step, most, function, abandoned or _here.abandoned)]
        self._outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run(self) -> None:
        outer = _here.abandoned
        try:
            step, most, function, _here.abandoned = self._unclaimed.pop()
        except IndexError:
            return
        try:
            if _here.abandoned and _here.abandoned.is_set():
                self._outcome.put((None, futures.CancelledError()))
            else:
                self._outcome.put((timed_call(step, most, function), None))
        except BaseException as error:
            self._outcome.put((None, error))
        _here.abandoned = outer

    def ends_within(self, seconds: float) -> bool:
        try:
            self._outcome.put(self._outcome.get(timeout=seconds))
        except queue.Empty:
            return False
        return True

    def result(self) -> Any:
        """Tasks may wait for other tasks. So that no full pool can block, the waiter helps out."""
        try:
            value, error = self._outcome.get(timeout=_SECONDS_BEFORE_HELPING)
        except queue.Empty:
            self.run()
            value, error = self._outcome.get()
        if error is not None:
            raise error
        return value


class Ready:
    """A task whose result is at hand, so that it needs no thread."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def result(self) -> Any:
        return self._value

    __call__ = result


def submit(task: Task, threads: int) -> Task:
    """Has the task run on a pool with at least so many threads."""
    waiting, _ = _pools.get(max(threads, _LEAST_THREADS)) or _pool(max(threads, _LEAST_THREADS))
    waiting.put(task)
    return task


def stop_if_abandoned() -> None:
    """Ends a long task whose result is no longer wanted, as after Ctrl-C or an error."""
    if _here.abandoned and _here.abandoned.is_set():
        raise futures.CancelledError


def timed_call(step: str, most: int, function: Callable[[], _T]) -> _T:
    """Counts its time for a step, of which `most` could run at once."""
    begun = time.perf_counter()
    result = cpu_timed_call(step, most, function) if _serial_seconds else function()
    busy_seconds[step] += time.perf_counter() - begun
    return result


def cpu_timed_call(step: str, most: int, function: Callable[[], _T]) -> _T:
    """Counts its CPU time for a step, and not for an outer one, within `serial_time`."""
    if not _serial_seconds:
        return function()
    uncounted = time.thread_time() - _here.seconds
    result = function()
    own = time.thread_time() - _here.seconds - uncounted
    for seconds in list(_serial_seconds):
        seconds[step] += own / most
    _here.seconds += own
    return result


@contextlib.contextmanager
def serial_time() -> Iterator[dict[str, float]]:
    """For each step, its CPU time over the number of its tasks that could run at once anywhere."""
    seconds: dict[str, float] = collections.defaultdict(float)
    _serial_seconds.append(seconds)
    try:
        yield seconds
    finally:
        _serial_seconds.pop()


def end_pool(deadline: float) -> None:
    """Waits for the tasks that have begun. Whoever waits for a later one then runs it."""
    _is_exiting.set()
    pools = list(_pools.values())
    for waiting, threads in pools:
        for _ in threads:
            waiting.put(None)
    for _, threads in pools:
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _pool(size: int) -> tuple[queue.SimpleQueue[Task | None], list[threading.Thread]]:
    def work() -> None:
        for task in iter(waiting.get, None):
            task.run()
            del task  # Else an idle thread would keep a result that nobody has taken.

    with _pools_lock:
        if size not in _pools:
            waiting: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
            count = 0 if _is_exiting.is_set() else size
            threads = [threading.Thread(None, work, "input-gen", daemon=True) for _ in range(count)]
            for thread in threads:
                thread.start()
            _pools[size] = waiting, threads
        return _pools[size]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)
