"""Patterns as a shell reads them: wildcards, `**` and braces. What exists is taken as it is."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterator

from input_gen.errors import DataError
from input_gen.io import filesystems
from input_gen.lazy import op_errors

_NO_FOLDER = (FileNotFoundError, NotADirectoryError)
_WILDCARD = re.compile(r"[*?[\\]")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*|(\d+)\.\.(\d+))\}")
_MOST_EXPANSIONS = 10_000
_MOST_LEVELS = 32


def is_literal(pattern: str, position: int) -> bool:
    """Whether the character at `position` belongs to the name of a file or folder that exists."""
    rest = pattern[position:].partition("/")[0]
    return not rest.endswith(":") and filesystems.exists(pattern[:position] + rest)


def expand_braces(pattern: str) -> list[str]:
    """`a{1,2}` and `a{1..2}` both stand for `a1` and `a2`."""
    expanded = []
    waiting = [pattern]
    while waiting:
        text = waiting.pop()
        match = next((x for x in _BRACES.finditer(text) if not is_literal(text, x.start())), None)
        if match is None:
            expanded.append(text)
            continue
        choices = match[1].split(",")
        if match[2]:
            first = int(match[2])
            last = int(match[3])
            step = 1 if first <= last else -1
            digits = min(len(match[2]), len(match[3]))
            numbers = range(first, last + step, step)[: _MOST_EXPANSIONS + 1]
            choices = [str(number).zfill(digits) for number in numbers]
        waiting += [text[: match.start()] + x + text[match.end() :] for x in reversed(choices)]
        if len(expanded) + len(waiting) > _MOST_EXPANSIONS:
            raise DataError(
                f"The braces in {pattern!r:.200} make over {_MOST_EXPANSIONS:,} patterns, which "
                "is the limit. Use a wildcard."
            )
    return list(dict.fromkeys(expanded))


def fixed_start(pattern: str) -> str:
    """The folders before its first wildcard, or all of a pattern that has none."""
    wildcard = _WILDCARD.search(pattern)
    if wildcard:
        return pattern[: pattern.rfind("/", 0, wildcard.start()) + 1]
    return pattern


def glob(pattern: str) -> list[str]:
    """The files and folders that match an absolute pattern."""
    cut = len(fixed_start(pattern))
    if cut == len(pattern):
        if filesystems.exists(pattern):
            return [pattern]
        return []
    paths = [pattern[:cut]]
    *folders, last = pattern[cut:].rstrip("/").split("/")
    for name in (*folders, "**", "*") if last == "**" else (*folders, last):
        paths = [match for path in paths for match in _matches(path, name)]
    return list(dict.fromkeys(paths))


def children(folder: str) -> list[str]:
    try:
        names = filesystems.names_in(folder)
    except op_errors("NotFoundError", "FailedPreconditionError", also=_NO_FOLDER):
        return []
    except op_errors("PermissionDeniedError", also=(PermissionError,)):
        raise DataError(
            f"The folder {folder} may hold data, but reading it is not permitted. Get that "
            "permission, or give a pattern that leaves it out."
        ) from None
    return [posixpath.join(folder, name) for name in names]


def is_hidden(path: str) -> bool:
    """Whether a folder is one for work in progress or metadata, such as Spark's `_temporary`."""
    name = posixpath.basename(path)
    is_partition = name.startswith("_") and "=" in name
    return (name.startswith((".", "_")) and not is_partition) or name == "lost+found"


def _matches(folder: str, name: str) -> list[str]:
    if name == "**":
        return list(folders_within(folder))
    try:
        if filesystems.exists(path := posixpath.join(folder, name)):
            return [path]
    except op_errors("PermissionDeniedError"):
        pass  # `children` tells of that.
    # TensorFlow's patterns negate with ^ and escape with a backslash.
    name = re.sub(r"\\(.)", r"[\1]", name.replace("[^", "[!"))
    found = children(folder) if _WILDCARD.search(name) else []
    found = [path for path in found if fnmatch.fnmatchcase(posixpath.basename(path), name)]
    return [x for x in found if is_hidden(name) or not (is_hidden(x) and filesystems.is_folder(x))]


def folders_within(
    folder: str, enters: Callable[[str], bool] = lambda path: not is_hidden(path), level: int = 0
) -> Iterator[str]:
    """The folder itself, and those below it at any depth."""
    if level > _MOST_LEVELS:
        raise DataError(
            f"** goes {_MOST_LEVELS} folders deep, but {folder} is deeper. Is it a loop of links?"
        )
    yield folder
    for path in children(folder):
        if enters(path) and filesystems.is_folder(path):
            yield from folders_within(path, enters, level + 1)
