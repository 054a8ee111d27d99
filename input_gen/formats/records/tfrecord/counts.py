"""Counts the records in files once, and remembers the counts in the user's cache folder."""

from collections.abc import Sequence

import numpy as np

from input_gen.errors import DataError, Mismatch
from input_gen.formats.files.digests import files_digest
from input_gen.formats.files.stored_files import for_each_file
from input_gen.formats.records.tfrecord.files import RecordFile
from input_gen.formats.records.tfrecord.streams import read_pieces
from input_gen.io import user_cache

_remembered: dict[tuple[RecordFile, bool], int] = {}


def count_records(files: Sequence[RecordFile], *, mark_damage: bool = False) -> list[int]:
    """Each file's record count. Damage is an error, or with `mark_damage` one more record."""
    unknown = [x for x in files if x.count is None and (x, mark_damage) not in _remembered]
    if unknown:
        counts = _load_or_count(unknown, mark_damage)
        _remembered.update(zip([(file, mark_damage) for file in unknown], counts, strict=True))
    return [_remembered[file, mark_damage] if file.count is None else file.count for file in files]


def _load_or_count(files: list[RecordFile], mark_damage: bool) -> list[int]:
    found = user_cache.remembered(
        "counts",
        files_digest(files) + ("-marked" if mark_damage else ""),
        sum(file.size for file in files),
        lambda: {"counts": np.array(_count(files, mark_damage), np.int64)},
    )
    return list(found["counts"].tolist())


def _count(files: list[RecordFile], mark_damage: bool) -> list[int]:
    def count(file: RecordFile) -> int:
        found = 0
        try:
            for piece in read_pieces(file):
                found += len(piece)
        except Mismatch as fault:
            if not mark_damage:
                raise DataError(str(fault)) from None
            return found + 1
        return found

    return for_each_file(count, files, "Counting")
