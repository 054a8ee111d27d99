"""Reading plain files from the middle, by their index."""

import itertools
import threading
import time
from unittest import mock

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import input_gen as ig
from input_gen.engine.rows import RECORD
from input_gen.formats.files import kernels
from input_gen.formats.files.source import ByteRanges
from input_gen.formats.records import source as record_sources
from input_gen.formats.records.source import RecordSource
from input_gen.io import user_cache
from tests.helpers import DATA_ERRORS, example, ids, reading, write
from tests.tfds_builders import Assorted


@pytest.fixture(autouse=True)
def _the_index_of_small_files_is_stored_too(monkeypatch):
    monkeypatch.setattr(user_cache, "BYTES_WORTH_SAVING", 0)


def ranges_of(paths, size):
    whole = {"x": ig.FeatureSpec((), "string", data_format="record")}
    return ByteRanges(reading(paths, feature_spec=whole).make_source("eval"), size)


def records_in(ranges, units):
    return list(map(bytes, ranges.rows_of(np.sort(units))[RECORD].to_pylist()))


@pytest.mark.slow
@hypothesis.settings(max_examples=100)
@hypothesis.given(
    files=st.lists(
        st.lists(st.sampled_from([0, 1, 30, 30, 200, 5000]), min_size=1, max_size=20),
        min_size=1,
        max_size=3,
    ),
    size=st.integers(16, 900),
    hops=st.booleans(),
    random=st.randoms(),
)
def test_a_range_holds_the_records_that_begin_in_it(tmp_path_factory, files, size, hops, random):
    folder, paths, wanted = tmp_path_factory.mktemp("chunks"), [], []
    for lengths in files:
        records = [bytes([n % 3]) * length for n, length in enumerate(lengths)]
        paths.append(write(folder / str(len(paths)), records))
        starts = np.cumsum([0, *(length + 16 for length in lengths)])
        for low in range(0, starts[-1], size):
            pairs = zip(records, starts, strict=False)
            wanted.append([record for record, at in pairs if low <= at < low + size])
    with mock.patch.object(record_sources, "_WORTH_HOPPING_BYTES", 0 if hops else 2**30):
        ranges, wanted = ranges_of(paths, size), list(filter(None, wanted))
    order = random.sample(range(len(wanted)), len(wanted))
    for some in filter(len, np.array_split(order, 3)):
        assert records_in(ranges, some) == [x for unit in sorted(some) for x in wanted[unit]]
    assert ranges.index.counts.tolist() == list(map(len, wanted))


def holding_records(folder, count):
    """A record that holds a whole TFRecord file."""
    write(folder / "inner", ({"id": -1} for _ in range(count)))
    return {"id": 50, "file": (folder / "inner").read_bytes()}


@pytest.mark.parametrize(("first", "inner"), [(0, 99), (50, 2), (8900, 5000)])
def test_records_within_records_are_not_taken_for_records(tmp_path, first, inner):
    holder = holding_records(tmp_path, inner)
    rows = ({**holder, "id": n} if n % 50 == 0 and n >= first else {"id": n} for n in range(9000))
    generator = reading(write(tmp_path / "a", rows), num_epochs=1, shuffle_buffer_size=3000)
    found = ids(generator, "train")
    assert sorted(found) == list(range(9000))
    assert ids(generator, "train", start_step=1) == found[32:]


def rows(count):
    return ({"id": n, "filler": bytes(n % 90)} for n in range(count))


def test_the_index_is_made_once_and_stored_order_needs_none(tmp_path, monkeypatch):
    generator = reading(write(tmp_path / "a", rows(900)), shuffle_buffer_size=99, num_epochs=1)
    with monkeypatch.context() as fresh:
        fresh.setattr(RecordSource, "row_offsets", pytest.fail)
        assert ids(generator) == list(range(900))
    first = ids(generator, "train")
    monkeypatch.setattr(RecordSource, "row_offsets", pytest.fail)
    assert ids(generator, "train", start_step=1) == first[32:]


def test_damage_that_the_index_has_hopped_over_names_its_record(tmp_path):
    records = [example(id=n, filler=bytes(40_000)) for n in range(20)]
    path = write(tmp_path / "a", records)
    with open(path, "r+b") as file:
        file.seek(sum(len(record) + 16 for record in records[:18]) + 999)
        file.write(b"?")
    with pytest.raises(DATA_ERRORS, match="a, record 18: the file is cut off or damaged"):
        ids(reading(path, num_epochs=1), "train")


def test_a_stored_index_that_is_damaged_is_made_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    generator = reading(write(tmp_path / "a", rows(900)), num_epochs=1, shuffle_buffer_size=99)
    wanted = ids(generator, "train", start_step=3)
    (path,) = tmp_path.glob("cache/input-gen/ranges/*")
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


def test_a_bad_record_in_a_range_is_placed(tmp_path):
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
    paths = [write(tmp_path / str(n), rows(9)) for n in range(120)]
    usual, barrier, calls = kernels.read_ranges, threading.Barrier(6), itertools.count()

    def slow(*args):
        """After a slow first read, six are held up until all are under way."""
        if (call := next(calls)) == 0:
            time.sleep(0.1)
        elif call <= 6:
            barrier.wait(timeout=30)
        return usual(*args)

    monkeypatch.setattr(kernels, "read_ranges", slow)
    assert len(records_in(ranges_of(paths, 10**6), range(120))) == 1080 and next(calls) > 6
