"""The cores and the memory that this process may use, within its container's limits."""

import contextlib
import functools
import math
import os
import pathlib
from collections.abc import Iterator

import psutil

_MEMBERSHIP = pathlib.Path("/proc/self/cgroup")
_GROUPS = pathlib.Path("/sys/fs/cgroup")
_limits: list[int] = []


@contextlib.contextmanager
def limited_to(count: int) -> Iterator[None]:
    """Within this, the process is taken to have no more cores than that."""
    _limits.append(count)
    try:
        yield
    finally:
        _limits.remove(count)


def cores() -> int:
    return min([cores_of_the_machine(), *_quotas(), *_limits])


@functools.cache
def _quotas() -> list[int]:
    found = []
    for group in _groups("cpu"):
        with contextlib.suppress(ValueError):  # There is no limit here.
            words = _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            quota, period = map(int, words)
            if quota > 0:
                found.append(math.ceil(quota / period))
    return found


def cores_of_the_machine() -> int:
    """Those that it may be scheduled on, which is all that TensorFlow looks at."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def free_memory() -> int:
    found = int(psutil.virtual_memory().available)
    for group in _groups("memory"):
        with contextlib.suppress(ValueError):  # There is no limit here.
            (limit,) = map(int, _words(group, "memory.max", "memory.limit_in_bytes"))
            (used,) = map(int, _words(group, "memory.current", "memory.usage_in_bytes") or ["0"])
            words = _words(group, "memory.stat")
            statistics = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            # The usage includes cached files, which the kernel gives up when memory is needed.
            cached = statistics.get("total_inactive_file", statistics.get("inactive_file", 0))
            found = min(found, max(limit - used + cached, 0))
    return found


def _groups(controller: str) -> Iterator[pathlib.Path]:
    """The folders of this process's control group and of those above it, in versions 1 and 2."""
    for line in _words(_MEMBERSHIP.parent, _MEMBERSHIP.name):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = pathlib.Path(path.lstrip("/"))
            yield from (_GROUPS / controllers / each for each in (own, *own.parents))


def _words(folder: pathlib.Path, *names: str) -> list[str]:
    """The words in those of the files that exist."""
    words = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (folder / name).read_text(encoding="utf-8").split()
    return words
