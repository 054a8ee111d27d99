"""Reading plain files from the middle, with an index and without one."""

import itertools
import os
import threading
import time

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import input_gen as ig
from input_gen.base import user_cache
from input_gen.columns.rows import RECORD, Spans, with_objects
from input_gen.formats.tfrecord.chunks import RecordChunks
from input_gen.formats.tfrecord.files import describe_file
from input_gen.formats.tfrecord.index import Indexer
from tests.helpers import DATA_ERRORS, example, ids, reading, write
from tests.tfds_builders import Assorted


@pytest.fixture(autouse=True)
def _small_files_are_searched_too(monkeypatch):
    monkeypatch.setattr(user_cache, "BYTES_WORTH_SAVING", 0)


def chunks_of(paths, chunk_bytes, record_bytes=50):
    files, indexer = list(map(describe_file, paths)), Indexer(chunk_bytes, record_bytes, False)
    return RecordChunks(files, indexer, 1, lambda x: {RECORD: Spans(*x)}, may_guess=True)


def records_in(chunks, numbers):
    held = chunks.read(np.array(numbers))
    return with_objects(held.take(np.arange(held.sizes.sum())))[RECORD].tolist()


@pytest.mark.slow
@hypothesis.settings(max_examples=100)
@hypothesis.given(
    files=st.lists(
        st.lists(st.sampled_from([0, 1, 30, 30, 200, 5000]), min_size=1, max_size=20),
        min_size=1,
        max_size=3,
    ),
    chunk_bytes=st.integers(16, 900),
    record_bytes=st.sampled_from([20, 300, 10**5, 10**7]),
    random=st.randoms(),
)
def test_a_chunk_holds_the_records_that_begin_in_it(
    tmp_path_factory, files, chunk_bytes, record_bytes, random
):
    folder, paths, wanted = tmp_path_factory.mktemp("chunks"), [], []
    for lengths in files:
        records = [bytes([n % 3]) * length for n, length in enumerate(lengths)]
        paths.append(write(folder / str(len(paths)), records))
        starts = np.cumsum([0, *(length + 16 for length in lengths)])
        for low in range(0, starts[-1], chunk_bytes):
            pairs = zip(records, starts, strict=False)
            wanted.append([record for record, at in pairs if low <= at < low + chunk_bytes])
    chunks, order = chunks_of(paths, chunk_bytes, record_bytes), [*range(len(wanted))]
    for _ in ("searched", "indexed"):
        random.shuffle(order)
        for some in filter(len, np.array_split(order, 3)):
            assert records_in(chunks, some) == [x for chunk in some for x in wanted[chunk]]
        assert chunks.sizes().tolist() == list(map(len, wanted))


def holding_records(folder, count):
    """A record that holds a whole TFRecord file."""
    write(folder / "inner", ({"id": -1} for _ in range(count)))
    return {"id": 50, "file": (folder / "inner").read_bytes()}


@pytest.mark.parametrize(("first", "inner"), [(0, 99), (50, 2)])
def test_records_within_records_are_not_taken_for_records(tmp_path, first, inner):
    holder = holding_records(tmp_path, inner)
    rows = ({**holder, "id": n} if n % 50 == 0 and n >= first else {"id": n} for n in range(9000))
    generator = reading(write(tmp_path / "a", rows), num_epochs=1, shuffle_buffer_size=3000)
    found = ids(generator, "train")
    assert sorted(found) == list(range(9000))
    assert ids(generator, "train", start_step=1) == found[32:]


def test_a_chunk_that_was_misread_is_an_error_and_the_next_run_is_right(tmp_path):
    path = write(tmp_path / "a", [{"id": 1}, holding_records(tmp_path, 99), {"id": 2}])
    chunks = chunks_of([path], 200)
    assert set(records_in(chunks, [5])) == {example(id=-1)}
    with pytest.raises(ig.DataError, match="holds TFRecord data itself"):
        records_in(chunks, [0])
    assert len(records_in(chunks_of([path], 200), range(chunks.count))) == 3


def rows(count):
    return ({"id": n, "filler": bytes(n % 90)} for n in range(count))


