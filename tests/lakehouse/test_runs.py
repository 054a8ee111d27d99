import json
import signal
import sys

import deltalake
import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.contract.nights import files_in, train
from tests.helpers import finish, saved_step
from tests.lakehouse.lakes import compact_iceberg, new_iceberg, rows

pytestmark = pytest.mark.slow

RUN = """if 1:
    import os, signal, sys, tensorflow as tf, input_gen as ig
    from input_gen_models import TableModel

    class Kill(tf.compat.v1.train.SessionRunHook):
        left = int(sys.argv[3])
        def after_run(self, context, values):
            self.left -= 1
            if not self.left:
                os.kill(os.getpid(), signal.SIGKILL)

    data = ig.TableInputGenerator(sys.argv[1], label_keys="y", batch_size=8, num_epochs=1)
    ig.train_eval(TableModel(), data, model_dir=sys.argv[2], save_checkpoints_steps=4,
                  hooks=[Kill()])
"""


def test_a_killed_run_finishes_its_snapshot_and_the_next_takes_the_new_one(tmp_path, fork):
    def start(name, steps=-1):
        return fork(sys.executable, "-c", RUN, tmp_path / "t", tmp_path / name, steps)

    deltalake.write_deltalake(tmp_path / "t", rows(0, 120))
    unbroken, broken = start("unbroken"), start("run", 10)
    finish(unbroken)
    assert broken.wait(120) == -signal.SIGKILL and saved_step(tmp_path / "run") == 8
    deltalake.write_deltalake(tmp_path / "t", rows(120), mode="append")
    finish(start("run"))
    for name, _ in tf.train.list_variables(tmp_path / "unbroken"):
        both = (tf.train.load_variable(tmp_path / each, name) for each in ("run", "unbroken"))
        np.testing.assert_array_equal(*both)
    finish(start("run"))
    periods = json.loads((tmp_path / "run/input_order.json").read_text())["periods"]
    assert [(x["step"], x["order"]["data"][:9]) for x in periods] == [
        (0, "version 0"),
        (15, "version 1"),
    ]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_compaction_or_another_days_commit_does_not_make_a_day_new(tmp_path, kind):
    if kind == "iceberg":
        table = new_iceberg(tmp_path / "t", rows(0).schema)
        with table.update_spec() as spec:
            spec.add_identity("day")

    def append(more):
        if kind == "iceberg":
            table.append(more)
        else:
            deltalake.write_deltalake(tmp_path / "t", more, partition_by="day", mode="append")

    def trained():
        place = table.metadata_location if kind == "iceberg" else tmp_path / "t"
        data = ig.TableInputGenerator(place, partitions={"day": "d0"}, label_keys="y", num_epochs=1)
        return len(train(tmp_path / "run", data).labels)

    append(rows(0))
    append(rows(40))
    assert trained() == 40
    append(rows(81, 1))
    compact_iceberg(table) if kind == "iceberg" else deltalake.DeltaTable(
        tmp_path / "t"
    ).optimize.compact()
    append(rows(83, 1))
    assert [trained(), trained()] == [0, 0]
    append(rows(84, 1))
    assert trained() == 41


def test_a_version_that_breaks_the_contract_is_not_kept_to(tmp_path):
    def run():
        data = ig.TableInputGenerator(tmp_path / "t", label_keys="y", num_epochs=1)
        return len(train(tmp_path / "run", data).labels)

    deltalake.write_deltalake(tmp_path / "t", rows(0))
    run()
    deltalake.DeltaTable(tmp_path / "t").update({"y": "7"})
    before = files_in(tmp_path / "run")
    with pytest.raises(ig.DataError, match="not among the classes"):
        run()
    assert files_in(tmp_path / "run") == before
    deltalake.write_deltalake(tmp_path / "t", rows(40, 50), mode="overwrite")
    assert run() == 50
