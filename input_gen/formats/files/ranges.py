"""`RangeReader`: reads byte ranges of local files, and checks that those have not changed."""

import contextlib
import functools
import operator
import os
import time
from collections.abc import Iterator, Sequence

import numpy as np

from input_gen.engine.columns.values import object_array
from input_gen.engine.executor import Executor
from input_gen.errors import DataError
from input_gen.formats.files import kernels
from input_gen.formats.files.stored_files import StoredFile, require_unchanged
from input_gen.order.offsets import offsets_of

_FIRST_RANGES = 16
_RANGES_IN_A_TASK = 16
_THREADS_IF_SLOW = 16
# Memory is quicker than this, and there more threads would gain nothing.
_SLOW_SECONDS_A_RANGE = 1e-4
_SLOW_SECONDS_A_BYTE = 4e-9
_PATIENCE_SECONDS = 0.05
_stamp = operator.attrgetter("st_size", "st_mtime_ns", "st_ino")


class RangeReader:
    def __init__(self, files: Sequence[StoredFile]) -> None:
        self._files = files
        self._paths = object_array(os.fsencode(file.path) for file in files)
        self._stamps = object_array((x.size, x.modified_ns, x.inode[0]) for x in files)
        self._all_paths = np.frombuffer(b"\0".join(self._paths) + b"\0", np.uint8)
        self._path_starts = offsets_of([len(path) + 1 for path in self._paths])

    def read(
        self, numbers: np.ndarray, offsets: np.ndarray, edges: np.ndarray, out: np.ndarray
    ) -> None:
        """Fills `out`. From a slow disk, it reads many ranges side by side.

        Args:
            numbers: For each range, the number of its file. Those of one file lie together.
            offsets: Where it begins in that.
            edges: Where it begins in `out`, and where the last one ends.
        """
        read = functools.partial(self._read, numbers, offsets, edges, out)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        done = 0
        while done < len(numbers):
            stop = min(max(8 * done, _FIRST_RANGES), len(numbers))
            read(done, stop)
            done = stop
            allowed = _SLOW_SECONDS_A_RANGE * done + _SLOW_SECONDS_A_BYTE * edges[done]
            if time.monotonic() > deadline + allowed:
                firsts = range(done, len(numbers), _RANGES_IN_A_TASK)
                tasks = [functools.partial(read, at, at + _RANGES_IN_A_TASK) for at in firsts]
                Executor(_THREADS_IF_SLOW).run_together("read", tasks, _THREADS_IF_SLOW)
                break
        self._require_unchanged(sorted(set(numbers.tolist())))

    def _read(
        self,
        numbers: np.ndarray,
        offsets: np.ndarray,
        edges: np.ndarray,
        out: np.ndarray,
        start: int,
        stop: int,
    ) -> None:
        stop = min(stop, len(numbers))
        while start < stop:
            files = self._path_starts[numbers[start:stop]]
            start += kernels.read_ranges(
                self._all_paths, files, offsets[start:], edges[start:], out
            )
            if start < stop:  # Python tries that range, so that the error says what is wrong.
                file = self._files[numbers[start]]
                with _readable(file), open(file.path, "rb") as source:
                    source.seek(offsets[start])
                    source.readinto(out[edges[start] : edges[start + 1]].data)
                start += 1

    def _require_unchanged(self, numbers: list[int]) -> None:
        with contextlib.suppress(OSError):
            stamps = map(_stamp, map(os.stat, self._paths[numbers]))
            if list(stamps) == self._stamps[numbers].tolist():
                return
        for number in numbers:
            with _readable(self._files[number]):
                require_unchanged(self._files[number])


@contextlib.contextmanager
def _readable(file: StoredFile) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{file.path} cannot be read: {error.strerror or error}.") from None
