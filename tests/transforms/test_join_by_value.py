"""Keys match by value, a null matches nothing, and a side table is data like any other."""

import datetime
import signal
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from input_gen_models import MLPRegressor, TableModel
from tests.contract.nights import train, warnings_in
from tests.helpers import DATA_ERRORS, batches, example, ids

DAY = datetime.date(2026, 1, 1)
MIDNIGHT = datetime.datetime(2026, 1, 1)


def table(path, columns, **options):
    write = pyarrow.csv.write_csv if path.suffix == ".csv" else pq.write_table
    write(pa.table(columns), path)
    return ig.TableInputGenerator(path, **options)


def joined(folder, keys, side_keys, name="main.parquet", **options):
    """For each key, the number of its side row, from 1."""
    side = table(folder / "side.parquet", {"k": side_keys, "n": np.arange(len(side_keys)) + 1})
    columns = {"k": keys, "id": np.arange(len(keys))}
    data = table(folder / name, columns, transforms=[ig.Join(side, "k", **options)])
    return [n for batch in batches(data) for n in batch["n"].tolist()]


IDS = {
    pa.int8(): [0, 1, -1, 100],
    pa.int64(): [0, 1, -1, 100, -(2**63), 2**53 + 1, 2**53],
    pa.uint64(): [0, 1, 100, 2**63, 2**64 - 1, 2**53],
    pa.string(): ["0", "1", "-1", "", "a", str(2**64 - 1)],
}
_TIMES = [MIDNIGHT, MIDNIGHT.replace(hour=3), MIDNIGHT.replace(day=2), MIDNIGHT.replace(1970)]
TIMES = {
    pa.date32(): [DAY, DAY.replace(day=2), DAY.replace(1970)],
    **{pa.timestamp(*unit): _TIMES for unit in (["ms"], ["ns"], ["us", "UTC"])},
}


@given(st.data(), st.sampled_from([IDS, TIMES]))
def test_it_equals_a_join_by_value_in_plain_python(tmp_path_factory, data, kinds):
    def value(key):
        is_day = type(key) is datetime.date
        return str(datetime.datetime.combine(key, datetime.time()) if is_day else key)

    kind, side_kind = (data.draw(st.sampled_from(list(kinds))) for _ in range(2))
    keys = [None, *data.draw(st.lists(st.sampled_from(kinds[kind]), min_size=4, max_size=12))]
    side = data.draw(st.lists(st.sampled_from(kinds[side_kind]), min_size=2, unique=True))
    rows = {value(key): number for number, key in enumerate(side, 1)}
    arrays = pa.array(keys, kind), pa.array(side, side_kind)
    found = joined(tmp_path_factory.mktemp("join"), *arrays, missing="default")
    assert found == [0 if key is None else rows.get(value(key), 0) for key in keys]


def test_the_dates_of_a_csv_file_match_timestamps(tmp_path):
    assert joined(tmp_path, [DAY], [_TIMES[1], MIDNIGHT], "main.csv", missing="default") == [2]


@pytest.mark.parametrize("side_key", ["2026-01-01", 20260101])
def test_dates_are_not_compared_with_anything_else(tmp_path, side_key):
    with pytest.raises(ig.SpecError, match=r"compare times .* dtypes=\{'k': 'datetime'\}"):
        joined(tmp_path, [DAY], [side_key], "main.csv", missing="default")


def test_the_advice_on_dates_in_text_works_and_a_model_reads_the_key_as_a_time(tmp_path):
    side = table(
        tmp_path / "side.parquet", {"k": ["2026-01-01"], "n": [5.0]}, dtypes={"k": "datetime"}
    )
    join = ig.Join(side, "k", missing="default")
    data = table(
        tmp_path / "a.parquet", {"k": [DAY], "y": [1.0]}, transforms=[join], label_keys="y"
    )
    model = MLPRegressor(feature_spec={"n": ig.FeatureSpec((), "float64")})
    for each in (data, data.for_model(model)):
        assert batches(each)[0][0]["n"].tolist() == [5]


