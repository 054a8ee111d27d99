"""One TFRecord file as Python sees it: its size, its compression and its records."""

import dataclasses
import functools
import inspect
import os
import struct
import zlib
from collections.abc import Iterator

import google_crc32c
import tensorflow as tf

from input_gen.specs.errors import Mismatch
from input_gen.specs.storage import is_local

FRAME_BYTES = 16
"""What the format adds to each record: a length and two checksums."""
HEADER_BYTES = 12
"""The part of that which comes first: the length, and its checksum."""
CHECKSUM_OFFSET = 0xA282EAD8
"""A stored checksum is the CRC-32C, rotated right by 15 bits, plus this."""
DAMAGED = (
    "the file is cut off or damaged here, or is not a TFRecord file. Copy or write it again, "
    "or set max_bad_records to read what comes before."
)
DAMAGE_MARK = b"\xff the rest of the file is unreadable"
"""Stands in for the unreadable rest of a file. No protobuf starts like this, so it never parses."""

_CHUNK_BYTES = 2**16


@dataclasses.dataclass(frozen=True)
class RecordFile:
    """A file, or the `count` records of it that follow the first `skip`.

    `count` is `None` unless a manifest or a dataset's own metadata gives it.
    """

    path: str
    size: int
    modified_ns: int
    compression: str
    count: int | None = None
    skip: int = 0
    is_whole: bool = True

    @property
    def promised_count(self) -> int | None:
        """How many records the whole file must hold, if that is known."""
        return self.count if self.is_whole else None


def describe_file(path: str) -> RecordFile:
    if is_local(path):  # gfile rounds the time to seconds, too coarse to notice a rewrite.
        status = os.stat(path)
        size, modified_ns = status.st_size, status.st_mtime_ns
    else:
        remote = tf.io.gfile.stat(path)
        size, modified_ns = remote.length, remote.mtime_nsec
    head = read_bytes(path, 0, min(size, HEADER_BYTES))
    return RecordFile(path, size, modified_ns, _compression(head))


def read_bytes(path: str, offset: int, size: int) -> bytes:
    # A GFile fills a buffer of 512 KiB first, which adds up over thousands of files.
    with open(path, "rb") if is_local(path) else tf.io.gfile.GFile(path, "rb") as file:
        file.seek(offset)
        return bytes(file.read(size))


def read_records(file: RecordFile) -> Iterator[bytes]:
    """Yields every record of the whole file, then raises `Mismatch` if the rest is unreadable."""
    open_records = inspect.unwrap(tf.compat.v1.io.tf_record_iterator)  # Without its warning.
    index = total = 0
    try:
        for record in open_records(file.path, file.compression):
            yield record
            index, total = index + 1, total + len(record) + FRAME_BYTES
    except tf.errors.DataLossError:
        total = -1
    if total < 0 or not ends_cleanly(file, total):
        raise Mismatch("damaged", "", DAMAGED).at(f"{file.path}, record {index}")


@functools.lru_cache(maxsize=2**16)
def ends_cleanly(file: RecordFile, bytes_read: int) -> bool:
    """Whether `bytes_read` was all of the file. TensorFlow takes a cut-off header for the end."""
    if not file.compression:
        return bytes_read == file.size
    trailer = read_bytes(file.path, max(file.size - 4, 0), 4)
    # GZIP ends in the length. A length of zero proves nothing, as its header has zeros too.
    if (
        file.compression == "GZIP"
        and any(trailer)
        and trailer == struct.pack("<I", bytes_read % 2**32)
    ):
        return True
    try:
        return _inflated_size(file.path) == bytes_read
    except zlib.error:
        return False


def _inflated_size(path: str) -> int:
    """The length of one or several joined GZIP or ZLIB streams, or -1 if the last is unfinished."""
    either_header = zlib.MAX_WBITS | 32
    stream, total = zlib.decompressobj(either_header), 0
    with tf.io.gfile.GFile(path, "rb") as file:
        while chunk := stream.unused_data or file.read(_CHUNK_BYTES):
            if stream.eof:
                stream = zlib.decompressobj(either_header)
            total += len(stream.decompress(chunk))
    return total if stream.eof else -1


def _compression(head: bytes) -> str:
    # The checksum goes first, because a plain file's first length can look like either magic.
    if len(head) < 2 or is_header(head):
        return ""
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    is_zlib = head[0] & 0x0F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return "ZLIB" if is_zlib else ""


def is_header(data: bytes) -> bool:
    """Whether the data starts with a length and its checksum."""
    crc = google_crc32c.value(data[:8])
    masked = ((crc >> 15 | crc << 17) + CHECKSUM_OFFSET) % 2**32
    return data[8:HEADER_BYTES] == struct.pack("<I", masked)
