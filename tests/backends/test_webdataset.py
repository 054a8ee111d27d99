import io
import json
import subprocess
import tarfile

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from input_gen.formats.tar.shards import samples_of
from tests import rows
from tests.helpers import DATA_ERRORS, ID_SPEC, batches, gradient, ids, jpeg, png


def archive(members, mode="w", **options):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode, **options) as tar:
        for name, data in members:
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def shards(folder, sizes, suffix="", **options):
    for number, stop in enumerate(np.cumsum(sizes)):
        own = range(stop - sizes[number], stop)
        members = [(f"{n:05d}.{x}", b"%d" % n) for n in own for x in ("id", "txt")]
        (folder / f"{number:03d}.tar{suffix}").write_bytes(archive(members, f"w:{suffix[1:]}"))
    return ig.create("webdataset", str(folder), **options)


def read(tmp_path, members, **options):
    (tmp_path / "a.tar").write_bytes(archive(members))
    return batches(ig.WebDatasetInputGenerator(tmp_path / "a.tar", **options))[0]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_it_keeps_the_promises(tmp_path, suffix):
    ig.testing.check_generator(lambda: shards(tmp_path, [17, 1, 22], suffix))


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz"])
def test_shards_are_read_in_order_beside_other_files(tmp_path, suffix):
    (tmp_path / "000.parquet").write_bytes(b"PAR1")
    (tmp_path / "000_stats.json").write_text("{}")
    generator = shards(tmp_path, [3, 0, 4], suffix)
    assert rows.ids(generator) == list(range(7)) and generator.num_examples("eval") == 7


def test_one_plain_shard_is_shuffled_as_a_whole_and_resumed_in_its_middle(tmp_path):
    generator = shards(tmp_path, [3000], shuffle_buffer_size=300, batch_size=50)
    found = rows.ids(generator, "train", 60)
    assert sorted(found) == list(range(3000)) and np.ptp(found[:50]) > 2000
    assert rows.ids(generator, "train", 10, start_step=50) == found[2500:]


@pytest.mark.by_version
def test_members_are_read_by_their_specs(tmp_path):
    np.save(array := io.BytesIO(), np.float32([1.5, 2]))
    PIL.Image.fromarray(gradient(6, 8)).save(bitmap := io.BytesIO(), "bmp")
    members = [
        ("./a.b/1.PNG", png(gradient(6, 8))),
        ("./a.b/._1.PNG", b"macOS"),
        ("./a.b/1.cls", b"7\n"),
        ("./a.b/1.seg.bmp", bitmap.getvalue()),
        ("./a.b/1.json", json.dumps({"size": {"width": 8}, "tags": ["x", "y"]}).encode()),
        ("./a.b/1.txt", b"0.5, 1e3 -2"),
        ("./a.b/1.npy", array.getvalue()),
        ("README", b"no sample"),
    ]
    features, label = read(tmp_path, members, label_keys="cls")
    assert label.tolist() == [7] and features["npy"].tolist() == [[1.5, 2]]
    assert set(features) == {"png", "seg.bmp", "json", "txt", "npy"}
    np.testing.assert_array_equal(
        [features["png"][0], features["seg.bmp"][0]], [gradient(6, 8)] * 2
    )
    specs = {
        "__key__": ig.FeatureSpec((), "string"),
        "image": ig.FeatureSpec((3, 4, 3), "float32", name="jpg;png", fit=ig.Resize()),
        "json": {"tags": ig.FeatureSpec((None,), "string")},
        "width": ig.FeatureSpec((), "int32", name="json/size/width"),
        "txt": ig.FeatureSpec((3,), "float32"),
        "absent": ig.FeatureSpec((), "int64", default=-1),
    }
    found = read(tmp_path, members, feature_spec=specs)
    assert found["__key__"].tolist() == [b"a.b/1"] and found["image"].shape == (1, 3, 4, 3)
    assert found["json"]["tags"].tolist() == [[b"x", b"y"]] and found["width"].tolist() == [8]
    assert found["txt"].tolist() == [[0.5, 1000, -2]] and found["absent"].tolist() == [-1]


