"""Caches listings while an input is being opened, so that a bucket is listed only once."""

import contextlib
import dataclasses
import threading
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any


@dataclasses.dataclass
class Lookups:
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


def current() -> Lookups | None:
    return getattr(_own, "cache", None)


@contextlib.contextmanager
def caching_lookups(cache: Lookups | None = None) -> Iterator[None]:
    """Caches on this thread, unless it does so already. A helper is given another thread's."""
    before = current()
    _own.cache = before or cache or Lookups()
    try:
        yield
    finally:
        _own.cache = before
