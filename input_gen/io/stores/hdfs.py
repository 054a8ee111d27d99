"""HDFS, through Arrow."""

import shutil
from collections.abc import Iterator
from typing import Any

from pyarrow import fs

from input_gen.io.stores.store import Replaced, Status, Store


class Hdfs(Store):
    """It has no conditional read, so a file's size and time are checked after each."""

    def __init__(self, filesystem: fs.FileSystem) -> None:
        self._files = filesystem

    def object_status(self, key: str) -> Status | None:
        info = self._files.get_file_info(f"/{key}")
        if info.is_file:
            return _status_of(info)
        return None

    def has_folder(self, key: str) -> bool:
        return bool(self._files.get_file_info(f"/{key}").type == fs.FileType.Directory)

    def entries(self, key: str, *, recursive: bool) -> Iterator[tuple[str, Status]]:
        found = self._files.get_file_info(fs.FileSelector(f"/{key}", True, recursive))
        return ((info.path.strip("/"), _status_of(info)) for info in found)

    def read(self, key: str, span: tuple[int, int] | None = None, tag: str = "") -> bytes:
        with self._files.open_input_file(f"/{key}") as file:
            start, stop = span or (0, file.size())
            data = file.read_at(stop - start, start) if start <= file.size() else b""
        if tag and tag != (self.object_status(key) or Status(True)).tag:
            raise Replaced
        return bytes(data)

    def upload(self, local: str, key: str) -> None:
        self._files.create_dir(f"/{key.rpartition('/')[0]}")
        with open(local, "rb") as source, self._files.open_output_stream(f"/{key}", None) as target:
            shutil.copyfileobj(source, target)

    def move(self, key: str, target: str) -> None:
        self._files.move(f"/{key}", f"/{target}")

    def delete(self, key: str, *, is_folder: bool) -> None:
        (self._files.delete_dir if is_folder else self._files.delete_file)(f"/{key}")


def _status_of(info: Any) -> Status:
    if not info.is_file:
        return Status(True)
    return Status(False, info.size, info.mtime_ns // 10**9 * 10**9, f"{info.size}-{info.mtime_ns}")
