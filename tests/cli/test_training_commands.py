import json
import random
import re
import time

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import COMMAND, SAMPLE, finish, run, run_python, saved_step, wait_until, write
from tests.tfds_builders import FashionSample


def params(*bindings):
    return [f"--gin_param={each}" for each in bindings]


@pytest.mark.slow
def test_quickstart_then_eval_export_and_predict_from_the_saved_config(tmp_path, cli):
    command = (*COMMAND, "train", "--gin_file=quickstart.gin", "--model_dir=run")
    trained = run(*command, cwd=tmp_path, TF_ENABLE_ONEDNN_OPTS="1")
    # With oneDNN, importing TensorFlow says so at any log level.
    said = re.sub(r".*InitializeLog.*\n.*oneDNN custom operations are on.*", "", trained.stderr)
    assert all(line.startswith("Training") for line in said.split("\n") if line), said
    assert "loss" in trained.stderr and "examples/s" in trained.stderr
    results = json.loads((tmp_path / "run/metrics.json").read_text())
    assert results["eval"].keys() == {"accuracy", "loss", "examples", "global_step"}
    assert results["eval"]["accuracy"] >= 0.8 and results["eval"]["examples"] == 1000
    assert json.loads(cli("eval", "--model_dir=run", "--json").out)["eval"] == pytest.approx(
        results["eval"]
    )

    lines = [
        json.loads(x)
        for x in cli("predict", "--model_dir=run", "--passthrough=label").out.splitlines()
    ]
    assert np.mean([x["class_id"] == x["label"] for x in lines]) == pytest.approx(
        results["eval"]["accuracy"]
    )

    assert cli("export", "--model_dir=run").out == "run/export/500\n"
    assert "exists already" in cli("export", "--model_dir=run", status=1).err
    assert ig.load_specs("run/export/500/assets.extra/input_specs.json")["image"].shape == (
        28,
        28,
        1,
    )
    code = """if 1:
        import json, sys, tensorflow as tf
        signatures = tf.saved_model.load("run/export/500").signatures
        records = next(iter(tf.data.TFRecordDataset(sys.argv[1], "GZIP").batch(1000)))
        raw = tf.io.parse_example(records, {"image": tf.io.FixedLenFeature([], tf.string)})["image"]
        images = tf.reshape(tf.io.decode_raw(raw, tf.uint8), [-1, 28, 28, 1])
        served = [signatures["serving_default"](examples=records),
                  signatures["tensors"](image=images)]
        assert "input_gen" not in sys.modules
        print(json.dumps([each["probabilities"].numpy().tolist() for each in served]))
    """
    for served in json.loads(run_python(code, SAMPLE / "test-00000-of-00001", cwd=tmp_path).stdout):
        np.testing.assert_allclose(served, [each["probabilities"] for each in lines], atol=1e-5)

    write("new", [{"image": bytes(784), "name": name} for name in (b"b", b"a")])
    cli("predict", "--model_dir=run", "new", "--passthrough=name", "--output=out.jsonl")
    assert [json.loads(x)["name"] for x in (tmp_path / "out.jsonl").read_text().splitlines()] == [
        "b",
        "a",
    ]


