"""Python code is always seeded, and a worker gets a faithful copy of it or there is an error."""

import importlib
import random
import signal
import sqlite3
import sys
import textwrap
import threading
import time
from random import random as imported_random

import numpy as np
import PIL.ImageFile
import pytest
from numpy.random import rand as imported_rand

import input_gen as ig
from input_gen.engine.workers import watchdog
from tests.helpers import DATA_ERRORS, ID_SPEC, assert_same, batches, ids, wait_until


def mapped(function, *others, count=600, **options):
    steps = [ig.PyMap(function), *others]
    return ig.ArrayInputGenerator({"id": np.arange(count)}, transforms=steps, **options)


class Items:
    def __init__(self, item, size=300):
        self.item, self.size = item, size

    def __len__(self):
        return self.size

    def __getitem__(self, number):
        return self.item(number)


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """Imports a module of the user's own, in which the program then corrects one id."""

    def make(more, folder="code"):
        (tmp_path / folder).mkdir()
        source = "import functools, threading\nFIX = {}\n" + textwrap.dedent(more)
        (tmp_path / folder / "a_helper.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / folder)
        module = importlib.import_module("a_helper")
        module.FIX[500] = -1
        return module

    yield make
    sys.modules.pop("a_helper", None)


PLAIN = "def fixed(n): return FIX.get(n, n)"
FIXED = [-1 if n == 500 else n for n in range(600)]


def test_a_module_with_a_lock_keeps_its_settings_here_and_is_refused_for_workers(helper):
    module = helper(f"LOCK = threading.Lock()\n{PLAIN}")

    def fix(features, labels):
        return {"id": module.fixed(int(features["id"]))}

    assert ids(mapped(fix)) == FIXED
    with pytest.raises(TypeError, match="cannot be copied to a worker process.*lock.*workers=0"):
        ids(mapped(fix, workers=2))


@pytest.mark.parametrize("folder", ["code", "site-packages"])
def test_a_cached_function_keeps_its_modules_settings_in_workers(helper, folder):
    fixed = helper(f"@functools.lru_cache(8)\n{PLAIN}", folder).fixed
    assert ids(mapped(lambda x, y: {"id": fixed(int(x["id"]))}, workers=2)) == FIXED


def test_a_worker_refuses_to_import_anew_a_module_that_the_program_has(helper):
    helper(PLAIN)

    def fix(features, labels):
        import a_helper

        return {"id": a_helper.fixed(int(features["id"]))}

    with pytest.raises(DATA_ERRORS, match="cannot import a_helper.*top of the file"):
        ids(mapped(fix, workers=1))


def test_an_installed_packages_settings_reach_the_workers(helper, tmp_path, monkeypatch):
    module = helper(PLAIN)
    (records := tmp_path / "code" / "a_helper-1.dist-info").mkdir()
    (records / "RECORD").write_text("a_helper.py,,\n")
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)

    def fix(features, labels):
        from PIL import ImageFile

        return {"id": module.fixed(int(features["id"])) * ImageFile.LOAD_TRUNCATED_IMAGES}

    assert ids(mapped(fix, workers=1)) == FIXED


