"""What large tables cost: a step of `IdEmbedding`, and the loading of an export with a `Join`."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
import tensorflow as tf

import input_gen as ig
import input_gen_models
from benchmarks import targets
from benchmarks.contender import peak_megabytes
from benchmarks.measure import alone

_BATCH_SIZE = 1024
_STEPS = 300
_WIDTH = 16
_SIDE_ROWS = 1_000_000


class _OnOneFeature(ig.Model):
    def __init__(self, max_ids: int | None = None) -> None:
        super().__init__()
        self._max_ids = max_ids

    def network(self) -> Any:
        layers = tf.keras.layers
        first = layers.Lambda(lambda x: x["vector"] + x["other_vector"])
        if self._max_ids:
            first = input_gen_models.IdEmbedding(_WIDTH, self._max_ids)
        return tf.keras.Sequential([first, layers.Dense(32, "relu"), layers.Dense(1)])

    def loss(self, outputs: Any, labels: Any) -> tf.Tensor:
        return tf.square(outputs[:, 0] - labels)


def rows(rounds: int) -> Iterator[list[str]]:
    sizes = (10_000, 10_000_000)
    found = [[alone(_seconds_for_a_step, ids) for ids in sizes] for _ in range(min(rounds, 3))]
    for ids, seconds in zip(sizes, np.median(found, axis=0), strict=True):
        yield [f"a step of IdEmbedding with {ids:,} ids", f"{1000 * seconds:.2f} ms"]
    ratio = statistics.median(small / large for small, large in found)
    targets.at_least(0.5, ratio, "IdEmbedding's rate with many ids, over that with few")

    with tempfile.TemporaryDirectory() as folder:
        size = alone(_export_a_join, f"{folder}/large", _SIDE_ROWS)
        alone(_export_a_join, f"{folder}/small", 10)
        memory, seconds = alone(_cost_of_loading, folder)
    yield ["a side table that is joined twice", f"{size / 1e6:.0f} MB"]
    yield ["peak memory to load and ask its export", f"{memory / 1e6:.0f} MB"]
    yield ["CPU time for that", f"{seconds:.2f} s"]
    targets.at_least(1 / 3, size / memory, "a side table's size, over its export's memory")


def _seconds_for_a_step(ids: int) -> float:
    """With Adam for the other weights. The batches draw from all ids."""
    times = []

    class Clock(tf.compat.v1.train.SessionRunHook):
        def after_run(self, *_: Any) -> None:
            times.append(time.perf_counter())

    random = np.random.default_rng(0)
    count = _STEPS * _BATCH_SIZE
    columns = {"id": random.integers(ids, size=count)}, random.random(count, np.float32)
    data = ig.ArrayInputGenerator(*columns, batch_size=_BATCH_SIZE, num_epochs=1)
    with tempfile.TemporaryDirectory() as folder:
        ig.train_eval(_OnOneFeature(ids), data, model_dir=folder, hooks=[Clock()])
    return float(np.median(np.diff(times)))


def _export_a_join(folder: str, count: int) -> int:
    """Gives the table's bytes."""
    random = np.random.default_rng(0)
    table: dict[str, np.ndarray] = {"item": random.permutation(count)}
    table["vector"] = random.random((count, 8), np.float32)
    items = ig.ArrayInputGenerator(table)
    joins = [ig.Join(items, "item"), ig.Join(items, "other", table_key="item", prefix="other_")]
    data = ig.ArrayInputGenerator(
        {"item": [1, 2], "other": [3, 4]}, np.ones(2, np.float32), transforms=joins
    )
    ig.train_eval(_OnOneFeature(), data, model_dir=folder, max_steps=1)
    ig.export(_OnOneFeature(), data, model_dir=folder, export_dir=f"{folder}/export")
    return sum(column.nbytes for column in table.values())


def _cost_of_loading(folder: str) -> tuple[int, float]:
    """The small export goes first, so that TensorFlow's own start is not counted."""

    def load_and_ask(name: str) -> None:
        exported = tf.saved_model.load(f"{folder}/{name}/export")
        exported.signatures["tensors"](**dict.fromkeys(("item", "other"), tf.ones([1], tf.int64)))

    load_and_ask("small")
    before = psutil.Process().memory_info().rss
    begun = time.process_time()
    load_and_ask("large")
    seconds = time.process_time() - begun
    return round(1e3 * peak_megabytes()) * 1024 - before, seconds
