"""Runs each test of the limits in a process of its own, under a cap on its memory.

python -m benchmarks.limits
"""

import re
import resource
import subprocess
import sys

_TESTS = "tests/test_limits.py"
_MOST_BYTES, _MOST_SECONDS = 3 * 10**9, 10
_CHILD = """
import pathlib, sys, pytest
code = pytest.main(["-q", "-p", "no:cacheprovider", "--durations=0", "-vv", sys.argv[1]])
print(pathlib.Path("/proc/self/status").read_text())
sys.exit(code)
"""


def _cap() -> None:
    # Unlike a cap on addresses, this one leaves out libraries and files that are only mapped.
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))


def main() -> int:
    listing = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--collect-only", _TESTS],
        capture_output=True,
        text=True,
        check=True,
    )
    missed = 0
    for test in (line for line in listing.stdout.splitlines() if line.startswith(_TESTS)):
        child = subprocess.run(
            [sys.executable, "-c", _CHILD, test], capture_output=True, text=True, preexec_fn=_cap
        )
        seconds = sum(map(float, re.findall(r"([\d.]+)s call", child.stdout)))
        peak = sum(map(int, re.findall(r"VmHWM:\s+(\d+)", child.stdout))) * 1024
        is_met = not child.returncode and seconds <= _MOST_SECONDS and peak <= _MOST_BYTES
        missed += not is_met
        name = test.partition("::test_")[2]
        print(
            f"{seconds:5.1f} s {peak / 1e9:5.2f} GB  {'met' if is_met else 'MISSED':6} {name}",
            flush=True,
        )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
