import socket
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tpu import tpu_system_metadata

import input_gen as ig
import input_gen_models as models
from input_gen.compat.internals import tpu_shape
from input_gen.engine.job import Job
from input_gen.engine.placement import Placement
from input_gen.opening import open_input
from input_gen.tf.dataset import build
from input_gen.training import devices, inputs
from input_gen.training.metrics import with_counts
from tests.helpers import batches, free_port, run_forked, run_python, write
from tests.training import toy

ADDRESS = "grpc://never-connected-to"


@pytest.mark.slow
def test_two_mirrored_devices_give_the_weights_of_one(tmp_path):
    code = """if 1:
        import sys, tensorflow as tf, input_gen as ig
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
        from input_gen.training import devices
        from tests.training import toy
        devices.gpus = lambda: ["/device:CPU:0", "/device:CPU:1"]
        devices.session_config = lambda _: tf.compat.v1.ConfigProto(device_count={"CPU": 2})
        for steps in (3, None):
            data = toy.data(batch_size=16, num_epochs=2)
            model = toy.BranchingLine()
            ig.train_eval(model, data, model_dir=sys.argv[1], max_steps=steps, device="gpu")
    """
    run_forked(sys.executable, "-c", code, tmp_path)
    assert "CPU:1" in (tmp_path / "graph.pbtxt").read_text()
    wanted = toy.descend(batches(toy.data(batch_size=16, num_epochs=2), "train"))
    np.testing.assert_allclose(toy.weights(tmp_path), wanted, rtol=1e-5)


@pytest.mark.slow
def test_the_table_model_learns_on_two_mirrored_devices_as_on_one(tmp_path):
    code = """if 1:
        import sys, numpy as np, tensorflow as tf, input_gen as ig
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
        from input_gen.training import devices
        from input_gen_models import TableModel
        devices.gpus = lambda: ["/device:CPU:0", "/device:CPU:1"]
        devices.session_config = lambda _: tf.compat.v1.ConfigProto(device_count={"CPU": 2})
        users = np.arange(600) % 30
        data = ig.ArrayInputGenerator({"user": users.astype(str), "x": users / 9}, users % 2)
        for device in ("gpu", "cpu"):
            found = ig.train_eval(TableModel(), data, data, model_dir=f"{sys.argv[1]}/{device}",
                                  device=device)["eval"]
            assert found["auc"] == 1 and found["loss"] < 0.05, found
    """
    run_forked(sys.executable, "-c", code, tmp_path)
    assert "CPU:1" in (tmp_path / "gpu/graph.pbtxt").read_text()


@pytest.fixture
def two_hosts_of_eight_cores(monkeypatch):
    system = tf.tpu.experimental.TPUSystemMetadata(16, 2, 8, None, [])
    monkeypatch.setattr(tpu_system_metadata, "_query_tpu_system_metadata", lambda *_, **__: system)
    monkeypatch.setattr(tpu_system_metadata, "master_job", lambda *_: "tpu_worker")


class StopBeforeTheSession(tf.estimator.SessionRunHook):
    class Built(Exception):
        pass

    def begin(self):
        graph = tf.compat.v1.get_default_graph().as_graph_def()
        self.nodes = [
            *graph.node,
            *(node for each in graph.library.function for node in each.node_def),
        ]
        raise self.Built


@pytest.mark.slow
@pytest.mark.by_version
@pytest.mark.usefixtures("two_hosts_of_eight_cores")
def test_the_real_tpu_graphs_build_with_disjoint_shares(tmp_path, monkeypatch):
    images = np.zeros((70, 28, 28, 1), np.uint8)
    ig.write_records(
        {"image": images, "label": np.arange(70)},
        tmp_path / "a",
        examples_per_file=20,
        compression="GZIP",
    )
    model = models.ConvClassifier(flip=True, clip_norm=1, ema_decay=0.9)
    data = ig.FilePatternInputGenerator(f"{tmp_path}/a-*", batch_size=32).for_model(model)
    estimators = devices.Estimators(
        with_counts(model.model_fn),
        str(tmp_path / "run"),
        "tpu",
        {"use_bfloat16": True},
        tpu_address=ADDRESS,
    )
    estimator, hook, built = estimators.on_tpu(32), StopBeforeTheSession(), []
    steps = inputs.tpu_eval_steps(data, *tpu_shape(estimator))
    monkeypatch.setattr(ig.generator, "build", lambda *args: built.append(args[0]) or build(*args))

    for mode, call in (("train", estimator.train), ("eval", estimator.evaluate)):
        with pytest.raises(hook.Built):
            call(data.create_dataset_input_fn(mode), steps=steps, hooks=[hook])
        ops = [node.op for node in hook.nodes]
        assert (
            ops.count("InfeedEnqueueTuple") == 16
            and "CrossReplicaSum" in ops
            and "PyFunc" not in ops
        )
        assert any(
            n.op == "Conv2D" and n.attr["T"].type == tf.bfloat16.as_datatype_enum
            for n in hook.nodes
        )
    assert [each.placement for each in built] == [
        Placement(ig.Shard(n, 2), 2, 8, on_tpu=True) for n in (0, 1)
    ] * 2

    shares = [list(build(each).as_numpy_iterator()) for each in built[2:]]
    assert steps == 3 and list(map(len, shares)) == [steps * 8] * 2
    real = [n for share in shares for f, y in share for n in y["label"][f["example_mask"] > 0]]
    assert sorted(real) == list(range(70))


