import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import batches


def numbers(**options):
    return ig.ArrayInputGenerator({"x": np.arange(4)}, {"y": np.arange(4)}, batch_size=4, **options)


def test_it_gets_the_mode_and_may_branch_on_tensors():
    seen = []

    def preprocess(features, labels, mode):
        seen.append((mode, labels is None))
        if tf.reduce_sum(features["x"]) > 5:
            features = {"x": -features["x"]}
        return features, labels

    assert batches(numbers(preprocess_fn=preprocess))[0][0]["x"].tolist() == [0, -1, -2, -3]
    assert set(batches(numbers(preprocess_fn=preprocess), "predict")[0]) == {"x"}
    assert set(seen) == {("eval", False), (tf.estimator.ModeKeys.PREDICT, True)}
    assert seen[-1][0] == "predict"


def test_output_specs_are_checked():
    with pytest.raises(ig.SpecError, match="'x' as int64 .* float32"):
        batches(
            numbers(
                preprocess_fn=lambda f, y: (f, y),
                out_feature_spec={"x": ig.FeatureSpec((), "float32")},
            )
        )
    with pytest.raises(ig.SpecError, match="no 'z' among its labels"):
        batches(numbers(out_label_spec={"z": ig.FeatureSpec((), "int64")}))
    with pytest.raises(ig.SpecError, match=r"must return \(features, labels\)"):
        batches(numbers(preprocess_fn=lambda features, labels: features))


def test_randomness_that_ignores_the_seed_is_pointed_out(caplog):
    numbers(preprocess_fn=lambda f, y: ({"x": tf.random.uniform([4])}, y)).create_dataset("train")
    assert "RandomUniform" in caplog.text and "stateless" in caplog.text


def test_a_generators_own_preprocessing_runs_before_the_models_and_each_once():
    class Doubling:
        feature_spec = label_spec = None

        def preprocess(self, features, labels):
            return {"x": features["x"] * 2}, labels

    generator = numbers(preprocess_fn=lambda f, y: ({"x": f["x"] + 1}, y))
    assert batches(generator.for_model(Doubling()).for_model(Doubling()))[0][0]["x"].tolist() == [
        2,
        4,
        6,
        8,
    ]
    assert batches(generator)[0][0]["x"].tolist() == [1, 2, 3, 4]
