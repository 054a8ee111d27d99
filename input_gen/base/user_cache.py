"""What a pass over data has found out, kept in the user's cache folder for later processes.

The folder is only a shortcut: if it cannot be read or written, making the pass again is right too.
"""

import contextlib
import io
import os
import zipfile

import numpy as np
import platformdirs
import tensorflow as tf

from input_gen.base.storage import replacing

BYTES_WORTH_SAVING = 2**22
"""A pass over less data than this is as quick as a look into the folder."""

_VERSION = 1


def path_in_cache(kind: str, name: str) -> str:
    return os.path.join(platformdirs.user_cache_dir("input-gen"), kind, name)


def load_arrays(kind: str, key: str) -> dict[str, np.ndarray] | None:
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
