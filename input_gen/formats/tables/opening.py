"""Opens a table's files for Arrow, and turns its errors into ones that name the file."""

import contextlib
import io
import lzma
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import tensorflow as tf

from input_gen.base.errors import DataError
from input_gen.base.filesystems import is_local
from input_gen.base.stores.object_files import InOrder, Seekable
from input_gen.base.stores.store import StoreError
from input_gen.formats.stored_files import as_object, held, require_unchanged, unless_changed
from input_gen.formats.tables.files import TableFile, kind_of
from input_gen.formats.tables.options import COLUMNAR

_UNREADABLE = (OSError, EOFError, lzma.LZMAError, pa.ArrowException, tf.errors.OpError)


@contextlib.contextmanager
def opened(file: TableFile, ranges: Iterable[tuple[int, int]] = ()) -> Iterator[Any]:
    """The file's bytes, inflated if they are compressed as a whole.

    Args:
        ranges: The starts and stops of what will be read, if that is known.
    """
    try:
        with (
            held(file),
            unless_changed(file, DataError, *_UNREADABLE),
            contextlib.ExitStack() as stack,
        ):
            kind, compression = kind_of(file)
            stream = stack.enter_context(_stored(file, ranges if kind in COLUMNAR else None))
            if compression == "xz":
                stream = stack.enter_context(lzma.open(stream))
            elif compression:
                stream = stack.enter_context(pa.CompressedInputStream(stream, compression))
            yield stream
    except StoreError as error:
        raise DataError(str(error)) from None
    except _UNREADABLE as error:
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
def _stored(file: TableFile, ranges: Iterable[tuple[int, int]] | None) -> Iterator[pa.NativeFile]:
    """Without `ranges`, it can only be read in order."""
    if stored := as_object(file):  # It looks for changes by itself.
        reader = InOrder(stored.blocks()) if ranges is None else Seekable(stored, ranges)
        yield pa.PythonFile(reader, "r")
        return
    require_unchanged(file)
    path = file.path
    with pa.OSFile(path) if is_local(path) else pa.PythonFile(_Remote(path), "r") as stream:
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
