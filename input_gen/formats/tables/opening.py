"""Opens a table's files for Arrow, and turns its errors into ones that name the file."""

import contextlib
import io
import lzma
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import tensorflow as tf

from input_gen.base.errors import DataError
from input_gen.base.storage import is_local
from input_gen.formats.stored_files import require_unchanged
from input_gen.formats.tables.files import TableFile, kind_of


@contextlib.contextmanager
def opened(file: TableFile) -> Iterator[Any]:
    """The file's bytes, inflated if they are compressed as a whole."""
    compression = kind_of(file)[1]
    try:
        require_unchanged(file)
        with contextlib.ExitStack() as stack:
            if is_local(file.path):
                stream = pa.OSFile(file.path)
            else:
                stream = pa.PythonFile(_Remote(file.path), "r")
            stack.enter_context(stream)
            if compression == "xz":
                stream = stack.enter_context(lzma.open(stream))
            elif compression:
                stream = stack.enter_context(pa.CompressedInputStream(stream, compression))
            yield stream
        require_unchanged(file)
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException, tf.errors.OpError) as error:
        # Arrow reports a wrong checksum as an OSError too, but one without a number.
        remedy = (
            "" if getattr(error, "errno", None) else " If it is damaged, copy or write it again."
        )
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(f"{file.path} cannot be read: {cause}.{remedy}") from None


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
