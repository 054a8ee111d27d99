"""Metrics by group and by slice, and calibration, against scikit-learn."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import input_gen as ig
from input_gen.training import groups
from input_gen_models import CannedLinearClassifier, TableModel

_random = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": _random.normal(size=1003).astype(np.float32),
        "w": _random.random(1003).astype(np.float32) * 3,
        "user": _random.integers(0, 60, 1003),
        "country": _random.choice(["DE", "FR", "Côte d'Ivoire"], 1003),
    }
)
ROWS["y"] = (_random.logistic(size=1003) < ROWS.x).astype(int)
SPECS = {key: ig.FeatureSpec((), "float32") for key in "xw"}


def by_group(rows):
    """Each group counts by the mean of its examples' weights."""
    aucs, ndcgs = [], []
    for _, own in rows.groupby("user"):
        if (own.y > 0).nunique() == 2:
            aucs.append(
                (metrics.roc_auc_score(own.y > 0, own.score, sample_weight=own.w), own.w.mean())
            )
        found = metrics.ndcg_score([own.y], [own.score], k=10) if len(own) > 1 else own.y.max() > 0
        ndcgs.append((found, own.w.mean()))
    return [
        np.average(*np.transpose(x)[:1], weights=np.transpose(x)[1]) if x else np.nan
        for x in (aucs, ndcgs)
    ]


def expected(rows):
    weighted = {"sample_weight": rows.w}
    return {
        "examples": len(rows),
        "loss": metrics.log_loss(rows.y, rows.score, **weighted),
        "auc": metrics.roc_auc_score(rows.y, rows.score, **weighted),
        "calibration": (rows.score @ rows.w) / (rows.y @ rows.w),
        **dict(zip(("group_auc", "ndcg@10"), by_group(rows), strict=True)),
    }


class Own(ig.Model):
    feature_spec, label_spec, weight_key = SPECS, ig.FeatureSpec((), "float32", name="y"), "w"

    def network(self):
        return tf.keras.Sequential([tf.keras.layers.Reshape([1]), tf.keras.layers.Dense(1)])

    def loss(self, outputs, labels):
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, outputs[:, 0])

    def metrics(self, outputs, labels):
        return {"brier": tf.square(tf.sigmoid(outputs[:, 0]) - labels)}

    def predictions(self, outputs):
        return {"logistic": tf.sigmoid(outputs)}


def canned():
    column = tf.feature_column.numeric_column("x")
    return ig.load_estimator().LinearClassifier([column], weight_column="w")


MODELS = {
    "own": Own,
    "estimator": canned,
    "wrapper": lambda: CannedLinearClassifier(
        feature_spec=SPECS, label_spec=None, num_classes=2, weight_key="w"
    ),
    "table": lambda: TableModel(weight_key="w"),
}