@pytest.mark.slow
def test_the_same_model_is_exact_under_use_tpu_false(tmp_path):
    model, data = toy.Line(), toy.data(batch_size=16, remainder="pad")
    estimator = devices.Estimators(with_counts(model.model_fn), str(tmp_path)).on_tpu(
        16, use_tpu=False
    )
    estimator.train(data.create_dataset_input_fn("train"), max_steps=4)
    results = estimator.evaluate(
        data.create_dataset_input_fn("eval"),
        steps=inputs.tpu_eval_steps(data, *tpu_shape(estimator)),
    )
    wanted = toy.descend(batches(data, "train", 4))
    np.testing.assert_allclose(toy.weights(tmp_path), wanted, rtol=1e-5)
    assert results["examples"] == 37 and results["average_loss"] == pytest.approx(
        toy.loss_at(wanted), rel=1e-4
    )


def on_tpu(generator):
    return build(Job(open_input(generator, "eval"), Placement(ig.Shard(), 2, on_tpu=True)))


def test_what_infeed_does_not_take():
    arrays = {"a": np.float64([0.5]), "b": np.uint16([9]), "c": np.float16([1]), "d": np.uint8([1])}
    (batch,) = on_tpu(ig.ArrayInputGenerator(arrays))
    assert [batch[key].dtype for key in arrays] == [tf.float32, tf.int32, tf.float32, tf.uint8]
    for values, message in [
        (["a"], "'x' is not that"),
        ([[1], [1, 2]], "'x' has shape .* max_shape"),
    ]:
        with pytest.raises(ig.SpecError, match=message):
            on_tpu(ig.ArrayInputGenerator({"x": values}))
    with pytest.raises(tf.errors.InvalidArgumentError, match="x is too large for float32"):
        list(on_tpu(ig.ArrayInputGenerator({"x": np.float64([1e300])})))


def test_a_graph_without_python_still_places_a_bad_record(tmp_path):
    path = write(tmp_path / "a", [{"x": 1, "y": 300 if n == 25 else 1} for n in range(30)])
    specs = dict.fromkeys("xy", ig.FeatureSpec((), "uint8"))
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="a, record 25: feature y does not match"
    ):
        list(on_tpu(ig.FilePatternInputGenerator(path, feature_spec=specs)))


def test_a_tpu_without_its_runtime_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    def refusal(**options):
        with pytest.raises(ValueError, match="StreamExecutor runtime") as caught:
            ig.train_eval(toy.Line(), toy.data(), model_dir=tmp_path, max_steps=1, **options)
        return str(caught.value)

    assert "finds no TPU" in refusal(device="tpu")
    server = tf.distribute.Server({"worker": [f"localhost:{free_port()}"]})
    assert "has no TPU" in refusal(tpu_address=server.target)
    monkeypatch.setattr(devices, "_SECONDS_FOR_A_TPU_TO_ANSWER", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"grpc://127.0.0.1:{silent.getsockname()[1]}"
        assert "no TensorFlow server answers" in refusal(tpu_address=address)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind])
    assert "has no TPU kernels" in refusal()
    monkeypatch.setenv("NEXT_PLUGGABLE_DEVICE_USE_C_API", "true")
    assert "set up for PJRT" in refusal()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_devices_can_still_be_hidden_after_the_import_and_training_spares_memory(tmp_path):
    code = """if 1:
        import os, sys, tensorflow as tf, input_gen as ig
        os.environ.pop("TF_FORCE_GPU_ALLOW_GROWTH", None)
        from tests.training import toy
        model, data = toy.Line(), toy.data()
        # Like hiding a GPU, this is refused once TensorFlow has made its devices.
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2)
        ig.train_eval(model, data, model_dir=sys.argv[1], max_steps=1)
        print(os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
    """
    assert run_python(code, tmp_path).stdout.split() == ["true"]


def test_a_strategy_takes_an_input_fn_as_it_is():
    strategy, data = tf.distribute.OneDeviceStrategy("CPU"), toy.data(batch_size=8)
    found = strategy.distribute_datasets_from_function(data.create_dataset_input_fn("eval"))
    np.testing.assert_array_equal(np.concatenate([labels for _, labels in found]), toy.TARGETS)
