"""Reads one version of an object, in blocks that are fetched side by side and ahead of time."""

import itertools
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from input_gen.io.stores import lookups
from input_gen.io.stores.connections import REQUESTS_AT_ONCE, request, require_own_connections
from input_gen.io.stores.store import Replaced, StoreError

BLOCK_BYTES = 2**21
SMALL_BYTES = 2**20
"""An object up to this size is fetched whole, whatever part of it is wanted."""

_MOST_KEPT_BYTES = 2**26
_BLOCKS_AHEAD_IN_ALL = 32
_MOST_BLOCKS_AHEAD = 16


class Version(NamedTuple):
    """An object as it was listed."""

    path: str
    size: int
    tag: str


class StoredObject:
    """Whatever it gives is of the version that was listed. Else it raises `StoreError`."""

    def __init__(self, version: Version) -> None:
        self.version = version
        self._blocks: dict[int, Future[bytes]] = {}

    def read(self, start: int, stop: int) -> bytes:
        if self.version.size <= SMALL_BYTES:
            return self._taken(0)[start:stop]
        return b"".join(each.result() for each in self.fetch(start, stop))

    def fetch(self, start: int, stop: int) -> list[Future[bytes]]:
        """Begins to read a range, in pieces."""
        require_own_connections(self.version.path)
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

    def _block(self, index: int) -> Future[bytes]:
        block = self._blocks.get(index)
        if block is None:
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
        data = _kept.get(key := (self.version, start, stop))
        if data:
            return data
        path, size, tag = self.version
        with request(path) as (store, name):
            try:
                data = store.read(name, (start, stop), tag)
            except OSError:
                # A store may refuse the range of a shorter object before it looks at the tag.
                now = store.object_status(name)
                if now and (now.size, now.tag) != (size, tag):
                    raise Replaced from None
                raise
        if len(data) != stop - start:
            raise StoreError(f"The store has sent only a part of {path}. Start again.")
        if keeps:
            _kept.add(key, data)
        return data


class _Kept:
    """The latest ranges that opening has read, which the first epoch would else fetch again."""

    def __init__(self) -> None:
        self._blocks: dict[object, bytes] = {}
        self._bytes = 0
        self._lock = threading.Lock()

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
_open: weakref.WeakValueDictionary[Version, StoredObject] = weakref.WeakValueDictionary()
_streams: weakref.WeakSet[object] = weakref.WeakSet()


def open_object(version: Version) -> StoredObject:
    """Readers share an object, and what it has fetched, for as long as any of them holds it."""
    found = _open.setdefault(version, StoredObject(version))
    seen = lookups.current()
    if seen:
        seen.objects.append(found)
    return found
