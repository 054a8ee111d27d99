"""`UserCode`: runs some `Work` in this process or in workers, as the option `workers` says."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

from input_gen.engine.machine import cores
from input_gen.engine.tasks import busy_seconds
from input_gen.engine.workers import pool, randomness, watchdog
from input_gen.engine.workers.copying import pickled
from input_gen.engine.workers.streams import Next, open_streams
from input_gen.engine.workers.turns import Turns
from input_gen.engine.workers.work import Failure, Request, Results, Work
from input_gen.errors import DataError
from input_gen.io.fingerprints import of_values

IN_THIS_PROCESS = "Python code"
"""The step of `busy_seconds` that counts the code which workers could have run."""

_MOST_ITEMS = 1024
_LEAST_EXAMPLES_FOR_A_WORKER = 8
_log = logging.getLogger("input_gen")


@dataclasses.dataclass(eq=False)
class Draws:
    """Whether some code has drawn from the global random generators while it was watched."""

    seen: bool = False


class UserCode:
    """Wherever it runs, the global random generators are seeded for it in the same way.

    Args:
        workers: The generator's option.
    """

    def __init__(self, name: str, work: Work, workers: int | None) -> None:
        self.name = name
        self.work = work
        self.workers = cores() if workers is None else workers
        self.turns: Turns | None = None
        self.watchers: list[Draws] = []
        self._copy: pool.CodeCopy | None = None
        if not self.workers and randomness.is_borrowed_here():
            raise ValueError(
                f"{name} is read within the Python code of another input, and a process runs only "
                "one such code at a time. Give the inner generator workers=1."
            )
        watchdog.start()
        self.begin_a_pass()

    def begin_a_pass(self) -> None:
        """Workers get a new copy, with whatever the program has changed since the last."""
        if not self.workers:
            return
        try:
            self._copy = pool.CodeCopy(pickled(self.work))
        except Exception as error:  # Any object may refuse to be pickled, in its own way.
            raise TypeError(
                f"{self.name} cannot be copied to a worker process: {error}. That counts all that "
                "it refers to, and every variable of a module of yours that it names. Open files, "
                "connections and locks at their first use, or set workers=0."
            ) from error

    def each(self, request: Request, place: Callable[[int], str]) -> list[Any]:
        """An example or a `Failure` for each row. `place` words where a row is from."""
        request = request._replace(watches_draws=bool(self.watchers))

        def some(bounds: tuple[int, int]) -> list[Any]:
            start, stop = bounds

            def where() -> str:
                return f"{stop - start} example(s), from {place(start)} on"

            return self._call(request.cut(start, stop), where, self._copy).examples

        count = len(request.seeds)
        pieces = min(self.workers, math.ceil(count / _LEAST_EXAMPLES_FOR_A_WORKER))
        if pieces <= 1:
            return some((0, count))
        bounds = itertools.pairwise(count * n // pieces for n in range(pieces + 1))
        return list(itertools.chain.from_iterable(_threads(self.workers).map(some, bounds)))

    def stream(self, start: Next, place: str) -> Iterator[Any]:
        """The items of a part of `ReadParts`."""
        copy = self._copy
        worker = copy.pool.for_a_stream(self.workers) if copy else None
        request = start._replace(stream=next(pool.numbers))
        done = 0
        coming: futures.Future[Results] | None = None

        def ask(request: Next) -> Results:
            return self._call(request, lambda: place, copy, worker)

        try:
            items = ask(request).examples
            while items:
                request = request._replace(most=min(2 * len(items), _MOST_ITEMS))
                # A worker goes on meanwhile, unless this is only a look at the first examples.
                if worker and start.seed and not isinstance(items[-1], Failure):
                    coming = _begun(functools.partial(ask, request))
                for item in items:
                    if isinstance(item, Failure):
                        raise item.error or DataError(
                            f"{place}, example {done}: {self.name} {item.text}"
                        )
                    done += 1
                    yield item
                if coming:
                    items = coming.result().examples
                else:
                    items = ask(request).examples
        finally:
            open_streams.pop(request.stream, None)
            if worker and coming:
                coming.add_done_callback(lambda _: worker.close_stream(request.stream))
            elif worker:
                worker.close_stream(request.stream)

    def warn_unless_alike(self, examples: list[Any], again: list[Any]) -> None:
        """Both are from the same requests. No seed reaches a generator that a library keeps."""
        if _digest(examples) != _digest(again):
            _warn_of_a_generator_of_its_own(self.name)

    def _call(
        self,
        request: Any,
        place: Callable[[], str],
        copy: pool.CodeCopy | None,
        worker: pool.Worker | None = None,
    ) -> Results:
        turn = self.turns.running() if self.turns else contextlib.nullcontext()
        with turn, watchdog.watched(lambda: f"{self.name}, on {place()}"):
            if copy:
                results = self._in_a_worker(request, place, copy, worker)
            else:
                results = self._here(request)
        for watcher in list(self.watchers):
            watcher.seen |= results.has_drawn
        return results

    def _here(self, request: Any) -> Results:
        with randomness.borrowed():
            begun = time.perf_counter()
            results = self.work(request)
            busy_seconds[IN_THIS_PROCESS] += time.perf_counter() - begun
        return results

    def _in_a_worker(
        self,
        request: Any,
        place: Callable[[], str],
        copy: pool.CodeCopy,
        wanted: pool.Worker | None,
    ) -> Results:
        try:
            with copy.pool.holding(self.workers, wanted) as worker:
                results = worker.call(copy, request)
        except pool.WorkerDied as error:
            raise DataError(
                f"A worker process {error}, while {self.name} worked on {place()}. Lower "
                "`workers` if memory is short. With workers=0 the code runs in this process."
            ) from None
        if isinstance(results, Failure):
            raise TypeError(
                f"{self.name} does not work in a worker process, or its results cannot leave one. "
                f"Set workers=0, or mend this: it {results.text}"
            )
        return results


@contextlib.contextmanager
def watching_draws(code: Iterable[UserCode]) -> Iterator[Draws]:
    """Code that draws for no example of a whole pass gives the same in every epoch."""
    draws = Draws()
    watched = list(code)
    for each in watched:
        each.watchers.append(draws)
    try:
        yield draws
    finally:
        for each in watched:
            each.watchers.remove(draws)


@functools.lru_cache(64)  # A generator opens its data many times.
def _warn_of_a_generator_of_its_own(name: str) -> None:
    _log.warning(
        "%s gives other values each time it runs on the same example, so a resumed run will see "
        "other batches. If a library keeps a random generator of its own, seed that for each "
        "example: in a PyMap with `transform.set_random_seed(int(rng.integers(2**31)))`, as for "
        "Albumentations, and elsewhere from `np.random.randint(2**31)`.",
        name,
    )


def _digest(value: Any) -> str:
    if isinstance(value, dict):
        return of_values({str(key): _digest(each) for key, each in value.items()})
    if isinstance(value, list | tuple):
        return of_values(list(map(_digest, value)))
    return of_values(value)


def _begun(call: Callable[[], Results]) -> futures.Future[Results]:
    """A pool's thread would hold up the program's exit, if the code waits for data that is late."""
    future: futures.Future[Results] = futures.Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@functools.cache
def _threads(workers: int) -> futures.ThreadPoolExecutor:
    """They only wait for workers. With twice as many, a next request is always ready."""
    return futures.ThreadPoolExecutor(2 * workers, "input-gen-workers")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)
