"""Real processes that talk over loopback."""

import json
import signal
import sys

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.training.cluster import Cluster
from tests.helpers import batches, finish, free_port, saved_step, wait_until
from tests.tables.tables import save
from tests.training import toy

TASK = """if 1:
    import sys, input_gen as ig
    from tests.training import toy
    model = toy.Line()
    model.learning_rate = float(sys.argv[3])
    data = toy.data(batch_size=8)
    if sys.argv[4:]:
        data = ig.FilePatternInputGenerator(sys.argv[4], batch_size=8)
    print(ig.train_eval(model, data, toy.data(), model_dir=sys.argv[1],
                        max_steps=int(sys.argv[2]), save_checkpoints_steps=20))
"""
TABLE_TASK = """if 1:
    import logging, sys, input_gen as ig
    from input_gen_models import WideAndDeepClassifier
    logging.basicConfig(level="INFO")
    data = ig.TableInputGenerator(sys.argv[2], label_keys="clicked", batch_size=32)
    ig.train_eval(WideAndDeepClassifier(learning_rate=0.05), data, data, model_dir=sys.argv[1],
                  max_steps=100)
"""
PATIENT_TASK = """if 1:
    import sys, input_gen as ig
    from tests.training import toy
    model = toy.Line(ema_decay=0.5, clip_norm=100)
    model.learning_rate = 0.002
    data = ig.ArrayInputGenerator({"x": toy.POINTS}, toy.TARGETS * int(sys.argv[2]), batch_size=8)
    halfway = ig.ArrayInputGenerator({"x": toy.POINTS}, toy.TARGETS / 2)
    print(ig.train_eval(model, data, halfway, model_dir=sys.argv[1], save_checkpoints_steps=50,
                        best_metric="loss", higher_is_better=False, patience=2))
"""


def start(fork, jobs, *args, task=TASK):
    cluster = {
        job: [f"localhost:{free_port()}" for _ in range(n)]
        for job, n in jobs.items()
        if job != "evaluator"
    }
    configs = [
        {"cluster": cluster, "task": {"type": job, "index": n}}
        for job in jobs
        for n in range(jobs[job])
    ]
    return [fork(sys.executable, "-c", task, *args, TF_CONFIG=json.dumps(each)) for each in configs]


@pytest.mark.slow
def test_two_workers_are_killed_and_go_on_as_four_and_then_as_one(tmp_path, fork, monkeypatch):
    run, steps = tmp_path / "run", 900
    ig.write_records({"x": toy.POINTS, "label": toy.TARGETS}, tmp_path / "a", examples_per_file=9)
    monkeypatch.setattr(toy, "RATE", 0.0003)  # So slow that every batch still shows in the end.
    for count in (2, 4):
        begun = max(saved_step(run), 0)
        workers = start(fork, {"worker": count}, run, steps, toy.RATE, tmp_path / "a-*")
        wait_until(lambda begun=begun: saved_step(run) >= begun + 40, *workers)
        for worker in workers:
            worker.kill()
            worker.wait()
            assert "no longer exact" not in worker.log.read_text()
        assert saved_step(run) < steps
    finish(*start(fork, {"worker": 1}, run, steps, toy.RATE, tmp_path / "a-*"))

    unbroken = ig.FilePatternInputGenerator(tmp_path / "a-*", label_keys="label", batch_size=8)
    wanted = toy.descend(batches(unbroken, "train", steps))
    np.testing.assert_allclose(toy.weights(run), wanted, rtol=1e-5)
    unbroken.seed = 1  # The tolerance is fine enough to tell another order.
    assert not np.allclose(toy.descend(batches(unbroken, "train", steps)), wanted, rtol=1e-5)


@pytest.mark.slow
def test_two_synchronous_workers_finish_and_one_evaluates(tmp_path, spawn):
    finish(*(workers := start(spawn, {"worker": 2}, tmp_path, 30, toy.RATE)))
    wanted = toy.descend(batches(toy.data(batch_size=8), "train", 30))
    np.testing.assert_allclose(toy.weights(tmp_path), wanted, rtol=2e-5)
    assert json.loads((tmp_path / "metrics.json").read_text())["eval"]["examples"] == 37
    assert "{}" in workers[1].log.read_text().splitlines()


