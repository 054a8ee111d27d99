"""Any Estimator, and a `model_fn` for a TPU, through `train_eval`, `predict` and `export`."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import input_gen as ig
from tests.helpers import batches, example, saved_step
from tests.training import toy

v1 = tf.compat.v1
SIDES = (toy.TARGETS > 0).astype(np.int64)
RECORDS = [example(x=point.tolist()) for point in toy.POINTS]


def signatures_of(folder):
    return tf.saved_model.load(folder).signatures


def tpu_model_fn(features, labels, mode, params):
    assert params["use_tpu"] is False
    kernel = v1.get_variable("line/kernel", [3, 1], initializer=v1.zeros_initializer())
    outputs = tf.reshape(features["x"] @ kernel, [params["batch_size"]])
    if mode == "infer":
        return v1.estimator.tpu.TPUEstimatorSpec(mode, {"outputs": outputs})
    loss = tf.reduce_mean(tf.square(outputs - labels))
    step = v1.train.GradientDescentOptimizer(params["rate"]).minimize(
        loss, v1.train.get_global_step()
    )
    metrics = (lambda labels: {"label": v1.metrics.mean(labels)}, [labels])
    return v1.estimator.tpu.TPUEstimatorSpec(mode, loss=loss, train_op=step, eval_metrics=metrics)


def tpu_estimator(**options):
    config = v1.estimator.tpu.RunConfig()
    return v1.estimator.tpu.TPUEstimator(
        tpu_model_fn, config=config, params={"rate": toy.RATE}, use_tpu=False, **options
    )


@pytest.mark.slow
@pytest.mark.by_version
@pytest.mark.parametrize("kind", ["model_fn", "TPUEstimator"])
def test_a_model_for_a_tpu_runs_on_the_cpu(tmp_path, kind):
    model, params = (
        (tpu_model_fn, {"rate": toy.RATE}) if kind == "model_fn" else (tpu_estimator(), None)
    )
    data, options = toy.data(batch_size=8), {"model_dir": tmp_path, "params": params}
    results = ig.train_eval(model, data, data, max_steps=5, **options)["eval"]
    wanted = toy.descend(batches(data, "train", 5))
    assert results["examples"] == 37 and results["loss"] == pytest.approx(
        toy.loss_at(wanted), rel=1e-4
    )
    assert results["label"] == pytest.approx(toy.TARGETS.mean(), rel=1e-5)
    scores = [x["outputs"] for x in ig.predict(model, data, **options)]
    np.testing.assert_allclose(scores, toy.POINTS @ wanted, atol=1e-5)
    found = signatures_of(ig.export(model, export_dir=tmp_path / "export", **options))
    assert set(found) == {"serving_default", "tensors"}
    np.testing.assert_allclose(
        found["tensors"](x=tf.constant(toy.POINTS))["outputs"], scores, atol=1e-5
    )


def test_a_plain_input_fn_gets_what_its_estimator_would_give_it(tmp_path):
    def input_fn(params):
        assert params["rate"] == toy.RATE
        rows = tf.data.Dataset.from_tensor_slices(({"x": toy.POINTS}, toy.TARGETS))
        return rows.batch(params["batch_size"])

    ig.train_eval(tpu_estimator(train_batch_size=10), input_fn, model_dir=tmp_path)
    assert saved_step(tmp_path) == 4


def canned(**options):
    return tf.estimator.DNNClassifier([4], [tf.feature_column.numeric_column("x", 3)], **options)


@pytest.mark.slow
@pytest.mark.by_version
def test_a_canned_estimator_keeps_its_folder_config_and_signatures(tmp_path):
    config = tf.estimator.RunConfig(
        tmp_path / "own", 5, save_checkpoints_steps=4, keep_checkpoint_max=2
    )
    model, data = (
        canned(config=config),
        ig.ArrayInputGenerator({"x": toy.POINTS}, SIDES, batch_size=8),
    )
    results = ig.train_eval(model, data, data, max_steps=10)["eval"]
    assert {x.stem for x in tmp_path.glob("own/*.index")} == {"model.ckpt-8", "model.ckpt-10"}

    wanted = model.evaluate(data.create_dataset_input_fn("eval"))
    assert results["loss"] == wanted["average_loss"]
    scores = [x["logistic"] for x in model.predict(data.create_dataset_input_fn("predict"))]
    assert results["auc"] == pytest.approx(roc_auc_score(SIDES, scores))
    np.testing.assert_array_equal([x["logistic"] for x in ig.predict(model, data)], scores)

    found = signatures_of(ig.export(model, export_dir=tmp_path / "export"))
    declared = {"model_serving_default", "classification", "regression", "predict"}
    assert set(found) == {"serving_default", "tensors", *declared}
    records = tf.constant(RECORDS)
    for answer in (
        found["serving_default"](examples=records)["logistic"],
        found["predict"](examples=records)["logistic"],
        found["regression"](inputs=records)["outputs"],
        found["model_serving_default"](inputs=records)["scores"][:, 1:],
    ):
        np.testing.assert_allclose(answer, scores, atol=1e-6)


@pytest.mark.slow
def test_an_optimizer_object_goes_on_after_each_evaluation(tmp_path):
    def trained(name, **options):
        column, legacy = tf.feature_column.numeric_column("x", 3), tf.keras.optimizers.legacy
        model = tf.estimator.DNNLinearCombinedClassifier(
            str(tmp_path / name), [column], legacy.Ftrl(0.1), [column], legacy.Adam(0.1), [4]
        )
        data = ig.ArrayInputGenerator({"x": toy.POINTS}, SIDES, batch_size=8)
        return ig.train_eval(model, data, data, max_steps=6, **options)["eval"]

    assert trained("interrupted", eval_every_steps=2) == trained("unbroken")


@pytest.mark.slow
def test_a_folder_that_is_given_replaces_the_estimators_own(tmp_path):
    model = canned(model_dir=str(tmp_path / "own"))
    data = ig.ArrayInputGenerator({"x": toy.POINTS}, SIDES)
    ig.train_eval(model, data, model_dir=tmp_path / "given", max_steps=2)
    assert saved_step(tmp_path / "given") == 2 and not (tmp_path / "own").exists()
    assert model.model_dir == str(tmp_path / "own")
    with pytest.raises(ValueError, match="Give model_dir"):
        ig.train_eval(toy.Line(), toy.data(), max_steps=1)


def test_no_declared_signature_takes_the_place_of_another(tmp_path):
    names = ["serving_default", "tensors", "model_tensors"]

    def model_fn(features, labels, mode):
        spec = toy.Line().model_fn(features, labels, mode)
        outputs = {x: tf.estimator.export.PredictOutput({x: features["x"] + 1}) for x in names}
        return spec._replace(export_outputs=outputs)

    ig.train_eval(model_fn, toy.data(), model_dir=tmp_path, max_steps=1)
    found = signatures_of(ig.export(model_fn, model_dir=tmp_path, export_dir=tmp_path / "export"))
    assert {name: list(x.structured_outputs) for name, x in found.items()} == {
        "serving_default": ["outputs"],
        "tensors": ["outputs"],
        "model_serving_default": ["serving_default"],
        "model_tensors": ["model_tensors"],
        "model_model_tensors": ["tensors"],
    }


@pytest.mark.slow
@pytest.mark.by_version
def test_a_keras_estimator_starts_from_its_models_weights(tmp_path):
    network = tf.keras.Sequential(
        [tf.keras.Input((3,), name="x"), tf.keras.layers.Dense(1, use_bias=False, name="line")]
    )
    network.set_weights([np.zeros((3, 1))])
    network.compile(tf.keras.optimizers.legacy.SGD(toy.RATE), "mse")
    model = tf.keras.estimator.model_to_estimator(network, model_dir=str(tmp_path / "own"))
    data, run = toy.data(batch_size=8), tmp_path / "run"
    for steps in (2, 5):
        ig.train_eval(
            model,
            data,
            data,
            model_dir=run,
            max_steps=steps,
            best_metric="loss",
            higher_is_better=False,
        )
    wanted = toy.POINTS @ toy.descend(batches(data, "train", 5))
    folder = ig.export(model, model_dir=run, export_dir=run / "export", checkpoint="best")
    answer = signatures_of(folder)["serving_default"](examples=tf.constant(RECORDS))
    np.testing.assert_allclose(answer["line"][:, 0], wanted, atol=1e-5)


@pytest.mark.slow
def test_the_estimators_own_exporter_serves_what_training_saw(tmp_path):
    def doubled(features, labels, mode):
        return {"nested": {"x": features["x"] * 2}, "ids": features["ids"]}, labels

    def model_fn(features, labels, mode):
        sums = tf.cast(tf.reduce_sum(features["ids"], axis=1), tf.float32)
        return toy.Line().model_fn(features["nested"]["x"] + sums[:, None], labels, mode)

    ids = [list(range(n % 3)) for n in range(37)]
    specs = {
        "x": ig.FeatureSpec((3,), "float32"),
        "ids": ig.FeatureSpec((None,), "int64", layout="ragged"),
    }
    data = ig.ArrayInputGenerator(
        {"x": toy.POINTS, "ids": ids}, toy.TARGETS, feature_spec=specs, preprocess_fn=doubled
    )
    model = tf.estimator.Estimator(model_fn, tmp_path)
    exporter = tf.estimator.BestExporter("best", data.create_serving_input_fn())
    _, (folder,) = tf.estimator.train_and_evaluate(
        model,
        tf.estimator.TrainSpec(data.create_dataset_input_fn("train"), 2),
        tf.estimator.EvalSpec(data.create_dataset_input_fn("eval"), exporters=exporter),
    )
    records = [
        example(x=x.tolist(), **({"ids": n} if n else {}))
        for x, n in zip(toy.POINTS, ids, strict=True)
    ]
    answer = signatures_of(folder)["serving_default"](examples=tf.constant(records))["outputs"]
    wanted = (toy.POINTS * 2 + np.array(list(map(sum, ids)))[:, None]) @ toy.weights(tmp_path)
    np.testing.assert_allclose(answer[:, 0], wanted, atol=1e-5)
