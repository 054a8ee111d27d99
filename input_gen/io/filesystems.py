"""Files and folders wherever they lie: on a disk, in a store, or elsewhere through `gfile`."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, cast

from input_gen.io.stores import folders
from input_gen.io.stores.connections import is_in_store, request
from input_gen.lazy import tf


def is_local(path: str) -> bool:
    return "://" not in path


def exists(path: str) -> bool:
    if is_local(path):
        return os.path.exists(path)
    return bool(folders.status(path) if is_in_store(path) else tf.io.gfile.exists(path))


def is_folder(path: str) -> bool:
    if is_in_store(path):
        return bool((found := folders.status(path)) and found.is_folder)
    if is_local(path):
        return os.path.isdir(path)
    return bool(tf.io.gfile.isdir(path))


def names_in(folder: str) -> list[str]:
    if is_in_store(folder):
        return list(folders.listing(folder))
    if is_local(folder):  # gfile fails on the whole folder if one name in it is not UTF-8.
        return os.listdir(folder)
    return [name.rstrip("/") for name in tf.io.gfile.listdir(folder)]


def size_of(path: str) -> int:
    if is_in_store(path):
        found = folders.status(path)
        if found:
            return found.size
        return 0
    if is_local(path):
        return os.path.getsize(path)
    return int(tf.io.gfile.stat(path).length)


def read_whole(path: str) -> bytes:
    if is_in_store(path):
        with request(path) as (store, key):
            return store.read(key)
    with opened(path, "rb") as file:
        return bytes(file.read())


def opened(path: str, mode: str) -> IO[bytes]:
    """A file that is not in a store."""
    if is_local(path):
        return open(path, mode)
    file = tf.io.gfile.GFile(path, mode)
    if mode == "wb":
        file.write(b"")  # A GFile is only created by its first write.
    return cast(IO[bytes], file)


@contextlib.contextmanager
def writable(path: str) -> Iterator[str]:
    """A name outside any store, for writing what is to be at `path` once the block has ended."""
    if not is_in_store(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="input-gen-") as folder:
        yield (local := os.path.join(folder, "upload"))
        with request(path) as (store, key):
            store.upload(local, key)


def make_folder(path: str) -> None:
    if is_local(path):
        os.makedirs(path, exist_ok=True)
    elif not is_in_store(path):  # In a store, writing a file makes its folders.
        tf.io.gfile.makedirs(path)


def rename(path: str, target: str) -> None:
    """It replaces the target."""
    if is_local(path):
        os.replace(path, target)
    elif is_in_store(path):
        with request(path) as (_, source), request(target) as (store, key):
            store.move(source, key)
    else:
        tf.io.gfile.rename(path, target, overwrite=True)


def link_or_copy(path: str, target: str) -> None:
    """A second name takes no time and no room, where the filesystem has such links."""
    if is_local(path) and is_local(target):
        with contextlib.suppress(OSError):
            os.link(path, target)
            return
    tf.io.gfile.copy(path, target, overwrite=True)


def remove(path: str) -> None:
    """A file, or a folder with all in it, if it is there."""
    if not exists(path):
        return
    if is_in_store(path):
        with request(path) as (store, key):
            store.delete(key, is_folder=is_folder(path))
    elif not is_local(path):
        (tf.io.gfile.rmtree if is_folder(path) else tf.io.gfile.remove)(path)
    elif is_folder(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.remove(path)