@pytest.mark.slow
@pytest.mark.by_version
def test_a_master_a_worker_a_parameter_server_and_an_evaluator_finish(tmp_path, fork):
    tasks = start(
        fork, {"master": 1, "worker": 1, "ps": 1, "evaluator": 1}, tmp_path / "run", 300, 0.02
    )
    finish(*tasks)
    results = json.loads((tmp_path / "run/metrics.json").read_text())["eval"]
    assert results["examples"] == 37 and results["global_step"] >= 300 and results["loss"] < 0.01
    assert "'examples': 37" in tasks[3].log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "jobs", [{"worker": 2}, {"chief": 1, "ps": 1}], ids=["in step", "with a server"]
)
def test_a_cluster_trains_the_table_model_and_its_trainers_stop_on_a_breach(tmp_path, fork, jobs):
    tags = [["a", "b", f"c{n % 50}"][: n % 4] for n in range(301)]
    save(tmp_path / "a.parquet", {"tags": tags, "clicked": ["b" in each for each in tags]})
    tasks = start(fork, jobs, tmp_path / "run", tmp_path / "a.parquet", task=TABLE_TASK)
    finish(*tasks)
    assert ig.Analysis.load(tmp_path / "run/analysis.json").examples == 301
    results = json.loads((tmp_path / "run/metrics.json").read_text())["eval"]
    assert results["examples"] == 301 and results["auc"] > 0.99
    save(tmp_path / "b.parquet", {"labels": tags, "clicked": [True] * 301})
    tasks = start(fork, jobs, tmp_path / "run", tmp_path / "b.parquet", task=TABLE_TASK)
    for task in tasks[: jobs.get("worker", 1)]:
        assert task.wait(120) and "lacks the column 'tags'" in task.log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("jobs", "days"),
    [({"worker": 2}, [1]), ({"chief": 1, "ps": 1}, [1, 2])],
    ids=["in step", "with a server"],
)
def test_an_evaluator_stops_the_cluster_early_and_again_on_new_data(tmp_path, fork, jobs, days):
    run, ends = tmp_path / "run", [0]
    for day in days:
        tasks = start(fork, {**jobs, "evaluator": 1}, run, day, task=PATIENT_TASK)
        finish(*tasks)
        ends.append(saved_step(run))
        record = json.loads((run / "best.json").read_text())
        since = max(record["step"], ends[-2])
        assert sum(step > since for step in record["evaluated_steps"]) >= 2
        assert f"'global_step': {ends[-1]}," in tasks[-1].log.read_text()
    assert saved_step(run / "best") == record["step"] < ends[1] and sorted(set(ends)) == ends
    name = "line/kernel/ExponentialMovingAverage"
    found = tf.train.load_variable(str(run / "best"), name)[:, 0]
    assert record["value"] == pytest.approx(
        np.mean((toy.POINTS @ found - toy.TARGETS / 2) ** 2), rel=1e-4
    )


@pytest.mark.slow
def test_a_signal_to_one_synchronous_worker_ends_all_at_one_step(tmp_path, fork):
    run, rate = tmp_path / "run", 0.0003
    workers = start(fork, {"worker": 2}, run, 10**9, rate)
    wait_until(lambda: saved_step(run) >= 20, *workers)
    workers[1].terminate()
    assert [worker.wait(120) for worker in workers] == [-signal.SIGTERM] * 2
    for worker in workers:
        assert f"ends training at step {saved_step(run):,}." in worker.log.read_text()


@pytest.mark.slow
def test_a_parameter_server_outlasts_a_signal_for_the_chief_to_save(tmp_path, fork):
    tasks = start(fork, {"chief": 1, "ps": 1}, tmp_path / "run", 10**9, 0.02)
    wait_until(lambda: saved_step(tmp_path / "run") >= 20, *tasks)
    for task in reversed(tasks):
        task.terminate()
    assert [task.wait(120) for task in tasks] == [-signal.SIGTERM] * 2
    assert f"at step {saved_step(tmp_path / 'run'):,}." in tasks[0].log.read_text()


@pytest.mark.slow
def test_an_own_estimator_runs_under_the_parameter_server_strategy(tmp_path, fork):
    code = """if 1:
        import sys, tensorflow as tf, input_gen as ig
        from tests.training import toy
        api, data = ig.load_estimator(), toy.data(batch_size=8)
        strategy = tf.compat.v1.distribute.experimental.ParameterServerStrategy()
        config = api.RunConfig(train_distribute=strategy)
        train, evaluate = map(data.create_dataset_input_fn, ("train", "eval"))
        api.train_and_evaluate(api.Estimator(toy.Line().model_fn, sys.argv[1], config),
                               api.TrainSpec(train, 100),
                               api.EvalSpec(evaluate, None, start_delay_secs=0, throttle_secs=1))
    """
    cluster = {job: [f"localhost:{free_port()}"] for job in ("chief", "ps")}
    configs = [
        json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}})
        for job in ("chief", "evaluator", "ps")
    ]
    tasks = [fork(sys.executable, "-c", code, tmp_path / "run", TF_CONFIG=each) for each in configs]
    finish(*tasks[:2])
    assert toy.loss_at(toy.weights(tmp_path / "run")) < 0.01 and any(
        (tmp_path / "run/eval").iterdir()
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "must be JSON"),
        ('{"cluster": {"workers": ["a:1"]}, "task": {"type": "workers"}}', "Did you mean 'worker'"),
    ],
)
def test_a_bad_tf_config_is_explained(monkeypatch, config, message):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(ValueError, match=message):
        Cluster.from_environment()
