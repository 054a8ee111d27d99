"""Runs the tests of the limits under a cap on memory, and times each.

python -m benchmarks.limits
"""

import resource
import sys
from typing import Any

import pytest

_MOST_BYTES, _MOST_SECONDS = 3 * 10**9, 10


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call":
            self.seconds[report.nodeid.partition("::test_")[2]] = report.duration


def main() -> int:
    # Unlike a cap on addresses, this one leaves out libraries and files that are only mapped.
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    stopwatch = _Stopwatch()
    status = pytest.main(["-q", "tests/test_limits.py"], plugins=[stopwatch])
    for name, seconds in stopwatch.seconds.items():
        print(f"{seconds:5.1f} s  {name}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"The peak over all of them is {peak / 1e9:.2f} GB.")
    return int(status or peak > _MOST_BYTES or max(stopwatch.seconds.values()) > _MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
