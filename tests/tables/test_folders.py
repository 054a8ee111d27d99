import datetime

import pytest

import input_gen as ig
from tests.helpers import write_ids
from tests.rows import trained_on
from tests.tables.tables import INT, TEXT, columns, save


@pytest.fixture
def lake(tmp_path):
    for day in (1, 2, 9, 10):
        for hour in (2, 11):
            folder = tmp_path / "lake" / f"date=2026-03-{day:02d}" / f"hour={hour}"
            save(folder / "part-0.parquet", {"id": [day * 100 + hour]})
            for marker in ("_SUCCESS", ".part-0.parquet.crc", "_temporary/0/part-1.parquet"):
                save(folder / marker, "no table")
            save(folder / "part-1.parquet", "")
            save(folder / "part-2.parquet", {"other": []})
    return tmp_path / "lake"


def test_partitions_are_columns_and_markers_are_passed_over(lake):
    found = columns(lake)
    assert found["id"] == [102, 111, 202, 211, 902, 911, 1002, 1011]
    assert found["hour"] == [2, 11] * 4 and found["date"][1:3] == ["2026-03-01", "2026-03-02"]
    one_day = columns(lake / "date=2026-03-09", {"date": TEXT, "hour": INT})
    assert one_day == {"date": ["2026-03-09"] * 2, "hour": [2, 11]}
    assert columns(f"{lake}/*-10/**", {"id": INT}) == {"id": [1002, 1011]}


@pytest.mark.parametrize(
    ("partitions", "wanted"),
    [
        ({"date": "2026-03-02"}, [202, 211]),
        ({"date": ("2026-03-02", "2026-03-09"), "hour": 2}, [202, 902]),
        ({"date": (datetime.date(2026, 3, 9), None), "hour": ("3", "20")}, [911, 1011]),
        ({"DATE": ["2026-3-1", 20260310], "hour": ["2"]}, [102, 1002]),
    ],
)
def test_partitions_pick_values_and_ranges_without_opening_the_rest(lake, partitions, wanted):
    save(lake / "date=2026-03-05" / "hour=23" / "part-0.parquet", "damaged")
    assert columns(lake, {"id": INT}, partitions=partitions) == {"id": wanted}


@pytest.mark.parametrize(
    ("partitions", "message"),
    [
        ({"date": "2026-04-01"}, "picks no file.*date=2026-03-01"),
        ({"day": 1}, "no folder named day=.*'date'"),
        ({"date": ("01/03/2026", "07/03/2026")}, "cannot be compared with the folder"),
        ({"date": (1, 2, 3)}, "a range.*give a list"),
    ],
)
def test_partitions_that_cannot_be_meant_are_named(lake, partitions, message):
    with pytest.raises(ValueError, match=message):
        columns(lake, partitions=partitions)


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_partition_values_are_unescaped_and_may_be_null(kind, tmp_path):
    for number, name in enumerate(("NA", "__HIVE_DEFAULT_PARTITION__", "a%2Fb")):
        save(tmp_path / f"place={name}" / f"a.{kind}", {"id": [number]})
    found = columns(tmp_path, mode="train")
    assert dict(zip(found["id"], found["place"], strict=True)) == {0: "NA", 1: "", 2: "a/b"}


def test_each_new_partition_trains_once_in_one_model_folder(tmp_path):
    for day in (1, 2):  # Only the folders tell these apart.
        save(tmp_path / "lake" / f"day={day}" / "a.parquet", {"id": list(range(10))})

    def train(day):
        options = {"partitions": {"day": day}, "batch_size": 4, "num_epochs": 1}
        return trained_on(ig.TableInputGenerator(tmp_path / "lake", **options), tmp_path / "run")

    assert [sorted(train(day)) for day in (1, 2, 1)] == [list(range(10)), list(range(10)), []]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": {"id": [1]}, "b.parquet": {"id": [1]}}, "several formats.*pattern"),
        ({"a.parquet": {"id": [1]}, "_delta_log/0.json": "{}"}, "Delta Lake.*cannot be read"),
        ({"a.parquet": "id\n1\n"}, "does not begin as parquet files do"),
        ({"a.xlsx": b"PK\3\4\0\0"}, "no table.*Save a spreadsheet as CSV"),
        ({"_SUCCESS": ""}, "No table matches"),
        ({"a.csv": ""}, "no rows"),
    ],
)
def test_what_is_no_table_is_refused_with_the_cause(files, message, tmp_path):
    for name, content in files.items():
        save(tmp_path / name, content)
    with pytest.raises(ig.DataError, match=message):
        columns(tmp_path)


def test_record_files_are_led_to_their_own_generator(tmp_path):
    with pytest.raises(ig.DataError, match="TFRecord file.*FilePatternInputGenerator"):
        columns(write_ids(tmp_path, [2]))
