"""A data file of any format: where it is, how large, and whether it is still the same."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from tqdm.auto import tqdm

from input_gen.engine.executor import Executor
from input_gen.engine.tasks import stop_if_abandoned
from input_gen.errors import DataError
from input_gen.io.filesystems import is_local
from input_gen.io.fingerprints import MOST_FILES, spread
from input_gen.io.stores import folders, lookups, objects
from input_gen.io.stores.connections import REQUESTS_AT_ONCE, is_in_store
from input_gen.io.stores.object_files import InOrder
from input_gen.io.stores.store import StoreError
from input_gen.lazy import tf

Inode = tuple[int, int | str]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_OBJECTS_LOOKED_AT = 4
_SMALL_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class StoredFile:
    """`inode` is a local file's number and its time of last change, or 0 and an object's tag."""

    path: str
    size: int
    modified_ns: int
    inode: Inode = dataclasses.field(default=(0, 0), kw_only=True)

    @property
    def qualifiers(self) -> tuple[Any, ...]:
        """In plain values, what decides its rows apart from its bytes."""
        return ()


_File = TypeVar("_File", bound=StoredFile)


def status_of(path: str) -> tuple[int, int, Inode]:
    """A file's `size`, `modified_ns` and `inode`."""
    if is_local(path):  # gfile rounds the time to seconds, too coarse to notice a rewrite.
        _require_utf_8(path)
        return local_status(os.stat(path))
    if is_in_store(path):
        listed = folders.status(path)
        if listed is None:
            raise StoreError(f"{path} is not there.")
        return listed.size, listed.modified_ns, (0, listed.tag)
    remote = tf.io.gfile.stat(path)
    return remote.length, remote.mtime_nsec, (0, 0)


def as_object(file: StoredFile) -> objects.StoredObject | None:
    if is_in_store(file.path):
        return objects.open_object(_version(file))
    return None


def held(file: StoredFile) -> contextlib.AbstractContextManager[object]:
    """Within it, all reads of a file in a store share what has been fetched."""
    return contextlib.nullcontext(as_object(file))


def are_in_store(files: Sequence[StoredFile]) -> bool:
    return any(is_in_store(files[at].path) for at in spread(len(files), MOST_FILES))


def looked_at(files: Sequence[_File]) -> Sequence[_File]:
    """The files to open before any is read: all, unless that takes too many requests."""
    if len(files) > MOST_FILES and are_in_store(files):
        return [files[at] for at in spread(len(files), _OBJECTS_LOOKED_AT)]
    return files


def require_unchanged(file: StoredFile) -> None:
    if is_in_store(file.path):  # Every read of it names its version.
        return
    is_near = is_local(file.path)
    _require_as_listed(file, local_status(os.stat(file.path)) if is_near else status_of(file.path))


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
    stored = as_object(file)
    if stored:
        if file.size:
            return stored.read(offset, offset + size)
        return b""
    with _opened(file.path) as source:
        source.seek(offset)
        return bytes(source.read(size))


def read_through(file: StoredFile, size: int) -> Iterator[bytes]:
    """The whole file, `size` bytes at a time."""
    stored = as_object(file)
    if stored:
        blocks = InOrder(stored.blocks())
        for data in iter(lambda: blocks.read(size), b""):
            stop_if_abandoned()
            yield data
        return
    require_unchanged(file)
    is_near = is_local(file.path)  # Elsewhere, each look is a request.
    with _opened(file.path) as source:
        while data := source.read(size):
            stop_if_abandoned()
            if is_near:
                require_unchanged(file)
            yield data
    require_unchanged(file)


def side_by_side(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """For work that waits for requests."""
    seen = lookups.current()

    def with_the_cache(item: _Item) -> _Result:
        with lookups.caching_lookups(seen):
            return work(item)

    tasks = (functools.partial(with_the_cache if seen else work, item) for item in items)
    return list(Executor(REQUESTS_AT_ONCE).run("open", tasks))


def for_each(work: Callable[[_File], _Result], files: Sequence[_File]) -> list[_Result]:
    """For a short look at each file."""
    is_near = not files or is_local(files[0].path)
    if is_near:
        return list(map(work, files))
    return side_by_side(work, files)


def for_each_file(
    work: Callable[[_File], _Result], files: Sequence[_File], title: str
) -> list[_Result]:
    """Makes a pass over the files, several at a time, with a progress bar if it takes long."""
    total = sum(file.size for file in files)
    results = []
    bar = tqdm(desc=title, total=total, unit="B", unit_scale=True, delay=2, disable=None)
    threads = REQUESTS_AT_ONCE if are_in_store(files) else None if total > _SMALL_BYTES else 0
    done = Executor(threads).run("open", (functools.partial(work, file) for file in files))
    with bar:
        for file, result in zip(files, done, strict=True):
            results.append(result)
            bar.update(file.size)
    return results


def local_status(status: os.stat_result) -> tuple[int, int, Inode]:
    return status.st_size, status.st_mtime_ns, (status.st_ino, status.st_ctime_ns)


def _require_as_listed(file: StoredFile, status: tuple[int, int, Inode]) -> None:
    size, modified_ns, (number, changed) = status
    # Some filesystems renumber their files, and a `chmod` moves the time, but a new file does both.
    is_another = number != file.inode[0] and changed != file.inode[1]
    if size != file.size or modified_ns != file.modified_ns or is_another:
        raise DataError(f"{file.path} has changed while in use. Start again once it is whole.")


def _require_utf_8(path: str) -> None:
    """TensorFlow and Arrow take no other names."""
    try:
        path.encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise DataError(f"The name {shown} is not UTF-8. Rename it.") from None


def _version(file: StoredFile) -> objects.Version:
    return objects.Version(file.path, file.size, str(file.inode[1]))


def _opened(path: str) -> Any:
    # A GFile fills a buffer of 512 KiB first, which adds up over thousands of files.
    if is_local(path):
        return open(path, "rb", 0)
    return tf.io.gfile.GFile(path, "rb")
