"""`specs_from`."""

import collections
import types

import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig
from input_gen import FeatureSpec as Spec
from tests.helpers import (
    SHARED_DATA,
    batches,
    example,
    gradient,
    needs_shared_data,
    png,
    portable,
    reading,
    write,
)
from tests.test_layouts import assert_same_batch

SCHEMA = """
# The training data.
feature { name: "age" type: INT presence { min_fraction: 1 } shape { dim { size: 1 } } }
feature { name: "weight" type: FLOAT shape {} }
feature { name: "größe" type: BYTES domain: "sizes" value_count { min: 1 max: 4 } }
feature { name: "tip" type: FLOAT presence { min_fraction: 0.5 } shape { dim { size: 1 } } }
feature { name: "old" type: INT deprecated: true }
feature { name: "soon" type: INT lifecycle_stage: PLANNED }
feature { name: "##SEQUENCE##" type: STRUCT struct_domain { feature { name: "clicks" type: INT } } }
string_domain { name: "sizes" value: "S" }
"""


def test_a_parse_spec_gives_what_parse_example_gives(tmp_path):
    parse_spec = {
        "scalar": tf.io.FixedLenFeature([], tf.int64),
        "grid": tf.io.FixedLenFeature([2, 2], tf.float32, [1.0, 2, 3, 4]),
        "one": tf.io.FixedLenFeature([1], tf.string, "none"),
        "sparse": tf.io.VarLenFeature(tf.string),
        "padded": tf.io.FixedLenSequenceFeature([2], tf.int64, True, -1),
        "renamed": tf.io.RaggedFeature(tf.int64, "padded"),
    }
    records = [
        example(scalar=1, grid=np.zeros(4), one=b"a", sparse=[b"b", b""], padded=[1, 2, 3, 4]),
        example(scalar=2),
    ]
    generator = reading(write(tmp_path / "a", records), feature_spec=ig.specs_from(parse_spec))
    (batch,) = generator.create_dataset("eval")
    for key, feature in parse_spec.items():
        assert_same_batch(batch[key], tf.io.parse_example(records, {key: feature})[key])


def test_feature_columns_of_both_generations():
    column = tf.feature_column
    ids = column.categorical_column_with_identity("ids", 9)
    numeric = column.numeric_column("x", (2,), default_value=1)
    assert ig.specs_from({numeric, column.crossed_column([ids, "zip"], 9)}) == {
        "x": Spec((2,), "float32", default=[1, 1]),
        "ids": Spec((None,), "int64", layout="sparse"),
        "zip": Spec((None,), "string", layout="sparse"),
    }
    with tf.Graph().as_default():
        shared = tf.compat.v1.feature_column.shared_embedding_columns([ids], 2)
    assert (
        ig.specs_from(shared)
        == ig.specs_from(ids)
        == {"ids": Spec((None,), "int64", layout="sparse")}
    )


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_tfx_schema(tmp_path, newline):
    (tmp_path / "schema.pbtxt").write_bytes(SCHEMA.replace("\n", newline).encode("utf-8-sig"))
    assert ig.specs_from(tmp_path / "schema.pbtxt") == {
        "age": Spec((1,), "int64"),
        "weight": Spec((), "float32"),
        "größe": Spec((None,), "string", layout="sparse"),
        "tip": Spec((None,), "float32", layout="sparse"),
        "clicks": Spec((None,), "int64", is_sequence=True, layout="ragged"),
    }


