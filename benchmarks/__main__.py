"""Runs the benchmarks, and prints the tables of docs/performance.md."""

import pathlib

import tensorflow as tf
from absl import app, flags

from benchmarks import report, table_memory, token_lists
from benchmarks.data import Data
from benchmarks.guarantees import measure_guarantees
from benchmarks.race import race
from benchmarks.workloads import workloads
from input_gen.base.machine import cores

IDX_DIR = flags.DEFINE_string(
    "idx_dir", "/usr/share/datasets/fashion-mnist", "Fashion-MNIST's IDX files."
)
FOLDER = flags.DEFINE_string("folder", "build/benchmark", "Where the data is built.")
ONLY = flags.DEFINE_list("only", None, "Workloads to run; by default all.")
PARTS = flags.DEFINE_list(
    "parts", "speed,footprint,fill,table_memory,guarantees", "Which tables to make."
)
ROUNDS = flags.DEFINE_integer("rounds", 7, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 0.6, "For how long.")
RELEASE = flags.DEFINE_bool("release", False, "Whether release 0.1 runs too.")
CHART = flags.DEFINE_string("chart", None, "A PNG to draw the chart in.")


def main(_: list[str]) -> None:
    data = Data(pathlib.Path(FOLDER.value), IDX_DIR.value)
    caption = f"TensorFlow {tf.__version__}, {cores()} cores"
    print(caption, end="\n\n")
    chosen = {name: x for name, x in workloads(data).items() if name in (ONLY.value or [name])}
    found, with_more_data = {}, "footprint" in PARTS.value
    if "speed" in PARTS.value:
        print(report.table(report.SPEED_HEADER, []))
        for name, workload in chosen.items():
            found[name] = race(
                data,
                name,
                rounds=ROUNDS.value,
                seconds=SECONDS.value,
                with_more_data=with_more_data,
                with_release=RELEASE.value,
            )
            print(report.lines(report.speed_rows(workload, found[name].rates)), flush=True)
    if found and CHART.value:
        report.draw([(chosen[k], each.rates) for k, each in found.items()], CHART.value, caption)
    if found and with_more_data:
        rows = [report.footprint_row(x, found[name]) for name, x in chosen.items() if not x.trains]
        print("", report.table(report.FOOTPRINT_HEADER, rows), sep="\n", flush=True)
    if "fill" in PARTS.value:
        print("", report.table(token_lists.FILL_HEADER, token_lists.fill_rows(data)), sep="\n")
    if "table_memory" in PARTS.value:
        print("", report.table(table_memory.HEADER, []), sep="\n")
        for row in table_memory.measure_table_memory(data):
            print(report.lines([row]), flush=True)
    if "guarantees" in PARTS.value:
        bounds = measure_guarantees(data, ROUNDS.value, SECONDS.value)
        print("", report.table(["measure", "result", "target"], bounds), sep="\n")


if __name__ == "__main__":
    app.run(main)
