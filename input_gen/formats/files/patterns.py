"""Turns file patterns, folders and shard notation into a list of paths."""

import logging
import os
import posixpath
import re
from collections.abc import Callable, Sequence

from input_gen.errors import DataError, did_you_mean, listing
from input_gen.formats.files.completeness import (
    folders_above,
    missing_shards,
    refuse_unfinished_writes,
)
from input_gen.formats.files.data_files import data_among, plain_names
from input_gen.formats.records.tfrecord.files import list_file
from input_gen.formats.records.tfrecord.other_formats import holds_records, inspected
from input_gen.io import filesystems
from input_gen.io.globs import (
    children,
    expand_braces,
    fixed_start,
    glob,
    is_hidden,
    is_literal,
)
from input_gen.io.storage import PathLike, as_path
from input_gen.io.stores.connections import refuse_credentials

FilePatterns = PathLike | Sequence[PathLike]

_log = logging.getLogger("input_gen")
_SHARDED = re.compile(r"(?P<name>.+)@(?P<count>\d{1,5})(?P<suffix>\.[^/@]*)?")
_NOTES = re.compile(
    r".*\.(json|jsonl|csv|tsv|txt|md|gin|ya?ml|pbtxt|log|py)|README|LICEN[CS]E|NOTICE",
    re.IGNORECASE,
)


def as_list(file_patterns: FilePatterns) -> Sequence[PathLike]:
    """The strings and paths that were given. It looks at no file."""
    given = [file_patterns] if isinstance(file_patterns, str | os.PathLike) else file_patterns
    if not isinstance(given, Sequence) or not all(isinstance(x, str | os.PathLike) for x in given):
        raise TypeError(f"File patterns must be strings or paths, but they are {file_patterns!r}.")
    for each in given:
        refuse_credentials(os.fspath(each))
    if not any(os.fspath(x).replace("tfrecord:", "").strip(", ") for x in given):
        raise DataError(
            f"The file pattern {file_patterns!r} is empty. Give one like 'data/train-*'."
        )
    return given


def split_patterns(file_patterns: FilePatterns, folder: str) -> list[str]:
    """The single, absolute patterns in a string, a path or a list of them."""
    patterns = []
    for item in as_list(file_patterns):
        pieces = _split_at_commas(item, folder) if isinstance(item, str) else [os.fspath(item)]
        patterns += [each for x in pieces if x for each in expand_braces(_absolute(x, folder))]
    return patterns


def match_pattern(
    pattern: str, kind: str = "record file", is_data: Callable[[str], bool] = holds_records
) -> tuple[list[str], list[str]]:
    """The files that one pattern stands for, sorted, and words for any absent shards.

    `is_data` looks into a file whose name raises a doubt.
    """
    shards = _SHARDED.fullmatch(pattern)
    if filesystems.is_folder(pattern):
        matches = children(pattern)
    elif filesystems.exists(pattern):
        return [pattern], []
    elif shards:
        matches = _all_shards(pattern, shards["name"], int(shards["count"]), shards["suffix"])
    else:
        matches = glob(pattern)
    folders = set(filter(filesystems.is_folder, matches))
    files = [path for path in matches if path not in folders]
    refuse_unfinished_writes(folders_above(files, fixed_start(pattern).rstrip("/")))
    paths = data_among(files, pattern, _NOTES, lambda path, _: is_data(path))
    if not paths:
        raise DataError(f"No {kind} matches {as_typed(pattern)!r}.{_why_none(pattern, matches)}")
    if "**" not in pattern and (left_out := list(filter(_holds_files, folders))):
        _log.warning(
            "%r leaves out the subfolders %s. To read those too, write ** for any depth.",
            pattern,
            listing(map(posixpath.basename, left_out)),
        )
    paths.sort(key=natural_order)
    return paths, missing_shards(paths, pattern)


def as_typed(path: str) -> str:
    """A path as the user has most likely typed it."""
    return path.removeprefix(posixpath.join(os.getcwd(), ""))


def _absolute(pattern: str, folder: str) -> str:
    return as_path(pattern.removeprefix("tfrecord:"), folder)


def _split_at_commas(text: str, folder: str) -> list[str]:
    """Commas separate patterns, unless they are within braces or in the name of what exists."""
    pieces = []
    start = 0
    for comma in re.finditer(r",(?![^{}]*(\{[^{}]*\}[^{}]*)*\})", text):
        head = _absolute(text[start : comma.start()].lstrip(), folder)
        tail = text[comma.start() :]
        if not any(is_literal(head + x, len(head)) for x in (tail, "," + tail.split(",")[1])):
            pieces.append(text[start : comma.start()].strip())
            start = comma.end()
    return [*pieces, text[start:].strip()]


def _holds_files(folder: str) -> bool:
    return not is_hidden(folder) and bool(plain_names(children(folder), _NOTES))


def _all_shards(pattern: str, name: str, count: int, suffix: str | None) -> list[str]:
    paths = glob(f"{name}-?????-of-{count:05d}{suffix or '*'}")
    present = {re.findall(r"-(.{5})-of-\d{5}", path)[-1] for path in paths}
    absent = [index for index in range(count) if f"{index:05d}" not in present]
    if paths and absent:
        raise DataError(
            f"{pattern!r} lacks {len(absent)} of its {count} files, the first being "
            f"{name}-{absent[0]:05d}-of-{count:05d}. Copy them again."
        )
    return paths


def natural_order(path: str) -> tuple[list[str | int], str]:
    """Puts part-2 before part-10, so that rows keep the order in which they were written."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path


def _why_none(pattern: str, matches: list[str]) -> str:
    for path in sorted(matches)[:1]:
        if filesystems.is_folder(path):
            return f" It finds folders, such as {path!r}. To read those, write ** for any depth."
        if not path.endswith(".json"):
            inspected(list_file(path))
        return f" It finds only metadata, such as {path!r}."
    return why_nothing_matches(pattern)


def why_nothing_matches(pattern: str) -> str:
    """A sentence with a leading space, or nothing."""
    folder, name = posixpath.split(pattern)
    if not filesystems.is_folder(folder):
        return f" There is no folder {as_typed(folder)!r}."
    names = filesystems.names_in(folder)
    return did_you_mean(name, {re.sub(r"\d+-of-\d+.*", "*", each) for each in names})
