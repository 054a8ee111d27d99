import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from input_gen.testing import check_generator
from input_gen_models import MLPRegressor
from tests.helpers import DATA_ERRORS, batches, example, saved_step

ITEMS = pd.DataFrame(
    {
        "item": np.arange(50)[::-1] * 3,
        "price": np.arange(50) / 4,
        "brand": [f"b{n % 7}" for n in range(50)],
        "tags": [list(range(n % 3)) for n in range(50)],
    }
)
CLICKS = pd.DataFrame(
    {"id": np.arange(200), "item": np.random.default_rng(0).choice(ITEMS["item"], 200)}
)


def items(tmp_path, table=ITEMS):
    table.to_parquet(tmp_path / "items.parquet")
    return ig.TableInputGenerator(tmp_path / "items.parquet")


def clicks(tmp_path, kind, **options):
    if kind == "arrays":
        return ig.ArrayInputGenerator(CLICKS.astype({"item": str}), **options)
    if kind == "code":
        return ig.GeneratorInputGenerator(lambda: iter(CLICKS.to_dict("records")), **options)
    if kind == "records":
        ig.write_records(
            {key: x.values for key, x in CLICKS.items()}, tmp_path / "r", overwrite=True
        )
        return ig.FilePatternInputGenerator(tmp_path / "r-*", **options)
    CLICKS.to_csv(tmp_path / "clicks.csv", index=False)
    return ig.TableInputGenerator(tmp_path / "clicks.csv", **options)


@pytest.mark.parametrize("kind", ["arrays", "code", "records", "csv"])
def test_it_equals_a_merge_in_pandas(tmp_path, kind):
    data = clicks(tmp_path, kind, transforms=[ig.Join(items(tmp_path), "item")], batch_size=200)
    wanted = CLICKS.merge(ITEMS, "left")
    for mode in ("train", "predict"):
        (batch,) = batches(data, mode, 1)
        own = wanted.iloc[batch["id"]]
        assert batch["price"].tolist() == own.price.tolist()
        assert [x.decode() for x in batch["brand"]] == own.brand.tolist()
        assert batch["tags"].tolist() == [[*x, 0, 0][:2] for x in own.tags]


@pytest.mark.slow
def test_it_keeps_every_promise_with_a_filter_on_what_it_adds(tmp_path):
    steps = [ig.Join(items(tmp_path), "item"), ig.Filter(lambda x, _: x["price"] > 3)]
    data = clicks(tmp_path, "csv", transforms=steps)
    assert data.num_examples("eval") == (CLICKS.merge(ITEMS).price > 3).sum()
    check_generator(lambda: ig.TableInputGenerator(tmp_path / "clicks.csv", transforms=steps))


def test_a_history_gives_lists_that_keep_its_newest_items(tmp_path):
    spec = ig.FeatureSpec((None,), "int64", max_shape=(2,), truncate="start", layout="ragged")
    join = ig.Join(items(tmp_path), "seen", table_key="item", prefix="seen_", missing="default")
    rows = {"seen": [[147, 144, 141], [], [1, 144]]}
    data = ig.ArrayInputGenerator(rows, feature_spec={"seen": spec}, transforms=[join])
    (batch,) = data.create_dataset("eval")
    assert {key: x.to_list() for key, x in batch.items()} == {
        "seen": [[144, 141], [], [1, 144]],
        "seen_price": [[0.25, 0.5], [], [0, 0.25]],
        "seen_brand": [[b"b1", b"b2"], [], [b"", b"b1"]],
        "seen_tags": [[[0], [0, 1]], [], [[], [0]]],
    }


@given(st.lists(st.lists(st.integers(1, 9), max_size=6), min_size=1, max_size=4), st.integers(1, 4))
def test_truncating_at_the_start(lists, most):
    spec = ig.FeatureSpec((None,), "int64", max_shape=(most,), truncate="start")
    (batch,) = batches(ig.ArrayInputGenerator({"x": lists}, feature_spec={"x": spec}))
    assert batch["x"].tolist() == [(x[-most:] + [0] * most)[:most] for x in lists]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.concat([ITEMS, ITEMS[7:8]]), "the key 126 in rows 7 and 50"),
        (ITEMS[ITEMS["item"] != 30], "has no row 30 for item"),
        (ITEMS.assign(id=1), "would add 'id'"),
        (ITEMS.rename(columns={"item": "items"}), "Did you mean 'items'.*table_key"),
        (ITEMS.assign(item=ITEMS["item"] + 0.5), "not float64"),
    ],
)
def test_what_cannot_be_joined_is_refused(tmp_path, table, message):
    with pytest.raises((*DATA_ERRORS, ig.SpecError), match=message):
        batches(clicks(tmp_path, "csv", transforms=[ig.Join(items(tmp_path, table), "item")]))


@pytest.mark.slow
def test_a_model_gets_only_its_features_and_a_request_needs_only_the_key(tmp_path):
    model = MLPRegressor(feature_spec={"price": ig.FeatureSpec((), "float64")})
    data = clicks(tmp_path, "csv", label_keys="id", transforms=[ig.Join(items(tmp_path), "item")])
    ig.train_eval(model, data, model_dir=tmp_path / "run", max_steps=3)
    wanted = [next(iter(x.values())) for x in ig.predict(model, data, model_dir=tmp_path / "run")]
    folder = ig.export(model, data, model_dir=tmp_path / "run", export_dir=tmp_path / "served")
    (tmp_path / "items.parquet").unlink()
    loaded = tf.saved_model.load(folder)
    (found,) = loaded.signatures["tensors"](item=tf.constant(CLICKS["item"])).values()
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    assert len(np.unique(found)) > 40


