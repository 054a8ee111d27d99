"""`MaskOf`, `keep_box`, `eval_fraction`, `antialias` and `convert`, against Pillow."""

import io

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import DATA_ERRORS, batches, example, gradient, png, read, reading, write

RANDOM = np.random.default_rng(0)
IDS = RANDOM.choice(np.uint8([0, 15, 255]), (60, 90))
MASK = ig.FeatureSpec((20, 20, 1), "uint8", data_format="png", fit=ig.MaskOf("image"))


def saved(image, kind="png", **options):
    image.save(result := io.BytesIO(), kind, **options)
    return result.getvalue()


def with_palette(ids, **options):
    image = PIL.Image.fromarray(ids)
    image.putpalette(RANDOM.integers(0, 256, 3 * (int(ids.max()) + 1)).tolist())
    return saved(image, **options)


def image_spec(shape, fit, **options):
    return ig.FeatureSpec(shape, "uint8", data_format="png", fit=fit, **options)


def nearest(ids, box, size):
    """The ids under the centres of a grid over a window, which is given in shares."""
    rows, columns = (
        (low + (np.arange(count) + 0.5) * (high - low) / count + 1e-6).astype(int)
        for (low, high), count in zip(
            np.round(box.reshape(2, 2) * ids.shape * 2).T / 2, size, strict=True
        )
    )
    return ids[rows[:, None], columns]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ids", "data", "dtype"),
    [
        (IDS, with_palette(IDS), "uint8"),
        (IDS, with_palette(IDS, transparency=15), "int32"),
        (IDS % 4, with_palette(IDS % 4, bits=2), "uint8"),
        (IDS, saved(PIL.Image.fromarray(IDS)), "uint16"),
        (IDS > 0, saved(PIL.Image.fromarray(IDS > 0)), "int64"),
        (IDS * np.uint16(200), png(IDS[..., None] * np.uint16(200)), "int32"),
    ],
    ids=["palette", "with alpha", "two bits", "grey", "one bit", "sixteen bits"],
)
def test_a_mask_gives_the_ids_that_it_stores(tmp_path, ids, data, dtype):
    specs = {
        "image": image_spec((8, 8, 3), ig.Resize()),
        "mask": MASK.replace(dtype=dtype, shape=(24, 40, 1)),
    }
    batch = read(tmp_path, [{"image": png(gradient(60, 90)), "mask": data}], specs)
    wanted = PIL.Image.fromarray(ids.astype(np.int32)).resize((40, 24), PIL.Image.NEAREST)
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], wanted)
    assert (
        batch["mask"].dtype == dtype
        and not ig.validate(reading(tmp_path / "records", feature_spec=specs)).problems
    )


