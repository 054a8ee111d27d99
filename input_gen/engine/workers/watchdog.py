"""Reports users' code that hangs, and lets a signal end the process all the same.

Python handles signals on its main thread. That thread is within TensorFlow while it waits for a
batch, so no handler runs until the batch comes.
"""

import contextlib
import dataclasses
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator

SECONDS_UNTIL_STUCK = 60.0
"""Code that gives no example for so long is taken to be waiting for something."""

_SECONDS_BETWEEN_LOOKS = 1.0
_log = logging.getLogger("input_gen")


@dataclasses.dataclass(eq=False)
class _Call:
    """`signals` are those that have come since it began."""

    describe: Callable[[], str]
    begun: float
    signals: list[int] = dataclasses.field(default_factory=list)


_calls: set[_Call] = set()
_sockets: list[socket.socket] = []
_reported: set[_Call] = set()


@contextlib.contextmanager
def watched(describe: Callable[[], str]) -> Iterator[None]:
    """Around one call of users' code. `describe` says which code, and on which examples."""
    _calls.add(call := _Call(describe, time.monotonic()))
    try:
        yield
    finally:
        _calls.remove(call)
        _reported.discard(call)


def start() -> None:
    """Only the main thread can ask to be told of signals, so elsewhere this does nothing."""
    if _sockets or threading.current_thread() is not threading.main_thread():
        return
    reader, writer = socket.socketpair()
    _sockets.extend((reader, writer))
    reader.setblocking(False)
    writer.setblocking(False)
    earlier = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    if earlier != -1:  # An event loop needs them.
        signal.set_wakeup_fd(earlier)
    threading.Thread(target=_watch, args=[reader], name="input-gen-watchdog", daemon=True).start()


def _watch(reader: socket.socket) -> None:
    while True:
        signals = b""
        with contextlib.suppress(BlockingIOError):
            signals = reader.recv(4096)
        calls = list(_calls)
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        # A call that has ended meanwhile has let the main thread handle them as usual.
        for call in (each for each in calls if each in _calls):
            call.signals += signals
            _look_at(call)


def _look_at(call: _Call) -> None:
    seconds = time.monotonic() - call.begun
    is_stuck = seconds > SECONDS_UNTIL_STUCK
    if is_stuck and not _reported:
        _reported.add(call)
        _log.warning(
            "The input has waited %d seconds for %s. Press Ctrl-C twice to end the process.",
            seconds,
            call.describe(),
        )
    is_interrupted = call.signals.count(signal.SIGINT) > 1
    if is_interrupted or (is_stuck and signal.SIGTERM in call.signals):
        number = signal.SIGINT if is_interrupted else signal.SIGTERM
        _log.warning("%s ends the process, which was waiting for %s.", number.name, call.describe())
        os._exit(128 + number)  # An orderly exit would wait for that call.


def _forget_in_a_fork() -> None:
    """The child has no such thread, and its signals must not be taken for the parent's."""
    if _sockets:
        signal.set_wakeup_fd(-1)
    _sockets.clear()
    _calls.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_a_fork)
