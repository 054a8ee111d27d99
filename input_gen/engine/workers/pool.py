"""The worker processes. They start when all others are busy, and end with their pool."""

import collections
import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import psutil

from input_gen import gin_tables
from input_gen.engine.machine import free_memory
from input_gen.engine.workers import channel
from input_gen.engine.workers.copying import Pickled
from input_gen.engine.workers.work import Failure, Results

numbers = itertools.count(1)
"""For copies of code, and for streams."""

cpu_seconds = [0.0]
"""What all workers of this process have used."""

_CHILD = os.path.join(os.path.dirname(__file__), "child.py")
# There is a worker for each core, so libraries should start no threads. The GPU is the trainer's.
_THREADS = ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "RAYON_NUM", "TF_NUM_INTRAOP")
_VARIABLES = {f"{x}_THREADS": "1" for x in _THREADS} | {"OPENCV_FOR_THREADS_NUM": "1"}
_VARIABLES |= {"TOKENIZERS_PARALLELISM": "false", "CUDA_VISIBLE_DEVICES": ""}
_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_TO_EXIT = 10.0
_SPARE_WORKERS = 4


class WorkerDied(RuntimeError):
    """Its text says how, as in "was killed by SIGKILL"."""


class Worker:
    """One process. Only the thread that has it from `Pool.holding` may call it.

    Attributes:
        finished: The numbers of the copies and streams that it is yet to be told to forget.
        streams: How many parts it has open.
    """

    def __init__(self) -> None:
        (own, other) = socket.socketpair()
        memory = channel.shared_memory()
        lifeline = os.pipe()
        given = (other.fileno(), memory, lifeline[0])
        with other, open(lifeline[0], "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-u", _CHILD, *map(str, given)],
                stdin=subprocess.DEVNULL,
                pass_fds=given,
                env=_environment() | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # Ctrl-C is for the trainer alone.
            )
        own.settimeout(_SECONDS_BETWEEN_LOOKS)
        self._channel = channel.Channel(own, memory)
        self._cpu_seconds = 0.0
        self.end = weakref.finalize(
            self, _end, os.getpid(), self._process, own, memory, lifeline[1]
        )
        self.loaded: set[int] = set()
        self.finished: collections.deque[int] = collections.deque()
        self.is_busy = False
        self.streams = 0

    def call(self, copy: "CodeCopy", request: Any) -> Results | Failure:
        """What the work gives. A `Failure` is no single example's."""
        finished = [self.finished.popleft() for _ in range(len(self.finished))]
        self.loaded.difference_update(finished)
        surroundings = None
        descriptors = []
        if copy.number not in self.loaded:
            surroundings = copy.surroundings
            descriptors = [copy.memory.descriptor]
        try:
            if not self.end.alive:
                raise EOFError
            self._channel.send((finished, copy.number, surroundings, request), descriptors)
            results, used = self._reply()
        except (EOFError, ConnectionError):
            raise WorkerDied(self._cause_of_death()) from None
        except BaseException:  # After Ctrl-C, its reply would be taken for that to the next call.
            self.end()
            raise
        cpu_seconds[0] += used - self._cpu_seconds
        self._cpu_seconds = used
        if not isinstance(results, Failure):
            self.loaded.add(copy.number)
        return results

    def close_stream(self, number: int) -> None:
        self.finished.append(number)
        self.streams -= 1

    def private_bytes(self) -> int:
        with contextlib.suppress(psutil.Error):
            info = psutil.Process(self._process.pid).memory_info()
            return int(info.rss - getattr(info, "shared", 0))
        return 0

    def _reply(self) -> Any:
        """A child of the user's code may hold the socket open, so the process is watched too."""
        while True:
            with contextlib.suppress(TimeoutError):
                return self._channel.receive()[0]
            if self._process.poll() is not None:
                raise EOFError

    def _cause_of_death(self) -> str:
        try:
            status = self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            return "closed its connection to this process"
        finally:
            self.end()
        if status >= 0:
            return f"exited with status {status}"
        hint = ", as when memory runs out" if -status == signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-status).name}{hint}"


def _end(owner: int, process: subprocess.Popen[bytes], own: socket.socket, *files: int) -> None:
    if os.getpid() == owner:  # A fork of the trainer only lets go of it.
        process.kill()
        process.wait()
    own.close()
    for each in files:
        os.close(each)


class Pool:
    """All generators of a process share one, so a mixture has no more workers than one member."""

    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def holding(self, most: int, wanted: Worker | None = None) -> Iterator[Worker]:
        """That worker, or any of the first so many, for this thread alone."""

        def free() -> Worker | None:
            own = [wanted] if wanted else self._first(most)
            idle = next((each for each in own if not each.is_busy), None)
            return idle or (None if wanted else self._another(most))

        with self._changed:
            worker = self._changed.wait_for(free)
            assert worker
            worker.is_busy = True
        try:
            yield worker
        finally:
            with self._changed:
                worker.is_busy = False
                self._changed.notify_all()

    def for_a_stream(self, most: int) -> Worker:
        """The one with the fewest. `close_stream` counts it off again."""
        with self._changed:
            least = min(self._first(most), key=lambda each: each.streams, default=None)
            worker = least if least and not least.streams else self._another(most) or least
            assert worker
            worker.streams += 1
            return worker

    def forget(self, number: int) -> None:
        for worker in list(self.workers):
            worker.finished.append(number)

    def _first(self, most: int) -> list[Worker]:
        self.workers = [each for each in self.workers if each.end.alive]
        return self.workers[:most]

    def _another(self, most: int) -> Worker | None:
        if len(self.workers) >= most:
            return None
        # Those that have only just started will grow as large as the first.
        starting = sum(not each.loaded for each in self.workers)
        size = self.workers[0].private_bytes() if self.workers else 0
        if size * (starting + _SPARE_WORKERS) > free_memory():
            return None
        self.workers.append(Worker())
        return self.workers[-1]


class CodeCopy:
    """Some code as it is now. Each worker loads it at its first call, and keeps it for a pass."""

    def __init__(self, code: Pickled) -> None:
        self.number = next(numbers)
        self.pool = shared_pool()
        # A generator opens its data many times, and large arrays must not be held as often.
        self.memory = _shared.get(code.digest) or _shared.setdefault(code.digest, _Memory(code))
        path = list(map(str, sys.path))
        self.surroundings = code.modules, path, os.getcwd(), _environment(), gin_tables.as_text()
        weakref.finalize(self, self.pool.forget, self.number).atexit = False


class _Memory:
    def __init__(self, code: Pickled) -> None:
        self.descriptor = channel.shared_memory()
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        channel.write(self.descriptor, code.pieces)


_shared: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


def shared_pool() -> Pool:
    """Its workers live for as long as anything holds it."""
    pool: Pool = _shared.setdefault("pool", Pool())
    return pool


def _environment() -> dict[str, str]:
    """Each process would otherwise salt `hash` in its own way, and order sets by that."""
    seed = os.environ.get("PYTHONHASHSEED", "")
    return {**os.environ, **_VARIABLES, "PYTHONHASHSEED": seed if seed.isdigit() else "0"}


def _let_go_in_a_fork() -> None:
    """It would hold the lifelines, and so keep the workers alive after the trainer."""
    pool = _shared.get("pool")
    if pool:
        for worker in pool.workers:
            worker.end()
        Pool.__init__(pool)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_a_fork)
