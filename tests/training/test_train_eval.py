import json

import gin
import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
import input_gen_models as models
from input_gen.training import optimizers
from tests.helpers import Recorder, batches, id_files
from tests.training import toy


def test_training_and_every_eval_input_match_numpy(tmp_path):
    train = toy.data(batch_size=8, num_epochs=1, remainder="pad")
    evals = {"kept": toy.data(batch_size=16), "padded": toy.data(batch_size=16, remainder="pad")}
    results = ig.train_eval(toy.Line(), train, evals, model_dir=tmp_path, eval_every_steps=3)
    wanted = toy.descend(batches(toy.data(batch_size=8, num_epochs=1), "train"))
    np.testing.assert_allclose(toy.weights(tmp_path), wanted, rtol=1e-5)
    exact = {
        "examples": 37,
        "global_step": 5,
        "loss": toy.loss_at(wanted),
        "label": toy.TARGETS.mean(),
    }
    assert results == dict.fromkeys(evals, pytest.approx(exact, rel=1e-4))
    assert json.loads((tmp_path / "metrics.json").read_text()) == results
    (events,) = (tmp_path / "eval_kept").glob("events.*")
    assert [
        event.step
        for event in tf.compat.v1.train.summary_iterator(str(events))
        if any(value.tag == "loss" for value in event.summary.value)
    ] == [3, 5]

    plain = tf.estimator.Estimator(toy.Line().model_fn, str(tmp_path))
    assert plain.evaluate(evals["kept"].create_dataset_input_fn("eval"))["loss"] == pytest.approx(
        exact["loss"], rel=1e-4
    )


