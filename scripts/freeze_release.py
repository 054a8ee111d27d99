"""Saves what the installed release offers and writes, for the tests to hold later releases to.

    python -m scripts.freeze_release tests/releases/X.Y

Run it once for each release, with that release's code, and commit the folder.
"""

import contextlib
import csv
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import input_gen as ig
from scripts.surface import surface

SPECS: dict[str, Any] = {
    "id": ig.FeatureSpec((), "int64"),
    "point": ig.FeatureSpec((2,), "float64"),
    "image": ig.FeatureSpec((2, 2, 1), "uint8", data_format="png"),
    "text": {"words": ig.FeatureSpec((None,), "string", default=[], pad_value="-")},
    "steps": ig.FeatureSpec((), "float32", is_sequence=True, max_shape=(3,), keep_shape=True),
}
EXAMPLES = [
    {
        "id": n,
        "point": [n / 7, 1 - n / 30],
        "image": np.full((2, 2, 1), n, np.uint8),
        "text": {"words": ["größe"] * (n % 3)},
        "steps": [n / 4] * (1 + n % 3),
    }
    for n in range(30)
]
CONFIG = """
import input_gen_models
train_eval.model = @MLPRegressor()
train_eval.train_input = @FilePatternInputGenerator()
train_eval.eval_input = @FilePatternInputGenerator()
FilePatternInputGenerator.file_patterns = 'records/train-*'
InputGenerator.batch_size = 4
InputGenerator.num_epochs = 2
MLPRegressor.hidden_units = (3,)
Model.feature_spec = {'point': @point/FeatureSpec()}
Model.label_spec = {'id': @id/FeatureSpec()}
Model.learning_rate = 0.1
point/FeatureSpec.shape = (2,)
point/FeatureSpec.dtype = 'float64'
id/FeatureSpec.shape = ()
id/FeatureSpec.dtype = 'int64'
"""
TABLE_CONFIG = """
include 'table.gin'
EVAL_DATA = 'table/holdout.csv'
LABEL = 'clicked'
InputGenerator.batch_size = 32
train/TableInputGenerator.num_epochs = 2
WideAndDeepClassifier.hidden_units = (4,)
Model.learning_rate = 0.05
TableInputGenerator.list_separator = '|'
TableInputGenerator.dtypes = {'item': 'float32', 'fee': 'string', 'seen': 'string'}
train_eval.best_metric = 'auc'
train_eval.eval_every_steps = 10
"""
TABLE_ROWS, TABLE_STEPS_A_DAY, TABLE_MID_RUN = 320, 20, 26
PRICES_CONFIG = """
include 'table.gin'
LABEL = 'price'
InputGenerator.batch_size = 32
TableModel.hidden_units = (4,)
train_eval.save_checkpoints_steps = 50
"""
JOIN_CONFIG = """
train/InputGenerator.transforms = [@Join()]
Join.key = 'item'
Join.table = @items/TableInputGenerator()
items/TableInputGenerator.file_patterns = 'join/items.parquet'
"""
TWO_EPOCHS = "--gin_param=train/TableInputGenerator.num_epochs=2"
FOLDER = "$FOLDER"
"""Stands for the release's folder, where a model folder has recorded a table's whole path."""
_COMMAND = (sys.executable, "-m", "input_gen_launcher")


def _command(*args: str) -> None:
    subprocess.run([*_COMMAND, *args], check=True)


@contextlib.contextmanager
def _gin_file(text: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".gin") as file:
        file.write(text)
        file.flush()
        yield f"--gin_file={file.name}"


def _freeze_records() -> None:
    ig.write_records(
        EXAMPLES, "records/train", specs=SPECS, examples_per_file=12, class_names={"id": ["a", "b"]}
    )
    ig.save_specs(SPECS, "specs.json")
    with _gin_file(CONFIG) as config:
        _command("train", config, "--model_dir=finished")
        _command("train", config, "--model_dir=mid_run", "--gin_param=train_eval.max_steps=6")
    _command("export", "--model_dir=finished", "--export_dir=export")
    _command("predict", "--model_dir=finished", "--output=predictions.jsonl")


def _write_table(path: str, seed: int) -> None:
    """Made-up clicks, with columns of the kinds whose inferred specs a release may change."""
    random = np.random.default_rng(seed)
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["user", "item", "price", "fee", "seen", "tags", "clicked"])
        for _ in range(TABLE_ROWS):
            user, item, price = random.integers(12), random.integers(9), random.gamma(2, 5)
            odds = (user % 3 - 1) * 2 + (item % 2) - price / 10 + random.normal()
            writer.writerow(
                [
                    f"u{user:03d}",
                    f"{item}.0",
                    f"{price:.2f}" if random.random() < 0.9 else "",
                    f"${random.integers(3)}.50",
                    f"2026-03-01 {random.integers(4):02d}:00:00",
                    "|".join(random.choice(["new", "größe", "sale"], random.integers(3))),
                    "yes" if odds > 0 else "no",
                ]
            )


