"""Promises 1 to 4, over random files, batch sizes, host counts and start steps.

Each property runs on a few real datasets, and on many more streams of NumPy rows.
"""

import pathlib
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import input_gen as ig
from input_gen.io.user_cache import BYTES_WORTH_SAVING
from tests import rows
from tests.helpers import add_noise, assert_same, batches, id_batches, portable, reading, write

file_sizes = st.lists(st.integers(0, 40), min_size=1, max_size=9).filter(any)
batch_sizes, host_counts = st.integers(1, 9), st.integers(1, 4)
windows = st.sampled_from([None, 1, 5, 24])
seeds = st.integers(0, 9)
IN_PYTHON = ["small plain files", "large plain files", "whole files"]
each_reader = pytest.mark.parametrize("reader", [*IN_PYTHON, "TensorFlow's"])
few = settings(max_examples=max(settings().max_examples * 2 // 5, 1))


def stored(reader, tmp_path, sizes, **options):
    folder, starts = pathlib.Path(tempfile.mkdtemp(dir=tmp_path)), np.cumsum([0, *sizes])
    # Smaller data is read on one thread, and its index is not stored.
    least = BYTES_WORTH_SAVING // starts[-1] + 1 if reader == "large plain files" else 0
    for part in range(len(sizes)):
        own = range(starts[part], starts[part + 1])
        records = ({"id": n, "filler": bytes(least + n % 7 * least // 9)} for n in own)
        write(folder / f"part-{part}", records, "GZIP" * (reader == "whole files"))
    return (portable if reader == "TensorFlow's" else reading)(f"{folder}/*", **options)


@pytest.mark.slow
@each_reader
@few
@given(file_sizes, batch_sizes, windows, seeds)
def test_modes_and_epochs(tmp_path, reader, sizes, batch_size, window, seed):
    options = {"batch_size": batch_size, "shuffle_buffer_size": window, "seed": seed}
    generator, count = stored(reader, tmp_path, sizes, **options), sum(sizes)
    everything, steps = list(range(count)), 2 * count // batch_size + 1
    training = generator.create_dataset("train")
    assert training.element_spec["id"].shape == [batch_size]
    stream = [n for batch in training.take(steps).as_numpy_iterator() for n in batch["id"]]
    assert sorted(stream[:count]) == sorted(stream[count : 2 * count]) == everything
    assert reader not in IN_PYTHON or rows.ids(generator, "train", steps) == stream
    assert id_batches(generator) == [
        everything[n : n + batch_size] for n in everything[::batch_size]
    ]


@pytest.mark.slow
@each_reader
@few
@given(file_sizes, batch_sizes, host_counts, st.sampled_from(["train", "eval"]))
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


@pytest.mark.slow
@each_reader
@few
@given(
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
    options = {"shuffle": shuffle, "shuffle_buffer_size": window, "remainder": remainder}
    options |= {"batch_size": batch_size, "num_epochs": 3, "preprocess_fn": add_noise}
    generator = stored(reader, tmp_path, sizes, **options)
    shard = ig.Shard(data.draw(st.integers(0, hosts - 1)), hosts)
    unbroken = batches(generator, "train", shard=shard)
    step = data.draw(st.integers(1, len(unbroken) + 2))
    assert_same(batches(generator, "train", shard=shard, start_step=step), unbroken[step:])


@pytest.mark.slow
@pytest.mark.parametrize("reader", IN_PYTHON)
@given(file_sizes, batch_sizes, st.sampled_from([1, 2, 4]), windows, seeds, st.data())
def test_hosts_and_resumed_runs_take_their_places_in_the_stream_of_a_fresh_start(
    tmp_path, reader, sizes, batch_size, hosts, window, seed, data
):
    options = {"shuffle_buffer_size": window, "seed": seed, "num_epochs": 3}
    generator = stored(reader, tmp_path, sizes, batch_size=batch_size, **options)
    alone = rows.ids(generator, "train")
    assert (np.sort(np.reshape(alone, (3, -1))) == np.arange(sum(sizes))).all()
    host = data.draw(st.integers(0, hosts - 1))
    step = data.draw(st.integers(0, len(alone) // (batch_size * hosts) + 1))
    found = rows.ids(generator, "train", shard=ig.Shard(host, hosts), start_step=step)
    assert found == alone[host::hosts][step * batch_size :]
