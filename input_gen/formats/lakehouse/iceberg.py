"""The log of an Iceberg table, through `pyiceberg`."""

import collections
import datetime
import functools
import gzip
import io
import json
import posixpath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import ValidationError
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table import StaticTable
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.metadata import TableMetadataUtil
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.table.snapshots import Operation, ancestors_of
from pyiceberg.transforms import IdentityTransform, VoidTransform

from input_gen.errors import DataError
from input_gen.formats.lakehouse.log import (
    STORED_ID,
    STORED_NAMES,
    Entry,
    Log,
    Plan,
    as_text,
    reading_log,
)
from input_gen.formats.lakehouse.schemas import PARQUET_ID, with_default, with_fields
from input_gen.io import filesystems
from input_gen.io.storage import as_path, read_text

_FAILURES = (ValueError, KeyError, OSError, EOFError, NotImplementedError, ValidationError)
_COMPRESSED = (".gz.metadata.json", ".metadata.json.gz")
_ENDINGS = (".metadata.json", *_COMPRESSED)


class IcebergLog(Log):
    """`place` is a metadata file, or a folder that says which one is current."""

    kind = "Iceberg"

    def __init__(self, place: str) -> None:
        path = _current_file(place) if filesystems.is_folder(place) else place
        with reading_log(self.kind, place, *_FAILURES):
            data = filesystems.read_whole(path)
            if path.endswith(_COMPRESSED):
                data = gzip.decompress(data)
            metadata = TableMetadataUtil.parse_raw(data.decode())
        # The library's own way would import whatever class the table's properties name.
        self._table = StaticTable(("table",), metadata, path, _Files(), NoopCatalog("none"))
        self.root = _as_ours(metadata.location).rstrip("/")
        snapshot = self._table.current_snapshot()
        if snapshot is None:
            raise DataError(f"There are no rows in the Iceberg table {self.root}.")
        self.latest = snapshot.snapshot_id
        self.table_id = str(metadata.table_uuid)

    def version_at(self, time: datetime.datetime) -> int:
        found = self._table.snapshot_as_of_timestamp(int(time.timestamp() * 1000))
        if found is None:
            raise self.gone(time.isoformat(), "it has no snapshot that old")
        return int(found.snapshot_id)

    def plan(self, version: int, *, as_it_was: bool) -> Plan:
        key = self._table.metadata.table_uuid, self._table.metadata_location, version, as_it_was
        if key not in _plans:
            try:
                _plans[key] = self._plan(version, as_it_was)
            except DataError:
                raise
            except _FAILURES as error:
                if "equality" in str(error):
                    raise _cannot_honour(self.root, "equality deletes") from None
                raise self.gone(version, error) from None
            if len(_plans) > _PLANS_KEPT:
                del _plans[next(iter(_plans))]
        return _plans[key]

    def compactions(self, after: int, until: int) -> list[tuple[int, int]]:
        found: list[tuple[Any, int]] = []
        for each in ancestors_of(self._table.snapshot_by_id(until), self._table.metadata):
            if each.snapshot_id == after:
                return found
            if each.summary and each.summary.operation == Operation.REPLACE:
                found.insert(0, (each.parent_snapshot_id, each.snapshot_id))
        return []

    def _plan(self, version: int, as_it_was: bool) -> Plan:
        scan = self._table.scan(snapshot_id=version)
        tasks = list(scan.plan_files())
        schema = scan.projection()
        if not as_it_was:
            schema = self._table.schema()
        older_names = {x.field_id: x.names for x in _mapped(self._table.name_mapping() or ())}
        marked = functools.partial(_marked, schema, older_names)
        arrow = with_fields(schema_to_pyarrow(schema), marked)
        deleted = collections.defaultdict(list)
        for file in {file for task in tasks for file in task.delete_files}:
            for path, rows in self._deleted_by(file):
                deleted[file, path].append(rows)
        entries = []
        for task in tasks:
            file = task.file
            if file.file_format != FileFormat.PARQUET:
                raise _cannot_honour(self.root, f"data files of {file.file_format.name}")
            own = [x for each in task.delete_files for x in deleted[each, file.file_path]]
            partition, constants = self._partition_of(file, schema, arrow)
            entries.append(
                Entry(
                    path=_as_ours(file.file_path),
                    size=file.file_size_in_bytes,
                    rows=file.record_count,
                    partition=partition,
                    constants=constants,
                    deleted=np.unique(np.concatenate([np.zeros(0, np.int64), *own])),
                )
            )
        return Plan(schema=arrow, entries=entries)

    def _partition_of(self, file: DataFile, schema: Any, arrow: pa.Schema) -> tuple[Any, Any]:
        """A column goes by its name of today, and a transform of one by the partition's own."""
        spelt = {}
        constants = {}
        for at, field in enumerate(self._table.specs()[file.spec_id].fields):
            name = schema.find_column_name(field.source_id)
            value = file.partition[at]
            if name is None or isinstance(field.transform, VoidTransform):
                continue
            if isinstance(field.transform, IdentityTransform) and name in arrow.names:
                constants[name] = pa.scalar(value, arrow.field(name).type).as_py()
                spelt[name] = as_text(constants[name])
            else:
                kind = schema.find_type(field.source_id)
                text = field.transform.to_human_string(kind, value)
                spelt[field.name] = None if value is None else text
        return spelt, constants

    def _deleted_by(self, file: DataFile) -> list[tuple[str, np.ndarray]]:
        data = filesystems.read_whole(_as_ours(file.file_path))
        if file.file_format == FileFormat.PUFFIN:
            vectors = deletion_vectors_from_puffin_file(PuffinFile(data))
            return [(x.referenced_data_file, x.to_vector().to_numpy()) for x in vectors]
        if file.file_format != FileFormat.PARQUET:
            raise _cannot_honour(self.root, f"delete files of {file.file_format.name}")
        rows = pq.read_table(pa.BufferReader(data), columns=["file_path", "pos"])
        groups = rows.group_by("file_path").aggregate([("pos", "list")])
        pairs = zip(groups["file_path"], groups["pos_list"], strict=True)
        return [(path.as_py(), places.values.to_numpy()) for path, places in pairs]


