"""Where going on would give a wrong result, the result is right or there is an error."""

import errno
import fcntl
import io
import json
import os
import signal
import sys

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.training.breakdown import Keys
from input_gen.training.cluster import Cluster
from input_gen.training.locks import only_trainer_of
from input_gen.training.train_eval import _judging
from tests.helpers import (
    DATA_ERRORS,
    batches,
    id_files,
    ids,
    read,
    run_python,
    wait_until,
    write_ids,
)
from tests.tables.tables import save
from tests.training import toy

RUNTIME_ERRORS = (*DATA_ERRORS, tf.errors.UnknownError)


def test_frames_with_different_indexes_are_not_paired():
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [3, 2, 1]})
    with pytest.raises(ig.DataError, match="different pandas indexes.*reset_index"):
        ig.ArrayInputGenerator(frame[["x"]], frame["y"].sort_values())
    ((_, labels),) = batches(ig.ArrayInputGenerator(frame[["x"]][::-1], frame["y"][::-1]))
    assert labels.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({"a": 1}, {"a": 1, "new": 2}),
        ({"a": {"b": 1}}, {"a": {"b": 1, "new": 2}}),
        ({"a": 1, "new": None}, {"a": 1, "new": 2}),
        (({"a": 1}, {"y": 1}), ({"a": 1}, {"y": 1, "new": 2})),
    ],
)
def test_a_key_that_inferred_specs_lack_is_not_lost(first, later):
    examples = [first] * 5000 + [later] + [first] * 100
    for data in (
        ig.GeneratorInputGenerator(lambda: iter(examples), batch_size=4096),
        ig.IndexedInputGenerator(examples, batch_size=4096),
    ):
        with pytest.raises(RUNTIME_ERRORS, match="gives '(a/)?new', which its first example lacks"):
            batches(data)


def test_given_specs_may_leave_keys_out():
    spec = {"id": ig.FeatureSpec((), "int64")}
    examples = [{"id": 1, "y": 0}, {"id": 2, "y": 1, "new": 2}]
    options = {"feature_spec": spec, "label_keys": "y"}
    assert ids(ig.GeneratorInputGenerator(lambda: iter(examples), **options)) == [1, 2]
    assert ids(ig.IndexedInputGenerator(examples, **options)) == [1, 2]


@pytest.mark.parametrize(
    ("values", "listed"),
    [
        ([0, 1], "0"),
        ([0, 1], 0.5),
        ([True, False], 2),
        ([True, False], "no"),
        (["0", "1"], 0),
        ([0.0, 1.0], "0"),
        ([0.0, 1.0], float("nan")),
        ([0, 1], (0, 1)),
    ],
)
def test_sample_refuses_a_value_that_its_key_cannot_have(values, listed):
    with pytest.raises(ig.SpecError, match="cannot have"):
        sample = ig.Sample("y", {listed: 0.1})
        batches(ig.ArrayInputGenerator({"y": values}, transforms=[sample]), "train", 1)


@pytest.mark.parametrize(
    ("name", "is_higher"),
    [
        *((x, False) for x in ("loss", "average_loss", "rmse", "mae", "calibration_error")),
        *((x, True) for x in ("auc", "accuracy", "recall", "group_auc", "ndcg@10")),
    ],
)
def test_our_own_metrics_have_a_direction(name, is_higher):
    assert _judging(name, None, None, Keys(), True)["higher_is_better"] is is_higher
    assert _judging(name, not is_higher, 1, Keys(), True)["higher_is_better"] != is_higher


@pytest.mark.by_version
def test_only_training_may_drop_rows_in_preprocess_fn(tmp_path):
    def even(features, labels):
        return {"id": tf.boolean_mask(features["id"], features["id"] % 2 == 0)}, labels

    data = id_files(tmp_path, [6], preprocess_fn=even, num_epochs=1)
    assert sorted(ids(data, "train")) == [0, 2, 4]
    for mode in ("eval", "predict"):
        with pytest.raises(DATA_ERRORS, match="keeps 3 of 6 rows outside training"):
            ids(data, mode)


@pytest.mark.by_version
@pytest.mark.parametrize("layer", ["RandomFlip", "RandomRotation"])
def test_a_keras_layer_that_keeps_its_own_seed_is_warned_of(layer, caplog):
    options = {"factor": 0.2} if layer == "RandomRotation" else {}
    made = getattr(tf.keras.layers, layer)(seed=1, **options)

    def augment(images, labels):
        return made(images, training=True), labels

    data = ig.ArrayInputGenerator(np.ones((4, 4, 4, 1), np.float32), preprocess_fn=augment)
    data.create_dataset("train")
    assert "resumed runs will see other batches" in caplog.text and "stateless" in caplog.text


@pytest.mark.by_version
def test_an_export_that_would_call_python_is_refused(tmp_path):
    def in_python(features, labels, mode):
        def halve():
            return tf.numpy_function(lambda x: x / 2, [features["x"]], tf.float32)

        x = tf.cond(tf.size(features["x"]) > 0, halve, lambda: features["x"])
        return {"x": tf.ensure_shape(x, features["x"].shape)}, labels

    def only_in_training(features, labels, mode):
        return in_python(features, labels, mode) if mode == "train" else (features, labels)

    ig.train_eval(toy.Line(), data := toy.data(), model_dir=tmp_path, max_steps=1)
    data.preprocess_fn = in_python
    with pytest.raises(ig.SpecError, match="cannot be exported.*calls Python"):
        ig.export(toy.Line(), data, model_dir=tmp_path, export_dir=tmp_path / "export")
    assert not (tmp_path / "export").exists()
    with tf.Graph().as_default(), pytest.raises(ig.SpecError, match="calls Python"):
        data.create_serving_input_fn()()
    data.preprocess_fn = only_in_training
    ig.export(toy.Line(), data, model_dir=tmp_path, export_dir=tmp_path / "export")


