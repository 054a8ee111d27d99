"""Position, shard and errors in a user's plain Estimator."""

import json

import pytest
import tensorflow as tf

import input_gen as ig
from tests import rows
from tests.helpers import (
    ID_SPEC,
    Recorder,
    add_noise,
    assert_same,
    batches,
    id_batches,
    id_files,
    write,
)


def test_train_and_evaluate_in_turn(tmp_path):
    generator, recorder = (
        id_files(tmp_path, [9, 14], batch_size=3, preprocess_fn=add_noise),
        Recorder(),
    )
    unbroken = batches(generator, "train", 20)
    estimator = recorder.estimator(tmp_path / "run")
    train, evaluate = map(generator.create_dataset_input_fn, (tf.estimator.ModeKeys.TRAIN, "eval"))
    for _ in range(2):
        estimator.train(train, steps=10)
        assert estimator.evaluate(evaluate)["mean"] == 11
    assert_same(recorder.seen, unbroken)
    predictions = estimator.predict(
        generator.create_dataset_input_fn(tf.estimator.ModeKeys.PREDICT)
    )
    assert [each["id"] for each in predictions] == list(range(23))


@pytest.mark.slow
@pytest.mark.parametrize(("size", "sizes"), [(10, [4, 4, 2]), (3, [3])])
def test_few_examples(tmp_path, size, sizes):
    generator = id_files(tmp_path, [size], batch_size=4)
    estimator = Recorder().estimator(tmp_path / "run")
    estimator.train(generator.create_dataset_input_fn("train"), max_steps=20)
    results = estimator.evaluate(generator.create_dataset_input_fn("eval"))
    assert (results["global_step"], results["mean"]) == (20, (size - 1) / 2)
    assert list(map(len, id_batches(generator))) == sizes


@pytest.mark.slow
def test_a_resumed_run_ends_where_the_unbroken_one_would_and_can_start_afresh(tmp_path):
    generator, recorder = id_files(tmp_path, [10], batch_size=4, num_epochs=1), Recorder()
    estimator = recorder.estimator(tmp_path / "run")
    for steps in (2, None, None):
        estimator.train(generator.create_dataset_input_fn("train"), steps=steps)
    estimator.train(generator.create_dataset_input_fn("train", data_start_step=3))
    assert recorder.id_batches() == id_batches(generator, "train") * 2


def test_a_changed_order_is_named_and_training_goes_on(tmp_path, caplog):
    for _ in range(2):
        rows.trained_on(id_files(tmp_path, [10]), tmp_path / "run", steps=1)
    assert "no longer exact" not in caplog.text
    reseeded = id_files(tmp_path, [10], seed=3)
    assert rows.trained_on(reseeded, tmp_path / "run", 1) == rows.ids(reseeded, "train", 3)[64:]
    assert "no longer exact: the seed changed from 0 to 3" in caplog.text


@pytest.mark.slow
def test_a_chief_two_workers_and_an_evaluator(tmp_path, monkeypatch):
    generator = id_files(tmp_path, [20, 10], num_epochs=1)

    def seen_by(job, index, mode):
        cluster = {"chief": ["a:1"], "worker": ["b:1", "c:1"], "ps": ["d:1"]}
        monkeypatch.setenv(
            "TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
        )
        dataset = generator.create_dataset_input_fn(mode)(config=tf.estimator.RunConfig())
        return [n for batch in dataset for n in batch["id"].numpy()]

    shares = [seen_by(*task, "train") for task in [("chief", 0), ("worker", 0), ("worker", 1)]]
    assert list(map(len, shares)) == [10] * 3 and {n for share in shares for n in share} == set(
        range(30)
    )
    assert seen_by("evaluator", 0, "eval") == seen_by("chief", 0, "eval") == list(range(30))


def test_the_batch_is_divided_among_replicas_unless_params_give_it(tmp_path):
    input_fn = id_files(tmp_path, [30], batch_size=12).create_dataset_input_fn("train")
    context = tf.distribute.InputContext(2, 1, 4)
    assert input_fn(input_context=context).element_spec["id"].shape == [3]
    assert input_fn({"batch_size": 5}, input_context=context).element_spec["id"].shape == [5]
    with pytest.raises(ValueError, match="multiple of 5"):
        input_fn(input_context=tf.distribute.InputContext(1, 0, 5))


def test_a_bad_record_is_placed_in_a_plain_estimator(tmp_path):
    path = write(tmp_path / "a", [{"id": [n] * (1 + (n == 77))} for n in range(99)])
    input_fn = ig.FilePatternInputGenerator(path, feature_spec=ID_SPEC).create_dataset_input_fn(
        "train"
    )
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="a, record 77: feature 'id' has 2 values"
    ):
        Recorder().estimator(tmp_path / "run").train(input_fn, steps=9)