def data(tmp_path, **options):
    ROWS.to_parquet(tmp_path / "rows.parquet")
    options = {"feature_spec": SPECS, "label_keys": "y", "batch_size": 64} | options
    return ig.TableInputGenerator(tmp_path / "rows.parquet", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "remainder"), [(kind, "keep") for kind in MODELS] + [("own", "pad")]
)
def test_groups_and_slices_equal_scikit_learns(tmp_path, kind, remainder):
    model, test, run = MODELS[kind](), data(tmp_path, remainder=remainder), tmp_path / "run"
    keys = {"group_by": "user", "slice_by": ["country"]}
    found = ig.train_eval(model, data(tmp_path), test, model_dir=run, max_steps=20, **keys)["eval"]
    scores = [x["logistic"].item() for x in ig.predict(model, data(tmp_path), model_dir=run)]
    rows = ROWS.assign(score=scores)
    for suffix, own in [("", rows), *((f"/country={k}", x) for k, x in rows.groupby("country"))]:
        wanted, is_called = expected(own), own.score > 0.5
        if kind == "own":
            wanted["brier"] = metrics.brier_score_loss(own.y, own.score, sample_weight=own.w)
        else:
            for name in ("accuracy", "precision", "recall"):
                wanted[name] = getattr(metrics, f"{name}_score")(
                    own.y, is_called, sample_weight=own.w
                )
        assert {name: found[name + suffix] for name in wanted} == pytest.approx(wanted, abs=1e-4)
    whole = {name for name in found if "=" not in name} - {"global_step"}
    assert {f"{name}/country=DE" for name in whole} <= found.keys()
    events = tf.compat.v1.train.summary_iterator(str(next((run / "eval").glob("events*"))))
    tags = {value.tag: value for event in events for value in event.summary.value}
    assert tags["calibration_curve"].image.encoded_image_string.startswith(b"\x89PNG")
    assert tags["auc/country=DE"].simple_value == pytest.approx(found["auc/country=DE"])


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["ndcg@10", "loss/country=FR", "calibration"])
def test_each_can_pick_the_best_checkpoint(tmp_path, metric):
    keys = {"group_by": "user", "slice_by": "country", "best_metric": metric, "model_dir": tmp_path}
    inputs = data(tmp_path), data(tmp_path)
    values = {
        steps: ig.train_eval(Own(learning_rate=0.7), *inputs, max_steps=steps, **keys)["eval"][
            metric
        ]
        for steps in (1, 4, 9)
    }
    badness = {"ndcg@10": lambda x: -x, "calibration": lambda x: abs(x - 1)}.get(metric, float)
    best = min(values, key=lambda steps: badness(values[steps]))
    assert json.loads((tmp_path / "best.json").read_text())["step"] == best


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "usr"}, "'usr'. Did you mean 'user'"),
        ({"slice_by": ["country"], "best_metric": "acu/country=DE"}, "best_metric"),
    ],
)
def test_a_mistake_shows_before_training(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        ig.train_eval(
            Own(), data(tmp_path), data(tmp_path), model_dir=tmp_path, max_steps=1, **options
        )
    assert not tf.train.latest_checkpoint(tmp_path)


def test_a_null_is_a_slice_of_its_own_and_a_date_is_spelt_out(tmp_path):
    (tmp_path / "a.csv").write_text(
        "x,w,y,floor,day\n1,1,1,0,2026-03-01\n1,1,0,,2026-03-01\n1,1,0,,\n"
    )
    rows = ig.TableInputGenerator(tmp_path / "a.csv", label_keys="y")
    found = ig.train_eval(
        Own(), rows, rows, model_dir=tmp_path, max_steps=1, slice_by=["floor", "day"]
    )
    counts = {k.partition("/")[2]: x for k, x in found["eval"].items() if k.startswith("examples/")}
    assert counts == {"floor=0": 1, "floor=": 2, "day=2026-03-01": 2, "day=": 1}


ROW = st.tuples(
    st.integers(0, 3), st.integers(-2, 2), st.integers(0, 2), st.sampled_from([0.5, 1, 4])
)


@given(st.lists(ROW, min_size=1, max_size=50), st.booleans())
def test_ties_grades_and_spilling_to_files(rows, spills):
    table = pd.DataFrame(rows, columns=["user", "score", "y", "w"])
    found = groups.Groups()
    for user, score, label, weight in rows:
        found.add(np.array([(0, user, score, label, weight)], groups.ROW))
    if spills:
        found._spill()
    np.testing.assert_allclose(np.ravel(list(found.results(1).values())), by_group(table))


def given_scores(features, labels, mode):
    step = tf.compat.v1.train.get_global_step()
    predictions = {"logistic": features["score"]}
    return tf.estimator.EstimatorSpec(mode, predictions, tf.zeros([]), step.assign_add(1))


def measured(tmp_path, rows, **keys):
    table = ig.ArrayInputGenerator(rows, label_keys="y", batch_size=10_000)
    return ig.train_eval(given_scores, table, table, model_dir=tmp_path, max_steps=1, **keys)[
        "eval"
    ]


@pytest.mark.slow
def test_hundreds_of_slices_leave_every_auc_exact(tmp_path):
    random = np.random.default_rng(0)
    logits = random.choice([-12, 12], 100_000) + random.normal(size=100_000)
    rows = pd.DataFrame(
        {"score": np.float32(1 / (1 + np.exp(-logits))), "s": np.arange(100_000) % 900}
    )
    rows["y"] = (random.logistic(size=100_000) < 2 * (logits - 11.5 * np.sign(logits))).astype(int)
    found = measured(tmp_path, rows, slice_by="s")
    for name, own in (("auc", rows), ("auc/s=7", rows[rows.s == 7])):
        assert found[name] == pytest.approx(metrics.roc_auc_score(own.y, own.score), abs=1e-6)


@pytest.mark.parametrize(
    "keys", [np.float32([16_777_214, 16_777_216, 0.1, -0.0, 0.0]), [0.3, 0.1 + 0.2, 0.1, -0.0, 0.0]]
)
def test_groups_and_slices_are_told_apart_by_their_exact_values(tmp_path, keys):
    scores = np.float32([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.7, 0.8])
    rows = pd.DataFrame({"k": np.repeat(keys, 2), "score": scores, "y": [0, 1] * 5})
    found = measured(tmp_path, rows, group_by="k", slice_by="k")
    counts = {name: x for name, x in found.items() if name.startswith("examples/")}
    assert found["group_auc"] == 1 and sorted(counts.values()) == [2, 2, 2, 4]
    assert counts["examples/k=0.1"] == 2


def test_ratings_that_are_taken_for_classes_cannot_be_grouped_and_are_told_why(tmp_path):
    table = ig.ArrayInputGenerator(
        ROWS[["x", "user"]].assign(y=np.arange(1003) % 5), label_keys="y"
    )
    with pytest.raises(ig.SpecError, match=r"ratings.*TableModel\(task='regression'\)"):
        ig.train_eval(TableModel(), table, table, model_dir=tmp_path, max_steps=1, group_by="user")


@pytest.mark.parametrize("name", ["fpr", "crps", "wape", "hit_loss_ratio"])
def test_a_metric_that_is_not_ours_needs_its_direction(tmp_path, name):
    with pytest.raises(ValueError, match=f"'{name}'.*set higher_is_better"):
        measured(tmp_path, ROWS[["x", "y"]], best_metric=name)
