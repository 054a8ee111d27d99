"""`table.gin` beside scikit-learn's models, and what it costs as tables grow wider."""

import os
import pathlib
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gin
import numpy as np
import pandas as pd
from sklearn import compose, ensemble, impute, linear_model, metrics, preprocessing
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import input_gen as ig
import input_gen_models.configs
from benchmarks import targets
from benchmarks.click_tables import click_files
from benchmarks.contender import peak_megabytes_in
from benchmarks.data import Data
from benchmarks.measure import alone
from benchmarks.tables_to_learn import Table, tables

QUALITY_HEADER = ("table", "rows", "measure", "`table.gin`", "boosted trees", "linear", "seconds")
COST_HEADER = ("measure", "result")

_MOST_CATEGORIES, _ROWS_OF_A_WIDE_TABLE = 255, 10_000
_COMMAND_AND_STATUS = """if 1:
    import atexit, sys, input_gen_launcher
    atexit.register(lambda: print(open("/proc/self/status").read()))
    sys.exit(input_gen_launcher.main())
"""
_TIMED_STEPS = """
import json, sys, time, gin, tensorflow as tf, input_gen as ig, input_gen_models.configs as presets

class Clock(tf.compat.v1.train.SessionRunHook):
    times = []
    def after_run(self, context, values):
        self.times.append(time.perf_counter())
        if len(self.times) > 100 and self.times[-1] - self.times[100] > 15:
            context.request_stop()

gin.parse_config_file(presets.__path__[0] + "/table.gin")
gin.parse_config([f"DATA = {sys.argv[1]!r}", "LABEL = 'label'", f"EVAL_DATA = {sys.argv[1]!r}"])
gin.bind_parameter("train/TableInputGenerator.num_epochs", 100)
gin.parse_config(sys.argv[3:])
ig.train_eval(model_dir=sys.argv[2], hooks=[Clock()], eval_steps=1)
batch = json.load(open(sys.argv[2] + "/input_order.json"))["periods"][0]["examples_in_a_step"]
print(ig.__file__, batch * (len(Clock.times) - 101) / (Clock.times[-1] - Clock.times[100]))
"""


def quality_rows(chosen: Mapping[str, Callable[[], Table]] | None = None) -> Iterator[list[str]]:
    """Each model trains on the same seven tenths, and is measured on the rest."""
    gaps = []
    for name, make in (chosen or tables()).items():
        table, has_classes = make()
        classes = table.y if has_classes else None
        train, test = train_test_split(table, test_size=0.3, random_state=0, stratify=classes)
        own, seconds = alone(_our_predictions, train, test.drop(columns="y"))
        ours, *rivals = (
            _score(test.y, each, has_classes) for each in (own, *_rivals(train, test, has_classes))
        )
        if has_classes:
            gaps.append(max(rivals) - ours)
            targets.at_most(0.03, gaps[-1], f"AUC behind on {name}")
        else:
            targets.at_most(1.25, ours / min(rivals), f"RMSE over the best on {name}")
        figures = (f"{x:.4f}" if has_classes else f"{x:,.5g}" for x in (ours, *rivals))
        yield [
            name,
            f"{len(train):,}",
            "AUC" if has_classes else "RMSE",
            *figures,
            f"{seconds:.0f}",
        ]
    targets.at_most(0.01, float(np.mean(gaps)), "mean AUC behind")
    yield ["mean, beside the better rival", "", "AUC", f"{-np.mean(gaps):+.4f}", "", "", ""]


def cost_rows(data: Data) -> Iterator[list[str]]:
    seconds = {}
    for columns in (2, 100, 1000):
        seconds[columns], gigabytes = _cost_of(columns)
        what = f"the command, on {_ROWS_OF_A_WIDE_TABLE:,} rows of {columns:,} columns"
        yield [what, f"{seconds[columns]:.0f} s, {gigabytes:.1f} GB"]
    targets.at_most(2, seconds[100] / seconds[2], "100 columns over two")
    targets.at_most(120, seconds[1000], "seconds for 1,000 columns")
    targets.at_most(3, gigabytes, "GB for 1,000 columns")
    ours, earlier = (_rate_on_clicks(data, x) for x in (None, data.release_folder()))
    targets.at_least(0.9, ours / earlier, "the table model on click logs, over release 0.3")
    yield ["rows a second, on the click logs", f"{ours:,.0f}"]
    alike = _rate_on_clicks(data, None, "InputGenerator.batch_size = 128")
    yield ["the same in batches of 128", f"{alike:,.0f}"]