def sources(folder, specs, pixels, ids):
    """The same image and mask, from each kind of source."""
    image, mask = png(pixels), with_palette(ids)
    options = {"feature_spec": {"image": specs["image"]}, "label_spec": {"mask": specs["mask"]}}
    pq.write_table(pa.table({"image": [image] * 8, "mask": [mask] * 8}), folder / "t.parquet")
    files = {
        key: write(folder / key, [{key: x}] * 8) for key, x in [("image", image), ("mask", mask)]
    }
    joined = {
        "feature_spec": {"image": specs["image"].replace(dataset_key="image")},
        "label_spec": {"mask": specs["mask"].replace(dataset_key="mask")},
    }
    both = write(folder / "both", [{"image": image, "mask": mask}] * 8)
    plain = {
        side: {k: x.replace(data_format=None) for k, x in own.items()}
        for side, own in options.items()
    }
    return {
        "records": lambda: reading(both, **options),
        "cached": lambda: reading(both, cache=True, **options),
        "table": lambda: ig.TableInputGenerator(folder / "t.parquet", **options),
        "dataset map": lambda: ig.DatasetMapInputGenerator(files, **joined),
        "arrays": lambda: ig.ArrayInputGenerator(
            {"image": [pixels] * 8}, {"mask": [ids] * 8}, **plain
        ),
        "pillow": lambda: ig.IndexedInputGenerator(
            [
                (
                    {"image": PIL.Image.open(io.BytesIO(image))},
                    {"mask": PIL.Image.open(io.BytesIO(mask))},
                )
            ]
            * 8,
            **plain,
        ),
        "mixture": lambda: ig.MixtureInputGenerator(
            {"a": reading(both), "b": ig.TableInputGenerator(folder / "t.parquet")}, **options
        ),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["records", "cached", "table", "dataset map", "arrays", "pillow", "mixture"]
)
def test_an_image_its_box_and_its_mask_have_one_window(tmp_path, kind):
    """The specs differ in their aspect ratios, and the mask is stored at half the size."""
    pixels = np.stack([*np.mgrid[:120, :180], np.zeros((120, 180))], axis=-1).astype(np.uint8)
    specs = {"image": image_spec((16, 32, 3), ig.RandomResizedCrop(), keep_box=True), "mask": MASK}
    generator = sources(tmp_path, specs, pixels, IDS)[kind]()
    for mode, windows in [("train", 25), ("eval", 1)]:
        features, labels = batches(generator, mode, 1)[0]
        assert len(np.unique(features["image_box"], axis=0)) >= windows
        for image, box, mask in zip(
            features["image"], features["image_box"], labels["mask"], strict=True
        ):
            centre = (box[:2] + box[2:]) / 2 * (120, 180) - 0.5
            np.testing.assert_allclose(image[..., :2].mean(axis=(0, 1)), centre, atol=0.51)
            np.testing.assert_array_equal(mask[..., 0], nearest(IDS, box, (20, 20)))
    np.testing.assert_allclose(box, [0.125, 0, 0.875, 1])


@pytest.mark.slow
def test_the_frames_of_a_sequence_and_their_masks_share_a_window(tmp_path):
    lists = {"image": [png(IDS[..., None])] * 3, "mask": [with_palette(IDS)] * 3}
    fit = ig.RandomResizedCrop()
    specs = {
        "image": image_spec((20, 20, 1), fit, is_sequence=True, keep_box=True),
        "mask": MASK.replace(is_sequence=True),
    }
    (batch,) = batches(
        reading(write(tmp_path / "r", [example(lists)]), feature_spec=specs), "train", 1
    )
    for box, masks in zip(batch["image_box"], batch["mask"], strict=True):
        np.testing.assert_array_equal(masks[..., 0], [nearest(IDS, box, (20, 20))] * 3)


def test_eval_fraction_takes_the_usual_centre_crop(tmp_path):
    pixels = RANDOM.integers(0, 256, (256, 320, 3), np.uint8)
    specs = {"image": image_spec((224, 224, 3), ig.RandomResizedCrop(eval_fraction=0.875))}
    np.testing.assert_array_equal(
        read(tmp_path, [{"image": png(pixels)}], specs)["image"][0], pixels[16:240, 48:272]
    )


@pytest.mark.slow
@pytest.mark.parametrize("fit", [ig.Resize, ig.RandomResizedCrop])
def test_antialias_agrees_with_pillow(tmp_path, fit):
    pixels = RANDOM.integers(0, 256, (200, 200, 3), np.uint8)
    wanted = np.asarray(PIL.Image.fromarray(pixels).resize((24, 24), PIL.Image.BILINEAR), int)
    specs = {
        x: image_spec((24, 24, 3), fit(antialias=x == "smooth"), name="image")
        for x in ("smooth", "plain")
    }
    batch = read(tmp_path, [{"image": png(pixels)}], specs)
    assert abs(batch["smooth"] - wanted).max() <= 1 and abs(batch["plain"] - wanted).mean() > 20


