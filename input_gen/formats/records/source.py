"""TFRecord files as a source. Each file is a unit."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from input_gen.engine.columns.strings import as_strings
from input_gen.engine.rows import Rows, first_id, rows_of_records, split_id
from input_gen.engine.source import Origin, ReadOptions, Size, Task, Units
from input_gen.engine.tasks import Ready
from input_gen.errors import DataError, Mismatch
from input_gen.formats.files.digests import files_digest
from input_gen.formats.files.source import FileSource, Ranges, RowOffsets, name_of
from input_gen.formats.records.decoder import ExampleDecoder
from input_gen.formats.records.example.parsing import AS_USUAL, Parsing
from input_gen.formats.records.example.samples import likely_mistakes
from input_gen.formats.records.tfrecord.counts import count_records
from input_gen.formats.records.tfrecord.files import DAMAGE_MARK, RecordFile, framed
from input_gen.formats.records.tfrecord.frames import intact_bounds, records_between
from input_gen.formats.records.tfrecord.record_set import RecordSet
from input_gen.formats.records.tfrecord.sample import holds_more_than, record_bytes, sample_of
from input_gen.formats.records.tfrecord.streams import damage_at, frame_bounds, read_pieces
from input_gen.io.filesystems import is_local
from input_gen.io.stores.connections import is_known_to_tensorflow
from input_gen.lazy import has_tensorflow
from input_gen.order import offsets
from input_gen.order.lanes import LANES
from input_gen.specs.schema import Schema, Specs, with_storage_of

_RECORDS_CHECKED = 3
_LEAST_PIECE_BYTES = 2**18
_WORTH_HOPPING_BYTES = 2**15  # The index passes over records this large, and reads their headers.
_log = logging.getLogger("input_gen")


class RecordSource(FileSource):
    """Reads a record set by a schema. Where the specs are silent, the set says how it is stored.

    Args:
        mark_damage: Whether the unreadable rest of a file is one bad record, and not an error.

    Attributes:
        some_records: The first of some files.
    """

    decoder: ExampleDecoder
    files: Sequence[RecordFile]
    tail = framed(DAMAGE_MARK)

    def __init__(
        self,
        records: RecordSet,
        schema: Schema,
        mode: str,
        *,
        mark_damage: bool = False,
        parsing_of: Callable[[Specs], Parsing] = lambda _: AS_USUAL,
    ) -> None:
        stored = records.specs_by_name()
        files = records.files
        schema = schema.map(lambda _, spec: with_storage_of(spec, stored.get(str(spec.name))))
        self.records = records
        self.files = files
        self._mark_damage = mark_damage
        self._sample = sample_of(files)
        total = sum(file.size for file in files)
        size = self.stored_row_bytes = record_bytes(files, self._sample)
        self.is_seekable = all(is_local(file.path) and not file.compression for file in files)
        counts = [file.count for file in files]
        examples = max(total // size, 1) if None in counts else sum(filter(None, counts))
        self.size = Size(size, examples, total)
        self.access = self._access_to_the_files()
        self.origin = Origin(files_digest(files), needs_python=_why_only_python(files))
        self.class_names = records.class_names
        parsing = parsing_of(schema.specs)
        self.decoder = ExampleDecoder(schema, mode, functools.partial(_place_of, files), parsing)
        self.some_records = [record for each in self._sample for record in each.records]
        usual = {key: spec for key, spec in schema.specs.items() if key not in parsing.foreign}
        for mistake in likely_mistakes(self.some_records, usual):
            _log.warning("%s", mistake)

    def list_units(self) -> Units:
        return Units.of([file.size for file in self.files])

    def count(self, options: ReadOptions) -> np.ndarray:
        return np.array(count_records(self.files, mark_damage=self._mark_damage), np.int64)

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        size = max(options.block_rows * self.size.example_bytes, _LEAST_PIECE_BYTES)
        for unit in units.tolist():
            for records, ids in self._wanted(unit, read_pieces(self.files[unit], size)):
                if records is None:
                    records = as_strings([DAMAGE_MARK])
                yield Ready(rows_of_records(ids, records))

    def row_offsets(self, number: int) -> Iterator[RowOffsets]:
        hops = self.size.example_bytes >= _WORTH_HOPPING_BYTES and not self._mark_damage
        bounds = frame_bounds(self.files[number], hops=hops)
        end = 0
        for frames, ids in self._wanted(number, (np.c_[x[:-1], x[1:]] for x in bounds)):
            if frames is None:
                yield RowOffsets(np.array([end]), ids, end + len(self.tail), has_tail=True)
            else:
                yield RowOffsets(frames[:, 0], ids, end := int(frames[-1, 1]))

    def rows_in(self, data: np.ndarray, ranges: Ranges) -> Rows:
        ids = offsets.ranges(ranges.first_ids, ranges.counts)
        bounds = intact_bounds(data)
        if len(bounds) != len(ids) + 1:
            number, index = split_id(int(ids[min(len(bounds), len(ids)) - 1]))
            raise DataError(str(damage_at(self.files[number], self.files[number].skip + index)))
        return rows_of_records(ids, records_between(data, bounds))

    def index_key(self) -> str:
        if self._mark_damage:
            return f"{self.origin.content_key}-marked"
        return str(self.origin.content_key)

    def first_faults(self) -> Iterator[Mismatch]:
        for each in self._sample:
            records = as_strings(each.records[each.file.skip : _RECORDS_CHECKED])
            ids = first_id(self.files.index(each.file)) + np.arange(len(records))
            for _, fault in self.faults(rows_of_records(ids, records)):
                yield fault
            if each.damage and each.file.skip <= len(each.records) < _RECORDS_CHECKED:
                yield each.damage

    def _names(self) -> list[tuple[Any, ...]]:
        return [(name_of(file), file.size, file.skip, file.count) for file in self.files]

    def _wanted(self, number: int, pieces: Iterator[Any]) -> Iterator[tuple[Any, np.ndarray]]:
        """Those of a file's records that are in its range, with their ids. `None` is damage."""
        file = self.files[number]
        count = 0
        before = first_id(number) - file.skip
        try:
            for piece in pieces:
                low = max(file.skip - count, 0)
                high = min(file.stop - count, len(piece))
                if low < high:
                    yield piece[low:high], before + count + np.arange(low, high, dtype=np.int64)
                count = count + len(piece)
                if count >= file.stop:
                    return
            if not file.is_whole or file.count not in (None, count):
                raise damage_at(file, count)
        except Mismatch as fault:
            if not self._mark_damage:
                raise DataError(str(fault)) from None
            yield None, np.array([before + max(count, file.skip)], np.int64)

    def _warn_of_poor_mixing(self, window: int) -> None:
        largest = max(self.files, key=lambda file: file.size)
        are_few = len(self.files) < LANES and any(file.compression for file in self.files)
        if are_few and holds_more_than(largest, window * largest.size // self.size.stored_bytes):
            _log.warning(
                "Compressed files cannot be read from the middle, and these are only %d. Each is "
                "shuffled only within %s examples, and hosts that share one must all inflate it. "
                "`input-gen convert --records=PATTERN --output=FOLDER` writes plain files.",
                len(self.files),
                f"{window:,}",
            )


def _why_only_python(files: Sequence[RecordFile]) -> str | None:
    schemes = {"".join(file.path.partition("://")[:2]) for file in files if not is_local(file.path)}
    unknown = sorted(x for x in schemes if not (has_tensorflow() and is_known_to_tensorflow(x)))
    if unknown:
        return f"TensorFlow itself cannot read {unknown[0]}"
    return None


def _place_of(files: Sequence[RecordFile], row_id: int) -> str:
    number, index = split_id(row_id)
    return f"{files[number].path}, record {files[number].skip + index}"
