"""Holds signals back until training has saved a checkpoint."""

import contextlib
import signal
import sys
import threading
from typing import Any, NoReturn

SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Signals:
    """Holds SIGTERM and Ctrl-C back from `hold` on, and lets them act when the block ends.

    Until then they keep their usual effect, so that a process which waits for others can be ended.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._usual: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        return self

    def hold(self) -> None:
        if threading.current_thread() is threading.main_thread() and not self._usual:
            heeded = (x for x in SIGNALS if signal.getsignal(x) not in (signal.SIG_IGN, None))
            self._usual = {number: signal.signal(number, self._note) for number in heeded}

    def __exit__(self, kind: type | None, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)
        if self.received and not kind:
            _end_by(self.received)

    def _note(self, number: int, _: Any) -> None:
        if number == self.received == signal.SIGINT:  # Whoever presses twice does not want to wait.
            raise KeyboardInterrupt
        self.received = self.received or number


def _end_by(number: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    signal.raise_signal(number)
    # The program's own handler has returned, or this is a container's first process.
    raise SystemExit(128 + number)
