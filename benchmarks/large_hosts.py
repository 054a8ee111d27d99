"""The memory that the input takes on a host with many cores, and the start of a wide table."""

import dataclasses
import os
import pathlib
import time
from collections.abc import Iterator
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

import input_gen as ig
from benchmarks import targets
from benchmarks.contender import peak_megabytes
from benchmarks.data import Data
from benchmarks.measure import alone, batches_per_second, consumer, seconds_to_first_batch
from benchmarks.workloads import workloads

MEMORY_HEADER = ("workload", "peak memory on 2 cores", "with 96 pretended")
_BATCH_SIZES = {"parquet": 8192, "clicks": 8192, "jpeg": 256}
_COLUMNS, _MOST_MORE_MEGABYTES = 1000, 5000


def memory_rows(data: Data) -> Iterator[list[str]]:
    data = dataclasses.replace(data, copies=10)
    for name in _BATCH_SIZES:
        workload = workloads(data)[name]
        workload.ours()  # It builds the files.
        few, many = (alone(_peak_memory, data, name, cores) for cores in (2, 96))
        targets.at_most(_MOST_MORE_MEGABYTES, many - few, f"{workload.title}, MB more on 96 cores")
        yield [workload.title, f"{few:,.0f} MB", f"{many:,.0f} MB"]


def first_batch_of_many_columns(data: Data) -> float:
    def write(folder: pathlib.Path) -> None:
        numbers = np.random.default_rng(0).integers(0, 100, (_COLUMNS, 5000))
        kinds = (np.int64, np.float32, np.int64, str)
        columns = {f"c{n}": each.astype(kinds[n % 4]) for n, each in enumerate(numbers)}
        pq.write_table(pa.table(columns), folder / "part.parquet")

    seconds = float(alone(_first_batch, data.built("many_columns", write)))
    targets.at_most(5, seconds, f"Seconds to the first batch of {_COLUMNS:,} columns")
    return seconds


def _first_batch(folder: pathlib.Path) -> float:
    tf.constant(0)  # Starts TensorFlow's runtime.
    table = ig.TableInputGenerator(folder, label_keys="c0", batch_size=256)
    return seconds_to_first_batch(lambda: table.create_dataset("train"))


def _peak_memory(data: Data, name: str, cores: int) -> float:
    """A slow consumer lets every buffer fill."""
    generator = workloads(data)[name].ours()
    generator.batch_size = _BATCH_SIZES[name]
    with mock.patch.object(os, "sched_getaffinity", lambda _: range(cores)):
        consume = consumer(generator.create_dataset("train"))
        consume(1)
        _wait_until_idle()
        batches_per_second(consume, 2)
    return peak_megabytes()


def _wait_until_idle() -> None:
    before = -1.0
    while (now := time.process_time()) - before > 0.05:
        before = now
        time.sleep(0.5)
