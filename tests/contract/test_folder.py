import json
import os
import shutil
import threading

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.engine import known_data
from input_gen.formats.files import digests
from input_gen.io import storage
from input_gen_models import MLPClassifier
from tests.contract.nights import Spy, day, files_in, reading, saved, train
from tests.helpers import ids, saved_step
from tests.rows import trained_on

TRAIN = ("train", "--gin_file=quickstart.gin", "--model_dir=run")


@pytest.mark.slow
def test_a_run_that_fails_or_trains_nothing_leaves_the_config_that_predict_needs(cli, tmp_path):
    small = [
        "--gin_param=train_eval.model=@MLPClassifier()",
        "--gin_param=train_eval.eval_input=None",
    ]
    cli(*TRAIN, *small, "--gin_param=train_eval.max_steps=2")
    before, other = files_in(tmp_path / "run"), "--gin_param=MLPClassifier.hidden_units=[7]"
    cli(*TRAIN, *small, other, "--gin_param=train_eval.max_steps=4", status=1)
    assert files_in(tmp_path / "run") == before
    cli(*TRAIN, *small, other, "--gin_param=train_eval.max_steps=2")
    assert files_in(tmp_path / "run") == before


class Fail(tf.compat.v1.train.SessionRunHook):
    """Fails after a step, and notes the folder's files then, which a kill would leave."""

    def __init__(self, folder):
        self.folder = folder

    def after_run(self, run_context, run_values):
        self.files = {k: x for k, x in files_in(self.folder).items() if not k.endswith(".lock")}
        raise MemoryError


def test_nothing_describes_a_run_before_its_first_new_checkpoint(tmp_path):
    run = tmp_path / "run"
    for number in range(2):  # On a new folder, and on one that has been trained.
        data = saved(day(number), tmp_path / f"{number}.csv")
        before = {k: x for k, x in files_in(run).items() if not k.endswith(".lock")}
        with pytest.raises(MemoryError):
            train(run, data, hooks=[hook := Fail(run)])
        changed = {os.path.basename(k) for k, x in hook.files.items() if before.get(k) != x}
        # A new folder has its first weights, and so their description too.
        assert not number or all(name.startswith(("events", "graph")) for name in changed)
        assert files_in(run) == before | {str(run / ".trainer.lock"): b""}
        assert len(train(run, data).labels) == 1500


def test_the_next_run_removes_what_a_kill_has_left_and_nothing_else(tmp_path):
    run, token = tmp_path / "run", "0123456789abcdef" * 2
    (run / "model.ckpt-7_temp").mkdir(parents=True)
    left = ["model.ckpt-7_temp/part", f"checkpoint.tmp{token}", f".config.gin.{token}.tmp"]
    for name in [*left, "notes.tmp"]:
        (run / name).write_text("x")
    with storage.replacing(run / "scores.csv") as file:  # Another writer is still at work.
        train(run, saved(day(0), tmp_path / "day.csv"))
        file.write(b"whole")
    assert [x.name for x in run.iterdir() if "tmp" in x.name or "_temp" in x.name] == ["notes.tmp"]
    assert (run / "scores.csv").read_text() == "whole"

    (tmp_path / f".out.parquet.{token}.tmp").write_text("x")
    storage.write_text(tmp_path / "out.parquet", "y")
    assert not list(tmp_path.glob(".out*"))


def test_the_contract_travels_in_the_export(tmp_path):
    data = ig.ArrayInputGenerator({"x": np.ones((9, 2))}, np.arange(9) % 2, num_epochs=1)
    model = MLPClassifier(feature_spec=None, label_spec=None, num_classes=3)
    ig.train_eval(model, data, model_dir=tmp_path / "run")
    ig.export(model, model_dir=tmp_path / "run", export_dir=tmp_path / "served")
    contract = json.loads((tmp_path / "served/assets.extra/contract.json").read_text())
    assert contract["version"] == 2 and contract["classes"]["label"]["values"] == [0, 1, 2]


