"""The live files of one version of a table, in the partitions that are asked for."""

import contextlib
import dataclasses
import datetime
import functools
import hashlib
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.errors import DataError, listing, unknown
from input_gen.formats.files.patterns import natural_order
from input_gen.formats.files.stored_files import Inode, status_of
from input_gen.formats.lakehouse.log import Entry, Log, Plan, as_text, require_library
from input_gen.formats.lakehouse.table import LiveFile, LiveTable
from input_gen.formats.tables.logged import DELTA, Logged, Pin
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.partitions import Choice
from input_gen.io.fingerprints import of_values
from input_gen.io.stores import lookups
from input_gen.io.stores.store import StoreError


class Snapshots:
    """Some partitions of a table, at any version."""

    def __init__(self, log: Log, choices: Sequence[Choice]) -> None:
        self.log = log
        self._choices = choices
        wanted = sorted(
            (k.casefold(), repr(x)) for own in self._choices for k, x in own.wanted.items()
        )
        self._partitions = "".join(f" {key}={value}" for key, value in wanted)
        self.key = self.log.root + self._partitions

    def is_like(self, key: str) -> bool:
        """Whether another's `key` asks for the same partitions, wherever its table lay."""
        return key.endswith(self._partitions)

    def version_of(self, wanted: Any) -> int:
        """What a user has given as `version`."""
        if wanted is None or str(wanted).isdigit():
            if wanted is None:
                return self.log.latest
            return int(wanted)
        try:
            time = datetime.datetime.fromisoformat(str(wanted).replace("Z", "+00:00"))
        except ValueError:
            raise ValueError(
                "version must be a number from 0 up, or a time such as '2026-03-01T06:00Z', not "
                f"{wanted!r}. Leave it out for the latest."
            ) from None
        return self.log.version_at(
            time if time.tzinfo else time.replace(tzinfo=datetime.timezone.utc)
        )

    def as_given(self, wanted: Any) -> Pin:
        return Pin(self.version_of(wanted), None, wanted is not None)

    def files(self, pin: Pin) -> list[LiveFile]:
        plan = self.log.plan(pin.version, as_it_was=pin.is_given)
        entries, left_out = self._chosen(plan)
        title = f"version {pin.version} of {self.key}"
        name = pin.name or self._name(entries)
        files = [self._live(entry, plan.schema, title, name, pin.version) for entry in entries]
        for choice in self._choices:
            self._require_keys(choice, plan)
            files = [_only_chosen_rows(file, choice) for file in files]
            found = {pair for file in files for pair in file.partition}
            if files and all(_has_keys(file, choice) for file in files):
                choice.check(found, left_out)
        files = [file for file in files if file.live_rows != 0]
        if not files:
            others = f" It leaves out {listing(left_out)}." if left_out else ""
            raise DataError(f"There are no rows in {self.key}, at version {pin.version}.{others}")
        return files

    def still_has(self, pin: Pin) -> bool:
        """Whether that version is what it was, and not that of another table in this folder."""
        try:
            entries = self._chosen(self.log.plan(pin.version, as_it_was=False))[0]
        except DataError:
            return False
        if pin.files:
            return pin.files == self._name(entries)
        return pin.name == self._name_in_version_1(entries)

    def pin(self, version: int, earlier: Pin | None, *, is_given: bool) -> Pin:
        """It keeps the earlier one's name if nothing but compactions have touched these rows."""

        def name(own: int) -> str:
            return self._name(self._chosen(self.log.plan(own, as_it_was=False))[0])

        files = name(version)
        pin = Pin(version, files, is_given, files)
        if earlier is None:
            return pin
        try:
            known = name(earlier.version)
            for before, after in self.log.compactions(earlier.version, version):
                if known == pin.name or name(before) != known:
                    break
                known = name(after)
        except DataError:  # The log no longer goes back so far.
            return pin
        if known == pin.name:
            return pin._replace(name=earlier.name)
        return pin

    def _chosen(self, plan: Plan) -> tuple[list[Entry], set[str]]:
        chosen = []
        left_out = set()
        for entry in plan.entries:
            pairs = entry.partition.items()
            refused = {
                f"{k}={x}" for k, x in pairs if not all(c.admits(k, x) for c in self._choices)
            }
            chosen += [] if refused else [entry]
            left_out |= refused
        return sorted(chosen, key=lambda entry: natural_order(entry.path)), left_out

    def _name(self, entries: Sequence[Entry]) -> str:
        """A table never changes a file, so its log tells exactly what the rows are."""
        partitions = sorted(
            repr((posixpath.basename(x.path), x.size, sorted(x.partition.items()))) for x in entries
        )
        return of_values(self.log.table_id, partitions, self._name_in_version_1(entries))

    def _name_in_version_1(self, entries: Sequence[Entry]) -> str:
        """That of `snapshots.json`. Files of two tables or partitions may have one name."""
        facts = sorted((posixpath.basename(x.path), x.size, _digest(x.deleted)) for x in entries)
        is_by_rows = any(not _has_keys(x, own) for x in entries for own in self._choices)
        return of_values(facts, self._partitions if is_by_rows else "")

    def _live(
        self, entry: Entry, schema: pa.Schema, title: str, name: str, version: int
    ) -> LiveFile:
        try:
            size, modified_ns, inode = _status_of(entry.path)
        except OSError as error:
            cause = f"{entry.path} is not there" if isinstance(error, FileNotFoundError) else error
            raise self.log.gone(version, cause) from None
        return LiveFile(
            *(entry.path, size, modified_ns, tuple(entry.partition.items())),
            inode=inode,
            title=title,
            place=self.key,
            name=name,
            columns=of_values(schema.to_string(truncate_metadata=False)),
            deleted_digest=_digest(entry.deleted),
            entry=entry,
            schema=schema,
        )

    def _require_keys(self, choice: Choice, plan: Plan) -> None:
        keys = {key for entry in plan.entries for key in entry.partition}
        for name in choice.wanted if plan.entries else ():
            if name.casefold() not in map(str.casefold, keys):
                raise DataError(f"{self.log.root}: {unknown('partition key', name, keys)}")


