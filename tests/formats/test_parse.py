import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import input_gen as ig
from input_gen import FeatureSpec as Spec
from input_gen.engine.columns.strings import as_strings
from input_gen.engine.rows import rows_of_records
from input_gen.formats.records.decoder import ExampleDecoder
from input_gen.specs.schema import Schema
from input_gen.tf.records.graph_parser import Parser
from tests.helpers import (
    WithoutPython,
    assert_same,
    batches,
    example,
    gradient,
    jpeg,
    png,
    read,
    write,
)

pytestmark = pytest.mark.by_version

NO_KIND = tf.train.Feature()
NO_INTEGERS = np.zeros(0, np.int64)


def pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def test_raw_float64_is_exact(tmp_path):
    values = np.array([0.1, 1e300, -3])
    batch = read(
        tmp_path, [{"x": values.tobytes()}], {"x": Spec((3,), "float64", data_format="raw")}
    )
    assert batch["x"].tolist() == [values.tolist()]


def test_sixteen_bit_png(tmp_path):
    pixels = np.array([[0, 256], [40000, 65535]], np.uint16)
    Image.fromarray(pixels).save(data := io.BytesIO(), "png")
    batch = read(
        tmp_path, [{"x": data.getvalue()}], {"x": Spec((2, 2, 1), "uint16", data_format="png")}
    )
    assert_same(batch["x"][0, ..., 0], pixels)


def test_every_way_to_be_missing_gives_the_default(tmp_path):
    records = [{"x": 5}, {}, {"x": NO_KIND}, {"x": NO_INTEGERS}]
    assert read(tmp_path, records, {"x": Spec((), "int64", default=0)})["x"].tolist() == [
        5,
        0,
        0,
        0,
    ]


def test_a_late_empty_list_takes_the_default_too(tmp_path):
    records = [{"x": 5}, {}] * 20 + [{"x": NO_INTEGERS}]
    batch = read(tmp_path, records, {"x": Spec((), "uint8", default=7)})
    assert batch["x"].tolist() == [5, 7] * 20 + [7]


def test_defaults_of_every_kind(tmp_path):
    specs = {
        "pair": Spec((2,), "float32", default=[1, 2]),
        "raw": Spec((2,), "int16", data_format="raw", default=-1),
        "list": Spec((None,), "int64", default=[8, 9]),
        "image": Spec((2, 2, 3), "uint8", data_format="jpeg", default=7),
        "text": Spec((), "string", default="?"),
    }
    batch = read(tmp_path, [{}, {"list": NO_INTEGERS, "text": b"a", "pair": [3.0, 4.0]}], specs)
    assert batch["pair"].tolist() == [[1, 2], [3, 4]] and batch["raw"].tolist() == [[-1, -1]] * 2
    assert batch["list"].tolist() == [[8, 9], [0, 0]] and batch["text"].tolist() == [b"?", b"a"]
    assert (batch["image"] == 7).all()


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_png_matches_pillow(tmp_path, channels):
    data = png(gradient(5, 7, channels))
    spec = Spec((5, 7, channels), "uint8", data_format="png")
    batch = read(
        tmp_path, [{"x": data}] * 9, {"x": spec, "f": spec.replace(name="x", dtype="float32")}
    )
    assert_same(batch["x"][8].squeeze(), pillow(data))
    np.testing.assert_allclose(batch["f"][8].squeeze(), pillow(data) / 255, atol=1e-6)


def test_jpeg_matches_pillow_and_grey_widens(tmp_path):
    data = [jpeg(gradient(16, 24)), jpeg(gradient(16, 24, 1))]
    batch = read(
        tmp_path, [{"x": x} for x in data], {"x": Spec((16, 24, 3), "uint8", data_format="jpeg")}
    )
    # TensorFlow's default inverse DCT is the quick one, and Pillow's the exact one.
    assert np.abs(batch["x"][0] - pillow(data[0]).astype(int)).mean() < 2
    assert np.abs(batch["x"][1] - pillow(data[1]).astype(int)[..., None]).mean() < 2


def test_padding_limits_and_shapes(tmp_path):
    specs = {
        "padded": Spec((None, 2), "int32", name="x", pad_value=-1, keep_shape=True),
        "fixed": Spec((None,), "int64", name="x", max_shape=(5,)),
        "cut": Spec((None,), "int64", name="x", max_shape=(3,), truncate=True, keep_shape=True),
    }
    batch = read(tmp_path, [{"x": [1, 2, 3, 4]}, {"x": [5, 6]}, {"x": NO_INTEGERS}], specs)
    assert batch["padded"].tolist() == [[[1, 2], [3, 4]], [[5, 6], [-1, -1]], [[-1, -1]] * 2]
    assert batch["padded_shape"].tolist() == [[2, 2], [1, 2], [0, 2]]
    assert batch["fixed"].tolist() == [[1, 2, 3, 4, 0], [5, 6, 0, 0, 0], [0] * 5]
    assert batch["cut"].tolist() == [[1, 2, 3], [5, 6, 0], [0] * 3]
    assert batch["cut_shape"].tolist() == [[3], [2], [0]]


