"""Ways to know files again: by where they lie, by a sample of what they hold, and by all of it."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from input_gen.formats.files.stored_files import StoredFile, for_each, read_bytes, read_through
from input_gen.io.filesystems import is_local
from input_gen.io.fingerprints import (
    BYTES_DIGESTED_TOGETHER,
    MOST_FILES,
    Content,
    of_values,
    spread,
)

_PLACES_IN_A_FILE = 4
_BYTES_AT_A_PLACE = 2**14
# Their sizes tell much, and requests may be slow.
_MANY_FILES = 1000
_SAMPLES_OF_MANY = 4


def files_digest(files: Sequence[StoredFile]) -> str:
    """Changes whenever one of the files does, even if it keeps its size and its time."""
    facts = [
        (
            os.path.abspath(f.path) if is_local(f.path) else f.path,
            f.size,
            f.modified_ns,
            f.inode[1],
            *f.qualifiers,
        )
        for f in files
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def files_fingerprint(files: Sequence[StoredFile]) -> str:
    """The digest of every file's size and chosen rows, and of bytes from some of the files."""

    def extent(file: StoredFile) -> list[Any]:
        return [file.size, *(each or 0 for each in file.qualifiers)]

    # Sorted, because the same files are the same data in whatever order they are listed.
    files = sorted(files, key=lambda file: (extent(file), file.path))
    most = MOST_FILES if len(files) <= _MANY_FILES else _SAMPLES_OF_MANY
    samples = for_each(_of_file, [files[at] for at in spread(len(files), most)])
    return of_values([extent(file) for file in files], sorted(samples))


def files_content(files: Sequence[StoredFile]) -> Content:
    def digests() -> Iterator[str | None]:
        for file in files:
            digest = hashlib.sha256(repr(file.qualifiers).encode())
            for data in read_through(file, BYTES_DIGESTED_TOGETHER):
                digest.update(data)
                yield None
            yield digest.hexdigest()

    return Content(
        digests=digests,
        size=sum(file.size for file in files),
        stamp=files_digest(files),
        place=of_values(sorted(file.path for file in files)),
        modified_ns=max(file.modified_ns for file in files),
    )


def _of_file(file: StoredFile) -> str:
    size = min(file.size, _BYTES_AT_A_PLACE)
    starts = spread(file.size - size + 1, _PLACES_IN_A_FILE)
    return of_values([read_bytes(file, start, size) for start in starts])
