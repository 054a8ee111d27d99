"""Runs tasks on every core, ahead of their consumer, and yields their results in order.

Tasks are plain functions. They spend their time in kernels, NumPy and Arrow, which release the
GIL. Results always come in the order of the tasks, so the number of cores cannot change them.
"""

import atexit
import functools
import itertools
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

from input_gen.engine.machine import cores
from input_gen.engine.tasks import Ready, Task, cpu_timed_call, end_pool, submit, timed_call

_T = TypeVar("_T")

MOST_BYTES = 2**29
"""How much the tasks of one step may hold together, however many cores there are."""

_BYTES_FOR_A_THREAD = 2**27
_BYTES_FOR_A_STREAM = 2**25
_SECONDS_AT_EXIT = 10
_SLOW_SECONDS = 0.25
_THREADS_IF_SLOW = 8
_END: Any = object()

_feeders: weakref.WeakKeyDictionary[threading.Thread, Callable[[], None]]
_feeders = weakref.WeakKeyDictionary()


class Executor:
    """All executors share one pool of threads.

    Args:
        threads: How many tasks are worth running at once; by default one for each of several cores.
            With 0, they run on the consumer's thread, and only when it asks for a result.
    """

    def __init__(self, threads: int | None = None) -> None:
        if threads is None:
            threads = cores()
            if threads == 1:  # A thread could only take turns with the consumer.
                threads = 0
        self.threads = threads

    def run(
        self, step: str, tasks: Iterable[Callable[[], _T]], task_bytes: int = 1
    ) -> Iterator[_T]:
        """The tasks' results. `step` names them in the figures of `tasks.py`."""
        most = max(MOST_BYTES // max(task_bytes, 1), 2)
        here = min(most, max(self.threads * _BYTES_FOR_A_THREAD // max(task_bytes, 1), 1))
        return self._ahead(step, iter(tasks), most, here)

    def run_together(self, step: str, tasks: Sequence[Callable[[], _T]], most: int) -> list[_T]:
        """The same for a few tasks whose results are all needed at once. Up to `most` may run."""
        if not self.threads:
            return [timed_call(step, most, task) for task in tasks]
        begun = [submit(Task(step, most, task), self.threads) for task in tasks]
        if begun and not begun[0].ends_within(_SLOW_SECONDS):  # It may be waiting for a disk.
            for each in begun:
                submit(each, max(self.threads, _THREADS_IF_SLOW))
        return list(map(Task.result, begun))

    def share(self, step: str, function: Callable[[_T], None], items: list[_T], most: int) -> None:
        """Calls a function on each item, on this thread and on up to `most` idle others."""
        waiting = iter(items)

        def work() -> None:
            for item in waiting:
                function(item)

        helpers = min(most, self.threads - 1, len(items) - 1)
        tasks = [submit(Task(step, len(items), work), self.threads) for _ in range(helpers)]
        work()
        for task in tasks:
            task.run()  # If no thread has taken it, nothing is left for it to do.
            task.result()

    def chain(
        self, step: str, streams: Iterable[Iterable[_T]], item_bytes: int, most: int
    ) -> Iterator[_T]:
        """The items of one stream after the other. Up to `most` are read ahead side by side."""
        if not self.threads:
            yield from timed(step, itertools.chain.from_iterable(streams))
            return
        depth = max(_BYTES_FOR_A_STREAM // max(item_bytes, 1), 1)
        abandoned = threading.Event()

        def advance(items: Iterator[_T], room: int) -> tuple[_T, Iterator[_T], Task | None]:
            """An item, and the reading of the next one if there is room for it."""
            item = next(items, _END)
            return item, items, begin(items, room - 1) if room > 1 and item is not _END else None

        def begin(items: Iterator[_T], room: int) -> Task:
            task = Task(step, most, functools.partial(advance, items, room), abandoned)
            return submit(task, self.threads)

        firsts = (functools.partial(advance, iter(stream), depth) for stream in streams)
        try:
            for item, items, coming in self._ahead(step, firsts, most, most):
                while item is not _END:
                    coming = coming or begin(items, depth)
                    yield item
                    item, _, coming = coming.result()
        finally:
            abandoned.set()

    def _ahead(
        self, step: str, tasks: Iterator[Callable[[], _T]], most: int, here: int
    ) -> Iterator[_T]:
        """A thread of its own submits the tasks, as the next one may take long to be known.

        Args:
            most: How many could run at once on any host.
            here: How many may be under way on this one.
        """
        if not self.threads:
            for task in tasks:
                yield timed_call(step, most, task)
            return
        begun: queue.SimpleQueue[Task | Ready | BaseException | None] = queue.SimpleQueue()
        room: queue.SimpleQueue[bool] = queue.SimpleQueue()  # A semaphore, which runs no Python.
        for _ in range(min(self.threads + 1, here)):
            room.put(True)
        abandoned = threading.Event()
        next_task = functools.partial(next, tasks, None)

        def feed() -> None:
            try:
                while room.get() and not abandoned.is_set():
                    task: Any = cpu_timed_call("plan", 1, next_task)
                    if task is None or isinstance(task, Ready):
                        begun.put(task)
                        if task is None:
                            return
                    else:
                        begun.put(submit(Task(step, most, task, abandoned), self.threads))
                    del task
                begun.put(futures.CancelledError())  # A traceback would keep `tasks` alive.
            except BaseException as error:
                begun.put(error)

        def abandon() -> None:
            abandoned.set()
            room.put(False)

        feeder = threading.Thread(target=feed, daemon=True)
        _feeders[feeder] = abandon
        feeder.start()
        try:
            for each in iter(begun.get, None):
                if isinstance(each, BaseException):
                    raise each
                results = [each.result()]
                room.put(True)
                yield results.pop()  # So that this frame does not keep it in memory.
        finally:
            abandon()


def timed(step: str, items: Iterator[_T]) -> Iterator[_T]:
    """The same items, whose making counts as a step that runs on one thread."""
    next_item = functools.partial(next, items, _END)
    while (item := timed_call(step, 1, next_item)) is not _END:
        yield item


@atexit.register
def _end_threads() -> None:
    """Python kills the threads that are left at exit, which aborts it if they are within Arrow."""
    feeders = dict(_feeders)
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    for abandon in feeders.values():
        abandon()
    end_pool(deadline)
    for feeder in filter(threading.Thread.is_alive, feeders):
        feeder.join(max(deadline - time.monotonic(), 0))
