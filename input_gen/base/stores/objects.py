"""Reads one version of an object, in blocks that are fetched side by side and ahead of time."""

import datetime
import itertools
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from input_gen.base.stores import folders, lookups
from input_gen.base.stores.connections import REQUESTS_AT_ONCE, StoreError, request

BLOCK_BYTES = 2**21
SMALL_BYTES = 2**20
"""An object up to this size is fetched whole, whatever part of it is wanted."""

_MOST_KEPT_BYTES = 2**26
_BLOCKS_AHEAD_IN_ALL, _MOST_BLOCKS_AHEAD = 32, 16


class Version(NamedTuple):
    """An object as it was listed."""

    path: str
    size: int
    modified_ns: int


class StoredObject:
    """Whatever it gives is of the version that was listed. Else it raises `StoreError`."""

    def __init__(self, version: Version) -> None:
        self.version, self._lock = version, threading.Lock()
        self._handle: Any = None
        self._blocks: dict[int, Future[bytes]] = {}

    def read(self, start: int, stop: int) -> bytes:
        if self.version.size <= SMALL_BYTES:
            return self._taken(0)[start:stop]
        return b"".join(each.result() for each in self.fetch(start, stop))

    def fetch(self, start: int, stop: int) -> list[Future[bytes]]:
        """Begins to read a range, in pieces."""
        edges = [*range(start, stop := min(stop, self.version.size), BLOCK_BYTES), stop]
        keeps = bool(lookups.current())
        return [_pool.submit(self._get, *each, keeps) for each in itertools.pairwise(edges)]

    def blocks(self) -> Iterator[bytes]:
        """All its bytes. The fewer objects are read at once, the further each is read ahead."""
        _streams.add(stream := threading.Event())  # Any object will do that ends with this reader.
        for index in range(count := -(-self.version.size // BLOCK_BYTES)):
            if not lookups.current():
                ahead = min(2 << index, _BLOCKS_AHEAD_IN_ALL // len(_streams), _MOST_BLOCKS_AHEAD)
                for coming in range(index, min(index + 1 + max(ahead, 1), count)):
                    self._block(coming)
            yield self._taken(index)
        _streams.discard(stream)

    def verify(self) -> Any:
        """Opens the object as it is now."""
        path, size, modified_ns = self.version
        with request(path) as (filesystem, key):
            handle = filesystem.open_input_file(key)
            facts, found = handle.metadata(), handle.size()
        if facts.get("Content-Encoding") == b"gzip" and path.startswith("gs://"):
            raise StoreError(
                f"{path} is stored with Content-Encoding: gzip, so the store would send other "
                "bytes than it lists. Upload it without `-Z`, as it is or as a .gz file."
            )
        if stamp := facts.get("Last-Modified"):
            time = datetime.datetime.strptime(stamp.decode(), "%Y-%m-%dT%H:%M:%S%z")
            now: folders.Status | None = folders.Status(False, found, int(time.timestamp()) * 10**9)
        else:
            now = folders.status(path)
        # Only the tag shows a new version of the same size that has come within the same second.
        tag = facts.get("ETag") or facts.get("generation")
        if now != (False, size, modified_ns) or _tags.setdefault(path, tag) != tag:
            raise StoreError(
                f"{path} has been replaced while in use. Start again once it is whole."
            )
        return handle

    def _block(self, index: int) -> Future[bytes]:
        if (block := self._blocks.get(index)) is None:
            (block,) = self.fetch(index * BLOCK_BYTES, (index + 1) * BLOCK_BYTES)
            self._blocks[index] = block
        return block

    def _taken(self, index: int) -> bytes:
        try:
            data = self._block(index).result()
        except StoreError:
            self._blocks.pop(index, None)  # The next reader asks anew.
            raise
        self._blocks.pop(index - 1, None)  # The first block stays for a reader that begins anew.
        return data

    def _get(self, start: int, stop: int, keeps: bool) -> bytes:
        with self._lock:
            is_first = self._handle is None
            self._handle = self._handle or self.verify()
        if data := _kept.get(key := (self.version, _tags.get(self.version.path), start, stop)):
            return data
        try:
            with request(self.version.path):
                data = self._handle.read_at(stop - start, start)
        except StoreError:
            self.verify()  # A shorter object refuses the range.
            raise
        # A request cannot name the version that it wants. One that follows a check at once is safe.
        if not is_first or len(data) < stop - start:
            self.verify()
        if len(data) < stop - start:
            raise StoreError(f"The store has sent only a part of {self.version.path}. Start again.")
        if keeps:
            _kept.add(key, data)
        return data


class _Kept:
    """The latest ranges that opening has read, which the first epoch would else fetch again."""

    def __init__(self) -> None:
        self._blocks: dict[object, bytes] = {}
        self._bytes, self._lock = 0, threading.Lock()

    def get(self, key: object) -> bytes:
        return self._blocks.get(key, b"")

    def add(self, key: object, data: bytes) -> None:
        with self._lock:
            self._bytes += len(data) - len(self._blocks.pop(key, b""))
            self._blocks[key] = data
            while self._bytes > _MOST_KEPT_BYTES:
                self._bytes -= len(self._blocks.pop(next(iter(self._blocks))))


_pool = ThreadPoolExecutor(REQUESTS_AT_ONCE, "input-gen-store")
_kept = _Kept()
_tags: dict[str, bytes | None] = {}
_open: weakref.WeakValueDictionary[Version, StoredObject] = weakref.WeakValueDictionary()
_streams: weakref.WeakSet[object] = weakref.WeakSet()


def listed(version: Version) -> None:
    """Notes that whatever is there now is what is meant."""
    _tags.pop(version.path, None)
    _open.pop(version, None)


def open_object(version: Version) -> StoredObject:
    """Readers share an object, and what it has fetched, for as long as any of them holds it."""
    found = _open.setdefault(version, StoredObject(version))
    if seen := lookups.current():
        seen.objects.append(found)
    return found
