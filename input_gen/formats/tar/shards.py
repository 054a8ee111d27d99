"""Finds tar shards, and reads their samples from a disk, a store or memory."""

import contextlib
import dataclasses
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from input_gen.engine.tasks import stop_if_abandoned
from input_gen.errors import DataError
from input_gen.formats.files.compression import compression_of, inflated, readable
from input_gen.formats.files.data_files import without_links
from input_gen.formats.files.patterns import FilePatterns, match_pattern, split_patterns
from input_gen.formats.files.stored_files import (
    StoredFile,
    read_bytes,
    require_unchanged,
    status_of,
)
from input_gen.formats.tar.members import BLOCK, TarSample, is_header, samples_in
from input_gen.io import filesystems
from input_gen.io.stores.lookups import caching_lookups

Wants = Callable[[str], bool]
"""From an extension to whether such members are read."""

_ARCHIVE = re.compile(r".*\.(tar(\.\w+)*|tgz|tbz2?|txz|tzst)", re.IGNORECASE)
_BUFFER_BYTES = 2**18


@dataclasses.dataclass(frozen=True)
class TarShard(StoredFile):
    def compression(self) -> str | None:
        head = read_bytes(self, 0, min(self.size, BLOCK))
        if is_header(head):
            return None
        return compression_of(head)


@caching_lookups()
def find_shards(file_patterns: FilePatterns, folder: str) -> list[TarShard]:
    paths: dict[str, None] = {}
    for pattern in split_patterns(file_patterns, folder):
        found, gaps = match_pattern(pattern, "tar shard", _is_a_shard)
        for gap in gaps:
            raise DataError(gap)
        has_names = any(map(_ARCHIVE.fullmatch, found))
        paths |= dict.fromkeys(filter(_is_a_shard, found) if has_names else found)
    return list(map(_listed, without_links(list(paths))))


def holds_shards(file_patterns: FilePatterns, folder: str = "") -> bool:
    """Whether the names that a command was given are those of tar shards."""
    pattern = split_patterns(file_patterns, folder)[0]
    names = filesystems.names_in(pattern) if filesystems.is_folder(pattern) else [pattern]
    return any(_ARCHIVE.fullmatch(posixpath.basename(name)) for name in names)


def read_samples(shard: TarShard, wants: Wants) -> Iterator[TarSample]:
    with _opened(shard) as stream:
        for sample in samples_in(stream, shard.path, wants):
            stop_if_abandoned()
            yield sample


def samples_of(data: memoryview, path: str, wants: Wants) -> Iterator[TarSample]:
    """Those of a stretch of a shard that begins and ends with a whole one."""
    return samples_in(_InMemory(data), path, wants, is_whole=False)


def _is_a_shard(path: str) -> bool:
    """img2dataset and others leave tables and statistics beside the shards."""
    if _ARCHIVE.fullmatch(path):
        return True
    if path.endswith((".json", ".parquet")):
        return False
    file = _listed(path)
    return is_header(read_bytes(file, 0, min(file.size, BLOCK)))


def _listed(path: str) -> TarShard:
    size, modified_ns, inode = status_of(path)
    return TarShard(path, size, modified_ns, inode=inode)


@contextlib.contextmanager
def _opened(shard: TarShard) -> Iterator[Any]:
    with readable(shard):
        compression = shard.compression()
        if compression or not filesystems.is_local(shard.path):
            with inflated(shard, compression) as stream:
                yield _InOrder(io.BufferedReader(stream, _BUFFER_BYTES))
            return
        require_unchanged(shard)
        with open(shard.path, "rb") as file:
            yield _Seeking(file)
        require_unchanged(shard)


class _InOrder:
    def __init__(self, file: Any) -> None:
        self.read = file.read
        self._file = file

    def skip(self, size: int) -> None:
        while size and (data := self.read(min(size, _BUFFER_BYTES))):
            size -= len(data)


class _Seeking(_InOrder):
    def skip(self, size: int) -> None:
        self._file.seek(size, os.SEEK_CUR)


class _InMemory:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._at = 0

    def read(self, size: int) -> bytes:
        self._at += size
        return bytes(self._data[self._at - size : self._at])

    def skip(self, size: int) -> None:
        self._at += size