@pytest.mark.slow
def test_sequences_with_images_and_steps_of_varying_length(tmp_path):
    frame = gradient(4, 4)
    records = [
        example({"words": [[1, 2], [3]], "frames": [png(frame)] * 2}, id=0),
        example({"words": [[4, 5, 6]], "frames": []}, id=1),
    ]
    specs = {
        "id": Spec((), "int64"),
        "words": Spec((None,), "int64", is_sequence=True, keep_shape=True),
        "frames": Spec((4, 4, 3), "uint8", data_format="png", is_sequence=True),
    }
    batch = read(tmp_path, records, specs)
    assert batch["words"].tolist() == [[[1, 2, 0], [3, 0, 0]], [[4, 5, 6], [0, 0, 0]]]
    assert batch["words_shape"].tolist() == [[2, 2], [1, 3]]
    assert_same(batch["frames"], np.array([[frame, frame], [0 * frame, 0 * frame]]))


@pytest.mark.parametrize("encode", [png, jpeg])
def test_fit_resizes_and_takes_the_centre_outside_training(tmp_path, encode):
    image = gradient(32, 64)
    spec = Spec((16, 16, 3), "uint8", name="x", data_format="jpeg")
    specs = {
        "whole": spec.replace(fit=ig.Resize()),
        "centre": spec.replace(fit=ig.RandomResizedCrop()),
    }
    batch = read(tmp_path, [{"x": encode(image)}], specs)
    np.testing.assert_allclose(
        batch["whole"][0], image.reshape(16, 2, 16, 4, 3).mean((1, 3)), atol=5
    )
    np.testing.assert_allclose(
        batch["centre"][0], image[:, 16:48].reshape(16, 2, 16, 2, 3).mean((1, 3)), atol=5
    )


def test_random_crops_cover_the_asked_area_and_keep_a_pair_aligned(tmp_path):
    """The mask is stored in another way and fitted to another size, but with the same aspect."""
    fit, pixels = ig.RandomResizedCrop(area=(0.25, 0.5)), gradient(60, 80)
    specs = {
        "image": Spec((32, 32, 3), "float32", data_format="png", fit=fit),
        "mask": Spec((16, 16, 2), "float32", shape_key="size", fit=fit),
    }
    record = {"image": png(pixels), "mask": 1 - pixels[..., :2] / 255, "size": [60, 80, 2]}
    path = write(tmp_path / "a", [record])
    generator = ig.FilePatternInputGenerator(path, feature_spec=specs, batch_size=64)
    (batch,) = batches(generator, "train", 1)
    places = batch["image"][..., :2]  # The two gradients tell where each pixel came from.
    areas = np.ptp(places, axis=(1, 2)).prod(axis=1)
    assert 0.21 < areas.min() < 0.3 and 0.43 < areas.max() < 0.52
    assert np.ptp(places.mean(axis=(1, 2)), axis=0).min() > 0.2
    halved = places.reshape(64, 16, 2, 16, 2, 2).mean(axis=(2, 4))
    np.testing.assert_allclose(1 - batch["mask"], halved, atol=0.01)


