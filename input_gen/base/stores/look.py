"""A look: the time in which an input is opened. It asks a store for nothing twice."""

import contextlib
import dataclasses
import threading
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any


@dataclasses.dataclass
class Look:
    """What has been learnt so far.

    Attributes:
        listings: By folder, the status of each name in it.
        statuses: By path, for those that were asked for alone.
        status_requests: By folder, how many were about one name in it.
        listing_requests: By folder, how many were about one of its subfolders.
        objects: Those that were opened, so that they stay open.
    """

    listings: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    statuses: dict[str, Any] = dataclasses.field(default_factory=dict)
    status_requests: Counter[str] = dataclasses.field(default_factory=Counter)
    listing_requests: Counter[str] = dataclasses.field(default_factory=Counter)
    objects: deque[Any] = dataclasses.field(default_factory=lambda: deque(maxlen=64))


_own = threading.local()


def current() -> Look | None:
    return getattr(_own, "look", None)


@contextlib.contextmanager
def looking(look: Look | None = None) -> Iterator[None]:
    """Begins a look on this thread, unless one is going on. A helper joins another thread's."""
    before = current()
    _own.look = before or look or Look()
    try:
        yield
    finally:
        _own.look = before
