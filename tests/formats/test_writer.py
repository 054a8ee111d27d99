import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from tests import strategies
from tests.helpers import ID_SPEC, assert_same, batches, few, ids, write


def numbered(count):
    return ({"id": n} for n in range(count))


@pytest.mark.slow
@pytest.mark.by_version
@few
@given(strategies.structures, st.integers(0, 99))
def test_any_structure_survives_records_a_generator_and_a_cache(tmp_path, specs, seed):
    random = np.random.default_rng(seed)
    flat = tf.nest.flatten(specs)
    rows = [[strategies.value_for(spec, random) for spec in flat] for _ in range(3)]
    examples = [tf.nest.pack_sequence_as(specs, row) for row in rows]
    columns = [strategies.padded(list(x), spec) for *x, spec in zip(*rows, flat, strict=True)]
    ig.write_records(examples, tmp_path / "a", specs=specs, examples_per_file=2, overwrite=True)
    files = ig.FilePatternInputGenerator(f"{tmp_path}/a*", cache=seed % 2 == 1)
    python = ig.GeneratorInputGenerator(lambda: iter(examples), feature_spec=specs)
    (batch,) = batches(
        ig.MixtureInputGenerator({"a": files, "b": python}) if seed % 3 == 0 else files
    )
    for found, wanted in zip(tf.nest.flatten(batch), columns, strict=True):
        wanted = np.concatenate([wanted, wanted]) if seed % 3 == 0 else wanted
        assert found.dtype == wanted.dtype and found.tolist() == wanted.tolist()


def test_shards_have_exactly_the_asked_size_and_are_standard(tmp_path):
    paths = ig.write_records(numbered(7), tmp_path / "a", examples_per_file=3, compression="gzip")
    assert paths == [f"{tmp_path}/a-0000{n}-of-00003" for n in range(3)]
    files = [tf.data.TFRecordDataset(path, "GZIP").as_numpy_iterator() for path in paths]
    found = [
        [tf.train.Example.FromString(x).features.feature["id"].int64_list.value[0] for x in f]
        for f in files
    ]
    assert found == [[0, 1, 2], [3, 4, 5], [6]]


def test_arrays_need_no_specs_to_write_or_to_read(tmp_path):
    features = {
        "x": np.random.default_rng(0).random((4, 2, 3)),
        "deep": {"text": ["a", "b\0", "", "é"]},
    }
    ig.write_records((features, np.arange(4, dtype=np.uint8)), tmp_path / "a")
    generator = ig.FilePatternInputGenerator(f"{tmp_path}/a*", label_keys=["label"])
    ((found, labels),) = batches(generator)
    assert_same(found["x"], features["x"])
    assert found["deep"]["text"].tolist() == [b"a", b"b\0", b"", "é".encode()]
    assert labels["label"].dtype == np.uint8 and generator.num_examples("eval") == 4
    assert set(batches(generator, "predict")[0]) == {"x", "deep"}
    with pytest.raises(ig.SpecError, match="stored as raw float64"):
        batches(
            ig.FilePatternInputGenerator(
                tmp_path, feature_spec={"x": ig.FeatureSpec((2, 3), "int64")}
            )
        )


def test_an_interrupted_write_changes_nothing(tmp_path):
    def interrupted():
        yield from numbered(5)
        raise KeyboardInterrupt

    ig.write_records(numbered(3), tmp_path / "a")
    before = sorted(tmp_path.iterdir())
    with pytest.raises(KeyboardInterrupt):
        ig.write_records(interrupted(), tmp_path / "a", examples_per_file=2, overwrite=True)
    assert sorted(tmp_path.iterdir()) == before
    assert ids(ig.FilePatternInputGenerator(tmp_path)) == [0, 1, 2]


def test_existing_data_is_replaced_only_on_request_and_wholly(tmp_path):
    ig.write_records(numbered(6), tmp_path / "a", examples_per_file=2)
    ig.write_records(numbered(1), tmp_path / "a-other")
    with pytest.raises(FileExistsError, match="overwrite"):
        ig.write_records(numbered(2), tmp_path / "a")
    ig.write_records(numbered(2), tmp_path / "a", overwrite=True)
    assert ids(ig.FilePatternInputGenerator(tmp_path)) == [0, 1, 0]


@pytest.mark.parametrize("change", ["shorter", "other values", "gone"])
def test_a_stale_manifest_is_noticed(tmp_path, change):
    paths = ig.write_records(numbered(4), tmp_path / "a", examples_per_file=2)
    write(paths[1], [{"id": 9}] * (1 if change == "shorter" else 2))
    if change == "gone":
        tf.io.gfile.remove(paths[1])
    with pytest.raises(ig.DataError, match="stale: .*a-00001-of-00002"):
        ig.FilePatternInputGenerator(tmp_path).create_dataset("eval")


@pytest.mark.parametrize(
    ("second", "specs", "message"),
    [
        ({"id": 0.5}, ID_SPEC, "holds 0.5"),
        ({}, ID_SPEC, "is missing"),
        ({"id": 1, "new": 2}, None, "'new'"),
    ],
)
def test_a_bad_example_is_named_and_nothing_is_left(tmp_path, second, specs, message):
    with pytest.raises(ig.DataError, match=f"example 1: feature .*{message}"):
        ig.write_records([{"id": 0}, second], tmp_path / "a", specs=specs)
    assert not list(tmp_path.iterdir())


def test_without_specs_or_manifest_the_error_points_to_inspect(tmp_path):
    with pytest.raises(ig.SpecError, match="input-gen inspect"):
        ig.FilePatternInputGenerator(write(tmp_path / "a", numbered(1))).create_dataset_input_fn(
            "train"
        )


def test_the_manifest_keeps_values_from_taking_another_meaning(tmp_path):
    ig.write_records({"x": np.zeros((2, 3, 4, 4))}, tmp_path / "a", class_names={"y": ["cat"]})
    ig.write_records({"x": np.zeros((2, 4, 4, 3))}, tmp_path / "b")
    ig.write_records({"x": np.zeros((2, 3, 4, 4))}, tmp_path / "c", class_names={"y": ["dog"]})
    specs = {"x": ig.FeatureSpec((4, 4, 3), "float64")}
    with pytest.raises(ig.SpecError, match="transpose"):
        batches(ig.FilePatternInputGenerator(tmp_path / "a-*", feature_spec=specs))
    for pattern, key in [("[ab]-*", "x"), ("[ac]-*", "y")]:
        with pytest.raises(ig.DataError, match=f"give '{key}' different"):
            batches(ig.FilePatternInputGenerator(tmp_path / pattern))


def test_only_as_many_files_as_bad_records_may_be_gone(tmp_path):
    for path in ig.write_records(numbered(3), tmp_path / "a", examples_per_file=1)[1:]:
        tf.io.gfile.remove(path)
    assert ids(ig.FilePatternInputGenerator(tmp_path, max_bad_records=2)) == [0]
    with pytest.raises(ig.DataError, match="is gone"):
        ids(ig.FilePatternInputGenerator(tmp_path, max_bad_records=1))


def test_a_list_of_vectors_of_different_lengths_is_written(tmp_path):
    ig.write_records({"x": [np.arange(1), np.arange(3)]}, tmp_path / "r")
    (batch,) = ig.FilePatternInputGenerator(tmp_path).batches("eval")
    assert batch["x"].tolist() == [[0, 0, 0], [0, 1, 2]]