@pytest.mark.slow
def test_three_kills_leave_the_very_same_weights(tmp_path, spawn):
    bindings = [
        "train_eval.max_steps=400",
        "train_eval.save_checkpoints_steps=25",
        "train_eval.eval_input=None",
    ]
    bindings += [
        "ConvClassifier.max_shift=2",
        "ConvClassifier.filters=(4,)",
        "ConvClassifier.dense_units=16",
    ]

    def train(name):
        return spawn(
            *COMMAND,
            "train",
            "--gin_file=quickstart",
            f"--model_dir={tmp_path / name}",
            *params(*bindings),
            forked=name == "killed",
        )

    unbroken, rng = train("unbroken"), random.Random(0)
    for _ in range(3):
        target, process = saved_step(tmp_path / "killed") + rng.randrange(10, 50), train("killed")
        wait_until(lambda target=target: saved_step(tmp_path / "killed") >= target, process)
        time.sleep(rng.random() / 10)
        process.kill()
        assert process.wait() == -9 and saved_step(tmp_path / "killed") < 400
    finish(unbroken, train("killed"))
    ours, theirs = (
        tf.train.load_checkpoint(str(tmp_path / name)) for name in ("killed", "unbroken")
    )
    for name in theirs.get_variable_to_shape_map():
        assert ours.get_tensor(name).tobytes() == theirs.get_tensor(name).tobytes(), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "preset", ["canned_dnn", "mixture", "dataset_map", "fashion_mnist_cnn", "tfds"]
)
def test_every_preset_trains(tmp_path, cli, preset):
    bindings = ["train_eval.max_steps=60", "InputGenerator.batch_size=32", f"DATA_DIR='{SAMPLE}'"]
    if preset == "tfds":
        bindings += [f"DATASET='{FashionSample.name}'", f"TFDSInputGenerator.data_dir='{tmp_path}'"]
    cli("train", f"--gin_file={preset}", "--model_dir=run", *params(*bindings))
    results = json.loads((tmp_path / "run/metrics.json").read_text())
    results = results["clothes" if preset == "mixture" else "eval"]
    assert results["accuracy"] > 0.5 and results["examples"] == (200 if preset == "tfds" else 1000)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gin_file=quikstart.gin"], "Did you mean 'quickstart.gin'"),
        (["--gin_file=fashion_mnist_cnn"], "%DATA_DIR has no value"),
        ([], "Give --gin_file"),
        *(
            (["--gin_file=quickstart", *params(binding)], message)
            for binding, message in [
                ("train_eval.max_step=1", "Did you mean 'max_steps'"),
                ("train_eval.model=@ConvClasifier()", "Did you mean 'ConvClassifier'"),
                ("InputGenrator.seed=1", "Did you mean 'InputGenerator'"),
                ("FilePatternInputGenerator.batchsize=1", "Did you mean 'batch_size'"),
                ("train_eval.model=@ConvClassifier", "with the parentheses"),
                ("train_eval.max_steps=[1", "never closed"),
                ("train_eval.device=gpu", "quotes"),
                ("DATA_DIR='nowhere'", "no folder 'nowhere'"),
                ("ConvClassifier.num_classes=3", "[0, 3)"),
            ]
        ),
    ],
)
def test_mistakes_give_short_messages(cli, flags, message):
    error = cli("train", "--model_dir=run", *flags, status=1).err.rpartition("input-gen: ")[2]
    assert (
        message in error
        and len(error) < 600
        and "Traceback" not in error
        and "site-packages" not in error
    )


def test_an_error_in_the_users_code_shows_their_line(tmp_path, cli):
    (tmp_path / "my_data.py").write_text(
        "import gin\n@gin.configurable\ndef my_rows():\n"
        "    yield {'x': 1.0}, 1.0\n    yield {}['oops']\n"
    )
    (tmp_path / "my.gin").write_bytes(
        "\ufeffimport my_data\r\ntrain_eval.model = @MLPRegressor()\r\ntrain_eval.max_steps = 1\r\n"
        "train_eval.train_input = @GeneratorInputGenerator()\r\n"
        "GeneratorInputGenerator.generator_fn = @my_rows\r\n".encode()
    )
    error = cli("train", "--gin_file=my.gin", "--model_dir=run", status=1).err
    assert (
        "KeyError: 'oops'" in error
        and 'my_data.py", line 5' in error
        and "site-packages" not in error
    )


def test_help_and_list(cli):
    assert "inspect" in cli("--help").out and "--gin_param" in cli("train", "--help").out
    assert "Did you mean 'train'" in cli("trian", status=2).err
    found = json.loads(cli("list", "--json").out)
    assert "quickstart.gin" in found["presets"] and "ConvClassifier" in found["models"]
    assert "file_pattern" in cli("list").out
