"""The log of a Delta Lake table, through `deltalake`."""

import datetime
import functools
import json
import os
import posixpath
import urllib.parse
from typing import Any

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from input_gen.errors import DataError, listing
from input_gen.formats.lakehouse.log import (
    STORED_ID,
    STORED_NAMES,
    Entry,
    Log,
    Plan,
    as_text,
    reading_log,
)
from input_gen.formats.lakehouse.schemas import with_fields
from input_gen.io import filesystems

_HONOURED = frozenset(
    {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
    | {"typeWidening", "typeWidening-preview"}
)
_FAILURES = (DeltaError, OSError, pa.ArrowException)


class DeltaLog(Log):
    kind = "Delta Lake"

    def __init__(self, root: str) -> None:
        self.root = root
        with reading_log(self.kind, root, *_FAILURES):
            self._head = _load(root, None, without_files=True)
        self.latest = self._head.version()
        self.table_id = str(self._head.metadata().id)

    def version_at(self, time: datetime.datetime) -> int:
        """By the times that the commits state. The library goes by those of their files."""
        for version in range(self.latest, -1, -1):
            committed = self._milliseconds_of(version)
            if committed is None:
                cause = f"the log no longer tells when version {version} was committed"
                raise self.gone(time.isoformat(), cause)
            if committed <= time.timestamp() * 1000:
                return version
        raise self.gone(time.isoformat(), "the table is newer than that")

    def _milliseconds_of(self, version: int) -> int | None:
        path = posixpath.join(self.root, "_delta_log", f"{version:020d}.json")
        lines = filesystems.read_whole(path).splitlines() if filesystems.exists(path) else []
        for line in (each for each in lines if b'"commitInfo"' in each):
            facts = json.loads(line).get("commitInfo")
            if facts:
                return facts.get("inCommitTimestamp", facts.get("timestamp"))
        return None

    def plan(self, version: int, *, as_it_was: bool) -> Plan:
        try:
            return _plan(self.root, version, self.table_id)
        except _FAILURES as error:
            raise self.gone(version, error) from None

    def compactions(self, after: int, until: int) -> list[tuple[int, int]]:
        commits = self._head.history(self.latest - after)
        found = (x["version"] for x in commits if x.get("operation") == "OPTIMIZE")
        return [(version - 1, version) for version in sorted(found) if after < version <= until]


def _load(root: str, version: int | None, **options: Any) -> DeltaTable:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if root.startswith("s3://") and endpoint:
        options["storage_options"] = {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}
    return DeltaTable(root, version, **options)


@functools.lru_cache(8)
def _plan(root: str, version: int, table_id: str) -> Plan:
    """The id tells a table from an earlier one in the same folder."""
    table = _load(root, version)
    features = set(table.protocol().reader_features or ()) - _HONOURED
    if features:
        raise DataError(
            f"The Delta Lake table {root} has the feature {listing(features)}, which input-gen "
            "cannot honour. Write its rows to a table without it."
        )
    actions = pa.table(table.get_add_actions(flatten=False))
    wanted = {"path", "size_bytes", "num_records", "partition", "deletion_vector"}
    rows = actions.select(sorted(wanted & set(actions.schema.names))).to_pylist()
    deleted = _deleted_rows(table) if any(row.get("deletion_vector") for row in rows) else {}
    entries = []
    for row in rows:
        path = urllib.parse.unquote(row["path"])
        values = row.get("partition") or {}
        if "://" not in path:
            path = posixpath.join(root, path.removeprefix("file:"))
        entries.append(
            Entry(
                path=path,
                size=row["size_bytes"],
                rows=row["num_records"],
                partition={key: as_text(value) for key, value in values.items()},
                constants=values,
                overrules=True,
                deleted=_of(path, deleted) if row.get("deletion_vector") else np.zeros(0, np.int64),
            )
        )
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    schema = with_fields(pa.schema(table.schema().to_arrow()), functools.partial(_marked, mode))
    return Plan(schema=schema, entries=entries)


def _deleted_rows(table: DeltaTable) -> dict[str, dict[str, np.ndarray]]:
    """By a file's name, and then by its whole path."""
    found: dict[str, dict[str, np.ndarray]] = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, are_live in zip(batch["filepath"], batch["selection_vector"], strict=True):
            path = urllib.parse.unquote(uri.as_py())
            rows = np.flatnonzero(~are_live.values.to_numpy(zero_copy_only=False))
            found.setdefault(posixpath.basename(path), {})[path] = rows
    return found


def _of(path: str, deleted: dict[str, dict[str, np.ndarray]]) -> np.ndarray:
    """The library spells the table's folder in its own way, so the longest common end decides."""
    alike = deleted[posixpath.basename(path)]
    for end in (path.split("/", cut)[-1] for cut in range(path.count("/") + 1)):
        found = [rows for each, rows in alike.items() if f"/{each}".endswith(f"/{end}")]
        if found:
            break
    return found[0]


def _marked(mode: str, field: pa.Field) -> pa.Field:
    facts = field.metadata or {}
    name = ""
    if mode != "none":
        name = facts.get(b"delta.columnMapping.physicalName", b"").decode()
    own = {STORED_NAMES: json.dumps([name or field.name])}
    if mode == "id" and (number := facts.get(b"delta.columnMapping.id")):
        own[STORED_ID] = number
    return field.with_metadata(own)
