import datetime
import functools
import json
import pathlib

import deltalake
import pyarrow as pa
import pytest
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import DayTransform
from pyiceberg.types import LongType

import input_gen as ig
from benchmarks import s3_server
from input_gen.testing import check_generator
from tests.helpers import ID_SPEC, ROOT, ids
from tests.lakehouse.lakes import (
    compact_iceberg,
    delete_by_position,
    new_iceberg,
    ours,
    read_delta,
    rows,
    theirs,
)
from tests.tables.tables import columns

OF_SPARK = sorted((ROOT.parent / "shared/data/delta-rs").glob("*/"))


def reading(place, **options):
    return ig.TableInputGenerator(place, feature_spec=ID_SPEC, **options)


def assert_like_delta(place):
    for version in range(deltalake.DeltaTable(place).version() + 1):
        if len(wanted := read_delta(place, version)):
            assert ours(place, wanted.column_names, version=version) == theirs(wanted), version
    assert ours(place, wanted.column_names) == theirs(wanted)
    assert ig.TableInputGenerator(place).num_examples("eval") == len(wanted)


@pytest.mark.parametrize("place", OF_SPARK, ids=lambda place: place.name)
def test_sparks_tables_at_every_version(place):
    assert_like_delta(place)


def changed_delta(place):
    for first in (0, 40):
        deltalake.write_deltalake(place, rows(first), partition_by="day", mode="append")
    deltalake.DeltaTable(place).update({"x": "x + 1"}, predicate="id < 5")
    deltalake.DeltaTable(place).delete("id % 10 = 3")
    wider = rows(80).append_column("note", pa.array(["new"] * 40))
    deltalake.write_deltalake(place, wider, mode="append", schema_mode="merge")
    deltalake.DeltaTable(place).optimize.compact()
    return [x for x in range(120) if x % 10 != 3 or x > 80]


def test_a_delta_table_that_is_updated_deleted_from_widened_and_compacted(tmp_path):
    odd = [x for x in changed_delta(tmp_path) if x % 2]
    assert_like_delta(tmp_path)
    assert sorted(ids(reading(tmp_path / "day=d1"))) == odd
    assert sorted(ids(reading(tmp_path, partitions={"day": "d1"}))) == odd
    assert len(ids(reading([tmp_path, tmp_path / "day=d1"]))) == len(read_delta(tmp_path))
    with pytest.raises(ig.DataError, match="no rows in .*day='d7'.*leaves out 'day=d0'"):
        ids(reading(tmp_path, partitions={"day": "d7"}))
    with pytest.raises(ig.DataError, match="Did you mean 'day'"):
        ids(reading(tmp_path, partitions={"dya": "d1"}))


def test_a_version_by_its_time_and_one_that_is_gone(tmp_path):
    deltalake.write_deltalake(tmp_path, rows(0))
    between = datetime.datetime.now(datetime.timezone.utc)
    deltalake.write_deltalake(tmp_path, rows(40), mode="overwrite")
    assert ids(reading(tmp_path, version=between.isoformat())) == list(range(40))
    deltalake.DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    for version, message in [
        (0, "is not there. If it has been vacuumed"),
        (9, "Version 9"),
        ("2001-01-01", "newer"),
    ]:
        with pytest.raises(ig.DataError, match=message):
            ids(reading(tmp_path, version=version))


def test_a_feature_that_cannot_be_honoured_is_named(tmp_path):
    deltalake.write_deltalake(tmp_path, rows(0))
    own = {"readerFeatures": ["secretSauce"], "writerFeatures": ["secretSauce"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **own}}
    (tmp_path / f"_delta_log/{1:020d}.json").write_text(json.dumps(protocol))
    with pytest.raises(ig.DataError, match="secretSauce"):
        ids(reading(tmp_path))


def assert_like_iceberg(table):
    for version in (None, *(each.snapshot_id for each in table.snapshots())):
        if len(wanted := table.scan(snapshot_id=version).to_arrow()):
            found = ours(table.metadata_location, wanted.column_names, version=version)
            assert found == theirs(wanted)


def test_an_iceberg_table_whose_rows_columns_and_partitions_change(tmp_path):
    table = new_iceberg(tmp_path, rows(0).schema)
    table.append(rows(0))
    delete_by_position(table, next(iter(table.scan().plan_files())).file.file_path, [0, 17, 39])
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(rows(40))
    table.delete("id = 44")
    with table.update_schema() as schema:
        schema.rename_column("x", "price").delete_column("y")
    with table.update_schema() as schema:
        schema.add_column("y", LongType())
    assert_like_iceberg(table)
    odd = [x for x in range(1, 80, 2) if x not in (17, 39)]
    assert sorted(ids(reading(table.metadata_location, partitions={"day": "d1"}))) == odd
    root = pathlib.Path(table.location().removeprefix("file://"))
    with pytest.raises(ig.DataError, match=r"only its catalog knows.*metadata\.json"):
        ids(reading(root))
    (root / "metadata/version-hint.text").write_text(table.metadata_location.rpartition("/")[2])
    assert sorted(ids(reading(root / "data/day=d1"))) == odd
    both = [root / "data/day=d0", root / "data/day=d1"]
    assert sorted(ids(reading(both))) == sorted(ids(reading(root)))

    compact_iceberg(table)
    assert_like_iceberg(table)
    delete_by_position(table, "any", [0], DataFileContent.EQUALITY_DELETES)
    with pytest.raises(ig.DataError, match="equality deletes"):
        ids(reading(table.metadata_location))


def test_renamed_fields_within_lists_and_a_partition_by_days(tmp_path):
    times = [datetime.datetime(2026, 3, day, 9) for day in (1, 2, 2)]
    stored = pa.table({"at": times, "cart": [[{"a": 1, "b": 2}], None, [{"a": 3, "b": 4}] * 2]})
    table = new_iceberg(tmp_path, stored.schema)
    with table.update_spec() as spec:
        spec.add_field("at", DayTransform(), "on")
    table.append(stored)
    for old, new in (("a", "c"), ("b", "a")):
        with table.update_schema() as schema:
            schema.rename_column(f"cart.element.{old}", new)
    specs = {f"cart/{key}": ig.FeatureSpec((None,), "int64", layout="ragged") for key in "ac"}
    found = columns(table.metadata_location, specs, partitions={"on": "2026-03-02"})
    assert found == {"cart/a": [[], [4, 4]], "cart/c": [[], [3, 3]]}


@pytest.mark.slow
@pytest.mark.parametrize("in_s3", [False, True])
@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_both_keep_every_promise(tmp_path, monkeypatch, kind, in_s3):
    with s3_server.serving() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        if kind == "delta":
            live = changed_delta(tmp_path / "t")
            place = f"{server.upload(tmp_path, 'lake')}/t" if in_s3 else tmp_path / "t"
        else:
            own = {"s3.endpoint": server.environment["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"}
            own |= {
                "s3.resolve-region": "false",
                "warehouse": in_s3 and server.upload(tmp_path, "lake"),
            }
            table = new_iceberg(tmp_path, rows(0).schema, **own)
            table.append(rows(0))
            table.append(rows(40))
            table.delete("id < 9")
            live, place = list(range(9, 80)), table.metadata_location
        assert sorted(ids(reading(place))) == live
        check_generator(functools.partial(reading, place))


def test_the_commands_take_a_table_and_its_version(cli, tmp_path):
    changed_delta(tmp_path / "t")
    assert json.loads(cli("inspect", "t", "--json", "--version=0").out)["records"] == 40
    assert "112 examples, all good" in cli("validate", "t").out
