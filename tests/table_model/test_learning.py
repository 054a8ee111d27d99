"""What `table.gin` learns with no settings."""

import json
import pathlib

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.datasets import load_wine, make_classification
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import input_gen as ig
from benchmarks.tables_to_learn import mistyped_sizes
from input_gen_models import CannedLinearRegressor, TableModel, census_folder
from tests.helpers import example, saved_step

pytestmark = pytest.mark.slow


@pytest.fixture
def train(cli, tmp_path):
    def run(table, held_out=None, *bindings, label="y", status=0):
        bindings = [f"LABEL={label!r}", "DATA='data.parquet'", *bindings]
        table.to_parquet("data.parquet")
        if held_out is not None:
            held_out.to_parquet("held_out.parquet")
            bindings.append("EVAL_DATA='held_out.parquet'")
        flags = (f"--gin_param={each}" for each in bindings)
        said = cli("train", "--gin_file=table.gin", "--model_dir=run", *flags, status=status)
        path = tmp_path / "run/metrics.json"
        return json.loads(path.read_text()).get("eval") if path.exists() else None, said.err

    return run


def scored(cli, table):
    table.to_parquet("new.parquet")
    said = cli("predict", "--model_dir=run", "new.parquet").out
    return pd.DataFrame(map(json.loads, said.splitlines()))


def of_users(users, times):
    users = np.random.default_rng(0).permutation(np.repeat(users, times))
    likes = np.random.default_rng(1).random(10**6) < 0.5
    return pd.DataFrame({"user": [f"u{each}" for each in users], "y": likes[users]})


