"""Reads many byte ranges of local files into one buffer."""

import itertools
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from input_gen.base.errors import DataError
from input_gen.formats.stored_files import require_unchanged
from input_gen.formats.tfrecord.files import RecordFile

_RANGES_IN_A_JOB, _THREADS_IF_SLOW = 16, 16
# Memory is quicker than this, and there threads would only wait for each other's turn in Python.
_SLOW_SECONDS_A_RANGE, _SLOW_SECONDS_A_BYTE, _PATIENCE_SECONDS = 1e-4, 4e-9, 0.02


def read_ranges(
    files: Sequence[RecordFile], ranges: np.ndarray, buffer: np.ndarray | memoryview
) -> None:
    """Fills stretches of the buffer.

    Args:
        ranges: `[ranges, 4]` of a file's number, an offset in it, a size, and a place in the
            buffer. Those of one file lie together.
    """
    view = memoryview(buffer)  # type: ignore[arg-type]

    def read(job: list[list[int]]) -> None:
        file = files[job[0][0]]
        try:
            with open(file.path, "rb", 0) as source:
                for _, offset, size, place in job:
                    rest = view[place : place + size]
                    while rest and (count := os.preadv(source.fileno(), [rest], offset)):
                        rest, offset = rest[count:], offset + count
            require_unchanged(file)
        except OSError as error:
            raise DataError(f"{file.path} cannot be read: {error.strerror or error}.") from None

    by_file = (list(own) for _, own in itertools.groupby(ranges.tolist(), lambda each: each[0]))
    jobs = (
        x[at : at + _RANGES_IN_A_JOB] for x in by_file for at in range(0, len(x), _RANGES_IN_A_JOB)
    )
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for job in jobs:
        read(job)
        deadline += sum(_SLOW_SECONDS_A_RANGE + _SLOW_SECONDS_A_BYTE * x[2] for x in job)
        if time.monotonic() > deadline:
            with ThreadPoolExecutor(_THREADS_IF_SLOW) as pool:
                list(pool.map(read, jobs))