@pytest.mark.parametrize("channels", [1, 3])
def test_convert_drops_colour_alpha_and_depth(tmp_path, channels):
    colours = gradient(10, 12, 4)
    stored = [colours, colours[..., :3], colours[..., :3] * np.uint16(257)]
    spec = ig.FeatureSpec((10, 12, channels), "uint8", data_format="png", convert=True)
    white = PIL.Image.new("RGBA", (12, 10), "white")
    opaque = PIL.Image.fromarray(colours[..., :3])
    images = [PIL.Image.alpha_composite(white, PIL.Image.fromarray(colours)), opaque, opaque]
    wanted = [np.atleast_3d(x.convert("L" if channels == 1 else "RGB")) for x in images]
    records = [{"image": png(each)} for each in stored]
    arrays = ig.IndexedInputGenerator([{"image": x} for x in stored], feature_spec={"image": spec})
    for batch in (read(tmp_path, records, {"image": spec}), batches(arrays)[0]):
        assert abs(batch["image"].astype(int) - wanted).max() <= 1
    with pytest.raises(DATA_ERRORS, match="4 channels.*or set convert=True"):
        read(tmp_path, records, {"image": spec.replace(convert=False)})


def test_the_new_options_are_stored_and_leave_old_specs_as_they_were(tmp_path):
    fit = ig.RandomResizedCrop(eval_fraction=0.875, antialias=True)
    specs = {"image": image_spec((8, 8, 3), fit, keep_box=True, convert=True), "mask": MASK}
    ig.save_specs(specs, tmp_path / "new.json")
    assert ig.load_specs(tmp_path / "new.json") == specs
    ig.save_specs(image_spec((8, 8, 3), ig.RandomResizedCrop()), tmp_path / "old.json")
    assert (
        "antialias" not in (tmp_path / "old.json").read_text() and repr(ig.Resize()) == "Resize()"
    )


def test_mistakes_are_explained(tmp_path):
    records = [{"image": png(gradient(60, 90)), "mask": with_palette(IDS)}]
    image = image_spec((8, 8, 3), ig.Resize())
    with pytest.raises(ig.SpecError, match="Unknown image 'image'.*Choose from 'photo'"):
        read(tmp_path, records, {"photo": image, "mask": MASK})
    with pytest.raises(DATA_ERRORS, match=r"If it is a mask, fit=MaskOf\('image'\)"):
        read(tmp_path, records, {"mask": MASK.replace(fit=ig.Resize())})
    with pytest.raises(DATA_ERRORS, match="record 0: feature 'mask' is an image with 3 channels"):
        read(tmp_path, [records[0] | {"mask": records[0]["image"]}], {"image": image, "mask": MASK})
    with pytest.raises(DATA_ERRORS, match="record 0: feature 'mask' .* cut off"):
        read(
            tmp_path,
            [records[0] | {"mask": records[0]["mask"][:90]}],
            {"image": image, "mask": MASK},
        )
    with pytest.raises(ig.SpecError, match="needs a fit"):
        ig.FeatureSpec((8, 8, 3), "uint8", keep_box=True)


def test_show_draws_masks_and_boxes_where_the_model_gets_them():
    ids = np.zeros((1, 40, 40), np.uint8)
    ids[0, :20, 20:] = 3
    specs = {"image": ig.FeatureSpec((20, 20, 3), "uint8", fit=ig.Resize(), keep_box=True)}
    generator = ig.ArrayInputGenerator(
        {"image": gradient(40, 40)[None]},
        {"mask": ids, "boxes": np.float32([[[0.25, 0.5, 1, 0.75], [0, 0, 0, 0]]])},
        feature_spec=specs,
        label_spec={"mask": MASK, "boxes": ig.FeatureSpec((None, 4), tf.float32)},
    )
    (axes,) = ig.show(generator, "eval", 1).axes
    _, mask = axes.images
    np.testing.assert_array_equal(mask.get_array()[..., 3] > 0, ids[0, ::2, ::2] > 0)
    assert [tuple(each.get_bbox().bounds) for each in axes.patches] == [(9.5, 4.5, 5, 15)]
