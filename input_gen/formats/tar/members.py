"""Goes through a tar archive, and groups its members into samples.

`tarfile` takes 50 µs under the GIL for each header, which would hold a large host to a few cores.
This reads the same formats: POSIX's ustar and pax, and GNU's.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from input_gen.base.errors import DataError

BLOCK = 512

_ZEROS = bytes(BLOCK)
_NAME, _SIZE, _CHECKSUM, _KIND = slice(0, 100), slice(124, 136), slice(148, 156), slice(156, 157)
_MAGIC, _PREFIX = slice(257, 263), slice(345, 500)
_FILES, _FOLDER, _PAX, _LONG_NAME, _IGNORED = b"0\x007", b"5", b"xX", b"L", b"gKV"
_ADLER_MODULUS, _MOST_METADATA_BYTES, _MOST_MEMBER_BYTES = 65521, 2**20, 2**31 - 2**20
_PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...

    def skip(self, size: int, /) -> None: ...


class Sample(NamedTuple):
    """The members that follow each other under one key.

    Attributes:
        start: Where its first header begins.
        stop: Where its last member ends.
        members: By extension in lower case. Those that are not wanted are empty.
        twice: An extension that it has more than once.
    """

    key: str
    start: int
    stop: int
    members: dict[str, bytes]
    twice: str | None = None


def is_header(block: bytes) -> bool:
    """Adler-32 adds the bytes up much faster than `sum`."""
    stated = block[_CHECKSUM].strip(b" \0")
    found = (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[_CHECKSUM]) + 8 * ord(" ")
    is_octal = len(block) == BLOCK and stated and not stated.strip(b"01234567")
    return bool(is_octal) and not (int(stated, 8) - found) % _ADLER_MODULUS


def samples_in(
    stream: Stream, path: str, wants: Callable[[str], bool], *, is_whole: bool = True
) -> Iterator[Sample]:
    """A key ends at the first dot of a file's name. Hidden files, and those with no dot, are left.

    Args:
        is_whole: Whether the stream is a whole archive, and not some samples of one.
    """
    sample = None
    for name, start, stop, read in _files_in(stream, path, is_whole):
        stem, dot, extension = (base := name.rpartition("/")[2]).partition(".")
        if not (stem and dot) or name.startswith("__MACOSX/"):
            continue
        key, extension = name[: len(name) - len(base)].removeprefix("./") + stem, extension.lower()
        if sample and sample.key != key:
            yield sample
            sample = None
        members = sample.members if sample else {}
        twice = extension if extension in members else sample and sample.twice
        members[extension] = read() if wants(extension) else b""
        sample = Sample(key, sample.start if sample else start, stop, members, twice or None)
    if sample:
        yield sample


def _files_in(
    stream: Stream, path: str, is_whole: bool
) -> Iterator[tuple[str, int, int, Callable[[], bytes]]]:
    """Each file's name, its extent, and a function that reads it before the next is asked for."""
    start = offset = left = 0

    def read() -> bytes:
        nonlocal left
        if size > _MOST_MEMBER_BYTES:
            raise DataError(f"{path}: {name!r:.200} has over 2 GiB, the limit for a member.")
        data, left = stream.read(size), left - size
        if len(data) < size:
            raise _cut_off(path)
        return data

    stated: dict[bytes, bytes] = {}  # What the headers before it say of the next member.
    has_ended = False
    while header := stream.read(BLOCK):
        if has_ended := header == _ZEROS:  # Archives that were joined with `cat` go on.
            start = offset = offset + BLOCK
            continue
        if len(header) < BLOCK:
            raise _cut_off(path)
        size = _size_of(header, stated) if is_header(header) else -1
        if size < 0:
            where = f" at byte {offset:,}" * is_whole
            raise DataError(f"{path} is damaged{where}, or is no tar archive. Copy it again.")
        kind, name = header[_KIND], _name_of(header, stated)
        left = size + -size % BLOCK
        offset += BLOCK + left
        if kind in _PAX + _LONG_NAME and size <= _MOST_METADATA_BYTES:
            stated |= _pax(read()) if kind in _PAX else {b"path": read().rstrip(b"\0")}
        elif kind in _FILES and not any(key.startswith(b"GNU.sparse") for key in stated):
            yield name, start, offset, read
            start, stated = offset, {}
        elif kind == _FOLDER:
            start, stated = offset, {}
        elif kind not in _IGNORED:
            raise DataError(
                f"{path}: {name!r:.200} is a link, or otherwise no plain file. Write the shard "
                "with `tar --dereference --hard-dereference`, and without --sparse."
            )
        stream.skip(left)
    if is_whole and not has_ended:
        raise _cut_off(path)


def _size_of(header: bytes, stated: dict[bytes, bytes]) -> int:
    field = header[_SIZE]
    try:
        if b"size" in stated:
            return int(stated[b"size"])
        is_binary = field[0] == 0x80
        return (
            int.from_bytes(field[1:], "big") if is_binary else int(field.strip(b" \0") or b"0", 8)
        )
    except ValueError:
        return -1


def _name_of(header: bytes, stated: dict[bytes, bytes]) -> str:
    name = header[_NAME].partition(b"\0")[0]
    if header[_MAGIC] == b"ustar\0" and header[_PREFIX.start]:
        name = header[_PREFIX].partition(b"\0")[0] + b"/" + name
    return stated.get(b"path", name).decode(errors="backslashreplace")


def _pax(data: bytes) -> dict[bytes, bytes]:
    found, at = {}, 0
    while (record := _PAX_RECORD.match(data, at)) and (end := at + int(record[1][:9])) > at:
        found[record[2]], at = data[record.end() : end - 1], end
    return found


def _cut_off(path: str) -> DataError:
    return DataError(f"{path} is cut off before the end of its archive. Copy or write it again.")
