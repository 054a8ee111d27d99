import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import input_gen as ig
from tests.helpers import DATA_ERRORS, Recorder, batches, gradient

PICTURE = PIL.Image.fromarray(gradient(16, 24, 4))
FILES = {
    "Cat/a.JPG": "RGB",
    "Cat/b.png": "RGBA",
    "Cat/more/c.jpeg": "L",
    "Cat/more/d.jpg": "CMYK",
    "dog, ü/e.bmp": "RGB",
    "dog, ü/f.GIF": "P",
    "dog, ü/g.webp": "RGB",
    "dog, ü/h.tiff": "RGB",
}


@pytest.fixture
def folder(tmp_path):
    for name, mode in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        PICTURE.convert("RGB").convert(mode).save(tmp_path / name, quality=100, subsampling=0)
    for stray in ("README.md", "Cat/.DS_Store", "Cat/._a.JPG", "Cat/Thumbs.db", "Cat/notes.txt"):
        (tmp_path / stray).write_text("no image")
    for name in (".ipynb_checkpoints", "__MACOSX", "bird"):
        (tmp_path / name).mkdir()
    (tmp_path / "Cat" / "more" / "loop").symlink_to(tmp_path / "Cat")
    return tmp_path


def test_a_folder_as_people_keep_it(folder, caplog):
    ((features, labels),) = batches(ig.ImageFolderInputGenerator(folder))
    assert [each.decode() for each in features["path"]] == list(FILES)
    assert labels["label"].tolist() == [0] * 4 + [2] * 4
    wanted = np.stack([PIL.Image.open(folder / name).convert("RGB") for name in FILES])
    assert (
        abs(features["image"].astype(int) - wanted).mean(axis=(1, 2, 3)).max() < 3
    )  # JPEG decoders round differently.
    assert "Passed over 2 file(s)" in caplog.text and "no image of 'bird'" in caplog.text


@pytest.mark.slow
def test_it_keeps_the_promises(folder):
    spec = ig.FeatureSpec((8, 8, 3), "float32", fit=ig.RandomResizedCrop(), convert=True)
    specs = {"image": spec, "path": ig.FeatureSpec((), "string")}
    ig.testing.check_generator(lambda: ig.create("image_folder", folder, feature_spec=specs))


@pytest.mark.slow
def test_show_names_the_classes(folder):
    figure = ig.show(ig.ImageFolderInputGenerator(folder, label_keys="label"), "eval", 8)
    assert [axes.get_title() for axes in figure.axes] == ["Cat"] * 4 + ["dog, ü"] * 4


def test_a_photograph_is_turned_upright(tmp_path):
    (tmp_path / "a").mkdir()
    (exif := PIL.Image.Exif())[0x0112] = 6
    PICTURE.convert("RGB").save(tmp_path / "a" / "x.jpg", exif=exif)
    (batch,) = batches(ig.ImageFolderInputGenerator(tmp_path), "predict")
    wanted = PIL.ImageOps.exif_transpose(PIL.Image.open(tmp_path / "a" / "x.jpg"))
    np.testing.assert_array_equal(batch["image"][0], wanted)
    assert batch["image"].shape == (1, 24, 16, 3)


def test_a_broken_file_is_named_or_skipped(folder):
    (folder / "dog, ü" / "page.jpg").write_text("<html>")
    with pytest.raises(DATA_ERRORS, match="page.jpg: feature 'image' starts with b'<html>'"):
        batches(ig.ImageFolderInputGenerator(folder))
    assert ig.ImageFolderInputGenerator(folder, max_bad_records=1).num_examples("eval") == 8


def test_the_wrong_level_is_explained(folder):
    with pytest.raises(ig.DataError, match="has no images in subfolders"):
        batches(ig.ImageFolderInputGenerator(folder / "dog, ü"))
    for split in ("train", "val"):
        (folder / "all" / split / "cat").mkdir(parents=True)
        PICTURE.save(folder / "all" / split / "cat" / "x.png")
    with pytest.raises(ig.DataError, match="look like splits"):
        batches(ig.ImageFolderInputGenerator(folder / "all"))


def test_a_class_that_training_lacks_is_refused_before_the_first_step(folder, tmp_path_factory):
    (other := tmp_path_factory.mktemp("other") / "fox").mkdir()
    PICTURE.save(other / "x.png")
    train, test = (ig.ImageFolderInputGenerator(each) for each in (folder, other.parent))
    with pytest.raises(ig.DataError, match="holds 'fox', which is not among the classes"):
        ig.train_eval(
            Recorder().model_fn, train, test, model_dir=other.parent.with_name("run"), max_steps=1
        )
