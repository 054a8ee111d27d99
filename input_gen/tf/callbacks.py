"""Calls into Python from a dataset's threads, in a way that lets the process exit.

Python kills a thread that wants the interpreter while it shuts down, and an iterator that is still
alive then waits for that thread forever. So the exit waits until the calls have stopped, as they do
once the dataset's buffers are full.
"""

import atexit
import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from input_gen.lazy import tf

_QUIET_SECONDS = 0.3
_GRACE_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 90.0


class _Activity:
    def __init__(self) -> None:
        self._calls: list[None] = []  # A list, as appending and popping need no lock.
        self._last = -math.inf
        self._stop_at = math.inf

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        self._calls.append(None)
        try:
            if time.monotonic() > self._stop_at:
                raise RuntimeError("The input stops, because the process is exiting.")
            yield
        finally:
            self._last = time.monotonic()
            self._calls.pop()

    def wait_until_quiet(self) -> None:
        start = time.monotonic()
        self._stop_at = start + _GRACE_SECONDS
        while self._calls or time.monotonic() < self._last + _QUIET_SECONDS:
            if time.monotonic() > start + _LONGEST_WAIT_SECONDS:
                return
            time.sleep(0.02)


_activity = _Activity()
atexit.register(_activity.wait_until_quiet)


def numpy_function(
    function: Callable[..., Any], inputs: Sequence[Any], dtypes: Any, *, is_pure: bool = False
) -> Any:
    """A call that `is_pure` need not be made if nothing depends on its result."""

    def tracked(*values: Any) -> Any:
        with _activity.call():
            return function(*values)

    return tf.numpy_function(tracked, inputs, dtypes, stateful=not is_pure)
