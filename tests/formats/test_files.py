import gzip
import pathlib
import random

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen.formats.records.tfrecord import counts
from input_gen.io import user_cache
from tests.helpers import DATA_ERRORS, example, id_files, ids, portable, reading, write, write_ids


@pytest.mark.slow
def test_every_way_to_name_files(tmp_path):
    paths = [write(tmp_path / f"a-{n:05d}-of-00003", [{"id": n}]) for n in range(3)]
    for name in ("README.md", "a.json", "_SUCCESS", ".hidden"):
        (tmp_path / name).write_text("not records")
    for patterns in (
        f"{tmp_path}/*",
        tmp_path,
        " , ".join(paths),
        [pathlib.Path(paths[0]), f"{tmp_path}/a*"],
        f"{tmp_path}/a@3",
        f"tfrecord:{tmp_path}/a-*",
        f"file://{tmp_path}/a-*",
    ):
        assert ids(reading(patterns)) == [0, 1, 2], patterns
    pathlib.Path(paths[1]).unlink()
    with pytest.raises(ig.DataError, match="a-00001-of-00003"):
        ids(reading(f"{tmp_path}/a@3"))


def test_another_filesystem():
    ig.write_records(
        {"id": np.arange(5)}, "ram://records/a", examples_per_file=2, compression="GZIP"
    )
    assert ids(ig.FilePatternInputGenerator("ram://records/a-*")) == list(range(5))


def test_numbers_in_names_sort_as_numbers(tmp_path):
    for number in (10, 2, 1):
        write(tmp_path / f"part{number}", [{"id": number}])
    assert ids(reading(tmp_path)) == [1, 2, 10]


def test_file_fraction_takes_the_first_files(tmp_path):
    assert ids(id_files(tmp_path, [1] * 10, file_fraction=0.3)) == [0, 1, 2]
    assert ids(id_files(tmp_path, [1] * 10, file_fraction=0.01)) == [0]


def test_patterns_that_find_nothing(tmp_path):
    good = write_ids(tmp_path, [2, 0, 1], name="good")
    write(tmp_path / "void-0", [])
    write(tmp_path / "zipped-0", [], "GZIP")
    assert ids(reading(f"{good},{tmp_path}/zipped-*")) == [0, 1, 2]
    for patterns, message in [
        (f"{good},{tmp_path}/typo-*", "typo-"),
        ("", "is empty"),
        (f"{tmp_path}/void-*", r"void-\*' is empty"),
        (f"{tmp_path}/zipped-*", "no records in .*zipped-0"),
    ]:
        with pytest.raises(ig.DataError, match=message):
            reading(patterns).create_dataset_input_fn("train")


def test_compression_is_found_in_the_bytes(tmp_path):
    for index, compression in enumerate(["", "GZIP", "ZLIB"]):
        write(tmp_path / f"{index}.tfrecord", [{"id": 1}, {"id": 2}], compression)
    (tmp_path / "3.tfrecord").write_bytes(gzip.compress((tmp_path / "0.tfrecord").read_bytes()) * 2)
    assert ids(reading(f"{tmp_path}/*.tfrecord")) == [1, 2] * 5


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78, 0x0178])
def test_a_plain_file_may_start_like_a_compressed_one(tmp_path, length):
    records = (example(id=7, filler=bytes(length - n)) for n in range(60))
    record = next(each for each in records if len(each) == length)
    assert ids(reading(write(tmp_path / "a", [record]))) == [7]


def test_a_file_that_is_cut_off(tmp_path, caplog):
    pattern = write_ids(tmp_path, [30, 30, 30])
    middle = tmp_path / "part-001"
    middle.write_bytes(middle.read_bytes()[: middle.stat().st_size * 20 // 30 + 20])
    with pytest.raises(DATA_ERRORS, match="part-001, record 20: the file is cut off"):
        ids(reading(pattern))
    assert ids(reading(pattern, max_bad_records=1)) == [*range(50), *range(60, 90)]
    assert "part-001, record 20" in caplog.text


@pytest.mark.parametrize("is_portable", [False, True])
def test_a_file_that_vanishes_is_an_error_and_no_hang(tmp_path, is_portable):
    pattern = write_ids(tmp_path, [3, 3])
    generator = portable(pattern) if is_portable else reading(pattern, max_bad_records=5)
    dataset = generator.create_dataset("eval")
    (tmp_path / "part-001").unlink()
    with pytest.raises(tf.errors.OpError, match="part-001.*No such file"):
        list(dataset)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strict", "compression"), [(reading, ""), (portable, ""), (reading, "GZIP"), (reading, "ZLIB")]
)
def test_damage_at_a_thousand_places_never_gives_a_wrong_value(
    tmp_path, caplog, strict, compression
):
    """Each file has one fault. Each must give a true beginning, and a report if that is not all."""
    rng, size = random.Random(0), 40
    for number in range(334):
        path = tmp_path / f"{number:03d}"
        write(path, ({"id": number * size + n} for n in range(size)), compression)
        data = bytearray(path.read_bytes())
        place = rng.randrange(1, len(data))
        if number % 2:
            data[place] ^= rng.randrange(1, 256)
        path.write_bytes(data if number % 2 else data[:place])
    found = ids(reading(f"{tmp_path}/*", max_bad_records=1000, batch_size=1000))
    for number in range(334):
        own = [each - number * size for each in found if each // size == number]
        assert own == list(range(len(own)))
        if len(own) < size and f"{number:03d}, record {len(own)}: the file" not in caplog.text:
            # Cut exactly between two records, a plain file is a sound, shorter one.
            whole = sum(len(example(id=number * size + n)) + 16 for n in own)
            assert not compression and (tmp_path / f"{number:03d}").stat().st_size == whole
    for number in range(8):
        if f"{number:03d}, record" in caplog.text:
            with pytest.raises(DATA_ERRORS, match=f"{number:03d}, record"):
                ids(strict(f"{tmp_path}/{number:03d}"))


def test_counts_are_remembered_until_a_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(user_cache, "BYTES_WORTH_SAVING", 0)
    generator = id_files(tmp_path, [3, 4])
    assert generator.num_examples("train") == 7
    with monkeypatch.context() as new_process:
        new_process.setattr(counts, "_remembered", {})
        new_process.setattr(counts, "_count", pytest.fail)
        assert generator.num_examples("train") == 7
    write_ids(tmp_path, [3, 5])
    assert generator.num_examples("train") == 8
