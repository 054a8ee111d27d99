import os
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import input_gen as ig
from input_gen.engine import cache_store
from tests.helpers import (
    add_noise,
    assert_same,
    batches,
    gradient,
    id_files,
    ids,
    jpeg,
    reading,
    write,
    write_ids,
)


@pytest.mark.slow
@pytest.mark.parametrize(("fit", "on_disk"), [(ig.Resize(), False), (ig.RandomResizedCrop(), True)])
def test_the_stream_is_the_same_as_without(tmp_path, fit, on_disk):
    for file, size in enumerate([45, 3, 60]):
        rows = (
            {"id": 100 * file + n, "x": jpeg(gradient(9 + n, 12)), "words": [b"a"] * (1 + n % 3)}
            for n in range(size)
        )
        write(
            tmp_path / f"a{file}", ({"other": 1} if n == 8 else row for n, row in enumerate(rows))
        )
    specs = {
        "id": ig.FeatureSpec((), "int64"),
        "x": ig.FeatureSpec((6, 6, 3), "uint8", data_format="jpeg", fit=fit),
        "words": ig.FeatureSpec((None,), "string", keep_shape=True),
    }
    options = {"feature_spec": specs, "batch_size": 7, "num_epochs": 3, "shuffle_buffer_size": 20}
    options |= {"preprocess_fn": add_noise, "max_bad_records": 2, "remainder": "pad"}
    plain = ig.FilePatternInputGenerator(f"{tmp_path}/a*", **options)
    cached = ig.FilePatternInputGenerator(
        f"{tmp_path}/a*", cache=tmp_path / "c" if on_disk else True, **options
    )
    for mode, shard, step in [("train", ig.Shard(), 9), ("eval", ig.Shard(1, 2), 2)]:
        wanted = batches(plain, mode, shard=shard)
        assert_same(batches(cached, mode, shard=shard), wanted)
        assert_same(batches(cached, mode, shard=shard, start_step=step), wanted[step:])


@pytest.mark.slow
def test_on_several_hosts_each_keeps_every_so_manyth_example(tmp_path):
    for host in range(3):
        cached, own = id_files(tmp_path, [50, 41], cache=True, num_epochs=2), range(host, 91, 3)
        found = ids(cached, "train", shard=ig.Shard(host, 3))
        first, second = found[: len(own)], found[len(own) :]
        assert sorted(first) == sorted(second) == sorted(own) and first != second
        assert ids(cached, "train", shard=ig.Shard(host, 3), start_step=1) == found[32:]


def test_the_source_is_read_once():
    passes = []

    def examples():
        yield from ({"id": n} for n in range(5))
        passes.append(1)

    generator = ig.GeneratorInputGenerator(examples, cache=True, num_epochs=3)
    assert ids(generator, "train") == ids(generator, "train") and len(passes) == 1


@pytest.mark.slow
def test_a_disk_cache_is_reused_but_never_stale_or_half_written(tmp_path, monkeypatch):
    def generator(spec="int64"):
        specs = {"id": ig.FeatureSpec((), spec)}
        return ig.FilePatternInputGenerator(
            f"{tmp_path}/part-*", feature_spec=specs, cache=tmp_path / "c"
        )

    write_ids(tmp_path, [5])
    with monkeypatch.context() as killed:
        killed.setattr(os, "rename", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            ids(generator())
    assert ids(generator()) == list(range(5))
    with monkeypatch.context() as reusing:
        reusing.setattr(cache_store, "write_store", pytest.fail)
        assert ids(generator()) == list(range(5))
    next((tmp_path / "c").glob("*/rows.arrow")).write_bytes(bytes(8))
    assert ids(generator()) == list(range(5))
    assert batches(generator("int32"))[0]["id"].dtype == np.int32
    write(tmp_path / "part-000", [{"id": 9}] * 5)
    assert ids(generator()) == [9] * 5


def test_two_writers_share_one_disk_cache(tmp_path):
    generators = [id_files(tmp_path, [500], cache=tmp_path / "c") for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(ids, generators)) == [list(range(500))] * 2
    assert sum(path.is_dir() for path in (tmp_path / "c").iterdir()) == 1


def test_a_memory_cache_that_cannot_fit_says_so_first(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=40_000))
    with pytest.raises(MemoryError, match="Set cache to a folder"):
        id_files(tmp_path, [5000], cache=True).create_dataset("train")


def test_a_generator_whose_epochs_differ_is_not_frozen():
    with pytest.raises(ValueError, match="takes a `seed`"):
        ig.GeneratorInputGenerator(lambda seed: iter([{"id": seed}]), cache=True).create_dataset(
            "train"
        )


def test_a_disk_cache_with_a_function_is_replaced_and_does_not_pile_up(tmp_path):
    # They are all kept, so that no two functions have one address.
    filters = [ig.Filter(lambda x, _, n=n: x["id"] < n) for n in (3, 5, 3)]
    pattern = write_ids(tmp_path, [9])
    found = [ids(reading(pattern, transforms=[x], cache=tmp_path / "c")) for x in filters]
    assert list(map(len, found)) == [3, 5, 3]
    assert sum(path.is_dir() for path in (tmp_path / "c").iterdir()) == 1
