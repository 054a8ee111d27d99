"""Tar shards give what `tarfile` lists, and no example is lost to a hole or a name."""

import gzip
import io
import itertools
import json
import tarfile

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import input_gen as ig
from tests.backends.test_webdataset import archive, read
from tests.helpers import DATA_ERRORS, batches, ids

NUMBERED = [(f"{n:03d}.id", b"%d" % n) for n in range(100)]
EXTENSIONS = ("a", "b.c", "txt")
_keys = st.from_regex(r"([a-zé_ ]{1,70}x/){0,2}[a-z0-9ü]{1,60}", fullmatch=True)
_members = st.dictionaries(
    st.sampled_from(EXTENSIONS), st.binary(max_size=600) | st.just(bytes(2048)), min_size=1
)


@given(
    st.lists(st.dictionaries(_keys, _members, min_size=1, max_size=5), min_size=1, max_size=3),
    st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
    st.booleans(),
)
def test_random_shards_equal_what_tarfile_lists(tmp_path_factory, archives, form, is_compressed):
    data = b"".join(
        archive(
            [(f"{n}{k}.{x}", y) for k, own in each.items() for x, y in own.items()], format=form
        )
        for n, each in enumerate(archives)
    )
    path = tmp_path_factory.mktemp("shards") / "a.tar"
    path.write_bytes(gzip.compress(data) if is_compressed else data)
    with tarfile.open(path, ignore_zeros=True) as tar:
        files = [(*x.name.split(".", 1), tar.extractfile(x).read()) for x in tar]
    wanted = [
        {"__key__": key.encode(), **dict.fromkeys(EXTENSIONS, b"-"), **{x: y for _, x, y in own}}
        for key, own in itertools.groupby(files, lambda each: each[0])
    ]
    specs = {x: ig.FeatureSpec((), "string", default="-") for x in ("__key__", *EXTENSIONS)}
    generator = ig.WebDatasetInputGenerator(path, feature_spec=specs, batch_size=1, num_epochs=1)
    found = [{key: x[0] for key, x in batch.items()} for batch in batches(generator)]
    assert found == wanted
    assert sorted(x["__key__"][0] for x in batches(generator, "train")) == sorted(
        x["__key__"] for x in wanted
    )


def with_zeros(data, start, stop):
    return data[:start] + bytes(stop - start) + data[stop:]


WHOLE = archive(NUMBERED)


@pytest.mark.parametrize(
    "data",
    [
        with_zeros(WHOLE, 8192, 12288),
        with_zeros(WHOLE, 4096, 4096 + 2048),
        with_zeros(WHOLE, 32768, len(WHOLE)),
        with_zeros(WHOLE, 0, 4096),
        bytes(len(WHOLE)),
        gzip.compress(with_zeros(WHOLE, 8192, 12288)),
    ],
    ids=["a hole", "a small one", "a tail", "a head", "nothing else", "compressed"],
)
def test_zeros_that_are_no_archives_end_are_refused(tmp_path, data):
    (tmp_path / "a.tar").write_bytes(WHOLE)
    (tmp_path / "b.tar").write_bytes(data)
    for mode in ("eval", "train"):
        with pytest.raises(DATA_ERRORS, match="b.tar has zeros from byte"):
            ids(ig.WebDatasetInputGenerator(tmp_path, num_epochs=1), mode)


def test_archives_end_to_end_are_read_with_either_ending_and_the_same_keys(tmp_path):
    (tmp_path / "a.tar").write_bytes(WHOLE + WHOLE[: 101 * 1024] + WHOLE)
    assert ids(ig.WebDatasetInputGenerator(tmp_path)) == list(range(100)) * 3


def test_members_that_lie_apart_are_refused_whatever_the_defaults(tmp_path):
    members = [(f"{n}.{x}", b"1") for x in ("txt", "cls") for n in range(3)]
    specs = {x: ig.FeatureSpec((), "string", default="") for x in ("txt", "cls")}
    with pytest.raises(DATA_ERRORS, match="0.txt and 0.cls lie apart"):
        read(tmp_path, members, feature_spec=specs)