def test_a_word_has_one_hash_in_all_workers(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    assert len(set(ids(mapped(lambda x, y: {"id": hash("word")}, workers=3)))) == 1


class DrawsLate(ig.InputGenerator):
    def list_parts(self):
        return [0, 1]

    def read_examples(self, part):
        for number in range(500):
            yield {"id": np.random.randint(2**60) if number >= 400 else number}


def draws_seldom(**options):
    data = Items(lambda n: {"id": random.randrange(2**60) if n % 100 == 77 else n})
    data.lock = threading.Lock()
    return ig.IndexedInputGenerator(data, **options)


def draws_without_parts(**options):
    return ig.GeneratorInputGenerator(lambda: DrawsLate.read_examples(None, 0), **options)


@pytest.mark.parametrize("make", [DrawsLate, draws_seldom, draws_without_parts])
def test_code_that_draws_late_or_seldom_gives_the_same_on_each_run(make):
    np.random.seed(5)
    first = ids(make())
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert ids(make()) == first != ids(make(seed=1))


def test_random_functions_that_were_imported_by_name_are_seeded_in_workers():
    def draw(features, labels):
        return {"id": int((imported_random() + imported_rand()) * 2**50)}

    here = ids(mapped(draw, count=50))
    assert len(set(here)) == 50 and ids(mapped(draw, count=50, workers=2)) == here


def coin(number):
    return {"id": number, "keep": number < 500 or random.random() < 0.5}


KEEP = ig.Filter(lambda x, y: x["keep"])
FILTERED = {
    "PyMap": lambda **x: mapped(lambda x, y: coin(x["id"]), KEEP, **x),
    "indexed": lambda **x: ig.IndexedInputGenerator(Items(coin, 600), transforms=[KEEP], **x),
}


@pytest.mark.parametrize("make", FILTERED.values(), ids=FILTERED)
def test_a_filter_on_late_draws_resumes_by_replay_and_cannot_be_cached(make, caplog):
    whole = batches(make(num_epochs=3, batch_size=50), "train")
    assert all(batch["keep"].all() for batch in whole)
    assert_same(batches(make(num_epochs=3, batch_size=50), "train", start_step=25), whole[25:])
    assert "replayed from its beginning" in caplog.text
    assert make().num_examples("eval") == len(ids(make(cache=True)))
    with pytest.raises(ValueError, match="cache would freeze"):
        batches(make(cache=True), "train", 1)


@pytest.mark.parametrize("make", [DrawsLate, draws_seldom])
def test_no_cache_freezes_the_draws_of_a_source(make):
    with pytest.raises(ValueError, match="cache would freeze"):
        batches(make(cache=True), "train", 1)


def test_batches_by_tokens_resume_though_late_draws_decide_the_lengths():
    def listed(features, labels):
        return {"list": [1] * (random.randint(1, 9) if features["id"] > 80 else 2)}

    step = ig.PyMap(listed, feature_spec={"list": ig.FeatureSpec((None,), "int64")})
    bucket = ig.Bucket("list", [3, 6], tokens_per_batch=2000)
    data = ig.ArrayInputGenerator({"id": np.arange(100)}, transforms=[step], batching=bucket)
    assert_same(batches(data, "train", 2, start_step=3), batches(data, "train", 5)[3:])


class WithAnEpoch:
    epoch = -1

    def __len__(self):
        return 40

    def __getitem__(self, number):
        return {"id": self.epoch}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_each_pass_sees_what_the_program_has_set(workers, is_wrapped):
    data = WithAnEpoch()
    outer = Items(data.__getitem__, 40)
    outer.inner = data
    generator = ig.IndexedInputGenerator(outer if is_wrapped else data, workers=workers)
    dataset = generator.create_dataset("eval")
    for epoch in range(3):
        data.epoch = epoch
        assert {int(x) for batch in dataset for x in batch["id"]} == {epoch}


@pytest.mark.parametrize("draws", [False, True])
def test_an_item_is_made_once_in_a_plain_pass(draws):
    values = np.ones(300, np.int64)

    def doubled(number):
        values[number] *= 2 + (draws and random.random() > 1)
        return {"id": values[number]}

    assert ids(ig.IndexedInputGenerator(Items(doubled), feature_spec=ID_SPEC)) == [2] * 300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "signals"),
    [(1, [signal.SIGINT] * 2), (0, [signal.SIGINT] * 2), (1, [signal.SIGTERM])],
)
def test_code_that_hangs_is_reported_and_signals_still_end_the_run(
    fork, tmp_path, workers, signals
):
    code = """if 1:
        import logging, sys, time, input_gen as ig
        from input_gen.engine.workers import watchdog
        from tests.training import toy
        logging.basicConfig()
        watchdog.SECONDS_UNTIL_STUCK = 4
        calls = []
        def sleep(features, labels):
            calls.append(1)
            time.sleep(1e6 * (len(calls) > 3000))
            return features, labels
        data = toy.data(transforms=[ig.PyMap(sleep)], workers=int(sys.argv[2]))
        ig.train_eval(toy.Line(), data, model_dir=sys.argv[1], max_steps=10**6)
    """
    run = fork(sys.executable, "-c", code, tmp_path / "run", workers)
    wait_until(lambda: "seconds for PyMap(sleep)" in run.log.read_text(), run)
    for number in signals:
        time.sleep(0.5)
        run.send_signal(number)
    assert run.wait(30) == 128 + signals[0]


