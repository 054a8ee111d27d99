"""What a Delta table and a `Join` cost, beside the click logs as plain Parquet."""

import pathlib
import statistics
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import input_gen as ig
from benchmarks import targets
from benchmarks.click_tables import click_files
from benchmarks.data import Data
from benchmarks.measure import batches_per_second, consumer

HEADER = ("shuffled click logs", "rate", "plain Parquet's", "ratio")

_ITEMS, _BATCH = 1_000_000, 1024


def rows(data: Data, rounds: int, seconds: float) -> Iterator[list[str]]:
    import deltalake

    def write(folder: pathlib.Path) -> None:
        random = np.random.default_rng(0)
        for path in sorted(pathlib.Path(click_files(data, "parquet")).parent.iterdir()):
            table = pq.read_table(path)
            keys = [f"item{each}" for each in random.integers(_ITEMS, size=len(table))]
            deltalake.write_deltalake(
                folder / "delta", table.append_column("item", [keys]), mode="append"
            )
        (folder / "plain").mkdir()
        for path in (folder / "delta").glob("*.parquet"):
            (folder / "plain" / path.name).hardlink_to(path)
        items = {
            "item": [f"item{each}" for each in random.permutation(_ITEMS)],
            "brand": [f"brand{each}" for each in random.integers(5000, size=_ITEMS)],
            "category": random.integers(100, size=_ITEMS),
            "price": random.random(_ITEMS),
        }
        pq.write_table(pa.table(items), folder / "items.parquet")

    folder = data.built("lakehouse", write)
    join = ig.Join(ig.TableInputGenerator(folder / "items.parquet"), "item")
    for title, name, steps, target in (
        ("as a Delta table", "delta", [], 0.9),
        ("joined with three columns of a million items", "plain", [join], 0.7),
    ):
        own, plain = (
            ig.TableInputGenerator(folder / each, transforms=x, batch_size=_BATCH)
            for each, x in ((name, steps), ("plain", []))
        )
        streams = [consumer(each.create_dataset("train")) for each in (own, plain)]
        found = [[_BATCH * batches_per_second(x, seconds) for x in streams] for _ in range(rounds)]
        ratio = statistics.median(one / other for one, other in found)
        targets.at_least(target, ratio, f"Click logs {title}")
        yield [title, *(f"{x:,.0f}" for x in np.median(found, axis=0).round(-3)), f"{ratio:.2f}"]
