import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import input_gen as ig
from input_gen.formats.example.cutter import IS_CUT, Cutter
from input_gen.generator import open_input
from input_gen.sources.source import ReadOptions
from tests import strategies
from tests.helpers import DATA_ERRORS, assert_same, batches, example, feature, write

Spec = ig.FeatureSpec
NUMBERS = [name for name in strategies.DTYPES.split() if name != "string"]
SPECS = {
    "image": Spec((2, 2), "uint8", data_format="raw", keep_shape=True),
    "weight": Spec((), "float32"),
    "id": Spec((), "int32"),
}


def cut(records, **specs):
    matrix = np.array([np.frombuffer(record, np.uint8) for record in records])
    columns = Cutter({key: spec.replace(name=key) for key, spec in specs.items()}).cut(matrix)
    return columns and {key: columns[key] for key in specs}


def in_order(**features):
    """A record whose features lie in the given order, which protobuf's own writer does not keep."""
    body = b"".join(example(**{key: value})[2:] for key, value in features.items())
    return bytes([0x0A, len(body)]) + body


@hypothesis.settings(max_examples=100)
@hypothesis.given(
    dtype=st.sampled_from(NUMBERS),
    shape=st.lists(st.integers(1, 9), max_size=2),
    seed=st.integers(0, 99),
)
def test_raw_values_of_any_type_come_back(dtype, shape, seed):
    spec, random = Spec(shape, dtype, data_format="raw"), np.random.default_rng(seed)
    values = np.array([strategies.value_for(spec, random) for _ in range(3)])
    found = cut([example(x=value.tobytes()) for value in values], x=spec)["x"]
    assert found.dtype == values.dtype and found.shape == values.shape
    assert found.tobytes() == values.tobytes()


@hypothesis.settings(max_examples=200)
@hypothesis.given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=30))
def test_integers_of_any_length_come_back(first):
    rows = [first, [number ^ 1 for number in first]]
    found = cut([example(x=row) for row in rows], x=Spec((len(first),), "int64"))
    assert found["x"].tolist() == rows


def test_whatever_byte_differs_the_values_are_protobufs_or_there_are_none():
    specs = {"a": Spec((3,), "int64"), "b": Spec((), "float32"), "c": Spec((2,), "uint8")}
    specs["c"] = specs["c"].replace(data_format="raw")
    sound = example(a=[1, 300, -1], b=0.5, c=b"xy", unread=[b"p", b"q"], unread_too=b"r")
    accepted = 0
    for place in range(len(sound)):
        for bit in range(8):
            odd = sound[:place] + bytes([sound[place] ^ 1 << bit]) + sound[place + 1 :]
            for records in ([sound, odd], [odd, odd]):
                if found := cut(records, **specs):
                    stored = tf.train.Example.FromString(odd).features.feature
                    assert found["a"][1].tolist() == stored["a"].int64_list.value
                    assert found["b"][1] == np.float32(*stored["b"].float_list.value)
                    assert [found["c"][1].tobytes()] == stored["c"].bytes_list.value
                    accepted += 1
    assert accepted > 2 * (4 + 2) * 8


@pytest.mark.parametrize(
    ("value", "spec"),
    [
        (1, Spec((), "float32")),
        (1.5, Spec((), "int64")),
        ([1, 2], Spec((), "int64")),
        (300, Spec((), "uint8")),
        (-1, Spec((), "uint64")),
        (1e30, Spec((), "float16")),
        (b"\x02", Spec((), "bool", data_format="raw")),
        (b"abc", Spec((), "int16", data_format="raw")),
        ([b"a", b"b"], Spec((2,), "uint8", data_format="raw")),
    ],
)
def test_what_does_not_match_is_left_to_the_parser(value, spec):
    assert cut([example(x=value)], x=spec) is None
    assert cut([example(y=value)], x=spec) is None


def test_a_feature_with_an_unknown_field_is_left_to_the_parser():
    stored = feature([1.0, 2.0]).SerializeToString() + b"\x20\x07"
    record = example(x=tf.train.Feature.FromString(stored))
    assert stored in record and cut([record], x=Spec((2,), "float32")) is None


def rows_with_an_odd_one(count, odd):
    rows = [{"image": bytes([n % 256] * 4), "weight": n / 2, "id": n % 100} for n in range(count)]
    return [odd(row) if n == count - 9 else in_order(**row) for n, row in enumerate(rows)]


def test_a_block_with_an_odd_record_is_parsed_beside_those_that_are_cut(tmp_path):
    count = 9000  # More than one read.
    records = rows_with_an_odd_one(count, lambda row: in_order(**dict(reversed(row.items()))))
    path = write(tmp_path / "a", records)
    generator = ig.FilePatternInputGenerator(path, feature_spec=SPECS, batch_size=count)
    blocks = list(open_input(generator, "eval").source.scan(ReadOptions()))
    assert set(np.concatenate([block[IS_CUT] for block in blocks])) == {True, False}
    numbers = np.arange(count)
    wanted = {
        "image": np.tile((numbers % 256)[:, None, None], (1, 2, 2)),
        "image_shape": np.full((count, 2), 2),
        "weight": numbers / 2,
        "id": numbers % 100,
    }
    wanted |= {key: wanted[key].astype(spec.dtype.as_numpy_dtype) for key, spec in SPECS.items()}
    assert_same(batches(generator), [wanted])


@pytest.mark.slow
def test_a_fault_among_records_that_are_cut_names_its_record(tmp_path):
    records = rows_with_an_odd_one(9000, lambda row: in_order(**row).replace(b"weight", b"weighs"))
    generator = ig.FilePatternInputGenerator(write(tmp_path / "a", records), feature_spec=SPECS)
    with pytest.raises(DATA_ERRORS, match="a, record 8991: feature 'weight' is missing"):
        batches(generator, "train", 300)
    generator.max_bad_records = 1
    assert sum(len(batch["id"]) for batch in batches(generator)) == 8999
