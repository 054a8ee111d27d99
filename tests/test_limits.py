"""Input that would exhaust memory, disk or time. `benchmarks/limits.py` runs these under a cap."""

import gzip
import itertools
import json
import shutil
import tracemalloc
import types

import numpy as np
import pytest

import input_gen as ig
from input_gen.engine import machine as limits
from input_gen.training.devices import session_config
from tests.helpers import (
    DATA_ERRORS,
    batches,
    example,
    header,
    id_files,
    ids,
    in_ram,
    read,
    reading,
    write,
)

Spec = ig.FeatureSpec
TPU = {"context": types.SimpleNamespace(current_input_fn_deployment=lambda: ("", 0, 1, 1))}


def framed(folder, records):
    write(folder / "frames", records)
    return (folder / "frames").read_bytes()


@pytest.mark.parametrize(("before", "filler"), [(0, 1), (40, 1), (40, 20_000)])
@pytest.mark.parametrize("store", [bytes, gzip.compress])
def test_a_header_that_claims_a_terabyte(tmp_path, before, filler, store):
    path, place = tmp_path / "a", f"a, record {before}: "
    good = framed(tmp_path, [{"id": 1, "filler": bytes(filler)}] * before)
    path.write_bytes(store(good + header(2**40) + bytes(99)))
    for pattern, params in [(path, None), (in_ram(path), None), (path, TPU)]:
        with pytest.raises(DATA_ERRORS, match=place):
            batches(reading(pattern), params=params)
    assert ig.validate(reading(path)).bad_examples == 1
    if before:
        assert place in ig.summarize(path).faults[0]
    else:
        with pytest.raises(ig.DataError, match=place):
            ig.summarize(path)


@pytest.mark.parametrize("before", [0, 40])
def test_a_small_gzip_file_that_holds_a_record_of_4_gib(tmp_path, before):
    start = gzip.compress(framed(tmp_path, [{"id": 1}] * before) + header(2**32))
    (tmp_path / "a").write_bytes(start + gzip.compress(bytes(2**24)) * 256)
    for params in (None, TPU):
        with pytest.raises(
            DATA_ERRORS, match=f"a, record {before}: this record claims 4,294,967,296"
        ):
            batches(reading(tmp_path / "a"), params=params)


@pytest.fixture(params=["files", "generator"])
def growing(request, tmp_path):
    def rows():
        return ({"id": n, "filler": bytes(1 if n < 16 else 10**6)} for n in range(1000))

    if request.param == "files":
        yield reading(write(tmp_path / "a", rows()), num_epochs=1, batch_size=8)
        (tmp_path / "a").unlink()
    else:
        yield ig.GeneratorInputGenerator(rows, num_epochs=1, batch_size=8)


@pytest.mark.slow
def test_large_examples_after_small_ones_get_a_small_window(growing):
    tracemalloc.start()
    try:
        found = [n for batch in growing.create_dataset("train") for n in batch["id"].numpy()]
        assert tracemalloc.get_traced_memory()[1] < 0.7 * 10**9  # The data holds 10**9 bytes.
    finally:
        tracemalloc.stop()
    assert sorted(found) == list(range(1000))


def test_an_empty_example_of_a_huge_shape(tmp_path):
    records = [{"x": [1], "s": [1, 1]}] * 20 + [{"x": np.zeros(0, int), "s": [2**31 - 2, 0]}]
    with pytest.raises(DATA_ERRORS, match="records, record 20: feature 'x' is empty, but has"):
        read(tmp_path, records, {"x": Spec((None, None), "int64", shape_key="s")})


@pytest.mark.parametrize("backend", ["files", "sequence", "arrays", "generator"])
def test_one_example_of_two_million_values_in_a_batch_of_512(tmp_path, backend):
    rows = [np.ones(2_000_000 if n == 100 else 1, np.int64) for n in range(512)]
    spec = Spec((None,), "int64")
    if backend == "sequence":
        spec = Spec((None,), "int64", is_sequence=True)
        rows = [
            example({"x": [np.ones(1000, int)] * 2000 if n == 100 else [1]}) for n in range(512)
        ]
    data = {
        "files": lambda: ("file_pattern", write(tmp_path / "a", [{"x": x} for x in rows])),
        "sequence": lambda: ("file_pattern", write(tmp_path / "a", rows)),
        "arrays": lambda: ("array", {"x": rows}),
        "generator": lambda: ("generator", lambda: ({"x": x} for x in rows)),
    }[backend]()
    with pytest.raises(DATA_ERRORS, match=r"(a, record|row|example) 100: feature 'x' has shape"):
        batches(ig.create(*data, feature_spec={"x": spec}, batch_size=512))
    cut = spec.replace(max_shape=(3, 3) if spec.is_sequence else (3,), truncate=True)
    (batch,) = batches(ig.create(*data, feature_spec={"x": cut}, batch_size=512))
    assert batch["x"][100].all() and batch["x"].sum() == 511 + batch["x"][100].size