def test_a_server_starts_only_on_a_network_that_is_said_to_be_trusted(cli):
    for args in (["dispatcher"], ["worker", "--dispatcher=localhost:1"]):
        assert "add --trusted_network" in cli("serve", *args, status=1).err


def drawing(mode):
    """One black pixel among clear ones, under which lies black too."""
    image = PIL.Image.new("RGBA", (2, 1))
    image.putpixel((0, 0), (0, 0, 0, 255))
    image.convert(mode).save(data := io.BytesIO(), "png")
    return data.getvalue()


@pytest.mark.by_version
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_transparent_drawing_is_converted_on_white(tmp_path, mode, channels):
    spec = ig.FeatureSpec((1, 2, channels), "uint8", data_format="png", convert=True)
    wanted = [[[[0] * channels, [255] * channels]]]
    assert read(tmp_path, [{"x": drawing(mode)}], {"x": spec})["x"].tolist() == wanted
    opened = [{"x": PIL.Image.open(io.BytesIO(drawing(mode)))}]
    (batch,) = batches(ig.IndexedInputGenerator(opened, feature_spec={"x": spec}))
    assert batch["x"].tolist() == wanted


def test_an_image_folder_loses_no_image_and_no_value(tmp_path, monkeypatch, cli):
    (cat := tmp_path / "photos/cat").mkdir(parents=True)
    (cat / "no_suffix").write_bytes(drawing("RGBA"))
    ((features, _),) = batches(ig.ImageFolderInputGenerator(cat.parent))
    assert features["image"][0, 0, :, 0].tolist() == [0, 255]

    PIL.Image.fromarray(np.full((1, 2), 0.5, np.float32)).save(cat / "depth.tiff")
    with pytest.raises(RUNTIME_ERRORS, match="depth.tiff.*holds float32"):
        batches(ig.ImageFolderInputGenerator(cat.parent))
    assert "holds float32" in cli("convert", "--image_dir=photos", "--output=a", status=1).err

    def scandir(path, usual=os.scandir):  # Root, whom tests may run as, can read anything.
        if str(path).endswith("cat"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return usual(path)

    with monkeypatch.context() as patch, pytest.raises(ig.DataError, match="cat cannot be read"):
        patch.setattr(os, "scandir", scandir)
        batches(ig.ImageFolderInputGenerator(cat.parent))


def test_the_job_master_is_the_chief(monkeypatch):
    jobs = {"master": ["a:1"], "worker": ["b:1"], "ps": ["c:1"]}
    config = json.dumps({"cluster": jobs, "task": {"type": "master", "index": 0}})
    monkeypatch.setenv("TF_CONFIG", config)
    cluster = Cluster.from_environment()
    assert cluster.is_chief
    with cluster.announced():
        assert tf.estimator.RunConfig().task_type == "chief"
    assert os.environ["TF_CONFIG"] == config


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_filesystem_with_no_locks_takes_a_cache_and_a_restart(tmp_path, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    assert ids(id_files(tmp_path, [3], cache=tmp_path / "cache")) == [0, 1, 2]
    (tmp_path / "run").mkdir()
    (tmp_path / "run/.trainer.lock").write_text("1\nanother-host\n")
    with only_trainer_of(str(tmp_path / "run")):
        pass


@pytest.mark.slow
def test_text_through_python_draws_no_line_from_tensorflow(tmp_path):
    code = """if 1:
        import sys, tensorflow as tf, input_gen as ig
        words = ig.Map(lambda x, y: ({"words": tf.strings.split(x["text"])}, y))
        packed = {"transforms": [words], "batching": ig.Pack(32)}
        rows = lambda: ({"x": [n] * 16} for n in range(999))
        for data in (
            ig.TableInputGenerator(sys.argv[1], format="text", **packed),
            ig.GeneratorInputGenerator(rows, shuffle_buffer_size=48),
        ):
            print(sum(1 for _ in data.create_dataset("train").take(300)))
    """
    path = save(tmp_path / "a.txt", "".join(f"{n} b c {'x ' * (n % 7)}\n" for n in range(20_000)))
    result = run_python(code, path, TF_CPP_MIN_LOG_LEVEL="0")
    assert result.stdout.split() == ["300", "300"] and "RefCount" not in result.stderr


def test_pack_advises_what_a_map_can_do():
    longer = ig.Map(lambda x, y: ({"tokens": tf.range(x["n"])}, y))
    data = ig.ArrayInputGenerator({"n": [9]}, transforms=[longer], batching=ig.Pack(4))
    with pytest.raises(RUNTIME_ERRORS, match=r"cut them short with a Map"):
        batches(data)


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_file_to_be_read_through(tmp_path, fork):
    code = """if 1:
        import sys, time, input_gen as ig
        from input_gen.formats.files import stored_files
        from tests.helpers import reading

        def endless(usual=stored_files.stop_if_abandoned):
            print("reading", flush=True)
            while not usual():
                time.sleep(0.01)

        stored_files.stop_if_abandoned = endless
        reading(sys.argv[1]).num_examples("eval")
    """
    process = fork(sys.executable, "-c", code, write_ids(tmp_path, [5, 5], compression="GZIP"))
    wait_until(lambda: "reading\n" in process.log.read_text(), process)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) and "KeyboardInterrupt" in process.log.read_text()
