"""Tables that the two libraries write, and what those read from them."""

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestWriterV2,
)
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles, _OverwriteFiles
from pyiceberg.typedef import Record

import input_gen as ig
from input_gen.formats.tables.stored_rows import StoredRows
from input_gen.opening import open_input


def rows(first, count=40):
    ids = np.arange(first, first + count)
    return pa.table(
        {"id": ids, "day": [f"d{x % 2}" for x in ids], "x": ids % 7 / 7, "y": ids % 7 // 4}
    )


def ours(place, columns, **options):
    """The rows with their nulls, as `predict` would pass them through, sorted."""
    table = open_input(ig.TableInputGenerator(place, **options), "eval").source.table
    stored = StoredRows(table, dict.fromkeys(columns))
    ids = (
        x for part in range(len(table.parts)) for c in table.cells_of(part, {}, 7) for x in c.ids
    )
    found = [stored.at(int(each)).values() for each in ids]
    return sorted(
        ([x.decode() if isinstance(x, bytes) else x for x in row] for row in found), key=str_of
    )


def theirs(table):
    return sorted((list(row.values()) for row in table.to_pylist()), key=str_of)


def str_of(row):
    return [str(each) for each in row]


def read_delta(place, version=None):
    query = deltalake.QueryBuilder().register("t", deltalake.DeltaTable(place, version))
    return pa.table(query.execute("select * from t").read_all())


def new_iceberg(folder, schema, warehouse=None, **properties):
    folder.mkdir(parents=True, exist_ok=True)
    uri, warehouse = f"sqlite:///{folder}/catalog.db", warehouse or f"file://{folder}"
    catalog = SqlCatalog("own", uri=uri, warehouse=warehouse, **properties)
    catalog.create_namespace("n")
    return catalog.create_table("n.t", schema)


def compact_iceberg(table):
    """pyiceberg cannot yet, so this commits the same rows as Spark's compaction would."""
    from pyiceberg.io.pyarrow import _dataframe_to_data_files

    files, live = [task.file for task in table.scan().plan_files()], table.scan().to_arrow()
    with table.transaction() as change, _Replace(Operation.OVERWRITE, change, table.io) as commit:
        for file in files:
            commit.delete_data_file(file)
        for file in _dataframe_to_data_files(table.metadata, live, table.io):
            commit.append_data_file(file)


class _Replace(_OverwriteFiles):
    def _summary(self, *args):
        summary = super()._summary(*args)
        return type(summary)(Operation.REPLACE, **summary.additional_properties)


def delete_by_position(table, path, places, content=DataFileContent.POSITION_DELETES):
    """Nor does it write delete files."""
    target = f"{table.location()}/data/deletes-{len(table.snapshots())}.parquet"
    pq.write_table(pa.table({"file_path": [path] * len(places), "pos": places}), target[7:])
    file = DataFile.from_args(
        content=content,
        file_path=target,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(places),
        file_size_in_bytes=1,
    )
    file.spec_id = 0
    with table.transaction() as change, _Deletes(Operation.APPEND, change, table.io) as commit:
        commit.append_data_file(file)


class _Deletes(_FastAppendFiles):
    def _manifests(self):
        class Writer(ManifestWriterV2):
            def content(self):
                return ManifestContent.DELETES

        from pyiceberg.manifest import ManifestEntry, ManifestEntryStatus

        metadata = self._transaction.table_metadata
        output = self.new_manifest_output()
        with Writer(
            metadata.specs()[0], metadata.schema(), output, self._snapshot_id, "null"
        ) as writer:
            for file in self._added_data_files:
                status = ManifestEntryStatus.ADDED
                writer.add(
                    ManifestEntry.from_args(
                        status=status, snapshot_id=self._snapshot_id, data_file=file
                    )
                )
        return [writer.to_manifest_file(), *self._existing_manifests()]
