import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import input_gen as ig
from tests.helpers import assert_same, gradient

RANDOM = np.random.default_rng(0)
PHOTOS = np.stack([gradient(16, 24)] * 5)
FEATURES = {
    "photo": PHOTOS,
    "clip": {"frames": np.stack([PHOTOS, PHOTOS], axis=1).astype(np.float32) / 255},
    "depth": RANDOM.integers(0, 2**16, (5, 4, 4, 1), np.uint16),
    "exact": RANDOM.random((5, 4, 4, 3), np.float32),
    "other": np.arange(5),
}
SPECS = {
    "photo": ig.FeatureSpec((16, 24, 3), "uint8", data_format="jpeg"),
    "clip": {
        "frames": ig.FeatureSpec((16, 24, 3), "float32", data_format="jpeg", is_sequence=True)
    },
    "depth": ig.FeatureSpec((4, 4, 1), "uint16", data_format="png"),
    "exact": ig.FeatureSpec((4, 4, 3), "float32", data_format="png"),
    "other": ig.FeatureSpec((), "int64"),
}
LABEL_SPEC = ig.FeatureSpec((16, 24, 3), "uint8", data_format="png")


@pytest.mark.parametrize("has_labels", [True, False])
def test_structure_shapes_and_dtypes_come_back(has_labels):
    original = tf.data.Dataset.from_tensor_slices(
        (FEATURES, PHOTOS) if has_labels else FEATURES
    ).batch(3)
    compressed = original.map(ig.create_compress_fn(SPECS, LABEL_SPEC))
    restored = compressed.map(ig.create_decompress_fn(SPECS, LABEL_SPEC))
    assert restored.element_spec == original.element_spec
    for found, wanted in zip(
        restored.as_numpy_iterator(), original.as_numpy_iterator(), strict=True
    ):
        if has_labels:
            assert_same(found[1], wanted[1])
            found, wanted = found[0], wanted[0]
        np.testing.assert_allclose(found.pop("photo"), wanted.pop("photo").astype(int), atol=14)
        np.testing.assert_allclose(
            found.pop("clip")["frames"], wanted.pop("clip")["frames"], atol=0.06
        )
        assert_same(found, wanted)


def test_images_travel_in_their_formats():
    compressed = ig.create_compress_fn(SPECS, None)(tf.nest.map_structure(tf.constant, FEATURES))
    formats = [
        Image.open(io.BytesIO(compressed[key][0].numpy())).format for key in ("photo", "depth")
    ]
    assert formats == ["JPEG", "PNG"]


@pytest.mark.parametrize("value", [1.5, -0.1, np.nan])
def test_a_float_out_of_range_is_never_clipped(value):
    pixels = np.zeros((1, 4, 4, 3), np.float32)
    pixels[0, 1, 1, 1] = value
    compress = ig.create_compress_fn(
        {"x": ig.FeatureSpec((4, 4, 3), "float32", data_format="jpeg")}, None
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"feature x .*\[0, 1\]. Normalize"):
        list(tf.data.Dataset.from_tensors({"x": pixels}).map(compress))