def test_a_generator_that_waits_does_not_stop_other_code_for_ever(monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_UNTIL_STUCK", 0.2)
    is_waiting, may_end = threading.Event(), threading.Event()

    def waits():
        yield from ({"id": number} for number in range(5000))
        is_waiting.set()
        may_end.wait(60)

    thread = threading.Thread(target=ids, args=[ig.GeneratorInputGenerator(waits)])
    thread.start()
    assert is_waiting.wait(60)
    assert ids(mapped(lambda x, y: x, count=3)) == [0, 1, 2] and thread.is_alive()
    may_end.set()
    thread.join()


def test_python_input_within_python_input_needs_a_worker():
    def outer(workers):
        inner = mapped(lambda x, y: x, count=3, workers=workers)
        return ig.GeneratorInputGenerator(lambda: inner.read_examples(), feature_spec=ID_SPEC)

    with pytest.raises(ValueError, match="Give the inner generator workers=1"):
        ids(outer(0))
    assert ids(outer(1)) == [0, 1, 2]


def test_a_huge_read_only_memory_map_is_read_in_a_worker(tmp_path):
    with open(path := tmp_path / "sparse", "wb") as file:
        file.seek(2**40 - 1)
        file.write(b"\7")
    array = np.memmap(path, np.uint8, "r")
    data = Items(lambda n: {"id": int(array[-1 - n])}, 2)
    assert ids(ig.IndexedInputGenerator(data, workers=1)) == [7, 0]


def test_a_memory_map_keeps_its_values_and_its_mask_in_a_worker(tmp_path):
    for name, values in (("old", [1, 2]), ("new", [8, 9]), ("masked", [3, 50])):
        np.save(tmp_path / name, values)
    old, whole = (np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in ("old", "masked"))
    (tmp_path / "new.npy").replace(tmp_path / "old.npy")
    arrays = old, np.ma.masked_greater(whole, 10, copy=False)
    data = Items(lambda n: {"id": int(arrays[n].max())}, 2)
    assert ids(ig.IndexedInputGenerator(data, workers=1)) == [2, 3]


def test_a_package_without_an_init_file_is_copied(tmp_path, monkeypatch, request):
    (tmp_path / "a_folder").mkdir()
    (tmp_path / "a_folder/util.py").write_text("shift = 0")
    monkeypatch.syspath_prepend(tmp_path)
    package = __import__("a_folder.util")
    request.addfinalizer(lambda: [sys.modules.pop(x) for x in ("a_folder", "a_folder.util")])
    package.util.shift = 5
    assert ids(mapped(lambda x, y: {"id": x["id"] + package.util.shift}, count=2, workers=1)) == [
        5,
        6,
    ]


def test_a_filter_judges_each_pass_of_a_data_set_anew():
    items = Items(lambda n: {"id": n, "keep": n % 2 == 0}, 6)
    data = ig.IndexedInputGenerator(items, transforms=[ig.Filter(lambda x, _: x["keep"])])
    dataset = data.create_dataset("eval")
    assert next(iter(dataset))["id"].numpy().tolist() == [0, 2, 4]
    items.item = lambda n: {"id": n, "keep": n % 3 == 0}
    assert next(iter(dataset))["id"].numpy().tolist() == [0, 3]


@pytest.mark.parametrize("workers", [0, 1])
def test_code_that_exits_is_an_error_that_says_so(workers):
    with pytest.raises(DATA_ERRORS, match=r"row 90: PyMap.* raises SystemExit\('0'\)"):
        ids(mapped(lambda x, y: sys.exit(0) if x["id"] == 90 else x, workers=workers))


def test_the_advice_on_a_database_connection_works():
    def read(**options):
        database = sqlite3.connect(":memory:", **options)
        data = Items(lambda n: {"id": database.execute("select ? * 2", [n]).fetchone()[0]})
        return ids(ig.IndexedInputGenerator(data))

    with pytest.raises(DATA_ERRORS, match="check_same_thread=False"):
        read()
    assert read(check_same_thread=False) == list(range(0, 600, 2))


def test_training_that_waits_for_python_code_is_told_of_workers(tmp_path, caplog):
    from tests.training import toy

    def slow(features, labels):
        time.sleep(0.002)
        return features, labels

    caplog.set_level("INFO", "input_gen")
    ig.train_eval(
        toy.Line(), toy.data(transforms=[ig.PyMap(slow)]), model_dir=tmp_path, max_steps=150
    )
    assert caplog.text.count("workers=None") == 1
