"""Which weights a run starts from, which it trains, and which it saves."""

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
import input_gen_models as models
from tests.helpers import batches, example, saved_step
from tests.training import toy

START = np.float32([[5], [6], [7]])


def value(model_dir, name, step=None):
    return tf.train.load_variable(
        f"{model_dir}/model.ckpt-{step}" if step is not None else str(model_dir), name
    )


@pytest.mark.slow
@pytest.mark.parametrize("use_bfloat16", [False, True])
def test_a_layer_that_is_frozen_after_it_was_built_stays(tmp_path, use_bfloat16):
    class HalfFrozen(toy.Line):
        def network(self):
            layers = tf.keras.layers
            network = tf.keras.Sequential(
                [layers.Dense(3, name="a", input_shape=(3,)), layers.Dense(1, name="b")]
            )
            network.layers[0].trainable = False
            return network

    ig.train_eval(
        HalfFrozen(), toy.data(), model_dir=tmp_path, max_steps=2, use_bfloat16=use_bfloat16
    )
    assert (value(tmp_path, "a/kernel", 0) == value(tmp_path, "a/kernel")).all()
    assert (value(tmp_path, "b/kernel", 0) != value(tmp_path, "b/kernel")).all()


@pytest.mark.slow
def test_a_network_may_have_a_branch_that_training_never_builds(tmp_path):
    class Branched(toy.Line):
        def network(self):
            layer = super().network()
            layer.unused = tf.keras.Sequential([tf.keras.layers.Dense(1)])
            return layer

    ig.train_eval(Branched(), toy.data(), model_dir=tmp_path, max_steps=1)
    np.testing.assert_allclose(
        toy.weights(tmp_path), toy.descend(batches(toy.data(), "train", 1)), rtol=1e-5
    )


class Preset(toy.Line):
    def __init__(self, how, path=None):
        super().__init__()
        self.how, self.path = how, path

    def network(self):
        layer = tf.keras.layers.Dense(
            1, use_bias=False, name="line", weights=[START] if self.how == "argument" else None
        )
        network = tf.keras.Sequential([layer])
        if self.how in ("set", "load"):
            network.build((None, 3))
        if self.how == "set":
            network.set_weights([START])
        elif self.how in ("load", "load before building"):
            network.load_weights(self.path)
        return network


def kernel(model_dir, step=None):
    (name,) = (x for x, _ in tf.train.list_variables(str(model_dir)) if x.endswith("line/kernel"))
    return value(model_dir, name, step)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["set", "argument", "load", "load before building"])
def test_weights_that_the_network_sets_start_a_run_and_no_later_one(tmp_path, how):
    path, run = str(tmp_path / "weights"), tmp_path / "run"
    Preset("set").network().save_weights(path)
    for steps in (1, 2):
        ig.train_eval(Preset(how, path), toy.data(), model_dir=run, max_steps=steps)
    assert (kernel(run, 0) == START).all()
    wanted = START[:, 0]
    for features, labels in batches(toy.data(), "train", 2):
        wanted = wanted - toy.RATE * 2 * features["x"].T @ (features["x"] @ wanted - labels) / 32
    np.testing.assert_allclose(kernel(run)[:, 0], wanted, rtol=1e-5)


@pytest.mark.slow
def test_weights_that_the_network_sets_reach_a_mirrored_run(tmp_path):
    config = tf.estimator.RunConfig(train_distribute=tf.distribute.MirroredStrategy(["/cpu:0"]))
    estimator = tf.estimator.Estimator(Preset("set").model_fn, str(tmp_path), config)
    estimator.train(toy.data().create_dataset_input_fn("train"), steps=1)
    assert (kernel(tmp_path, 0) == START).all()


@pytest.mark.slow
def test_a_warm_start_wins_over_weights_that_the_network_sets(tmp_path):
    ig.train_eval(Preset("set"), toy.data(), model_dir=tmp_path / "a", max_steps=1)
    ig.train_eval(
        Preset("set"),
        toy.data(),
        model_dir=tmp_path / "b",
        max_steps=1,
        warm_start_from=tmp_path / "a",
    )
    assert (kernel(tmp_path / "b", 0) == kernel(tmp_path / "a", 1)).all()


def test_an_optimizer_computes_its_own_gradients(tmp_path):
    class Clipping(tf.compat.v1.train.GradientDescentOptimizer):
        def compute_gradients(self, *args, **options):
            pairs = super().compute_gradients(*args, **options)
            return [(tf.clip_by_value(gradient, -0.01, 0.01), x) for gradient, x in pairs]

    model = toy.Line()
    model.optimizer = Clipping
    ig.train_eval(model, toy.data(), model_dir=tmp_path, max_steps=1)
    np.testing.assert_allclose(np.abs(toy.weights(tmp_path)), 0.01 * toy.RATE, rtol=1e-5)


