"""Which of the files that a pattern matches are data, and whether each row is in them once.

Files that are named one by one are read as named, and do not come here.
"""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Sequence

from input_gen.errors import DataError
from input_gen.io import filesystems

_COMPRESSED = r"\.(gz|gzip|bz2|zst|zstd|lz4|xz|deflate|zlib)"
_SET_ASIDE = r"(~|\.(bak|backup|old|orig|tmp|temp|partial|filepart|crdownload|inprogress))"
_ENDINGS = re.compile(f"({_COMPRESSED}|{_SET_ASIDE})+$", re.IGNORECASE)
# What writers, editors and systems leave beside data. None of it ever holds rows.
_MARKER = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(started|committed)_\d+|.*_\$folder\$|\._.*|~\$.*|\.DS_Store"
    r"|Thumbs\.db|desktop\.ini|README|LICEN[CS]E|NOTICE|\.git\w+|\.keep|\..*\.[0-9a-f]{32}\.tmp"
    r"|.*\.(crc|md5|sha256|idx|index|lock|manifest\.json)|_.*\.pb"
)
_NOT_MEANT = re.compile(
    rf"[._].*|.*{_SET_ASIDE}|(README|LICEN[CS]E|NOTICE)\.(txt|md|rst|html|pdf)", re.IGNORECASE
)
_COPY = re.compile(r"( \(\d+\)|( -)? copy( \(?\d+\)?)?)(?=\.|$)", re.IGNORECASE)

HoldsRows = Callable[[str, set[str]], bool]
"""From a path, and the extensions of the files that are surely data, to whether it is like them."""


def plain_names(paths: Sequence[str], notes: re.Pattern[str]) -> list[str]:
    """The files whose names give no reason to doubt that they are data."""
    return [path for path in paths if not _is_doubtful(posixpath.basename(path), notes)]


def data_among(
    paths: Sequence[str], pattern: str, notes: re.Pattern[str], holds_rows: HoldsRows
) -> list[str]:
    """A name alone never leaves out a file that is like the data: that is read, or an error.

    Args:
        notes: The names that are usual for files which describe data.
    """
    last = posixpath.basename(pattern)
    # A pattern such as `_*.csv` or `*.md` asks for just those names.
    is_asked_for = "*" in last and (_NOT_MEANT.fullmatch(last) or notes.fullmatch(last))
    data = set(plain_names(paths, notes))
    extensions = set(map(extension_of, data))
    for path in paths:
        name = posixpath.basename(path)
        if path in data or _MARKER.fullmatch(name):
            continue
        if not holds_rows(path, {extension_of(path)} if is_asked_for else extensions):
            continue
        if _NOT_MEANT.fullmatch(name) and not is_asked_for:
            raise DataError(
                f"{path} may hold rows, but its name is that of a hidden, unfinished or old file, "
                "or of a note. To read it, rename it or list it by itself. To leave it out, move "
                "it, or give a pattern that does not match it."
            )
        data.add(path)
    found = [path for path in paths if path in data]
    _refuse_copies(found)
    return found


def without_links(paths: Sequence[str]) -> list[str]:
    """Each file once, however many symbolic links lead to it. Its own path wins over a link's."""
    real_folder = functools.cache(os.path.realpath)

    def real(path: str) -> str:
        folder, name = posixpath.split(path)
        if not filesystems.is_local(path):
            return path
        is_link = os.path.islink(path)
        if is_link:
            return os.path.realpath(path)
        return posixpath.join(real_folder(folder), name)

    @functools.cache
    def links_in(path: str) -> int:
        parent = posixpath.dirname(path)
        if parent == path:
            return 0
        return os.path.islink(path) + links_in(parent)

    chosen: dict[str, str] = {}
    for path in paths:
        first = chosen.setdefault(target := real(path), path)
        if first != path and links_in(path) < links_in(first):
            chosen[target] = path
    kept = set(chosen.values())
    return [path for path in paths if path in kept]


def extension_of(path: str) -> str:
    """In lower case, and without the endings of compressed files and of backups."""
    return posixpath.splitext(_ENDINGS.sub("", path))[1].lower()


def _is_doubtful(name: str, notes: re.Pattern[str]) -> bool:
    return any(each.fullmatch(name) for each in (_MARKER, _NOT_MEANT, notes))


def _refuse_copies(paths: Sequence[str]) -> None:
    by_name: dict[str, str] = {}
    listed = set(paths)
    for path in paths:
        twin = by_name.setdefault(_ENDINGS.sub("", path), path)
        folder, name = posixpath.split(path)
        original = posixpath.join(folder, _COPY.sub("", name))
        # A browser also numbers downloads that differ, so there the sizes must agree too.
        is_numbered = original != path and original in listed
        if is_numbered and filesystems.size_of(original) == filesystems.size_of(path):
            twin = original
        if twin != path:
            raise DataError(
                f"{path} seems to be a copy of {twin}, so their rows would come twice. Remove one, "
                "or give a pattern that matches only one. To read both, list each by itself."
            )
