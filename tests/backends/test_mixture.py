import numpy as np
import pytest

import input_gen as ig
from tests.helpers import (
    DATA_ERRORS,
    ID_SPEC,
    add_noise,
    assert_same,
    batches,
    id_batches,
    id_files,
    ids,
    write,
)


def span(start, stop, **options):
    return ig.ArrayInputGenerator({"id": np.arange(start, stop)}, **options)


def test_shares_hold_however_unequal_the_sizes(tmp_path):
    members = {"few": id_files(tmp_path, [5]), "many": span(1000, 2000), "never": span(5000, 5002)}
    mixture = ig.MixtureInputGenerator(members, {"few": 1, "many": 1, "never": 0}, batch_size=500)
    drawn = np.array(id_batches(mixture, "train", 8))
    np.testing.assert_allclose((drawn < 5).mean(axis=1), 0.5, atol=0.07)
    assert drawn.max() < 5000 and len(set(drawn[drawn > 5][:900])) == 900
    assert ids(mixture) == [*range(5), *range(1000, 2000), 5000, 5001]
    members["empty"] = ig.GeneratorInputGenerator(lambda: iter([]))
    with pytest.raises(ig.DataError, match="member 'empty'"):
        ig.MixtureInputGenerator(members).create_dataset_input_fn("train")


def test_a_rare_members_fault_shows_before_the_first_step(tmp_path):
    rare = ig.FilePatternInputGenerator(write(tmp_path / "a", [{"other": 1}]))
    mixture = ig.MixtureInputGenerator(
        {"big": span(0, 9), "rare": rare}, {"big": 1, "rare": 0.001}, feature_spec=ID_SPEC
    )
    with pytest.raises(ig.DataError, match="member 'rare'.*feature 'id' is missing"):
        mixture.create_dataset_input_fn("train")


@pytest.mark.slow
def test_nested_mixtures_keep_even_a_tiny_share_and_resume():
    inner = ig.MixtureInputGenerator(
        {"a": span(0, 100), "b": span(100, 200)}, {"a": 0.002, "b": 0.998}
    )
    mixture = ig.MixtureInputGenerator({"inner": inner, "c": span(200, 900)}, batch_size=1000)
    drawn = id_batches(mixture, "train", 30)
    assert abs((np.array(drawn) < 100).sum() - 30) <= 2
    assert id_batches(mixture, "train", 2, start_step=17) == drawn[17:19]
    far = 2**21 // 1000  # Across the end of the quotas' period.
    assert (
        id_batches(mixture, "train", 1, start_step=far + 3)
        == id_batches(mixture, "train", 6, start_step=far - 2)[5:]
    )


@pytest.mark.slow
def test_members_keep_their_preprocessing_and_their_shapes_are_padded():
    def with_list(length):
        def preprocess(features, labels, seed):
            features, _ = add_noise(features, labels, seed)
            return {**features, "x": features["id"][:, None] * np.ones(length, np.int64)}, labels

        return preprocess

    members = {
        "a": span(1, 3, preprocess_fn=with_list(1)),
        "b": span(3, 4, preprocess_fn=with_list(2)),
    }
    mixture = ig.MixtureInputGenerator(members, batch_size=3)
    assert batches(mixture)[0]["x"].tolist() == [[1, 0], [2, 0], [3, 3]]
    assert_same(batches(mixture, "train", 2, start_step=3), batches(mixture, "train", 5)[3:])


def test_every_host_gets_a_member_that_is_smaller_than_the_cluster():
    mixture = ig.MixtureInputGenerator({"a": span(0, 2), "b": span(10, 50)}, batch_size=64)
    assert min(ids(mixture, "train", 1, shard=ig.Shard(3, 4))) < 2


def test_a_late_fault_names_the_member(tmp_path):
    path = write(tmp_path / "a", [{"id": 1}] * 30 + [{"id": 0.5}])
    mixture = ig.MixtureInputGenerator(
        {"a": span(0, 9), "b": ig.FilePatternInputGenerator(path)}, feature_spec=ID_SPEC
    )
    with pytest.raises(DATA_ERRORS, match="member 'b', .*a, record 30"):
        ids(mixture, "train", 9)


@pytest.mark.parametrize("weights", [{"b": 1}, {"a": -1}, {"a": 0}, {"a": float("nan")}])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weights"):
        ig.MixtureInputGenerator({"a": span(0, 2)}, weights)


@pytest.mark.slow
@pytest.mark.parametrize("other_name", ["id", "number"])
def test_members_that_are_stored_alike_or_not_keep_their_own_values(tmp_path, other_name):
    def member(name, stored_as, numbers):
        path = write(tmp_path / name, [{stored_as: n, "half": n / 2} for n in numbers])
        specs = {"id": ID_SPEC["id"].replace(name=stored_as), "half": ig.FeatureSpec((), "float32")}
        return ig.FilePatternInputGenerator(path, feature_spec=specs)

    members = {"a": member("a", "id", range(60)), "b": member("b", other_name, range(60, 120))}
    mixture = ig.MixtureInputGenerator(members, batch_size=120)
    (batch,) = batches(mixture, "train", 1)
    assert sorted(batch["id"]) == ids(mixture) == list(range(120))
    assert (batch["half"] == batch["id"] / 2).all()


@pytest.mark.slow
def test_an_inner_mixture_that_pads_meets_a_member_that_does_not():
    def lists(*rows, **options):
        specs = {"x": ig.FeatureSpec((None,), "int64")}
        return ig.ArrayInputGenerator({"x": list(rows)}, feature_spec=specs, **options)

    inner = ig.MixtureInputGenerator(
        {"a": lists([1], preprocess_fn=lambda *x: x), "b": lists([2, 3])}
    )
    (batch,) = batches(ig.MixtureInputGenerator({"inner": inner, "c": lists([4, 5, 6])}))
    assert batch["x"].tolist() == [[1, 0, 0], [2, 3, 0], [4, 5, 6]]
