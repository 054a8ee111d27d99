"""A data file of any format: where it is, how large, and whether it is still the same."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import tensorflow as tf
from tqdm.auto import tqdm

from input_gen.base.errors import DataError
from input_gen.base.filesystems import is_local
from input_gen.base.fingerprints import MOST_FILES, spread
from input_gen.base.machine import cores
from input_gen.base.stores import folders, look, objects
from input_gen.base.stores.connections import REQUESTS_AT_ONCE, StoreError, is_in_store
from input_gen.base.stores.object_files import InOrder

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_OBJECTS_LOOKED_AT = 4
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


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
        _require_utf_8(path)
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, (status.st_ino, status.st_ctime_ns)
    if is_in_store(path):
        if (listed := folders.status(path)) is None:
            raise StoreError(f"{path} is not there.")
        objects.listed(objects.Version(path, listed.size, listed.modified_ns))
        return listed.size, listed.modified_ns, (0, 0)
    remote = tf.io.gfile.stat(path)
    return remote.length, remote.mtime_nsec, (0, 0)


def as_object(file: StoredFile) -> objects.StoredObject | None:
    return objects.open_object(_version(file)) if is_in_store(file.path) else None


@contextlib.contextmanager
def held(file: StoredFile) -> Iterator[object]:
    """Within it, all reads of a file in a store share what has been fetched."""
    stored = as_object(file)
    yield stored


def expect(file: StoredFile) -> None:
    """Says that a file will soon be read from its beginning."""
    if is_in_store(file.path):
        objects.expect(_version(file))


def are_in_store(files: Sequence[StoredFile]) -> bool:
    return any(is_in_store(files[at].path) for at in spread(len(files), MOST_FILES))


def looked_at(files: Sequence[_File]) -> Sequence[_File]:
    """The files to open before any is read: all, unless that takes too many requests."""
    if len(files) > MOST_FILES and are_in_store(files):
        return [files[at] for at in spread(len(files), _OBJECTS_LOOKED_AT)]
    return files


def require_unchanged(file: StoredFile) -> None:
    if stored := as_object(file):
        stored.verify()
        return
    size, modified_ns, inode = status_of(file.path)
    # Some filesystems renumber their files, and a `chmod` moves the time, but a new file does both.
    is_another = all(now != before for now, before in zip(inode, file.inode, strict=True))
    if (size, modified_ns) != (file.size, file.modified_ns) or is_another:
        raise DataError(f"{file.path} has changed while in use. Start again once it is whole.")


@contextlib.contextmanager
def unless_changed(file: StoredFile, *damage: type[Exception]) -> Iterator[None]:
    """A part of another version looks like damage, so these errors give way to one that says so."""
    try:
        yield
    except StoreError:
        raise
    except damage:
        require_unchanged(file)
        raise


def read_bytes(file: StoredFile, offset: int, size: int) -> bytes:
    if stored := as_object(file):
        return stored.read(offset, offset + size) if file.size else b""
    with _opened(file.path) as source:
        source.seek(offset)
        return bytes(source.read(size))


def read_through(file: StoredFile, size: int) -> Iterator[bytes]:
    """The whole file, `size` bytes at a time."""
    if stored := as_object(file):
        blocks = InOrder(stored.blocks())
        for data in iter(lambda: blocks.read(size), b""):
            stop_if_abandoned()
            yield data
        return
    require_unchanged(file)
    with _opened(file.path) as source:
        while data := source.read(size):
            stop_if_abandoned()
            if is_local(file.path):  # Elsewhere, each look is a request.
                require_unchanged(file)
            yield data
    require_unchanged(file)


def side_by_side(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """For work that waits for requests."""
    seen = look.current()

    def within_the_look(item: _Item) -> _Result:
        with look.looking(seen):
            return work(item)

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(within_the_look if seen else work, items))


def for_each(work: Callable[[_File], _Result], files: Sequence[_File]) -> list[_Result]:
    """For a short look at each file."""
    is_near = not files or is_local(files[0].path)
    return list(map(work, files)) if is_near else side_by_side(work, files)


def for_each_file(
    work: Callable[[_File], _Result], files: Sequence[_File], title: str
) -> list[_Result]:
    """Makes a pass over the files, several at a time, with a progress bar if it takes long."""
    total, results = sum(file.size for file in files), []
    bar = tqdm(desc=title, total=total, unit="B", unit_scale=True, delay=2, disable=None)
    abandoned = threading.Event()
    threads = REQUESTS_AT_ONCE if are_in_store(files) else cores()
    with (
        bar,
        ThreadPoolExecutor(threads, initializer=_abandoned.set, initargs=(abandoned,)) as pool,
    ):
        try:
            for file, result in zip(files, pool.map(work, files), strict=True):
                results.append(result)
                bar.update(file.size)
        finally:  # After Ctrl-C or an error, the pool would wait for each file that has been begun.
            abandoned.set()
    return results


def stop_if_abandoned() -> None:
    """For the loops that read a file through, within `for_each_file`."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError


def _require_utf_8(path: str) -> None:
    """TensorFlow and Arrow take no other names."""
    try:
        path.encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise DataError(f"The name {shown} is not UTF-8. Rename it.") from None


def _version(file: StoredFile) -> objects.Version:
    return objects.Version(file.path, file.size, file.modified_ns)


def _opened(path: str) -> Any:
    # A GFile fills a buffer of 512 KiB first, which adds up over thousands of files.
    return open(path, "rb", 0) if is_local(path) else tf.io.gfile.GFile(path, "rb")
