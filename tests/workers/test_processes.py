import os
import random
import signal
import sys
import time

import numpy as np
import psutil
import pytest

import input_gen as ig
from tests import rows
from tests.helpers import DATA_ERRORS, assert_same, batches, finish, ids, saved_step, wait_until
from tests.training import toy

SCALE = 1


class Slow:
    def __len__(self):
        return 60

    def __getitem__(self, number):
        time.sleep(0.0003)
        return {"id": number * SCALE, "process": os.getpid()}


class Noisy:
    def __len__(self):
        return 30

    def __getitem__(self, number):
        return {"id": number, "noise": np.random.rand(2) + random.random()}


class Parts(ig.InputGenerator):
    def list_parts(self):
        return [0, 1, 2]

    def read_examples(self, part):
        for number in range(10 * part, 10 * part + 10):
            yield {"id": number, "noise": np.random.rand(), "process": os.getpid()}


def processes(generator):
    return {int(each) for batch in batches(generator) for each in batch["process"]}


def test_code_runs_here_unless_workers_says_otherwise_and_takes_its_globals_along(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert processes(ig.IndexedInputGenerator(Slow())) == processes(Parts()) == {os.getpid()}
    for workers in (None, 1):
        assert os.getpid() not in processes(
            data := ig.IndexedInputGenerator(Slow(), workers=workers)
        )
        assert ids(data) == list(range(0, 180, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [lambda **x: ig.IndexedInputGenerator(Noisy(), **x), Parts],
    ids=["indexed", "parts"],
)
def test_code_that_draws_resumes_exactly_with_any_number_of_workers(make):
    def stream(workers, start):
        generator = make(workers=workers, batch_size=4, num_epochs=3)
        return [(x["id"], x["noise"]) for x in batches(generator, "train", start_step=start)]

    np.random.seed(3)
    whole = stream(None, 0)
    noise = np.concatenate([np.ravel(own) for _, own in whole])
    assert len(set(noise)) == len(noise)
    for workers, start in ((0, 3), (1, 9), (2, 17)):
        assert_same(stream(workers, start), whole[start:])
    assert np.random.rand() == np.random.RandomState(3).rand()


def test_code_that_draws_only_for_rare_examples_is_seeded_too():
    class Rare:
        def __len__(self):
            return 1000

        def __getitem__(self, number):
            return {"id": random.randrange(2**60) if number == 777 else number}

    found = [ids(ig.IndexedInputGenerator(Rare(), workers=x))[777] for x in (None, 0, 1)]
    assert len(set(found)) == 1


def test_a_random_number_of_examples_in_a_part_resumes_exactly():
    class Some(Parts):
        def read_examples(self, part):
            return ({"id": n} for n in range(50 * part, 50 * part + 50) if random.random() < 0.5)

    whole = rows.ids(Some(batch_size=5, num_epochs=4), "train")
    assert rows.ids(Some(batch_size=5, num_epochs=4), "train", start_step=40) == whole[200:]


def test_a_subclass_runs_in_workers_without_tensorflow_and_keeps_its_own_seed():
    class Own(Parts):
        def read_examples(self, part):
            np.random.seed(part)
            for _ in range(3):
                yield {"x": np.random.rand(), "tf": "tensorflow" in sys.modules, "n": self.seed}

    (batch,) = batches(Own(workers=2, seed=7))
    wanted = np.concatenate([np.random.RandomState(part).rand(3) for part in range(3)])
    np.testing.assert_allclose(batch["x"], wanted, rtol=1e-6)
    assert not batch["tf"].any() and set(batch["n"]) == {7}


def test_a_generator_without_parts_runs_in_a_worker_if_it_is_asked_to():
    def examples():
        yield {"process": os.getpid()}

    assert processes(ig.GeneratorInputGenerator(examples)) == {os.getpid()}
    assert os.getpid() not in processes(ig.GeneratorInputGenerator(examples, workers=1))


@pytest.mark.parametrize(("workers", "place"), [(0, ""), (2, "part 1, example 4: Broken raises ")])
def test_an_error_in_a_part_comes_with_its_traceback(workers, place):
    class Broken(Parts):
        def read_examples(self, part):
            for example in super().read_examples(part):
                yield example | {"x": 1 // (example["id"] - 14)}

    with pytest.raises(Exception, match=f"(?s){place}ZeroDivisionError.*1 // "):
        batches(Broken(workers=workers))


def test_a_memory_mapped_array_is_opened_again_and_not_copied(tmp_path):
    class Mapped(Slow):
        def __init__(self):
            self.array = np.load(tmp_path / "a.npy", mmap_mode="r")[40::3, 1]

        def __getitem__(self, number):
            return {"id": self.array[number], "file": str(self.array.base.filename)}

    np.save(tmp_path / "a.npy", np.arange(2000).reshape(-1, 2))
    (batch,) = batches(ig.IndexedInputGenerator(Mapped(), workers=1, batch_size=60))
    assert batch["id"].tolist() == list(range(81, 441, 6)) and batch["file"][0].endswith(b"a.npy")


def test_a_librarys_own_generator_draws_a_warning_that_shows_the_remedy(caplog, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations

    transform = albumentations.Compose([albumentations.RandomBrightnessContrast(p=1)])

    def unseeded(features, labels):
        return transform(image=features["image"])

    def seeded(features, labels, rng):
        transform.set_random_seed(int(rng.integers(2**31)))
        return transform(image=features["image"])

    images = {"image": np.full((8, 4, 4, 3), 100, np.uint8)}
    make = lambda fn: ig.ArrayInputGenerator(images, transforms=[ig.PyMap(fn)], workers=0)  # noqa: E731
    assert_same(batches(make(seeded), "train", 1), batches(make(seeded), "train", 1))
    assert not caplog.text
    batches(make(unseeded))
    assert "PyMap(unseeded) gives other values each time" in caplog.text
    assert "transform.set_random_seed(int(rng.integers(2**31)))" in caplog.text


@pytest.mark.parametrize(
    ("die", "cause"),
    [
        (lambda: os._exit(3), "exited with status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "was killed by SIGSEGV"),
        (lambda: os._exit(4) if os.fork() else time.sleep(600), "exited with status 4"),
    ],
)
def test_a_worker_that_dies_is_an_error(die, cause):
    step = ig.PyMap(lambda x, y: die() if x["id"] == 90 else x)
    with pytest.raises(DATA_ERRORS, match=f"A worker process {cause}, while PyMap"):
        batches(ig.ArrayInputGenerator({"id": np.arange(100)}, transforms=[step], workers=2))
    assert ids(ig.IndexedInputGenerator(Slow(), workers=2)) == list(range(60))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_nothing_outlives_a_killed_trainer_though_its_worker_is_stuck(fork, tmp_path):
    code = """if 1:
        import ctypes, os, pathlib, subprocess, sys, numpy as np, input_gen as ig
        path = pathlib.Path(sys.argv[1])
        def stuck(features, labels):
            child = subprocess.Popen(["sleep", "600"])
            path.with_suffix(".tmp").write_text(f"{os.getpid()} {child.pid}")
            path.with_suffix(".tmp").rename(path)
            ctypes.PyDLL(None).sleep(600)  # It keeps the GIL.
        data = ig.ArrayInputGenerator({"x": np.arange(5)}, transforms=[ig.PyMap(stuck)], workers=1)
        data.create_dataset("eval")
    """
    before = set(os.listdir("/dev/shm"))
    trainer = fork(sys.executable, "-c", code, path := tmp_path / "ids")
    wait_until(path.exists, trainer)
    started = list(map(int, path.read_text().split()))
    assert all(map(is_running, started))
    trainer.kill()
    wait_until(lambda: not any(map(is_running, started)), seconds=20)
    assert not [x for x in set(os.listdir("/dev/shm")) - before if not x.startswith("sem.")]


@pytest.mark.slow
def test_workers_end_with_the_last_generator_that_needs_them(fork):
    code = """if 1:
        import gc, psutil, input_gen as ig
        data = ig.IndexedInputGenerator([{"x": 1}], workers=1)
        assert data.num_examples("eval") == len(psutil.Process().children()) == 1
        del data
        gc.collect()
        assert not psutil.Process().children()
    """
    finish(fork(sys.executable, "-c", code))


@pytest.mark.slow
@pytest.mark.by_version
def test_a_run_with_random_augmentation_is_killed_three_times(fork, tmp_path):
    code = """if 1:
        import os, signal, sys, numpy as np, tensorflow as tf, input_gen as ig
        from tests.training import toy
        folder, workers, last = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
        class Kill(tf.compat.v1.train.SessionRunHook):
            def before_run(self, context):
                step = tf.compat.v1.train.get_global_step(context.session.graph)
                if context.session.run(step) == last:
                    os.kill(os.getpid(), signal.SIGKILL)
        class Killed(toy.Line):
            def model_fn(self, features, labels, mode, params=None, config=None):
                spec = super().model_fn(features, labels, mode, params, config)
                return spec._replace(training_hooks=[*spec.training_hooks, Kill()])
        jitter = ig.PyMap(lambda x, y: ({"x": x["x"] + np.random.normal(size=3)}, y))
        data = toy.data(transforms=[jitter], workers=workers, batch_size=8)
        ig.train_eval(Killed(), data, model_dir=folder, max_steps=30, save_checkpoints_steps=5)
    """
    unbroken = fork(sys.executable, "-c", code, tmp_path / "whole", 1, -1)
    for workers, last in ((2, 7), (0, 13), (1, 24)):
        run = fork(sys.executable, "-c", code, tmp_path / "broken", workers, last)
        assert run.wait(240) == -signal.SIGKILL, run.log.read_text()
        assert saved_step(tmp_path / "broken") == last // 5 * 5
    finish(unbroken, fork(sys.executable, "-c", code, tmp_path / "broken", 2, -1))
    np.testing.assert_array_equal(toy.weights(tmp_path / "broken"), toy.weights(tmp_path / "whole"))
    plain = toy.descend(batches(toy.data(batch_size=8), "train", 30))
    assert not np.allclose(toy.weights(tmp_path / "whole"), plain, atol=0.05)


@pytest.mark.slow
def test_pytorchs_generator_is_seeded_and_left_as_it_was():
    torch = pytest.importorskip("torch")

    class Tensors(torch.utils.data.Dataset):
        def __len__(self):
            return 20

        def __getitem__(self, number):
            return {"x": torch.rand(2), "id": torch.tensor(number)}

    def late(features, labels):
        import torch

        return features | {"y": torch.rand(())}

    before, subset = torch.get_rng_state(), torch.utils.data.Subset(Tensors(), range(1, 20))
    here, there = (
        batches(
            ig.IndexedInputGenerator(subset, transforms=[ig.PyMap(late)], workers=x), "train", 2
        )
        for x in (0, 2)
    )
    assert_same(here, there)
    assert len(np.unique([batch["x"] for batch in here])) == 128
    assert torch.equal(before, torch.get_rng_state())
