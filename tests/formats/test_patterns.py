"""Which files a pattern stands for."""

import gzip
import os
import re
import tarfile
import wave

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from array_record.python.array_record_module import ArrayRecordWriter

import input_gen as ig
from tests.helpers import (
    DATA_ERRORS,
    ID_SPEC,
    SHARED_DATA,
    example,
    gradient,
    ids,
    jpeg,
    needs_shared_data,
    reading,
    write,
)


def lay_out(root, *names):
    for number, name in enumerate(names):
        tf.io.gfile.makedirs(os.path.dirname(f"{root}/{name}"))
        write(f"{root}/{name}", [{"id": number}])


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["", "file://", "ram:/"])
def test_two_stars_reach_any_depth_and_a_folder_names_what_it_leaves_out(tmp_path, caplog, scheme):
    root = f"{scheme}{tmp_path}"
    lay_out(root, "a.rec", "b/c/d.rec", "b/e.rec", "b/_temporary/f.rec")
    tf.io.gfile.makedirs(f"{root}/g")
    tf.io.write_file(f"{root}/g/notes.txt", "These are no records.")
    for pattern in ("**/*.rec", "**"):
        assert ids(reading(f"{root}/{pattern}")) == [0, 1, 2]
    assert ids(reading(f"{root}/*/**/[^a-d].rec")) == [2] and not caplog.text
    for pattern in (root, f"{root}/*"):
        caplog.clear()
        assert ids(reading(pattern)) == [0] and "leaves out the subfolders 'b'." in caplog.text


def test_a_folder_that_may_not_be_read_is_an_error_unless_it_is_the_systems(tmp_path, monkeypatch):
    def listdir(path, usual=os.listdir):  # Root, whom tests may run as, can read anything.
        if str(path).endswith(("lost+found", "closed")):
            raise PermissionError(path)
        return usual(path)

    lay_out(tmp_path, "a", "b/c", "lost+found/d")
    monkeypatch.setattr(os, "listdir", listdir)
    assert ids(reading([tmp_path, f"{tmp_path}/*/*"])) == [0, 1]
    lay_out(tmp_path, "closed/e")
    with pytest.raises(ig.DataError, match="closed may hold data, but reading it is not permitted"):
        ids(reading(f"{tmp_path}/*/*"))


@pytest.mark.slow
def test_absent_shards_are_an_error_unless_the_rest_is_named(tmp_path, caplog):
    names = [f"t-{n:05d}-of-00003.gz" for n in (0, 2)]
    lay_out(tmp_path, *names, *(f"u-{n:05d}-of-00002" for n in (1, 2)))
    assert ids(reading(f"{tmp_path}/u-*")) == [2, 3] and ids(reading(f"{tmp_path}/u-*1-of*")) == [2]
    assert ids(reading([tmp_path / name for name in names])) == [0, 1] and not caplog.text
    joined = ig.DatasetMapInputGenerator({"a": f"{tmp_path}/t-*"}, feature_spec=ID_SPEC)
    for generator in (reading(f"{tmp_path}/t-*"), ig.MixtureInputGenerator({"a": joined})):
        with pytest.raises(ig.DataError, match="1 of 3 shards are missing.*t-00001-of-00003.gz"):
            ids(generator)
    (problem,) = ig.validate(reading(f"{tmp_path}/t-*")).problems
    assert problem.kind == "shards" and "1 of 3 shards are missing" in problem.first[0]


def test_two_sets_of_shards_under_one_name_are_an_error(tmp_path):
    names = [f"t-{n:05d}-of-{count:05d}" for count in (2, 3) for n in range(count)]
    lay_out(tmp_path, *names)
    with pytest.raises(ig.DataError, match="00002.*00003|2.* 3"):
        ids(reading(f"{tmp_path}/t-*"))
    assert ids(reading(f"{tmp_path}/t-*-of-00003")) == [2, 3, 4]
    assert ids(reading([tmp_path / name for name in names])) == [0, 1, 2, 3, 4]


def test_records_are_read_once_and_not_from_work_in_progress(tmp_path):
    lay_out(tmp_path, "day1/permit.txt", "_temporary/b", ".spark-staging-1/c")
    (tmp_path / "latest").symlink_to("day1")
    assert ids(reading(f"{tmp_path}/*/permit.txt")) == [0]
    lay_out(tmp_path, "day1/a", "day1/a.bak")
    with pytest.raises(ig.DataError, match="a.bak may hold rows"):
        ids(reading(f"{tmp_path}/*/a*"))