@pytest.mark.slow
def test_a_mixture_refuses_the_padding_between_its_members(tmp_path):
    specs = {"x": Spec((None,), "int64")}
    members = {
        name: reading(write(tmp_path / name, rows), feature_spec=specs, cache=name == "short")
        for name, rows in [("short", [{"x": 1}] * 511), ("long", [{"x": np.ones(2_000_000, int)}])]
    }
    with pytest.raises(DATA_ERRORS, match=r"'long', .*record 0: feature 'x' has shape"):
        batches(ig.MixtureInputGenerator(members, batch_size=512))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "dtype"), [(200_000, "uint8"), (6000, "int8")])
def test_max_bad_records_on_a_large_mapped_array(tmp_path, rows, dtype):
    """As uint8 no row can be bad. As int8, each must be tried."""
    pixels = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (rows, 256, 256))
    pixels[5, 0, 0] = 200
    specs = {"x": Spec((256, 256), dtype)}
    generator = ig.ArrayInputGenerator({"x": pixels}, feature_spec=specs, max_bad_records=1)
    tracemalloc.start()
    try:
        assert len(batches(generator, "train", 2)) == 2
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


GROUPS = {
    "0::/pod/job": {
        "pod/cpu.max": "50000 100000",
        "pod/job/cpu.max": "max 100000",
        "pod/job/memory.max": "1000000",
        "pod/job/memory.current": "990000",
        "pod/job/memory.stat": "anon 5\ninactive_file 30000",
        "memory.max": "max",
    },
    "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1": {
        "cpu,cpuacct/cpu.cfs_quota_us": "100000",
        "cpu,cpuacct/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": "1000000",
        "memory/memory.usage_in_bytes": "960000",
    },
}


@pytest.mark.parametrize("membership", GROUPS, ids=["version 2", "version 1"])
def test_a_containers_limits_size_the_cache_and_the_threads(tmp_path, monkeypatch, membership):
    for name, text in {"membership": membership, **GROUPS[membership]}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(limits, "_quotas", limits._quotas.__wrapped__)
    monkeypatch.setattr(limits.os, "sched_getaffinity", lambda _: range(64))
    assert limits.free_memory() == 40_000
    with pytest.raises(MemoryError, match="Set cache to a folder"):
        id_files(tmp_path, [5000], cache=True).create_dataset("train")
    threads = id_files(tmp_path, [5]).create_dataset("train").options().threading
    assert threads.private_threadpool_size == 1
    assert session_config("cpu").intra_op_parallelism_threads == 1


def test_deep_nesting(tmp_path):
    deep = 0
    for _ in range(900):
        deep = [deep]
    for dtype in ("int64", "string"):
        with pytest.raises(ig.SpecError, match="nest over 16 deep"):
            Spec((), dtype, default=deep)
    with pytest.raises(ig.SpecError, match="may nest 32 deep"):
        batches(
            ig.GeneratorInputGenerator(lambda: [{"x": deep}], feature_spec={"x": Spec((), "int64")})
        )
    entry = {"path": ["a"], "shape": [], "dtype": "int64"}
    for changes, message in [
        ({"default": "DEEP"}, "16 deep|valid JSON"),
        ({"path": ["a"] * 5000}, "32 deep"),
    ]:
        text = json.dumps({"format": "input-gen specs", "version": 1, "specs": [entry | changes]})
        (tmp_path / "specs.json").write_text(text.replace('"DEEP"', "[" * 900 + "0" + "]" * 900))
        with pytest.raises((ig.SpecError, ig.DataError), match=message):
            ig.load_specs(tmp_path / "specs.json")


def forever():
    while True:
        yield {"id": np.zeros(10_000)}


def test_an_endless_generator_leaves_room_on_the_disk_and_no_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**7))
    with pytest.raises(OSError, match="leave cache out if the data never ends"):
        ig.GeneratorInputGenerator(forever, cache=tmp_path).create_dataset("train")
    assert not any(path.is_dir() for path in tmp_path.iterdir())


@pytest.mark.slow
def test_a_long_generator_that_ends_is_cached_while_the_disk_has_room(tmp_path, monkeypatch):
    def examples():
        for n in itertools.count():
            if n == 120_000:
                break
            yield {"id": n}

    assert (
        len(ids(ig.GeneratorInputGenerator(examples, cache=tmp_path, batch_size=9999))) == 120_000
    )
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**5))
    with pytest.raises(OSError, match="Choose a larger disk"):
        ids(ig.GeneratorInputGenerator(examples, cache=tmp_path))
