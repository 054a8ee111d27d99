"""Plain Python and tar shards, beside a loop, PyTorch's DataLoader, Grain and `webdataset`."""

import contextlib
import functools
import io
import multiprocessing
import os
import pathlib
import statistics
import tarfile
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

import psutil

import input_gen as ig
from benchmarks import photographs, targets
from benchmarks import python_datasets as datasets
from benchmarks.data import Data
from benchmarks.data import photographs as photos
from benchmarks.measure import Consume, batches_per_second, consumer
from input_gen.engine.job import Job
from input_gen.engine.machine import cores
from input_gen.engine.placement import Placement
from input_gen.opening import open_input
from input_gen.tf.timing import serial_shares

HEADER = ("workload", "examples/s", "fastest rival", "its examples/s", "ratio", "usable cores")

_PHOTOS, _SHARDS, _LEAST_CORES = 1000, 20, 12
_Make = Callable[[], Any]
_running: list[Consume] = []


def rows(data: Data, rounds: int, seconds: float) -> Iterator[list[str]]:
    folder, counts = data.built("tar_shards", _write), range(max(cores() - 1, 1), cores() + 3)
    shards = sorted(map(str, folder.glob("*.tar")))
    pillow = datasets.Augmented(sorted(map(str, folder.glob("*.jpg"))) * 20)
    bind = functools.partial
    in_workers = bind(ig.IndexedInputGenerator, workers=None)
    loaders: dict[str, _Make] = {}
    for n in counts:
        loaders[f"DataLoader, {n} workers"] = bind(datasets.pytorch, pillow, n)
        loaders[f"Grain, {n} processes"] = bind(datasets.grain, pillow, n, in_processes=True)
        loaders[f"Grain, {n} threads"] = bind(datasets.grain, pillow, n, in_processes=False)
    image = {"jpg": photographs.spec("uint8")}
    races: list[tuple[str, _Make, dict[str, _Make], float]] = [
        (
            "pure Python",
            bind(in_workers, datasets.Sentences()),
            {"a plain loop": bind(datasets.plain_loop, datasets.Sentences())},
            1.6,
        ),
        ("Pillow with augmentation", bind(in_workers, pillow), loaders, 0.95),
        (
            "JPEG crops from tar shards",
            bind(ig.WebDatasetInputGenerator, shards, feature_spec=image, label_keys="cls"),
            {f"webdataset, {n} workers": bind(datasets.webdataset, shards, n) for n in counts},
            2,
        ),
    ]
    for title, ours, rivals, target in races:
        rates = {name: _race([make], 2, seconds) for name, make in rivals.items()}
        best = max(rates, key=lambda name: max(rates[name]))
        found = _race([bind(_dataset, ours), rivals[best]], rounds, seconds)
        ratio = statistics.median(one / other for one, other in found)
        with _process() as process:
            usable = process.submit(_usable_cores, ours, seconds).result()
        targets.at_least(target, ratio, f"{title}, beside {best}")
        targets.at_least(_LEAST_CORES * (len(rivals) > 1), usable, f"{title}, usable cores")
        own, other = (f"{statistics.median(each):,.0f}" for each in zip(*found, strict=True))
        yield [title, own, best, other, f"{ratio:.2f}", f"{usable:.0f}"]


def _race(makers: list[_Make], rounds: int, seconds: float) -> list[list[float]]:
    """For each round, their examples a second. They take turns, each in a process of its own."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(_process()) for _ in makers]
        families = {}
        for process, make in zip(processes, makers, strict=True):
            leader = psutil.Process(process.submit(_start, make).result())
            stack.callback(lambda own=process: own.submit(_stop).result())  # type: ignore[misc]
            families[process] = [leader, *leader.children(recursive=True)]

        def turn(process: futures.ProcessPoolExecutor) -> float:
            with _suspended(
                [x for other in processes if other != process for x in families[other]]
            ):
                return process.submit(_rate, seconds).result()

        return [list(map(turn, processes)) for _ in range(rounds)]


@contextlib.contextmanager
def _suspended(processes: list[psutil.Process]) -> Iterator[None]:
    """A loader goes on filling its buffers after its turn, which would slow the next one."""
    with contextlib.ExitStack() as stack:
        for process in processes:
            process.suspend()
            stack.callback(process.resume)
        yield


def _process() -> futures.ProcessPoolExecutor:
    return futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _dataset(make: Any) -> Any:
    return make(batch_size=datasets.BATCH_SIZE).create_dataset("train")


def _start(make: _Make) -> int:
    multiprocessing.set_start_method("fork", force=True)  # PyTorch's default on Linux.
    _running.append(consumer(make()))
    _running[0](4)
    return os.getpid()


def _stop() -> None:
    _running.clear()


def _rate(seconds: float) -> float:
    return datasets.BATCH_SIZE * batches_per_second(_running[0], seconds)


def _usable_cores(make: _Make, seconds: float) -> float:
    job = Job(open_input(make(), "train"), Placement(ig.Shard(), 256))
    return 1 / max(serial_shares(job, seconds).values())


def _write(folder: pathlib.Path) -> None:
    for number, photo in enumerate(photos(_PHOTOS, (500, 375))):
        photo.save(folder / f"{number:04d}.jpg", quality=90)
    for shard in range(_SHARDS):
        with tarfile.open(folder / f"{shard:02d}.tar", "w") as tar:
            for number, path in enumerate(sorted(folder.glob("*.jpg"))[shard % 2 :: 2]):
                for suffix, data in ((".jpg", path.read_bytes()), (".cls", b"%d" % (number % 10))):
                    (info := tarfile.TarInfo(f"{shard}-{number}{suffix}")).size = len(data)
                    tar.addfile(info, io.BytesIO(data))