def test_a_shard_is_not_left_out_for_its_name(tmp_path):
    for name in ("a.tar", "b"):
        (tmp_path / name).write_bytes(WHOLE)
    assert len(ids(ig.WebDatasetInputGenerator(tmp_path))) == 200
    for name in ("_c.tar", "c.tar.old"):
        (path := tmp_path / name).write_bytes(WHOLE)
        with pytest.raises(ig.DataError, match=f"{name} may hold rows"):
            ids(ig.WebDatasetInputGenerator(tmp_path))
        path.unlink()


def test_the_listing_of_a_folder_in_an_incremental_archive_is_no_example(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w", format=tarfile.GNU_FORMAT) as tar:
        for name, kind, data in (("./", b"D", b"Y1.id\0\0"), ("./1.id", tarfile.REGTYPE, b"1")):
            member = tarfile.TarInfo(name)
            member.type, member.size = kind, len(data)
            tar.addfile(member, io.BytesIO(data))
    assert ids(ig.WebDatasetInputGenerator(tmp_path)) == [1]


@pytest.mark.parametrize("kind", ["png", "tiff"])
@pytest.mark.parametrize("is_a_folder", [False, True])
def test_sixteen_bits_are_not_cut_to_eight_unasked(tmp_path, kind, is_a_folder):
    PIL.Image.fromarray(np.uint16([[1, 300, 4000]])).save(file := io.BytesIO(), kind)
    (tmp_path / "a").mkdir()
    (tmp_path / f"a/1.{kind}").write_bytes(file.getvalue())

    def pixels(spec=None):
        key = "image" if is_a_folder else kind
        specs = {"feature_spec": spec and {key: spec}}
        if is_a_folder:
            return batches(ig.ImageFolderInputGenerator(tmp_path, **specs))[0][0][key]
        return read(tmp_path, [(f"1.{kind}", file.getvalue())], **specs)[key]

    with pytest.raises(DATA_ERRORS, match=r"has 16 bits .* 1\), 'uint16'"):
        pixels()
    assert pixels(ig.FeatureSpec((None, None, 1), "uint16")).ravel().tolist() == [1, 300, 4000]


def test_a_field_is_found_through_a_list_of_objects(tmp_path):
    specs = {"json/objects/kind": ig.FeatureSpec((None,), "string", default=[])}
    text = json.dumps({"objects": [{"kind": "cat"}, {"kind": "dog"}]}).encode()
    found = read(tmp_path, [("1.json", text)], feature_spec=specs)
    assert found["json/objects/kind"].tolist() == [[b"cat", b"dog"]]
    with pytest.raises(DATA_ERRORS, match="json/objects/kind"):
        read(tmp_path, [("1.json", b'{"objects": [{"kind": "cat"}, {}]}')], feature_spec=specs)


def test_ids_that_differ_stay_distinct(tmp_path):
    assert read(tmp_path, [("a.id", b"007"), ("b.id", b"7")])["id"].tolist() == [b"007", b"7"]
    with pytest.raises(DATA_ERRORS, match="holds b'007', which would lose digits"):
        read(tmp_path, [*NUMBERED, ("late.id", b"007")], batch_size=200)


def test_an_array_of_text_is_read_and_metadata_is_no_example(tmp_path):
    np.save(file := io.BytesIO(), np.array(["größe", "b"]))
    found = read(tmp_path, [("__meta__/a.npy", b""), ("1.npy", file.getvalue())])
    assert found["npy"].tolist() == [["größe".encode(), b"b"]]


def test_an_example_of_many_huge_members_is_refused(tmp_path):
    zeros = gzip.compress(bytes(2**24), 1) * 16
    with open(tmp_path / "a.tar.gz", "wb") as file:
        for number in range(40):
            (info := tarfile.TarInfo(f"1.m{number}")).size = 2**28
            file.write(gzip.compress(info.tobuf()) + zeros)
    with pytest.raises(ig.DataError, match="over 2 GiB, the limit for an example"):
        batches(ig.WebDatasetInputGenerator(tmp_path))
