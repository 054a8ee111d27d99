"""An object as a file, for readers that want one."""

import bisect
import io
from collections.abc import Iterable, Iterator

from input_gen.io.stores import lookups
from input_gen.io.stores.objects import BLOCK_BYTES, SMALL_BYTES, StoredObject

_GAP_WORTH_READING = 2**16
_MOST_BYTES_SAMPLED = 2**25  # Opening an input needs only the first rows.


class InOrder(io.RawIOBase):
    """For reading from the beginning to the end."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._block.read(size)
        while len(data) != size and (block := next(self._blocks, None)):
            self._block = io.BytesIO(block)
            data += self._block.read(max(size - len(data), -1))
        return data


class Seekable(io.RawIOBase):
    """For reading anywhere. Each read is a request, unless it lies within `ranges`.

    Args:
        ranges: Starts and stops, which are fetched side by side, and held.
    """

    def __init__(self, source: StoredObject, ranges: Iterable[tuple[int, int]]) -> None:
        self._source = source
        self._position = 0
        wanted = sorted(ranges) if source.version.size > SMALL_BYTES else []
        if lookups.current() and sum(stop - start for start, stop in wanted) > _MOST_BYTES_SAMPLED:
            wanted = [(start, min(stop, start + SMALL_BYTES)) for start, stop in wanted]
        merged: list[list[int]] = []
        for start, stop in wanted:
            if merged and start - merged[-1][1] <= _GAP_WORTH_READING:
                merged[-1][1] = max(merged[-1][1], stop)
            else:
                merged.append([start, stop])
        self._starts = [at for start, stop in merged for at in range(start, stop, BLOCK_BYTES)]
        self._pieces = [piece for each in merged for piece in self._source.fetch(*each)]

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._source.version.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._source.version.size
        found = []
        stop = end if size < 0 else min(self._position + size, end)
        while self._position < stop and (data := self._held(stop) or self._asked(stop)):
            found.append(data)
            self._position += len(data)
        return b"".join(found)

    def _held(self, stop: int) -> bytes:
        at = bisect.bisect(self._starts, self._position) - 1
        if at < 0:
            return b""
        return self._pieces[at].result()[
            self._position - self._starts[at] : stop - self._starts[at]
        ]

    def _asked(self, stop: int) -> bytes:
        return self._source.read(self._position, stop)
