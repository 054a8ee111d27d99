"""Turns file patterns, folders and shard notation into a list of paths."""

import os
import posixpath
import re
from collections.abc import Sequence

import tensorflow as tf

from input_gen.specs.errors import DataError, did_you_mean
from input_gen.specs.storage import PathLike, as_path

FilePatterns = PathLike | Sequence[PathLike]

_SHARDED = re.compile(r"(?P<name>.+)@(?P<count>\d{1,5})(?P<suffix>\.[^/@]*)?")
_METADATA = re.compile(
    r"\..*|_SUCCESS|README|LICEN[CS]E|NOTICE|Thumbs\.db|.*~"
    r"|.*\.(json|jsonl|csv|tsv|txt|md|gin|ya?ml|pbtxt|log|crc|md5|sha256|idx|index|tmp|lock|py)",
    re.IGNORECASE,
)


def split_patterns(file_patterns: FilePatterns) -> list[str]:
    """The single patterns in a string, a path or a list of them."""
    given = [file_patterns] if isinstance(file_patterns, str | os.PathLike) else file_patterns
    if not isinstance(given, Sequence) or not all(isinstance(x, str | os.PathLike) for x in given):
        raise TypeError(f"File patterns must be strings or paths, but they are {file_patterns!r}.")
    pieces = [
        piece.strip()
        for item in given
        for piece in (item.split(",") if isinstance(item, str) else [os.fspath(item)])
    ]
    patterns = [as_path(piece.removeprefix("tfrecord:")) for piece in pieces if piece]
    if not patterns or not all(patterns):
        raise DataError(
            f"The file pattern {file_patterns!r} is empty. Give one like 'data/train-*'."
        )
    return patterns


def match_pattern(pattern: str) -> list[str]:
    """The record files that one pattern stands for, sorted. There is at least one."""
    shards = _SHARDED.fullmatch(pattern)
    if tf.io.gfile.isdir(pattern):
        matches = [posixpath.join(pattern, name) for name in tf.io.gfile.listdir(pattern)]
    elif tf.io.gfile.exists(pattern):
        matches = [pattern]
    elif shards:
        matches = _all_shards(pattern, shards["name"], int(shards["count"]), shards["suffix"])
    else:
        matches = _glob(pattern)
    paths = [
        path
        for path in matches
        if not _METADATA.fullmatch(posixpath.basename(path)) and not tf.io.gfile.isdir(path)
    ]
    if not paths:
        raise DataError(f"No record file matches {pattern!r}.{_why_none(pattern, matches)}")
    return sorted(paths, key=_natural_order)


def _glob(pattern: str) -> list[str]:
    try:
        return list(tf.io.gfile.glob(pattern))
    except tf.errors.NotFoundError:
        return []


def _all_shards(pattern: str, name: str, count: int, suffix: str | None) -> list[str]:
    paths = _glob(f"{name}-?????-of-{count:05d}{suffix or '*'}")
    present = {re.findall(r"-(.{5})-of-\d{5}", path)[-1] for path in paths}
    absent = [index for index in range(count) if f"{index:05d}" not in present]
    if paths and absent:
        raise DataError(
            f"{pattern!r} lacks {len(absent)} of its {count} files, the first being "
            f"{name}-{absent[0]:05d}-of-{count:05d}. Copy them again."
        )
    return paths


def _natural_order(path: str) -> tuple[list[str | int], str]:
    """Puts part-2 before part-10, so that rows keep the order in which they were written."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path


def _why_none(pattern: str, matches: list[str]) -> str:
    if matches:
        return f" It finds only folders and metadata, such as {matches[0]!r}."
    folder, name = posixpath.split(pattern)
    if not tf.io.gfile.isdir(folder or "."):
        return f" There is no folder {folder!r}."
    names = tf.io.gfile.listdir(folder or ".")
    return did_you_mean(name, {re.sub(r"\d+-of-\d+.*", "*", each) for each in names})
