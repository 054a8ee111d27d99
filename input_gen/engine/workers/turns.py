"""`Turns`: lets users' code that reads ahead run only while their own loop waits for a batch."""

import atexit
import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator
from concurrent import futures

_alive: weakref.WeakSet["Turns"] = weakref.WeakSet()


class Turns:
    """Both may draw from the global generators, and would take numbers from each other."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._is_waited_for = False
        self._has_ended = False
        self._running = 0
        _alive.add(self)
        _end_all_at_exit()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """For the loop. It goes on only once the calls that have begun are over."""
        with self._changed:
            self._is_waited_for = True
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._is_waited_for = False
        with self._changed:
            self._changed.wait_for(lambda: not self._running)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """For a call of the code."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_waited_for or self._has_ended)
            if self._has_ended:
                raise futures.CancelledError
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()


@functools.cache
def _end_all_at_exit() -> None:
    """It is registered late, and so runs before whatever waits for the threads that are held up."""

    @atexit.register
    def end_all() -> None:
        for turns in list(_alive):
            turns.end()
