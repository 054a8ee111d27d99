"""Nights of training with a gate, and the way back."""

import functools
import itertools
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score

import input_gen as ig
from input_gen.io import filesystems
from input_gen.training import optimizers
from input_gen.training.gate import kept_rows
from tests.contract import nights as shop
from tests.helpers import finish, saved_step
from tests.training.test_cluster import start

GATE = ig.Gate("auc", max_drop=0.05)
SLOPES = np.float32([2, -3, 1])


class Clicks(ig.Model):
    feature_spec = {"x": ig.FeatureSpec((3,), "float32")}
    label_spec = ig.FeatureSpec((), "int64")

    def __init__(self):
        super().__init__(optimizer=functools.partial(optimizers.sgd, momentum=0.5), learning_rate=1)

    def network(self):
        return tf.keras.layers.Dense(1, kernel_initializer="zeros", name="line")

    def loss(self, outputs, labels):
        return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(labels, "float32"), outputs[:, 0])

    def metrics(self, outputs, labels):
        return {"auc": ig.modeling.area(labels, outputs[:, 0], None, "ROC")}

    def predictions(self, outputs):
        return {"logistic": tf.sigmoid(outputs)}


def night(number, fault=None, rows=1500):
    """Neither fault moves the distribution of any column."""
    random = np.random.default_rng(number)
    x = random.normal(size=(rows, 3)).astype(np.float32)
    clicks = (x @ SLOPES + random.logistic(size=rows) > 0).astype(np.int64)
    if fault == "shuffled":
        clicks = random.permutation(clicks)
    if fault == "swapped":
        x = x[:, [1, 0, 2]]
    return ig.ArrayInputGenerator({"x": x}, clicks, batch_size=50, num_epochs=1)


def train(folder, data, **options):
    return ig.train_eval(
        Clicks(), data, model_dir=folder, **{"holdout": 0.2, "gate": GATE} | options
    )


def weights(folder):
    reader = tf.train.load_checkpoint(str(folder))
    return {name: reader.get_tensor(name).tolist() for name in reader.get_variable_to_shape_map()}


def scores(folder):
    return [x["logistic"].item() for x in ig.predict(Clicks(), night(99, rows=5), model_dir=folder)]


def described(folder):
    names = ("contract.json", "input_order.json", "metrics.json", "gate_rows.arrow", "holdout.json")
    return {name: (folder / name).read_bytes() for name in names}


@pytest.fixture(scope="module")
def two_nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    for number in range(2):
        train(folder, night(number))
    return folder


@pytest.fixture
def run(two_nights, tmp_path):
    return shutil.copytree(two_nights, tmp_path / "run")


@pytest.mark.slow
def test_ten_nights_of_which_two_are_bad(tmp_path):
    run, faults = tmp_path / "run", {3: "shuffled", 7: "swapped"}
    for number in range(10):
        if number not in faults:
            train(run, night(number))
            continue
        before = weights(run), described(run)
        with pytest.raises(ig.GateError, match=r"is 0\.\d+ with the new weights, and 0\.\d+ with"):
            train(run, night(number, faults[number]))
        assert (weights(run), described(run)) == before
        if number == 3:
            train(run, night(3))
    assert len(list(run.glob("rejected/*/model/model.ckpt-*.index"))) == 2
    ig.rewind(run, 2)
    for number in range(7, 10):
        train(run, night(number))
    for number in range(10):
        train(tmp_path / "clean", night(number), gate=None)
    assert weights(run) == weights(tmp_path / "clean")
    assert len(list(run.glob("periods/*"))) == 3


def test_a_fault_that_its_own_holdout_favours_is_caught_by_the_kept_rows(run):
    with pytest.raises(ig.GateError) as error:
        train(run, night(2, "swapped"))
    kept = pa.ipc.open_file(run / "gate_rows.arrow").read_all()
    x, labels = np.array(kept["features/x"].to_pylist()), kept["labels"].to_numpy()
    (rejected,) = run.glob("rejected/*/model")
    new, old = (roc_auc_score(labels, x @ weights(at)["line/kernel"]) for at in (rejected, run))
    figures = list(map(float, re.findall(r"(0\.\d+) with the", str(error.value))))
    assert figures[0] > figures[1]
    np.testing.assert_allclose(figures[2:], [new, old], atol=1e-4)

    before = weights(run)
    with pytest.raises(ig.GateError, match="was rejected before.*delete"):
        train(run, night(2, "swapped"))
    assert weights(run) == before


