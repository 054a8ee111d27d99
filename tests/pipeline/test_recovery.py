"""The position in the data where an Estimator or its user departs from the usual."""

import json
import sys

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import (
    Recorder,
    add_noise,
    assert_same,
    batches,
    finish,
    free_port,
    gradient,
    id_files,
    ids,
    png,
    reading,
    saved_step,
    trained_on,
    wait_until,
    write,
)
from tests.pipeline.test_order import Parted
from tests.training import toy

pytestmark = pytest.mark.slow


class AbortsOnce(tf.estimator.SessionRunHook):
    def __init__(self, after):
        self.left = after

    def before_run(self, _):
        self.left -= 1
        if self.left == -1:
            raise tf.errors.AbortedError(None, None, "The session is lost.")


def cropped(folder, **options):
    image = ig.FeatureSpec((4, 4, 3), "uint8", data_format="png", fit=ig.RandomResizedCrop())
    path = write(folder / "a", ({"id": n, "x": png(gradient(9, 9))} for n in range(13)))
    return reading(path, feature_spec={"id": ig.FeatureSpec((), "int64"), "x": image}, **options)


SOURCES = {
    "random crops": cropped,
    "arrays": lambda _, **x: ig.ArrayInputGenerator({"id": np.arange(13)}, **x),
    "generator": lambda _, **x: ig.GeneratorInputGenerator(
        lambda: ({"id": n} for n in range(13)), **x
    ),
    "mixture": lambda at, **x: ig.MixtureInputGenerator(
        {"a": id_files(at, [6, 7], cache=True)}, **x
    ),
}


@pytest.mark.by_version
@pytest.mark.parametrize("source", SOURCES)
def test_a_recovered_session_goes_on_from_its_checkpoint(tmp_path, source):
    generator = SOURCES[source](tmp_path, batch_size=2, num_epochs=2, preprocess_fn=add_noise)
    unbroken, recorder = batches(generator, "train"), Recorder()
    estimator = recorder.estimator(tmp_path / "größe", save_checkpoints_steps=3)
    estimator.train(generator.create_dataset_input_fn("train"), steps=2)
    estimator.train(generator.create_dataset_input_fn("train"), [AbortsOnce(after=4)])
    assert_same(recorder.seen, unbroken[:6] + unbroken[5:])


def test_recovery_under_a_strategy_and_on_the_path_of_a_tpu(tmp_path):
    wanted = toy.descend(batches(toy.data(batch_size=4), "train", 9))
    tpu, options = tf.compat.v1.estimator.tpu, {"save_checkpoints_steps": 2}
    strategy = tf.distribute.MirroredStrategy(["/cpu:0"])
    config = tf.estimator.RunConfig(train_distribute=strategy, **options)
    for estimator in (
        tf.estimator.Estimator(toy.Line().model_fn, str(tmp_path / "a"), config),
        tpu.TPUEstimator(
            toy.Line().model_fn,
            str(tmp_path / "b"),
            tpu.RunConfig(**options),
            use_tpu=False,
            train_batch_size=4,
        ),
    ):
        input_fn = toy.data(batch_size=4).create_dataset_input_fn("train")
        estimator.train(input_fn, [AbortsOnce(after=5)], max_steps=9)
        np.testing.assert_allclose(toy.weights(estimator.model_dir), wanted, rtol=1e-4)


def test_a_parameter_server_is_killed_and_restarted_under_the_chief(tmp_path, fork, monkeypatch):
    code = """if 1:
        import sys, time, tensorflow as tf, input_gen as ig
        from tests.training import toy
        class Slow(toy.Line):
            def loss(self, outputs, labels):
                wait = tf.numpy_function(lambda: time.sleep(0.02) or True, [], tf.bool)
                with tf.control_dependencies([wait]):
                    return super().loss(tf.identity(outputs), labels)
        toy.RATE = 0.001
        ig.train_eval(Slow(), toy.data(batch_size=8), model_dir=sys.argv[1], max_steps=300,
                      save_checkpoints_steps=25)
    """
    cluster, run = {job: [f"localhost:{free_port()}"] for job in ("chief", "ps")}, tmp_path / "run"

    def start(job):
        config = json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}})
        return fork(sys.executable, "-c", code, run, TF_CONFIG=config)

    chief, server = start("chief"), start("ps")
    wait_until(lambda: saved_step(run) >= 50, chief, server)
    server.kill()
    server.wait()
    assert saved_step(run) < 300
    finish(chief, start("ps"))
    monkeypatch.setattr(toy, "RATE", 0.001)  # So slow that every batch still shows in the end.
    wanted = toy.descend(batches(toy.data(batch_size=8), "train", saved_step(run)))
    assert saved_step(run) >= 300
    np.testing.assert_allclose(toy.weights(run), wanted, rtol=2e-5)


def test_a_keras_model_as_an_estimator_resumes(tmp_path):
    layer = tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    inputs = tf.keras.Input((3,), name="x")
    model = tf.keras.Model(inputs, layer(inputs))
    model.compile(tf.keras.optimizers.legacy.SGD(toy.RATE), "mse")
    estimator = tf.keras.estimator.model_to_estimator(model, model_dir=str(tmp_path))
    for _ in range(2):
        estimator.train(toy.data(batch_size=4).create_dataset_input_fn("train"), steps=3)
    (name,) = (x for x in estimator.get_variable_names() if "kernel/.ATTRIBUTES" in x)
    wanted = toy.descend(batches(toy.data(batch_size=4), "train", 6))
    np.testing.assert_allclose(estimator.get_variable_value(name)[:, 0], wanted, rtol=1e-4)


def test_steps_that_take_several_batches_resume_if_that_is_said(tmp_path):
    generator, recorder = id_files(tmp_path, [30], batch_size=2, num_epochs=1), Recorder()
    inner = generator.create_dataset_input_fn("train", batches_per_step=3)
    for steps in (2, None):
        recorder.estimator(tmp_path / "run").train(
            lambda config: inner(config=config).rebatch(6), steps=steps
        )
    assert np.ravel(recorder.id_batches()).tolist() == ids(generator, "train")


def test_resuming_can_be_turned_off_and_its_steps_count_for_no_data(tmp_path):
    generator, run = id_files(tmp_path, [12], batch_size=2, num_epochs=1), tmp_path / "run"
    begun = trained_on(generator, run, steps=2)
    assert trained_on(generator, run, steps=2, resume=False) == begun
    assert begun + trained_on(generator, run) == ids(generator, "train")


@pytest.mark.by_version
def test_a_one_shot_iterator_still_takes_the_dataset(tmp_path):
    generator, recorder = id_files(tmp_path, [8], batch_size=2, num_epochs=1), Recorder()
    inner = generator.create_dataset_input_fn("train")

    def input_fn(config):
        return tf.compat.v1.data.make_one_shot_iterator(inner(config=config)).get_next()

    for steps in (1, None):
        recorder.estimator(tmp_path / "run").train(input_fn, steps=steps)
    assert np.ravel(recorder.id_batches()).tolist() == ids(generator, "train")


def test_a_cache_keeps_the_stream_of_batched_parts():
    options = {"batched": True, "num_epochs": 2, "shuffle_buffer_size": 50}
    assert ids(Parted(cache=True, **options), "train") == ids(Parted(**options), "train")