_PLANS_KEPT = 8
_plans: dict[object, Plan] = {}


class _Input(InputFile):
    def __len__(self) -> int:
        return filesystems.size_of(_as_ours(self.location))

    def exists(self) -> bool:
        return filesystems.exists(_as_ours(self.location))

    def open(self, seekable: bool = True) -> Any:
        if filesystems.is_local(_as_ours(self.location)) and not self.exists():
            raise FileNotFoundError(f"{self.location} is not there")
        return io.BytesIO(filesystems.read_whole(_as_ours(self.location)))


class _Files(FileIO):
    """So that the log is read with the same settings as the data."""

    def new_input(self, location: str) -> InputFile:
        return _Input(location)

    def new_output(self, location: str) -> Any:
        raise NotImplementedError("input-gen never writes to a table.")

    def delete(self, location: Any) -> None:
        raise NotImplementedError("input-gen never writes to a table.")


def _current_file(root: str) -> str:
    folder = posixpath.join(root, "metadata")
    if not filesystems.exists(hint := posixpath.join(folder, "version-hint.text")):
        raise DataError(
            f"{root} is an Iceberg table, but only its catalog knows which metadata is current. "
            f"Give that file, as in {folder}/00007-….metadata.json."
        )
    name = read_text(hint).strip().removesuffix(".metadata.json")
    if not name.isdigit():
        return _metadata_file(folder, name) or posixpath.join(folder, name + _ENDINGS[0])
    # A commit is the new file. The hint is written after that, and may have been left behind.
    version = int(name)
    while _metadata_file(folder, f"v{version + 1}"):
        version += 1
    return _metadata_file(folder, f"v{version}") or posixpath.join(folder, f"v{name}{_ENDINGS[0]}")


def _metadata_file(folder: str, name: str) -> str | None:
    paths = (posixpath.join(folder, name + ending) for ending in _ENDINGS)
    return next(filter(filesystems.exists, paths), None)


def _as_ours(location: str) -> str:
    """Java writes `file:/data`."""
    return as_path(location if "://" in location else location.removeprefix("file:"))


def _mapped(fields: Any) -> list[Any]:
    return [each for field in fields for each in (field, *_mapped(field.fields))]


def _marked(schema: Any, older_names: dict[int, list[str]], field: pa.Field) -> pa.Field:
    number = field.metadata[PARQUET_ID]
    names = older_names.get(int(number), [field.name])
    field = field.with_metadata({STORED_ID: number, STORED_NAMES: json.dumps(names)})
    default = schema.find_field(int(number)).initial_default
    if default is None:
        return field
    return with_default(field, default)


def _cannot_honour(root: str, feature: str) -> DataError:
    return DataError(
        f"The Iceberg table {root} has {feature}, which input-gen cannot honour. Compact it into "
        "Parquet files first."
    )