def _our_predictions(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, float]:
    with tempfile.TemporaryDirectory() as folder:
        train.to_parquet(f"{folder}/train.parquet", index=False)
        test.to_parquet(f"{folder}/test.parquet", index=False)
        gin.parse_config_file(f"{input_gen_models.configs.__path__[0]}/table.gin")
        gin.parse_config([f"DATA = '{folder}/train.parquet'", "LABEL = 'y'"])
        start = time.perf_counter()
        ig.train_eval(model_dir=f"{folder}/run")
        seconds, new = time.perf_counter() - start, ig.TableInputGenerator(f"{folder}/test.parquet")
        rows = ig.predict(input_gen_models.TableModel(), new, model_dir=f"{folder}/run")
        return np.array([x.get("probabilities", x.get("predictions")) for x in rows]), seconds


def _rivals(train: pd.DataFrame, test: pd.DataFrame, has_classes: bool) -> Iterator[np.ndarray]:
    texts = [name for name in train if name != "y" and train[name].dtype.kind not in "biuf"]
    numbers = [name for name in train if name not in ("y", *texts)]
    few = [name for name in texts if train[name].nunique() < _MOST_CATEGORIES]
    unknown: dict[str, Any] = {"handle_unknown": "use_encoded_value", "unknown_value": np.nan}
    kind = "auto" if has_classes else "continuous"
    for_trees = compose.make_column_transformer(
        (preprocessing.OrdinalEncoder(**unknown), few),
        (preprocessing.TargetEncoder(target_type=kind), [x for x in texts if x not in few]),
        ("passthrough", numbers),
    )
    filled = impute.SimpleImputer(strategy="median", add_indicator=True)
    for_lines = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore", min_frequency=2), texts),
        (make_pipeline(filled, preprocessing.StandardScaler()), numbers),
    )
    trees = getattr(ensemble, f"HistGradientBoosting{'Classifier' if has_classes else 'Regressor'}")
    line = (
        linear_model.LogisticRegressionCV(Cs=[0.01, 0.1, 1, 10], cv=3, scoring="neg_log_loss")
        if has_classes
        else linear_model.RidgeCV(np.geomspace(0.01, 1000, 11))
    )
    boosted = trees(categorical_features=list(range(len(few))) or None, random_state=0)
    for model in (make_pipeline(for_trees, boosted), make_pipeline(for_lines, line)):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model.fit(train, train.y)
        yield model.predict_proba(test) if has_classes else model.predict(test)


def _score(labels: pd.Series, found: np.ndarray, has_classes: bool) -> float:
    if not has_classes:
        return float(np.sqrt(metrics.mean_squared_error(labels, found)))
    return float(metrics.roc_auc_score(pd.get_dummies(labels), found))


def _cost_of(columns: int) -> tuple[float, float]:
    """Seconds and the peak of memory. Half of the columns are whole numbers."""
    random = np.random.default_rng(0)
    values = random.normal(size=(columns, _ROWS_OF_A_WIDE_TABLE))
    table = {f"x{at}": (x * 10).astype(int) if at % 2 else x for at, x in enumerate(values)}
    table["y"] = random.logistic(size=_ROWS_OF_A_WIDE_TABLE) < 2 * (values[0] + values[1])
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(table).to_parquet(f"{folder}/table.parquet")
        macros = [f"--gin_param=DATA='{folder}/table.parquet'", "--gin_param=LABEL='y'"]
        command = [sys.executable, "-c", _COMMAND_AND_STATUS, "train", "--gin_file=table.gin"]
        start = time.perf_counter()
        status = subprocess.check_output(
            [*command, f"--model_dir={folder}/run", *macros], text=True
        )
        return time.perf_counter() - start, peak_megabytes_in(status) / 1e3


def _rate_on_clicks(data: Data, release: pathlib.Path | None, *bindings: str) -> float:
    """Between steps, so without the start."""
    pattern = os.path.abspath(click_files(data, "parquet"))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _TIMED_STEPS, pattern, folder, *bindings]
        said = subprocess.run(command, cwd=release, check=True, stdout=subprocess.PIPE, text=True)
    code, rate = said.stdout.split()[-2:]
    if release and not code.startswith(str(release)):
        raise RuntimeError(f"The release's run has used {code}.")
    return float(rate)
