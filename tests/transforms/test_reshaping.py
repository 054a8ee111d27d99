"""`Map`, `FlatMap` and `Windows`."""

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import (
    DATA_ERRORS,
    ID_SPEC,
    assert_same,
    batches,
    example,
    gradient,
    id_files,
    png,
    reading,
    write,
)

LISTS = [np.arange(1, size + 1) for size in (3, 1, 5, 0, 4)]
LIST_SPEC = ig.FeatureSpec((None,), "int64")


def lists(*transforms, spec=LIST_SPEC, **options):
    columns = {"id": np.arange(5), "tokens": LISTS}
    options = {"feature_spec": ID_SPEC | {"tokens": spec}, "batch_size": 99, **options}
    return ig.ArrayInputGenerator(columns, transforms=transforms, **options)


def with_seed(features, labels, seed):
    return {**features, "seed": seed}, labels


def seeds(generator, mode="train", **options):
    found = batches(generator, mode, **options)
    return [
        (int(n), tuple(s)) for x in found for n, s in zip(x["id"], x["seed"].tolist(), strict=True)
    ]


def test_a_map_gets_one_example_with_no_padding_and_keeps_its_batching():
    reverse = ig.Map(lambda x, _: ({"tokens": x["tokens"][::-1], "size": tf.size(x["tokens"])}, 7))
    spec = LIST_SPEC.replace(pad_value=-1, max_shape=(4,), truncate=True, keep_shape=True)
    ((features, labels),) = batches(lists(reverse, spec=spec))
    assert features["tokens"].tolist()[:3] == [[3, 2, 1, -1], [1, -1, -1, -1], [5, 4, 3, 2]]
    assert features["size"].tolist() == [3, 1, 5, 0, 4] and labels.tolist() == [7] * 5
    assert features["tokens_shape"].ravel().tolist() == [3, 1, 4, 0, 4]
    (batch,) = lists(reverse, spec=LIST_SPEC.replace(layout="sparse")).create_dataset("predict")
    assert tf.RaggedTensor.from_sparse(batch["tokens"]).to_list() == [
        x[::-1].tolist() for x in LISTS
    ]


@pytest.mark.slow
def test_a_map_may_branch_look_words_up_and_give_any_shape():
    def function(features, labels):
        words = tf.lookup.KeyValueTensorInitializer(["1", "2"], ["one", "two"])
        tokens = features["tokens"]
        if tf.size(tokens) > 3:
            tokens = tokens[:2]
        names = tf.lookup.StaticHashTable(words, "many").lookup(tf.as_string(tokens))
        return {"names": names, "square": tokens[:, None] * tokens}, labels

    for transforms in (
        [ig.Map(function)],
        [ig.Map(function), ig.Filter(lambda x, _: x["names"][:, 0] != "")],
    ):
        features = batches(lists(*transforms))[0]
        assert features["names"][2].tolist() == [b"one", b"two", b""]
        assert features["square"][0].tolist() == np.outer([1, 2, 3], [1, 2, 3]).tolist()


def test_a_map_may_use_an_eager_table_in_a_plain_loop():
    table = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(np.int64([1]), [5.0]), 0.0
    )
    (batch,) = batches(lists(ig.Map(lambda x, y: (table.lookup(x["id"]), y))))
    assert batch.tolist() == [0, 5, 0, 0, 0]


def test_ragged_examples_go_in_and_come_out(tmp_path):
    steps = [[[1], [2, 3]], [[4, 5, 6]]]
    path = write(tmp_path / "r", [example({"steps": each}) for each in steps])
    specs = {"steps": ig.FeatureSpec((None,), "int64", is_sequence=True, layout="ragged")}
    double = ig.Map(lambda x, y: ({"steps": x["steps"] * 2}, y))
    (batch,) = reading(path, feature_spec=specs, transforms=[double]).create_dataset("eval")
    assert batch["steps"].to_list() == [[[2], [4, 6]], [[8, 10, 12]]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "before", [[], [ig.FlatMap(lambda x, y: ({"id": x["id"] * 2 + [0, 1]}, y))]]
)
def test_a_seed_follows_from_the_epoch_and_the_example(tmp_path, before):
    def generator(**options):
        options = {"num_epochs": 2, "transforms": [*before, ig.Map(with_seed)], **options}
        return id_files(tmp_path, [30, 20], **options)

    found = seeds(generator())
    assert len({seed for _, seed in found}) == len(found) == 100 * (1 + len(before))
    for options in [{"batch_size": 7}, {"shuffle": False}, {"cache": True}]:
        assert sorted(seeds(generator(**options))) == sorted(found)
    shards = [seeds(generator(), shard=ig.Shard(index, 2)) for index in range(2)]
    assert sorted(shards[0] + shards[1]) == sorted(found)
    assert seeds(generator(cache=True)) == found and not set(seeds(generator(seed=1))) & set(found)


def test_a_random_op_without_a_seed_is_warned_of(caplog):
    batches(lists(ig.Map(lambda x, y: (tf.random.uniform([]), y))))
    assert "Map(<lambda>) uses RandomUniform" in caplog.text


