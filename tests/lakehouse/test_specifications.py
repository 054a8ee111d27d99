"""The rows are those that each format's specification gives, and a table is known by its own."""

import datetime
import gzip
import json
import logging
import os
import pathlib
import shutil

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import HourTransform
from pyiceberg.types import LongType, StringType

import input_gen as ig
from input_gen_models import MLPRegressor
from tests.contract.nights import train, warnings_in
from tests.helpers import ids, saved_step
from tests.lakehouse.lakes import new_iceberg, ours, rows


def trained(tmp_path, **options):
    data = ig.TableInputGenerator(tmp_path / "t", label_keys="y", num_epochs=1, **options)
    return len(train(tmp_path / "run", data).labels)


def converted(folder, files, **options):
    for name, table in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), folder / name, compression="none")
    deltalake.convert_to_deltalake(folder, **options)
    return folder


@pytest.mark.parametrize("has_one_file_name", [False, True])
def test_a_table_that_is_written_anew_is_trained_on(tmp_path, has_one_file_name):
    for first in (0, 7000):
        shutil.rmtree(tmp_path / "t", ignore_errors=True)
        if has_one_file_name:
            converted(tmp_path / "t", {"part-0.parquet": rows(first)})
        else:
            deltalake.write_deltalake(tmp_path / "t", rows(first))
        assert [trained(tmp_path), trained(tmp_path)] == [40, 0]


def test_two_days_whose_files_have_one_name_and_size_are_two(tmp_path):
    files = {f"d={n}/part-0.parquet": rows(7000 * n) for n in (1, 2)}
    key = deltalake.Schema([deltalake.Field("d", "long")])
    converted(tmp_path / "t", files, partition_by=key, partition_strategy="hive")
    assert [trained(tmp_path, partitions={"d": n}) for n in (1, 2, 1)] == [40, 40, 0]


def test_a_new_day_raises_no_warning_and_a_corrected_one_is_said_to_be_trained_again(
    tmp_path, caplog
):
    caplog.set_level(logging.INFO, "input_gen")
    deltalake.write_deltalake(tmp_path / "t", rows(0, 80), partition_by="day")
    for day in ("d0", "d1"):
        assert trained(tmp_path, partitions={"day": day}) == 40
    assert "trained on again" not in caplog.text and not warnings_in(caplog)
    deltalake.DeltaTable(tmp_path / "t").delete("id = 2")
    assert trained(tmp_path, partitions={"day": "d0"}) == 39
    assert "is trained on again" in caplog.text and "has not seen" not in caplog.text
    assert not warnings_in(caplog)


def committed_in(folder, years):
    for version in range(len(years)):
        deltalake.write_deltalake(folder, rows(version, 1), mode="append")
    for path, year in zip(sorted(folder.glob("_delta_log/*.json")), years, strict=True):
        actions = list(map(json.loads, path.read_text().splitlines()))
        for action in (each for each in actions if "commitInfo" in each):
            action["commitInfo"]["timestamp"] = (year - 1970) * 31_557_600_000
        path.write_text("\n".join(map(json.dumps, actions)))


def test_a_time_means_the_commits_own_and_not_their_files(tmp_path):
    committed_in(tmp_path, [2001, 2003, 2005, 2007])
    assert ids(ig.TableInputGenerator(tmp_path, version="2006-01-01")).count(2) == 1
    assert sorted(ids(ig.TableInputGenerator(tmp_path, version="2004-01-01"))) == [0, 1]
    with pytest.raises(ig.DataError, match="the table is newer than that"):
        ids(ig.TableInputGenerator(tmp_path, version="2000-01-01"))
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    for path in sorted(tmp_path.glob("_delta_log/*.json"))[:3]:
        path.unlink()
    with pytest.raises(ig.DataError, match="no longer tells when version 2 was committed"):
        ids(ig.TableInputGenerator(tmp_path, version="2004-01-01"))


@pytest.mark.slow
def test_a_run_that_a_row_has_made_diverge_releases_its_pin(tmp_path):
    def run():
        data = ig.TableInputGenerator(
            tmp_path / "t", label_keys="y", num_epochs=1, batch_size=4, shuffle=False
        )
        model = MLPRegressor(feature_spec={"x": ig.FeatureSpec((), "float64")})
        ig.train_eval(model, data, model_dir=tmp_path / "run", save_checkpoints_steps=2)

    table = rows(0).to_pandas().astype({"y": float})
    table.loc[30, "y"] = np.inf
    deltalake.write_deltalake(tmp_path / "t", table)
    with pytest.raises(RuntimeError, match="NaN"):
        run()
    assert saved_step(tmp_path / "run") == 6
    deltalake.DeltaTable(tmp_path / "t").delete("id = 30")
    run()
    assert saved_step(tmp_path / "run") == 16


