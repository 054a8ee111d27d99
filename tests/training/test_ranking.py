"""The AUC and the average precision, against scikit-learn's of the same scores."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import average_precision_score, roc_auc_score

import input_gen as ig
from input_gen.training import ranking
from input_gen_models import CannedLinearClassifier

ROWS = 100_000
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=ROWS).astype(np.float32)
RARE = (RANDOM.random(ROWS) < 1 / (1 + np.exp(7 - 0.9 * X))).astype(np.int64)
WEIGHTS = RANDOM.integers(0, 4, ROWS).astype(np.float32)


def estimator_of(version):
    api = tf.estimator if version == 2 else tf.compat.v1.estimator
    columns = [tf.feature_column.numeric_column("x")]
    return api.LinearClassifier(columns, optimizer="Adagrad", weight_column="w")


@pytest.mark.slow
@pytest.mark.by_version
@pytest.mark.parametrize(
    "make",
    [
        lambda: estimator_of(1),
        lambda: estimator_of(2),
        lambda: CannedLinearClassifier(
            feature_spec=None, label_spec=None, num_classes=2, weight_key="w", learning_rate=1
        ),
    ],
    ids=["version 1", "version 2", "ready-made"],
)
def test_a_rare_class_is_ranked_as_scikit_learn_ranks_it(tmp_path, make):
    data = ig.ArrayInputGenerator({"x": X, "w": WEIGHTS}, RARE, batch_size=8192)
    found = ig.train_eval(make(), data, data, model_dir=tmp_path, max_steps=20)["eval"]
    weights = {
        x: tf.train.load_variable(str(tmp_path), x) for x, _ in tf.train.list_variables(tmp_path)
    }
    (slope,) = (x.item() for name, x in weights.items() if name.endswith("x/weights"))
    for name, measure in (
        ("auc", roc_auc_score),
        ("auc_precision_recall", average_precision_score),
    ):
        assert found[name] == pytest.approx(
            measure(RARE, X * slope, sample_weight=WEIGHTS), abs=1e-5
        )


def tally_of(labels, scores):
    tally = ranking.Tally()
    for rows in np.array_split(np.arange(len(labels)), 50):
        tally.add(labels[rows] > 0, np.float32(scores[rows]), np.ones(len(rows), np.float32))
    return tally


def test_constant_scores_have_the_precision_of_chance():
    tally = tally_of(np.arange(1000) < 10, np.full(1000, 0.3))
    assert (tally.auc(), tally.average_precision()) == pytest.approx((0.5, 0.01))
    assert np.isnan(tally_of(np.zeros(99), np.zeros(99)).auc())


def test_scores_that_differ_only_beyond_float32_are_ranked():
    tally, scores = ranking.Tally(), 1.7e9 + X
    for rows in np.array_split(np.arange(len(X)), 50):
        tally.add(RARE[rows] > 0, scores[rows], np.ones(len(rows)))
    assert tally.auc() == pytest.approx(roc_auc_score(RARE, scores), abs=1e-6)


def test_a_score_that_is_nan_has_no_rank():
    assert np.isnan(tally_of(np.arange(99) % 2, np.where(np.arange(99) == 5, np.nan, 0.5)).auc())
