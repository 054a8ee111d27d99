"""Gin files where users put them, and the config that a run saves for later commands."""

import json
import pathlib
import shutil
import signal

import gin
import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import COMMAND, ROOT, finish, run_forked, saved_step, wait_until, write

MODULE = '''
import os, time
import gin, numpy as np, tensorflow as tf
import input_gen as ig

@gin.configurable
def tally(features, mode, rows=430):
    """Adds 1 to the weight of each row that it is trained on."""
    counts = tf.Variable(tf.zeros([rows], tf.int64), name="counts")
    step = tf.compat.v1.train.get_global_step()
    ids = tf.numpy_function(wait_to_be_killed, [features["id"], step], tf.int64)
    with tf.control_dependencies([tf.compat.v1.scatter_add(counts, ids, tf.ones_like(ids))]):
        train_op = step.assign_add(1)
    return tf.estimator.EstimatorSpec(mode, loss=tf.zeros([]), train_op=train_op)

def wait_to_be_killed(ids, step):
    if str(step) == os.environ.get("HALT_AT"):
        print("halted", flush=True)
        time.sleep(600)
    return ids

@gin.configurable
def clipped(features, labels, most=0.0):
    return {"x": tf.minimum(features["x"], most)}, labels
'''
CONFIG = """
import input_gen_models
train_eval.model = @MLPRegressor()
train_eval.max_steps = 2
train_eval.train_input = @ArrayInputGenerator()
train_eval.eval_input = @ArrayInputGenerator()
ArrayInputGenerator.features = {'x': [[1.0], [20.0], [300.0]]}
ArrayInputGenerator.labels = [1.0, 2.0, 3.0]
"""


def place(path, text):
    path = pathlib.Path(path)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


@pytest.mark.slow
def test_four_days_are_each_killed_once_and_every_row_counts_once(tmp_path, fork):
    place(tmp_path / "daily.py", MODULE)
    place(
        tmp_path / "daily.gin",
        """
import daily
train_eval.model = @tally
train_eval.save_checkpoints_steps = 3
train_eval.train_input = @FilePatternInputGenerator()
FilePatternInputGenerator.file_patterns = %DAY
InputGenerator.feature_spec = {'id': @FeatureSpec()}
InputGenerator.batch_size = 16
InputGenerator.num_epochs = 1
FeatureSpec.shape = ()
FeatureSpec.dtype = 'int64'
""",
    )
    folder, first_row = tmp_path / "run", 0
    # The kills fall after a checkpoint, before the day's first one, and in its last step.
    for day, (size, steps_before_the_kill) in enumerate([(100, 4), (100, 1), (150, 9), (80, 0)]):
        (data := tmp_path / f"date={day}").mkdir()
        for part in range(2):
            write(data / f"part-{part}", ({"id": first_row + n} for n in range(part, size, 2)))
        first_row += size
        command = [*COMMAND, "train", f"--gin_file={tmp_path}/daily.gin", f"--model_dir={folder}"]
        command.append(f"--gin_param=DAY='{data}/part-*'")
        halt = max(saved_step(folder), 0) + steps_before_the_kill
        process = fork(*command, HALT_AT=str(halt))
        wait_until(lambda process=process: "halted" in process.log.read_text(), process)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        finish(process := fork(*command))
        assert "Warning" not in process.log.read_text()
    assert tf.train.load_variable(str(folder), "counts").tolist() == [1] * 430
    finish(process := fork(*command))
    assert "No step was trained" in process.log.read_text()


@pytest.mark.slow
def test_a_relative_file_may_include_a_preset(cli):
    place("exp/m.gin", "include 'quickstart.gin'\ntrain_eval.max_steps = 1\n")
    assert "global_step 1," in cli("train", "--gin_file=exp/m.gin", "--model_dir=run").out


@pytest.mark.slow
def test_later_commands_find_the_modules_and_the_values_of_training(tmp_path):
    place(tmp_path / "exp/mine.py", MODULE)
    extra = "import mine\nInputGenerator.preprocess_fn = @clipped\nclipped.most = 1e999\n"
    place(tmp_path / "exp/m.gin", CONFIG + extra)
    run_forked(*COMMAND, "train", "--gin_file=exp/m.gin", "--model_dir=run", cwd=tmp_path)
    trained = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (
        json.loads(
            run_forked(*COMMAND, "eval", "--model_dir=.", "--json", cwd=tmp_path / "run").stdout
        )
        == trained
    )


