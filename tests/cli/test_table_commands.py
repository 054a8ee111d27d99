import csv
import gzip
import json
import pathlib

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import input_gen as ig
from input_gen_models import WideAndDeepClassifier, census_folder
from input_gen_models.binary_labels import BinaryLabels
from tests.helpers import batches, example
from tests.tables.tables import save


def served(folder, records):
    """Through the export's own signature, in a graph of its own."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        signature = meta.signature_def["serving_default"]
        feed = {signature.inputs["examples"].name: records}
        return session.run(signature.outputs["logistic"].name, feed)


def read_csv(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_the_census_preset_learns_and_its_export_scores_raw_rows_as_predict_does(cli, tmp_path):
    cli("train", "--gin_file=census.gin", "--model_dir=run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())["eval"]
    assert metrics["examples"] == 16_281 and metrics["auc"] >= 0.9

    cli("predict", "--model_dir=run", "--output=scores.csv", "--passthrough=fnlwgt")
    scored = read_csv("scores.csv")
    with gzip.open(pathlib.Path(census_folder(), "adult.test.gz"), "rt") as file:
        rows = list(csv.DictReader(file, skipinitialspace=True))
    assert [x["fnlwgt"] for x in scored] == [x["fnlwgt"] for x in rows]
    scores = np.array([float(x["logistic"]) for x in scored])
    labels = [x.pop("salary") == ">50K." for x in rows]
    assert roc_auc_score(labels, scores) == pytest.approx(metrics["auc"], abs=1e-5)

    cli("export", "--model_dir=run", "--export_dir=served")
    raw = [
        example(**{k: int(x) if x.isdigit() else x.encode() for k, x in row.items()})
        for row in rows
    ]
    np.testing.assert_allclose(served(tmp_path / "served", raw), scores, atol=1e-5)
    assert ig.Analysis.load(tmp_path / "served/assets.extra/analysis.json").examples == 32_561


def day(seed, count=600):
    random = np.random.default_rng(seed)
    tags = [random.choice(["a", "b", "c"], random.integers(3)).tolist() for _ in range(count)]
    return {
        "user id": [["=1+1", "00417", "@me", "-5"][n % 4] for n in range(count)],
        "größe (m²)": random.normal(size=count),
        "tags": tags,
        "seen": [list(range(n % 3)) for n in range(count)],
        "vector": random.normal(size=(count, 3)).tolist(),
        "times": [[0.5] * (n % 3) for n in range(count)],
        "flag": [[True, False, None][n % 3] for n in range(count)],
        "clicked": ["a" in each for each in tags],
    }


@pytest.mark.slow
def test_the_table_preset_trains_day_after_day_on_any_columns(cli, tmp_path):
    for number in (1, 2, 3):
        save(tmp_path / f"lake/date={number}/a.parquet", day(number, 2000))
    macros = ["LABEL='clicked'", "EVAL_DATA='lake/date=3'", "Model.learning_rate=0.05"]

    def train(number):
        params = (f"--gin_param={x}" for x in (*macros, f"DATA='lake/date={number}'"))
        cli("train", "--gin_file=table.gin", "--model_dir=run", *params)
        metrics = json.loads((tmp_path / "run/metrics.json").read_text())["eval"]
        return metrics, (tmp_path / "run/analysis.json").read_text()

    (first, analysis), (second, later) = train(1), train(2)
    assert second["global_step"] > first["global_step"] and second["auc"] > 0.98
    assert later == analysis

    new = {key: values for key, values in day(4, 8).items() if key != "clicked"}
    save(tmp_path / "new.parquet", new)
    for output in ("a.csv", "a.parquet"):
        flags = ["--passthrough=user id,tags", f"--output={output}"]
        cli("predict", "--model_dir=run", "new.parquet", *flags)
    as_csv, as_parquet = read_csv("a.csv"), pq.read_table("a.parquet").to_pydict()
    assert [x["user id"] for x in as_csv[:4]] == ["'=1+1", "00417", "'@me", "-5"]
    assert (as_parquet["user id"], as_parquet["tags"]) == (new["user id"], new["tags"])
    assert [json.loads(x["tags"]) for x in as_csv] == new["tags"]
    scores = np.ravel(as_parquet["logistic"])
    np.testing.assert_allclose([float(x["probabilities_1"]) for x in as_csv], scores, atol=1e-6)

    def as_stored(value):
        if isinstance(value, list):
            return [x.encode() if isinstance(x, str) else x for x in value]
        return value.encode() if isinstance(value, str) else value * 1

    cli("export", "--model_dir=run", "--export_dir=served")
    rows = ({k: x[n] for k, x in new.items() if x[n] is not None} for n in range(8))
    raw = [example(**{k: as_stored(x) for k, x in row.items() if np.size(x)}) for row in rows]
    np.testing.assert_allclose(served(tmp_path / "served", raw), scores, atol=1e-5)


@pytest.mark.slow
def test_a_model_folder_keeps_its_positive_labels(tmp_path):
    def train(number, positive=None):
        path = save(tmp_path / f"{number}.csv", "x,y\n" + "0,a\n1,b\n" * (32 + number))
        data = ig.TableInputGenerator(path, label_keys="y", num_epochs=8, batch_size=16)
        model = WideAndDeepClassifier(positive, learning_rate=0.05)
        return ig.train_eval(model, data, data, model_dir=tmp_path / "run")["eval"]

    train(1, ["a"])
    train(2)
    data = ig.TableInputGenerator(tmp_path / "2.csv")
    rows = ig.predict(WideAndDeepClassifier(), data, model_dir=tmp_path / "run", passthrough=["y"])
    assert {(x["y"], round(x["logistic"].item())) for x in rows} == {(b"a", 1), (b"b", 0)}
    for changed in (["b"], ["a", "b"]):
        with pytest.raises(ig.SpecError, match="but this model was trained with 'a'"):
            train(2, changed)
    (later,) = ig.Analysis.load(tmp_path / "run/analysis.json").labels.values()
    labels = BinaryLabels("y", later, ["a", "first"])  # A new spelling changes no meaning.
    labels.require_the_meaning_of(["a"])
    assert labels(tf.constant(["first", " A.", "b", "B\t"])).numpy().tolist() == [1, 1, 0, 0]
    with pytest.raises(tf.errors.InvalidArgumentError, match="y is c, but this model was trained"):
        labels(tf.constant(["a", "c"]))


@pytest.mark.slow
def test_commands_read_new_data_by_the_folders_specs(cli, tmp_path):
    save(tmp_path / "a.csv", "zip,age,tags,y\n007,1,a|b,0\n8,2,c,1\n")
    save(tmp_path / "b.csv", "zip,age,tags,more,y\n7,1,a|b,d,0\n8,2,c,e|f,1\n")
    save(tmp_path / "c.csv", "zip,age,tags,y\n7,old,a,0\n")
    params = ["DATA='a.csv'", "EVAL_DATA='a.csv'", "LABEL='y'", "InputGenerator.batch_size=2"]
    params.append("TableInputGenerator.list_separator='|'")
    cli("train", "--gin_file=table.gin", "--model_dir=run", *(f"--gin_param={x}" for x in params))
    assert "'age' holds 'old'" in cli("validate", "--model_dir=run", "c.csv", status=1).out
    cli("predict", "--model_dir=run", "b.csv", "--passthrough=zip,tags,more", "--output=a.parquet")
    assert pq.read_table("a.parquet", columns=["zip", "tags", "more"]).to_pydict() == {
        "zip": ["7", "8"],
        "tags": [["a", "b"], ["c"]],
        "more": [["d"], ["e", "f"]],
    }


@pytest.mark.parametrize("positive", [1, "yes", "click", "Paid"])
def test_the_default_positive_label_is_no_negation(positive):
    negative = {1: 0, "yes": "no", "click": "no_click", "Paid": "unpaid"}[positive]
    labels = np.array([positive, negative, negative, negative])
    facts = ig.analyze(ig.ArrayInputGenerator({"x": np.arange(4.0)}, {"y": labels})).labels["y"]
    assert BinaryLabels("y", facts, None)(tf.constant(labels)).numpy().tolist() == [1, 0, 0, 0]


@pytest.mark.slow
def test_nan_scores_as_a_null_does(tmp_path):
    price = np.where(np.arange(64) % 8 == 1, np.nan, np.arange(64.0) % 8)
    data = ig.ArrayInputGenerator({"price": price}, {"y": price > 3}, batch_size=16)
    ig.train_eval(model := WideAndDeepClassifier(), data, model_dir=tmp_path, max_steps=20)
    new = ig.ArrayInputGenerator({"price": np.array([np.nan, None, 0])})
    nan, null, zero = (x["logistic"].item() for x in ig.predict(model, new, model_dir=tmp_path))
    assert nan == pytest.approx(null) != zero


@pytest.mark.parametrize(
    ("labels", "positive", "message"),
    [
        (["a", "b", "c"], None, "holds 'a', 'b', 'c'.*positive_labels"),
        (
            ["no", "yes"],
            ["Yes"],
            "positive_labels lists 'Yes', but the label 'y' holds 'no', 'yes'",
        ),
        ([0, 1], ["yes"], "the label 'y' holds numbers"),
    ],
)
def test_labels_that_are_not_clearly_binary_are_refused(labels, positive, message):
    data = ig.ArrayInputGenerator({"x": np.arange(len(labels))}, {"y": np.array(labels)})
    with pytest.raises(ig.SpecError, match=message):
        WideAndDeepClassifier(positive, analysis=ig.analyze(data))


@pytest.mark.slow
def test_the_model_works_in_a_plain_estimator(tmp_path):
    rating = np.arange(400) % 5 + 1
    data = ig.ArrayInputGenerator({"x": rating * 0.5}, {"rating": rating})
    model = WideAndDeepClassifier([4, 5], analysis=ig.analyze(data), learning_rate=0.05)
    estimator = ig.load_estimator().Estimator(model.model_fn, tmp_path)
    estimator.train(data.for_model(model).create_dataset_input_fn("train"), steps=60)
    found = estimator.evaluate(data.for_model(model).create_dataset_input_fn("eval"))
    assert found["accuracy"] == 1 and found["label/mean"] == pytest.approx(0.4)


def test_the_data_commands_take_tables(cli, tmp_path):
    save(tmp_path / "t/day=1/a.csv", "id;price;tags\n007;1,5;a|b\n008;;c\n")
    save(tmp_path / "t/day=2/a.csv", "id;price;tags\n009;x;c\n")
    flags = ["--list_separator=|", "--partitions=day=0..1"]
    facts = json.loads(cli("inspect", "t", "--json", "--save_specs=specs.json", *flags).out)
    assert facts["records"] == 2 and facts["features"]["price"]["missing"] == 0.5
    assert "'tags': ig.FeatureSpec((None,), 'string')" in cli("inspect", "t", *flags).out
    assert json.loads(cli("show", "t", "--json", "--mode=eval", *flags).out)[0] == {
        "day": 1,
        "id": "007",
        "price": 1.5,
        "tags": ["a", "b"],
    }
    report = cli("validate", "t", "--specs=specs.json", flags[0], status=1).out
    assert "3 examples, 1 bad" in report and "a.csv, line 2: feature 'price' holds 'x'" in report
    assert "examples/s" in cli("bench", "t", "--seconds=0.1", *flags).out
    assert "2 examples" in cli("analyze", "t", "--output=a.json", *flags).out
    assert ig.Analysis.load("a.json").features["tags"]["vocabulary"] == ["a", "b", "c"]

    assert "nulls in 'price'" in cli("convert", "--table=t", "--output=records", *flags).err
    (batch,) = batches(ig.FilePatternInputGenerator("records/train-*"))
    assert batch["price"].tolist() == [1.5, 0] and batch["id"].tolist() == [b"007", b"008"]
    assert batch["tags"].tolist() == [[b"a", b"b"], [b"c", b""]]
    failed = cli("convert", "--table=t", "--output=r", "--label_keys=price", *flags, status=1)
    assert "line 3: feature 'price' is null" in failed.err


def test_show_refuses_json_where_it_can_only_draw(cli):
    assert "validate --against" in cli("show", "a.csv", "--against=run", "--json", status=1).err