@pytest.mark.slow
def test_from_gin_and_a_changed_side_table_does_not_make_a_day_new(cli, tmp_path):
    items(tmp_path)
    CLICKS.assign(y=CLICKS.merge(ITEMS, "left").price > 6).to_csv("clicks.csv", index=False)
    (tmp_path / "my.gin").write_text("""
include 'table.gin'
DATA = 'clicks.csv'
LABEL = 'y'
train/InputGenerator.num_epochs = 30
train/InputGenerator.transforms = [@Join()]
Join.key = 'item'
Join.table = @items/TableInputGenerator()
items/TableInputGenerator.file_patterns = 'items.parquet'
""")
    cli("train", "--gin_file=my.gin", "--model_dir=run")
    step = saved_step(tmp_path / "run")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["eval"]["auc"] > 0.95
    items(tmp_path, ITEMS.assign(price=ITEMS.price + 1))
    cli("train", "--gin_file=my.gin", "--model_dir=run")
    assert saved_step(tmp_path / "run") == step
    scores = [
        json.loads(x)["logistic"]
        for x in cli("predict", "--model_dir=run", "clicks.csv").out.splitlines()
    ]
    cli("export", "--model_dir=run", "--export_dir=served")
    requests = tf.constant([example(**row) for row in CLICKS.to_dict("records")])
    found = tf.saved_model.load("served").signatures["serving_default"](examples=requests)
    np.testing.assert_allclose(found["logistic"], scores, atol=1e-5)


DAYS = pd.to_datetime(["2026-03-01", "2026-03-02"]).date
PRICES = pd.DataFrame(
    [(f"{item}", day, item + at / 2) for item in range(1, 9) for at, day in enumerate(DAYS)],
    columns=["sku", "on", "price"],
)


def test_a_key_of_several_columns_gives_each_days_values(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"item": random.integers(1, 11, 50), "day": random.choice(DAYS, 50)})
    rows.to_parquet(tmp_path / "rows.parquet")

    def joined(table=PRICES, **options):
        join = ig.Join(items(tmp_path, table), ("item", "day"), table_key=["sku", "on"], **options)
        data = ig.TableInputGenerator(tmp_path / "rows.parquet", transforms=[join], batch_size=50)
        return next(data.batches("eval"))["price"]

    keys = {"left_on": ["item", "day"], "right_on": ["sku", "on"]}
    wanted = rows.astype({"item": str}).merge(PRICES, how="left", **keys)["price"].fillna(0)
    np.testing.assert_array_equal(joined(missing="default"), wanted)
    with pytest.raises(ig.DataError, match=r"no row (9|10), 205\d\d for item, day"):
        joined()
    with pytest.raises(ig.DataError, match=r"has the key '1', 20513 in rows 0 and 16"):
        joined(pd.concat([PRICES, PRICES[:1]]))
    with pytest.raises(ValueError, match="needs a name for each"):
        ig.Join(items(tmp_path), ("item", "day"), table_key="sku")


class Sums(ig.Model):
    def network(self):
        def added(x):
            return (x["price"] + tf.reduce_sum(x["past_price"], axis=1))[:, None]

        last = tf.keras.layers.Dense(1, kernel_initializer="ones", use_bias=False)
        return tf.keras.Sequential([tf.keras.layers.Lambda(added), last])

    def loss(self, outputs, labels):
        return 0 * outputs[:, 0]


def test_an_export_holds_a_table_that_is_joined_twice_once_and_outside_its_graph(tmp_path):
    count = 200_000
    table = {"item": np.arange(count) // 2, "day": np.arange(count) % 2}
    table["price"] = np.arange(count, dtype=np.float32)
    specs = {key: ig.FeatureSpec((), x.dtype, default=0) for key, x in table.items()}
    prices = ig.ArrayInputGenerator(table, feature_spec=specs)
    joins = [
        ig.Join(prices, ["item", "day"]),
        ig.Join(
            prices, ["past", "day"], table_key=["item", "day"], prefix="past_", missing="default"
        ),
    ]
    rows = {"item": [3, 4], "day": [1, 0], "past": [[5, 6, -1], [7]]}
    data = ig.ArrayInputGenerator(rows, [0.0, 0.0], transforms=joins)
    ig.train_eval(Sums(), data, model_dir=tmp_path, max_steps=1)
    ig.export(Sums(), data, model_dir=tmp_path, export_dir=tmp_path / "export")
    assert (tmp_path / "export/saved_model.pb").stat().st_size < 200_000
    saved = tf.train.list_variables(tmp_path / "export/variables/variables")
    assert sorted(shape[0] for _, shape in saved if len(shape) == 1) == [
        count,
        count,
        count + 1,
    ]  # Codes, rows, prices.
    exported = tf.saved_model.load(tmp_path / "export")
    requests = [example(item=3, day=1, past=[5, 6, -1]), example(item=4, day=0, past=[7])]
    found = exported.signatures["serving_default"](examples=tf.constant(requests))["outputs"]
    assert found.numpy().ravel().tolist() == [7 + 11 + 13, 8 + 14]