@gin.configurable
def scaled(features, labels, factor=1.0, limits=()):
    return {"x": tf.cast(features["x"], tf.float32) * factor}, labels


def train_with(factor, tmp_path):
    gin.parse_config(CONFIG + "InputGenerator.preprocess_fn = @scaled\nLOW = -1e999\n")
    gin.parse_config("scaled.limits = [%LOW, {'high': 1e999}]")
    gin.bind_parameter("scaled.factor", factor)
    results = ig.train_eval(model_dir=tmp_path / "run")
    assert gin.query_parameter("scaled.factor") is factor
    gin.clear_config()
    return results


@pytest.mark.slow
def test_numpy_numbers_and_infinities_are_saved(tmp_path, cli):
    results = train_with(np.float32(50), tmp_path)
    assert json.loads(cli("eval", "--model_dir=run", "--json").out) == results
    gin.parse_config_file("run/config.gin")
    assert gin.get_bindings("scaled")["limits"] == [-np.inf, {"high": np.inf}]


@pytest.mark.slow
def test_what_cannot_be_saved_is_asked_for(tmp_path, cli, caplog):
    results = train_with(np.array([50], np.float32), tmp_path)
    assert "cannot hold the value of" in caplog.text and "scaled.factor" in caplog.text
    for command in ("eval", "export", "predict", "train"):
        assert "scaled.factor = ..." in cli(command, "--model_dir=run", status=1).err
    found = cli("eval", "--model_dir=run", "--json", "--gin_param=scaled.factor = 50.0")
    assert json.loads(found.out) == results


@pytest.mark.slow
def test_a_scope_that_nothing_uses_is_named(cli):
    command = ("validate", "--gin_file=quickstart.gin", "--max_examples=1")
    assert "Warning" not in cli(*command, "--gin_param=train/InputGenerator.batch_size = 3").err
    err = cli(*command, "--gin_param=trian/InputGenerator.batch_size = 3").err
    assert "gin scope 'trian'" in err and "Did you mean 'train'?" in err


@pytest.mark.parametrize(
    ("bindings", "loop"),
    [
        (
            "train_eval.train_input = @all/MixtureInputGenerator()\n"
            "all/MixtureInputGenerator.generators = {'a': @MixtureInputGenerator()}",
            "all/MixtureInputGenerator -> all/MixtureInputGenerator",
        ),
        ("train_eval.seed = %A\nA = %B\nB = %A", "%A -> %B -> %A"),
    ],
)
def test_a_loop_is_named(cli, bindings, loop):
    place("m.gin", CONFIG + bindings)
    assert f"has a loop: {loop}." in cli("train", "--gin_file=m.gin", "--model_dir=r", status=1).err


CLASHING = """
import gin

@gin.configurable
def Filter(features, labels, factor=1.0):
    return {"point": features["point"] * factor}, labels

@gin.configurable
def MLPRegressor():
    raise AssertionError("This was written after the run, which meant input-gen's.")
"""


@pytest.mark.slow
def test_a_saved_config_keeps_its_meaning_when_input_gen_or_the_user_takes_a_name(tmp_path):
    """Release 0.1 had no `Filter`, so it saved a user's function of that name with no module."""
    shutil.copytree(ROOT / "tests/releases/0.1", tmp_path, dirs_exist_ok=True)
    place(tmp_path / "mine.py", CLASHING)
    config = tmp_path / "finished/config.gin"
    own = "InputGenerator.preprocess_fn = @Filter\nFilter.factor = 0.0\n"
    config.write_text(f"import mine\n{config.read_text()}\n{own}")
    run_forked(*COMMAND, "train", "--model_dir=finished", cwd=tmp_path)  # It saves the config anew.
    lines = run_forked(*COMMAND, "predict", "--model_dir=finished", cwd=tmp_path).stdout
    assert len(lines.splitlines()) == 30 and len(set(lines.splitlines())) == 1
