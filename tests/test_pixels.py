"""How far fitted pixels differ between the ways to decode them."""

import io
import struct
import zlib

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import input_gen as ig
from input_gen.binding import binding_of
from input_gen.engine.columns.stacking import unstacked
from input_gen.engine.columns.strings import as_strings
from input_gen.engine.images import kept_pixels
from input_gen.engine.images.decoder import Crops
from input_gen.engine.images.small_pngs import decode_together
from input_gen.engine.rows import rows_of_records
from input_gen.formats.records.decoder import ExampleDecoder
from input_gen.specs.schema import BOX, Schema
from input_gen.tf.graphs import compile_op
from input_gen.tf.records.graph_parser import Parser
from tests.helpers import assert_same, batches, example, png, reading, write

CROP = ig.RandomResizedCrop((0.3, 1))
_NOISE = np.random.default_rng(0)


def noise(height, width, channels=3, dtype=np.uint8):
    return _NOISE.integers(0, np.iinfo(dtype).max, (height, width, channels), dtype, endpoint=True)


def as_jpeg(pixels, **options):
    Image.fromarray(pixels.squeeze()).save(file := io.BytesIO(), "jpeg", quality=95, **options)
    return file.getvalue()


def waves(height, width):
    """Each channel changes by up to 2 levels a pixel, so a shift by a few pixels shows."""
    rows, columns = np.mgrid[:height, :width] / 64
    planes = np.sin([rows, columns, (rows + columns) / 2])
    return np.round(127.5 + 127 * planes.transpose(1, 2, 0)).astype(np.uint8)


def decoder(specs, in_python):
    """The engine's or the graph's. Both get the same random numbers."""
    parse = compile_op(Parser(specs), *_RECORDS_AND_SEED)
    engine = ExampleDecoder(Schema(specs), "train", str)

    def decode(images, seed=0):
        records = [example(**each) for each in images]
        if not (in_python and records):
            return parse(np.array(records, object), np.array([seed, 0]))
        draws = tf.random.stateless_uniform([len(records), 4], np.array([seed, 0])).numpy()
        rows = rows_of_records(np.arange(len(records)), as_strings(records))
        columns = unstacked(engine.stacks([rows], Crops(draws)), engine.stack_specs)
        return {key.removeprefix("features/"): column for key, column in columns.items()}

    return decode


_RECORDS_AND_SEED = tf.TensorSpec([None], tf.string), tf.TensorSpec([2], tf.int64)
_MIXED = [
    *(as_jpeg(noise(20 + 7 * n, 90 - 3 * n), subsampling=n % 3) for n in range(11)),
    as_jpeg(noise(33, 47), progressive=True),
    as_jpeg(noise(33, 47, 1)),
    png(noise(9, 70)),
]


@pytest.mark.by_version
@pytest.mark.parametrize(
    ("dtype", "channels", "stored", "most"),
    [
        ("uint8", 3, "jpeg", 1),
        ("uint8", 1, "jpeg", 1),
        ("uint8", 4, "png", 1),
        ("uint16", 3, "png", 1),
        ("float32", 3, "jpeg", 1e-4),
        ("float32", 3, "png", 1e-4),
    ],
)
def test_the_tuned_path_differs_from_the_portable_one_only_in_rounding(
    dtype, channels, stored, most
):
    spec = ig.FeatureSpec(
        (24, 40, channels), dtype, name="x", data_format=stored, fit=CROP, convert=True
    )
    tuned, portable = (decoder({"x": spec}, in_python) for in_python in (True, False))
    deep = [png(noise(50, 30, 3, np.uint16))] * (stored == "png")

    @hypothesis.given(st.lists(st.sampled_from(_MIXED + deep), max_size=20), st.integers(0, 99))
    @hypothesis.example(_MIXED + deep, 0)
    def compare(encoded, seed):
        found, wanted = (each([{"x": x} for x in encoded], seed)["x"] for each in (tuned, portable))
        assert found.dtype == wanted.dtype and found.shape == (len(encoded), *spec.shape)
        assert np.abs(found.astype(float) - wanted).max(initial=0) <= most
        assert dtype != "float32" or found.max(initial=0) <= 1

    compare()


