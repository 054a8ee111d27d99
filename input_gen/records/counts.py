"""Counts the records in files once, and remembers the counts in the user's cache folder."""

import contextlib
import hashlib
import os
from collections.abc import Sequence

import platformdirs
import tensorflow as tf
from tqdm.auto import tqdm

from input_gen.records.blocks import ID, row_count, split_id
from input_gen.records.files import RecordFile
from input_gen.records.fingerprints import of_values
from input_gen.records.graphs import iterate
from input_gen.records.limits import cores
from input_gen.records.reader import BlockReader
from input_gen.specs.errors import DataError
from input_gen.specs.storage import is_local, read_document, write_document

_VERSION = 2
_BYTES_WORTH_SAVING = 2**22
_BLOCK_BYTES = 2**20
_remembered: dict[tuple[RecordFile, bool], int] = {}


def count_records(
    files: Sequence[RecordFile], record_bytes: int, *, mark_damage: bool = False
) -> list[int]:
    """Each file's record count. Damage is an error, or with `mark_damage` one more record."""
    uncounted = [file for file in files if file.count is None]
    unknown = [file for file in uncounted if (file, mark_damage) not in _remembered]
    if unknown:
        counts = _load_or_count(unknown, record_bytes, mark_damage)
        _remembered.update(zip([(file, mark_damage) for file in unknown], counts, strict=True))
    return [_remembered[file, mark_damage] if file.count is None else file.count for file in files]


def files_digest(files: Sequence[RecordFile]) -> str:
    """Changes whenever one of the files does."""
    facts = [
        (os.path.abspath(f.path) if is_local(f.path) else f.path, f.size, f.modified_ns)
        + (() if f.is_whole else (f.skip, f.count))
        for f in files
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _load_or_count(files: list[RecordFile], record_bytes: int, mark_damage: bool) -> list[int]:
    if sum(file.size for file in files) < _BYTES_WORTH_SAVING:
        return _count(files, record_bytes, mark_damage)
    name = f"{files_digest(files)}{'-marked' if mark_damage else ''}.json"
    path = os.path.join(platformdirs.user_cache_dir("input-gen"), "counts", name)
    # The folder is only a shortcut: if it cannot be read or written, counting again is right too.
    with contextlib.suppress(OSError, DataError, KeyError, tf.errors.OpError):
        saved = read_document(path, "counts", _VERSION)
        # Version 1 has no digest.
        if saved["version"] == 1 or saved["digest"] == of_values(saved["counts"]):
            return list(saved["counts"])
    counts = _count(files, record_bytes, mark_damage)
    with contextlib.suppress(OSError, tf.errors.OpError):
        write_document(path, "counts", _VERSION, {"counts": counts, "digest": of_values(counts)})
    return counts


def _count(files: list[RecordFile], record_bytes: int, mark_damage: bool) -> list[int]:
    def tallies() -> tf.data.Dataset:
        reader = BlockReader(files, record_bytes, mark_damage=mark_damage)
        block_size = max(_BLOCK_BYTES // record_bytes, 1)
        blocks = tf.data.Dataset.range(len(files)).interleave(
            lambda file: reader.read(file, block_size),
            cycle_length=cores(),
            num_parallel_calls=cores(),
            deterministic=False,
        )
        options = tf.data.Options()
        options.autotune.enabled = False  # It would time every single record.
        sizes = blocks.map(lambda b: (split_id(b[ID][0])[0], row_count(b)))
        return sizes.batch(64).with_options(options)

    counts = [0] * len(files)
    with tqdm(desc="Counting", unit=" records", unit_scale=True, delay=2, disable=None) as bar:
        for positions, sizes in iterate(tallies):
            for position, size in zip(positions.tolist(), sizes.tolist(), strict=True):
                counts[position] += size
            bar.update(int(sizes.sum()))
    return counts
