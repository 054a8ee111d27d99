import logging
import re
import time

import pytest
import tensorflow as tf
from tensorflow.python.framework import config as tf_config

import input_gen as ig
from input_gen.training import devices
from tests.training import toy

SECONDS = 0.05


def slowly(values):
    time.sleep(SECONDS)
    return values


@pytest.fixture(autouse=True)
def _one_op_at_a_time(monkeypatch):
    """As on a busy host, an op may then wait for any other that it is not ordered before."""
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    monkeypatch.setattr(devices, "session_config", lambda _: config)


class SlowLine(toy.Line):
    def loss(self, outputs, labels):
        late = tf.numpy_function(slowly, [labels], tf.float32)
        return super().loss(outputs, tf.reshape(late, [-1]))


def trained(model, data, folder, caplog):
    """The share in the log, the rest of that line, and what TensorBoard gets."""
    with caplog.at_level(logging.INFO, "input_gen"):
        ig.train_eval(model, data, model_dir=folder, max_steps=20)
    ((share, rest),) = re.findall(r"Training waits for input (\d+)% of the time\.(.*)", caplog.text)
    events = (
        x for y in folder.glob("events.*") for x in tf.compat.v1.train.summary_iterator(str(y))
    )
    return int(share), rest, {x.tag: x.simple_value for each in events for x in each.summary.value}


@pytest.mark.slow
@pytest.mark.by_version
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_a_run_says_that_it_waits_and_names_the_slow_stage(
    tmp_path, caplog, request, is_deterministic
):
    if is_deterministic:
        request.addfinalizer(tf_config.disable_op_determinism)
        tf.config.experimental.enable_op_determinism()

    def examples():
        while True:
            yield slowly(({"x": toy.POINTS}, toy.TARGETS))

    options = {"batched": True, "shuffle": False, "batch_size": 4 * len(toy.POINTS)}
    data = ig.GeneratorInputGenerator(examples, **options)
    share, rest, curves = trained(toy.Line(), data, tmp_path, caplog)
    assert share > 50 and "slow stage is reading" in rest
    assert curves["global_step/waiting_for_input"] == pytest.approx(share / 100, abs=0.3)
    assert 0 < curves["global_step/sec"] < 1 / SECONDS


@pytest.mark.slow
@pytest.mark.by_version
def test_a_slow_model_does_not_count_as_waiting(tmp_path, caplog):
    share, rest, curves = trained(SlowLine(), toy.data(), tmp_path, caplog)
    assert share < 30 and curves["global_step/sec"] < 1 / SECONDS
    assert "reading" not in rest
