import hashlib
import json
import threading

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.formats.records import source as records
from tests import rows
from tests.helpers import (
    ID_SPEC,
    WithoutPython,
    add_noise,
    assert_same,
    batches,
    id_batches,
    id_files,
    ids,
    portable,
    reading,
    run_python,
    write,
    write_ids,
)


def numbered(start, stop):
    return ({"id": n} for n in range(start, stop))


class Parted(ig.GeneratorInputGenerator):
    def list_parts(self):
        return range(40)

    def read_examples(self, part):
        if not self.batched:
            return numbered(part * 1000, part * 1000 + 10 * part)
        return ({"id": part * 1000 + 9 * n + np.arange(1 + n % 9)} for n in range(part))


def large_records(folder):
    for n in range(5):
        filled = ({**row, "filler": bytes(40_000)} for row in numbered(n * 70, n * 70 + 70))
        write(folder / str(n), filled)
    return ig.FilePatternInputGenerator(folder, feature_spec=ID_SPEC)


def joined(folder):
    sets = {key: write_ids(folder, sizes, key, key) for key, sizes in CUTS.items()}
    specs = {key: ig.FeatureSpec((), "int64", dataset_key=key) for key in sets}
    return ig.DatasetMapInputGenerator(sets, feature_spec=specs, shuffle_buffer_size=300)


def mixed(folder):
    members = {
        "files": id_files(folder, [3000, 2000]),
        "rows": ig.ArrayInputGenerator({"id": -np.arange(700)}),
    }
    return ig.MixtureInputGenerator(members, {"files": 3, "rows": 1})


CUTS = {"id": [700, 900, 400], "other": [250] * 8}
# Between them: several windows and chunks; more files than lanes; records larger than the least
# chunk; and the order of a graph that has no Python.
ORDERS = {
    "one file": (lambda at: id_files(at, [25_000]), "55219737fcd6"),
    "many files": (lambda at: id_files(at, range(700, 800), seed=5), "ab1953d801a3"),
    "small window": (lambda at: id_files(at, range(90), shuffle_buffer_size=64), "22d8938753bc"),
    "compressed": (
        lambda at: ig.FilePatternInputGenerator(
            write_ids(at, [4000, 30, 9000], compression="GZIP"), feature_spec=ID_SPEC
        ),
        "91c2125ee9f5",
    ),
    "without Python": (
        lambda at: portable(write_ids(at, range(700, 800))),
        "d2d2f28d89ff",
    ),
    "large records": (large_records, "e08ab5c4ae05"),
    "joined": (joined, "6fa418cee3da"),
    "arrays": (lambda _: ig.ArrayInputGenerator({"id": np.arange(140_000)}), "aabbe5f32123"),
    "generator": (
        lambda _: ig.GeneratorInputGenerator(lambda: numbered(0, 12_000)),
        "938dea86fbf0",
    ),
    "parts": (lambda _: Parted(), "b91ee13db73d"),
    "batched parts": (lambda _: Parted(batched=True), "57996df23483"),
    "mixture": (mixed, "b3a5a3213d77"),
}


def order_digest(generator):
    generator.batch_size, generator.num_epochs = 1000, 2
    read = ids if isinstance(generator, WithoutPython) else rows.ids  # Only its datasets differ.
    found = [read(generator, "train", shard=shard) for shard in (ig.Shard(), ig.Shard(1, 3))]
    return hashlib.sha256(json.dumps(found).encode()).hexdigest()[:12]


@pytest.mark.by_version
@pytest.mark.parametrize("name", ORDERS)
def test_the_order_of_version_3_is_fixed(tmp_path, name):
    """A change must raise ORDER_VERSION, so that resumed runs are told."""
    make, digest = ORDERS[name]
    assert order_digest(make(tmp_path)) == digest


@pytest.mark.slow
def test_seeds_epochs_and_processes(tmp_path):
    found = {
        seed: ids(id_files(tmp_path, [20, 20], seed=seed, num_epochs=2), "train") for seed in (0, 7)
    }
    assert found[0] != found[7] and all(each[:40] != each[40:] for each in found.values())
    code = """if 1:
        import os, sys
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        import input_gen as ig
        from tests.helpers import ID_SPEC, ids
        options = dict(feature_spec=ID_SPEC, num_epochs=2)
        seeded = [ig.FilePatternInputGenerator(sys.argv[1], seed=s, **options) for s in (0, 7)]
        print([ids(each, "train") for each in seeded])
    """
    assert json.loads(run_python(code, tmp_path).stdout) == [found[0], found[7]]


