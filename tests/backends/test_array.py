import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import DATA_ERRORS, assert_same, batches, gradient, id_batches


def test_a_large_array_stays_out_of_the_graph(tmp_path):
    array = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.float32, (25_000, 1000))
    array[:, 0] = np.arange(25_000)
    generator = ig.ArrayInputGenerator({"x": array, "id": np.arange(25_000)})
    with tf.Graph().as_default() as graph:
        generator.create_dataset_input_fn("train")()
    assert graph.as_graph_def().ByteSize() < 10**6
    (batch,) = batches(generator, "train", 1)
    assert_same(batch["x"][:, 0], batch["id"].astype(np.float32))


def test_all_rows_are_shuffled_together():
    (first,) = id_batches(
        ig.ArrayInputGenerator({"id": np.arange(10**6)}, batch_size=256), "train", 1
    )
    assert {n // 10**5 for n in first} == set(range(10))


def test_a_dataframe_with_gaps_categories_and_lists():
    frame = pd.DataFrame(
        {
            "fare": [1.5, 2.5],
            "company": ["a", None],
            "kind": pd.Categorical(["x", "y"]),
            "stops": [[1], [2, 3]],
            "tip": pd.array([1, 0], "Int64"),
        }
    )
    with pytest.raises(ig.DataError, match="row 1: feature 'company' is missing"):
        batches(ig.ArrayInputGenerator(frame))
    ((features, label),) = batches(
        ig.ArrayInputGenerator(frame.drop(columns="company"), label_keys="tip")
    )
    assert {key: x.tolist() for key, x in features.items()} == {
        "fare": [1.5, 2.5],
        "kind": [b"x", b"y"],
        "stops": [[1, 0], [2, 3]],
    }
    assert label.tolist() == [1, 0]
    specs = {"company": ig.FeatureSpec((), "string", default="?")}
    assert batches(ig.ArrayInputGenerator(frame, feature_spec=specs))[0]["company"].tolist() == [
        b"a",
        b"?",
    ]


def test_values_are_cast_only_where_none_is_lost():
    specs = {"x": ig.FeatureSpec((), "uint8")}
    assert batches(ig.ArrayInputGenerator(np.arange(3.0), feature_spec=specs))[0]["x"].tolist() == [
        0,
        1,
        2,
    ]
    with pytest.raises(DATA_ERRORS, match="row 256: feature 'x' holds 256"):
        batches(ig.ArrayInputGenerator(np.arange(300), feature_spec=specs))


def test_pixels_meet_an_image_spec_as_files_would():
    spec = ig.FeatureSpec((4, 4, 3), "float32", data_format="jpeg", fit=ig.Resize())
    (batch,) = batches(ig.ArrayInputGenerator([gradient(4, 4), gradient(8, 12)], feature_spec=spec))
    np.testing.assert_allclose(batch[0], gradient(4, 4) / 255, atol=1e-6)
    assert batch.shape == (2, 4, 4, 3)


@pytest.mark.parametrize(
    ("arrays", "message"), [((np.ones(3), np.ones(2)), "lengths differ"), ((np.ones(0),), "empty")]
)
def test_arrays_that_cannot_be_rows_are_refused(arrays, message):
    with pytest.raises(ig.DataError, match=message):
        ig.ArrayInputGenerator(*arrays)
