"""Caches listings while an input is being opened, or for a whole run."""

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
_runs: list[tuple[str, Lookups]] = []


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


def about(path: str) -> Lookups:
    """Where what is learnt of a path is kept. A run's own folder changes as it goes."""
    for model_dir, shared in _runs[-1:] if not getattr(_own, "is_afresh", False) else ():
        if not f"{path}/".startswith(model_dir.rstrip("/") + "/") and current():
            return shared
    return current() or Lookups()


@contextlib.contextmanager
def for_a_run(model_dir: str) -> Iterator[None]:
    """Within it, every opening of an input sees the store as the first one did."""
    _runs.append((model_dir, Lookups()))
    try:
        yield
    finally:
        _runs.pop()


@contextlib.contextmanager
def afresh() -> Iterator[None]:
    """For a path that may be newer than the listings."""
    before = dict(vars(_own))
    _own.cache = None
    _own.is_afresh = True
    try:
        yield
    finally:
        vars(_own).update({"is_afresh": False} | before)
