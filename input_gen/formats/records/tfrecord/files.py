"""One TFRecord file as Python sees it: its size, its compression and its checksums."""

import dataclasses
import struct

from fastcrc import crc32

from input_gen.formats.files.stored_files import StoredFile, read_bytes, status_of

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
class RecordFile(StoredFile):
    """A file, or the `count` records of it that follow the first `skip`.

    `count` is `None` unless a manifest or a dataset's own metadata gives it.
    """

    compression: str
    count: int | None = None
    skip: int = 0
    is_whole: bool = True

    @property
    def qualifiers(self) -> tuple[int | None, ...]:
        if self.is_whole:
            return ()
        return (self.skip, self.count)

    @property
    def stop(self) -> int:
        """The index that follows the last record which is wanted."""
        if self.is_whole:
            return 2**63 - 1
        return self.skip + (self.count or 0)

    @property
    def promised_count(self) -> int | None:
        """How many records the whole file must hold, if that is known."""
        if self.is_whole:
            return self.count
        return None


def list_file(path: str) -> RecordFile:
    """The file without a look inside, and so as if it were not compressed."""
    size, modified_ns, inode = status_of(path)
    return RecordFile(path, size, modified_ns, "", inode=inode)


def describe_file(path: str) -> RecordFile:
    return with_compression(file := list_file(path), read_bytes(file, 0, HEADER_BYTES))


def with_compression(file: RecordFile, head: bytes) -> RecordFile:
    """The file as its first bytes show it."""
    found = _compression(head)
    if found == file.compression:
        return file
    return dataclasses.replace(file, compression=found)


def _compression(head: bytes) -> str:
    # The checksum goes first, because a plain file's first length can look like either magic.
    if len(head) < 2 or is_header(head):
        return ""
    if head.startswith(b"\x1f\x8b"):
        return "GZIP"
    is_zlib = head[0] & 0x0F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    if is_zlib:
        return "ZLIB"
    return ""


def is_header(data: bytes) -> bool:
    """Whether the data starts with a length and its checksum."""
    return data[8:HEADER_BYTES] == _checksum(data[:8])


def framed(record: bytes) -> bytes:
    length = struct.pack("<Q", len(record))
    return length + _checksum(length) + record + _checksum(record)


def _checksum(data: bytes) -> bytes:
    crc = crc32.iscsi(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + CHECKSUM_OFFSET) % 2**32)
