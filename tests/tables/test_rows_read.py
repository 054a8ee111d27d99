"""Each row that a table holds is read once, and no other."""

import gzip
import logging
import os

import pytest

import input_gen as ig
from tests.tables.tables import INT, columns, save


def ids(patterns, **options):
    return sorted(columns(patterns, {"id": INT}, **options)["id"])


def lay_out(root, *names):
    for number, name in enumerate(names):
        save(root / name, f"id\n{number}\n")


@pytest.mark.parametrize(
    ("name", "marker"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
@pytest.mark.parametrize("within", ["", "day=1", "*/*.parquet", "**/*.parquet", "day=1/a.parquet"])
def test_no_path_within_a_table_that_has_a_log_gives_deleted_rows(tmp_path, name, marker, within):
    save(tmp_path / "t/day=1/a.parquet", {"id": [1]})
    save(tmp_path / "t" / marker, "{}")
    with pytest.raises(ig.DataError, match=name):
        ids(f"{tmp_path}/t/{within}")


@pytest.mark.parametrize("within", ["", "base_0000001", "*/*", ".."])
def test_nor_does_one_within_a_transactional_hive_table(tmp_path, within):
    for folder in ("base_0000001", "delta_0000002_0000002"):
        save(tmp_path / "t" / folder / "bucket.orc", {"id": [1]})
    with pytest.raises(ig.DataError, match="Hive"):
        ids(os.path.normpath(f"{tmp_path}/t/{within}"))


def test_no_file_is_passed_over_for_its_name(tmp_path):
    lay_out(tmp_path, "invoice.csv", "license.csv", "notice.csv", "permit.csv", "README.csv")
    save(tmp_path / "README.md", "# Permits\n\nSee the files.\n")
    assert ids(f"{tmp_path}/*.csv") == ids(tmp_path) == [0, 1, 2, 3, 4]
    lay_out(tmp_path, "_more.csv")
    with pytest.raises(ig.DataError, match="_more.csv may hold rows"):
        ids(tmp_path)
    assert ids(f"{tmp_path}/_*.csv") == [0]


@pytest.mark.parametrize("pattern", ["", "*/*", "*/*.csv", "**/*.csv"])
def test_folders_of_work_in_progress_are_passed_over(tmp_path, pattern):
    lay_out(tmp_path, "day1/a.csv", "_temporary/b.csv", ".spark-staging-1/c.csv")
    assert ids(f"{tmp_path}/{pattern}") == [0]


def test_a_link_to_rows_that_are_read_anyway_adds_none(tmp_path):
    lay_out(tmp_path, "day1/a.csv", "day2/a.csv")
    (tmp_path / "latest").symlink_to("day2")
    (tmp_path / "day1/b.csv").symlink_to("a.csv")
    assert ids(tmp_path) == ids(f"{tmp_path}/*/*.csv") == [0, 1]
    assert ids(tmp_path / "latest") == [1]


@pytest.mark.parametrize("copy", ["a.csv.gz", "a.csv.bak", "a.csv~", "a (1).csv"])
def test_a_copy_beside_a_file_is_an_error_unless_both_are_named(tmp_path, copy):
    lay_out(tmp_path, "a.csv")
    save(tmp_path / copy, gzip.compress(b"id\n0\n") if copy.endswith("gz") else "id\n0\n")
    with pytest.raises(ig.DataError, match="seems to be a copy|may hold rows"):
        ids(tmp_path)
    assert ids([tmp_path / "a.csv", tmp_path / copy]) == [0, 0]


def test_partitions_compare_text_as_text(tmp_path):
    lay_out(tmp_path, "zip=01234/a.csv", "zip=1234/a.csv")
    assert ids(tmp_path, partitions={"zip": "01234"}) == [0]
    assert ids(tmp_path, partitions={"zip": ["1234"]}) == [1]
    assert columns(tmp_path)["zip"] in (["01234", "1234"], ["1234", "01234"])
    with pytest.raises(ig.DataError, match="Give it as text"):
        ids(tmp_path, partitions={"zip": 1234})


def test_an_absent_partition_is_an_error_and_a_range_names_its_days(tmp_path, caplog):
    lay_out(tmp_path, "dt=2026-03-01/a.csv", "dt=2026-03-03/a.csv")
    with pytest.raises(ig.DataError, match="dt=2026-03-02, but there is no such folder"):
        ids(tmp_path, partitions={"dt": ["2026-03-01", "2026-03-02"]})
    with caplog.at_level(logging.INFO, "input_gen"):
        assert ids(tmp_path, partitions={"dt": ("2026-03-01", "2026-03-03")}) == [0, 1]
    assert "reads '2026-03-01', '2026-03-03' of dt, as there is no '2026-03-02'" in caplog.text


@pytest.mark.parametrize("pattern", ["", "*/*.csv", "day=2"])
def test_a_partition_that_is_still_being_written_is_an_error(tmp_path, pattern):
    lay_out(tmp_path, "day=1/a.csv", "day=2/a.csv", "day=2/_temporary/0/b.csv")
    save(tmp_path / "day=1/_SUCCESS", "")
    with pytest.raises(ig.DataError, match="day=2.*_SUCCESS"):
        ids(f"{tmp_path}/{pattern}")
    assert ids(tmp_path, partitions={"day": 1}) == [0]
    save(tmp_path / "day=2/_SUCCESS", "")
    assert 1 in ids(f"{tmp_path}/{pattern}")


def test_a_name_in_latin_1_is_read_or_named(tmp_path):
    lay_out(tmp_path, "a.csv", os.fsdecode(b"m\xe4rz.csv"))
    with pytest.raises(ig.DataError, match=r"m\\xe4rz.csv.*UTF-8"):
        ids(tmp_path)
