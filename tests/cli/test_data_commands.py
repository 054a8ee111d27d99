import gzip
import io
import json
import struct
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import input_gen as ig
from tests.helpers import SHARED_DATA, assert_same, batches, gradient, ids, needs_shared_data, write
from tests.tfds_builders import Assorted


@pytest.mark.slow
@needs_shared_data
@pytest.mark.parametrize(
    "name", ["t2r-pose-env", "tfx-taxi-gzip", "tfx-sequence-gzip", "anki-detection"]
)
def test_inspect_prints_specs_to_paste_and_fits_the_terminal(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    report, _, code = cli("inspect", SHARED_DATA / name, "--save_specs=specs.json").out.partition(
        "specs = "
    )
    assert (
        "Read all records" in report and max(map(len, report.split("\n\n")[1].splitlines())) <= 80
    )
    specs = ig.load_specs("specs.json")
    assert code.splitlines()[1:-1] == [f"    {key!r}: ig.{spec!r}," for key, spec in specs.items()]
    lacks_a_shard = name == "tfx-taxi-gzip"
    out = cli("validate", SHARED_DATA / name, "--specs=specs.json", status=int(lacks_a_shard)).out
    assert ("0 bad\n\n  1 x shards" if lacks_a_shard else "all good") in out


def test_validate_exits_with_1_and_text_from_the_data_stays_text(cli):
    write("a", [{"x\x1b[2J": b"\x1b[31m", "n": 1}] * 3 + [{"x\x1b[2J": b"", "n": 0.5}])
    outputs = [
        cli("inspect", "a"),
        cli("show", "a", "--n=2", "--mode=eval", status=1),
        cli("validate", "a", status=1),
    ]
    assert not any("\x1b" in each.out + each.err for each in outputs)
    assert "a, record 3: feature 'n' holds floats" in outputs[2].out
    assert json.loads(cli("validate", "a", "--json", status=1).out)["data"]["bad_examples"] == 1


def test_the_commands_take_a_gin_file(tmp_path, cli):
    preset = "--gin_file=quickstart"
    assert json.loads(cli("inspect", preset, "--json", "--max_records=9").out)["records"] == 5000
    assert (
        cli("validate", preset).out
        == "train: 5,000 examples, all good\neval: 1,000 examples, all good\n"
    )
    cli("show", preset, "--output=a.png")
    assert Image.open(tmp_path / "a.png").width > 500
    timing = cli("bench", preset, "--seconds=0.1").out
    assert all(
        word in timing
        for word in ("First batch", "read", "parse", "decode", "preprocess", "bottleneck", "cores")
    )


def test_show_prints_a_table_of_other_data(cli):
    ig.write_records({"name": ["a", "b"], "size": np.float32([[1, 2], [3, 4.5]])}, "data")
    assert cli("show", "data-*", "--mode=eval").out.splitlines() == [
        "name  size",
        "a     [1 2]",
        "b     [3 4.5]",
    ]


def test_convert_idx_and_npz(tmp_path, cli):
    images, labels = np.arange(24, dtype=np.uint8).reshape(4, 2, 3), np.uint8([3, 1, 2, 0])
    for split in ("train", "t10k"):
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4I", 0x803, 4, 2, 3) + images.tobytes())
        )
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, 4) + labels.tobytes()
        )
    cli("convert", "--idx_dir=.", "--output=idx", "--examples_per_file=3")
    assert_same(
        batches(ig.FilePatternInputGenerator("idx/test-*")),
        [{"image": images[..., None], "label": labels.astype(np.int64)}],
    )
    assert "--overwrite" in cli("convert", "--idx_dir=.", "--output=idx", status=1).err
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 4))
    assert "cut off" in cli("convert", "--idx_dir=.", "--output=other", status=1).err

    np.savez("plain.npz", x_train=images, y_train=labels, x_test=images[:1], y_test=labels[:1])
    cli("convert", "--npz=plain.npz", "--output=npz")
    assert_same(batches(ig.FilePatternInputGenerator("npz/train-*")), [{"x": images, "y": labels}])
    np.savez("pickled.npz", x=np.array([{}]))
    assert "plain arrays" in cli("convert", "--npz=pickled.npz", "--output=npz", status=1).err


def test_convert_a_folder_of_images(tmp_path, cli):
    for path, channels in {"cat/a.JPG": 3, "cat/b.png": 1, "dog/c.bmp": 3}.items():
        (tmp_path / "pets" / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(gradient(8, 9, channels).squeeze()).save(tmp_path / "pets" / path)
    (tmp_path / "pets/dog/notes.txt").write_text("")
    assert "notes.txt" in cli("convert", "--image_dir=pets", "--output=data").err
    (batch,) = batches(ig.FilePatternInputGenerator("data"))
    assert dict(zip(batch["path"], batch["label"], strict=True)) == {
        b"cat/a.JPG": 0,
        b"cat/b.png": 0,
        b"dog/c.bmp": 1,
    }
    assert_same(batch["image"][batch["label"] == 1], gradient(8, 9)[None])
    (tmp_path / "pets/dog/d.png").write_bytes(b"\x89PNG")
    assert (
        "d.png is not an image" in cli("convert", "--image_dir=pets", "--output=more", status=1).err
    )


@pytest.mark.slow
def test_convert_and_inspect_tfds(tmp_path, cli):
    source = [f"--tfds={Assorted.name}", f"--data_dir={tmp_path}/tfds"]
    cli("convert", *source, "--output=data")
    original = ig.TFDSInputGenerator(Assorted.name, data_dir=tmp_path / "tfds")
    assert_same(
        batches(ig.FilePatternInputGenerator("data/test-*", label_keys=["label"])),
        batches(original),
    )
    assert (
        json.loads(cli("inspect", *source, "--split=train[10:30]", "--json").out)["records_read"]
        == 20
    )


def test_compressed_records_become_plain_ones_with_their_manifest_or_without(tmp_path, cli):
    ig.write_records({"id": np.arange(9)}, "zipped/train", compression="GZIP", examples_per_file=4)
    write(tmp_path / "other.gz", [b"no Example"], "ZLIB")
    cli("convert", "--records=zipped/train-*", "--output=plain")
    cli("convert", "--records=other.gz", "--output=plain")
    assert ids(ig.FilePatternInputGenerator("plain/train-*")) == list(range(9))
    assert ig.summarize("plain/train-*").compression == {"none": 1}
    assert list(tf.data.TFRecordDataset("plain/data-00000-of-00001")) == [b"no Example"]
    assert not (tmp_path / "plain/data.manifest.json").exists()


def test_a_terminal_that_takes_only_ascii_gets_escapes(cli, tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("name,n\nZoë,1\n", encoding="utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
        cli("show", "a.csv", "--n=1")
    terminal.seek(0)
    assert r"Zo\xeb" in terminal.read()