def test_a_corrected_day_trains_and_a_copied_one_does_not(tmp_path):
    table, run = day(0, 40_000, bought=np.arange(40_000) % 2), tmp_path / "run"
    options = {"batch_size": 20_000}
    stopping = {"best_metric": "loss", "patience": 5}
    held_out = saved(table[:100], tmp_path / "held_out.csv")

    def steps(data):
        ig.train_eval(Spy(), data, held_out, model_dir=run, **stopping)
        return saved_step(run)

    assert steps(saved(table, tmp_path / "day.csv", **options)) == 2
    shutil.copy(tmp_path / "day.csv", tmp_path / "copy.csv")
    table.loc[7000, "bought"] ^= 1
    assert steps(saved(table, tmp_path / "day.csv", **options)) == 4
    assert steps(reading(tmp_path / "copy.csv", **options)) == 4
    assert steps(saved(table, tmp_path / "day.csv", **options)) == 4


def of_ids(path, changed=None, **options):
    values = np.arange(100_000, 160_000)
    values[7001] = changed or values[7001]
    path.write_text("id\n" + "".join(f"{x}\n" for x in values))
    return ig.TableInputGenerator(path, num_epochs=1, batch_size=30_000, **options)


def of_arrays(path, changed=None):
    np.save(path := path.with_suffix(".npy"), np.r_[:7001, changed or 7001, 7002:60_000])
    values = np.load(path, mmap_mode="r")
    return ig.ArrayInputGenerator({"id": values}, num_epochs=1, batch_size=30_000)


@pytest.mark.parametrize("make", [of_ids, of_arrays])
def test_one_changed_value_makes_data_new(tmp_path, make):
    def rows(name, changed=None):
        return len(trained_on(make(tmp_path / name, changed), tmp_path / "run"))

    assert [rows("a.csv"), rows("b.csv"), rows("c.csv", 999_999), rows("d.csv")] == [60_000, 0] * 2


def test_a_first_start_does_not_wait_for_the_digest_and_a_restart_reads_nothing(
    tmp_path, monkeypatch
):
    usual, may_read, passes = digests.read_through, threading.Event(), []

    def slowly(*arguments):
        passes.append(arguments)
        assert may_read.wait(60)
        return usual(*arguments)

    monkeypatch.setattr(known_data, "_BYTES_QUICK_TO_DIGEST", 0)
    monkeypatch.setattr(digests, "read_through", slowly)
    data, run = of_ids(tmp_path / "day.csv"), tmp_path / "run"
    assert len(trained_on(data, run)) == 60_000
    # Until the digest is complete, a copy is the same, and a file that was written again is not.
    assert not trained_on(of_ids(tmp_path / "copy.csv"), run)
    may_read.set()
    known_data.finish_digests(waits=True)
    assert len(passes) == 1 and not trained_on(data, run) and len(passes) == 1


def test_without_a_digest_a_file_that_was_written_again_is_new(tmp_path, monkeypatch):
    monkeypatch.setattr(known_data, "_BYTES_QUICK_TO_DIGEST", 0)
    monkeypatch.setattr(known_data, "_digest", lambda *_: None)
    assert trained_on(of_ids(tmp_path / "day.csv"), tmp_path / "run")
    assert trained_on(of_ids(tmp_path / "day.csv", 999_999), tmp_path / "run")
    assert not trained_on(
        ig.TableInputGenerator(tmp_path / "day.csv", num_epochs=1), tmp_path / "run"
    )


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_cache_and_an_index_notice_a_file_of_the_same_size_and_time(
    tmp_path, monkeypatch, scheme
):
    monkeypatch.setattr("input_gen.io.user_cache.BYTES_WORTH_SAVING", 0)
    path = tmp_path / "day.csv"
    for rows in ([*range(100, 400), 10, 1000], [10, *range(500, 800), 1000]):
        path.write_text("id\n" + "".join(f"{x}\n" for x in rows))
        os.utime(path, (1e9, 1e9))
        for options in ({}, {"cache": tmp_path / "cache"}):
            data = ig.TableInputGenerator(f"{scheme}{path}", num_epochs=1, **options)
            assert sorted(ids(data, "train")) == sorted(rows)
