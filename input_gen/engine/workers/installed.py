"""Tells the user's own modules from those of installed packages.

The packages' own records decide, so the answer is the same wherever they were installed.
"""

import functools
import os
import pathlib
import sys
import sysconfig
from importlib import metadata

_OURS = pathlib.Path(__file__).parents[2]
_STANDARD_LIBRARY = pathlib.Path(sysconfig.get_path("stdlib"))


def is_installed(file: str) -> bool:
    """Whether a file is Python's, input-gen's, or that of a package which an installer recorded."""
    path = pathlib.Path(os.path.abspath(file))
    if path.is_relative_to(_OURS):
        return True
    for folder in path.parents:
        top = _import_name(path.relative_to(folder).parts[0])
        if folder == _STANDARD_LIBRARY and top in sys.stdlib_module_names:
            return True
        try:
            modified = folder.stat().st_mtime_ns
        except OSError:
            continue
        if top in _installed_in(folder, modified):
            return True
    return False


@functools.lru_cache(1024)
def _installed_in(folder: pathlib.Path, modified: int) -> frozenset[str]:
    """The top-level names in a folder. Its time is part of the key, as more may be installed."""
    names: set[str] = set()
    for package in metadata.distributions(path=[str(folder)]):
        # Building a project leaves such records beside its source, which stays the user's own.
        if package.read_text("SOURCES.txt") and not package.read_text("installed-files.txt"):
            continue
        listed = package.read_text("RECORD") or package.read_text("top_level.txt") or ""
        names.update(_import_name(line.partition("/")[0]) for line in listed.splitlines())
    return frozenset(names)


def _import_name(entry: str) -> str:
    return entry.partition(".")[0]
