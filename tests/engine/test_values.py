"""The engine gives the values that the graph's own parser and collation give."""

import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import input_gen as ig
from tests.engine.cases import any_specs, as_plain, numpy_batches, rows_for, write_table
from tests.formats import fuzz
from tests.helpers import ROOT, WithoutPython, example, reading, run, write

seeds = st.integers(0, 2**32)
more = settings(max_examples=2 * settings().max_examples)


def options_for(rng):
    remainder = rng.choice(["keep", "drop", "pad"])
    return {"batch_size": rng.choice([1, 4, 50]), "remainder": remainder, "num_epochs": 2}


@pytest.mark.slow
@pytest.mark.by_version
@more
@given(seeds)
def test_records_give_the_same_through_both_parsers_and_both_adapters(tmp_path_factory, seed):
    rng, prefix = random.Random(seed), tmp_path_factory.mktemp("records") / "a"
    specs = any_specs(rng)
    paths = ig.write_records(rows_for(specs, rng, 19), prefix, specs=specs, examples_per_file=10)
    options = {"feature_spec": specs, **options_for(rng)}
    generator, shard = reading(paths, **options), ig.Shard(*rng.choice([(0, 1), (1, 2), (2, 3)]))
    wanted = as_plain(list(WithoutPython(paths, **options).create_dataset("eval", shard=shard)))
    assert numpy_batches(generator, shard=shard) == wanted, specs
    assert as_plain(list(generator.create_dataset("eval", shard=shard))) == wanted, specs


@pytest.mark.slow
@more
@given(seeds)
def test_a_table_gives_the_same_through_both_adapters_and_as_a_block(tmp_path_factory, seed):
    rng, path = random.Random(seed), tmp_path_factory.mktemp("table") / "a.parquet"
    specs = any_specs(rng, for_a_table=True)
    write_table(path, specs, rows_for(specs, rng, 19))
    options, mode = {"feature_spec": specs, **options_for(rng)}, rng.choice(["train", "eval"])
    generator = ig.TableInputGenerator(path, **options)
    wanted = as_plain(list(generator.create_dataset(mode)))
    assert numpy_batches(generator, mode) == wanted, specs
    cached = ig.TableInputGenerator(path, cache=True, **options)  # It takes the graph's blocks.
    assert as_plain(list(cached.create_dataset("eval"))) == numpy_batches(generator), specs


def test_lists_are_padded_cut_or_ragged_as_their_specs_say(tmp_path):
    path = write(tmp_path / "a", [{"x": [1, 2, 3]}, {"y": 1}, {"x": [4]}])
    lists = ig.FeatureSpec((None,), "int32", name="x", default=())
    specs = {
        "padded": lists.replace(pad_value=-1, keep_shape=True, keep_null=True),
        "first": lists.replace(max_shape=(2,), truncate=True),
        "last": lists.replace(max_shape=(2,), truncate="start", layout="ragged"),
        "sparse": lists.replace(layout="sparse"),
    }
    (batch,) = reading(path, feature_spec=specs).batches("eval")
    assert batch["padded"].tolist() == [[1, 2, 3], [-1, -1, -1], [4, -1, -1]]
    assert batch["padded_shape"].tolist() == [[3], [0], [1]]
    assert batch["padded_is_null"].tolist() == [False, True, False]
    assert batch["first"].tolist() == [[1, 2], [0, 0], [4, 0]]
    assert [x.tolist() for x in batch["last"]] == [[2, 3, 4], [0, 2, 2, 3]]
    assert [x.tolist() for x in batch["sparse"]] == [[1, 2, 3, 4], [0, 3, 3, 4]]


def test_one_key_may_be_read_as_a_scalar_and_as_a_list(tmp_path):
    path = write(tmp_path / "a", [{"x": b"a", "y": b"b"}, {"z": 1}])
    specs = {
        "x": ig.FeatureSpec((), "string", default="no x"),
        "y": ig.FeatureSpec((), "string", default="no y"),
        "xs": ig.FeatureSpec((None,), "string", name="x", layout="ragged"),
        "ys": ig.FeatureSpec((None,), "string", name="y", layout="ragged"),
    }
    (batch,) = reading(path, feature_spec=specs).batches("eval")
    assert [batch[key].tolist() for key in "xy"] == [[b"a", b"no x"], [b"b", b"no y"]]
    assert [x.tolist() for x in batch["ys"]] == [[b"b"], [0, 1, 1]]


@settings(max_examples=10 * settings().max_examples)
@given(seeds)
def test_the_parser_gives_protobufs_values_or_an_error(seed):
    outcomes = fuzz.one_round(seed)
    assert outcomes["read"] >= 10 and outcomes["refused by both"]


@pytest.mark.slow
def test_no_kernel_leaves_its_arrays():
    """The same properties, and those of the other kernels, with Numba's bounds checks on."""
    chosen = "protobufs_values or padded_cut or test_kernels or every_flipped_bit"
    files = [
        "tests/engine/test_values.py",
        "tests/engine/test_kernels.py",
        "tests/formats/test_frames.py",
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *files]
    assert " passed" in run(*command, cwd=ROOT, NUMBA_BOUNDSCHECK="1").stdout


DAMAGED = {
    "an unread feature's varint has no end": (b"\n\x01\x05", b"\n\x01\x85"),
    "an unread key is no UTF-8": (b"other", b"othe\xff"),
    "a length claims too much": (b"\x1a\x03\n\x01\x05", b"\x1a\x7f\n\x01\x05"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_record_that_protobuf_refuses_is_refused_with_its_place(tmp_path, damage):
    records = [example(id=n, other=5) for n in (1, 2, 3, 4, 6, 7)]
    records[4] = records[4].replace(*DAMAGED[damage])
    path = write(tmp_path / "a", records)
    with pytest.raises(ig.DataError, match=r"a, record 4: this is not a tf\.Example"):
        list(reading(path).batches("eval"))
    (batch,) = reading(path, max_bad_records=1).batches("eval")
    assert batch["id"].tolist() == [1, 2, 3, 4, 7]


def test_too_much_padding_is_refused_with_its_place(tmp_path):
    path = write(tmp_path / "a", [{"x": [1] * (300_000 if n == 700 else 1)} for n in range(1000)])
    generator = reading(path, feature_spec={"x": ig.FeatureSpec((None,), "int64")}, batch_size=1000)
    with pytest.raises(ig.DataError, match=r"record 700: feature 'x' has shape \(300000,\)\. Pad"):
        next(generator.batches("eval"))
