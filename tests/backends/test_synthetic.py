import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given

import input_gen as ig
from tests import strategies
from tests.helpers import batches


@pytest.mark.slow
@given(strategies.structures)
def test_any_specs_give_data(specs):
    for generator in (
        ig.RandomInputGenerator(feature_spec=specs, size=3),
        ig.ConstantInputGenerator(1, feature_spec=specs, size=3),
    ):
        (batch,) = batches(generator)
        for spec, array in zip(tf.nest.flatten(specs), tf.nest.flatten(batch), strict=True):
            assert tf.as_dtype(array.dtype) == spec.dtype
            assert tf.TensorShape([3, *[None] * spec.is_sequence, *spec.shape]).is_compatible_with(
                array.shape
            )


def test_values():
    specs = {"x": ig.FeatureSpec((2,), "uint8")}
    assert np.unique(
        batches(ig.ConstantInputGenerator(7, feature_spec=specs))[0]["x"]
    ).tolist() == [7]
    assert np.unique(batches(ig.RandomInputGenerator(feature_spec=specs))[0]["x"]).tolist() == [
        0,
        1,
    ]
    with pytest.raises(ig.SpecError, match="0.5"):
        batches(ig.ConstantInputGenerator(0.5, feature_spec=specs))
    with pytest.raises(ig.SpecError, match="needs feature_spec"):
        ig.RandomInputGenerator().create_dataset_input_fn("train")
