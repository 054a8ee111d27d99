"""The peak memory of a whole shuffled epoch, on a table and on one ten times as large."""

import pathlib
from collections.abc import Iterator

import input_gen as ig
from benchmarks import targets
from benchmarks.click_tables import click_specs, large_table
from benchmarks.contender import peak_megabytes
from benchmarks.data import LABEL, Data
from benchmarks.measure import alone

HEADER = ("table", "input", "peak memory", "input", "peak memory", "growth")

_SIZES, _MOST_GROWTH = (200 * 10**6, 2000 * 10**6), 0.15
_BUILDS = {
    "csv": ("many files", "one file"),
    "parquet": ("many files", "one file", "one row group"),
}


def measure_table_memory(data: Data) -> Iterator[list[str]]:
    for kind, builds in _BUILDS.items():
        for build in builds:
            row, peaks = [f"{kind}, {build}"], []
            for size in _SIZES:
                folder = large_table(data, kind, size, build)
                peaks.append(alone(_peak_of_an_epoch, folder))
                stored = sum(path.stat().st_size for path in folder.iterdir())
                row += [f"{stored / 1e6:,.0f} MB", f"{peaks[-1]:,.0f} MB"]
            growth = peaks[1] / peaks[0] - 1
            targets.at_most(_MOST_GROWTH, growth, f"The growth in memory for {row[0]}")
            yield [*row, f"{growth:+.0%}"]


def _peak_of_an_epoch(folder: pathlib.Path) -> float:
    table = ig.TableInputGenerator(
        folder,
        feature_spec=click_specs(int_ids=False),
        label_spec=LABEL,
        batch_size=1024,
        num_epochs=1,
    )
    table.create_dataset("train").reduce(0, lambda count, _: count + 1)
    return peak_megabytes()
