"""Promises 1 to 4, over random files, batch sizes, host counts and start steps."""

import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

import input_gen as ig
from tests.helpers import add_noise, assert_same, batches, id_batches, ids, reading, write_ids

file_sizes = st.lists(st.integers(0, 40), min_size=1, max_size=9).filter(any)
batch_sizes, host_counts = st.integers(1, 9), st.integers(1, 4)
windows = st.sampled_from([None, 1, 5, 24])
readers = st.sampled_from(["chunks", "whole files", "TensorFlow's"])


def stored(reader, tmp_path, sizes, **options):
    compression = "GZIP" if reader == "whole files" else ""
    pattern = write_ids(tempfile.mkdtemp(dir=tmp_path), sizes, compression=compression)
    return reading("file://" * (reader == "TensorFlow's") + pattern, **options)


@settings(max_examples=20)
@given(readers, file_sizes, batch_sizes, windows, st.integers(0, 9))
def test_modes_and_epochs(tmp_path, reader, sizes, batch_size, window, seed):
    generator = stored(
        reader,
        tmp_path,
        sizes,
        batch_size=batch_size,
        shuffle_buffer_size=window,
        seed=seed,
    )
    everything = list(range(sum(sizes)))
    assert id_batches(generator) == [
        everything[n : n + batch_size] for n in everything[::batch_size]
    ]
    assert generator.create_dataset("train").element_spec["id"].shape == [batch_size]
    stream = ids(generator, "train", 2 * len(everything) // batch_size + 1)
    assert (
        sorted(stream[: len(everything)])
        == sorted(stream[len(everything) :][: len(everything)])
        == everything
    )


@settings(max_examples=20)
@given(readers, file_sizes, batch_sizes, host_counts, st.sampled_from(["train", "eval"]))
def test_shards_are_disjoint_complete_fair_and_equally_long(
    tmp_path, reader, sizes, batch_size, hosts, mode
):
    generator = stored(
        reader, tmp_path, sizes, batch_size=batch_size, num_epochs=1, remainder="pad"
    )
    shards = [batches(generator, mode, shard=ig.Shard(index, hosts)) for index in range(hosts)]
    real = [
        [n for batch in shard for n in batch["id"][batch["example_mask"] == 1]] for shard in shards
    ]
    assert sorted(n for shard in real for n in shard) == list(range(sum(sizes)))
    assert max(map(len, real)) <= 1.1 * min(map(len, real)) + 2
    assert {len(shard) for shard in shards} == {-(-max(map(len, real)) // batch_size)}
    assert all(len(batch["id"]) == batch_size for shard in shards for batch in shard)


@settings(max_examples=20)
@given(
    readers,
    file_sizes,
    batch_sizes,
    host_counts,
    windows,
    st.booleans(),
    st.sampled_from(["keep", "drop", "pad"]),
    st.data(),
)
def test_resuming_continues_the_unbroken_stream(
    tmp_path, reader, sizes, batch_size, hosts, window, shuffle, remainder, data
):
    options = {
        "shuffle": shuffle,
        "shuffle_buffer_size": window,
        "remainder": remainder,
        "num_epochs": 3,
    }
    generator = stored(
        reader,
        tmp_path,
        sizes,
        batch_size=batch_size,
        preprocess_fn=add_noise,
        **options,
    )
    shard = ig.Shard(data.draw(st.integers(0, hosts - 1)), hosts)
    unbroken = batches(generator, "train", shard=shard)
    for step in data.draw(st.lists(st.integers(0, len(unbroken) + 2), min_size=2, max_size=2)):
        assert_same(batches(generator, "train", shard=shard, start_step=step), unbroken[step:])
