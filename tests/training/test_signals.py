"""Real processes that are told to end, or find their folder in use."""

import re
import signal
import sys

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import COMMAND, finish, saved_step, wait_until
from tests.training import toy

pytestmark = pytest.mark.slow

MARKING = """
import os, pathlib, time, gin, tensorflow as tf

@gin.configurable
class Marks(tf.compat.v1.train.SessionRunHook):
    def after_run(self, context, values):
        with open(os.environ["MARKS"], "a") as file:
            file.write(".")
        time.sleep(float(os.environ["PAUSE"]))
"""
WITH_DROPOUT = """
include 'quickstart.gin'
import marking
train_eval.model = @MLPClassifier()
MLPClassifier.dropout = 0.3
MLPClassifier.batch_norm = True
Model.ema_decay = 0.9
train_eval.max_steps = 200
train_eval.deterministic = True
train_eval.hooks = [@Marks()]
"""


def variables(folder):
    return {
        x: tf.train.load_variable(str(folder), x) for x, _ in tf.train.list_variables(str(folder))
    }


def test_a_sigterm_and_a_ctrl_c_lose_no_step_and_change_no_bit(tmp_path, fork):
    (tmp_path / "marking.py").write_text(MARKING)
    (tmp_path / "a.gin").write_text(WITH_DROPOUT)

    def start(name, pause=0.0):
        flags = (f"--gin_file={tmp_path}/a.gin", f"--model_dir={tmp_path / name}")
        settings = {"MARKS": f"{tmp_path / name}.marks", "PAUSE": str(pause)}
        return fork(*COMMAND, "train", *flags, **settings)

    marks = tmp_path / "broken.marks"
    marks.touch()
    for number, status in [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 130)]:
        done, process = len(marks.read_text()), start("broken", 0.05)
        wait_until(lambda done=done: len(marks.read_text()) >= done + 7, process)
        process.send_signal(number)
        assert process.wait(120) == status, process.log.read_text()
        assert saved_step(tmp_path / "broken") == len(marks.read_text()) < 200
        assert re.search(
            f"{number.name} ends training at step {len(marks.read_text())}", process.log.read_text()
        )
    finish(start("broken"), start("unbroken"))
    assert len(marks.read_text()) == 200
    found, wanted = variables(tmp_path / "broken"), variables(tmp_path / "unbroken")
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_array_equal(found[name], wanted[name], name)


def test_random_numbers_differ_by_step_and_op_but_not_by_session(tmp_path):
    class Draws(tf.estimator.SessionRunHook):
        def __init__(self):
            self.seen = []

        def before_run(self, context):
            return tf.estimator.SessionRunArgs("draws:0")

        def after_run(self, context, values):
            self.seen.append(values.results)

    def model_fn(features, labels, mode):
        draws = [tf.random.uniform([]), tf.random.uniform([]), tf.random.normal([])]
        draws.append(tf.cast(tf.random.uniform([], 0, 2**20, tf.int32), tf.float32))
        tf.stack([*draws, *(tf.random.uniform([], seed=99) for _ in range(2))], name="draws")
        return toy.Line().model_fn(features, labels, mode)

    def drawn(name, **options):
        hook, folder = Draws(), tmp_path / name
        ig.train_eval(model_fn, toy.data(), model_dir=folder, max_steps=6, hooks=[hook], **options)
        return np.array(hook.seen)

    found = drawn("a")
    assert len(np.unique(found[:, :5])) == 30 and (found[:, 4] == found[:, 5]).all()
    np.testing.assert_array_equal(drawn("b", eval_every_steps=2), found)
    assert not (drawn("c", seed=1) == found).any()


def test_a_folder_in_use_is_refused_until_its_trainer_is_killed(tmp_path, fork):
    code = """if 1:
        import os, sys, time, tensorflow as tf, input_gen as ig
        from tests.training import toy
        class Forks(tf.compat.v1.train.SessionRunHook):
            def begin(self):
                if not os.fork():  # As a data loader's worker would, it outlives its parent.
                    while not os.path.exists(sys.argv[1] + "/done") and time.time() < end:
                        time.sleep(0.1)
                    os._exit(0)
        end = time.time() + 240
        ig.train_eval(toy.Line(), toy.data(), model_dir=sys.argv[1], max_steps=10**9, hooks=Forks())
    """
    process = fork(sys.executable, "-c", code, tmp_path)
    try:
        wait_until(lambda: saved_step(tmp_path) > 0, process)
        with pytest.raises(RuntimeError, match="Another process is training in"):
            ig.train_eval(toy.Line(), toy.data(), model_dir=tmp_path, max_steps=1)
        assert ig.train_eval(toy.Line(), None, toy.data(), model_dir=tmp_path)
        process.kill()
        process.wait()
        steps = saved_step(tmp_path) + 1
        ig.train_eval(toy.Line(), toy.data(), model_dir=tmp_path, max_steps=steps)
        assert saved_step(tmp_path) == steps
    finally:
        (tmp_path / "done").touch()