@pytest.mark.parametrize(("name", "kind"), [("a.tar", "tar"), ("a.wav", "sound")])
def test_other_formats_get_advice_that_can_be_followed(tmp_path, name, kind):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(__file__, "a.txt")
    with wave.open(str(tmp_path / "a.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(800))
    with pytest.raises(ig.DataError, match=f"{kind}.*InputGenerator"):
        ids(ig.FilePatternInputGenerator(tmp_path / name))


@needs_shared_data
def test_the_statistics_that_scio_leaves_are_no_records():
    folder = SHARED_DATA / "scio-iris"
    assert ig.summarize(folder).records == 130
    assert ig.validate(reading(folder, feature_spec=ig.infer_specs(folder))).problems == []


@pytest.mark.parametrize("junk", [b"\n\x08\n\x06\n\x02\xff\xfe\x12\x00", b"\n\x05\xff\xfe\xfd"])
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_record_that_does_not_decode_is_named_by_its_file(tmp_path, junk, scheme):
    path = scheme + write(tmp_path / "a", [*({"id": n} for n in range(20)), junk])
    with pytest.raises(DATA_ERRORS, match="a, record 20: "):
        ids(reading(path))
    assert "a, record 20: " in ig.summarize(path).faults[0]


@pytest.mark.slow
def test_a_path_that_exists_is_never_cut_or_taken_for_a_pattern(tmp_path):
    lay_out(tmp_path, "my data, é/a", "run[1]/a", "run1/a", "{x,y}/a", "b,c", "b")
    patterns = [f"{tmp_path}/{name}" for name in ("my data, é/*", "run[1]/*", "{x,y}/?", "b,c")]
    assert ids(reading(patterns)) == ids(reading(",".join(patterns))) == [0, 1, 3, 4]
    assert ids(reading(f"{tmp_path}/run[1]")) == [1] and ids(reading(f"{tmp_path}/run[0-9]/a")) == [
        2
    ]


def test_braces_expand(tmp_path):
    lay_out(tmp_path, *(f"date={day:02d}/part-0" for day in (8, 9, 10, 11)))
    assert ids(reading(f"{tmp_path}/date={{11,0{{8,9}}}}/part-*")) == [3, 0, 1]
    assert ids(reading(f"{tmp_path}/date={{09..10}}/*,{tmp_path}/date=11")) == [1, 2, 3]
    assert ids(reading(f"{tmp_path}/date={{10..08}}")) == [2, 1, 0]
    with pytest.raises(ig.DataError, match="no folder .*date=12"):
        ids(reading(f"{tmp_path}/date={{11,12}}/*"))
    with pytest.raises(ig.DataError, match="over 10,000 patterns"):
        ids(reading(f"{tmp_path}/{{1..9999999999}}"))


def test_a_file_that_is_listed_again_draws_a_warning(tmp_path, caplog):
    path = write(tmp_path / "a", [{"id": 1}])
    assert ids(reading([path] * 3)) == [1] and "Each file is read once" in caplog.text


@pytest.mark.slow
def test_relative_paths_count_from_where_the_generator_was_made(tmp_path, monkeypatch):
    lay_out(tmp_path, "first/a", "second/a")
    monkeypatch.chdir(tmp_path / "first")
    generators = [
        reading("a*", cache="cache"),
        ig.DatasetMapInputGenerator({"x": "a"}, feature_spec=ID_SPEC),
    ]
    dataset = reading("a").create_dataset("eval")
    monkeypatch.chdir(tmp_path / "second")
    assert [ids(each) for each in generators] == [[0], [0]] and next(iter(dataset))["id"] == 0
    assert (tmp_path / "first/cache").exists()


@pytest.mark.parametrize(
    "table",
    ["name,type,shape,isbyte,length_type,default\nprice,float32,(),False,fixed,\n", "a,b\n1,2\n"],
)
def test_a_table_of_other_data_is_passed_over(tmp_path, table):
    lay_out(tmp_path, "train/a")
    (tmp_path / "data_info.csv").write_text(table)
    assert ig.infer_specs(tmp_path / "train") == ID_SPEC


def array_record(path):
    writer = ArrayRecordWriter(str(path))
    writer.write(example(id=1))
    writer.close()


FRAME = pd.DataFrame({"x": [1, 2], "y": [3, 4]})
OTHER_FORMATS = {
    "a.parquet": (
        lambda x: x.write_bytes(b"PAR1\x15\x04" + bytes(99) + b"PAR1"),
        "Parquet file.*TableInputGenerator",
    ),
    "a.csv": (FRAME.to_csv, "CSV.*TableInputGenerator"),
    "a.csv.gz": (FRAME.to_csv, "CSV.*TableInputGenerator"),
    "part-0": (lambda x: FRAME.to_csv(x, sep=";"), "CSV"),
    "a.array_record": (array_record, "ArrayRecord file.*GeneratorInputGenerator"),
    "a.jpg": (lambda x: x.write_bytes(jpeg(gradient(8, 8))), "JPEG image.*--image_dir"),
    "a.npy": (lambda x: np.save(x, [1]), "NumPy file"),
    "a.gz": (lambda x: x.write_bytes(gzip.compress(b'{"x": 1}\n')), "JSON file"),
}


@needs_shared_data
def test_real_parquet_files_are_named():
    with pytest.raises(ig.DataError, match="is a Parquet file"):
        ids(reading(f"{SHARED_DATA}/parquet-testing/**/*.parquet"))


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_another_format_is_named_and_never_skipped(tmp_path, name):
    save, message = OTHER_FORMATS[name]
    save(tmp_path / name)
    with pytest.raises(ig.DataError, match=message):
        ids(reading(f"{tmp_path}/*", max_bad_records=9))
    if re.match("CSV|JSON", message):
        assert ig.summarize(tmp_path / name).records == (len(FRAME) if "CSV" in message else 1)
        return
    with pytest.raises(ig.DataError, match="cannot be read" if "Parquet" in message else message):
        ig.summarize(tmp_path / name)
