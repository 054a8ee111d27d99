"""What a pass over data has found out, kept in the user's cache folder for later processes.

The folder is only a shortcut: if it cannot be read or written, making the pass again is right too.
"""

import contextlib
import io
import os
import stat
from collections.abc import Callable

import numpy as np
import platformdirs

from input_gen.io.storage import replacing

Arrays = dict[str, np.ndarray]

BYTES_WORTH_SAVING = 2**22
"""A pass over less data than this is as quick as a look into the folder."""

_VERSION = 1


def path_in_cache(kind: str, name: str) -> str:
    try:
        folder = platformdirs.user_cache_dir("input-gen")
    except RuntimeError:
        folder = "~"  # Older versions give a path that begins so.
    if not os.path.isabs(folder):
        raise FileNotFoundError("The user has no home folder.")
    return os.path.join(folder, kind, name)


def load_arrays(kind: str, key: str, *, only_private: bool = False) -> Arrays | None:
    """What was saved, unless it is absent or damaged.

    Args:
        only_private: Whether to pass over a file that another user may have written.
    """
    # A damaged archive raises errors of a dozen kinds, from `zipfile` to Python's own parser.
    with contextlib.suppress(Exception), open(path_in_cache(kind, f"{key}.npz"), "rb") as file:
        if only_private and not _is_private(os.fstat(file.fileno())):
            return None
        with np.load(file) as archive:
            if archive.zip.testzip() is None and archive["version"] == _VERSION:
                return {name: archive[name] for name in archive if name != "version"}
    return None


def save_arrays(kind: str, key: str, **arrays: np.ndarray) -> None:
    np.savez(content := io.BytesIO(), version=_VERSION, **arrays)  # type: ignore[arg-type]
    with contextlib.suppress(OSError), replacing(path_in_cache(kind, f"{key}.npz")) as file:
        os.fchmod(file.fileno(), stat.S_IRUSR | stat.S_IWUSR | stat.S_IRGRP | stat.S_IROTH)
        file.write(content.getvalue())


def remembered(kind: str, key: str, data_bytes: int, make_pass: Callable[[], Arrays]) -> Arrays:
    """What a pass over so many bytes gives, from the folder if an earlier one has left it there."""
    if data_bytes < BYTES_WORTH_SAVING:
        return make_pass()
    found = load_arrays(kind, key)
    if found is None:
        save_arrays(kind, key, **(found := make_pass()))
    return found


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
