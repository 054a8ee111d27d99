import json
import threading

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.pipeline.order import Layout, Order, Parts
from input_gen.records import counts, splitter
from tests.helpers import (
    ID_SPEC,
    add_noise,
    assert_same,
    batches,
    id_batches,
    id_files,
    ids,
    run_python,
    write,
    write_ids,
)


def test_the_order_of_version_1_is_fixed(tmp_path):
    """A change that moves these must raise ORDER_VERSION, so that resumed runs are told."""
    found = ids(id_files(tmp_path, [4, 3, 5], num_epochs=1), "train")
    assert found == [9, 10, 11, 1, 7, 6, 8, 4, 3, 2, 5, 0]


def test_case_14_seeds_epochs_and_processes(tmp_path):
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


def test_case_15_noise_is_new_each_epoch_and_the_same_on_a_rerun(tmp_path):
    generator = id_files(tmp_path, [4], batch_size=4, shuffle=False, preprocess_fn=add_noise)
    first = batches(generator, "train", 3)
    assert len({tuple(batch["noise"]) for batch in first}) == 3
    assert_same(batches(generator, "train", 3), first)
    assert_same(batches(generator, "train", 1, start_step=2), first[2:])
    hosts = [
        batches(generator, "train", 1, shard=ig.Shard(n, 2))[0]["noise"].tolist() for n in range(2)
    ]
    assert hosts[0] != hosts[1]


def test_case_16_files_of_one_class_each_are_mixed(tmp_path):
    for label in range(10):
        write(tmp_path / str(label), [{"id": label}] * 3000)
    generator = ig.FilePatternInputGenerator(tmp_path, feature_spec=ID_SPEC, batch_size=256)
    assert np.mean([len(set(batch)) for batch in id_batches(generator, "train", 20)]) >= 9.5


def test_case_19_one_file_for_four_hosts(tmp_path):
    generator = id_files(tmp_path, [10], num_epochs=1)
    shards = [ids(generator, "train", shard=ig.Shard(index, 4)) for index in range(4)]
    assert all(shards) and sorted(n for shard in shards for n in shard) == list(range(10))


def test_a_host_without_examples_is_an_error_and_no_hang(tmp_path):
    with pytest.raises(ig.DataError, match="no example for host 3 of 4"):
        id_files(tmp_path, [3]).create_dataset("train", shard=ig.Shard(3, 4))


def test_a_far_step_is_reached_by_arithmetic(tmp_path):
    generator = id_files(tmp_path, [7, 6], batch_size=5, shuffle=False)
    assert ids(generator, "train", 1, start_step=10**12) == [
        (5 * 10**12 + n) % 13 for n in range(5)
    ]


def test_what_is_skipped_is_not_parsed(tmp_path):
    path = write(tmp_path / "a", [{"id": n} if n != 5 else b"\xff" for n in range(12)])
    generator = ig.FilePatternInputGenerator(path, feature_spec=ID_SPEC, batch_size=4)
    assert ids(generator, start_step=2) == [8, 9, 10, 11]


def test_a_fresh_start_counts_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(counts, "_count", pytest.fail)
    for name in "ab":
        write(tmp_path / name, [{"id": 1, "filler": bytes(2**17)}] * 20)
    generator = ig.FilePatternInputGenerator(tmp_path, feature_spec=ID_SPEC, batch_size=2)
    assert ids(generator, "train", 1, shard=ig.Shard(1, 2)) == [1, 1]


@pytest.mark.parametrize("record_bytes", [100, 10**5, 10**7])
def test_the_window_and_the_open_files_are_bounded(record_bytes):
    layout = Layout.choose(Parts([1] * 10**4, record_bytes, 10**8), 10**4, Order(shuffle=True))
    assert min(10_000, 0.9 * 256e6 / record_bytes) <= layout.window <= 256e6 / record_bytes
    assert 2 <= layout.side_by_side <= 32


def test_slow_local_files_are_read_side_by_side(tmp_path, monkeypatch):
    """Each file's read is held up until six are under way, as reading in turn never is."""
    barrier, read_frames = threading.Barrier(6), splitter.read_frames

    def delayed(file, offset, *sizes):
        if not offset:
            barrier.wait(timeout=30)
        return read_frames(file, offset, *sizes)

    monkeypatch.setattr(splitter, "read_frames", delayed)
    assert sorted(ids(id_files(tmp_path, [1000] * 6, num_epochs=1), "train")) == list(range(6000))
    assert not barrier.broken


def test_slow_files_of_other_filesystems_are_read_side_by_side(tmp_path, monkeypatch):
    barrier, records = threading.Barrier(6), tf.data.TFRecordDataset

    def wait():
        barrier.wait(timeout=30)
        return True

    def delayed(*args, **options):
        gate = tf.data.Dataset.range(1).filter(
            lambda _: tf.reshape(tf.numpy_function(wait, [], tf.bool), [])
        )
        return gate.flat_map(lambda _: records(*args, **options))

    pattern = "file://" + write_ids(tmp_path, [1000] * 6)
    generator = ig.FilePatternInputGenerator(pattern, feature_spec=ID_SPEC, num_epochs=1)
    monkeypatch.setattr(tf.data, "TFRecordDataset", delayed)
    options = tf.data.Options()
    # For the waits, which hold a thread as reads do not.
    options.threading.private_threadpool_size = 12
    assert (
        sum(len(x["id"]) for x in generator.create_dataset("train").with_options(options)) == 6000
    )
