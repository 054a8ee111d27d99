"""Goes through a tar archive, and groups its members into samples.

`tarfile` takes 50 µs under the GIL for each header, which would hold a large host to a few cores.
This reads the same formats: POSIX's ustar and pax, and GNU's.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from input_gen.errors import DataError

BLOCK = 512

_ZEROS = bytes(BLOCK)
_NAME = slice(0, 100)
_SIZE = slice(124, 136)
_CHECKSUM = slice(148, 156)
_KIND = slice(156, 157)
_MAGIC = slice(257, 263)
_PREFIX = slice(345, 500)
_FILES = b"0\x007"
_FOLDERS = b"5D"
_PAX = b"xX"
_LONG_NAME = b"L"
_IGNORED = b"gKV"
_ADLER_MODULUS = 65521
_MOST_METADATA_BYTES = 2**20
_MOST_SAMPLE_BYTES = 2**31 - 2**20
_RECORD = 20 * BLOCK
_LONGEST_END = _RECORD + BLOCK
_OF_NO_SAMPLE = re.compile(r"(__MACOSX|__[^/]*__)/")
_PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...

    def skip(self, size: int, /) -> None: ...


class TarSample(NamedTuple):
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
) -> Iterator[TarSample]:
    """A key ends at the first dot of a file's name. Hidden files, and those with no dot, are left.

    Args:
        is_whole: Whether the stream is a whole archive, and not some samples of one.
    """
    sample = None
    earlier: dict[str, tuple[str, ...]] = {}  # The extensions that each key has had.
    for file in _files_in(stream, path, is_whole):
        folder, slash, base = file.name.removeprefix("./").rpartition("/")
        stem, dot, extension = base.partition(".")
        if not (stem and dot) or _OF_NO_SAMPLE.match(folder + slash):
            continue
        key = folder + slash + stem
        extension = extension.lower()
        if sample and sample.key != key:
            _require_whole(sample, earlier, path)
            yield sample
            sample = None
        if file.is_first or not is_whole:  # Another archive may use the same keys.
            earlier.clear()
        start = sample.start if sample else file.start
        if file.stop - start > _MOST_SAMPLE_BYTES:
            raise DataError(f"{path}: {key!r:.200} has over 2 GiB, the limit for an example.")
        members = sample.members if sample else {}
        twice = extension if extension in members else sample and sample.twice
        members[extension] = file.read() if wants(extension) else b""
        sample = TarSample(key, start, file.stop, members, twice or None)
    if sample:
        _require_whole(sample, earlier, path)
        yield sample


def _require_whole(sample: TarSample, earlier: dict[str, tuple[str, ...]], path: str) -> None:
    """A key may come again for another example, but not with the rest of an earlier one."""
    before = earlier.get(sample.key)
    if before and sample.members.keys().isdisjoint(before):
        raise DataError(
            f"{path}: {sample.key}.{before[0]} and {sample.key}.{next(iter(sample.members))} lie "
            "apart. The files of an example must follow each other, as `tar --sort=name` puts them."
        )
    earlier[sample.key] = tuple(sample.members)


class _File(NamedTuple):
    """`read` serves until the next is asked for. `is_first` begins an archive."""

    name: str
    start: int
    stop: int
    read: Callable[[], bytes]
    is_first: bool


def _files_in(stream: Stream, path: str, is_whole: bool) -> Iterator[_File]:
    start = offset = left = archive_start = zeros = 0
    is_first = True

    def read() -> bytes:
        nonlocal left
        data = stream.read(size)
        left = left - size
        if len(data) < size:
            raise _cut_off(path)
        return data

    def require_a_true_end(*, is_last: bool) -> None:
        """Writers end with two blocks of zeros, and most then fill up a record."""
        is_bare = zeros == 2 * BLOCK or (is_last and zeros == BLOCK)
        is_filled = not (offset - archive_start) % _RECORD and 2 * BLOCK <= zeros <= _LONGEST_END
        if is_whole and not (is_bare or is_filled):
            raise DataError(
                f"{path} has zeros from byte {offset - zeros:,} on that are not the end of an "
                "archive, so examples may be lost there. Copy it again. If `tar --concatenate` "
                "or a --blocking-factor has left them, write it without."
            )

    stated: dict[bytes, bytes] = {}  # What the headers before it say of the next member.
    while header := stream.read(BLOCK):
        if header == _ZEROS:
            start = offset = offset + BLOCK
            zeros += BLOCK
            if zeros > _LONGEST_END:
                require_a_true_end(is_last=False)
            continue
        if zeros:  # Archives that were joined with `cat` go on.
            require_a_true_end(is_last=False)
            archive_start = offset
            zeros = 0
            is_first = True
        if len(header) < BLOCK:
            raise _cut_off(path)
        size = _size_of(header, stated) if is_header(header) else -1
        if size < 0:
            where = f" at byte {offset:,}" if is_whole else ""
            raise DataError(f"{path} is damaged{where}, or is no tar archive. Copy it again.")
        kind = header[_KIND]
        name = _name_of(header, stated)
        left = size + -size % BLOCK
        offset += BLOCK + left
        if kind in _PAX + _LONG_NAME and size <= _MOST_METADATA_BYTES:
            stated |= _pax(read()) if kind in _PAX else {b"path": read().rstrip(b"\0")}
        elif kind in _FILES and not any(key.startswith(b"GNU.sparse") for key in stated):
            yield _File(name, start, offset, read, is_first)
            start = offset
            stated = {}
            is_first = False
        elif kind in _FOLDERS:
            start = offset
            stated = {}
        elif kind not in _IGNORED:
            raise DataError(
                f"{path}: {name!r:.200} is a link, or otherwise no plain file. Write the shard "
                "with `tar --dereference --hard-dereference`, and without --sparse."
            )
        stream.skip(left)
    if is_whole and not zeros:
        raise _cut_off(path)
    require_a_true_end(is_last=True)


def _size_of(header: bytes, stated: dict[bytes, bytes]) -> int:
    field = header[_SIZE]
    try:
        if b"size" in stated:
            return int(stated[b"size"])
        is_binary = field[0] == 0x80
        if is_binary:
            return int.from_bytes(field[1:], "big")
        return int(field.strip(b" \0") or b"0", 8)
    except ValueError:
        return -1


def _name_of(header: bytes, stated: dict[bytes, bytes]) -> str:
    name = header[_NAME].partition(b"\0")[0]
    if header[_MAGIC] == b"ustar\0" and header[_PREFIX.start]:
        name = header[_PREFIX].partition(b"\0")[0] + b"/" + name
    return stated.get(b"path", name).decode(errors="backslashreplace")


def _pax(data: bytes) -> dict[bytes, bytes]:
    found = {}
    at = 0
    while (record := _PAX_RECORD.match(data, at)) and (end := at + int(record[1][:9])) > at:
        found[record[2]] = data[record.end() : end - 1]
        at = end
    return found


def _cut_off(path: str) -> DataError:
    return DataError(f"{path} is cut off before the end of its archive. Copy or write it again.")