@pytest.mark.slow
def test_a_warm_start_keeps_batch_norm_and_starts_the_optimizer_afresh(tmp_path):
    points = np.random.default_rng(0).normal(5, 1, (200, 2)).astype(np.float32)
    data = ig.ArrayInputGenerator({"x": points}, {"label": (points[:, 0] > 5).astype(int)})

    def accuracy(name, rate, steps, start=None):
        model = models.MLPClassifier(
            feature_spec=None, num_classes=2, batch_norm=True, learning_rate=rate
        )
        options = {"model_dir": tmp_path / name, "max_steps": steps, "warm_start_from": start}
        return ig.train_eval(model, data, data, **options)["eval"]["accuracy"]

    trained = accuracy("first", 0.002, 600)
    assert trained > 0.85
    for name, start in [
        ("path", tmp_path / "first"),
        ("settings", tf.estimator.WarmStartSettings(str(tmp_path / "first"))),
    ]:
        assert accuracy(name, 1e-9, 1, start) == pytest.approx(trained, abs=0.03)
        assert value(tmp_path / name, "beta1_power", 0) == pytest.approx(0.9)


@pytest.mark.parametrize("own_saver", [False, True])
def test_weights_that_are_not_finite_stop_the_run_and_are_not_saved(tmp_path, own_saver):
    points = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    points[150, 1] = np.nan
    data = ig.ArrayInputGenerator({"x": points}, {"label": np.arange(200) % 2}, shuffle=False)
    model = models.MLPClassifier(feature_spec=None, num_classes=2)

    def model_fn(features, labels, mode):
        spec = model.model_fn(features, labels, mode)
        saver = tf.compat.v1.train.Saver() if own_saver else None
        # Whether ReLU hides a NaN from the loss depends on the processor.
        return spec._replace(loss=tf.zeros([]), scaffold=tf.compat.v1.train.Scaffold(saver=saver))

    with pytest.raises(RuntimeError, match="not finite, in .*dense.*input-gen validate"):
        ig.train_eval(model_fn, data, model_dir=tmp_path, max_steps=9, save_checkpoints_steps=2)
    assert saved_step(tmp_path) == 4 and not list(tmp_path.glob("model.ckpt-6*"))


def test_a_global_step_that_never_moves_is_an_early_error(tmp_path):
    class Still(tf.compat.v1.train.GradientDescentOptimizer):
        def apply_gradients(self, gradients, global_step=None, name=None):
            return super().apply_gradients(gradients)

    model = toy.Line()
    model.optimizer = Still
    with pytest.raises(ValueError, match="global step has not moved in 2 training steps"):
        ig.train_eval(model, toy.data(), model_dir=tmp_path, max_steps=3)


def test_a_global_step_may_move_only_now_and_then(tmp_path):
    def model_fn(features, mode):
        runs, step = tf.Variable(0), tf.compat.v1.train.get_global_step()
        is_due = tf.equal(runs.assign_add(1) % 50, 0)
        train_op = tf.cond(is_due, lambda: step.assign_add(1), lambda: tf.identity(step))
        return tf.estimator.EstimatorSpec(mode, loss=tf.zeros([]), train_op=train_op)

    ig.train_eval(model_fn, toy.data(), model_dir=tmp_path, max_steps=2)
    assert saved_step(tmp_path) == 2


def test_a_folder_in_which_no_checkpoint_would_be_found_is_refused_first(tmp_path):
    with pytest.raises(ValueError, match="without square brackets"):
        ig.train_eval(toy.Line(), toy.data(), model_dir=tmp_path / "run[1]", max_steps=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("kind", [models.CannedDNNClassifier, models.CannedLinearClassifier])
def test_canned_models_take_features_of_any_name(tmp_path, kind):
    numbers = dict.fromkeys(["unit price", "größe", "grüße"], np.ones(8, np.float32))
    data = ig.ArrayInputGenerator({**numbers, "a:b": ["x"] * 8}, {"label": np.arange(8) % 2})
    model = kind(feature_spec=None, num_classes=2)
    ig.train_eval(model, data, model_dir=tmp_path, max_steps=1)
    loaded = tf.saved_model.load(ig.export(model, model_dir=tmp_path, export_dir=tmp_path / "e"))
    request = example(**dict.fromkeys(numbers, 1.0), **{"a:b": b"x"})
    served = loaded.signatures["serving_default"](examples=tf.constant([request]))
    predicted = next(ig.predict(model, data, model_dir=tmp_path))
    np.testing.assert_allclose(served["probabilities"][0], predicted["probabilities"], rtol=1e-5)
    assert set(loaded.signatures["tensors"].structured_input_signature[1]) == {*numbers, "a:b"}
    if kind is models.CannedLinearClassifier:  # As in the checkpoints of release 0.1.
        assert any("/unit_price/" in name for name, _ in tf.train.list_variables(str(tmp_path)))
