"""Reads any record file from start to end in Python: plain or compressed, on any filesystem.

TensorFlow's reader allocates whatever length a header claims, stops early in some joined streams,
and cannot tell a graph whether a read has failed or the file is damaged. This one can be trusted.
"""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator

import numpy as np
from isal import isal_zlib

from input_gen.engine.columns.strings import Strings
from input_gen.engine.tasks import stop_if_abandoned
from input_gen.errors import DataError, Mismatch
from input_gen.formats.files.stored_files import read_through, unless_changed
from input_gen.formats.records.tfrecord.files import (
    DAMAGED,
    FRAME_BYTES,
    HEADER_BYTES,
    MOST_RECORD_BYTES,
    RecordFile,
    is_header,
    with_compression,
)
from input_gen.formats.records.tfrecord.frames import intact_bounds, records_between
from input_gen.io.fingerprints import MOST_FILES, spread
from input_gen.io.stores.store import StoreError
from input_gen.order.offsets import offsets_of

BUFFER_OF_TENSORFLOW = 2**18

_PIECE_BYTES = 2**19
_BYTES_INDEXED_TOGETHER = 2**22
_GZIP_OR_ZLIB = isal_zlib.MAX_WBITS | 32
_BYTES_CHECKED_FOR_TENSORFLOW = 2**25
_as_array = functools.partial(np.frombuffer, dtype=np.uint8)


def read_records(file: RecordFile) -> Iterator[bytes]:
    """Yields every record of the whole file, then raises `Mismatch` if the rest is unreadable."""
    for piece in read_pieces(file):
        for start, length in zip(piece.starts.tolist(), piece.lengths.tolist(), strict=True):
            yield piece.data[start : start + length].tobytes()


def read_pieces(file: RecordFile, size: int = _PIECE_BYTES) -> Iterator[Strings]:
    """The same, about `size` bytes of records at a time."""
    return _pieces(_Content(file, size))


def frame_bounds(file: RecordFile, *, hops: bool) -> Iterator[np.ndarray]:
    """Where the frames of a plain local file begin and end, many at a time.

    Args:
        hops: Whether to read only the headers, and so not to check the records.
    """
    bounds = [0]
    with contextlib.suppress(Mismatch, OSError), open(file.path, "rb", 0) as source:
        while hops and bounds[-1] < file.size:
            stop_if_abandoned()
            header = os.pread(source.fileno(), HEADER_BYTES, bounds[-1])
            bounds.append(bounds[-1] + frame_width(header, file))
    if bounds[-1] == file.size:
        yield np.array(bounds)
        return
    end = 0
    for piece in read_pieces(file, _BYTES_INDEXED_TOGETHER):  # It says what is wrong, and where.
        yield (found := end + offsets_of(piece.lengths + FRAME_BYTES))
        end = found[-1]


def damage_at(file: RecordFile, index: int) -> Mismatch:
    return Mismatch("damaged", "", DAMAGED).at(f"{file.path}, record {index}")


@functools.lru_cache(maxsize=64)
def check_for_tensorflow(files: tuple[RecordFile, ...]) -> None:
    """Raises what TensorFlow's reader would crash on or miss, as far as a bounded look finds it."""
    left = _BYTES_CHECKED_FOR_TENSORFLOW
    for file in (files[at] for at in spread(len(files), MOST_FILES)):
        content = _Content(file, _PIECE_BYTES)
        for piece in _pieces(content):
            if content.stops_tensorflow:
                raise DataError(
                    f"{file.path} is several {file.compression} streams, joined in a way that "
                    "TensorFlow's reader stops at, and a TPU or a data service needs that reader. "
                    "Write it again as one stream."
                )
            left = left - len(piece.data)
            if left <= 0:
                return


def frame_width(header: bytes, file: RecordFile) -> int:
    """The bytes of the frame that a header begins, or `Mismatch` if it cannot be believed."""
    length = int.from_bytes(header[:8], "little")
    if not is_header(header) or (length > file.size and not file.compression):
        raise Mismatch("damaged", "", DAMAGED)
    if length > MOST_RECORD_BYTES:
        problem = (
            f"this record claims {length:,} bytes, and the limit is {MOST_RECORD_BYTES:,}. Unless "
            "the file is damaged, write it again with smaller records."
        )
        raise Mismatch("damaged", "", problem)
    return length + FRAME_BYTES


def _pieces(content: "_Content") -> Iterator[Strings]:
    try:
        with unless_changed(content.file, Mismatch):
            yield from _checked_pieces(content)
    except StoreError as error:
        raise DataError(str(error)) from None
    except OSError as error:
        raise DataError(f"{content.file.path} cannot be read: {error.strerror or error}.") from None


def _checked_pieces(content: "_Content") -> Iterator[Strings]:
    index = 0
    waiting: list[bytes] = []
    size = 0
    wanted = HEADER_BYTES
    try:
        for more in content.pieces():
            waiting.append(more)
            size = size + len(more)
            if size < wanted:
                continue
            data = np.concatenate(list(map(_as_array, waiting)))
            bounds = intact_bounds(data)
            if len(bounds) > 1:
                yield records_between(data, bounds)
            index = index + len(bounds) - 1
            rest = data[bounds[-1] :].tobytes()
            waiting = [rest]
            size = len(rest)
            wanted = HEADER_BYTES if size < HEADER_BYTES else frame_width(rest, content.file)
            if size >= wanted:  # The frame is all there, so it has failed its checksum.
                raise EOFError
        if size:
            raise EOFError
    except (Mismatch, EOFError, isal_zlib.error) as error:
        fault = error if isinstance(error, Mismatch) else Mismatch("damaged", "", DAMAGED)
        raise fault.at(f"{content.file.path}, record {index}") from None


class _Content:
    """A file's bytes, inflated if it is one or several GZIP or ZLIB streams.

    Attributes:
        stops_tensorflow: Whether a stream has begun that TensorFlow's reader would not reach.
    """

    def __init__(self, file: RecordFile, size: int) -> None:
        self.file = file
        self._size = size
        self.stops_tensorflow = False

    def pieces(self) -> Iterator[bytes]:
        stored = read_through(self.file, self._size // 4 if self.file.compression else self._size)
        self.file = with_compression(self.file, first := next(stored, b""))
        stored = itertools.chain([first], stored)
        if self.file.compression:
            return self._inflated(stored)
        return stored

    def _inflated(self, stored: Iterator[bytes]) -> Iterator[bytes]:
        inflater = isal_zlib.decompressobj(_GZIP_OR_ZLIB)
        is_empty = True
        left = self.file.size
        for data in stored:
            left -= len(data)
            while data:
                if inflater.eof:
                    # TensorFlow reads one ZLIB stream. It takes an empty GZIP stream for the end,
                    # if that lies in the last buffer of the file.
                    is_late = left + len(data) <= BUFFER_OF_TENSORFLOW
                    self.stops_tensorflow |= self.file.compression == "ZLIB" or (
                        is_empty and is_late
                    )
                    inflater = isal_zlib.decompressobj(_GZIP_OR_ZLIB)
                    is_empty = True
                inflated = inflater.decompress(data, self._size)
                if inflated:
                    is_empty = False
                    yield inflated
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if not inflater.eof:
            yield inflater.flush()
            raise EOFError