def test_a_split_takes_the_key_and_a_bad_sample_can_be_skipped(tmp_path):
    halves = [
        ids(shards(tmp_path, [40], transforms=[ig.Split("__key__", *x)]))
        for x in ((0, 0.5), (0.5, 1))
    ]
    assert all(halves) and sorted(halves[0] + halves[1]) == list(range(40))
    members = [(f"{n}.id", b"x" if n == 2 else b"%d" % n) for n in range(4)]
    with pytest.raises(ig.DataError, match=r"a.tar, sample 0 \('2'\): feature 'id' holds b'x'"):
        read(tmp_path, members[2:])
    assert read(tmp_path, members, max_bad_records=1)["id"].tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("1.id", b"1"), ("1.ID", b"2")], "1.id is there twice"),
        ([("1.id", b"1"), ("2.id", b"2"), ("1.txt", b""), ("2.txt", b"")], "tar --sort=name"),
        (
            [*((f"{n}.id", b"1") for n in range(70)), ("69.txt", b"")],
            "which the first samples lack",
        ),
        ([("1.id", b"1.5")], "holds 1.5, which int64 cannot represent"),
        ([("1.jpg", jpeg(gradient(8, 8))[:200])], "cut off or damaged"),
        ([("1.npy", b"\x80\x04K\x01.")], "is no NumPy array"),
        ([("notes", b"")], "holds no samples"),
    ],
)
def test_untidy_samples_are_explained(tmp_path, members, message):
    with pytest.raises(DATA_ERRORS, match=message):
        read(tmp_path, members, batch_size=100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: 1024 * 150], "is cut off"),
        (lambda data: data[: 1024 * 150 + 513], "is cut off"),
        (
            lambda data: data[: 1024 * 150] + b"x" + data[1024 * 150 + 1 :],
            "damaged at byte 153,600",
        ),
        (lambda data: b"id\n1\n" * 200, "no tar archive"),
    ],
)
@pytest.mark.parametrize("mode", ["eval", "train"])
def test_damage_is_never_passed_over(tmp_path, change, message, mode):
    generator = shards(tmp_path, [100], num_epochs=1)
    (path := tmp_path / "000.tar").write_bytes(change(path.read_bytes()))
    with pytest.raises(DATA_ERRORS, match=message):
        rows.ids(generator, mode)


@pytest.mark.parametrize("style", ["gnu", "posix", "ustar"])
def test_archives_of_the_tar_command_joined_with_cat(tmp_path, style):
    (folder := tmp_path / ("d" * 80) / ("é" * 20)).mkdir(parents=True)
    for number in range(3):
        (folder / f"{number}.id").write_text(str(number))
    command = ["tar", "-c", "--sort=name", f"--format={style}", "-C", tmp_path, "d" * 80]
    (tmp_path / "a.tar").write_bytes(2 * subprocess.check_output(command))
    specs = ID_SPEC | {"__key__": ig.FeatureSpec((), "string")}
    generator = ig.WebDatasetInputGenerator(tmp_path / "a.tar", feature_spec=specs, num_epochs=1)
    assert batches(generator)[0]["__key__"][4].decode() == f"{'d' * 80}/{'é' * 20}/1"
    assert sorted(rows.ids(generator, "train")) == [0, 0, 1, 1, 2, 2]
    (folder / "3.id").symlink_to("0.id")
    (tmp_path / "a.tar").write_bytes(subprocess.check_output(command))
    with pytest.raises(ig.DataError, match="3.id' is a link"):
        ids(generator)


@given(
    st.dictionaries(st.text("abé =\n", min_size=1, max_size=150), st.binary(max_size=1100)),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_it_reads_what_tarfile_writes(files, style):
    data = archive([(f"{name}.bin", x) for name, x in files.items()], format=style)
    found = samples_of(memoryview(data), "a.tar", lambda _: True)
    assert [(x.key, x.members["bin"]) for x in found] == list(files.items())


def test_the_commands_take_shards(tmp_path, cli):
    shards(tmp_path, [5, 6])
    assert "11" in cli("validate", tmp_path / "*.tar").out
    assert "txt" in cli("show", tmp_path / "000.tar").out
