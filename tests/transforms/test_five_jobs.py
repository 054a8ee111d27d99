"""The five examples train, and their exports answer requests as users would send them."""

import ast
import runpy
import sys

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

import input_gen as ig
from tests.helpers import ROOT, SAMPLE, SHARED_DATA, batches, example, needs_shared_data

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives an example's variables, its evaluation, and its export."""

    def call(name, data):
        monkeypatch.setattr(sys, "argv", [name, str(data), str(tmp_path / "run")])
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        results = ast.literal_eval(capsys.readouterr().out.splitlines()[-1])["eval"]
        return names, results, tf.saved_model.load(str(tmp_path / "run" / "export"))

    return call


def served(export, records):
    return export.signatures["serving_default"](examples=tf.constant(records))["outputs"].numpy()


def predicted(names):
    data = names.get("data") or names["test"]
    return np.stack(
        [x["outputs"] for x in ig.predict(names["model"], data, model_dir=names["model_dir"])]
    )


def clothes(count):
    data = ig.FilePatternInputGenerator(SAMPLE / "train-*", label_keys="label", batch_size=count)
    features, labels = batches(data, steps=1)[0]
    return features["image"][..., 0], labels


def test_classification_from_a_folder(run, tmp_path):
    kinds = [("L", "jpg"), ("RGB", "JPEG"), ("RGBA", "png"), ("P", "gif"), ("RGB", "bmp")]
    for number, (pixels, label) in enumerate(zip(*clothes(1000), strict=True)):
        (folder := tmp_path / "clothes" / f"class {label}").mkdir(parents=True, exist_ok=True)
        mode, suffix = kinds[number % len(kinds)]
        PIL.Image.fromarray(pixels).convert(mode).save(folder / f"{number}.{suffix}")
    names, results, export = run("classify_a_folder", tmp_path / "clothes")
    assert results["accuracy"] > 0.65 and 160 < results["examples"] < 240
    rows = ig.predict(
        names["model"], names["test"], model_dir=names["model_dir"], passthrough=["path"]
    )
    rows = [row for row in rows if row["path"].endswith((b"JPEG", b"png"))]
    files = [(tmp_path / "clothes" / row["path"].decode()).read_bytes() for row in rows]
    scores = served(export, [example(image=each) for each in files])
    np.testing.assert_allclose(scores, [row["outputs"] for row in rows], atol=1e-4)


def test_segmentation(run, tmp_path):
    for name in ("images", "masks"):
        (tmp_path / "voc" / name).mkdir(parents=True)
    for number, pixels in enumerate(clothes(200)[0]):
        pixels = pixels.repeat(2, axis=0).repeat(3, axis=1)
        PIL.Image.fromarray(pixels).save(tmp_path / f"voc/images/{number}.jpg", quality=95)
        mask = PIL.Image.fromarray(np.select([pixels > 90, pixels > 20], [15, 255]).astype("uint8"))
        mask.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
        mask.save(tmp_path / f"voc/masks/{number}.png")
    names, results, export = run("segmentation", tmp_path / "voc")
    assert results["pixel_accuracy"] > 0.95
    files = sorted((tmp_path / "voc" / "images").iterdir())
    scores = served(export, [example(image=each.read_bytes()) for each in files])
    np.testing.assert_allclose(scores, predicted(names), atol=1e-4)
    assert set(np.unique(scores.argmax(-1))) == {0, 15}


@needs_shared_data
def test_boxes_follow_the_crop(run):
    path = SHARED_DATA / "anki-detection" / "test.record"
    names, results, export = run("boxes_follow_the_crop", path)
    boxes = np.concatenate([y["boxes"].reshape(-1, 4) for _, y in batches(names["data"])])
    share = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1).sum() / 36
    blind = -share * np.log(share) - (1 - share) * np.log(1 - share)  # The loss without the image.
    assert results["examples"] == 36 and results["loss"] < 0.8 * blind
    records = list(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
    np.testing.assert_allclose(served(export, records), predicted(names), atol=1e-4)


def test_a_packed_language_model(run, tmp_path):
    pages = b"".join(page.read_bytes() for page in sorted((ROOT / "docs").glob("*.md")))
    lines = [line for line in pages.splitlines() if len(line) < 192][:600]
    (tmp_path / "lines.txt").write_bytes(b"\n".join(lines) + b"\n")
    names, results, export = run("packed_language_model", tmp_path / "lines.txt")
    assert results["loss"] < 3 and results["examples"] < len(lines) / 2
    scores = served(export, [example(text=line) for line in lines[:20]])
    np.testing.assert_allclose(scores, predicted(names)[:20], atol=1e-4)
    fed = export.signatures["tensors"](text=tf.constant(lines[:20]))["outputs"]
    np.testing.assert_allclose(fed, scores, atol=1e-4)


@needs_shared_data
def test_windows_of_episodes(run, tmp_path):
    folder = SHARED_DATA / "tfds-bridge" / "bridge_dataset" / "1.0.0"
    names, results, export = run("episode_windows", folder)
    assert results["examples"] == 25 * 8 and results["loss"] < 0.04
    (path,) = folder.glob("*-val.tfrecord*")
    stored = tf.train.Example.FromString(
        next(tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
    )
    frames = list(stored.features.feature["steps/observation/image_0"].bytes_list.value)
    states = np.reshape(
        stored.features.feature["steps/observation/state"].float_list.value, (10, 7)
    )
    windows = [
        {
            "steps/observation/image_0": frames[n : n + 3],
            "steps/observation/state": states[n : n + 3],
        }
        for n in range(8)
    ]
    scores = served(export, [example(**each) for each in windows])
    np.testing.assert_allclose(scores, predicted(names)[:8], atol=1e-4)
