"""Finds the files of a table, and tells their kind by their first bytes."""

import contextlib
import dataclasses
import functools
import posixpath
import re
import zlib
from collections.abc import Callable

from input_gen.errors import DataError, listing, unknown
from input_gen.formats.files.completeness import (
    folders_above,
    missing_shards,
    refuse_unfinished_writes,
)
from input_gen.formats.files.compression import compression_of
from input_gen.formats.files.data_files import data_among, extension_of, plain_names, without_links
from input_gen.formats.files.patterns import (
    FilePatterns,
    as_typed,
    natural_order,
    split_patterns,
    why_nothing_matches,
)
from input_gen.formats.files.stored_files import StoredFile, looked_at, read_bytes, status_of
from input_gen.formats.records.tfrecord.files import is_header
from input_gen.formats.tables.logged import logged_table_at, refuse_logged_tables
from input_gen.formats.tables.options import ARROW, ORC, PARQUET
from input_gen.formats.tables.partitions import Choice, Partition, in_folder_name, partition_of
from input_gen.io import filesystems
from input_gen.io.fingerprints import MOST_FILES, spread
from input_gen.io.globs import children, fixed_start, folders_within, glob, is_hidden
from input_gen.io.stores.lookups import caching_lookups
from input_gen.lazy import op_errors

LINES = "lines"
RECORDS = "records"
BINARY = "binary"
"""The kinds of files, with the columnar formats."""

