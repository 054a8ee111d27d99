import dataclasses

import gin
import numpy as np
import pytest
import tensorflow as tf

import input_gen as ig


def test_a_spec_is_a_frozen_value():
    spec = ig.FeatureSpec([2], np.float32, default=np.array([np.nan, 1]))
    same = ig.FeatureSpec(tf.TensorShape([2]), "float32", default=[float("nan"), 1.0])
    assert spec == same and len({spec, same}) == 1
    assert spec.shape == (2,) and spec.dtype == tf.float32
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.name = "x"


def test_repr_reads_as_the_call():
    spec = ig.FeatureSpec((None,), "int32", default=0, max_shape=(4,))
    assert repr(spec) == "FeatureSpec((None,), 'int32', default=0, max_shape=(4,))"


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((-1, 2), "float32", {}, "Write None"),
        (3, "float32", {}, "tuple of sizes"),
        ((1,) * 17, "float32", {}, "limit is 16"),
        ((), "flaot32", {}, "Did you mean 'float32'"),
        ((), "int64", {"data_format": "gif"}, "Unknown data_format"),
        ((), "string", {"data_format": "raw"}, "for numbers"),
        ((None, None), "uint8", {"data_format": "raw"}, "shape_key"),
        ((28, 28), "uint8", {"data_format": "png"}, "height, width, channels"),
        ((8, 8, 4), "uint8", {"data_format": "jpeg"}, "channels in"),
        ((8, 8, 3), "uint16", {"data_format": "jpeg"}, "not to uint16"),
        ((None, 8, 3), "uint8", {"data_format": "png", "fit": ig.Resize()}, "fixed"),
        ((8, 8, 3), "uint8", {"data_format": "png", "fit": ig.Resize}, "must be Resize"),
        ((None,), "int64", {"truncate": True}, "needs a max_shape"),
        ((None, 2), "int64", {"max_shape": (4, 3)}, "does not fit"),
        ((2,), "int64", {"default": [1, 2, 3]}, r"shape \(3,\)"),
        ((), "uint8", {"default": 300}, "300"),
        ((), "int64", {"default": "seven"}, "seven"),
        ((None,), "int64", {"pad_value": 0.5}, "0.5"),
        ((), "int64", {"name": ""}, "not empty"),
    ],
)
def test_impossible_specs_are_refused(shape, dtype, options, message):
    with pytest.raises(ig.SpecError, match=message):
        ig.FeatureSpec(shape, dtype, **options)


def test_specs_can_be_written_in_gin():
    gin.parse_config("""
        RandomInputGenerator.feature_spec = {'image': @image/FeatureSpec()}
        image/FeatureSpec.shape = (8, 8, 3)
        image/FeatureSpec.dtype = 'uint8'
        image/FeatureSpec.data_format = 'jpeg'
        image/FeatureSpec.fit = @RandomResizedCrop()
        RandomResizedCrop.area = (0.5, 1)
    """)
    wanted = ig.FeatureSpec(
        (8, 8, 3), "uint8", data_format="jpeg", fit=ig.RandomResizedCrop((0.5, 1))
    )
    assert ig.RandomInputGenerator().feature_spec == {"image": wanted}


def test_a_structure_holds_only_specs_and_has_a_depth_limit():
    with pytest.raises(ig.SpecError, match=r"feature_spec\['a'\]\['b'\]"):
        ig.RandomInputGenerator(feature_spec={"a": {"b": tf.TensorSpec([])}})
    deep = ig.FeatureSpec((), "int64")
    for _ in range(1000):
        deep = {"a": deep}
    with pytest.raises(ig.SpecError, match="nest 32 deep"):
        ig.RandomInputGenerator(feature_spec=deep)
