"""A table model's folder, from run to run."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen_models import TableModel
from tests.helpers import saved_step

pytestmark = pytest.mark.slow


def day(seed, rows=600):
    random = np.random.default_rng(seed)
    columns = {"a": random.normal(size=rows), "c": random.choice(list("pqr"), rows)}
    columns |= {"b": random.normal(size=rows), "d": random.choice(list("st"), rows)}
    table = pd.DataFrame(columns)
    return table.assign(y=table.a + 2 * (table.c == "p") + 3 * (table.d == "s") + table.b > 2)


def reading(tmp_path, seed, **options):
    day(seed).to_parquet(path := tmp_path / f"{seed}.parquet")
    return ig.TableInputGenerator(path, label_keys="y", **{"num_epochs": 10} | options)


def test_a_column_is_added_or_dropped_and_the_other_weights_stay(tmp_path):
    run = tmp_path / "run"

    def logits(seed, rate, **options):
        ig.train_eval(
            TableModel(learning_rate=rate), reading(tmp_path, seed, **options), model_dir=run
        )
        return [x["logits"] for x in ig.predict(TableModel(), reading(tmp_path, 9), model_dir=run)]

    logits(0, 0.01, exclude=["b", "d"])
    before = logits(1, 0, num_epochs=40)  # The moving average comes to rest.
    both = {"b": "float64", "d": "string"}
    np.testing.assert_allclose(logits(2, 0, dtypes=both, num_epochs=1), before, atol=0.01)
    assert (
        np.mean((np.array(logits(3, 0.01)) > 0) == day(9).y)
        > 0.93
        > np.mean((np.array(before) > 0) == day(9).y)
    )
    without = np.array(logits(4, 0, exclude=["a"], num_epochs=1))
    assert (
        np.mean((without > 0) == day(9).y) > 0.8 and abs(np.corrcoef(without, day(9).a)[0, 1]) < 0.1
    )


def test_a_change_of_columns_that_trains_nothing_is_not_passed_over(tmp_path):
    ig.train_eval(TableModel(), reading(tmp_path, 0, num_epochs=1), model_dir=tmp_path / "run")
    fewer = ig.TableInputGenerator(
        tmp_path / "0.parquet", label_keys="y", num_epochs=1, exclude=["a"]
    )
    with pytest.raises(ig.SpecError, match="drop 'a', but no step was trained"):
        ig.train_eval(TableModel(), fewer, model_dir=tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_units": [3]}, "such as its hidden_units"),
        ({"hidden_units": [64, 64, 64]}, "such as its hidden_units"),
        ({"task": "regression"}, "this model folder's is binary"),
        ({"max_ids": 64}, "cannot shrink"),
    ],
)
def test_settings_that_the_weights_cannot_follow_are_refused(tmp_path, options, message):
    ig.train_eval(TableModel(), reading(tmp_path, 0, num_epochs=1), model_dir=tmp_path / "run")
    with pytest.raises(ValueError, match=message):
        ig.train_eval(TableModel(**options), reading(tmp_path, 1), model_dir=tmp_path / "run")


class Crash(tf.compat.v1.train.SessionRunHook):
    left = 420

    def after_run(self, run_context, run_values):
        self.left -= 1
        if not self.left:
            raise MemoryError


def test_a_broken_run_stops_where_an_unbroken_one_does_with_its_weights(tmp_path):
    def train(name, **options):
        data = reading(tmp_path, 0, num_epochs=None)
        options |= {"save_checkpoints_steps": 175, "deterministic": True}
        ig.train_eval(TableModel(), data, model_dir=tmp_path / name, **options)
        return [x["logits"] for x in ig.predict(TableModel(), data, model_dir=tmp_path / name)]

    with pytest.raises(MemoryError):
        train("broken", hooks=[Crash()])
    np.testing.assert_array_equal(train("broken"), train("unbroken"))
    assert saved_step(tmp_path / "broken") == saved_step(tmp_path / "unbroken") > 420


def test_preprocessing_and_padding_change_no_score(tmp_path):
    lists = [[7] * (n % 4) + [3] * (n % 2) for n in range(200)]

    def data(batch_size):
        options = {"batch_size": batch_size, "preprocess_fn": lambda x, y: (x, y)}
        return ig.ArrayInputGenerator({"seen": lists}, np.arange(200) % 2, **options)

    results = ig.train_eval(TableModel(), data(8), data(8), model_dir=tmp_path, max_steps=150)
    alone, together = (
        [x["logistic"] for x in ig.predict(TableModel(), data(size), model_dir=tmp_path)]
        for size in (1, 200)
    )
    np.testing.assert_allclose(alone, together, atol=1e-5)
    assert results["eval"]["auc"] == 1
