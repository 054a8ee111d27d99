"""Prints one workload's time to the first batch and its peak memory, from a process of its own."""

import json
import pathlib
import resource
import sys
import time

from benchmarks.data import Data
from benchmarks.measure import consumer
from benchmarks.workloads import workloads

_SECONDS = 2


def peak_megabytes() -> float:
    """Linux's high-water mark. Unlike `ru_maxrss`, it does not start at the parent's."""
    status = pathlib.Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1e3


if __name__ == "__main__":
    name, folder, idx_dir, copies = sys.argv[1:]
    data = Data(pathlib.Path(folder), idx_dir, int(copies))
    if name in ("generator", "arrays"):
        len(data.arrays)  # Loaded before the clock starts.
    generator = workloads(data)[name].ours()
    start = time.perf_counter()
    consume = consumer(generator.create_dataset("train"))
    consume(1)
    first_batch = time.perf_counter() - start
    while time.perf_counter() - start < first_batch + _SECONDS:
        consume(10)
    print(json.dumps({"first_batch": first_batch, "peak_mb": peak_megabytes()}))
