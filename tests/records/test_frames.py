import itertools
import struct

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import input_gen as ig
from input_gen.records import splitter
from input_gen.records.files import describe_file
from input_gen.records.frames import read_frames
from tests.helpers import DATA_ERRORS, ID_SPEC, example, ids, write, write_ids


def records_in(path, size, most):
    file, offset, found = describe_file(str(path)), 0, []
    while True:
        data, bounds = read_frames(file, offset, size, most)
        assert len(bounds) <= most + 1
        if not len(data):
            return found
        found += [data[a + 12 : b - 4].tobytes() for a, b in itertools.pairwise(bounds)]
        offset += len(data)


@hypothesis.settings(max_examples=200)
@hypothesis.given(
    records=st.lists(st.binary(max_size=40) | st.binary(min_size=3, max_size=3), max_size=12),
    size=st.integers(0, 300),
    most=st.integers(1, 15),
)
def test_reads_of_any_size_give_what_was_written(tmp_path_factory, records, size, most):
    path = write(tmp_path_factory.getbasetemp() / "frames", records)
    assert records_in(path, size, most) == records


@pytest.mark.parametrize("records", [[b"abc", b"def", bytes(3)], [b"a", b"", bytes(20), b"xyz"]])
def test_every_flipped_bit_and_every_cut_ends_the_file_at_its_record(tmp_path, records):
    path = tmp_path / "a"
    write(path, records)
    sound, ends = path.read_bytes(), np.cumsum([len(record) + 16 for record in records])
    for place in range(len(sound)):
        flipped = (bytes([sound[place] ^ 1 << bit]) + sound[place + 1 :] for bit in range(8))
        for rest in (b"", *flipped):
            path.write_bytes(sound[:place] + rest)
            assert records_in(path, 999, 99) == records[: (ends <= place).sum()], place


def test_the_same_fault_in_two_records_does_not_cancel_out(tmp_path):
    path = tmp_path / "a"
    write(path, [b"abcd"] * 3)
    path.write_bytes(path.read_bytes().replace(b"abcd", b"abce", 2))
    assert records_in(path, 999, 99) == []


@pytest.mark.parametrize("is_damaged", [False, True])
def test_python_and_tensorflow_read_in_the_same_order(tmp_path, monkeypatch, is_damaged):
    """A path with a scheme is left to TensorFlow, as on a TPU or a data service."""
    monkeypatch.setattr(splitter, "_RECORDS_IN_A_READ", 70)
    pattern = write_ids(tmp_path, [300, 0, 97, 1, 160])
    if is_damaged:
        (tmp_path / "part-000").write_bytes((tmp_path / "part-000").read_bytes()[:-999])
    options = {"max_bad_records": int(is_damaged), "shuffle_buffer_size": 100, "num_epochs": 2}
    python, tensorflow = (
        ids(ig.FilePatternInputGenerator(each, feature_spec=ID_SPEC, **options), "train")
        for each in (pattern, f"file://{pattern}")
    )
    assert python == tensorflow
    assert (len(python) < 2 * 558) == is_damaged


def test_a_record_far_larger_than_the_first_ones_is_read(tmp_path):
    records = [example(id=n, filler=bytes(10**7 if n == 30 else 1)) for n in range(40)]
    generator = ig.FilePatternInputGenerator(write(tmp_path / "a", records), feature_spec=ID_SPEC)
    assert ids(generator) == list(range(40))


@pytest.mark.parametrize("count", [5, 12])
def test_a_file_that_is_rewritten_while_in_use_is_an_error(tmp_path, count):
    generator = ig.FilePatternInputGenerator(write_ids(tmp_path, [9]), feature_spec=ID_SPEC)
    dataset = generator.create_dataset("eval")
    write_ids(tmp_path, [count])
    with pytest.raises(DATA_ERRORS, match="part-000 has changed"):
        list(dataset)


def test_a_damaged_length_is_not_allocated(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(struct.pack("<Q", 10**6) + bytes(2 * 10**6))
    data, _ = read_frames(describe_file(str(path)), 0, 100, 9)
    assert len(data) == 0 and len(data.base) == 100
