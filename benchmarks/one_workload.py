"""Measures one workload in a process of its own, so that no other's threads or memory count."""

import json
import os
import pathlib
import resource
import sys
import time
from typing import Any

from benchmarks.data import Data
from benchmarks.measure import consumer
from benchmarks.race import race
from benchmarks.workloads import Workload, workloads

_SECONDS = 2


def peak_megabytes() -> float:
    """Linux's high-water mark. Unlike `ru_maxrss`, it does not start at the parent's."""
    status = pathlib.Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e3


def footprint(workload: Workload) -> dict[str, float]:
    generator = workload.ours()
    start = time.perf_counter()
    consume = consumer(generator.create_dataset("train"))
    consume(1)
    first_batch = time.perf_counter() - start
    while time.perf_counter() - start < first_batch + _SECONDS:
        consume(10)
    return {"first_batch": first_batch, "peak_mb": peak_megabytes()}


if __name__ == "__main__":
    name, folder, idx_dir, copies, rounds, seconds = sys.argv[1:]
    data = Data(pathlib.Path(folder), idx_dir, int(copies))
    workload = workloads(data)[name]
    if name == "generator":
        len(data.arrays)  # Loaded before the clock starts.
    found: dict[str, Any] = {} if workload.trains else footprint(workload)
    if int(rounds):
        found["rates"] = race(workload, int(rounds), float(seconds))
    print(json.dumps(found), flush=True)
    os._exit(0)  # A baseline's `from_generator` that is still running can hang a normal exit.
