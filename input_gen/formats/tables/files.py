"""Finds the files of a table, and tells their kind by their first bytes."""

import contextlib
import dataclasses
import functools
import posixpath
import re
import zlib
from collections.abc import Iterator

import tensorflow as tf

from input_gen.base import filesystems
from input_gen.base.errors import DataError, listing, unknown
from input_gen.base.fingerprints import MOST_FILES, spread
from input_gen.base.stores.look import looking
from input_gen.formats.globs import children, fixed_start, folders_within, glob, is_hidden
from input_gen.formats.patterns import (
    FilePatterns,
    as_typed,
    natural_order,
    split_patterns,
    why_nothing_matches,
)
from input_gen.formats.stored_files import StoredFile, looked_at, read_bytes, status_of
from input_gen.formats.tables.options import ARROW, ORC, PARQUET
from input_gen.formats.tables.partitions import Choice, Partition, in_folder_name, partition_of
from input_gen.formats.tfrecord.files import is_header

LINES, RECORDS, BINARY = "lines", "records", "binary"
"""The kinds of files, with the columnar formats."""

_HEAD_BYTES = 1024
_MAGIC = (
    (rb"PAR1\x15", PARQUET),
    (rb"ARROW1\0\0|\xff\xff\xff\xff", ARROW),
    (rb"(?s)ORC.*[\0-\x08]", ORC),
)
_COMPRESSIONS = (
    (rb"\x1f\x8b|\x78[\x01\x9c\xda]", "gzip"),  # Arrow's decoder takes zlib's header too.
    (rb"BZh[1-9](1AY&SY|\x17rE8P)", "bz2"),
    (rb"\x28\xb5\x2f\xfd", "zstd"),
    (rb"\x04\x22\x4d\x18", "lz4"),
    (rb"\xfd7zXZ\0", "xz"),
)
_NO_DATA = re.compile(
    r"(README|LICEN[CS]E|NOTICE)(\.\w+)?|Thumbs\.db|.*~|.*_\$folder\$|(dataset_info|state)\.json"
    r"|.*\.(manifest\.json|md|gin|ya?ml|pbtxt|crc|md5|sha256|tmp|lock|py)",
    re.IGNORECASE,
)
_LOGS_OF_TRANSACTIONS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


@dataclasses.dataclass(frozen=True)
class TableFile(StoredFile):
    partition: Partition

    @property
    def qualifiers(self) -> tuple[str, ...]:
        return tuple(f"{key}={value}" for key, value in self.partition)


@looking()
def find_tables(file_patterns: FilePatterns, folder: str, choice: Choice) -> list[TableFile]:
    """The files that are chosen and not empty, pattern by pattern. None is opened."""
    files: dict[str, TableFile] = {}
    passed_over: set[str] = set()

    def is_chosen(key: str, value: str | None) -> bool:
        if not (is_admitted := choice.admits(key, value)):
            passed_over.add(f"{key}={value}")
        return is_admitted

    def enters(path: str) -> bool:
        name = posixpath.basename(path)
        if name in _LOGS_OF_TRANSACTIONS:
            raise DataError(
                f"{posixpath.dirname(path)} is a {_LOGS_OF_TRANSACTIONS[name]} table, whose folder "
                "also holds deleted rows. List the files of one version, or write it as Parquet."
            )
        pair = None if name.startswith(".") else in_folder_name(name)
        return is_chosen(*pair) if pair else not is_hidden(path)

    def files_in(match: str) -> Iterator[str]:
        if not filesystems.is_folder(match):
            yield match
        elif enters(match):
            yield from (x for each in folders_within(match, enters) for x in _files_of(each))

    patterns = split_patterns(file_patterns, folder)
    for pattern in patterns:
        is_named = filesystems.exists(pattern)
        if is_named and not filesystems.is_folder(pattern):
            root, paths = posixpath.dirname(pattern), [pattern]
        elif is_named:
            inside = (x for each in folders_within(pattern, enters) for x in _files_of(each))
            root, paths = pattern, list(filter(_holds_data, inside))
        else:
            inside = (x for match in glob(pattern) for x in files_in(match))
            root, paths = fixed_start(pattern), list(filter(_holds_data, inside))
        if not (paths or passed_over):
            hint = "" if is_named else why_nothing_matches(pattern)
            raise DataError(f"No table matches {as_typed(pattern)!r}.{hint}")
        for path in sorted(paths, key=natural_order):
            partition = partition_of(path, root)
            _require_keys(choice, partition, path)
            if all(is_chosen(*pair) for pair in partition):
                size, modified_ns, inode = status_of(path)
                files[path] = TableFile(path, size, modified_ns, partition, inode=inode)
    if not files:
        raise DataError(
            f"partitions={choice.wanted!r} picks no file of {listing(map(as_typed, patterns))}. "
            f"It leaves out {listing(passed_over)}."
        )
    if not (filled := [file for file in files.values() if file.size]):
        raise DataError(f"There are no rows in {next(iter(files))}: it is empty.")
    return filled


@looking()
def holds_tables(file_patterns: FilePatterns, folder: str = "") -> bool:
    """Whether patterns that a command was given stand for tables, and not for record files."""
    try:
        files = find_tables(file_patterns, folder, Choice(None))
    except (DataError, OSError, tf.errors.OpError) as error:
        return any(name in str(error) for name in _LOGS_OF_TRANSACTIONS.values())
    sample = looked_at(files)
    kinds = {kind_of(sample[at])[0] for at in spread(len(sample), MOST_FILES)}
    return not kinds & {RECORDS, BINARY}


@functools.lru_cache(2**16)
def kind_of(file: TableFile) -> tuple[str, str | None]:
    """Its kind, and the compression of the file as a whole."""
    head = read_bytes(file, 0, min(file.size, _HEAD_BYTES))
    if is_header(head):
        return RECORDS, None
    for magic, kind in _MAGIC:
        if re.match(magic, head):
            return kind, None
    compression = next((name for magic, name in _COMPRESSIONS if re.match(magic, head)), None)
    if compression == "gzip":
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, _HEAD_BYTES)
    elif compression:
        return LINES, compression
    if is_header(head):
        return RECORDS, compression
    is_wide_text = head.startswith((b"\xff\xfe", b"\xfe\xff"))  # Half of UTF-16's bytes are zero.
    return BINARY if b"\0" in head and not is_wide_text else LINES, compression


def _files_of(folder: str) -> list[str]:
    return [path for path in children(folder) if not filesystems.is_folder(path)]


def _holds_data(path: str) -> bool:
    return not (is_hidden(path) or _NO_DATA.fullmatch(posixpath.basename(path)))


def _require_keys(choice: Choice, partition: Partition, path: str) -> None:
    keys = [key for key, _ in partition]
    for name in choice.wanted:
        if name.casefold() not in map(str.casefold, keys):
            raise DataError(
                f"{path} lies in no folder named {name}=…. {unknown('partition key', name, keys)}"
            )
