"""A look at the first records of a few files, for their size and their first faults."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Sequence

from input_gen.errors import DataError, Mismatch
from input_gen.formats.files.stored_files import for_each
from input_gen.formats.records.tfrecord.files import DAMAGE_MARK, FRAME_BYTES, RecordFile
from input_gen.formats.records.tfrecord.streams import read_pieces, read_records
from input_gen.order.sizes import PROBE_BYTES, revised_size

_FILES = 4
_RECORDS = 16
_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Beginning:
    """A file's first records, and the damage that ends them, if any does."""

    file: RecordFile
    records: list[bytes]
    damage: Mismatch | None = None


def sample_of(files: Sequence[RecordFile]) -> list[Beginning]:
    """The beginnings of a few files that are spread over the set."""
    step = -(-len(files) // _FILES)
    for start in range(step):  # Later rounds are needed only if those files hold no records.
        found = for_each(_beginning, files[start::step])
        sample = [each for each in found if each.records or each.damage]
        if sample:
            return sample
    raise DataError(f"There are no records in {files[0].path}, nor in any file beside it.")


def record_bytes(files: Sequence[RecordFile], sample: Sequence[Beginning]) -> int:
    """The typical size of a frame. It decides the order, so no count or index may go into it."""
    sizes = [len(record) for each in sample for record in each.records] or [len(DAMAGE_MARK)]
    size = sum(sizes) // len(sizes) + FRAME_BYTES
    # Neither the first records nor the sizes of compressed files show what a buffer will hold.
    if any(x.compression for x in files) or sum(x.size for x in files) > PROBE_BYTES:
        for file in dict.fromkeys((files[0], max(files, key=lambda file: file.size))):
            size = revised_size(size, _late_sizes(file))
    return size


@functools.lru_cache(maxsize=256)
def holds_more_than(file: RecordFile, count: int) -> bool:
    """It reads no further than that."""
    with contextlib.suppress(Mismatch):
        totals = itertools.accumulate(len(piece.starts) for piece in read_pieces(file))
        return any(total > count for total in totals)
    return False


def _beginning(file: RecordFile) -> Beginning:
    records: list[bytes] = []
    try:
        for record in read_records(file):
            records.append(record)
            if len(records) == _RECORDS or sum(map(len, records)) > _BYTES:
                break
    except Mismatch as fault:
        return Beginning(file, records, fault)
    return Beginning(file, records)


@functools.lru_cache(maxsize=256)
def _late_sizes(file: RecordFile) -> list[int]:
    """The sizes of the records that a read of the file's first megabytes ends with."""
    sizes: list[int] = []
    left = PROBE_BYTES
    with contextlib.suppress(Mismatch):
        for piece in read_pieces(file):
            sizes = [*sizes, *piece.lengths[-_RECORDS:].tolist()]
            left = left - int((piece.lengths + FRAME_BYTES).sum())
            if left <= 0:
                break
    return sizes[-_RECORDS:]
