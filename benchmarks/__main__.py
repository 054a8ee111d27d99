"""Runs the benchmarks, and prints the tables of docs/performance.md."""

import json
import pathlib
import subprocess
import sys
from typing import Any

import tensorflow as tf
from absl import app, flags, logging

import input_gen as ig
from benchmarks import report
from benchmarks.data import Data
from benchmarks.guarantees import measure_guarantees
from benchmarks.race import race
from benchmarks.workloads import workloads
from input_gen.records.graphs import cores

IDX_DIR = flags.DEFINE_string(
    "idx_dir", "/usr/share/datasets/fashion-mnist", "Fashion-MNIST's IDX files."
)
FOLDER = flags.DEFINE_string("folder", "build/benchmark", "Where the data is built.")
ONLY = flags.DEFINE_list("only", None, "Workloads to run; by default all.")
PARTS = flags.DEFINE_list("parts", "speed,footprint,guarantees", "Which tables to make.")
ROUNDS = flags.DEFINE_integer("rounds", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 0.75, "For how long.")
CHART = flags.DEFINE_string("chart", None, "A PNG to draw the chart in.")


def footprint(name: str, copies: int) -> Any:
    workloads(Data(pathlib.Path(FOLDER.value), IDX_DIR.value, copies))[
        name
    ].ours()  # Builds its data.
    command = [
        sys.executable,
        "-m",
        "benchmarks.footprint",
        name,
        FOLDER.value,
        IDX_DIR.value,
        str(copies),
    ]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def main(_: list[str]) -> None:
    ig.load_estimator()
    tf.get_logger().setLevel("ERROR")
    logging.set_verbosity(logging.ERROR)
    data = Data(pathlib.Path(FOLDER.value), IDX_DIR.value)
    caption = f"TensorFlow {tf.__version__}, {cores()} cores"
    print(caption, end="\n\n")
    chosen = {name: x for name, x in workloads(data).items() if name in (ONLY.value or [name])}
    if "speed" in PARTS.value:
        print(
            report.table(
                ["workload", "input-gen", "against", "its rate", "ratio", "must reach", "aim"], []
            )
        )
        rates = {}
        for name, workload in chosen.items():
            rates[name] = race(workload, ROUNDS.value, SECONDS.value)
            print(
                *(f"| {' | '.join(row)} |" for row in report.speed_rows(workload, rates[name])),
                sep="\n",
                flush=True,
            )
        if CHART.value:
            report.draw(
                [(chosen[name], each) for name, each in rates.items()], CHART.value, caption
            )
        if "footprint" in PARTS.value:
            header = [
                "workload",
                "rate",
                "first batch",
                "with 10x the data",
                "peak memory",
                "with 10x the data",
            ]
            rows = [
                report.footprint_row(x, rates[name], footprint(name, 1), footprint(name, 10))
                for name, x in chosen.items()
                if not x.trains
            ]
            print("", report.table(header, rows), sep="\n", flush=True)
    if "guarantees" in PARTS.value:
        print(
            "",
            report.table(
                ["measure", "result", "target"],
                measure_guarantees(data, ROUNDS.value, SECONDS.value),
            ),
            sep="\n",
        )


if __name__ == "__main__":
    app.run(main)