def test_a_large_uint64_is_no_negative_number(tmp_path):
    keys = pa.array([2**64 - 1, 1], pa.uint64())
    assert joined(tmp_path, keys, [1, -1], missing="default") == [0, 1]


@pytest.mark.parametrize("real", [0, ""])
def test_a_null_key_matches_nothing(tmp_path, real):
    assert joined(tmp_path, [real, None], [real], missing="default") == [1, 0]
    with pytest.raises(DATA_ERRORS, match="The key k of a Join is null"):
        joined(tmp_path, [real, None], [real])
    with pytest.raises(ig.DataError, match="has no 'k' in row 1, and a null matches nothing"):
        joined(tmp_path, [real], [real, None], missing="default")


def test_a_key_that_an_earlier_join_has_left_null_matches_nothing(tmp_path):
    items = table(tmp_path / "items.parquet", {"item": [1, 2], "brand": [0, None]})
    brands = table(tmp_path / "brands.parquet", {"brand": [0], "n": [7]})
    steps = [ig.Join(items, "item", missing="default"), ig.Join(brands, "brand", missing="default")]
    data = table(tmp_path / "main.parquet", {"item": [1, 2, 3]}, transforms=steps)
    (batch,) = batches(data)
    assert batch["n"].tolist() == [7, 0, 0] and sorted(batch) == ["brand", "item", "n"]


def clicks(tmp_path, number, price, **options):
    side = table(tmp_path / "items.parquet", {"item": np.arange(500)} | price)
    random = np.random.default_rng(number)
    columns = {"item": random.integers(500, size=1000), "y": random.integers(2, size=1000)}
    options = {"transforms": [ig.Join(side, "item")], "label_keys": "y", "num_epochs": 1} | options
    return table(tmp_path / f"{number}.parquet", columns, batch_size=500, **options)


PRICES = np.random.default_rng(0).random(500)


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"price": pa.nulls(500, pa.float64())}, "'price' is absent or empty in every row"),
        ({"cost": PRICES}, "lacks the column 'price'"),
    ],
)
def test_a_side_table_is_held_to_the_contract(tmp_path, later, message):
    train(tmp_path / "run", clicks(tmp_path, 0, {"price": PRICES}))
    with pytest.raises(ig.DataError, match=message):
        train(tmp_path / "run", data := clicks(tmp_path, 1, later))
    with pytest.raises(ig.DataError, match=message):
        ig.export(TableModel(), data, model_dir=tmp_path / "run", export_dir=tmp_path / "served")
    train(tmp_path / "run", data, checks=ig.DataChecks(allow_missing=["price"]))


@pytest.mark.parametrize("day", [0, 1])
def test_a_side_tables_drift_is_reported_even_beside_the_same_day(tmp_path, caplog, day):
    train(tmp_path / "run", clicks(tmp_path, 0, {"price": PRICES}))
    caplog.clear()
    spy = train(tmp_path / "run", clicks(tmp_path, day, {"price": PRICES * 100, "new": PRICES}))
    assert any("Moved most: 'price' (0." in text for text in warnings_in(caplog))
    assert "new" not in spy.dtypes


def test_a_cache_does_not_outlast_its_side_table(tmp_path):
    side = table(tmp_path / "side.parquet", {"id": [0, 1], "keep": [True, False]})
    steps = [ig.Join(side, "id"), ig.Filter(lambda x, _: x["keep"])]
    data = table(tmp_path / "main.parquet", {"id": [0, 1]}, transforms=steps, cache=True)
    assert ids(data) == [0]
    table(tmp_path / "side.parquet", {"id": [0, 1], "keep": [False, True]})
    assert ids(data) == [1]


