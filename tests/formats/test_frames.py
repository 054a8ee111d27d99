import itertools

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import input_gen as ig
from input_gen.formats.records.tfrecord.frames import intact_bounds
from tests.helpers import (
    DATA_ERRORS,
    ID_SPEC,
    example,
    ids,
    portable,
    reading,
    write,
    write_ids,
)


def records_in(path):
    data = np.fromfile(path, np.uint8)
    return [data[a + 12 : b - 4].tobytes() for a, b in itertools.pairwise(intact_bounds(data))]


@hypothesis.settings(max_examples=200)
@hypothesis.given(st.lists(st.binary(max_size=40) | st.binary(min_size=3, max_size=3), max_size=12))
def test_a_buffer_gives_what_was_written(tmp_path_factory, records):
    assert records_in(write(tmp_path_factory.getbasetemp() / "frames", records)) == records


@pytest.mark.parametrize("records", [[b"abc", b"def", bytes(3)], [b"a", b"", bytes(20), b"xyz"]])
def test_every_flipped_bit_and_every_cut_ends_the_file_at_its_record(tmp_path, records):
    path = tmp_path / "a"
    write(path, records)
    sound, ends = path.read_bytes(), np.cumsum([len(record) + 16 for record in records])
    for place in range(len(sound)):
        flipped = (bytes([sound[place] ^ 1 << bit]) + sound[place + 1 :] for bit in range(8))
        for rest in (b"", *flipped):
            path.write_bytes(sound[:place] + rest)
            assert records_in(path) == records[: (ends <= place).sum()], place


def test_the_same_fault_in_two_records_does_not_cancel_out(tmp_path):
    path = tmp_path / "a"
    write(path, [b"abcd"] * 3)
    path.write_bytes(path.read_bytes().replace(b"abcd", b"abce", 2))
    assert records_in(path) == []


def test_python_and_tensorflow_read_the_same_shares(tmp_path):
    pattern = write_ids(tmp_path, [300, 0, 97, 1, 160])
    python, tensorflow = (ids(each(pattern), shard=ig.Shard(1, 3)) for each in (reading, portable))
    assert python == tensorflow and len(python) == 558 // 3


def test_a_record_far_larger_than_the_first_ones_is_read(tmp_path):
    records = [example(id=n, filler=bytes(10**7 if n == 30 else 1)) for n in range(40)]
    generator = ig.FilePatternInputGenerator(write(tmp_path / "a", records), feature_spec=ID_SPEC)
    generator.num_epochs = 1
    assert ids(generator) == sorted(ids(generator, "train")) == list(range(40))


@pytest.mark.parametrize("count", [5, 12])
def test_a_file_that_is_rewritten_while_in_use_is_an_error(tmp_path, count):
    generator = ig.FilePatternInputGenerator(write_ids(tmp_path, [9]), feature_spec=ID_SPEC)
    dataset = generator.create_dataset("eval")
    write_ids(tmp_path, [count])
    with pytest.raises(DATA_ERRORS, match="part-000 has changed"):
        list(dataset)


@hypothesis.settings(max_examples=20)
@hypothesis.given(st.integers(0, 99), st.booleans())
def test_a_long_buffer_gives_its_records_though_they_hold_records(tmp_path_factory, seed, nests):
    path, random = tmp_path_factory.getbasetemp() / "frames", np.random.default_rng(seed)
    write(path, [b"inner"] * 3)
    filler = path.read_bytes() if nests else bytes(63)
    records = [filler + bytes(size) for size in random.integers(0, 40, 5000)]
    assert records_in(write(path, records)) == records