@pytest.mark.parametrize("ending", [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"])
def test_a_hint_that_was_left_behind_leads_to_the_latest_metadata(tmp_path, ending):
    table = new_iceberg(tmp_path, rows(0).schema)
    table.append(rows(0, 3))
    folder = pathlib.Path(table.location()[7:], "metadata")
    for version in (1, 2, 3):
        text = pathlib.Path(table.metadata_location[7:]).read_bytes()
        (folder / f"v{version}{ending}").write_bytes(
            gzip.compress(text) if "gz" in ending else text
        )
        table.delete(f"id = {version - 1}") if version < 3 else None
    (folder / "version-hint.text").write_text("1")
    assert ids(ig.TableInputGenerator(folder.parent)) == [2]
    assert ids(ig.TableInputGenerator(folder / f"v1{ending}")) == [0, 1, 2]


def test_a_default_holds_within_structs_and_lists(tmp_path):
    old = pa.table({"id": [0], "s": [{"a": 1}], "l": [[{"a": 1}, {"a": 2}]]})
    table = new_iceberg(tmp_path, old.schema)
    table.append(old)
    with table.update_schema() as update:
        update.add_column(("s", "b"), LongType())
        update.add_column(("l", "b"), StringType())
    path = pathlib.Path(table.metadata_location[7:])
    metadata = json.loads(path.read_text())
    _, of_s, of_l = metadata["schemas"][-1]["fields"]
    of_s["type"]["fields"][1]["initial-default"] = 7
    of_l["type"]["element"]["fields"][1]["initial-default"] = "none"
    path.write_text(json.dumps(metadata))
    (batch,) = ig.TableInputGenerator(path).create_dataset("eval").as_numpy_iterator()
    assert batch["s/b"].tolist() == [7] and batch["l/b"].tolist() == [[b"none"] * 2]


def test_columns_whose_names_differ_in_case_are_each_their_own(tmp_path):
    both = pa.table({"t": [1], "T": [2]})
    table = new_iceberg(tmp_path, both.schema)
    pq.write_table(both, tmp_path / "a.parquet")
    pq.write_table(pa.table({"t": [3]}), tmp_path / "b.parquet")
    table.add_files([f"file://{tmp_path}/{name}.parquet" for name in "ab"])
    assert ours(table.metadata_location, ["t", "T"]) == [[1, 2], [3, None]]


def test_deltas_log_overrules_a_partition_value_that_the_file_stores(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"id": [0], "k": ["log"]}), partition_by="k")
    (path,) = tmp_path.glob("k=log/*")
    pq.write_table(pa.table({"id": [0], "k": ["file"]}), path)
    assert ours(tmp_path, ["id", "k"]) == [[0, "log"]]


HOURS = [datetime.datetime(2025, 1, 1) + datetime.timedelta(hours=n) for n in range(0, 30, 3)]


@pytest.mark.parametrize("kind", ["delta", "iceberg", "hive", "hive with T"])
def test_times_compare_as_times(tmp_path, kind):
    table, key, place = pa.table({"id": np.arange(10), "ts": HOURS}), "ts", tmp_path
    if kind == "delta":
        deltalake.write_deltalake(tmp_path, table, partition_by="ts")
    elif kind == "iceberg":
        own = new_iceberg(tmp_path, table.schema)
        with own.update_spec() as spec:
            spec.add_field("ts", HourTransform(), key := "ts_hour")
        own.append(table)
        place = own.metadata_location
    else:
        for number, time in enumerate(HOURS):
            text = time.isoformat("T" if "T" in kind else " ").replace(":", "%3A")
            os.mkdir(tmp_path / f"ts={text}")
            pq.write_table(pa.table({"id": [number]}), tmp_path / f"ts={text}/a.parquet")
    for wanted, expected in [
        (("2025-01-01T03:00:00", "2025-01-01 09:00"), [1, 2, 3]),
        ((datetime.date(2025, 1, 1), HOURS[1]), [0, 1]),
        (("2025-01-01T22:00+01:00", None), [7, 8, 9]),
        (["2025-01-01T06:00:00Z", HOURS[8]], [2, 8]),
    ]:
        assert sorted(ids(ig.TableInputGenerator(place, partitions={key: wanted}))) == expected


def test_a_converted_tables_files_are_read_as_its_types_or_refused(tmp_path):
    times = pa.array([1_500_000_999], pa.timestamp("ns"))
    place = converted(tmp_path / "a", {"a.parquet": {"id": times}})
    assert ids(ig.TableInputGenerator(place)) == [1_500_000]
    place = converted(tmp_path / "b", {"a.parquet": {"id": pa.array([200], pa.uint8())}})
    with pytest.raises(ig.DataError, match="stores 'id' as uint8.*wider type"):
        ids(ig.TableInputGenerator(place))
    with pytest.raises(ValueError, match="from 0 up.*Leave it out for the latest"):
        ids(ig.TableInputGenerator(place, version=-1))


@pytest.mark.parametrize(("folder", "number"), [("k=New+York", 0), ("k=null", 1), ("k=a%2Bb", 2)])
def test_an_iceberg_partition_is_found_by_its_folder(tmp_path, folder, number):
    own = pa.table({"id": [0, 1, 2], "k": ["New York", None, "a+b"]})
    table = new_iceberg(tmp_path, own.schema)
    with table.update_spec() as spec:
        spec.add_identity("k")
    table.append(own)
    root = pathlib.Path(table.location()[7:])
    shutil.copy(table.metadata_location[7:], root / "metadata/v1.metadata.json")
    (root / "metadata/version-hint.text").write_text("1")
    assert ids(ig.TableInputGenerator(root / "data" / folder)) == [number]
