"""`UserCode`: decides whether some `Work` runs in workers or in this process, and runs it there."""

import collections
import contextlib
import functools
import itertools
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

import numpy as np

from input_gen.base.errors import DataError
from input_gen.base.machine import cores
from input_gen.workers import pool, randomness
from input_gen.workers.shipping import pickled
from input_gen.workers.streams import Next, open_streams
from input_gen.workers.work import SECONDS_FOR_A_REQUEST, Failure, Request, Results, Seeding, Work

Trial = Callable[[int], Any]
"""From a number to the request for up to so many examples, the same at each call."""

_SECONDS_THAT_PAY = 1e-4  # For an example. Its way back from a worker takes a fifth of that.
_TRIAL_EXAMPLES, _TRIAL_SECONDS = 16, 0.25
_MOST_ITEMS, _SHIPMENTS_KEPT = 1024, 4
_SECONDS_BETWEEN_CHECKS, _SHARE_FOR_CHECKS = 1.0, 0.01
_log = logging.getLogger("input_gen")


class Workers:
    """What one generator keeps between its datasets, for all its Python code.

    Attributes:
        lock: Code runs on one thread at a time in this process, as it may keep a file open.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.shipments: collections.deque[pool.Shipment] = collections.deque(maxlen=_SHIPMENTS_KEPT)
        self._said: set[str] = set()

    def warn_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _log.warning("%s", message)


class UserCode:
    """It runs in this process, unseeded, until `place` has been called.

    By default, code moves to workers only if it gains by that, and shows no sign of depending on
    this process. If such a sign comes later, it moves back.

    Args:
        count: The generator's option `workers`.

    Attributes:
        seconds: About how long an example takes.
        draws: Whether it was seen to draw from the global generators.
    """

    def __init__(self, name: str, work: Work, count: int | None, kept: Workers) -> None:
        self.name, self.work, self._count, self._kept = name, work, count, kept
        self.seconds, self.draws, self._is_always_seeded = 0.0, False, count is not None
        self._shipment: pool.Shipment | None = None
        self._trial: Any = None  # The request to try in a worker, while it may yet move to one.
        self._next_check = math.inf

    @property
    def is_in_workers(self) -> bool:
        return self._shipment is not None

    @property
    def is_seeded(self) -> bool:
        return self.is_in_workers or self.draws or self._is_always_seeded

    def place(self, trial: Trial, *, is_meant_for_workers: bool = False) -> None:
        """Tries the code on a few examples. Unless it is meant for workers, it must gain there."""
        self._is_always_seeded |= is_meant_for_workers
        if self._count:
            try:
                self._shipment = self._shipped()
            except Exception as error:
                raise TypeError(
                    f"{self.name} cannot be copied to a worker process: {error}. Open files, "
                    "connections and locks at their first use, or set workers=0."
                ) from error
        # Code that differs at once may be draining a queue, so no more is taken from it.
        repeats = self._repeats(request := trial(1))
        if repeats:
            more = _TRIAL_SECONDS / max(self.seconds, 1e-9)
            repeats = self._repeats(request := trial(int(np.clip(more, 2, _TRIAL_EXAMPLES))))
        if not repeats:
            self._kept.warn_once(_not_repeatable(self.name, stays=self._count is None))
        elif self._count is None:
            self._trial = request
            is_slow = self.seconds >= _SECONDS_THAT_PAY and cores() > 1
            if is_meant_for_workers or self.draws or is_slow:
                self._move_to_workers()

    def each(self, request: Request, place: Callable[[int], str]) -> list[Any]:
        """An example or a `Failure` for each row. `place` words where a row is from."""
        self._check_for_changes()
        count, seeding = len(request.seeds), Seeding.ALWAYS if self.draws else Seeding.IF_DRAWN
        if not self.is_in_workers:
            found = self._here(request, seeding if self.is_seeded else Seeding.NEVER)
            is_unseeded = found.has_drawn and not self.is_seeded
            if not (is_unseeded and self._move_to_workers()):
                return found.examples

        def some(bounds: tuple[int, int]) -> list[Any]:
            own = request.cut(*bounds)
            with self._naming(lambda: f"{len(own.seeds)} example(s), from {place(bounds[0])} on"):
                found = self._call(own, seeding, self._shipment)[0]
            if found.failures and self._count is None:
                if (again := self._here(own, seeding)).failures < found.failures:
                    self._stay(f"in a worker it {_first_failure(found)}")
                return again.examples
            return found.examples

        pieces = min(max(math.ceil(count * self.seconds / SECONDS_FOR_A_REQUEST), 1), count or 1)
        bounds = itertools.pairwise(count * n // pieces for n in range(pieces + 1))
        apply = map if pieces == 1 else _threads(self._most).map
        return list(itertools.chain.from_iterable(apply(some, bounds)))

    def stream(self, start: Next, place: str) -> Iterator[Any]:
        """The items of a part of `ReadParts`."""
        done = 0
        if shipment := self._shipment:
            for item in self._items(shipment, start, place):
                if not isinstance(item, Failure):
                    done += 1
                    yield item
                elif self._count:
                    raise DataError(f"{place}, example {done}: {self.name} {item.text}")
                else:
                    break
            else:
                if self._shipment is shipment:
                    return
        for number, item in enumerate(self._items(None, start, place)):
            if isinstance(item, Failure):
                assert item.error
                raise item.error
            if number >= done:
                if shipment and self._shipment:
                    self._stay("it fails in a worker")
                yield item

    def _items(self, shipment: pool.Shipment | None, request: Next, place: str) -> Iterator[Any]:
        """In a worker, they end early if the code has moved back to this process."""
        worker = shipment.pool.for_a_stream(self._most) if shipment else None
        request = request._replace(stream=(number := next(pool.numbers)))
        try:
            while self._shipment is shipment or not shipment:
                with self._naming(lambda: place):
                    found = self._call(request, Seeding.ALWAYS, shipment, worker)[0]
                if not found.examples:
                    return
                yield from found.examples
                request = request._replace(most=min(2 * len(found.examples), _MOST_ITEMS))
                self._check_for_changes()
        finally:
            open_streams.pop(number, None)
            if worker:
                worker.finished.append(number)
                worker.streams -= 1

    @property
    def _most(self) -> int:
        """One more than the cores fills the time in which another's results are being read."""
        return self._count or cores() + 1

    def _call(
        self,
        request: Any,
        seeding: Seeding,
        shipment: pool.Shipment | None,
        worker: pool.Worker | None = None,
    ) -> tuple[Results, float]:
        """The results and their seconds, from a worker, or without a shipment from here."""
        if shipment is None:
            begun = time.perf_counter()
            return self._here(request, seeding), time.perf_counter() - begun
        with shipment.pool.holding(self._most, worker) as own:
            found, seconds = own.call(shipment, request, seeding)
        if isinstance(found, Failure) and self._count:
            raise TypeError(
                f"{self.name} does not work in a worker process, or its results cannot leave one. "
                f"Set workers=0, or mend this: it {found.text}"
            )
        return Results([found]) if isinstance(found, Failure) else found, seconds

    def _here(self, request: Any, seeding: Seeding) -> Results:
        is_seeded = seeding != Seeding.NEVER
        with self._kept.lock, randomness.borrowed() if is_seeded else contextlib.nullcontext():
            return self.work(request, seeding)

    @contextlib.contextmanager
    def _naming(self, place: Callable[[], str]) -> Iterator[None]:
        try:
            yield
        except pool.WorkerDied as error:
            raise DataError(
                f"A worker process {error}, while {self.name} worked on {place()}. Lower "
                "`workers` if memory is short. With workers=0 the code runs in this process."
            ) from None

    def _repeats(self, request: Any) -> bool:
        with self._naming(lambda: "its first examples"):
            tries = [self._call(request, Seeding.IF_DRAWN, self._shipment) for _ in range(2)]
        (first, _), (second, _) = tries
        self.seconds = min(seconds for _, seconds in tries) / max(len(second.examples), 1)
        self.draws = second.has_drawn
        return _leaves(first) == _leaves(second)

    def _move_to_workers(self) -> bool:
        """Whether it is there now."""
        with self._kept.lock:
            request, self._trial = self._trial, None
            if request is not None and (reason := self._reason_to_stay(request)):
                self._stay(reason)
        return self.is_in_workers

    def _reason_to_stay(self, request: Any) -> str | None:
        """Without one, it has moved."""
        try:
            shipment = self._shipped()
            if not shipment.has_passed:
                here = _leaves(self._here(request, Seeding.IF_DRAWN))
                if pickled(self.work).digest != shipment.digest:
                    return "it changes its own variables as it runs"
                if reason := self._difference(shipment, request, here):
                    return reason
        except pool.WorkerDied as error:
            return f"a worker that tried it {error}"
        except Exception as error:  # Any object may refuse to be pickled, in its own way.
            return f"it cannot be copied to a worker: {error}"
        shipment.has_passed = True
        self._shipment, self._next_check = shipment, time.monotonic() + _SECONDS_BETWEEN_CHECKS
        return None

    def _difference(self, shipment: pool.Shipment, request: Any, here: Any) -> str | None:
        def tried(worker: pool.Worker) -> Results:
            found = worker.call(shipment, request, Seeding.IF_DRAWN)[0]
            return Results([found]) if isinstance(found, Failure) else found

        with shipment.pool.holding(self._most) as worker:
            there = _leaves(found := tried(worker))
        if there == here:
            return None
        if found.failures:
            return f"in a worker it {_first_failure(found)}"
        # What differs between any two processes, such as their ids, shows nothing.
        other = _leaves(tried(pool.Worker()))
        is_lost = (here.get(k) != there.get(k) == other.get(k) for k in here.keys() | there.keys())
        return "a worker gets other values from it" if any(is_lost) else None

    def _check_for_changes(self) -> None:
        """The trainer may change the code's variables, as for a curriculum, and no copy follows."""
        begun, shipment = time.monotonic(), self._shipment
        if not shipment or begun < self._next_check:
            return
        self._next_check, digest = math.inf, None
        with contextlib.suppress(Exception):
            digest = pickled(self.work).digest
        if digest != shipment.digest:
            self._stay("its variables have changed since it was copied to the workers")
        pause = max((time.monotonic() - begun) / _SHARE_FOR_CHECKS, _SECONDS_BETWEEN_CHECKS)
        self._next_check = time.monotonic() + pause

    def _shipped(self) -> pool.Shipment:
        shipment = pool.shipment_of(pickled(self.work))
        if shipment not in self._kept.shipments:
            self._kept.shipments.append(shipment)
        return shipment

    def _stay(self, reason: str) -> None:
        self._shipment = None
        if self.seconds >= _SECONDS_THAT_PAY:
            self._kept.warn_once(
                f"{self.name} runs in the trainer's process, on one core, because "
                f"{reason.rstrip('.')}. If it can do without this process, set `workers` to a "
                "number. With workers=0 it stays here without this warning."
            )