IMAGE = Spec((28, 28, 1), "uint8", data_format="png")
GOOD_IMAGE = png(gradient(28, 28, 1))
FAULTS = {
    "too many values": (Spec((4,), "float32"), [1.0] * 4, [1.0] * 6, r"has 6 values.*\(4,\)"),
    "raw bytes": (
        Spec((3,), "float32", data_format="raw"),
        bytes(12),
        bytes(24),
        "24 bytes.*takes 12",
    ),
    "out of range": (Spec((), "uint8"), 3, 300, "holds 300"),
    "empty image": (IMAGE, GOOD_IMAGE, b"", "is empty"),
    "cut image": (IMAGE, GOOD_IMAGE, GOOD_IMAGE[:70], "cut off"),
    "image size": (IMAGE, GOOD_IMAGE, png(gradient(32, 32, 1)), r"\(32, 32, 1\).*fit"),
    "cut jpeg under a crop": (
        Spec((8, 8, 3), "uint8", data_format="jpeg", fit=ig.Resize()),
        jpeg(gradient(64, 64)),
        jpeg(gradient(64, 64))[:-300],
        "cut off",
    ),
    "colour": (IMAGE, GOOD_IMAGE, png(gradient(28, 28)), "3 channels"),
    "depth": (IMAGE, GOOD_IMAGE, png(np.zeros((28, 28, 1), np.uint16)), "16-bit"),
    "bool": (Spec((), "bool"), 1, 2, "holds 2"),
    "overflow": (Spec((), "float16"), 1.0, 1e9, "float16 cannot"),
    "kind": (Spec((), "int64"), 1, 1.5, "holds floats"),
    "missing": (Spec((), "int64"), 1, None, "is missing. The keys there are 'other'"),
    "missing list": (Spec((None,), "int64"), NO_INTEGERS, None, "is missing"),
    "too long": (Spec((None,), "int64", max_shape=(2,)), [1], [1, 2, 3], "beyond its max_shape"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_late_fault_names_its_file_record_and_key(tmp_path, fault):
    spec, good, bad, message = FAULTS[fault]
    records = [{"x": good}] * 40 + [{"other": 1} if bad is None else {"x": bad}, {"x": good}]
    path = write(tmp_path / "late", records)
    generator = ig.FilePatternInputGenerator(
        path, feature_spec={"x": spec}, batch_size=4, num_epochs=1
    )
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=f"late, record 40: feature 'x' .*{message}"
    ):
        batches(generator, "train")


def test_an_early_fault_is_raised_when_the_input_fn_is_made(tmp_path):
    generator = ig.FilePatternInputGenerator(
        write(tmp_path / "a", [{"labl": 1}]), feature_spec={"label": Spec((), "int64")}
    )
    with pytest.raises(
        ig.DataError, match="a, record 0: feature 'label' is missing.*Did you mean 'labl'"
    ):
        generator.create_dataset_input_fn("train")


ODD_SPECS = [
    *(spec for spec, *_ in FAULTS.values()),
    Spec((None, 2), "int32", default=[]),
    Spec((2,), "float32", default=1),
    Spec((None,), "int16", data_format="raw"),
    Spec((None, None), "int64", shape_key="s"),
    Spec((None,), "string", is_sequence=True),
    Spec((), "int64", is_sequence=True, default=3, max_shape=(2,)),
    Spec((None, None, None, 3), "uint8", data_format="png"),
]
ODD_VALUES = [
    *(value for _, *values, _ in FAULTS.values() for value in values if value is not None),
    *(NO_KIND, [1, 2], [-1, -2], [2, 1], [2**40, 0], [GOOD_IMAGE] * 2),
]
odd_values = st.sampled_from(ODD_VALUES)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.sampled_from(ODD_SPECS),
    st.dictionaries(st.sampled_from("xs"), odd_values),
    st.dictionaries(st.just("x"), st.lists(odd_values, max_size=3)),
)
def test_the_explanation_agrees_with_the_parser(spec, context, lists):
    parser, record = Parser({"x": spec.replace(name="x")}), example(lists, **context)
    try:
        parser(tf.constant([record]))
        refused = False
    except (tf.errors.InvalidArgumentError, ValueError):
        refused = True
    rows = rows_of_records(np.zeros(1, int), as_strings([record]))
    _, faults = ExampleDecoder(Schema({"x": spec}), "eval", str).checked([rows])
    assert refused == bool(faults)


@pytest.mark.parametrize(("dtype", "top"), [("uint8", 255), ("float32", 1)])
def test_a_jpeg_among_transparent_pngs_is_opaque(tmp_path, dtype, top):
    records = [{"x": jpeg(gradient(16, 16))}, {"x": png(gradient(16, 16, 4))}]
    spec = Spec((16, 16, 4), dtype, name="x", data_format="png")
    for images in read(tmp_path, records, {"a": spec, "b": spec.replace(fit=ig.Resize())}).values():
        np.testing.assert_allclose(images[1] / top, gradient(16, 16, 4) / 255, atol=1e-5)
        assert np.abs(images[0, ..., :3] / top - gradient(16, 16) / 255).mean() < 0.02
        assert (images[0, ..., 3] == top).all()


@pytest.mark.slow
@pytest.mark.parametrize("fit", [None, ig.Resize()])
def test_large_images_stay_as_they_were_while_later_batches_are_written(tmp_path, fit):
    images = np.random.default_rng(0).integers(0, 256, (40, 80, 80, 3), np.uint8)
    path = write(tmp_path / "a", [{"x": png(image)} for image in images])
    specs = {"x": Spec((80, 80, 3), "uint8", data_format="png", fit=fit)}
    for kind in (ig.FilePatternInputGenerator, WithoutPython):
        generator = kind(path, feature_spec=specs, batch_size=8, shuffle=False, num_epochs=5)
        found = np.concatenate([batch["x"] for batch in batches(generator, "train")])
        assert (found == np.tile(images, (5, 1, 1, 1))).all()
