"""`Filter`, `Split` and `Sample`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import (
    DATA_ERRORS,
    ID_SPEC,
    batches,
    gradient,
    id_files,
    ids,
    jpeg,
    reading,
    write,
)

EVEN = ig.Filter(lambda features, _: features["id"] % 2 == 0)


def arrays(*transforms, columns=None, **options):
    return ig.ArrayInputGenerator(
        columns or {"id": np.arange(100)}, transforms=transforms, **options
    )


# Known values of FarmHash's Fingerprint64, as signed numbers.
@pytest.mark.parametrize(
    ("key", "fingerprint"),
    [
        ("1footrue", -1541654101129638711),
        ("2applefalse", 2794438866806483259),
        ("3true", -4880158226897771312),
    ],
)
def test_the_hash_of_a_split_is_pinned(key, fingerprint):
    share, columns = fingerprint % 2**64 / 2**64, {"id": np.arange(2), "key": [key, "other"]}
    assert ids(arrays(ig.Split("key", share - 1e-12, share + 1e-12), columns=columns)) == [0]


def test_the_split_of_numbers_is_pinned():
    assert ids(arrays(ig.Split("id", 0, 0.1))) == [5, 6, 16, 20, 36, 39, 42, 51, 70, 71, 80, 82, 99]


@pytest.mark.slow
def test_a_split_gives_the_same_rows_in_every_format_and_with_every_seed(tmp_path):
    users = np.random.default_rng(0).integers(-(2**62), 2**62, 400)
    rows = [{"id": n, "user": int(user)} for n, user in enumerate(users)]
    write(tmp_path / "records", rows)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    (tmp_path / "rows.csv").write_text(
        "id,user\n" + "".join(f"{n},{x}\n" for n, x in enumerate(users))
    )

    def specs(shape, dtype, **options):
        return {"feature_spec": ID_SPEC | {"user": ig.FeatureSpec(shape, dtype, **options)}}

    split = {"transforms": [ig.Split("user", 0.2, 0.7)]}
    found = [
        ig.ArrayInputGenerator({"id": np.arange(400), "user": users}, **split),
        reading(tmp_path / "records", **specs((), "int64"), **split, seed=5),
        reading(tmp_path / "records", **specs((None,), "int64", layout="ragged"), **split),
        ig.TableInputGenerator(tmp_path / "rows.parquet", feature_spec=ID_SPEC, **split),
        ig.TableInputGenerator(tmp_path / "rows.csv", **specs((1,), "string"), **split),
    ]
    first, *others = (
        [n for x in each.create_dataset("eval") for n in x["id"].numpy()] for each in found
    )
    assert 170 < len(first) < 230 and others == [first] * len(others)


def test_splits_that_meet_divide_the_rows():
    parts = [ids(arrays(ig.Split("id", *ends))) for ends in [(0, 0.3), (0.3, 0.9), (0.9, 1)]]
    assert sorted(n for part in parts for n in part) == list(range(100))


def test_a_key_that_the_specs_lack_is_read_and_not_passed_on():
    columns = {"id": np.arange(100), "user": np.arange(100) // 10}
    (batch,) = batches(
        arrays(ig.Split("user", 0, 0.5), columns=columns, feature_spec=ID_SPEC, batch_size=100)
    )
    assert list(batch) == ["id"] and len(batch["id"]) == 10 * len(set(batch["id"] // 10)) < 100
    bare = arrays(
        ig.Split("user", 0, 0.5),
        columns=columns,
        feature_spec=ID_SPEC["id"].replace(name="id"),
        batch_size=100,
    )
    np.testing.assert_array_equal(batches(bare)[0], batch["id"])


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_sample_is_the_same_rows_in_every_epoch_and_on_every_host(tmp_path, compression):
    for part in range(2):
        rows = (
            {"id": n, "clicked": int(n % 10 == 0)} for n in range(part * 2000, part * 2000 + 2000)
        )
        write(tmp_path / str(part), rows, compression)
    options = {
        "label_spec": ig.FeatureSpec((), "int64", name="clicked"),
        "transforms": [ig.Sample("clicked", {0: 0.25}, weight_key="weight")],
        "batch_size": 500,
    }
    twice = ids(reading(tmp_path, num_epochs=2, **options), "train")
    once = sorted(twice[: len(twice) // 2])
    assert once == sorted(twice[len(once) :]) and set(range(0, 4000, 10)) < set(once)
    assert abs(len(once) - 400 - 900) < 80
    generator = reading(tmp_path, num_epochs=1, **options)
    assert once == sorted(
        n for i in range(2) for n in ids(generator, "train", shard=ig.Shard(i, 2))
    )
    assert once == ids(reading(tmp_path, num_epochs=1, shuffle=False, **options), "train")
    assert once != sorted(ids(reading(tmp_path, num_epochs=1, seed=1, **options), "train"))
    for features, clicked in batches(generator, "train"):
        np.testing.assert_array_equal(
            features["weight"], np.where(clicked, 1, 4).astype("f"), strict=True
        )
    weights = [x["weight"] for x, _ in batches(generator)] + [
        batches(generator, "predict")[0]["weight"]
    ]
    assert np.concatenate(weights).tolist() == [1] * 4500


def test_samples_multiply_a_stored_weight():
    columns = {"id": np.arange(300), "kind": ["a", "b", "c"] * 100, "w": np.full(300, 3.0)}
    samples = [
        ig.Sample("kind", rates, weight_key="w") for rates in ({"a": 0.5}, {"a": 0.5, "b": 0})
    ]
    (batch,) = batches(arrays(*samples, columns=columns, num_epochs=1, batch_size=300), "train")
    assert set(zip(batch["kind"], batch["w"], strict=True)) == {(b"a", 12), (b"c", 3)}
    assert 12 < sum(batch["kind"] == b"a") < 38


@pytest.mark.slow
def test_rows_are_dropped_before_their_images_are_decoded(tmp_path):
    good = jpeg(gradient(8, 8))
    path = write(
        tmp_path / "r", ({"id": n, "image": good if n % 2 == 0 else b"junk"} for n in range(1, 40))
    )
    specs = ID_SPEC | {"image": ig.FeatureSpec((8, 8, 3), "uint8", data_format="jpeg")}
    bright = ig.Filter(lambda features, _: tf.reduce_max(features["image"], [1, 2, 3]) > 9)
    for options in [{}, {"max_bad_records": 1}, {"cache": True}]:
        generator = reading(
            path, feature_spec=specs, transforms=[EVEN, bright], num_epochs=1, **options
        )
        assert ids(generator) == sorted(ids(generator, "train")) == list(range(2, 40, 2))
    with pytest.raises(ig.DataError, match="record 0: feature 'image' starts with b'junk'"):
        ids(reading(path, feature_spec=specs, transforms=[bright]))


@pytest.mark.slow
def test_a_row_that_cannot_be_judged_is_a_bad_record(tmp_path):
    path = write(tmp_path / "r", ({"id": [1, 2] if n == 21 else n} for n in range(50)))
    with pytest.raises(DATA_ERRORS, match="record 21: feature 'id' has 2 values"):
        ids(reading(path, transforms=[EVEN]))
    generator = reading(path, transforms=[EVEN], max_bad_records=1, num_epochs=1, batch_size=5)
    assert ids(generator) == sorted(ids(generator, "train")) == list(range(0, 50, 2))
    assert ids(generator, "train", start_step=2) == ids(generator, "train")[10:]


def test_a_function_gets_the_mode_and_a_transform_has_modes(tmp_path):
    by_mode = ig.Filter(
        lambda x, _, mode: x["id"] < {"train": 3, "eval": 5}[mode], modes=["train", "eval"]
    )
    generator = id_files(tmp_path, [9], transforms=[by_mode], num_epochs=1)
    assert [len(ids(generator, mode)) for mode in ("train", "eval", "predict")] == [3, 5, 9]


def test_a_function_that_fails_on_a_row_names_it(tmp_path):
    generator = id_files(
        tmp_path, [50], transforms=[ig.Filter(lambda x, _: 9 // (x["id"] - 30) < 99)]
    )
    with pytest.raises(
        DATA_ERRORS, match=r"record 30: a transform fails on it\. .*division by zero"
    ):
        ids(generator)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_keeping_nothing_is_an_error(tmp_path, mode):
    nothing = ig.Filter(lambda features, _: features["id"] < 0)
    for transforms in ([nothing], [nothing, EVEN], [EVEN, ig.Map(lambda *pair: pair), nothing]):
        with pytest.raises(ig.DataError, match=r"Filter\(<lambda>\) leaves nothing of the data"):
            id_files(tmp_path, [9, 9], transforms=transforms).create_dataset(mode)
    last = id_files(
        tmp_path, [9, 9], transforms=[ig.Filter(lambda x, _: x["id"] == 17)], num_epochs=1
    )
    assert ids(last, mode) == [17]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (ig.Filter(lambda x, _: x["id"]), "must return a bool for each example"),
        (ig.Filter(lambda x, _: tf.reduce_all(x["id"] > 1)), "many examples at once"),
        (
            ig.Filter(lambda x, _: x["di"] > 1),
            "reads a key that it is not given. It gets 'id', 'x'",
        ),
        (ig.Filter(lambda x, _: tf.random.uniform(tf.shape(x["id"])) < 0.5), "Use Sample"),
        (ig.Filter(lambda x, labels: labels["y"] > 0), "labels are None.*modes="),
        (ig.Filter(lambda x, labels: labels != 3), "None in predict mode, give it modes="),
        (ig.Split("x", 0, 0.5), "needs integers or strings"),
        (ig.Split("ix", 0, 0.5), "Unknown key 'ix'"),
        (ig.Sample("id", {"one": 0.5}, modes="predict"), "lists values that its key"),
    ],
)
def test_mistakes_are_explained(transform, message):
    with pytest.raises(ig.SpecError, match=message):
        arrays(transform, columns={"id": np.arange(9), "x": np.ones(9)}).create_dataset("predict")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ig.Split("id", 0, 90), "such as 0 and 0.9"),
        (lambda: ig.Sample("id", {0: 10}), "a share from 0 to 1"),
        (lambda: ig.Filter(True), "needs a function"),
        (lambda: ig.Split("id", 0, 1, modes=["test"]), "Unknown mode 'test'"),
        (lambda: arrays(len), "Wrap a function in Map"),
        (lambda: arrays(ig.Pack(8)), "pass it as batching="),
        (lambda: arrays(batching=EVEN), "must be a Pack or a Bucket"),
        (lambda: ig.Bucket("id", [9, 3]), "boundaries that rise"),
    ],
)
def test_wrong_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
