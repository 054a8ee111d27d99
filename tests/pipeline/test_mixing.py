"""How well the default order mixes files that are sorted. Records hold 800 bytes."""

import numpy as np
import pytest

import input_gen as ig
from tests.helpers import example, reading, write, write_ids
from tests.rows import id_batches, ids

BATCH, FIRST_ID = 256, 2**21


def sorted_files(folder, sizes, compression=""):
    """Files of the ids from `FIRST_ID` on, which all take as many bytes."""
    template = example(id=FIRST_ID, filler=bytes(761))
    head, tail = template.split(b"\x80\x80\x80\x01")
    varint = lambda n: bytes([n & 127 | 128, n >> 7 & 127 | 128, n >> 14 | 128, 1])  # noqa: E731
    assert len(template) == 800
    for number, stop in enumerate(np.cumsum(sizes)):
        records = (head + varint(n) + tail for n in range(stop - sizes[number], stop))
        write(folder / f"part-{number:03d}", records, compression)
    return reading(folder, batch_size=BATCH, num_epochs=2)


def classes_in_batches(stream, classes):
    whole = stream[: len(stream) // BATCH * BATCH].reshape(-1, BATCH)
    return np.array([len(set(classes[batch])) for batch in whole])


def share_of_a_full_shuffle(stream, classes):
    uniform = classes_in_batches(np.random.default_rng(0).permutation(len(classes)), classes)
    return classes_in_batches(stream, classes).mean() / uniform.mean()


UNEQUAL = [60_000, *[5000] * 9]
INPUTS = {
    "unequal files of one class each": (UNEQUAL, UNEQUAL),
    "many files of one class each": ([500] * 256, [500] * 256),
    "one sorted file": ([60_000], [6000] * 10),
    "six sorted files": ([10_000] * 6, [6000] * 10),
}


@pytest.mark.parametrize("name", INPUTS)
def test_batches_hold_the_classes_of_a_full_shuffle_and_epochs_are_unrelated(tmp_path, name):
    files, class_sizes = INPUTS[name]
    classes = np.repeat(np.arange(len(class_sizes)), class_sizes)
    epochs = np.reshape(ids(sorted_files(tmp_path, files), "train"), (2, -1)) - FIRST_ID
    for epoch in epochs:
        assert sorted(epoch) == list(range(len(classes)))
        assert share_of_a_full_shuffle(epoch, classes) >= 0.9
        assert classes_in_batches(epoch, classes).min() > 1
        assert len(set(classes[epoch[: 100 * BATCH]])) >= 0.9 * len(class_sizes)
    assert abs(np.corrcoef(np.argsort(epochs))[0, 1]) < 0.1


def test_unequal_compressed_files_mix_to_the_end_and_a_warning_names_convert(tmp_path, caplog):
    generator = sorted_files(tmp_path, UNEQUAL, "GZIP")
    generator.shuffle_buffer_size, generator.num_epochs = 10_000, 1
    stream = np.array(ids(generator, "train")) - FIRST_ID
    assert share_of_a_full_shuffle(stream, np.repeat(np.arange(10), UNEQUAL)) >= 0.9
    assert "`input-gen convert --records=" in caplog.text


def test_every_one_of_five_hosts_sees_every_class(tmp_path):
    generator, classes = sorted_files(tmp_path, [5000] * 10), np.repeat(np.arange(10), 5000)
    shards = [np.array(ids(generator, "train", shard=ig.Shard(n, 5))) - FIRST_ID for n in range(5)]
    assert all(share_of_a_full_shuffle(shard, classes) >= 0.9 for shard in shards)
    epochs = np.stack(shards, axis=1).reshape(2, -1)
    assert (np.sort(epochs) == np.arange(50_000)).all()
    assert abs(np.corrcoef(np.argsort(epochs))[0, 1]) < 0.1


@pytest.mark.parametrize("options", [{}, {"cache": True}, {"shuffle": False}])
def test_files_of_equal_bytes_and_unequal_counts_are_trained_on_equally(tmp_path, options):
    write(tmp_path / "a", ({"id": n, "filler": bytes(100)} for n in range(20_000)))
    write(tmp_path / "b", ({"id": n, "filler": bytes(1440)} for n in range(20_000, 22_000)))
    generator = reading(tmp_path, batch_size=1100, **options)
    seen = [ids(generator, "train", 30, shard=ig.Shard(host, 2)) for host in range(2)]
    assert set(np.bincount(np.ravel(seen), minlength=22_000)) == {3}


def test_two_hosts_become_four_in_the_middle_of_an_epoch(tmp_path):
    pattern = write_ids(tmp_path, [6000] * 8)

    def steps(hosts, count, start):
        generator = reading(pattern, batch_size=240 // hosts, num_epochs=1)
        options = ({"shard": ig.Shard(n, hosts), "start_step": start} for n in range(hosts))
        return np.ravel([id_batches(generator, "train", count, **each) for each in options])

    assert sorted([*steps(2, 100, 0), *steps(4, -1, 100)]) == list(range(48_000))