@pytest.mark.slow
def test_a_fresh_start_reads_only_its_first_windows_and_an_index_changes_nothing(
    tmp_path, monkeypatch
):
    generator = reading(write(tmp_path / "a", rows(20_000)), shuffle_buffer_size=500)
    sizes, usual = [], os.preadv
    with monkeypatch.context() as fresh:
        fresh.setattr(Indexer, "of_file", pytest.fail)
        fresh.setattr(os, "preadv", lambda *args: sizes.append(usual(*args)) or sizes[-1])
        generator.batch_size, generator.num_epochs = 10_000, 1
        first = ids(generator, "train")
        assert sum(sizes) and sorted(first) == list(range(20_000))
    assert ids(generator, "train", start_step=1) == first[10_000:]
    with monkeypatch.context() as later:
        later.setattr(Indexer, "of_file", pytest.fail)
        assert ids(generator, "train") == first
        assert ids(generator, "train", start_step=1) == first[10_000:]


def test_a_very_long_record_is_searched_about_once(tmp_path, monkeypatch):
    path, sizes, usual = write(tmp_path / "a", [b"a", bytes(10**6), b"b"]), [], os.preadv
    monkeypatch.setattr(Indexer, "of_file", pytest.fail)
    monkeypatch.setattr(os, "preadv", lambda *args: sizes.append(usual(*args)) or sizes[-1])
    chunks = chunks_of([path], 5000)
    assert [len(records_in(chunks, range(n, chunks.count, 3))) for n in range(3)] == [2, 0, 1]
    assert sum(sizes) < 2.5 * 10**6


def test_a_stored_index_that_is_damaged_is_made_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    generator = reading(write(tmp_path / "a", rows(900)), num_epochs=1, shuffle_buffer_size=99)
    wanted = ids(generator, "train", start_step=3)
    (path,) = tmp_path.glob("cache/input-gen/index/*")
    sound = path.read_bytes()
    for damaged in (b"", sound[:-99], sound[:999] + b"\xff" * 8 + sound[1007:]):
        path.write_bytes(damaged)
        assert ids(generator, "train", start_step=3) == wanted


@pytest.mark.parametrize("byte", [0, 9, 14])
def test_damage_in_the_middle_names_its_record_and_ends_the_file_in_every_mode(tmp_path, byte):
    records = [example(**row) for row in rows(900)]
    path = write(tmp_path / "a", records)
    data = bytearray((tmp_path / "a").read_bytes())
    data[sum(len(record) + 16 for record in records[:600]) + byte] ^= 1
    (tmp_path / "a").write_bytes(data)
    generator = reading(path, num_epochs=1, shuffle_buffer_size=99)
    with pytest.raises(DATA_ERRORS, match="a, record 600: the file is cut off or damaged"):
        ids(generator, "train")
    generator.max_bad_records = 1
    found = ids(generator, "train")
    assert sorted(found) == ids(generator) == list(range(600))
    assert ids(generator, "train", start_step=4) == found[128:]


def test_a_bad_record_is_placed_without_an_index(tmp_path):
    path = write(tmp_path / "a", ({"id": n if n != 777 else 0.5} for n in range(900)))
    with pytest.raises(DATA_ERRORS, match="a, record 777: feature 'id' holds floats"):
        ids(reading(path, num_epochs=1, shuffle_buffer_size=99), "train")


def test_a_part_of_a_tfds_file_and_one_that_is_cut_between_records(tmp_path):
    def split(name):
        options = {"feature_spec": {"id": ig.FeatureSpec((), "int64")}, "shuffle_buffer_size": 4}
        return ig.TFDSInputGenerator(
            Assorted(data_dir=str(tmp_path)), split=name, num_epochs=1, **options
        )

    assert sorted(ids(split("train[3:14]"), "train")) == sorted(ids(split("train[3:14]")))
    path = next(tmp_path.glob("**/*train.tfrecord*"))
    data = path.read_bytes()
    path.write_bytes(data[int.from_bytes(data[:8], "little") + 16 :])
    with pytest.raises(DATA_ERRORS, match="cut off"):
        ids(split("train"), "train")


def test_slow_storage_is_read_by_many_threads(tmp_path, monkeypatch):
    paths = [write(tmp_path / str(n), rows(9)) for n in range(40)]
    usual, barrier, calls = os.preadv, threading.Barrier(6), itertools.count()

    def slow(*args):
        """After a slow first read, six are held up until all are under way."""
        if (call := next(calls)) == 0:
            time.sleep(0.1)
        elif call <= 6:
            barrier.wait(timeout=30)
        return usual(*args)

    monkeypatch.setattr(os, "preadv", slow)
    assert len(records_in(chunks_of(paths, 10**6), range(40))) == 360
