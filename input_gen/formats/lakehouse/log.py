"""`Log`: the versions of one table, and what each of them consists of."""

import abc
import contextlib
import dataclasses
import datetime
import importlib.metadata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.errors import DataError

STORED_ID = b"input_gen.id"
STORED_NAMES = b"input_gen.names"
"""Keys of a field's metadata: its id in the data files, and its names in those without ids."""
DEFAULT = b"input_gen.default"
"""The key for its value in the files that were written before it was added."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """A Parquet file of one version.

    Attributes:
        rows: All that it stores, if the log says.
        partition: By key, the value that all its rows have, spelt as a folder would.
        constants: By column, the value of its rows where it does not store that column.
        overrules: Whether those values hold even where it does.
        deleted: The sorted numbers of its rows that are not live.
    """

    path: str
    size: int
    rows: int | None
    partition: Mapping[str, str | None]
    constants: Mapping[str, Any]
    overrules: bool = False
    deleted: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """One version's columns and files."""

    schema: pa.Schema
    entries: Sequence[Entry]


class Log(abc.ABC):
    """Versions are numbers: Delta's own, or the ids of Iceberg's snapshots.

    Attributes:
        kind: The format's name, for messages.
        root: The table's folder.
        table_id: What tells it from any other table, also from an earlier one in that folder.
        latest: The newest version.
    """

    kind: str
    root: str
    table_id: str
    latest: int

    @abc.abstractmethod
    def version_at(self, time: datetime.datetime) -> int: ...

    @abc.abstractmethod
    def plan(self, version: int, *, as_it_was: bool) -> Plan:
        """`as_it_was` asks for the columns of that time, where a version does not fix those."""

    @abc.abstractmethod
    def compactions(self, after: int, until: int) -> list[tuple[int, int]]:
        """In order, the version before and the version of each commit that only rewrote files."""

    def gone(self, version: object, cause: object) -> DataError:
        return DataError(
            f"Version {version} of the {self.kind} table {self.root} cannot be read: "
            f"{str(cause).strip().rstrip('.')}. If it has been vacuumed or has expired, choose "
            "another with `version`."
        )


def require_library(name: str, least: tuple[int, int], extra: str) -> None:
    """An older one may not tell of deleted rows."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        if tuple(map(int, importlib.metadata.version(name).split(".")[:2])) >= least:
            return
    raise ImportError(
        f'This table needs {name} {least[0]}.{least[1]} or later: pip install "input-gen[{extra}]".'
    )


@contextlib.contextmanager
def reading_log(kind: str, place: str, *failures: type[Exception]) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except failures as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(f"The log of the {kind} table {place} cannot be read: {cause}.") from None


def as_text(value: Any) -> str | None:
    """A partition's value, as folders spell it."""
    if isinstance(value, datetime.datetime):
        in_utc = value.astimezone(datetime.timezone.utc) if value.tzinfo else value
        return in_utc.replace(tzinfo=None).isoformat(" ")
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
