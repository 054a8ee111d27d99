"""The best checkpoint, and early stopping."""

import json

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.training.best import best_checkpoint
from tests.helpers import COMMAND, batches, saved_step, wait_until
from tests.training import toy

OPTIONS = {"best_metric": "loss", "higher_is_better": False, "eval_every_steps": 2}


def halfway(share=0.5):
    """Data whose best weights lie on the way from zero to those of the training data."""
    return ig.ArrayInputGenerator({"x": toy.POINTS}, toy.TARGETS * share)


def best_step(share=0.5, steps=range(2, 21, 2)):
    def loss(step):
        found = toy.descend(batches(toy.data(), "train", step))
        return np.mean((toy.POINTS @ found - toy.TARGETS * share) ** 2)

    return min(steps, key=loss)


def train(folder, data=None, test=None, **options):
    options = {**OPTIONS, "patience": 3, **options}
    return ig.train_eval(
        toy.Line(), data or toy.data(), test or halfway(), model_dir=folder, **options
    )


def kept_step(folder):
    return int(best_checkpoint(str(folder)).rpartition("-")[2])


@pytest.mark.slow
def test_training_stops_and_stays_stopped_until_new_data_comes(tmp_path, caplog):
    best = best_step()
    assert train(tmp_path)["eval"]["global_step"] == best + 6 and kept_step(tmp_path) == best
    wanted = toy.descend(batches(toy.data(), "train", best))
    np.testing.assert_allclose(toy.weights(tmp_path / "best"), wanted, rtol=1e-5)
    assert len(list(tmp_path.glob("best/*.index"))) == 1
    for which, weights in [
        ("best", wanted),
        (tmp_path / "best", wanted),
        ("latest", toy.weights(tmp_path)),
        (f"{best_checkpoint(str(tmp_path))}.index", wanted),
    ]:
        scores = ig.predict(toy.Line(), toy.data(), model_dir=tmp_path, checkpoint=which)
        np.testing.assert_allclose(
            [x["outputs"][0] for x in scores], toy.POINTS @ weights, atol=1e-5
        )

    assert train(tmp_path)["eval"]["global_step"] == best + 6
    assert "patience is used up" in caplog.text
    assert train(tmp_path, halfway(2))["eval"]["global_step"] == best + 12
    assert kept_step(tmp_path) == best


@pytest.mark.slow
def test_the_patience_survives_restarts(tmp_path):
    best = best_step()
    for steps in (best + 4, 100):
        train(tmp_path, max_steps=steps)
    assert (saved_step(tmp_path), kept_step(tmp_path)) == (best + 6, best)


@pytest.mark.slow
def test_a_checkpoint_that_was_saved_but_not_evaluated_still_counts(tmp_path):
    best = best_step()

    class Dies(tf.estimator.SessionRunHook):
        def end(self, session):
            if saved_step(tmp_path) == best:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, hooks=[Dies()])
    assert saved_step(tmp_path) == best
    train(tmp_path)
    assert (saved_step(tmp_path), kept_step(tmp_path)) == (best + 6, best)


@pytest.mark.slow
def test_other_eval_data_measures_the_kept_checkpoint_again(tmp_path):
    train(tmp_path, max_steps=6)
    # By the old value no later step would win, as all do worse on this data.
    train(tmp_path, test=halfway(10), max_steps=10)
    assert kept_step(tmp_path) == 10
    train(tmp_path, test=halfway(-10), max_steps=12)
    assert kept_step(tmp_path) == 10
    ig.train_eval(toy.Line(), None, halfway(1), model_dir=tmp_path, **OPTIONS)
    assert kept_step(tmp_path) == 10


def test_mistakes_show_before_training(tmp_path):
    for options, message in [
        ({"best_metric": "labl"}, "Did you mean 'label'"),
        ({"best_metric": None}, "patience needs a best_metric"),
        ({"patience": 0}, "patience"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(tmp_path, **options)
    with pytest.raises(TypeError, match="call the class"):
        train(tmp_path, hooks=[tf.estimator.StopAtStepHook])
    assert saved_step(tmp_path) == -1
    ig.train_eval(toy.Line(), toy.data(), model_dir=tmp_path, max_steps=1)
    for which, message in [("best", "best_metric set"), ("Best", "Did you mean 'best'")]:
        with pytest.raises(FileNotFoundError, match=message):
            ig.export(toy.Line(), model_dir=tmp_path, export_dir=tmp_path / "a", checkpoint=which)


OVERFITS = """
from __gin__ import dynamic_registration
import input_gen as ig
import tensorflow as tf

ig.train_eval.model = @tf.estimator.DNNClassifier()
tf.estimator.DNNClassifier.hidden_units = [64, 64]
tf.estimator.DNNClassifier.optimizer = 'Adam'
tf.estimator.DNNClassifier.feature_columns = [@tf.feature_column.numeric_column()]
tf.feature_column.numeric_column.key = 'x'
tf.feature_column.numeric_column.shape = 20

ig.train_eval.train_input = @train/ig.FilePatternInputGenerator()
ig.train_eval.eval_input = @eval/ig.FilePatternInputGenerator()
train/ig.FilePatternInputGenerator.file_patterns = '{folder}/train-*'
eval/ig.FilePatternInputGenerator.file_patterns = '{folder}/test-*'
ig.InputGenerator.label_keys = 'label'

ig.train_eval.max_steps = 100000
ig.train_eval.save_checkpoints_steps = 5
ig.train_eval.eval_every_steps = 10
ig.train_eval.best_metric = 'loss'
ig.train_eval.higher_is_better = False
ig.train_eval.patience = 2
"""


@pytest.mark.slow
def test_a_canned_estimator_that_overfits_is_killed_stops_early_and_serves_its_best(
    tmp_path, fork, cli
):
    random, run = np.random.default_rng(0), tmp_path / "run"
    for name, count in (("train", 100), ("test", 300)):
        points = random.normal(size=(count, 20)).astype(np.float32)
        labels = (points[:, 0] + random.normal(size=count) > 0).astype(np.int64)
        ig.write_records({"x": points, "label": labels}, tmp_path / name)
    (tmp_path / "overfits.gin").write_text(OVERFITS.format(folder=tmp_path))
    process = fork(*COMMAND, "train", f"--gin_file={tmp_path}/overfits.gin", f"--model_dir={run}")
    wait_until(lambda: saved_step(run) >= 25, process)
    process.kill()
    assert process.wait() == -9

    assert "Training stops at step" in cli("train", f"--model_dir={run}").err
    losses = {
        event.step: value.simple_value
        for path in run.glob("eval/events.*")
        for event in tf.compat.v1.train.summary_iterator(str(path))
        for value in event.summary.value
        if value.tag == "average_loss"
    }
    best = min(losses, key=losses.get)
    assert sorted(losses) == list(range(10, best + 21, 10)) and best > 10
    folder = cli("export", f"--model_dir={run}", "--checkpoint=best").out.strip()
    assert folder == f"{run}/export/{best}"
    signature = tf.saved_model.load(folder).signatures["tensors"]
    served = signature(x=tf.constant(points))["probabilities"].numpy()
    loss = -np.log(served[np.arange(300), labels]).mean()
    assert loss == pytest.approx(losses[best], rel=1e-5) and loss < losses[best + 20] - 1e-4
    rows = cli("predict", f"--model_dir={run}", "--checkpoint=best").out.splitlines()
    np.testing.assert_allclose([json.loads(x)["probabilities"] for x in rows], served, atol=1e-6)
