"""Recognizes tables that keep a log, whose folders also hold rows that have been deleted."""

import contextlib
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from input_gen.errors import DataError
from input_gen.formats.files.completeness import folders_above, names_if_listable
from input_gen.formats.files.data_files import extension_of
from input_gen.formats.tables.partitions import NULL, Partition, in_folder_name
from input_gen.io import filesystems

DELTA = "Delta Lake"
ICEBERG = "Iceberg"

_LOGS = {"_delta_log": DELTA, ".hoodie": "Hudi"}
_OF_A_LOG = frozenset(["_delta_log", "metadata"])
_ICEBERG_FILE = re.compile(r"\.metadata\.json(\.gz)?$")
_HIVE_DELTA = re.compile(r"(delete_)?delta_\d+_\d+(_v?\d+)*")
_HIVE_BASE = re.compile(r"base_\d+(_v\d+)?")
_HIVE_FILE = re.compile(r"bucket_\d+.*|\d{6}_\d+.*")
_TEXT = (".csv", ".tsv", ".psv", ".txt", ".json", ".jsonl", ".ndjson")


class Logged(NamedTuple):
    """A Delta or Iceberg table's folder or metadata file, and the partition that a path names."""

    kind: str
    place: str
    partition: Partition


class Pin(NamedTuple):
    """A version to read.

    Attributes:
        name: What a model folder knows its rows by, if not by its own files.
        is_given: Whether the user has chosen it.
        files: The name that this version's own files give.
    """

    version: int
    name: str | None
    is_given: bool
    files: str | None = None


def logged_table_at(pattern: str) -> Logged | None:
    if _ICEBERG_FILE.search(pattern) and filesystems.exists(pattern):
        return Logged(ICEBERG, pattern, ())
    root = pattern.rstrip("/")
    folders = list[str]()
    if not filesystems.is_folder(pattern) and (filesystems.exists(pattern) or "*" in pattern):
        return None
    # The folder is listed anyway, so this spares a store some requests.
    if "=" not in posixpath.basename(root) and _OF_A_LOG.isdisjoint(names_if_listable(root)):
        return None
    while (kind := _kind_of(root)) is None and in_folder_name(posixpath.basename(root)):
        root, folder = posixpath.split(root)
        folders.insert(0, folder)
    if kind is None and posixpath.basename(root) == "data":
        root = posixpath.dirname(root)
        kind = ICEBERG if _kind_of(root) == ICEBERG else None
    if kind not in (DELTA, ICEBERG):
        return None
    if kind == ICEBERG:  # It spells a blank as a form does, and a null as that word.
        folders = [re.sub("=null$", f"={NULL}", each).replace("+", " ") for each in folders]
    return Logged(kind, root, tuple(filter(None, map(in_folder_name, folders))))


def refuse_logged_tables(paths: Sequence[str]) -> None:
    """Only a table's log tells which of its files, and which rows in those, are live."""
    for path in {posixpath.dirname(each): each for each in paths}.values():
        if _is_in_hive_transaction(path):
            raise _refusal(posixpath.dirname(posixpath.dirname(path)), "transactional Hive")
    # The other formats keep no rows in text, so an export that lies within their folder is safe.
    for folder in folders_above(path for path in paths if extension_of(path) not in _TEXT):
        if "=" not in posixpath.basename(folder) and (kind := _kind_of(folder)):
            raise _refusal(folder, kind)


def _kind_of(folder: str) -> str | None:
    with contextlib.suppress(OSError):  # The folders above the data may be closed to its reader.
        for name, kind in _LOGS.items():
            if filesystems.exists(posixpath.join(folder, name)):
                return kind
    names = names_if_listable(posixpath.join(folder, "metadata"))
    if any(".metadata.json" in name for name in names):
        return ICEBERG
    return None


def _is_in_hive_transaction(path: str) -> bool:
    """People name folders `base_1` too, so a second sign is needed."""
    folder, file = posixpath.split(path)
    parent, name = posixpath.split(folder)
    if not (_HIVE_BASE.fullmatch(name) or _HIVE_DELTA.fullmatch(name)):
        return False
    names = names_if_listable(parent)
    has_both = all(any(map(kind.fullmatch, names)) for kind in (_HIVE_BASE, _HIVE_DELTA))
    is_binary_delta = _HIVE_DELTA.fullmatch(name) and extension_of(file) not in _TEXT
    is_padded = re.search(r"_0\d{6}", name)
    return bool(has_both or is_binary_delta or is_padded or _HIVE_FILE.fullmatch(file))


def _refusal(folder: str, kind: str) -> DataError:
    remedy = (
        "Name the table itself, and choose its rows with `partitions`."
        if kind in (DELTA, ICEBERG)
        else "Write its live rows as Parquet outside it, with a library that reads its log."
    )
    return DataError(
        f"{folder} is a table of {kind}, whose files also hold deleted rows and old versions. "
        + remedy
    )
