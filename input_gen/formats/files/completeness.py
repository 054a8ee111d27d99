"""Signs that the files which a pattern has found are not one whole set of data."""

import collections
import fnmatch
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from input_gen.errors import DataError
from input_gen.io import filesystems
from input_gen.io.globs import children
from input_gen.lazy import op_errors

_SHARD = re.compile(r"(?P<name>.*-)(?P<index>\d{3,})-of-(?P<count>\d{3,6})(?P<rest>(\D[^/]*)?)")
_STAGING = ("_temporary", ".spark-staging")
_FINISHED = "_SUCCESS"


def missing_shards(paths: Sequence[str], pattern: str) -> list[str]:
    """A message for each set like `-00000-of-00003` that lacks a file the pattern would match.

    Two sets of one name are an error, as one is left over from an earlier write.
    """
    sets: dict[str, dict[str, list[re.Match[str]]]] = collections.defaultdict(dict)
    for shard in filter(None, map(_SHARD.fullmatch, paths)):
        sets[shard["name"]].setdefault(shard["count"], []).append(shard)
    messages = []
    for name, by_count in sets.items():
        if len(by_count) > 1:
            one, other, *_ = (shards[0][0] for shards in by_count.values())
            raise DataError(
                f"{one} and {other} belong to two sets of shards with one name, so one set is "
                f"likely left over. Remove it, or choose one, as in '{name}*-of-{max(by_count)}*'."
            )
        ((count, shards),) = by_count.items()
        found = {int(shard["index"]) for shard in shards}
        first = shards[0]
        if len(found) >= int(count):
            continue
        there = {
            int(x["index"])
            for x in map(_SHARD.fullmatch, children(posixpath.dirname(name)))
            if x and (x["name"], x["count"]) == (name, count)
        }
        start = int(int(count) in there)  # Some writers count from 1.
        expected = (
            f"{name}{index:0{len(first['index'])}d}-of-{count}{first['rest']}"
            for index in range(start, start + int(count))
            if index not in there
        )
        absent = [path for path in expected if _would_match(path, first[0], pattern)]
        if absent:
            messages.append(
                f"{len(absent)} of {int(count)} shards are missing, the first being {absent[0]}. "
                "Copy them again. If only a part of the data is meant, list those files by name."
            )
    return messages


def refuse_unfinished_writes(folders: Iterable[str]) -> None:
    """Spark and Hadoop stage their files within the partition, and mark it once it is whole."""
    for folder in folders:
        names = names_if_listable(folder)
        if _FINISHED in names or not any(name.startswith(_STAGING) for name in names):
            continue
        parent, own = posixpath.split(folder)
        siblings = (x for x in names_if_listable(parent) if _kind(x) == _kind(own))
        if any(filesystems.exists(posixpath.join(parent, x, _FINISHED)) for x in siblings):
            raise DataError(
                f"{folder} is still being written, or its writer has failed: it has a temporary "
                f"folder, and no {_FINISHED} as those beside it do. Wait for it, write it again, "
                "or leave it out."
            )


def folders_above(paths: Iterable[str], root: str = "") -> Iterator[str]:
    """Every folder that holds one of the paths at any depth, once, as far up as `root`."""
    seen: set[str] = set()
    for path in paths:
        while (folder := posixpath.dirname(path)) not in seen and len(folder) >= len(root):
            if folder == path or folder.endswith((":", ":/", "://")):
                break
            seen.add(path := folder)
            yield folder


def names_if_listable(folder: str) -> list[str]:
    """The folders around the data may be closed to its reader."""
    try:
        return filesystems.names_in(folder)
    except op_errors(also=(OSError,)):
        return []


def _kind(name: str) -> str:
    """What partitions share: `day=` of `day=3`, or a name without its digits."""
    if "=" in name:
        return name.partition("=")[0]
    return re.sub(r"\d+", "0", name)


def _would_match(absent: str, present: str, pattern: str) -> bool:
    """A pattern that has not chosen among the names in a folder takes them all."""
    last = posixpath.basename(pattern).replace("[^", "[!")
    chooses = fnmatch.fnmatchcase(posixpath.basename(present), last)
    return not chooses or fnmatch.fnmatchcase(posixpath.basename(absent), last)