class Stops(tf.compat.v1.train.SessionRunHook):
    """Ends a run after ten steps, once `look` has had its turn."""

    def __init__(self, look=lambda: None):
        self._look, self._steps = look, itertools.count(1)

    def after_run(self, run_context, run_values):
        if next(self._steps) == 10:
            with tf.Graph().as_default():
                self._look()
            raise KeyboardInterrupt


@pytest.mark.slow
def test_the_accepted_weights_serve_until_the_verdict_and_other_data_goes_on_from_them(
    run, tmp_path
):
    clean = shutil.copytree(run, tmp_path / "clean")
    wanted, step, during = scores(run), saved_step(run), []
    with pytest.raises(KeyboardInterrupt):
        hook = Stops(lambda: during.append(scores(run)))
        train(run, night(2, "swapped"), save_checkpoints_steps=3, hooks=[hook])
    assert saved_step(run) > step and during == [wanted] == [scores(run)]
    assert ig.train_eval(Clicks(), None, night(9), model_dir=run)["eval"]["global_step"] == step
    ig.export(Clicks(), model_dir=run, export_dir=tmp_path / "served")
    assert weights(tmp_path / "served/variables/variables")["global_step"] == step
    contract = (tmp_path / "served/assets.extra/contract.json").read_text()
    assert contract == (clean / "contract.json").read_text() != (run / "contract.json").read_text()

    with pytest.raises(KeyboardInterrupt):
        train(run, night(3), save_checkpoints_steps=3, hooks=[Stops()])
    for folder in (run, clean):
        train(folder, night(3))
    assert weights(run) == weights(clean) and not (run / "periods/pending.json").exists()


def states_after_each_write(folder, action, monkeypatch, tmp_path):
    """What a kill would leave: a copy of the folder after each rename and each removal."""
    copies = []

    def noting(function):
        def call(path, *target):
            is_there = filesystems.exists(path)
            function(path, *target)
            if is_there and not path.endswith((".lock", ".tmp") if not target else ".lock"):
                copies.append(shutil.copytree(folder, tmp_path / f"killed-{len(copies)}"))

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "remove"):
            patch.setattr(filesystems, name, noting(getattr(filesystems, name)))
        action()
    return copies


def served(folder):
    from input_gen.training.periods.periods import served_folder

    own = type(folder)(served_folder(str(folder)))
    return weights(own), (own / "contract.json").read_text(), (own / "input_order.json").read_text()


def test_a_rewind_survives_a_kill_after_any_write(run, monkeypatch, tmp_path):
    before = served(run)
    copies = states_after_each_write(run, lambda: ig.rewind(run), monkeypatch, tmp_path)
    after = served(run)
    assert after != before and weights(run / "set_aside") == before[0] and len(copies) > 20
    for copy in copies:
        assert served(copy) in (before, after)
        if served(copy) == before or (copy / "periods/pending.json").exists():
            ig.rewind(copy)
        assert (weights(copy), described(copy)) == (weights(run), described(run))


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "swapped"])
def test_a_verdict_survives_a_kill_after_any_write(run, monkeypatch, tmp_path, fault):
    def tonight(folder):
        try:
            train(folder, night(2, fault))
        except ig.GateError:
            return "rejected"
        return "accepted"

    before = served(run)
    copies = states_after_each_write(run, lambda: tonight(run), monkeypatch, tmp_path)
    assert all(served(copy) in (before, served(run)) for copy in copies)
    for copy in copies[-2::-12]:
        assert tonight(copy) == ("rejected" if fault else "accepted")
        assert served(copy) == served(run) and weights(copy) == weights(run)


def test_a_first_night_without_a_metric_leaves_no_model(tmp_path):
    blank = ig.ArrayInputGenerator({"x": np.ones((9, 3), np.float32)}, np.zeros(9, np.int64))
    with pytest.raises(ig.GateError, match="auc is nan"):
        train(tmp_path, night(0), eval_input=blank)
    assert (
        tf.train.latest_checkpoint(tmp_path) is None and not (tmp_path / "contract.json").exists()
    )
    assert train(tmp_path, night(0))["eval"]["auc"] > 0.9


