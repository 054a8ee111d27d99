"""The cost of many small files on a disk, and of reading from an object store."""

import dataclasses
import os
import pathlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf

import input_gen as ig
from benchmarks import baselines, s3_server, targets
from benchmarks.click_tables import click_files, click_specs
from benchmarks.data import LABEL, RAW, Data
from benchmarks.measure import alone, consumer

FILES_HEADER = ("10,000 files of ten records", "input-gen", "plain tf.data", "ratio")
STORE_HEADER = ("in S3", "first batch", "its requests", "bytes read", "rate", "with 30 ms added")

_FILES, _ROWS_IN_A_FILE, _BATCH_SIZE, _ROUNDS = 10_000, 10, 256, 3
_DELAY_SECONDS = 0.03


class _Epoch(NamedTuple):
    first_batch: float
    first_requests: int
    bytes_read: int
    rate: float


def on_a_disk(data: Data) -> Iterator[list[str]]:
    """The CPU time of a new process, from making the pipeline to the end of each epoch."""
    pattern = f"{_small_records(data)}/part-*"
    rounds = [[alone(_cpu_of_epochs, pattern, x) for x in (True, False)] for _ in range(_ROUNDS)]
    for title, (ours, plain) in zip(
        ("CPU for the first epoch, with opening", "CPU for the second"),
        np.transpose(rounds),
        strict=True,
    ):
        targets.at_most(1.5, np.median(ours / plain), title)
        yield [
            title,
            *(f"{np.median(each):.2f} s" for each in (ours, plain)),
            f"{np.median(ours / plain):.2f}",
        ]


def in_a_store(data: Data) -> Iterator[list[str]]:
    """One shuffled epoch in a new process, and one more with a delay at each request."""
    more = dataclasses.replace(data, copies=10)
    sets = {
        "10,000 record files": (_small_records(data), False),
        "10,000 Parquet files": (_small_tables(data), True),
        "100 record files": (_folder_of(more.records("raw")), False),
        "100 Parquet files": (_folder_of(click_files(more, "parquet")), True),
    }
    for title, (folder, is_table) in sets.items():
        with s3_server.serving() as server, mock.patch.dict(os.environ, server.environment):
            url, sizes = server.upload(folder, "data"), [x.stat().st_size for x in folder.iterdir()]
            near, far = (
                alone(_epoch_from_a_store, server, url, is_table, delay)
                for delay in (0, _DELAY_SECONDS)
            )
        if len(sizes) == _FILES:
            targets.at_most(5, near.first_batch, f"{title} in S3, seconds to the first batch")
            targets.at_most(200, near.first_requests, f"{title} in S3, requests until then")
        targets.at_most(1.1, near.bytes_read / sum(sizes), f"{title} in S3, bytes read")
        targets.at_least(0.8, far.rate / near.rate, f"{title} in S3, the rate with a delay")
        yield [
            f"{title} of {np.mean(sizes) / 1000:,.0f} kB",
            f"{near.first_batch:.1f} s",
            str(near.first_requests),
            f"{near.bytes_read / sum(sizes):.2f} times",
            f"{near.rate:,.0f}",
            f"{far.rate / near.rate:.0%}",
        ]


def _generator(place: str, is_table: bool, **options: Any) -> ig.InputGenerator:
    options |= {"label_spec": LABEL, "batch_size": _BATCH_SIZE}
    if is_table:
        return ig.TableInputGenerator(place, feature_spec=click_specs(int_ids=False), **options)
    return ig.FilePatternInputGenerator(
        place, feature_spec={"image": RAW}, preprocess_fn=baselines.scale, **options
    )


def _cpu_of_epochs(pattern: str, is_ours: bool) -> list[float]:
    tf.constant(0)  # Starts TensorFlow's runtime.
    times = [time.process_time()]
    if is_ours:
        consume = consumer(_generator(pattern, False).create_dataset("train"))
    else:
        consume = consumer(baselines.raw(pattern, _BATCH_SIZE))
    for _ in range(2):
        consume(_FILES * _ROWS_IN_A_FILE // _BATCH_SIZE)
        times.append(time.process_time())
    return list(np.diff(times))


def _epoch_from_a_store(server: s3_server.Server, url: str, is_table: bool, delay: float) -> _Epoch:
    tf.constant(0)
    server.behave(delay=delay)
    server.take_counts()
    begun = time.perf_counter()
    batches = iter(_generator(url, is_table, num_epochs=1).create_dataset("train"))
    next(batches)
    first, counts = time.perf_counter(), server.take_counts()
    examples = sum(len(labels["label"]) for _, labels in batches)
    rate, read = examples / (time.perf_counter() - first), server.take_counts()["bytes"]
    return _Epoch(first - begun, counts["requests"], counts["bytes"] + read, rate)


def _small_records(data: Data) -> pathlib.Path:
    def write(folder: pathlib.Path) -> None:
        records = tf.data.TFRecordDataset(tf.io.gfile.glob(data.records("raw"))).repeat()
        for number, own in enumerate(records.batch(_ROWS_IN_A_FILE).take(_FILES)):
            with tf.io.TFRecordWriter(str(folder / f"part-{number}")) as writer:
                for record in own.numpy():
                    writer.write(record)

    return data.built("small_records", write)


def _small_tables(data: Data) -> pathlib.Path:
    def write(folder: pathlib.Path) -> None:
        table = pq.read_table(pathlib.Path(click_files(data, "parquet")).parent)
        for number in range(_FILES):
            rows = table.slice(number * _ROWS_IN_A_FILE, _ROWS_IN_A_FILE)
            pq.write_table(rows, folder / f"part-{number}.parquet")

    return data.built("small_tables", write)


def _folder_of(pattern: str) -> pathlib.Path:
    return pathlib.Path(pattern).parent
