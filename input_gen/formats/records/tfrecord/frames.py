"""Finds the frames in a buffer, and checks them all with one checksum.

A frame is a record's length, the checksum of that, the record, and the checksum of the record.
"""

import itertools

import numpy as np
from fastcrc import crc32

from input_gen.engine.columns.strings import Strings
from input_gen.formats.records.tfrecord.files import FRAME_BYTES, HEADER_BYTES
from input_gen.formats.records.tfrecord.kernels import walk_frames


def intact_bounds(data: np.ndarray) -> np.ndarray:
    """The bounds of the whole, sound frames that the bytes begin with. It overwrites checksums."""
    bounds = np.empty(len(data) // FRAME_BYTES + 1, np.int64)  # Memory is taken only once used.
    bounds[0] = 0
    bounds = bounds[: walk_frames(data, bounds) + 1]
    if crc32.iscsi(data[: bounds[-1]].data) == 0:
        return bounds
    frames = enumerate(itertools.pairwise(bounds))
    first_bad = next(at for at, (start, stop) in frames if crc32.iscsi(data[start:stop].data))
    return bounds[: first_bad + 1]


def records_between(data: np.ndarray, bounds: np.ndarray) -> Strings:
    return Strings(data, bounds[:-1] + HEADER_BYTES, bounds[1:] - bounds[:-1] - FRAME_BYTES)
