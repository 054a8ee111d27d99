"""Python holds the GIL, so the lines that it runs for a batch bound an input on many cores.

No machine's noise moves that count.
"""

import json
import os

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from tests.helpers import example, run_python, write

pytestmark = pytest.mark.slow

ROWS, FILES, MOST_LINES = 25_000, 64, 500
COUNTING = """if 1:
    import itertools, json, os, sys, threading

    lines = itertools.count()

    def count(frame, event, _):
        if event == "line":
            next(lines)
        return count

    threading.settrace(count)
    import input_gen as ig

    for kind, pattern, specs, mode, options, (before, steps) in json.load(open(sys.argv[1])):
        specs = {key: ig.FeatureSpec(*spec[:2], **spec[2]) for key, spec in specs.items()}
        with ig.create(kind, pattern, feature_spec=specs, **options).batches(mode) as batches:
            for _ in range(before):
                next(batches)
            sys.settrace(count)
            first = next(lines)
            for _ in range(steps):
                next(batches)
            sys.settrace(None)
            print((next(lines) - first) // steps, flush=True)
"""


def lines_in_a_batch(tmp_path, runs):
    (tmp_path / "runs.json").write_text(json.dumps(list(runs.values())))
    counts = run_python(COUNTING, tmp_path / "runs.json").stdout.split()
    return dict(zip(runs, map(int, counts), strict=True))


def linked(path, count):
    for number in range(1, count):
        os.link(path, f"{path}-{number}")
    return f"{path}*"


def test_a_batch_of_8192_takes_at_most_500_lines(tmp_path):
    random = np.random.default_rng(0)
    some = {f"count{n}": random.geometric(0.01, 500) for n in range(14)}
    some |= {f"id{n}": [f"{x:08x}" for x in random.zipf(1.2, 500) % 2**32] for n in range(26)}
    table = pa.table({k: pa.array(x, mask=random.random(500) < 0.1) for k, x in some.items()})
    clicks = [
        example(**{k: x.encode() if k[0] == "i" else x for k, x in row.items() if x is not None})
        for row in table.to_pylist()
    ]
    table = table.take(np.arange(ROWS) % 500)
    pq.write_table(table, tmp_path / "parquet")
    pa.csv.write_csv(table, tmp_path / "csv", pa.csv.WriteOptions(quoting_style="none"))
    lists = [random.integers(1, 32_000, size) for size in random.integers(1, 170, 500)]
    pq.write_table(pa.table({"x": lists * (ROWS // 500)}), tmp_path / "table_of_lists")
    write(tmp_path / "records", clicks * (ROWS // 500))
    write(tmp_path / "gzip", clicks * (ROWS // 500), "GZIP")
    write(tmp_path / "raw", [example(image=bytes(784), label=1)] * ROWS)
    write(tmp_path / "lists", [example(x=each) for each in lists] * (ROWS // 500))

    of_clicks = {k: [(), "int64", {"default": 0}] for k in some if k[0] == "c"}
    of_clicks |= {k: [(), "string", {"default": ""}] for k in some if k[0] == "i"}
    of_raw = {"image": [(28, 28, 1), "uint8", {"data_format": "raw"}], "label": [(), "int64", {}]}
    of_lists = {"x": [(None,), "int64", {}]}
    workloads = dict.fromkeys(["records", "gzip", "parquet", "csv"], of_clicks)
    workloads |= {"raw": of_raw, "lists": of_lists, "table_of_lists": of_lists}
    runs = {}
    for name, specs in workloads.items():
        kind = "table" if name in ("parquet", "csv", "table_of_lists") else "file_pattern"
        pattern, options = linked(tmp_path / name, FILES), {"batch_size": 8192}
        runs[name, "train"] = kind, pattern, specs, "train", options, (20, FILES * ROWS // 8192)
        runs[name, "eval"] = kind, pattern, specs, "eval", options, (20, 120)
    found = lines_in_a_batch(tmp_path, runs)
    assert max(found.values()) <= MOST_LINES, found


def test_no_line_runs_for_each_of_a_thousand_columns(tmp_path):
    """Each file is a task of one batch. A line for each column would add 990 to that batch."""
    kinds = [
        ([1, None], [(), "int32", {"default": 7, "keep_null": True}]),
        ([0.5, 1.5], [(), "float32", {}]),
        (["a", None], [(), "string", {"default": "none"}]),
        ([None, 3], [(None,), "int64", {"layout": "sparse"}]),
        ([[1, 2], []], [(None,), "int64", {}]),
    ]
    runs = {}
    for width in (10, 1000):
        folder = tmp_path / str(width)
        folder.mkdir()
        columns = {f"c{n}": kinds[n % len(kinds)] for n in range(width)}
        table = pa.table({key: values * 32 for key, (values, _) in columns.items()})
        specs = {key: spec for key, (_, spec) in columns.items()}
        flat = {key: spec for key, spec in specs.items() if spec != kinds[-1][1]}
        pq.write_table(table, folder / "parquet")
        pa.orc.write_table(table, folder / "orc")
        with pa.ipc.new_file(folder / "arrow", table.schema) as writer:
            writer.write(table)
        pa.csv.write_csv(table.select(list(flat)), folder / "csv")
        (folder / "jsonl").write_text("".join(json.dumps(x) + "\n" for x in table.to_pylist()))
        rows = [
            {k: x.encode() if x == "a" else x for k, x in row.items() if x is not None}
            for row in table.slice(0, 1).to_pylist()
        ]
        write(folder / "records", [example(**rows[0])] * 64)
        patterns = {x.name: linked(x, 4) for x in list(folder.iterdir())}
        deltalake.write_deltalake(
            folder / "delta",
            pa.concat_tables([table] * 4),
            writer_properties=deltalake.WriterProperties(max_row_group_size=64),
        )
        for name, pattern in (patterns | {"delta": str(folder / "delta")}).items():
            kind, own = (
                "file_pattern" if name == "records" else "table",
                flat if name == "csv" else specs,
            )
            for shuffle in (True, False):
                options = {"batch_size": 64, "shuffle": shuffle, "shuffle_buffer_size": 128}
                runs[name, shuffle, width] = kind, pattern, own, "train", options, (16, 48)
    found = lines_in_a_batch(tmp_path, runs)
    added = {run[:2]: found[run] - found[(*run[:2], 10)] for run in runs if run[2] == 1000}
    assert max(added.values()) < 495, added
