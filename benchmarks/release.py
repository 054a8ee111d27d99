"""Records and tables beside the last release: at a small and a large batch, and their footprint."""

import contextlib
from collections.abc import Iterator, Mapping

from benchmarks import targets
from benchmarks.contender import Contender
from benchmarks.data import Data
from benchmarks.race import OURS, RELEASE
from benchmarks.report import ratio
from benchmarks.workloads import Workload

HEADER = ("workload", "batch", f"rate over {RELEASE}", "first batch", "its", "peak memory", "its")
_RECORDS = ("clicks", "gzip", "sparse", "taxi", "raw", "uneven", "shapes", "tokens")
_TABLES = ("csv", "parquet", "parquet_ints", "csv_eval", "parquet_eval")


def rows(
    data: Data, chosen: Mapping[str, Workload], rounds: int, seconds: float
) -> Iterator[list[str]]:
    for name in filter(chosen.__contains__, _RECORDS + _TABLES):
        chosen[name].ours()  # It builds the files.
        for size in (32, 1024):
            yield _row(data, name, chosen[name].title, size, rounds, seconds)


def _row(data: Data, name: str, title: str, size: int, rounds: int, seconds: float) -> list[str]:
    with contextlib.ExitStack() as stack:
        both = {}
        for label in (OURS, RELEASE):
            contender = Contender(data, name, is_release=label == RELEASE, batch_size=size)
            both[label] = stack.enter_context(contextlib.closing(contender))
        rates: dict[str, list[float]] = {label: [] for label in both}
        for _ in range(rounds):
            for label, contender in both.items():
                rates[label].append(contender.examples_per_second(seconds))
    ours, theirs = both[OURS].start, both[RELEASE].start
    what = f"{title} in batches of {size}, over {RELEASE}"
    targets.at_least(0.9, ratio(rates, RELEASE), f"The rate of {what}")
    targets.at_most(1, ours["peak_mb"] / theirs["peak_mb"], f"The memory of {what}")
    return [
        title,
        f"{size:,}",
        f"{ratio(rates, RELEASE):.2f}",
        *(f"{each['first_batch']:.2f} s" for each in (ours, theirs)),
        *(f"{each['peak_mb']:,.0f} MB" for each in (ours, theirs)),
    ]
