"""Runs the benchmarks, and prints the tables of docs/performance.md."""

import pathlib
from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf
from absl import app, flags

from benchmarks import (
    estimators,
    interfaces,
    lakehouse,
    large_hosts,
    many_files,
    python_code,
    recommenders,
    release,
    report,
    table_memory,
    table_model,
    targets,
    token_lists,
)
from benchmarks.data import Data
from benchmarks.guarantees import measure_guarantees
from benchmarks.race import race
from benchmarks.workloads import workloads
from input_gen.engine.machine import cores

IDX_DIR = flags.DEFINE_string(
    "idx_dir", "/usr/share/datasets/fashion-mnist", "Fashion-MNIST's IDX files."
)
FOLDER = flags.DEFINE_string("folder", "build/benchmark", "Where the data is built.")
ONLY = flags.DEFINE_list("only", None, "Workloads to run; by default all.")
PARTS = flags.DEFINE_list(
    "parts",
    "speed,memory,footprint,fill,files,store,table_memory,guarantees,lakehouse,python,"
    "estimator,recommenders,quality,model_cost",
    "Which tables to make. Two more, release and interfaces, compare with the last release.",
)
ROUNDS = flags.DEFINE_integer("rounds", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 0.6, "For how long.")
CHART = flags.DEFINE_string("chart", None, "A PNG to draw the chart in.")

_WITH_FOOTPRINT = ("clicks", "gzip", "raw", "png", "cache", "jpeg", "arrays")


def main(_: list[str]) -> None:
    data = Data(pathlib.Path(FOLDER.value), IDX_DIR.value)
    caption = f"TensorFlow {tf.__version__}, {cores()} cores"
    print(caption, end="\n\n")
    chosen = {name: x for name, x in workloads(data).items() if name in (ONLY.value or [name])}
    found, parts = {}, PARTS.value
    if "speed" in parts:
        print(report.table(report.SPEED_HEADER, []))
        for name, workload in chosen.items():
            found[name] = race(
                data,
                name,
                rounds=ROUNDS.value,
                seconds=SECONDS.value,
                with_more_data="footprint" in parts and name in _WITH_FOOTPRINT,
                with_release="release" in parts,
            )
            print(report.lines(report.speed_rows(workload, found[name].rates)), flush=True)
            report.check_targets(workload, found[name].rates)
    if found and "release" in parts:
        print("", report.beside_the_release(each.rates for each in found.values()), sep="\n")
    if found and CHART.value:
        report.draw([(chosen[k], each.rates) for k, each in found.items()], CHART.value, caption)
    footprints = (report.footprint_row(chosen[k], found[k]) for k in _WITH_FOOTPRINT if k in found)
    tables: dict[str, tuple[Sequence[str], Callable[[], Iterable[Sequence[str]]]]] = {
        "release": (
            release.HEADER,
            lambda: release.rows(data, chosen, ROUNDS.value, SECONDS.value),
        ),
        "interfaces": (
            interfaces.HEADER,
            lambda: interfaces.rows(data, ONLY.value, min(ROUNDS.value, 3), SECONDS.value),
        ),
        "estimator": (estimators.HEADER, lambda: estimators.rows(data, 4 * SECONDS.value)),
        "recommenders": (("measure", "result"), lambda: recommenders.rows(ROUNDS.value)),
        "memory": (large_hosts.MEMORY_HEADER, lambda: large_hosts.memory_rows(data)),
        "footprint": (report.FOOTPRINT_HEADER, lambda: footprints),
        "fill": (token_lists.FILL_HEADER, lambda: token_lists.fill_rows(data)),
        "files": (many_files.FILES_HEADER, lambda: many_files.on_a_disk(data)),
        "store": (many_files.STORE_HEADER, lambda: many_files.in_a_store(data)),
        "table_memory": (table_memory.HEADER, lambda: table_memory.measure_table_memory(data)),
        "lakehouse": (
            lakehouse.HEADER,
            lambda: lakehouse.rows(data, ROUNDS.value, 3 * SECONDS.value),
        ),
        "python": (
            python_code.HEADER,
            lambda: python_code.rows(data, ROUNDS.value, 4 * SECONDS.value),
        ),
        "quality": (table_model.QUALITY_HEADER, table_model.quality_rows),
        "model_cost": (table_model.COST_HEADER, lambda: table_model.cost_rows(data)),
        "guarantees": (
            ("measure", "result"),
            lambda: measure_guarantees(data, ROUNDS.value, SECONDS.value),
        ),
    }
    for part, (header, measure) in tables.items():
        if part in parts:
            print("", report.table(header, []), sep="\n")
            for row in measure():
                print(report.lines([row]), flush=True)
    print("", "Short of their targets:", *targets.shortfalls or ["none"], sep="\n")


if __name__ == "__main__":
    app.run(main)