_HEAD_BYTES = 1024
_MAGIC = (
    (rb"PAR1\x15", PARQUET),
    (rb"ARROW1\0\0|\xff\xff\xff\xff", ARROW),
    (rb"(?s)ORC.*[\0-\x08]", ORC),
)
_USUAL_EXTENSIONS = {".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".orc"}
_NOTES = re.compile(
    r"(dataset_info|state)\.json|.*\.(md|gin|ya?ml|pbtxt|py)|README|LICEN[CS]E|NOTICE",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class TableFile(StoredFile):
    partition: Partition

    @property
    def qualifiers(self) -> tuple[str, ...]:
        return tuple(f"{key}={value}" for key, value in self.partition)


@caching_lookups()
def find_tables(file_patterns: FilePatterns, folder: str, choice: Choice) -> list[TableFile]:
    """The files that are chosen and not empty, pattern by pattern. None is opened."""
    found: dict[str, Partition] = {}
    passed_over: set[str] = set()

    def is_chosen(key: str, value: str | None) -> bool:
        is_admitted = choice.admits(key, value)
        if not is_admitted:
            passed_over.add(f"{key}={value}")
        return is_admitted

    patterns = split_patterns(file_patterns, folder)
    for pattern in patterns:
        root, paths, folders = _matches(pattern, is_chosen)
        partitions = {path: partition_of(path, root) for path in paths}
        paths = [x for x in paths if all(is_chosen(*pair) for pair in partitions[x])]
        refuse_logged_tables(paths)
        if paths != [pattern]:
            refuse_unfinished_writes({*folders, *folders_above(paths, root.rstrip("/"))})
            is_like = functools.partial(_is_like_the_data, plain_names(paths, _NOTES))
            paths = data_among(paths, pattern, _NOTES, is_like)
            for gap in missing_shards(paths, pattern):
                raise DataError(gap)
        if not (paths or passed_over):
            hint = "" if filesystems.exists(pattern) else why_nothing_matches(pattern)
            raise DataError(f"No table matches {as_typed(pattern)!r}.{hint}")
        for path in sorted(paths, key=natural_order):
            _require_keys(choice, partitions[path], path)
            found[path] = partitions[path]
    if not found:
        raise DataError(
            f"partitions={choice.wanted!r} picks no file of {listing(map(as_typed, patterns))}. "
            f"It leaves out {listing(passed_over)}."
        )
    choice.check({pair for partition in found.values() for pair in partition}, passed_over)
    files = [_table_file(path, found[path]) for path in without_links(list(found))]
    filled = [file for file in files if file.size]
    if not filled:
        raise DataError(f"There are no rows in {files[0].path}: it is empty.")
    return filled


@caching_lookups()
def holds_tables(file_patterns: FilePatterns, folder: str = "") -> bool:
    """Whether patterns that a command was given stand for tables, and not for record files."""
    paths = []
    try:
        for pattern in split_patterns(file_patterns, folder):
            if logged_table_at(pattern):
                return True
            own = _matches(pattern, lambda *_: True)[1]
            paths += plain_names(own, _NOTES) or own
        files = [file for file in (_table_file(path, ()) for path in paths) if file.size]
    except op_errors(also=(DataError, OSError)):
        return False
    sample = looked_at(files)
    kinds = (
        {kind_of(sample[at])[0] for at in spread(len(sample), MOST_FILES)} if files else {BINARY}
    )
    if RECORDS not in kinds:
        refuse_logged_tables(paths)  # Their logs are binary, and no records either.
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
    compression = compression_of(head)
    if compression == "gzip":
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(head, _HEAD_BYTES)
    elif compression:
        return LINES, compression
    if is_header(head):
        return RECORDS, compression
    is_wide_text = head.startswith((b"\xff\xfe", b"\xfe\xff"))  # Half of UTF-16's bytes are zero.
    return BINARY if b"\0" in head and not is_wide_text else LINES, compression


def _matches(
    pattern: str, is_chosen: Callable[[str, str | None], bool]
) -> tuple[str, list[str], list[str]]:
    """Where its partitions begin, all its files, and the folders that were entered for those."""

    def enters(path: str) -> bool:
        pair = in_folder_name(posixpath.basename(path))
        return not is_hidden(path) and (not pair or is_chosen(*pair))

    if filesystems.is_folder(pattern):
        root = pattern
        tops = [pattern]
        files = []
    elif filesystems.exists(pattern):
        return posixpath.dirname(pattern), [pattern], []
    else:
        root = fixed_start(pattern)
        matches = glob(pattern)
        files = [path for path in matches if not filesystems.is_folder(path)]
        tops = [path for path in set(matches).difference(files) if enters(path)]
    folders = list(dict.fromkeys(each for top in tops for each in folders_within(top, enters)))
    files += [
        path for each in folders for path in children(each) if not filesystems.is_folder(path)
    ]
    return root, list(dict.fromkeys(files)), folders


def _table_file(path: str, partition: Partition) -> TableFile:
    size, modified_ns, inode = status_of(path)
    return TableFile(path, size, modified_ns, partition, inode=inode)


def _is_like_the_data(data: list[str], path: str, extensions: set[str]) -> bool:
    """By its extension, or by its beginning. `sales.md` may be Maryland's, beside `sales.ny`."""
    if not filesystems.size_of(path):
        return False
    if extension_of(path) in (extensions or _USUAL_EXTENSIONS):
        return True
    stems = {posixpath.splitext(x)[0] for x in data if extension_of(x) not in _USUAL_EXTENSIONS}
    if posixpath.splitext(path)[0] in stems:
        return True
    return bool(data) and _beginning_of(path) == _beginning_of(data[0])


def _beginning_of(path: str) -> object:
    """A binary format's name, or else the first line."""
    file = _table_file(path, ())
    if not file.size or kind_of(file)[0] != LINES:
        return file.size and kind_of(file)[0]
    return read_bytes(file, 0, min(file.size, _HEAD_BYTES)).splitlines()[0]


def _require_keys(choice: Choice, partition: Partition, path: str) -> None:
    keys = [key for key, _ in partition]
    for name in choice.wanted:
        if name.casefold() not in map(str.casefold, keys):
            raise DataError(
                f"{path} lies in no folder named {name}=…. {unknown('partition key', name, keys)}"
            )
