"""The manifest that lies beside written records: their specs, counts and class names."""

import dataclasses
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from input_gen.errors import DataError
from input_gen.formats.files.stored_files import read_bytes
from input_gen.formats.records.tfrecord.files import RecordFile
from input_gen.io.storage import read_document, write_document
from input_gen.specs.files import from_json, to_json
from input_gen.specs.structure import SpecStructure

SUFFIX = ".manifest.json"

_VERSION = 1
_SHARD = re.compile(r"(?P<prefix>.+)-\d{5,}-of-\d{5,}")
_TAIL_BYTES = 8


@dataclasses.dataclass(frozen=True)
class Entry:
    """One file. `tail` is its last bytes in hex, which end in a checksum of what it holds."""

    records: int
    size: int
    tail: str


@dataclasses.dataclass(frozen=True)
class Manifest:
    specs: SpecStructure
    files: Mapping[str, Entry]
    class_names: Mapping[str, Sequence[str]]


def shard_name(prefix: str, index: int, count: int) -> str:
    return f"{prefix}-{index:05d}-of-{count:05d}"


def prefix_of(path: str) -> str | None:
    match = _SHARD.fullmatch(path)
    if match:
        return match["prefix"]
    return None


def entry_for(file: RecordFile, records: int) -> Entry:
    tail = read_bytes(file, max(file.size - _TAIL_BYTES, 0), _TAIL_BYTES)
    return Entry(records, file.size, tail.hex())


def write_manifest(path: str, manifest: Manifest) -> None:
    content: dict[str, Any] = {
        "specs": to_json(manifest.specs),
        "class_names": {key: list(names) for key, names in manifest.class_names.items()},
        "files": {name: dataclasses.asdict(entry) for name, entry in manifest.files.items()},
    }
    write_document(path, "manifest", _VERSION, content)


def read_manifest(path: str) -> Manifest:
    document = read_document(path, "manifest", _VERSION)
    try:
        files = {name: Entry(**entry) for name, entry in document["files"].items()}
        return Manifest(from_json(document["specs"], path), files, dict(document["class_names"]))
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"The manifest {path} is damaged ({error!r}). Write the records again, or delete it "
            "and give the specs yourself."
        ) from None


def disagreement(manifest: Manifest, file: RecordFile, *, opens: bool) -> str | None:
    """How a file differs from what the manifest says of it. Unless it `opens`, only in size."""
    listed = manifest.files.get(posixpath.basename(file.path))
    if listed is None:
        return f"{file.path} is not in it"
    if listed.size != file.size:
        return f"{file.path} has {file.size:,} bytes, not {listed.size:,}"
    is_same = not opens or listed == entry_for(file, listed.records)
    if is_same:
        return None
    return f"{file.path} has changed"
