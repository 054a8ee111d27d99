"""A step holds the same examples however many hosts share it."""

import json
import os

import numpy as np
import pytest

import input_gen as ig
from input_gen.formats.files.ranges import RangeReader
from tests.helpers import ID_SPEC, id_files, reading, write, write_ids
from tests.pipeline.test_order import Parted, joined, mixed, numbered
from tests.rows import id_batches, ids, trained_on

GLOBAL_BATCH = 96


def with_bad_records(folder):
    path = write(folder / "a", ({"id": n if n % 170 else 0.5} for n in range(1, 900)))
    return reading(path, max_bad_records=5, shuffle_buffer_size=200)


def nested(folder):
    members = {"inner": mixed(folder), "tiny": ig.ArrayInputGenerator({"id": [10**6, 10**6 + 1]})}
    return ig.MixtureInputGenerator(members, {"inner": 9, "tiny": 1})


SOURCES = {
    "files": lambda at: id_files(at, [500, 3, 0, 260], shuffle_buffer_size=300),
    "compressed files": lambda at: reading(
        write_ids(at, range(10, 50), compression="GZIP"), shuffle_buffer_size=300
    ),
    "one compressed file": lambda at: reading(write_ids(at, [700], compression="GZIP")),
    "bad records": with_bad_records,
    "dataset map": joined,
    "arrays": lambda _: ig.ArrayInputGenerator({"id": np.arange(777)}),
    "fewer examples than hosts": lambda at: id_files(at, [3]),
    "generator": lambda _: ig.GeneratorInputGenerator(lambda: numbered(0, 500)),
    "parts": lambda _: Parted(shuffle_buffer_size=300),
    "mixtures": nested,
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_host_takes_its_places_in_the_batch_of_a_single_host(tmp_path, name):
    generator = SOURCES[name](tmp_path)
    generator.batch_size = GLOBAL_BATCH
    alone = np.array(id_batches(generator, "train", 25))
    for host, hosts, start in [(1, 2, 0), (2, 4, 11), (21, 32, 3)]:
        generator.batch_size = GLOBAL_BATCH // hosts
        found = id_batches(
            generator, "train", 25 - start, shard=ig.Shard(host, hosts), start_step=start
        )
        assert found == alone[start:, host::hosts].tolist()


def test_a_member_so_rare_that_some_hosts_never_draw_it():
    members = {
        name: ig.ArrayInputGenerator({"id": np.full(99_999, n)}) for n, name in enumerate("ab")
    }
    mixture = ig.MixtureInputGenerator(members, {"a": 1, "b": 1e-9}, batch_size=2**18)
    drawn = [sum(ids(mixture, "train", 2, shard=ig.Shard(host, 2))) for host in range(2)]
    assert sorted(drawn) == [0, 1]


def test_host_counts_and_batch_sizes_change_with_no_repeat_no_gap_and_no_warning(tmp_path, caplog):
    generator, seen = id_files(tmp_path, [400, 250], num_epochs=1, shuffle_buffer_size=128), []
    unbroken = ids(generator, "train")
    for hosts, generator.batch_size, steps in [(1, 7, 3), (4, 20, 6), (8, 8, 5), (2, 50, 7)]:
        seen += trained_on(generator, tmp_path / "run", steps, hosts=hosts)
        assert sorted(seen) == sorted(unbroken[: len(seen)])
    assert len(seen) == 21 + 120 + 40 + 350 and "exact" not in caplog.text
    assert trained_on(generator, tmp_path / "run") == unbroken[len(seen) :]


@pytest.mark.parametrize(("hosts", "options"), [(3, {}), (2, {"cache": True})])
def test_where_the_promise_ends_a_change_of_hosts_draws_a_warning(tmp_path, caplog, hosts, options):
    generator = id_files(tmp_path, [300], batch_size=12, **options)
    trained_on(generator, tmp_path / "run", 2, hosts=1)
    trained_on(generator, tmp_path / "run", 2, hosts=hosts)
    assert f"no longer exact: the host count changed from 1 to {hosts}." in caplog.text


def test_a_run_of_order_version_1_goes_on_and_is_warned_once(tmp_path, caplog):
    generator, run = ig.ArrayInputGenerator({"id": np.arange(40)}, batch_size=4), tmp_path
    trained_on(generator, run, steps=3)
    order = {"data": "40 rows", "batch size": 4, "host count": 1, "order version": 1}
    document = {"format": "input-gen order", "version": 1, "order": order | {"data start step": 0}}
    (run / "input_order.json").write_text(json.dumps(document))
    found = trained_on(generator, run, steps=2) + trained_on(generator, run, steps=2)
    assert found == ids(generator, "train", 7)[12:]
    assert caplog.text.count("the order version changed from 1 to 3") == 1


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, usual = [], RangeReader.read

    def read(reader, numbers, offsets, edges, out):
        sizes.append(edges[-1] - edges[0])
        usual(reader, numbers, offsets, edges, out)

    monkeypatch.setattr(RangeReader, "read", read)
    return sizes


def test_all_hosts_together_read_the_data_about_once(tmp_path, bytes_read):
    fillers = np.random.default_rng(0).integers(0, 3000, 6000)
    path = write(tmp_path / "a", ({"id": n, "x": bytes(size)} for n, size in enumerate(fillers)))
    generator = ig.FilePatternInputGenerator(path, feature_spec=ID_SPEC, num_epochs=1)
    generator.shuffle_buffer_size = 3000
    for hosts in (1, 8):
        bytes_read.clear()
        shards = [ids(generator, "train", shard=ig.Shard(n, hosts)) for n in range(hosts)]
        assert sorted(np.ravel(shards)) == list(range(6000))
        assert 1 <= sum(bytes_read) / os.path.getsize(path) <= 1.2


class Uneven(ig.InputGenerator):
    def list_parts(self):
        return range(40)

    def read_examples(self, part):
        return numbered(part * 100, part * 100 + 20 + part)


class ShardsItself(Uneven):
    def read_examples(self, part, shard):
        return list(super().read_examples(part))[shard.index :: shard.count]


class ShufflesItself(Uneven):
    def read_examples(self, part):
        return sorted(super().read_examples(part), key=lambda _: os.urandom(4))


class Seeded(Uneven):
    def count_examples(self, part):
        return 20 + part

    def read_examples(self, part, seed):
        return np.random.default_rng(seed).permutation(list(super().read_examples(part)))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ShardsItself, {"cache": True}),
        (ShufflesItself, {}),
        (Seeded, {}),
        (Seeded, {"max_bad_records": 1}),
    ],
)
def test_python_parts_of_any_kind_give_disjoint_and_complete_shards(kind, options):
    generator = kind(num_epochs=1, shuffle_buffer_size=300, **options)
    shards = [ids(generator, "train", shard=ig.Shard(host, 2)) for host in range(2)]
    assert sorted(shards[0] + shards[1]) == ids(Uneven())
    if kind is not ShufflesItself:
        assert ids(generator, "train", shard=ig.Shard(1, 2), start_step=3) == shards[1][96:]


def test_parts_that_drop_examples_at_random_still_resume():
    class Sampled(Uneven):
        def read_examples(self, part):
            return (x for x in super().read_examples(part) if os.urandom(1)[0] < 200)

    found = ids(Sampled(shuffle_buffer_size=300), "train", 60, start_step=10**6)
    assert len(found) == 60 * 32 and set(found) <= set(ids(Uneven()))