def _freeze_table() -> None:
    """Two days in one folder. The other folder stops within the second."""
    os.mkdir("table")
    for seed, name in enumerate(("day1", "day2", "holdout")):
        _write_table(f"table/{name}.csv", seed)
    with _gin_file(TABLE_CONFIG) as config:
        for folder, steps in (("finished", None), ("mid_run", TABLE_MID_RUN)):
            for day in (1, 2):
                bindings = (f"DATA='table/day{day}.csv'", f"train_eval.max_steps={steps}")
                flags = (f"--gin_param={each}" for each in bindings)
                _command("train", config, f"--model_dir=table/{folder}", *flags)
    _command("export", "--model_dir=table/finished", "--export_dir=table/export")
    for which in ("latest", "best"):
        output = f"--output=table/{which}.jsonl"
        _command("predict", "--model_dir=table/finished", f"--checkpoint={which}", output)


def prices(seed: int) -> pa.Table:
    """Made-up sales, with columns of the kinds whose encoding a release may change."""
    random = np.random.default_rng(seed)
    item = random.integers(40, size=TABLE_ROWS)
    size = random.gamma(2, 5, TABLE_ROWS)
    nanoseconds = 1_770_000_000 * 10**9 + random.integers(10**15, size=TABLE_ROWS)
    return pa.table(
        {
            "item": item,
            "size": pa.array(size, mask=random.random(TABLE_ROWS) < 0.1),
            "clock": 1.7e9 + random.random(TABLE_ROWS) * 1000,
            "seen": pa.array(nanoseconds, pa.timestamp("ns")),
            "price": size * (1 + item % 3) + random.normal(size=TABLE_ROWS),
        }
    )


def _predict_and_export(folder: str, data: str) -> None:
    model_dir = f"--model_dir={folder}/finished"
    _command("predict", model_dir, data, f"--output={folder}/predictions.jsonl")
    _command("export", model_dir, f"--export_dir={folder}/export")


def _freeze_holdout() -> None:
    """A table model that holds rows out and stops by itself, and one that a signal has stopped."""
    os.mkdir("holdout")
    pq.write_table(prices(0), "holdout/day1.parquet")
    with _gin_file(PRICES_CONFIG + "DATA = 'holdout/day1.parquet'") as config:
        _command("train", config, "--model_dir=holdout/finished")
        with subprocess.Popen([*_COMMAND, "train", config, "--model_dir=holdout/mid_run"]) as run:
            while run.poll() is None and not os.path.exists("holdout/mid_run/model.ckpt-100.index"):
                time.sleep(0.001)
            run.send_signal(signal.SIGTERM)
    _predict_and_export("holdout", "holdout/day1.parquet")


def _freeze_delta() -> None:
    deltalake.write_deltalake("delta/sales", prices(1).drop_columns("seen"))
    deltalake.DeltaTable("delta/sales").delete("item = 0")
    with _gin_file(PRICES_CONFIG + "DATA = 'delta/sales'") as config:
        _command("train", config, "--model_dir=delta/finished", TWO_EPOCHS)
    _predict_and_export("delta", "delta/sales")


def _freeze_join() -> None:
    os.mkdir("join")
    pq.write_table(prices(2).drop_columns("seen"), "join/day1.parquet")
    item = np.arange(40)
    stock = pa.array(item * 7 % 5, mask=item % 4 == 0)
    items = {"item": item, "kind": [f"kind {x % 3}" for x in item], "stock": stock}
    pq.write_table(pa.table(items), "join/items.parquet")
    with _gin_file(PRICES_CONFIG + JOIN_CONFIG + "DATA = 'join/day1.parquet'") as config:
        _command("train", config, "--model_dir=join/finished", TWO_EPOCHS)
    _predict_and_export("join", "join/day1.parquet")


def _freeze() -> None:
    pathlib.Path("surface.json").write_text(json.dumps(surface()).replace("]], ", "]],\n") + "\n")
    _freeze_records()
    _freeze_table()
    _freeze_holdout()
    _freeze_delta()
    _freeze_join()
    tidy()


def tidy() -> None:
    """Removes what nothing reads again, and what names the machine."""
    for pattern in ("events.*", "graph.pbtxt", "*.meta", "*.lock"):
        for path in list(pathlib.Path().rglob(pattern)):
            path.unlink()
    for path in list(pathlib.Path().rglob("eval")):
        shutil.rmtree(path)
    for listing in list(pathlib.Path().rglob("checkpoint")):
        latest = listing.read_text().split('"')[1]
        for path in list(listing.parent.glob("model.ckpt-*")):
            if not path.name.startswith(f"{latest}."):
                path.unlink()
    for path in pathlib.Path().rglob("config_notes.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"import_folders": []}, indent=1))
    for path in pathlib.Path("delta/finished").glob("*.json"):
        path.write_text(path.read_text().replace(os.getcwd(), FOLDER))


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    _freeze()
