"""A data file of any format: where it is, how large, and whether it is still the same."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import tensorflow as tf
from tqdm.auto import tqdm

from input_gen.base.errors import DataError
from input_gen.base.machine import cores
from input_gen.base.storage import is_local

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class StoredFile:
    """`inode` is a local file's number and the time of its last change of any kind."""

    path: str
    size: int
    modified_ns: int
    inode: tuple[int, int] = dataclasses.field(default=(0, 0), kw_only=True)

    @property
    def qualifiers(self) -> tuple[Any, ...]:
        """In plain values, what decides its rows apart from its bytes."""
        return ()


_File = TypeVar("_File", bound=StoredFile)


def status_of(path: str) -> tuple[int, int, tuple[int, int]]:
    """A file's `size`, `modified_ns` and `inode`."""
    if is_local(path):  # gfile rounds the time to seconds, too coarse to notice a rewrite.
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, (status.st_ino, status.st_ctime_ns)
    remote = tf.io.gfile.stat(path)
    return remote.length, remote.mtime_nsec, (0, 0)


def require_unchanged(file: StoredFile) -> None:
    size, modified_ns, inode = status_of(file.path)
    # Some filesystems renumber their files, and a `chmod` moves the time, but a new file does both.
    is_another = all(now != before for now, before in zip(inode, file.inode, strict=True))
    if (size, modified_ns) != (file.size, file.modified_ns) or is_another:
        raise DataError(f"{file.path} has changed while in use. Start again once it is whole.")


def read_bytes(path: str, offset: int, size: int) -> bytes:
    # A GFile fills a buffer of 512 KiB first, which adds up over thousands of files.
    with open(path, "rb") if is_local(path) else tf.io.gfile.GFile(path, "rb") as file:
        file.seek(offset)
        return bytes(file.read(size))


def for_each_file(
    work: Callable[[_File], _Result], files: Sequence[_File], title: str
) -> list[_Result]:
    """Makes a pass over the files, several at a time, with a progress bar if it takes long."""
    total, results = sum(file.size for file in files), []
    bar = tqdm(desc=title, total=total, unit="B", unit_scale=True, delay=2, disable=None)
    with bar, ThreadPoolExecutor(cores()) as pool:
        for file, result in zip(files, pool.map(work, files), strict=True):
            results.append(result)
            bar.update(file.size)
    return results
