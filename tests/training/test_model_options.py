"""Example weights, streaming metrics, clipping, averaging and adamw, against NumPy and sklearn."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import input_gen as ig
import input_gen_models as models
from input_gen.training import devices, inputs, optimizers
from input_gen.training.metrics import with_counts
from tests.helpers import batches, example, run_forked
from tests.training import toy

RANDOM = np.random.default_rng(1)
WEIGHTS = RANDOM.choice(np.float32([0, 0.5, 1, 4]), 37)
SCORES = RANDOM.integers(1, 20, 37).astype(np.float32) / 20 + 0.001  # No two share a threshold.
CLICKS = (RANDOM.random(37) < SCORES).astype(np.float32)
SPECS = {"x": ig.FeatureSpec((3,), "float32"), "w": ig.FeatureSpec((), "float32")}


def weighted_data(weights=WEIGHTS, **options):
    return ig.ArrayInputGenerator({"x": toy.POINTS, "w": weights}, toy.TARGETS, **options)


def gradient(found, features, labels):
    weights = features.get("w", np.ones(len(labels)))
    return 2 * features["x"].T @ (weights * (features["x"] @ found - labels)) / weights.sum()


def path_of(data, steps, change=lambda x: toy.RATE * x):
    """The weights before the first step, and after each."""
    path = [np.zeros(3)]
    for batch in batches(data, "train", steps):
        path.append(path[-1] - change(gradient(path[-1], *batch)))
    return path


def clipped(norm):
    return lambda x: toy.RATE * x * min(1, norm / np.linalg.norm(x))


def average_of(path, decay):
    average = path[0]
    for each in path[1:]:
        average = decay * average + (1 - decay) * each
    return average


def served(folder, **tensors):
    signature = tf.saved_model.load(str(folder)).signatures["tensors"]
    return signature(**{key: tf.constant(x) for key, x in tensors.items()})


@pytest.mark.parametrize("remainder", ["keep", "pad"])
def test_weights_count_in_training_and_evaluation_and_are_not_asked_for_later(tmp_path, remainder):
    model, data = toy.Line(feature_spec=SPECS, weight_key="w"), weighted_data(batch_size=8)
    test = weighted_data(batch_size=8, remainder=remainder)
    results = ig.train_eval(model, data, test, model_dir=tmp_path, max_steps=4)["eval"]
    wanted = path_of(data, 4)[-1]
    np.testing.assert_allclose(toy.weights(tmp_path), wanted, rtol=1e-5)
    losses = (toy.POINTS @ wanted - toy.TARGETS) ** 2
    assert results["loss"] == pytest.approx(np.average(losses, weights=WEIGHTS), rel=1e-4)
    assert results["label"] == pytest.approx(np.average(toy.TARGETS, weights=WEIGHTS), rel=1e-5)
    assert results["examples"] == 37

    scores = [x["outputs"] for x in ig.predict(model, toy.data(), model_dir=tmp_path)]
    np.testing.assert_allclose(np.ravel(scores), toy.POINTS @ wanted, atol=1e-5)
    folder = ig.export(model, model_dir=tmp_path, export_dir=tmp_path / "export")
    np.testing.assert_allclose(served(folder, x=toy.POINTS)["outputs"], scores, atol=1e-5)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_weight_is_an_error(tmp_path, bad):
    data = weighted_data(np.float32([bad] * 37))
    with pytest.raises(ig.DataError, match="weight of an example, in w, is negative, NaN"):
        ig.train_eval(
            toy.Line(feature_spec=SPECS, weight_key="w"), data, model_dir=tmp_path, max_steps=1
        )


def test_bad_options_are_named(tmp_path):
    for options, message in [({"ema_decay": 1}, "between 0 and 1"), ({"clip_norm": 0}, "above 0")]:
        with pytest.raises(ValueError, match=message):
            toy.Line(**options)
    with pytest.raises(ig.SpecError, match="weight_key 'w'.*feature_spec"):
        ig.train_eval(toy.Line(weight_key="w"), weighted_data(), model_dir=tmp_path, max_steps=1)


class Scorer(ig.Model):
    """Its score is its feature, whatever it learns."""

    def network(self):
        dense = tf.keras.layers.Dense(1, kernel_initializer="ones", use_bias=False)
        return tf.keras.Sequential([tf.keras.layers.Reshape([1]), dense])

    def loss(self, outputs, labels):
        return 0 * outputs[:, 0]

    def metrics(self, outputs, labels, weights):
        updated = tf.keras.metrics.AUC()
        updated.update_state(labels, outputs[:, 0], weights)
        return {
            "pair": tf.compat.v1.metrics.auc(labels, outputs[:, 0], weights),
            "updated": updated,
            "left to us": tf.keras.metrics.AUC(),
            "unweighted": tf.compat.v1.metrics.auc(labels, outputs[:, 0]),
        }


def scored(**options):
    return ig.ArrayInputGenerator({"s": SCORES, "w": WEIGHTS}, CLICKS, batch_size=16, **options)


def assert_aucs(results):
    for name in ("pair", "updated", "left to us"):
        wanted = roc_auc_score(CLICKS, SCORES, sample_weight=WEIGHTS)
        assert results[name] == pytest.approx(wanted, abs=1e-5), name
    assert results["unweighted"] == pytest.approx(roc_auc_score(CLICKS, SCORES), abs=1e-5)


def test_streaming_auc_matches_sklearn_with_and_without_padding(tmp_path):
    tests = {"kept": scored(), "padded": scored(remainder="pad")}
    results = ig.train_eval(
        Scorer(weight_key="w"), scored(), tests, model_dir=tmp_path, max_steps=1
    )
    for each in results.values():
        assert_aucs(each)


def test_streaming_auc_under_a_tpu_estimator(tmp_path):
    model = Scorer(weight_key="w", ema_decay=0.5, clip_norm=1)
    estimators = devices.Estimators(with_counts(model.model_fn), str(tmp_path))
    estimator = estimators.on_tpu(16, use_tpu=False)
    estimator.train(inputs.input_fn_of(scored(), "train"), max_steps=1)
    assert_aucs(estimator.evaluate(inputs.input_fn_of(scored(remainder="pad"), "eval"), steps=3))


@pytest.mark.slow
def test_a_streaming_metric_that_cannot_know_the_weights_is_refused_before_training(tmp_path):
    class Unaware(Scorer):
        def metrics(self, outputs, labels):
            return {"auc": tf.compat.v1.metrics.auc(labels, outputs[:, 0])}

    with pytest.raises(ig.SpecError, match="'auc' would ignore weight_key"):
        ig.train_eval(Unaware(weight_key="w"), scored(), scored(), model_dir=tmp_path, max_steps=1)
    assert not tf.train.latest_checkpoint(tmp_path)


@pytest.mark.slow
def test_the_table_model_takes_all_three_options(tmp_path):
    model = models.WideAndDeepClassifier(
        weight_key="w", clip_norm=1, ema_decay=0.5, learning_rate=0.1
    )
    results = ig.train_eval(
        model, scored(), scored(remainder="pad"), model_dir=tmp_path, max_steps=9
    )
    scores = [x["logistic"][0] for x in ig.predict(model, scored(), model_dir=tmp_path)]
    wanted = roc_auc_score(CLICKS, scores, sample_weight=WEIGHTS)
    assert results["eval"]["auc"] == pytest.approx(wanted, abs=1e-3)
    assert abs(wanted - roc_auc_score(CLICKS, scores)) > 5e-3
    folder = ig.export(model, model_dir=tmp_path, export_dir=tmp_path / "export")
    np.testing.assert_allclose(served(folder, s=SCORES)["logistic"][:, 0], scores, atol=1e-6)


def test_clipping_matches_numpy(tmp_path):
    data = toy.data(batch_size=8)
    ig.train_eval(toy.Line(clip_norm=4), data, model_dir=tmp_path, max_steps=9)
    wanted = path_of(data, 9, clipped(4))[-1]
    np.testing.assert_allclose(toy.weights(tmp_path), wanted, rtol=1e-5)
    assert not np.allclose(wanted, path_of(data, 9)[-1], rtol=1e-2)


class Lookup(ig.Model):
    def network(self):
        return tf.keras.layers.Embedding(3, 1, embeddings_initializer="ones", name="table")

    def loss(self, outputs, labels):
        return outputs[:, 0]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        # The gradient is (3/4, 1/4, 0), and not four rows of 1/4.
        ({"optimizer": optimizers.sgd, "clip_norm": 0.1}, 1 - 0.1 * np.array([3, 1, 0]) / 10**0.5),
        ({"optimizer": optimizers.adamw}, [-0.01, -0.01, 0.99]),
    ],
)
def test_an_embedding_is_clipped_and_decays_as_a_whole(tmp_path, options, wanted):
    data = ig.ArrayInputGenerator({"id": [0, 0, 0, 1]}, np.zeros(4), batch_size=4)
    ig.train_eval(Lookup(learning_rate=1.0, **options), data, model_dir=tmp_path, max_steps=1)
    found = tf.train.load_variable(str(tmp_path), "table/embeddings")[:, 0]
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_adamw_matches_numpy(tmp_path):
    model, data = toy.Line(), toy.data(batch_size=8)
    model.optimizer = lambda rate: optimizers.adamw(rate, weight_decay=0.3)
    ig.train_eval(model, data, model_dir=tmp_path, max_steps=12)
    found, first, second = np.zeros((3, 3))
    for step, batch in enumerate(batches(data, "train", 12), 1):
        slope = gradient(found, *batch)
        first, second = 0.9 * first + 0.1 * slope, 0.999 * second + 0.001 * slope**2
        direction = first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.999**step))
        found = found - toy.RATE * (direction + 0.3 * found)
    np.testing.assert_allclose(toy.weights(tmp_path), found, rtol=1e-4)


@pytest.mark.slow
def test_averages_match_numpy_in_evaluation_prediction_and_both_exports(tmp_path):
    model, data, run = toy.Line(ema_decay=0.8), toy.data(batch_size=8), tmp_path / "run"
    for steps in (3, 7):
        results = ig.train_eval(model, data, data, model_dir=run, max_steps=steps)["eval"]
    path = path_of(data, 7)
    wanted = average_of(path, 0.8)
    np.testing.assert_allclose(toy.weights(run), path[-1], rtol=1e-5)
    assert results["loss"] == pytest.approx(toy.loss_at(wanted), rel=1e-4)
    scores = [x["outputs"] for x in ig.predict(model, data, model_dir=run)]
    np.testing.assert_allclose(np.ravel(scores), toy.POINTS @ wanted, atol=1e-5)
    folder = ig.export(model, model_dir=run, export_dir=tmp_path / "export")
    np.testing.assert_allclose(served(folder, x=toy.POINTS)["outputs"], scores, atol=1e-5)

    serving_input_fn = data.for_model(model).create_serving_input_fn()
    own = tf.estimator.Estimator(model.model_fn, run).export_saved_model(str(run), serving_input_fn)
    signature = tf.saved_model.load(own).signatures["serving_default"]
    answer = signature(examples=tf.constant([example(x=toy.POINTS[0].tolist())]))
    np.testing.assert_allclose(answer["outputs"][0], scores[0], atol=1e-5)


@pytest.mark.slow
def test_averages_begin_at_a_warm_start_which_is_the_remedy_for_an_old_folder(tmp_path):
    old, model = tmp_path / "old", toy.Line(ema_decay=0.5)
    ig.train_eval(toy.Line(), toy.data(), model_dir=old, max_steps=2)
    with pytest.raises(ValueError, match="trained without ema_decay.*warm_start_from"):
        ig.train_eval(model, toy.data(), model_dir=old, max_steps=3)
    ig.train_eval(model, toy.data(), model_dir=tmp_path, max_steps=1, warm_start_from=old)
    found = tf.train.load_variable(str(tmp_path), "line/kernel/ExponentialMovingAverage")[:, 0]
    np.testing.assert_allclose(found, (toy.weights(old) + toy.weights(tmp_path)) / 2, rtol=1e-5)


@pytest.mark.slow
def test_two_mirrored_devices_weigh_clip_and_average_as_one_does(tmp_path):
    code = """if 1:
        import sys, tensorflow as tf, input_gen as ig
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
        from input_gen.training import devices
        from tests.training import toy, test_model_options as own
        devices.gpus = lambda: ["/device:CPU:0", "/device:CPU:1"]
        devices.session_config = lambda _: tf.compat.v1.ConfigProto(device_count={"CPU": 2})
        model = toy.Line(feature_spec=own.SPECS, weight_key="w", clip_norm=4, ema_decay=0.8)
        ig.train_eval(model, own.weighted_data(batch_size=16), model_dir=sys.argv[1], max_steps=6,
                      device="gpu")
    """
    run_forked(sys.executable, "-c", code, tmp_path)
    assert "CPU:1" in (tmp_path / "graph.pbtxt").read_text()
    path = path_of(weighted_data(batch_size=16), 6, clipped(4))
    np.testing.assert_allclose(toy.weights(tmp_path), path[-1], rtol=1e-5)
    found = tf.train.load_variable(str(tmp_path), "line/kernel/ExponentialMovingAverage")[:, 0]
    np.testing.assert_allclose(found, average_of(path, 0.8), rtol=1e-5)


def test_the_options_may_be_attributes_of_the_class_or_of_the_object(tmp_path):
    class Weighted(toy.Line):
        weight_key = "w"

    model, data = Weighted(feature_spec=SPECS, clip_norm=9), weighted_data(batch_size=8)
    assert (model.weight_key, model.clip_norm, model.ema_decay) == ("w", 9, None)
    model.clip_norm = 4
    ig.train_eval(model, data, model_dir=tmp_path, max_steps=3)
    np.testing.assert_allclose(toy.weights(tmp_path), path_of(data, 3, clipped(4))[-1], rtol=1e-5)


@pytest.mark.parametrize(
    ("optimizer", "cause"),
    [
        (lambda: tf.keras.optimizers.SGD, "gives Keras's SGD"),
        (lambda: tf.keras.optimizers.legacy.SGD, "gives Keras's SGD"),
        (lambda: keras.optimizers.SGD, "gives Keras's SGD"),
        (lambda: tf.keras.optimizers.SGD(), "cannot be called"),
        (lambda: "adam", "cannot be called"),
    ],
)
def test_an_optimizer_of_keras_is_refused_with_advice_that_works(tmp_path, optimizer, cause):
    model = toy.Line()
    model.optimizer = optimizer()
    with pytest.raises(TypeError, match=f"{cause}.*tf.compat.v1.train.AdamOptimizer"):
        ig.train_eval(model, toy.data(), model_dir=tmp_path, max_steps=1)
    model.optimizer = tf.compat.v1.train.AdamOptimizer
    ig.train_eval(model, toy.data(), model_dir=tmp_path, max_steps=1)


@pytest.mark.skipif(keras.__version__ < "3", reason="TensorFlow 2.15 comes with Keras 2")
def test_a_model_of_keras_3_is_refused_with_the_cause(tmp_path):
    class Three(toy.Line):
        def network(self):
            return keras.Sequential([keras.layers.Dense(1)])

    for model, cause in ((Three(), "need Keras 2"), (Three().network(), "is a Keras model")):
        with pytest.raises(TypeError, match=cause):
            ig.train_eval(model, toy.data(), model_dir=tmp_path, max_steps=1)