def test_batch_norm_is_updated_and_padding_stays_out_of_it(tmp_path):
    class Normalized(toy.Line):
        def network(self):
            norm = tf.keras.layers.BatchNormalization(momentum=0.0, name="norm")
            return tf.keras.Sequential([norm, super().network()], name="net")

    ig.train_eval(
        Normalized(), toy.data(batch_size=50, num_epochs=1, remainder="pad"), model_dir=tmp_path
    )
    (name,) = (
        name for name, _ in tf.train.list_variables(str(tmp_path)) if name.endswith("moving_mean")
    )
    np.testing.assert_allclose(
        tf.train.load_variable(str(tmp_path), name), toy.POINTS.mean(0), atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("style", ["functional", "sequential", "nested"])
def test_a_network_built_on_keras_inputs_trains_as_one_without_them(tmp_path, style):
    keras = tf.keras

    class Penalized(toy.Line):
        def network(self):
            norm = keras.layers.BatchNormalization(momentum=0.5, name="norm")
            options = {"kernel_regularizer": "l2", "activity_regularizer": "l2", "name": "line"}
            return self.joined([norm, keras.layers.Dense(1, kernel_initializer="ones", **options)])

        def joined(self, layers):
            return keras.Sequential(layers)

    class OnInputs(Penalized):
        def joined(self, layers):
            given = keras.Input((3,))
            if style == "sequential":
                return keras.Sequential([given, *layers])
            whole = keras.Model(given, layers[1](layers[0](given)))
            return whole if style == "functional" else keras.Sequential([whole])

    def trained(model):
        folder = tmp_path / type(model).__name__
        return ig.train_eval(model, toy.data(), toy.data(), model_dir=folder, max_steps=3)["eval"]

    assert trained(OnInputs()) == pytest.approx(trained(Penalized()), rel=1e-5)


@pytest.mark.slow
def test_an_own_model_fn_gets_an_exact_loss_and_count(tmp_path):
    data = id_files(tmp_path, [10], batch_size=4)
    results = ig.train_eval(
        Recorder().model_fn, data, data, model_dir=tmp_path / "run", max_steps=2
    )
    assert results == {"eval": {"examples": 10, "global_step": 2, "loss": 4.5, "mean": 4.5}}


@pytest.mark.slow
def test_a_model_can_take_its_specs_from_the_data(tmp_path):
    data = ig.ArrayInputGenerator({"x": toy.POINTS}, np.uint8(toy.POINTS[:, 0] > 0))
    model = models.MLPClassifier(feature_spec=None, label_spec=None, learning_rate=0.02)
    results = ig.train_eval(model, data, data, model_dir=tmp_path, max_steps=60)
    assert results["eval"]["accuracy"] > 0.95


@pytest.mark.slow
def test_warm_start_takes_the_weights_and_starts_the_data_afresh(tmp_path):
    ig.train_eval(toy.Line(), toy.data(), model_dir=tmp_path / "a", max_steps=3)
    ig.train_eval(
        toy.Line(),
        toy.data(),
        model_dir=tmp_path / "b",
        max_steps=1,
        warm_start_from=tmp_path / "a",
    )
    first = batches(toy.data(), "train", 3)
    np.testing.assert_allclose(
        toy.weights(tmp_path / "b"), toy.descend([*first, first[0]]), rtol=1e-5
    )


def test_one_hot_labels_and_unbatched_data(tmp_path):
    images, one_hot = np.zeros((4, 28, 28, 1), np.uint8), np.eye(10, dtype=np.int64)[:4]
    for model, data, message in [
        (models.MLPClassifier(), ig.ArrayInputGenerator(images, one_hot), "one-hot"),
        (
            models.MLPClassifier(),
            lambda: tf.data.Dataset.from_tensors((images, one_hot)),
            "one-hot",
        ),
        (
            models.MLPClassifier(),
            lambda: tf.data.Dataset.from_tensors((images[0], 1)),
            "not batched",
        ),
        (
            models.CannedDNNClassifier(),
            lambda: tf.data.Dataset.from_tensors((images[0], 1)),
            "not batched",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            ig.train_eval(model, data, model_dir=tmp_path, max_steps=1)
    assert not tf.train.latest_checkpoint(str(tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "never end"),
        ({"max_steps": 1, "device": "gpu"}, "no GPU"),
        ({"max_steps": 1, "device": "tpu"}, "no TPU"),
    ],
)
def test_what_cannot_be_done_is_said_at_once(tmp_path, options, message):
    if options.get("device") == "gpu" and tf.config.list_physical_devices("GPU"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(ValueError, match=message):
        ig.train_eval(toy.Line(), toy.data(), model_dir=tmp_path, **options)


def test_schedules():
    steps = [0, 9, 10, 60, 110, 500]
    cosine = [optimizers.cosine_schedule(step, 2.0, 110, 10) for step in steps]
    np.testing.assert_allclose(cosine, [2 / 11, 20 / 11, 2, 1, 0, 0], atol=1e-6)
    assert [optimizers.piecewise_schedule(step, [10, 100], [3, 2, 1]) for step in steps] == [
        3,
        3,
        2,
        2,
        1,
        1,
    ]
    assert optimizers.exponential_schedule(20, 1.0, 10) == 0.25


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adam", "sgd", "rmsprop", "adagrad"])
def test_optimizers_and_schedules_come_from_gin(tmp_path, name):
    gin.parse_config(f"""
        Model.optimizer = @{name}
        Model.learning_rate = @piecewise_schedule
        piecewise_schedule.boundaries = [2]
        piecewise_schedule.rates = [0.01, 0]
    """)
    model = models.MLPRegressor(hidden_units=())
    ig.train_eval(model, toy.data(), model_dir=tmp_path, max_steps=4, save_checkpoints_steps=2)
    (key,) = (key for key, _ in tf.train.list_variables(str(tmp_path)) if key.endswith("kernel"))
    start, moved, stopped = (
        tf.train.load_variable(f"{tmp_path}/model.ckpt-{n}", key).tolist() for n in (0, 2, 4)
    )
    assert start != moved == stopped
    assert f"Model.optimizer = @{name}" in (tmp_path / "operative_config.gin").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("passthrough", [(), {"row": ig.FeatureSpec((), "int64")}])
def test_predictions_from_a_mixture_whose_member_has_its_own_specs(tmp_path, passthrough):
    ig.train_eval(toy.Line(), toy.data(), model_dir=tmp_path, max_steps=2)
    specs = {"x": ig.FeatureSpec((3,), "float32", name="point")}
    member = ig.ArrayInputGenerator({"point": toy.POINTS, "row": np.arange(37)}, feature_spec=specs)
    mixture = ig.MixtureInputGenerator({"a": member})
    found = list(ig.predict(toy.Line(), mixture, model_dir=tmp_path, passthrough=passthrough))
    np.testing.assert_allclose(
        [x["outputs"][0] for x in found], toy.POINTS @ toy.weights(tmp_path), atol=1e-5
    )
    assert [x.get("row") for x in found] == (list(range(37)) if passthrough else [None] * 37)