@needs_shared_data
def test_a_binary_schema_reads_the_records_beside_it():
    specs = ig.specs_from(SHARED_DATA / "scio-iris" / "_inferred_schema.pb")
    assert specs.keys() == ig.infer_specs(SHARED_DATA / "scio-iris").keys()
    report = ig.validate(reading(SHARED_DATA / "scio-iris", feature_spec=specs))
    assert (report.examples, report.problems) == (130, [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": tf.io.SparseFeature("i", "v", tf.float32, 9)}, "'x'.*several stored keys"),
        ({"x": 3}, "none of tf.io's kinds"),
        (["age"], "it was given 'age'"),
        ([], "no feature"),
        ("{", "not a TFX schema"),
        ("", "describes no feature"),
        ('feature { name: "a" }', "feature 'a': Its type must be"),
    ],
)
def test_what_makes_no_specs_is_refused(tmp_path, given, message):
    if isinstance(given, str):
        (tmp_path / "schema.pbtxt").write_text(given)
        given = tmp_path / "schema.pbtxt"
    with pytest.raises(ig.SpecError, match=message):
        ig.specs_from(given)


class Extended(tf.TensorSpec):
    """Has the attributes of Tensor2Robot's `ExtendedTensorSpec`."""

    is_sequence, dataset_key, data_format, varlen_default_value = False, "", None, None

    def __init__(self, shape, dtype, name, **attributes):
        super().__init__(shape, dtype, name)
        vars(self).update(attributes)


class Preprocessor:
    def get_in_feature_specification(self, mode):
        state = collections.namedtuple("State", "image joints")
        image = Extended([2, 2, 3], tf.uint8, "camera", data_format="PNG")
        return {"state": state(image, Extended([3], tf.float32, "q", varlen_default_value=7.0))}

    def get_in_label_specification(self, mode):
        return {"reward": Extended([1], tf.float32, "r")}

    def preprocess(self, features, labels, mode):
        return {**features, "mode": tf.fill(tf.shape(features["state/joints"])[:1], mode)}, labels


def test_the_specs_and_models_of_tensor2robot_are_taken_by_their_attributes(tmp_path):
    pixels = gradient(2, 2)
    joints = [{"q": [1.0]}, {"q": [1.0, 2, 3, 4]}, {}]
    path = write(tmp_path / "a", [example(camera=png(pixels), r=0.5, **x) for x in joints])
    specs = ig.specs_from(Preprocessor().get_in_feature_specification("train"))
    [alone] = batches(reading(path, feature_spec=specs, batch_size=3))
    model = types.SimpleNamespace(preprocessor=Preprocessor())
    [(features, labels)] = batches(reading(path, batch_size=3).for_model(model))
    for each in (alone, features):
        assert each["state/joints"].tolist() == [[1, 7, 7], [1, 2, 3], [7, 7, 7]]
        assert (each["state/image"] == pixels).all()
    assert labels["reward"].tolist() == [[0.5]] * 3 and set(features["mode"]) == {b"eval"}
    [asked] = batches(reading(path, batch_size=3).for_model(model), "predict")
    assert set(asked["mode"]) == {b"infer"}

    def by_mode(mode):
        return {mode: Extended([], tf.int64, "x")}

    model.preprocessor.get_in_feature_specification = by_mode
    with pytest.raises(ig.SpecError, match="other specs for eval"):
        reading(path).for_model(model)
    with pytest.raises(TypeError, match=r"takes an input_gen\.Model"):
        reading(path).for_model(3)


@pytest.mark.parametrize("generator", [reading, portable])
@pytest.mark.parametrize("is_sequence", [False, True])
def test_an_image_of_no_bytes_takes_the_default(tmp_path, generator, is_sequence):
    stored = [png(gradient(2, 2)), b"", png(gradient(2, 2))]
    records = [example(x=each) for each in stored]
    if is_sequence:
        records = [example({"x": stored})]
    options = {"data_format": "png", "is_sequence": is_sequence, "keep_null": not is_sequence}
    specs = {"x": Spec((2, 2, 3), "uint8", default=9, **options)}
    [batch] = batches(generator(write(tmp_path / "a", records), feature_spec=specs, batch_size=3))
    wanted = [gradient(2, 2), np.full((2, 2, 3), 9), gradient(2, 2)]
    np.testing.assert_array_equal(batch["x"].reshape(3, 2, 2, 3), wanted)
    assert is_sequence or batch["x_is_null"].tolist() == [False, True, False]