def _not_repeatable(name: str, *, stays: bool) -> str:
    return (
        f"{name} gives other values each time it runs on the same example, so a resumed run will "
        f"see other batches{', and it runs on one core' if stays else ''}. If a library keeps a "
        "random generator of its own, seed that for each example: in a PyMap with "
        "`transform.set_random_seed(int(rng.integers(2**31)))`, as for Albumentations, and "
        "elsewhere from `np.random.randint(2**31)`."
    )


def _first_failure(results: Results) -> str:
    return next(x for x in results.examples if isinstance(x, Failure)).text.partition("\n")[0]


def _leaves(results: Results) -> dict[tuple[Any, ...], Any]:
    """Each value of the examples, in a form that `==` compares."""
    found: dict[tuple[Any, ...], Any] = {}
    waiting: list[tuple[tuple[Any, ...], Any]] = [((), tuple(results.examples))]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [((*path, key), each) for key, each in items]
        else:
            found[path] = _comparable(value)
    return found


def _comparable(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_comparable, value))
    if isinstance(value, float | np.generic) or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        content = _comparable(array.tolist()) if array.dtype.hasobject else array.tobytes()
        return array.shape, content
    return value if isinstance(value, int | str | bytes) else type(value).__name__


@functools.cache
def _threads(workers: int) -> futures.ThreadPoolExecutor:
    """They only wait for workers. With twice as many, a next request is always ready."""
    return futures.ThreadPoolExecutor(2 * workers, "input-gen-workers")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.cache_clear)
