"""Lists of ids through real Estimators and exports, against `tf.io.parse_example`."""

import csv

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
import input_gen_models as models
from tests.helpers import SHARED_DATA, batches, example, needs_shared_data, write

column = tf.feature_column
LABEL = ig.FeatureSpec((), "int64", name="liked")


def movielens():
    with (SHARED_DATA / "deepctr-samples" / "movielens_sample.txt").open() as file:
        rows = list(csv.DictReader(file))
    names = sorted({genre for row in rows for genre in row["genres"].split("|")})
    for number, row in enumerate(rows):
        genres = [names.index(genre) for genre in row["genres"].split("|")]
        shares = np.linspace(1, 2, len(genres))
        liked = int(int(row["rating"]) > 3)
        yield example(
            id=number, genres=genres, shares=shares, gender=row["gender"].encode(), liked=liked
        )


def columns_of_each_kind():
    genres = column.categorical_column_with_identity("genres", 20)
    weighted = column.weighted_categorical_column(genres, "shares")
    wide = [column.crossed_column([genres, "gender"], 100), weighted]
    return wide, [
        column.indicator_column(genres),
        column.embedding_column(genres, 4),
        column.embedding_column(weighted, 3),
    ]


def wide_and_deep(folder=None, config=None):
    wide, deep = columns_of_each_kind()
    return tf.compat.v1.estimator.DNNLinearCombinedClassifier(
        folder, wide, dnn_feature_columns=deep, dnn_hidden_units=[8], config=config
    )


@pytest.mark.slow
@needs_shared_data
def test_columns_give_what_they_give_on_parse_example_in_training_and_in_an_export(tmp_path):
    records, columns = list(movielens()), [x for kind in columns_of_each_kind() for x in kind]
    path, parse_spec = write(tmp_path / "a", records), column.make_parse_example_spec(columns)
    data = ig.FilePatternInputGenerator(
        path, feature_spec=ig.specs_from(columns), label_spec=LABEL, batch_size=16
    )
    numbered = ig.FilePatternInputGenerator(
        path, feature_spec=LABEL.replace(name="id"), batch_size=16
    )
    steps = np.array(batches(numbered, "train", 30))

    def by_hand(numbers):
        def parse(rows):
            label = {"liked": tf.io.FixedLenFeature([], tf.int64)}
            found = tf.io.parse_example(tf.gather(records, rows), parse_spec | label)
            return found, found.pop("liked")

        return lambda: tf.data.Dataset.from_tensor_slices(numbers).map(parse)

    def model_fn(features, labels, mode, config):
        return wide_and_deep(config=config).model_fn(features, labels, mode, config)

    # Both start from the same weights.
    theirs = tf.estimator.Estimator(model_fn, str(tmp_path / "theirs"))
    theirs.train(by_hand(steps))
    start = str(tmp_path / "theirs/model.ckpt-0")
    ig.train_eval(model_fn, data, model_dir=tmp_path / "ours", max_steps=30, warm_start_from=start)
    for name in theirs.get_variable_names():
        found = tf.train.load_variable(str(tmp_path / "ours"), name)
        np.testing.assert_allclose(found, theirs.get_variable_value(name), atol=1e-5, err_msg=name)

    wanted = [x["logits"] for x in theirs.predict(by_hand(np.arange(len(records))[None]))]
    assert np.ptp(wanted) > 0.5
    predicted = list(
        ig.predict(model_fn, data, model_dir=tmp_path / "ours", passthrough=["genres"])
    )
    np.testing.assert_allclose([x["logits"] for x in predicted], wanted, atol=1e-4)
    parsed = tf.io.parse_example(records, parse_spec)
    assert [x["genres"].tolist() for x in predicted] == tf.RaggedTensor.from_sparse(
        parsed["genres"]
    ).to_list()

    folder = ig.export(model_fn, data, model_dir=tmp_path / "ours", export_dir=tmp_path / "export")
    loaded = tf.saved_model.load(folder)
    serve = loaded.signatures["serving_default"]
    np.testing.assert_allclose(serve(examples=tf.constant(records))["logits"], wanted, atol=1e-4)
    alone = [serve(examples=tf.constant([record]))["logits"][0] for record in records[:9]]
    np.testing.assert_allclose(alone, wanted[:9], atol=1e-4)
    parts = {
        f"{key}_{part}": getattr(tensor, part)
        for key, tensor in parsed.items()
        for part in ("indices", "values", "dense_shape")
    }
    np.testing.assert_allclose(loaded.signatures["tensors"](**parts)["logits"], wanted, atol=1e-4)


def id_lists(**options):
    """The label is whether a list holds id 0, which padding would put in nearly all."""
    random = np.random.default_rng(0)
    lists = [random.choice(6, random.integers(1, 4), replace=False) for _ in range(203)]
    return ig.ArrayInputGenerator({"ids": lists}, np.int64([0 in x for x in lists]), **options)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["sparse", "ragged"])
def test_a_canned_model_takes_lists_of_ids_and_evaluates_them_padded(tmp_path, layout):
    specs = {"ids": ig.FeatureSpec((None,), "int64", layout=layout)}
    model = models.CannedLinearClassifier(
        num_classes=2, feature_spec=specs, label_spec=None, learning_rate=0.1
    )
    results = ig.train_eval(
        model, id_lists(), id_lists(remainder="pad"), model_dir=tmp_path, max_steps=60
    )
    assert (results["eval"]["accuracy"], results["eval"]["examples"]) == (1, 203)


def test_ready_made_models_lead_padded_lists_to_the_layout(tmp_path):
    for kind in (models.CannedDNNClassifier, models.MLPClassifier):
        with pytest.raises(ig.SpecError, match="layout='sparse'"):
            ig.train_eval(
                kind(feature_spec=None, label_spec=None),
                id_lists(),
                model_dir=tmp_path,
                max_steps=1,
            )


class Bag(ig.Model):
    feature_spec = {"ids": ig.FeatureSpec((None,), "int64", layout="ragged")}

    def network(self):
        total = tf.keras.layers.Lambda(lambda vectors: tf.reduce_sum(vectors, axis=1))
        return tf.keras.Sequential([tf.keras.layers.Embedding(6, 1), total])

    def loss(self, outputs, labels):
        return tf.square(outputs[:, 0] - tf.cast(labels, tf.float32))


@pytest.mark.slow
def test_a_model_trains_on_ragged_batches_and_its_export_takes_their_parts(tmp_path):
    data, model = id_lists(num_epochs=20, remainder="pad"), Bag(learning_rate=0.03)
    assert ig.train_eval(model, data, data, model_dir=tmp_path)["eval"]["loss"] < 0.01
    loaded = tf.saved_model.load(
        ig.export(model, data, model_dir=tmp_path, export_dir=tmp_path / "x")
    )
    request = tf.ragged.constant([[3, 0], [], [5]], tf.int64)
    found = loaded.signatures["tensors"](
        ids_values=request.values, ids_row_splits=request.row_splits
    )
    np.testing.assert_allclose(found["outputs"][:, 0], [1, 0, 0], atol=0.15)
    records = tf.constant([example(ids=[3, 0]), example(other=1), example(ids=5)])
    served = loaded.signatures["serving_default"](examples=records)
    np.testing.assert_array_equal(served["outputs"], found["outputs"])
