"""Small files on any filesystem, written whole or not at all."""

import contextlib
import json
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from typing import IO, Any

from input_gen.errors import DataError
from input_gen.io import drafts, filesystems
from input_gen.io.filesystems import is_local
from input_gen.io.locks import locked
from input_gen.io.stores.connections import refuse_credentials

PathLike = str | os.PathLike[str]

_MOST_BYTES = 64 * 2**20
_LOCK = ".lock"


def as_path(path: PathLike, folder: str = "") -> str:
    """The path as a string, counted from `folder` if it is relative."""
    refuse_credentials(text := os.path.expanduser(os.fspath(path)))
    text = re.sub(r"^file://(localhost)?(?=/)", "", text)  # One path has one order.
    text = re.sub(r"^s3[an]://", "s3://", text)  # Hadoop's spellings.
    if is_local(text):
        return os.path.join(folder, text)
    return text


def temporary_name(path: str) -> str:
    """A hidden, unique name in the same folder, so that a rename completes the write."""
    folder, name = posixpath.split(path.rstrip("/"))
    return posixpath.join(folder, f".{name}.{uuid.uuid4().hex}.tmp")


def remove_leftovers(folder: str, target: str | None = None) -> None:
    """Removes what killed writers have left in a local folder, of one file or of any.

    A writer locks its temporary, so one that can be locked has none any more.
    """
    name = ".+" if target is None else re.escape(target)
    pattern = re.compile(rf"(\.{name}\.[0-9a-f]{{32}}\.tmp)(\.lock)?")
    with contextlib.suppress(OSError):  # Tidying is no reason to fail.
        for found in {x[1] for x in map(pattern.fullmatch, os.listdir(folder or ".")) if x}:
            path = os.path.join(folder, found)
            with contextlib.suppress(TimeoutError), locked(path + _LOCK, timeout=0) as is_held:
                if is_held:
                    filesystems.remove(path)
                    filesystems.remove(path + _LOCK)


@contextlib.contextmanager
def _temporary(path: str) -> Iterator[str]:
    """A `temporary_name`, of which nothing is left at the end."""
    temporary = temporary_name(path)
    with contextlib.ExitStack() as stack:
        if is_local(path):
            remove_leftovers(*posixpath.split(path.rstrip("/")))
            stack.callback(filesystems.remove, temporary + _LOCK)
            stack.enter_context(locked(temporary + _LOCK))
        stack.callback(filesystems.remove, temporary)
        yield temporary


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only if the block ends without an error.

    A link stays a link, and a pipe or a device is written to.
    """
    path = as_path(path)
    if is_local(path) and os.path.exists(path):
        is_stream = path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
        if is_stream or not (os.path.isfile(path) or os.path.isdir(path)):
            with open(path, "ab") as file:
                yield file
            return
    if os.path.islink(path):
        path = os.path.realpath(path)
    filesystems.make_folder(posixpath.dirname(path) or ".")
    with _temporary(path) as temporary:
        with filesystems.writable(temporary) as name, filesystems.opened(name, "wb") as file:
            yield file
        filesystems.rename(temporary, path)


def link_or_copy(path: str, target: str) -> None:
    """Whole or not at all. It is for files that are only ever replaced, and never written into."""
    filesystems.make_folder(posixpath.dirname(target))
    with _temporary(target) as temporary:
        filesystems.link_or_copy(path, temporary)
        filesystems.rename(temporary, target)


@contextlib.contextmanager
def staging_folder(path: str) -> Iterator[str]:
    """A hidden folder beside `path`, removed at the end unless it has been renamed."""
    filesystems.make_folder(posixpath.dirname(path.rstrip("/")) or ".")
    with _temporary(path) as folder:
        filesystems.make_folder(folder)
        yield folder


def read_small_file(path: str) -> bytes:
    if not filesystems.exists(path) or filesystems.is_folder(path):
        raise FileNotFoundError(f"There is no file {path!r}.")
    if filesystems.size_of(path) > _MOST_BYTES:
        raise DataError(f"{path} is larger than {_MOST_BYTES >> 20} MiB, the limit for metadata.")
    return filesystems.read_whole(path)


def read_text(path: str) -> str:
    draft = drafts.draft_of(path)
    if draft is not None:
        return draft
    try:
        return read_small_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def write_text(path: PathLike, text: str) -> None:
    if not drafts.keep(as_path(path), text):
        with replacing(path) as file:
            file.write(text.encode())


def write_document(path: PathLike, kind: str, version: int, content: dict[str, Any]) -> None:
    """Writes a JSON file, whole or not at all, that says which kind and version it is."""
    document = {"format": f"input-gen {kind}", "version": version, **content}
    write_text(path, json.dumps(document, indent=1) + "\n")


def read_document(path: str, kind: str, version: int) -> dict[str, Any]:
    """Returns what `write_document` wrote. Another kind or a later version is a `DataError`."""
    try:
        document = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != f"input-gen {kind}":
        raise DataError(f'{path} lacks the field "format": "input-gen {kind}".')
    if document.get("version") not in range(1, version + 1):
        raise DataError(
            f"{path} has version {document.get('version')!r}, but this input-gen reads {kind} "
            f"files up to version {version}. Upgrade input-gen."
        )
    return document