RUN = """if 1:
    import logging, os, signal, sys, deltalake, numpy as np, pyarrow as pa, pyarrow.parquet as pq
    import tensorflow as tf, input_gen as ig
    logging.basicConfig()
    folder, side, kill_at = sys.argv[1], sys.argv[2], int(sys.argv[3])

    def write_side(odd):
        rows = pa.table({"id": np.arange(200), "keep": np.arange(200) % 2 == odd})
        if side.endswith("parquet"):
            pq.write_table(rows, side)
        else:
            deltalake.write_deltalake(side, rows, mode="overwrite")

    def note(step, ids):
        with open(f"{folder}/seen", "a") as file:
            print(step, *ids, file=file)
        if step == 1:
            write_side(1)
        if step == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.float32(0)

    def model_fn(features, labels, mode):
        step = tf.compat.v1.train.get_global_step()
        if mode == "eval":
            odd = tf.cast(features["id"] % 2, "float32")
            return tf.estimator.EstimatorSpec(mode, loss=tf.reduce_mean(odd))
        loss = tf.reshape(tf.numpy_function(note, [step, features["id"]], tf.float32), [])
        with tf.control_dependencies([loss]):
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step.assign_add(1))

    def data():
        steps = [ig.Join(ig.TableInputGenerator(side), "id"), ig.Filter(lambda x, _: x["keep"])]
        options = {"transforms": steps, "batch_size": 10, "num_epochs": 1}
        return ig.ArrayInputGenerator({"id": np.arange(200)}, **options)

    if not os.path.exists(side):
        write_side(0)
    found = ig.train_eval(model_fn, data(), data(), model_dir=f"{folder}/run", eval_every_steps=3)
    print("odd share:", found["eval"]["loss"])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("side", "kill_at"), [("delta", 4), ("side.parquet", -1), ("side.parquet", 4)]
)
def test_a_run_keeps_to_one_state_of_its_side_table(tmp_path, fork, side, kill_at):
    def run(kill_at):
        process = fork(sys.executable, "-c", RUN, tmp_path, tmp_path / side, kill_at)
        assert process.wait(120) == (0 if kill_at < 0 else -signal.SIGKILL), process.log.read_text()
        return process.log.read_text()

    said = run(kill_at)
    said = run(-1) if kill_at > 0 else said
    if side != "delta" and kill_at > 0:
        assert "no longer exact: the content of the side tables changed" in said
        return
    steps = {x[0]: x[1:] for x in map(str.split, (tmp_path / "seen").read_text().splitlines())}
    assert sorted(int(x) for own in steps.values() for x in own) == list(range(0, 200, 2))
    assert "odd share: 0.0" in said and "no longer exact" not in said


def told_by_a_null(tmp_path, way):
    """The label says whether `n` is null, and otherwise that is 0."""
    random = np.random.default_rng(0)
    item = random.integers(400, size=1500)
    is_null = np.arange(400) % 2 == 0
    columns = {"item": item * (way == "side"), "x": random.random(1500), "y": is_null[item]}
    nulls = pa.array(np.zeros(400, int), mask=is_null)
    side = {"item": np.arange(400), "z": np.ones(400)}
    side |= {"n": nulls} if way == "side" else {}
    columns |= {} if way == "side" else {"n": nulls.take(item)}
    join = ig.Join(table(tmp_path / "side.parquet", side), "item")
    steps = {
        "Join": [join],
        "side": [join, ig.Map(lambda x, y: ({"n": x["n"], "x": x["x"]}, y))],
        "Map": [ig.Map(lambda x, y: ({"n": x["n"], "x": x["x"] * 2}, y))],
        "PyMap": [ig.PyMap(lambda x, y: (x | {"x": x["x"] * 2}, y))],
        "mixture": [],
    }[way]
    data = table(tmp_path / "main.parquet", columns, transforms=steps, label_keys="y")
    return ig.MixtureInputGenerator({"a": data, "b": data}) if way == "mixture" else data, columns


@pytest.mark.slow
@pytest.mark.parametrize("way", ["Join", "side", "Map", "PyMap", "mixture"])
def test_nulls_reach_the_table_model_and_its_export(tmp_path, way):
    data, columns = told_by_a_null(tmp_path, way)
    run = {"model_dir": tmp_path / "run"}
    assert ig.train_eval(TableModel(), data, data, max_steps=150, **run)["eval"]["auc"] > 0.99
    served = tf.saved_model.load(
        ig.export(TableModel(), data, export_dir=tmp_path / "served", **run)
    )
    columns["x"] = columns["x"] * (2 if way == "PyMap" else 1)  # Clients apply that themselves.
    rows = pa.table(columns).slice(0, 40).to_pylist()
    requests = [
        example(**{k: x for k, x in row.items() if x is not None and k != "y"}) for row in rows
    ]
    scores = served.signatures["serving_default"](examples=tf.constant(requests))["logistic"]
    predicted = [row["logistic"] for row in ig.predict(TableModel(), data, **run)]
    np.testing.assert_allclose(scores, predicted[:40], atol=1e-5)


def test_a_list_that_ends_in_the_id_0_reaches_the_table_model_whole(tmp_path):
    step = ig.Map(lambda x, y: (x, y))
    data = table(
        tmp_path / "a.parquet",
        {"seen": [[3, 0], [3]], "y": [0, 1]},
        label_keys="y",
        transforms=[step],
    )
    ((features, _),) = data.for_model(TableModel()).create_dataset("eval")
    assert features["seen"].values.numpy().tolist() == [3, 0, 3]


@pytest.mark.slow
def test_a_label_may_lie_in_a_side_table(tmp_path):
    x = np.random.default_rng(0).random(600)
    side = table(tmp_path / "labels.parquet", {"id": np.arange(600)[::-1], "y": x[::-1] > 0.5})
    steps = [ig.Join(side, "id")]
    data = table(
        tmp_path / "a.csv", {"id": np.arange(600), "x": x}, transforms=steps, label_keys="y"
    )
    features, labels = batches(data)[0]
    assert sorted(features) == ["id", "x"] and labels.tolist() == (x[:32] > 0.5).tolist()
    assert sorted(batches(data, "predict")[0]) == ["id", "x"]
    run = {"model_dir": tmp_path / "run"}
    assert (
        ig.train_eval(TableModel(), data, holdout=0.2, max_steps=150, **run)["eval"]["auc"] > 0.95
    )
    assert len(list(ig.predict(TableModel(), data, **run))) == 600
    ig.export(TableModel(), data, export_dir=tmp_path / "served", **run)
    with pytest.raises(ValueError, match="has a Join, .* Pass that generator as train_input"):
        ig.export(TableModel(), export_dir=tmp_path / "other", **run)


def test_a_models_label_spec_reads_a_side_table_and_refuses_its_nulls(tmp_path):
    def read(labels):
        side = table(tmp_path / "labels.parquet", {"id": [0, 1], "y": labels})
        data = ig.ArrayInputGenerator(
            pd.DataFrame({"id": [1, 0], "x": [0.5, 1.5]}), transforms=[ig.Join(side, "id")]
        )
        model = MLPRegressor(
            feature_spec={"x": ig.FeatureSpec((), "float32")},
            label_spec=ig.FeatureSpec((), "float32", name="y"),
        )
        return batches(data.for_model(model))[0][1].tolist()

    assert read([2.0, 3.0]) == [3, 2]
    with pytest.raises(DATA_ERRORS, match="The label y is null in a side table"):
        read([2.0, None])


@pytest.mark.parametrize("default", ["inferred", (), -1])
def test_a_null_within_a_list_of_keys_is_not_the_key_0(tmp_path, default):
    side = table(tmp_path / "side.parquet", {"k": [0, 1], "n": [7, 8]})
    steps = [ig.Join(side, "k", missing="default")]
    spec = (
        {"k": ig.FeatureSpec((None,), "int64", default=default)} if default != "inferred" else None
    )
    data = table(tmp_path / "a.parquet", {"k": [[1, None, 0]]}, transforms=steps, feature_spec=spec)
    if default == -1:
        assert batches(data)[0]["n"].tolist() == [[8, 0, 7]]
    else:
        with pytest.raises(DATA_ERRORS, match="a Join would take for a key"):
            batches(data)


@pytest.mark.parametrize("between", [[], [ig.Map(lambda x, y: x)], [ig.PyMap(lambda x, y: x)]])
def test_a_list_that_an_earlier_join_has_left_nulls_in_matches_nothing_there(tmp_path, between):
    items = table(tmp_path / "items.parquet", {"item": [0, 1, 2], "brand": [5, None, 0]})
    brands = table(tmp_path / "brands.parquet", {"brand": [0, 5], "n": [7, 8]})
    first, second = (
        ig.Join(*each, missing="default") for each in ((items, "item"), (brands, "brand"))
    )
    columns = {"item": [[0, 1, 2, 9], [2]]}
    data = table(tmp_path / "a.parquet", columns, transforms=[first, *between, second])
    assert batches(data)[0]["n"].tolist() == [[8, 0, 7, 0], [7, 0, 0, 0]]


def test_keys_that_stop_matching_are_drift(tmp_path, caplog):
    for day, first in enumerate((0, 0, 400)):
        assert not warnings_in(caplog)
        side = table(tmp_path / "side.parquet", {"item": np.arange(500) + first, "price": PRICES})
        steps = [ig.Join(side, "item", missing="default")]
        train(tmp_path / "run", clicks(tmp_path, day, {}, transforms=steps))
    assert any("Moved most: \"matches of Join('item')\" (0." in x for x in warnings_in(caplog))


def test_a_side_tables_own_side_table_is_read_again_and_held_to_the_contract(tmp_path):
    def brands(prices):
        return table(tmp_path / "brands.parquet", {"brand": np.arange(500), "price": prices})

    columns = {"item": np.arange(500), "brand": np.arange(500)}
    side = table(tmp_path / "side.parquet", columns, transforms=[ig.Join(brands(PRICES), "brand")])
    data = clicks(tmp_path, 0, {}, transforms=[ig.Join(side, "item")])
    train(tmp_path / "run", data)
    for factor in (1, 100):
        brands(PRICES * factor)
        features, _ = batches(data)[0]
        np.testing.assert_array_equal(features["price"], PRICES[features["item"]] * factor)
    brands(pa.nulls(500, pa.float64()))
    with pytest.raises(ig.DataError, match="'price' is absent or empty in every row"):
        train(tmp_path / "run", data)


def test_only_a_missing_row_or_its_own_default_fills_a_label(tmp_path):
    def read(keys, **options):
        side = table(tmp_path / "side.parquet", {"k": [1, 2], "y": [5.0, None]})
        steps = [ig.Join(side, "k", missing="default")]
        data = table(tmp_path / "a.parquet", {"k": keys}, transforms=steps, **options)
        return batches(data)[0][1].tolist()

    assert read([1, 3], label_keys="y") == [5, 0]
    assert read([1, 2, 3], label_spec=ig.FeatureSpec((), "float32", name="y", default=-1)) == [
        5,
        -1,
        -1,
    ]
    with pytest.raises(DATA_ERRORS, match="The label y is null in a side table"):
        read([1, 2], label_keys="y")


@pytest.mark.parametrize("is_mixed", [False, True])
def test_evaluation_slices_by_a_joined_column(tmp_path, is_mixed):
    shelves = [None if n % 5 == 0 else n % 2 for n in range(500)]
    data = clicks(tmp_path, 0, {"shelf": shelves})
    ig.train_eval(TableModel(), data, model_dir=tmp_path / "run", max_steps=1)
    with pytest.raises(ig.SpecError, match="'shelf' comes from a Join"):
        next(ig.predict(TableModel(), data, model_dir=tmp_path / "run", passthrough="shelf"))
    if is_mixed:
        plain = ig.TableInputGenerator(tmp_path / "0.parquet", label_keys="y")
        data = ig.MixtureInputGenerator({"a": plain}, transforms=data.transforms)
    options = {"eval_input": data, "model_dir": tmp_path / "run", "slice_by": ["shelf", "y"]}
    results = ig.train_eval(TableModel(), **options)["eval"]
    wanted = pd.read_parquet(tmp_path / "0.parquet").item.map(dict(enumerate(shelves)))
    assert [results[f"examples/shelf={n}"] for n in (0, 1)] == [(wanted == n).sum() for n in (0, 1)]
    assert results["examples/y=0"] + results["examples/y=1"] == 1000
