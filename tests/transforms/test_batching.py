"""`Pack` and `Bucket`."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import DATA_ERRORS, batches, reading, write

LIST_SPEC = ig.FeatureSpec((None,), "int64")
TOKENS = {"tokens": LIST_SPEC}


def numbered_lists(count, mean=3.0):
    """List n holds only the token n + 1."""
    sizes = np.random.default_rng(0).lognormal(mean, 0.7, count).clip(1, 128).astype(int)
    return [np.full(size, n + 1) for n, size in enumerate(sizes)]


def arrays(lists, labels=None, **options):
    return ig.ArrayInputGenerator({"tokens": lists}, labels, **options)


def test_a_packed_row_says_where_its_examples_are():
    lists, answers = [[1, 2], [3, 4, 5, 6, 7], [], [8]], [[9], [10], [11, 12], []]
    options = {"batching": ig.Pack(5), "feature_spec": {"tokens": LIST_SPEC.replace(pad_value=-1)}}
    ((features, labels),) = batches(arrays(lists, {"answer": answers}, **options))
    assert features["tokens"].tolist() == [[1, 2, 8, -1, -1], [3, 4, 5, 6, 7]]
    assert features["tokens_segment_ids"].tolist() == [[1, 1, 2, 0, 0], [1, 1, 1, 1, 1]]
    assert features["tokens_positions"].tolist() == [[0, 1, 0, 0, 0], [0, 1, 2, 3, 4]]
    assert labels["answer"].tolist() == [[9, 0, 0, 0, 0], [10, 11, 12, 0, 0]]
    assert labels["answer_segment_ids"].tolist() == [[1, 0, 0, 0, 0], [1, 2, 2, 0, 0]]
    (own,) = batches(arrays(lists, **options), "predict")
    assert own["tokens"].tolist() == [x + [-1] * (5 - len(x)) for x in lists]
    assert own["tokens_segment_ids"].sum(axis=1).tolist() == [2, 5, 0, 1]
    assert own["tokens_positions"][0].tolist() == [0, 1, 0, 0, 0]


def test_words_and_vectors_are_packed_too():
    words, vectors = [["a"], ["b", "c"]], [np.ones((1, 2), "f"), np.full((2, 2), 2, "f")]
    ((features, labels),) = batches(arrays(words, vectors, batching=ig.Pack(4)))
    assert features["tokens"].tolist() == [[b"a", b"b", b"c", b""]]
    assert labels.tolist() == [[[1, 1], [2, 2], [2, 2], [0, 0]]]
    assert features["label_segment_ids"].tolist() == [[1, 2, 2, 0]]


@pytest.mark.parametrize(("files", "compression"), [(1, ""), (400, ""), (400, "GZIP")])
def test_rows_are_full_however_the_files_are_sized_and_sorted(tmp_path, files, compression):
    lists = numbered_lists(8000)
    lists = lists if compression else sorted(lists, key=len)
    for number, own in enumerate(np.array_split(np.arange(8000), files)):
        write(tmp_path / f"{number:03}", ({"tokens": lists[n]} for n in own), compression)
    options = {"feature_spec": TOKENS, "batching": ig.Pack(128), "num_epochs": 1, "batch_size": 999}
    generator = reading(tmp_path, **options)
    rows = np.concatenate([x["tokens"] for x in batches(generator, "train")])
    assert (rows > 0).mean() > 0.99 and generator.num_examples("train") == len(rows)
    assert collections.Counter(rows[rows > 0].tolist()) == {x[0]: len(x) for x in lists}


def test_a_cache_holds_packed_rows(tmp_path):
    path = write(tmp_path / "r", ({"tokens": each} for each in numbered_lists(200)))
    options = {"feature_spec": TOKENS, "batching": ig.Pack(128), "num_epochs": 2, "batch_size": 999}
    (batch,) = batches(reading(path, cache=tmp_path / "cache", **options), "train")
    (stored,) = batches(reading(path, **options))
    first, second = (each.tolist() for each in np.split(batch["tokens"], 2))
    assert first != second and sorted(first) == sorted(second) == sorted(stored["tokens"].tolist())


@pytest.mark.parametrize("mode", ["train", "predict"])
def test_a_long_example_is_cut_only_if_its_spec_says_so(mode):
    lists = [[1], [2], [3] * 9]
    with pytest.raises(
        DATA_ERRORS, match=r"tokens'? has 9 items, more than Pack\(4\) holds.*truncate"
    ) as error:
        batches(arrays(lists, batching=ig.Pack(4)), mode, 1)
    assert mode == "predict" or "row 2: " in str(error.value)
    specs = {"tokens": LIST_SPEC.replace(max_shape=(4,), truncate=True)}
    (batch,) = batches(arrays(lists, batching=ig.Pack(4), feature_spec=specs, num_epochs=1), mode)
    assert [3] * 4 in batch["tokens"].tolist()


def test_only_lists_are_packed():
    with pytest.raises(ig.SpecError, match=r"'label' has the shape \(\). Leave it out"):
        arrays([[1], [2, 3]], [0, 1], batching=ig.Pack(4)).create_dataset("train")


@pytest.mark.slow
def test_endless_training_gives_full_batches_of_one_bucket_and_loses_nothing():
    lists, boundaries = numbered_lists(700), [10, 20, 40]
    generator = arrays(lists, batching=ig.Bucket("tokens", boundaries), batch_size=4)
    found = [x["tokens"] for x in batches(generator, "train", 1024)]
    kinds = [set(np.searchsorted(boundaries, (x > 0).sum(axis=1), "right")) for x in found]
    assert all(len(x) == 4 and x[:, -1].any() for x in found)
    assert set(map(len, kinds[:-3])) == {1}
    plain = batches(arrays(lists, batch_size=4096), "train", 1)[0]["tokens"]
    assert sorted(x for each in found for x in each[:, 0]) == sorted(plain[:, 0])


def test_tokens_per_batch_sets_each_buckets_size():
    bucket = ig.Bucket("tokens", [16, 32], tokens_per_batch=128)
    found = batches(arrays(numbered_lists(500), batching=bucket), "train", 200)
    sizes = {(len(x["tokens"]), int(np.log2(x["tokens"].shape[1]))) for x in found}
    assert sizes == {(8, 3), (4, 4), (2, 5), (1, 6), (1, 7)}
    with pytest.raises(DATA_ERRORS, match="128 items, more than tokens_per_batch=100"):
        batches(
            arrays(numbered_lists(500), batching=ig.Bucket("tokens", [16], tokens_per_batch=100))
        )


def test_predictions_keep_their_order_and_a_dropped_remainder_is_one_batch():
    lists, options = (
        numbered_lists(50),
        {"batching": ig.Bucket("tokens", [10, 20, 40]), "batch_size": 8},
    )
    found = batches(arrays(lists, **options), "predict")
    assert list(itertools.chain(*(x["tokens"][:, 0] for x in found))) == list(range(1, 51))
    assert [len(x["tokens"]) for x in batches(arrays(lists, remainder="drop", **options))] == [
        8
    ] * 6


def test_a_bucket_goes_by_the_length_after_a_map():
    split = ig.Map(lambda x, y: ({"words": tf.strings.split(x["tokens"])}, y))
    options = {"transforms": [split], "batching": ig.Bucket("words", [2]), "batch_size": 2}
    found = batches(arrays(["a", "b c", "d", "e f"], **options))
    assert [x["words"].tolist() for x in found] == [[[b"a"], [b"d"]], [[b"b", b"c"], [b"e", b"f"]]]


@pytest.mark.parametrize(
    ("key", "message"), [("token", "Did you mean 'tokens'"), ("label", r"the shape \(\)")]
)
def test_a_bucket_needs_a_list(key, message):
    with pytest.raises(ig.SpecError, match=message):
        arrays([[1], [2, 3]], [0, 1], batching=ig.Bucket(key, [2])).create_dataset("eval")