def snapshots_of(tables: Sequence[Logged], choice: Choice) -> list[Snapshots]:
    """Partitions of one table share its log, and so agree on its latest version."""
    log_of = functools.cache(_log_of)
    return [Snapshots(log_of(x.kind, x.place), [choice, Choice(dict(x.partition))]) for x in tables]


def each_row_once(files: Iterable[LiveFile]) -> list[LiveFile]:
    """Patterns may overlap, and may ask for different rows of one file."""
    found: dict[str, LiveFile] = {}
    for file in files:
        first = found.setdefault(file.path, file)
        if first.deleted_digest != file.deleted_digest:
            found[file.path] = _without(
                first, np.intersect1d(first.entry.deleted, file.entry.deleted)
            )
    return list(found.values())


def _log_of(kind: str, place: str) -> Log:
    if kind == DELTA:
        require_library("deltalake", (1, 7), "delta")
        from input_gen.formats.lakehouse.delta import DeltaLog

        return DeltaLog(place)
    require_library("pyiceberg", (0, 12), "iceberg")
    from input_gen.formats.lakehouse.iceberg import IcebergLog

    return IcebergLog(place)


def _status_of(path: str) -> tuple[int, int, Inode]:
    """A commit may have come between the listing and the reading of the log."""
    with contextlib.suppress(StoreError):
        return status_of(path)
    with lookups.afresh():
        return status_of(path)


def _lacking(partition: Mapping[str, Any], choice: Choice) -> list[str]:
    return [x for x in choice.wanted if x.casefold() not in map(str.casefold, partition)]


def _has_keys(file: LiveFile | Entry, choice: Choice) -> bool:
    return not _lacking(dict(file.partition), choice)


def _only_chosen_rows(file: LiveFile, choice: Choice) -> LiveFile:
    """A file from before its table was partitioned by a column is judged row by row."""
    for key in _lacking(dict(file.partition), choice):
        name = next((x for x in file.schema.names if x.casefold() == key.casefold()), None)
        if name is None:
            raise DataError(
                f"{file.path} is from before its table was partitioned by {key!r}, so the log "
                "cannot tell which rows are asked for. Compact the table, or use a Filter."
            )
        whole = dataclasses.replace(file.entry, deleted=np.zeros(0, np.int64))
        column = LiveTable([dataclasses.replace(file, entry=whole)], TableOptions()).column(name)
        kept = [x for x in column.unique().to_pylist() if choice.admits(key, as_text(x))]
        others = np.flatnonzero(~pc.is_in(column, pa.array(kept, column.type)).to_numpy())
        file = _without(file, np.union1d(file.entry.deleted, others))
    return file


def _without(file: LiveFile, rows: np.ndarray) -> LiveFile:
    entry = dataclasses.replace(file.entry, deleted=rows)
    return dataclasses.replace(file, entry=entry, deleted_digest=_digest(rows))


def _digest(rows: np.ndarray) -> str:
    if len(rows):
        return hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16]
    return ""
