"""What a pass over data has found out, kept in the user's cache folder for later processes.

The folder is only a shortcut: if it cannot be read or written, making the pass again is right too.
"""

import contextlib
import io
import os
import zipfile
from collections.abc import Callable

import numpy as np
import platformdirs
import tensorflow as tf

from input_gen.base.storage import replacing

Arrays = dict[str, np.ndarray]

BYTES_WORTH_SAVING = 2**22
"""A pass over less data than this is as quick as a look into the folder."""

_VERSION = 1


def path_in_cache(kind: str, name: str) -> str:
    return os.path.join(platformdirs.user_cache_dir("input-gen"), kind, name)


def load_arrays(kind: str, key: str) -> Arrays | None:
    failures = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with contextlib.suppress(*failures), np.load(path_in_cache(kind, f"{key}.npz")) as archive:
        arrays = dict(archive)
        return arrays if arrays.pop("version") == _VERSION else None
    return None


def save_arrays(kind: str, key: str, **arrays: np.ndarray) -> None:
    np.savez(content := io.BytesIO(), version=_VERSION, **arrays)  # type: ignore[arg-type]
    path = path_in_cache(kind, f"{key}.npz")
    with contextlib.suppress(OSError, tf.errors.OpError), replacing(path) as file:
        file.write(content.getvalue())


def remembered(kind: str, key: str, data_bytes: int, make_pass: Callable[[], Arrays]) -> Arrays:
    """What a pass over so many bytes gives, from the folder if an earlier one has left it there."""
    if data_bytes < BYTES_WORTH_SAVING:
        return make_pass()
    if (found := load_arrays(kind, key)) is None:
        save_arrays(kind, key, **(found := make_pass()))
    return found