def test_mistakes_are_named_before_any_step(run, tmp_path):
    before = weights(run)
    with pytest.raises(ValueError, match="go back by 1 period, and not by 2"):
        ig.rewind(run, 2)
    with pytest.raises(ValueError, match="Unknown metric for the Gate 'group_auc'"):
        train(run, night(2), gate=ig.Gate("group_auc", max_drop=0))
    with pytest.raises(ValueError, match="higher_is_better"):
        train(run, night(2), gate=ig.Gate("mine", max_drop=0))
    with pytest.raises(ValueError, match="needs an eval_input"):
        train(run, night(2), holdout=None)
    with pytest.raises(ValueError, match="max_drop"):
        ig.Gate("auc", max_drop=-1)
    assert weights(run) == before and len(list(run.glob("periods/*"))) == 1


def test_the_sample_is_bounded_and_keeps_groups_whole(tmp_path, monkeypatch):
    from input_gen.binding import derived

    monkeypatch.setattr(kept_rows, "MOST_ROWS", 500)
    users = np.random.default_rng(0).integers(4000, size=40_000)
    rows = {"id": np.arange(len(users)), "user": users}
    data = derived(
        ig.ArrayInputGenerator(rows), passed={"user": ig.FeatureSpec((), "int64", name="user")}
    )
    kept_rows.save_sample(data, path := str(tmp_path / "rows"), "user", None)
    kept = pa.ipc.open_file(path).read_all()
    assert 450 < len(kept) <= 500
    wanted = np.flatnonzero(np.isin(users, kept["features/user"]))
    assert kept["features/id"].to_pylist() == wanted.tolist()


@pytest.mark.slow
def test_the_commands_gate_and_rewind_a_table_model_with_a_new_column(cli, tmp_path):
    def tonight(number, table, status=0, *more):
        table.to_csv(f"{number}.csv", index=False)
        settings = [f"DATA='{number}.csv'", "LABEL='bought'", "train_eval.gate=@Gate()", *more]
        settings += ["Gate.metric='group_auc'", "Gate.max_drop=0.1", "train_eval.group_by='items'"]
        settings += ["train_eval.best_metric='auc'", "TableInputGenerator.num_epochs=3"]
        flags = [f"--gin_param={each}" for each in settings]
        return cli("train", "--gin_file=table.gin", "--model_dir=run", *flags, status=status)

    def predicted():
        return cli("predict", "--model_dir=run", "0.csv").out

    tonight(0, shop.day(0, 4000))
    first, best = predicted(), (tmp_path / "run/best.json").read_text()
    turned = shop.day(
        1,
        4000,
        price=lambda x: x.price.sort_values().to_numpy()[::-1][
            x.price.rank(method="first").astype(int) - 1
        ],
    )
    assert "kept from the last accepted period, group_auc is 0." in tonight(1, turned, 1).err
    assert predicted() == first and (tmp_path / "run/best.json").read_text() == best
    assert "rejected before" in tonight(1, turned, 1).err
    wider = shop.day(2, 4000, shop=lambda x: x.order % 3)
    assert "accepts" in tonight(2, wider, 0, "TableInputGenerator.dtypes={'shop': 'int64'}").err
    assert "is back at step" in cli("rewind", "--model_dir=run").out
    assert predicted() == first and (tmp_path / "run/best.json").read_text() == best
    assert "'0.csv'" in (tmp_path / "run/config.gin").read_text()


TASK = """if 1:
    import sys
    from tests.training.test_gate import night, train
    train(sys.argv[1], night(int(sys.argv[2]), *sys.argv[3:]), save_checkpoints_steps=5)
"""


@pytest.mark.slow
def test_a_cluster_drops_unjudged_weights_and_follows_the_verdict(run, fork):
    before = weights(run)
    with pytest.raises(KeyboardInterrupt):
        train(run, night(2), save_checkpoints_steps=3, hooks=[Stops()])
    jobs = {"chief": 1, "worker": 1, "evaluator": 1}
    chief, *others = start(fork, jobs, run, 3, "swapped", task=TASK)
    assert chief.wait(120) == 1 and "GateError" in chief.log.read_text()
    finish(*others)
    assert weights(run) == before
    finish(*start(fork, jobs, run, 3, task=TASK))
    assert saved_step(run) > before["global_step"] and not (run / "periods/pending.json").exists()