def test_a_flat_map_makes_any_number_of_examples():
    def pairs(features, _):
        tokens = features["tokens"]
        return {"id": tf.fill(tf.shape(tokens[1:]), features["id"]), "token": tokens[:-1]}, tokens[
            1:
        ]

    ((features, labels),) = batches(lists(ig.FlatMap(pairs)))
    wanted = [(n, a, a + 1) for n, each in enumerate(LISTS) for a in each[:-1]]
    assert list(zip(features["id"], features["token"], labels, strict=True)) == wanted


@pytest.mark.slow
def test_random_crops_that_are_cut_up_differ_by_epoch_and_resume(tmp_path, caplog):
    path = write(tmp_path / "r", ({"image": png(gradient(200, 300))} for _ in range(12)))
    specs = {
        "image": ig.FeatureSpec((4, 4, 3), "uint8", data_format="png", fit=ig.RandomResizedCrop())
    }
    halves = ig.FlatMap(lambda x, y: ({"half": tf.reshape(x["image"], [2, 2, 4, 3])}, y))
    generator = reading(path, feature_spec=specs, transforms=[halves], batch_size=24)
    first, second = batches(generator, "train", 2)
    assert len({each.tobytes() for x in (first, second) for each in x["half"]}) == 48
    assert_same(batches(generator, "train", 1, start_step=1), [second])
    assert "replayed" not in caplog.text
    generator.cache = True
    with pytest.raises(ValueError, match="cache would freeze random transforms"):
        generator.create_dataset("train")


@pytest.mark.parametrize(("size", "shift"), [(1, 1), (3, 1), (2, 3)])
def test_windows_cut_the_steps_and_repeat_the_rest(tmp_path, size, shift):
    random = np.random.default_rng(0)
    episodes = [random.integers(0, 256, (count, 4, 4, 3), np.uint8) for count in (3, 8, 5)]
    records = [
        example(
            {"frame": list(map(png, x)), "words": [[t] * (t + 1) for t in range(len(x))]},
            id=n,
            goal=[n] * (n + 1),
        )
        for n, x in enumerate(episodes)
    ]
    specs = ID_SPEC | {
        "frame": ig.FeatureSpec((4, 4, 3), "uint8", data_format="png", is_sequence=True),
        "words": LIST_SPEC.replace(is_sequence=True, layout="ragged"),
        "goal": LIST_SPEC.replace(layout="ragged"),
    }
    options = {"feature_spec": specs, "transforms": [ig.Windows(size, shift)], "batch_size": 99}
    (batch,) = dataset = reading(write(tmp_path / "r", records), **options).create_dataset("eval")
    assert dataset.element_spec["frame"].shape.as_list() == [None, size, 4, 4, 3]
    starts = [(n, at) for n, x in enumerate(episodes) for at in range(0, len(x) - size + 1, shift)]
    np.testing.assert_array_equal(batch["frame"], [episodes[n][at : at + size] for n, at in starts])
    assert batch["words"].to_list() == [
        [[t] * (t + 1) for t in range(at, at + size)] for _, at in starts
    ]
    assert batch["goal"].to_list() == [[n] * (n + 1) for n, _ in starts]


def test_an_episode_that_is_too_short_is_warned_of(caplog):
    (batch,) = batches(lists(ig.Windows(4)))
    assert batch["id"].tolist() == [2, 2, 4]
    assert "row 0 has too few steps for Windows(4, shift=1)" in caplog.text


@pytest.mark.parametrize(
    ("transforms", "error", "message"),
    [
        ([ig.Map(lambda x, y: (x, y, 1))], ig.SpecError, r"must return \(features, labels\)"),
        (
            [ig.Map(lambda x, y: (tf.py_function(abs, [x["id"]], tf.int64), y))],
            ig.SpecError,
            "ensure_shape",
        ),
        ([ig.FlatMap(lambda x, y: (x, y))], ig.SpecError, "'id' with no axis for the new examples"),
        (
            [ig.FlatMap(lambda x, y: ({"a": x["tokens"], "b": x["tokens"][:4]}, y))],
            DATA_ERRORS,
            r"row 2: .* gives 5 rows of 'a', but 4 of 'b'",
        ),
        (
            [ig.Map(lambda x, y: ({**x, "more": x["tokens"][1:]}, y)), ig.Windows(2)],
            DATA_ERRORS,
            r"row 0: .* 3 steps of 'tokens', but 2 of 'more'.*is_sequence=True",
        ),
        ([ig.Map(lambda x, y: (x["id"], y)), ig.Windows(2)], ig.SpecError, "finds no steps"),
        ([ig.Windows(6)], ig.DataError, r"Windows\(6, shift=1\) leaves nothing"),
    ],
)
def test_mistakes_are_explained(transforms, error, message):
    with pytest.raises(error, match=message):
        batches(lists(*transforms))


def test_a_map_may_not_outgrow_a_max_shape():
    twice = ig.Map(lambda x, y: ({"tokens": tf.tile(x["tokens"], [2])}, y))
    with pytest.raises(DATA_ERRORS, match=r"'tokens' is beyond its max_shape \(6,\)"):
        batches(lists(twice, spec=LIST_SPEC.replace(max_shape=(6,))))