def test_a_hundred_thousand_users_each_get_a_weight_in_one_pass(train):
    results, said = train(of_users(np.arange(100_000), 20), of_users(np.arange(100_000), 1))
    assert results["auc"] > 0.95 and "one pass" in said
    assert results["global_step"] == -(-2_000_000 // 1024)


def test_the_ids_of_later_days_are_learnt_and_the_first_days_are_kept(train, cli):
    for day in range(7):
        users = np.arange(1500) + day * 1500
        results, _ = train(of_users(users, 10), of_users(users, 1), "InputGenerator.num_epochs=1")
        assert results["auc"] > 0.95, day
    first = of_users(np.arange(1500), 1)
    assert roc_auc_score(first.y, scored(cli, first).logistic) > 0.95


def test_the_table_of_ids_grows_up_to_its_bound(train, cli, tmp_path):
    def rows_after(users):
        bindings = "InputGenerator.num_epochs=1", "TableModel.max_ids=100_000"
        assert train(of_users(users, 10), of_users(users, 1), *bindings)[0]["auc"] > 0.9
        return dict(tf.train.list_variables(tmp_path / "run"))["table_model/ids/table"][0]

    assert [rows_after(np.arange(300)), rows_after(np.arange(300, 12_000))] == [2**12, 2**16]
    first = of_users(np.arange(300), 1)
    assert roc_auc_score(first.y, scored(cli, first).logistic) > 0.9


def test_the_graph_and_the_folder_hardly_grow_with_the_columns(tmp_path):
    def cost(columns):
        values = np.random.default_rng(0).integers(0, 30, (columns, 128))
        table = pd.DataFrame(values.T).add_prefix("x").assign(y=values[0] > 15)
        folder, data = tmp_path / str(columns), ig.ArrayInputGenerator(table, label_keys="y")
        ig.train_eval(TableModel(), data, model_dir=folder, max_steps=1)
        meta = tf.compat.v1.MetaGraphDef.FromString((folder / "model.ckpt-1.meta").read_bytes())
        ops = [node for node in meta.graph_def.node if node.op != "Const"]
        return len(ops), sum(x.stat().st_size for x in folder.iterdir())

    (few_ops, _), (many_ops, size) = cost(2), cost(100)
    assert many_ops < 1.1 * few_ops and size < 20e6


@pytest.mark.parametrize(
    ("model", "label", "metric", "bound"),
    [
        ("CannedDNNRegressor", "hours-per-week", "loss", 130),
        ("CannedDNNClassifier", "relationship", "accuracy", 0.7),
    ],
)
def test_the_canned_models_beat_a_constant_on_the_census_data(train, model, label, metric, bound):
    table = pd.read_csv(pathlib.Path(census_folder(), "adult.data.gz"), skipinitialspace=True)
    specs = f"{model}.feature_spec=None", f"{model}.label_spec=None"
    results, _ = train(table, None, f"train_eval.model=@{model}()", *specs, label=label)
    assert results[metric] < bound if metric == "loss" else results[metric] > bound
    assert results["global_step"] == -(-2 * (len(table) - results["examples"]) // 128)


def test_a_canned_regressor_reports_predicts_and_serves_in_the_labels_own_unit(tmp_path):
    area = np.random.default_rng(0).random(500) * 300
    data = ig.ArrayInputGenerator({"area": area}, prices := 2e5 + 4000 * area + area % 1 * 1e4)
    model, where = CannedLinearRegressor(learning_rate=0.05), {"model_dir": tmp_path / "run"}
    results = ig.train_eval(model, data, data, max_steps=200, **where)["eval"]
    found = np.ravel([x["predictions"] for x in ig.predict(model, data, **where)])
    assert results["loss"] == pytest.approx(np.mean((found - prices) ** 2), rel=1e-3)
    assert results["loss"] < 4000**2 and results["label/mean"] == pytest.approx(prices.mean())
    loaded = tf.saved_model.load(ig.export(model, export_dir=tmp_path / "served", **where))
    (served,) = loaded.signatures["regression"](tf.constant([example(area=area[0])])).values()
    assert served.numpy().item() == pytest.approx(found[0], rel=1e-5)


def test_a_small_table_trains_until_it_stops_improving_and_only_once(train, tmp_path):
    x, y = make_classification(3700, 20, flip_y=0.2, random_state=0)
    table = pd.DataFrame(x).add_prefix("x").assign(y=y)
    results, said = train(table[:700], table[700:])
    linear = LogisticRegression().fit(x[:700], y[:700]).decision_function(x[700:])
    assert results["auc"] > roc_auc_score(y[700:], linear) - 0.01 and "stopped improving" in said
    # What is evaluated on has no say.
    again, said = train(table[:700], table[700:].assign(y=1 - y[700:]))
    assert "No step was trained" in said and again["auc"] == pytest.approx(1 - results["auc"])
    assert saved_step(tmp_path / "run") == results["global_step"] > 100


def test_classes_come_by_name_from_predict_and_from_the_export(train, cli):
    table = load_wine(as_frame=True).frame
    table["y"] = np.array(["red", "rosé", "white"])[table.pop("target")]
    _, said = train(table, None, "train_eval.max_steps=200")
    found = scored(cli, rows := table.drop(columns="y"))
    assert "the task is multiclass" in said and np.mean(found.classes == table.y) > 0.95
    cli("export", "--model_dir=run", "--export_dir=served")
    requests = tf.constant([example(**row) for row in rows.to_dict("records")])
    served = tf.saved_model.load("served").signatures["serving_default"](examples=requests)
    np.testing.assert_allclose(served["probabilities"], found.probabilities.tolist(), atol=1e-5)
    assert [x.decode() for x in served["classes"].numpy()] == found.classes.tolist()


def test_prices_are_learnt_from_nulls_times_and_lists_whatever_one_wild_value_is(train, cli):
    random = np.random.default_rng(0)
    area, hours = random.random(4000) * 100, random.integers(0, 24 * 300, 4000)
    is_null, extras = random.random(4000) < 0.2, [["pool", "shed"][x:] for x in hours % 7 % 3]
    y = np.where(is_null, 150, area) + 40 * (hours % 24 < 12) + 30 * (hours % 7 % 3 == 0)
    sold = np.datetime64("2025-01-01T00") + hours.astype("timedelta64[h]")
    area[0] = 1e15
    columns = {"area": np.where(is_null, np.nan, area), "sold": sold.astype("datetime64[s]")}
    table = pd.DataFrame({**columns, "extras": extras, "y": 1e6 + y * 1000})
    results, said = train(table)
    assert "the task is a regression" in said and results["rmse"] < 0.2 * table.y.std()
    assert 300 < results["examples"] < 500 and "nulls become zero" not in said
    found = scored(cli, table[1:50])
    assert (
        found.predictions.dtype == float
        and np.abs(found.predictions - table.y[1:50].values).mean() < 8000
    )


def test_the_same_rows_are_held_out_on_every_day_and_by_every_command(train, cli):
    table = pd.DataFrame({"x": np.arange(2000), "word": ["a", "b"] * 1000, "y": [0, 1] * 1000})

    def held_out():
        said = cli("predict", "--model_dir=run", "--passthrough=x").out
        return {json.loads(line)["x"] for line in said.splitlines()}

    results, _ = train(table, None, "InputGenerator.num_epochs=1", "InputGenerator.batch_size=10")
    assert len(first := held_out()) == results["examples"]
    assert results["global_step"] == -(-(2000 - len(first)) // 10)
    assert json.loads(cli("eval", "--model_dir=run", "--json").out)["eval"] == results
    train(table[::-1].assign(y=1 - table.y), None, "InputGenerator.num_epochs=1")
    assert held_out() == first


def test_a_table_too_small_to_hold_rows_out_of_is_all_trained_on(train):
    results, said = train(
        pd.DataFrame({"x": [1] * 8, "y": [0, 1] * 4}), None, "train_eval.max_steps=1"
    )
    assert results is None and "Too few rows differ" in said


def test_bindings_to_a_class_that_the_preset_does_not_use_are_refused(train):
    table = pd.DataFrame({"x": np.arange(90.0), "y": np.repeat(["a", "b", "c"], 30)})
    said = train(table, table, "WideAndDeepClassifier.positive_labels=['a']", status=1)[1]
    assert "Bind TableModel.positive_labels" in said
    results, _ = train(table, table, "TableModel.positive_labels=['a']", "train_eval.max_steps=1")
    assert results["label/mean"] == pytest.approx(1 / 3)


def test_no_value_of_a_lone_feature_is_held_out_whole(train, cli, tmp_path):
    table = pd.DataFrame({"kind": np.repeat(list("abcdef"), 1000)})
    table["y"] = np.repeat([0, 50, 100, 150, 200, 250], 1000) + np.linspace(0, 1, 6000)
    results, _ = train(table)
    assert 500 < results["examples"] < 700
    assert np.abs(scored(cli, table[::1000]).predictions - table.y[::1000].values).max() < 5
    assert json.loads(cli("eval", "--model_dir=run", "--json").out)["eval"] == results
    assert (
        "unless they are common" in json.loads((tmp_path / "run/holdout.json").read_text())["rule"]
    )


def test_only_the_rows_that_come_very_often_are_on_both_sides(train, cli):
    x = np.concatenate([np.repeat(np.arange(1, 2001), 3), np.zeros(4000, int)])
    train(pd.DataFrame({"x": x, "y": x % 2}), None, "train_eval.max_steps=1")
    said = cli("predict", "--model_dir=run", "--passthrough=x").out
    counts = pd.Series([json.loads(line)["x"] for line in said.splitlines()]).value_counts()
    assert 340 < counts.pop(0) < 460 and set(counts) == {3} and 140 < len(counts) < 260


def test_each_of_hundreds_of_values_is_on_both_sides(train, cli):
    x = np.tile(np.arange(500), 40)
    train(pd.DataFrame({"x": x, "y": x % 2}), None, "train_eval.max_steps=1")
    said = cli("predict", "--model_dir=run", "--passthrough=x").out
    counts = pd.Series([json.loads(line)["x"] for line in said.splitlines()]).value_counts()
    assert 1800 < counts.sum() < 2200 and counts.max() < 20


@pytest.mark.parametrize("form", ["single", "vector"])
def test_a_float_is_centred_before_it_is_rounded_and_is_served_so(train, cli, form):
    seconds = 1.7e9 + np.random.default_rng(0).random(2000) * 60
    values = seconds if form == "single" else list(np.stack([seconds, seconds], axis=1))
    table = pd.DataFrame({"t": values, "y": seconds > 1.7e9 + 30})
    assert train(table, None, "train_eval.max_steps=200")[0]["auc"] > 0.99
    cli("export", "--model_dir=run", "--export_dir=served")
    requests = tf.constant([example(t=np.asarray(x).tobytes()) for x in table.t[:50]])
    served = tf.saved_model.load("served").signatures["serving_default"]
    np.testing.assert_allclose(
        served(examples=requests)["logistic"], scored(cli, table[:50]).logistic, atol=1e-5
    )
    with pytest.raises(tf.errors.InvalidArgumentError):
        served(examples=tf.constant([example(t=table.t[0])]))


def test_the_hour_is_learnt_from_times_with_nanoseconds(train):
    times = pd.to_datetime(np.random.default_rng(0).integers(17 * 10**17, 171 * 10**16, 3000))
    table = pd.DataFrame({"t": times, "y": times.hour >= 12})
    assert train(table, None, "train_eval.max_steps=300")[0]["auc"] > 0.99


@pytest.mark.parametrize("usual", [17, 0])
def test_a_regression_predicts_the_mean_though_a_few_labels_make_most_of_it(train, cli, usual):
    random = np.random.default_rng(0)
    labels = np.where(np.arange(20_000) % 200, usual, 17_000) * random.lognormal(0, 0.1, 20_000)
    table = pd.DataFrame({"x": random.random(20_000), "y": labels})
    train(table, table[:10])
    assert scored(cli, table[:999]).predictions.mean() == pytest.approx(labels.mean(), rel=0.2)


def test_mistyped_features_leave_it_level_with_boosted_trees(train):
    rows, held_out = train_test_split(mistyped_sizes()[0], test_size=0.3, random_state=0)
    numbers = [x.drop(columns="y").astype({"cl": "category"}) for x in (rows, held_out)]
    trees = HistGradientBoostingRegressor(random_state=0).fit(numbers[0], rows.y)
    rival = np.sqrt(np.mean((trees.predict(numbers[1]) - held_out.y) ** 2))
    found, _ = train(*(x.reset_index(drop=True) for x in (rows, held_out)))
    assert found["rmse"] < 1.25 * rival
