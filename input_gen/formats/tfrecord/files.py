"""One TFRecord file as Python sees it: its size, its compression and its checksums."""

import dataclasses
import os
import struct

import google_crc32c
import tensorflow as tf

from input_gen.base.errors import DataError
from input_gen.base.storage import is_local

FRAME_BYTES = 16
"""What the format adds to each record: a length and two checksums."""
HEADER_BYTES = 12
"""The part of that which comes first: the length, and its checksum."""
CHECKSUM_OFFSET = 0xA282EAD8
"""A stored checksum is the CRC-32C, rotated right by 15 bits, plus this."""
MOST_RECORD_BYTES = 2**30
DAMAGED = (
    "the file is cut off or damaged here, or is not a TFRecord file. Copy or write it again, "
    "or set max_bad_records to read what comes before."
)
DAMAGE_MARK = b"\xff the rest of the file is unreadable"
"""Stands in for the unreadable rest of a file. No protobuf starts like this, so it never parses."""


@dataclasses.dataclass(frozen=True)
class RecordFile:
    """A file, or the `count` records of it that follow the first `skip`.

    `count` is `None` unless a manifest or a dataset's own metadata gives it. `inode` is a local
    file's number and the time of its last change of any kind.
    """

    path: str
    size: int
    modified_ns: int
    compression: str
    count: int | None = None
    skip: int = 0
    is_whole: bool = True
    inode: tuple[int, int] = (0, 0)

    @property
    def stop(self) -> int:
        """The index that follows the last record which is wanted."""
        return 2**63 - 1 if self.is_whole else self.skip + (self.count or 0)

    @property
    def promised_count(self) -> int | None:
        """How many records the whole file must hold, if that is known."""
        return self.count if self.is_whole else None


def describe_file(path: str) -> RecordFile:
    size, modified_ns, inode = _status(path)
    head = read_bytes(path, 0, min(size, HEADER_BYTES))
    return RecordFile(path, size, modified_ns, _compression(head), inode=inode)


def require_unchanged(file: RecordFile) -> None:
    size, modified_ns, inode = _status(file.path)
    # Some filesystems renumber their files, and a `chmod` moves the time, but a new file does both.
    is_another = all(now != before for now, before in zip(inode, file.inode, strict=True))
    if (size, modified_ns) != (file.size, file.modified_ns) or is_another:
        raise DataError(f"{file.path} has changed while in use. Start again once it is whole.")


def _status(path: str) -> tuple[int, int, tuple[int, int]]:
    if is_local(path):  # gfile rounds the time to seconds, too coarse to notice a rewrite.
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, (status.st_ino, status.st_ctime_ns)
    remote = tf.io.gfile.stat(path)
    return remote.length, remote.mtime_nsec, (0, 0)


def read_bytes(path: str, offset: int, size: int) -> bytes:
    # A GFile fills a buffer of 512 KiB first, which adds up over thousands of files.
    with open(path, "rb") if is_local(path) else tf.io.gfile.GFile(path, "rb") as file:
        file.seek(offset)
        return bytes(file.read(size))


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
