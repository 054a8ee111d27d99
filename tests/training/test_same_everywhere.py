"""Users' code gives the same in a plain loop, in an Estimator and in an export."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from tests import strategies
from tests.helpers import DATA_ERRORS, assert_same, batches, example, few, ids, trained_on
from tests.training import toy


def echo(features, mode):
    """A `model_fn` that predicts its features."""
    with tf.control_dependencies(tf.nest.flatten(features)):
        train_op = tf.compat.v1.train.get_global_step().assign_add(1)
    return tf.estimator.EstimatorSpec(mode, dict(features), tf.zeros([]), train_op)


def exported(generator, folder):
    ig.train_eval(echo, generator, model_dir=folder / "run", max_steps=1)
    return ig.export(echo, generator, model_dir=folder / "run", export_dir=folder / "export")


def serve(path, signature="tensors", **inputs):
    loaded = tf.saved_model.load(str(path))
    outputs = loaded.signatures[signature](**{k: tf.constant(x) for k, x in inputs.items()})
    return {key: value.numpy() for key, value in outputs.items()}


def everywhere(folder, values, preprocess_fn, **options):
    """What the plain loop gives, once the Estimator and the export have given the same."""
    generator = ig.ArrayInputGenerator({"x": values}, preprocess_fn=preprocess_fn, **options)
    (plain,) = batches(generator, "predict")
    assert_same(serve(exported(generator, folder), x=values), plain)
    input_fn = generator.create_dataset_input_fn("predict")
    estimator = tf.estimator.Estimator(echo, str(folder / "run"))
    assert_same(list(estimator.predict(input_fn, yield_single_examples=False)), [plain])
    return plain


def branching(x):
    if tf.shape(x)[0] == 4:
        x = x[::-1]
    return x


OPERATIONS = {
    "equal": lambda x: tf.where(x == x[:1], x[::-1], x),
    "unequal": lambda x: x != x[-1:],
    "branch": branching,
    "shape": lambda x: tf.stack([x, x], axis=-1),
    "cast": lambda x: tf.strings.length(x) if x.dtype == tf.string else tf.cast(x, tf.float64),
}
DTYPES = ["bool", "string", "float16", "float32", "float64", "int32", "int64", "uint8"]


@pytest.mark.slow
@few
@given(
    st.sampled_from(DTYPES),
    st.lists(st.integers(1, 3), max_size=2),
    st.lists(st.sampled_from(sorted(OPERATIONS)), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_any_preprocessing_gives_the_same_values_and_dtypes(
    tmp_path_factory, dtype, shape, names, seed
):
    def preprocess(features, labels):
        x = features["x"]
        for name in names:
            x = OPERATIONS[name](x)
        return {**features, "y": x}, labels

    values = strategies.value_for(ig.FeatureSpec((4, *shape), dtype), np.random.default_rng(seed))
    found = everywhere(tmp_path_factory.mktemp("same"), values, preprocess)
    assert_same(found["y"], preprocess({"x": tf.constant(values)}, None)[0]["y"].numpy())


@pytest.mark.slow
@pytest.mark.by_version
def test_equality_compares_values_also_where_there_is_no_source(tmp_path):
    names = {"tf": tf}
    exec("f = lambda f, y: ({'x': tf.where(f['x'] == 0, -1, f['x']), 'y': 2 != f['x']}, y)", names)
    found = everywhere(tmp_path, np.arange(4, dtype=np.int32), names["f"])
    assert found["x"].tolist() == [-1, 1, 2, 3] and found["y"].tolist() == [1, 1, 0, 1]
    with tf.Graph().as_default():
        assert (tf.constant(1) == 1) is False  # Other code is left as it was.


@pytest.mark.slow
@pytest.mark.by_version
def test_equality_compares_ragged_values_in_a_module_of_any_name(tmp_path):
    names = {"tf": tf, "__name__": "keras_model", "__file__": "keras_model.py"}
    exec("f = lambda f, y: ({'x': (tf.strings.split(f['x']) != 'a').to_tensor()}, y)", names)
    found = everywhere(tmp_path, np.array([b"a b", b"b a"], object), names["f"])
    assert found["x"].tolist() == [[False, True], [True, False]]


@pytest.mark.by_version
def test_a_model_that_compares_tensors_where_python_needs_a_bool_is_told_the_remedy(tmp_path):
    class Choosing(toy.Line):
        def loss(self, outputs, labels):
            (own,) = (x for x in (labels, outputs) if x != labels)
            return super().loss(own, labels)

    usual = tf.Tensor.__eq__
    with pytest.raises(ig.SpecError, match="Python needs a bool.*Write `is`"):
        ig.train_eval(Choosing(), toy.data(), model_dir=tmp_path, max_steps=1)
    assert tf.Tensor.__eq__ is usual and "input_gen" not in usual.__code__.co_filename


@pytest.mark.slow
@pytest.mark.by_version
def test_equality_compares_values_in_a_model_too(tmp_path):
    class Counting(toy.Line):
        def metrics(self, outputs, labels):
            return {"first": tf.where(labels == toy.TARGETS[0], 37.0, tf.zeros_like(labels))}

    results = ig.train_eval(Counting(), toy.data(), toy.data(), model_dir=tmp_path, max_steps=1)
    assert results["eval"]["first"] == pytest.approx(1)


class EagerParts(ig.InputGenerator):
    def list_parts(self):
        return tf.range(2).numpy().tolist()

    def count_examples(self, part):
        return tf.constant(3).numpy()

    def read_examples(self, part):
        return ({"id": (tf.constant(n, tf.int64) + 3 * part).numpy()} for n in range(3))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda **x: ig.GeneratorInputGenerator(
            lambda: tf.data.Dataset.range(6).map(lambda n: {"id": n}), **x
        ),
        lambda **x: ig.GeneratorInputGenerator(
            lambda: ({"id": tf.constant(n).numpy()} for n in range(6)), **x
        ),
        EagerParts,
        lambda **x: EagerParts(cache=True, **x),
    ],
)
def test_a_generator_may_run_tensorflow_eagerly(tmp_path, make):
    generator = make(batch_size=2, num_epochs=1)
    found = trained_on(generator, tmp_path, steps=1) + trained_on(generator, tmp_path)
    assert found == ids(generator, "train") and sorted(found) == list(range(6))


WORDS = np.array([b"a", b"b", b"c"], object)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_lookup",
    [
        lambda: tf.keras.layers.StringLookup(vocabulary=["a", "b", "c"]),
        lambda: (
            tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0).lookup
        ),
    ],
)
def test_a_table_must_be_made_within_preprocessing(tmp_path, make_lookup):
    lookup = make_lookup()
    with pytest.raises(ig.SpecError, match="Make it inside preprocess_fn"):
        everywhere(tmp_path / "a", WORDS, lambda f, y: ({"x": lookup(f["x"])}, y))
    found = everywhere(tmp_path / "b", WORDS, lambda f, y: ({"x": make_lookup()(f["x"])}, y))
    assert found["x"][0] == 1


@pytest.mark.slow
def test_a_large_constant_may_be_made_outside(tmp_path):
    squares = tf.range(1000) ** 2
    found = everywhere(tmp_path, np.arange(4), lambda f, y: ({"x": tf.gather(squares, f["x"])}, y))
    assert found["x"].tolist() == [0, 1, 4, 9]


def text_table(path):
    index = tf.lookup.TextFileIndex
    rows = tf.lookup.TextFileInitializer(
        path, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return tf.lookup.StaticHashTable(rows, -1).lookup


@pytest.mark.slow
@pytest.mark.by_version
@pytest.mark.parametrize(
    "make_lookup",
    [text_table, lambda x: tf.keras.layers.StringLookup(vocabulary=x, num_oov_indices=0)],
)
def test_an_export_has_its_own_copy_of_a_vocabulary(tmp_path, make_lookup):
    path = tmp_path / "words.txt"
    path.write_text("a\nb\nc\n")
    everywhere(tmp_path, WORDS, lambda f, y: ({"x": make_lookup(str(path))(f["x"])}, y))
    moved = (tmp_path / "export").rename(tmp_path / "moved")
    path.write_text("c\nb\na\n")
    assert serve(moved, x=WORDS)["x"].tolist() == [0, 1, 2]
    path.unlink()
    assert serve(moved, x=WORDS)["x"].tolist() == [0, 1, 2]
    assert (moved / "assets/words.txt").read_text() == "a\nb\nc\n"


def test_an_export_or_a_prediction_without_the_preprocessing_of_training(tmp_path):
    generator = toy.data(preprocess_fn=lambda f, y: ({"x": f["x"] * 2}, y))
    ig.train_eval(toy.Line(), generator, model_dir=tmp_path, max_steps=1)
    for model in (toy.Line(), toy.Line().model_fn):
        with pytest.raises(ValueError, match="Pass that generator as train_input"):
            ig.export(model, model_dir=tmp_path, export_dir=tmp_path / "export")
    with pytest.raises(ig.SpecError, match="but predict_input has none"):
        next(ig.predict(toy.Line(), toy.data(), model_dir=tmp_path))
    generator.preprocess_fn = lambda x, y: ({"x": x["x"][:3]}, y)
    with pytest.raises(ig.DataError, match="keeps 3 of"):
        next(ig.predict(toy.Line(), generator, model_dir=tmp_path))


def test_the_tests_of_the_mode_that_the_manual_shows_agree():
    seen, keys = [], tf.estimator.ModeKeys

    def preprocess(features, labels, mode):
        seen.extend([mode == "predict", mode in ("eval", "predict"), mode in {keys.PREDICT}])
        return features, labels

    toy.data(preprocess_fn=preprocess).create_dataset("predict")
    assert seen == [True] * 3


@gin.configurable
def make_scale(factor=2):
    return lambda features, labels: ({"id": features["id"] * factor}, labels)


@pytest.mark.slow
def test_a_function_that_one_gin_binding_makes_for_a_mixture_and_its_members_runs_once():
    def mixture(**options):
        inner = ig.MixtureInputGenerator({"a": ig.ArrayInputGenerator({"id": [1, 2]}, **options)})
        return ig.MixtureInputGenerator({"inner": inner})

    gin.parse_config("InputGenerator.preprocess_fn = @make_scale()")
    assert ids(mixture()) == [2, 4]
    assert ids(mixture(preprocess_fn=lambda f, y: ({"id": f["id"] + 1}, y))) == [4, 6]
    gin.parse_config(
        "ArrayInputGenerator.preprocess_fn = @own/make_scale()\nown/make_scale.factor = 5"
    )
    assert ids(mixture()) == [10, 20]


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_features_and_labels_must_keep_the_same_rows(mode):
    generator = toy.data(batch_size=8, preprocess_fn=lambda f, y: ({"x": f["x"][:4]}, y))
    with pytest.raises((ig.SpecError, *DATA_ERRORS), match="4 rows of features, but 8 of labels"):
        batches(generator, mode, 1)


@pytest.mark.slow
def test_dropped_rows_train_and_an_export_refuses_them(tmp_path):
    def only_even(features, labels):
        return {"id": tf.boolean_mask(features["id"], features["id"] % 2 == 0)}, labels

    data = {"id": np.arange(8)}
    assert len(ids(ig.ArrayInputGenerator({"id": data["id"] * 2}, preprocess_fn=only_even))) == 8
    generator = ig.ArrayInputGenerator(data, preprocess_fn=only_even, num_epochs=1)
    assert sorted(trained_on(generator, tmp_path / "plain")) == [0, 2, 4, 6]
    path = exported(generator, tmp_path)
    assert serve(path, id=np.array([2, 4]))["id"].tolist() == [2, 4]
    with pytest.raises(tf.errors.InvalidArgumentError, match="2 rows of 4 requests"):
        serve(path, id=np.arange(4))
    with pytest.raises(tf.errors.InvalidArgumentError, match="2 rows of 4 requests"):
        serve(path, "serving_default", examples=[example(id=n) for n in range(4)])
    with pytest.raises(DATA_ERRORS, match="Only that of the mixture itself"):
        ids(ig.MixtureInputGenerator({"a": generator}))