@pytest.mark.slow
@pytest.mark.parametrize("in_python", [True, False])
def test_a_large_jpeg_is_reduced_and_its_mask_lines_up(in_python):
    height, width = 1501, 2003  # No scale divides these.
    pixels = waves(height, width)
    images = {
        size: ig.FeatureSpec((size, size, 3), "uint8", name="x", data_format="jpeg")
        for size in (96, 200, 500)
    }
    crop = ig.RandomResizedCrop((0.4, 1))
    specs = {f"x{size}": x.replace(fit=crop, keep_box=True) for size, x in images.items()}
    specs["whole"] = images[96].replace(fit=ig.Resize(), keep_box=True)
    mask = ig.FeatureSpec(
        (96, 96, 1), "uint8", name="mask", data_format="png", fit=ig.MaskOf("x96")
    )
    stored = {"x": as_jpeg(pixels, subsampling=0), "mask": png(pixels[..., 2:])}
    found = decoder(specs | {"mask": mask}, in_python)([stored] * 4)
    for key, spec in specs.items():
        for image, box in zip(found[key], found[key + BOX], strict=True):
            top, left, bottom, right = np.round(box * [height, width, height, width]).astype(int)
            wanted = tf.image.resize(pixels[top:bottom, left:right], spec.shape[:2]).numpy()
            # A shift by one stored pixel would add 1.3 to this.
            assert np.abs(image - wanted).mean() < 1, key
            assert np.abs(image - wanted).max() < 8, key
    assert np.abs(found["mask"][..., 0].astype(int) - found["x96"][..., 2]).mean() < 1


def test_only_a_large_jpeg_is_averaged_as_it_is_reduced():
    spec = ig.FeatureSpec((64, 64, 1), "uint8", name="x", data_format="jpeg", fit=ig.Resize())
    images = [{"x": as_jpeg(noise(side, side, 1))} for side in (1023, 1024)]
    sampled, averaged = decoder({"x": spec}, True)(images)["x"]
    assert sampled.std() > 30 and averaged.std() < 10


@pytest.mark.slow
def test_evaluation_and_an_export_give_the_same_pixels_but_for_rounding(tmp_path):
    spec = ig.FeatureSpec((32, 32, 3), "uint8", data_format="jpeg", fit=CROP, convert=True)
    records = [example(x=each) for each in (as_jpeg(noise(1100, 1200)), *_MIXED)]
    generator = reading(write(tmp_path / "a", records), feature_spec={"x": spec})
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        receiver = generator.create_serving_input_fn()()
        served = session.run(receiver.features, {receiver.receiver_tensors["examples"]: records})
    (evaluated,) = batches(generator)
    difference = np.abs(evaluated["x"].astype(int) - served["x"])
    assert difference.max() <= 1 and not difference[0].any()


@pytest.mark.slow
@pytest.mark.parametrize("has_room", [True, False])
def test_a_cache_keeps_pixels_and_changes_no_crop(tmp_path, monkeypatch, has_room):
    monkeypatch.setattr(kept_pixels.KeptPixels, "has_room", lambda _: has_room)
    spec = ig.FeatureSpec(
        (16, 16, 3), "uint8", name="x", data_format="jpeg", fit=CROP, convert=True
    )
    specs = {"bytes": spec, "floats": spec.replace(dtype=tf.float32, data_format="png")}
    path = write(tmp_path / "a", [{"x": x} for x in (as_jpeg(noise(1100, 1200)), *_MIXED)])
    plain, cached = (
        reading(path, feature_spec=specs, batch_size=15, cache=x) for x in (False, True)
    )
    assert_same(batches(cached, "train", 8), batches(plain, "train", 8))
    assert len(binding_of(cached).kept.pixels.images) == 2 * 15 * has_room


def stored_in_every_way():
    """Pillow writes these, which neither decoder uses."""
    colours = Image.fromarray(noise(13, 21))
    ways = [
        *((colours.convert(mode), "png", {}) for mode in ("1", "L", "LA", "P", "RGB")),
        (Image.fromarray(noise(13, 21, 4)), "png", {}),
        (Image.fromarray(noise(13, 21, 2)), "png", {}),
        (colours.quantize(4), "png", {"bits": 2, "transparency": 1}),
        (colours.convert("L"), "png", {"transparency": colours.convert("L").getpixel((0, 0))}),
        (colours, "png", {"transparency": colours.getpixel((0, 0))}),
        (Image.fromarray(noise(13, 21, 1, np.uint16)[..., 0]), "png", {}),
        *((colours, "jpeg", {"subsampling": n, "progressive": n == 1}) for n in range(3)),
        (colours.convert("L"), "jpeg", {}),
    ]
    for image, kind, options in ways:
        image.save(file := io.BytesIO(), kind, **options)
        yield file.getvalue()
    yield png(noise(13, 21, 3, np.uint16))
    yield png(noise(13, 21, 4, np.uint16))