@pytest.mark.slow
def test_noise_is_new_each_epoch_and_the_same_on_a_rerun(tmp_path):
    generator = id_files(tmp_path, [4], batch_size=4, shuffle=False, preprocess_fn=add_noise)
    first = batches(generator, "train", 3)
    assert len({tuple(batch["noise"]) for batch in first}) == 3
    assert_same(batches(generator, "train", 3), first)
    assert_same(batches(generator, "train", 1, start_step=2), first[2:])
    hosts = [
        batches(generator, "train", 1, shard=ig.Shard(n, 2))[0]["noise"].tolist() for n in range(2)
    ]
    assert hosts[0] != hosts[1]


def test_files_of_one_class_each_are_mixed(tmp_path):
    for label in range(10):
        write(tmp_path / str(label), [{"id": label}] * 3000)
    generator = ig.FilePatternInputGenerator(tmp_path, feature_spec=ID_SPEC, batch_size=256)
    assert np.mean([len(set(batch)) for batch in id_batches(generator, "train", 20)]) >= 9.5


@pytest.mark.slow
def test_one_file_for_four_hosts(tmp_path):
    generator = id_files(tmp_path, [10], num_epochs=1)
    shards = [ids(generator, "train", shard=ig.Shard(index, 4)) for index in range(4)]
    assert all(shards) and sorted(n for shard in shards for n in shard) == list(range(10))


def test_a_host_whose_own_share_is_empty_is_an_error_and_no_hang(tmp_path):
    with pytest.raises(ig.DataError, match="no good example for this host"):
        id_files(tmp_path, [3], shuffle=False).create_dataset("train", shard=ig.Shard(3, 4))


def test_a_far_step_is_reached_by_arithmetic(tmp_path):
    generator = id_files(tmp_path, [7, 6], batch_size=5, shuffle=False)
    assert ids(generator, "train", 1, start_step=10**12) == [
        (5 * 10**12 + n) % 13 for n in range(5)
    ]


def test_what_is_skipped_is_not_parsed(tmp_path):
    path = write(tmp_path / "a", [{"id": n} if n != 5 else b"\xff" for n in range(12)])
    generator = ig.FilePatternInputGenerator(path, feature_spec=ID_SPEC, batch_size=4)
    assert ids(generator, start_step=2) == [8, 9, 10, 11]


def test_slow_compressed_files_are_read_side_by_side(tmp_path, monkeypatch):
    """Each file's read is held up until six are under way, as reading in turn never is."""
    barrier, read_pieces = threading.Barrier(6), records.read_pieces

    def delayed(*args):
        barrier.wait(timeout=30)
        yield from read_pieces(*args)

    monkeypatch.setattr(records, "read_pieces", delayed)
    generator = reading(write_ids(tmp_path, [15_000] * 6, compression="GZIP"), num_epochs=1)
    assert sorted(ids(generator, "train")) == list(range(90_000))


def test_slow_files_are_read_side_by_side_without_python(tmp_path, monkeypatch):
    barrier, usual = threading.Barrier(6), tf.data.TFRecordDataset

    def wait():
        barrier.wait(timeout=30)
        return True

    def delayed(*args, **options):
        gate = tf.data.Dataset.range(1).filter(
            lambda _: tf.reshape(tf.numpy_function(wait, [], tf.bool), [])
        )
        return gate.flat_map(lambda _: usual(*args, **options))

    generator = portable(write_ids(tmp_path, [1000] * 6), num_epochs=1)
    monkeypatch.setattr(tf.data, "TFRecordDataset", delayed)
    options = tf.data.Options()
    # For the waits, which hold a thread as reads do not.
    options.threading.private_threadpool_size = 12
    assert (
        sum(len(x["id"]) for x in generator.create_dataset("train").with_options(options)) == 6000
    )
