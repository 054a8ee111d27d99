"""Opens files that may be compressed as a whole, and words the errors of reading them."""

import contextlib
import io
import lzma
import re
from collections.abc import Iterable, Iterator
from typing import Any

from input_gen.errors import DataError
from input_gen.formats.files.stored_files import (
    StoredFile,
    as_object,
    held,
    require_unchanged,
    unless_changed,
)
from input_gen.io.filesystems import is_local
from input_gen.io.stores.object_files import InOrder, Seekable
from input_gen.io.stores.store import StoreError
from input_gen.lazy import op_errors, tf

_COMPRESSIONS = (
    (rb"\x1f\x8b|\x78[\x01\x9c\xda]", "gzip"),  # Arrow's decoder takes zlib's header too.
    (rb"BZh[1-9](1AY&SY|\x17rE8P)", "bz2"),
    (rb"\x28\xb5\x2f\xfd", "zstd"),
    (rb"\x04\x22\x4d\x18", "lz4"),
    (rb"\xfd7zXZ\0", "xz"),
)


def compression_of(head: bytes) -> str | None:
    return next((name for magic, name in _COMPRESSIONS if re.match(magic, head)), None)


@contextlib.contextmanager
def readable(file: StoredFile) -> Iterator[None]:
    """Turns the errors of reading the file into a `DataError` that names it."""
    import pyarrow as pa

    unreadable = (OSError, EOFError, lzma.LZMAError, pa.ArrowException, *op_errors())
    try:
        with held(file), unless_changed(file, DataError, *unreadable):
            yield
    except StoreError as error:
        raise DataError(str(error)) from None
    except unreadable as error:
        # Arrow reports a wrong checksum as an OSError too, but one without a number.
        remedy = (
            "" if getattr(error, "errno", None) else " If it is damaged, copy or write it again."
        )
        cause = " ".join(str(error).split()).rstrip(".")
        if "out of range for nanosecond" in cause:
            remedy = (
                " Arrow reads ORC's timestamps only from 1678 to 2261. Leave that column out with "
                "exclude, or write it as a date, or the table as Parquet."
            )
        raise DataError(f"{file.path} cannot be read: {cause}.{remedy}") from None


@contextlib.contextmanager
def inflated(
    file: StoredFile, compression: str | None, ranges: Iterable[tuple[int, int]] | None = None
) -> Iterator[Any]:
    """The file's bytes. Without `ranges`, which will be read, it can only be read in order."""
    import pyarrow as pa

    with contextlib.ExitStack() as stack:
        stored = as_object(file)
        if stored:  # It looks for changes by itself.
            reader = InOrder(stored.blocks()) if ranges is None else Seekable(stored, ranges)
            stream = pa.PythonFile(reader, "r")
        else:
            require_unchanged(file)
            path = file.path
            stream = pa.OSFile(path) if is_local(path) else pa.PythonFile(_Remote(path), "r")
            stack.enter_context(stream)
        if compression == "xz":
            stream = stack.enter_context(lzma.open(stream))
        elif compression:
            stream = stack.enter_context(pa.CompressedInputStream(stream, compression))
        yield stream
    require_unchanged(file)


class _Remote(io.RawIOBase):
    def __init__(self, path: str) -> None:
        self._file = tf.io.gfile.GFile(path, "rb")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return bytes(self._file.read(size))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return int(self._file.tell())