@pytest.mark.by_version
@pytest.mark.parametrize("channels", [1, 3, 4, None])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_without_a_fit_the_pixels_are_exactly_tensorflows(dtype, channels):
    spec = ig.FeatureSpec((13, 21, channels), dtype, name="x", data_format="png", convert=True)
    images = [{"x": each} for each in stored_in_every_way()]
    found, wanted = (decoder({"x": spec}, in_python)(images)["x"] for in_python in (True, False))
    for own, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(wanted), strict=True):
        np.testing.assert_array_equal(own, theirs)


def test_a_jpeg_of_inks_is_decoded_as_tensorflow_does():
    Image.fromarray(noise(13, 21)).convert("CMYK").save(file := io.BytesIO(), "jpeg")
    spec = ig.FeatureSpec((13, 21, 3), "uint8", name="x", data_format="jpeg")
    (found,) = decoder({"x": spec}, True)([{"x": file.getvalue()}])["x"]
    np.testing.assert_array_equal(found, tf.io.decode_jpeg(file.getvalue(), 3))


@pytest.mark.by_version
@pytest.mark.parametrize("size", [(7, 11), (24, 40), (100, 130)])
def test_antialiased_pixels_are_exactly_those_of_an_export(size):
    fit = ig.RandomResizedCrop(antialias=True)
    spec = ig.FeatureSpec((*size, 3), "uint8", name="x", data_format="jpeg", fit=fit)
    images = [{"x": each} for each in _MIXED]
    found, wanted = (decoder({"x": spec}, in_python)(images)["x"] for in_python in (True, False))
    np.testing.assert_array_equal(found, wanted)


def png_by_hand(pixels, filters, *, pieces=1):
    """Each line has the filter given. No encoder lets one choose them."""
    height, width, channels = pixels.shape
    values = np.pad(pixels.astype(int), [(1, 0), (1, 0), (0, 0)])
    left, above, corner = values[1:, :-1], values[:-1, 1:], values[:-1, :-1]
    neighbours = np.stack([left, above, corner])
    nearest = np.abs(left + above - corner - neighbours).argmin(axis=0)
    guesses = [0 * left, left, above, (left + above) // 2, np.choose(nearest, neighbours)]
    lines = (
        bytes([n]) + np.uint8(pixels[y] - guesses[n][y]).tobytes() for y, n in enumerate(filters)
    )
    stream = np.frombuffer(zlib.compress(b"".join(lines)), np.uint8)
    header = struct.pack(">IIBBxxx", width, height, 8, {1: 0, 3: 2, 4: 6}[channels])
    chunks = [
        b"IHDR" + header,
        b"tEXta\0b",
        *(b"IDAT" + x.tobytes() for x in np.array_split(stream, pieces)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_small_pngs_are_decoded_together_as_pillow_decodes_each(channels):
    images = [
        png_by_hand(noise(7, 5, channels), np.roll([0, 1, 2, 3, 4, 4, 3], n), pieces=n + 1)
        for n in range(7)
    ]
    found = decode_together(as_strings(images), (7, 5, channels))
    wanted = [np.atleast_3d(Image.open(io.BytesIO(each))) for each in images]
    np.testing.assert_array_equal(found, wanted)


@settings(max_examples=300)
@given(st.integers(0, 2), st.integers(0, 200), st.integers(0, 255), st.booleans())
def test_a_damaged_png_never_changes_the_pixels_of_a_run(image, at, byte, is_cut):
    pixels = np.random.default_rng(0).integers(256, size=(3, 7, 5, 1), dtype=np.uint8)
    images = [bytearray(png_by_hand(each, [4] * 7, pieces=2)) for each in pixels]
    at %= len(images[image])
    images[image][at : None if is_cut else at + 1] = [byte]
    found = decode_together(as_strings(list(map(bytes, images))), (7, 5, 1))
    assert found is None or np.array_equal(found, pixels)
