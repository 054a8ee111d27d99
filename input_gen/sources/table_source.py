"""Rows that Python can fetch by number. Only the numbers are shuffled, so all of them are."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.pipeline.order import Order, Parts, ReadSlice
from input_gen.pipeline.source import PartedSource, StoredRows
from input_gen.records import fingerprints
from input_gen.records.blocks import ID, RECORD, Block
from input_gen.records.packing import Packer, encoded_keys, from_python, value_bytes
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.errors import DataError, Mismatch
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import Columns, Schema

Take = Callable[[np.ndarray], Mapping[str, Sequence[Any]]]
"""From row numbers to each column's values, with `None` for one that is absent."""

_ROWS_CHECKED, _ROWS_MEASURED = 3, 16
_SAMPLE_ROWS, _SAMPLE_BYTES = 1024, 2**23


class TableSource(PartedSource):
    def __init__(self, take: Take, size: int, schema: Schema, mode: str) -> None:
        some = take(np.array(fingerprints.spread(size, _ROWS_MEASURED)))
        first = {key: values[0] for key, values in some.items()}
        row_bytes = max(value_bytes(first), value_bytes(some) // min(size, _ROWS_MEASURED))
        parts = Parts([size], row_bytes, size, in_parallel=False, random_access=True)
        super().__init__(schema, mode, parts)
        self._take, self._size = take, size
        encoded = encoded_keys(schema.specs, first)
        self._packer = Packer(schema.specs, encoded)
        self.may_fail_in_graph = self._packer.has_records
        self.can_be_bad = self._packer.has_records or not all(
            _always_fits(some[key], spec) for key, spec in schema.specs.items()
        )
        self.needs_python = "its rows are in this process's memory"

    def part_reader(self, order: Order, block_size: int) -> ReadSlice:
        def block(start: tf.Tensor) -> Block:
            return {ID: tf.range(start, tf.minimum(start + block_size, self._size))}

        return lambda *_: tf.data.Dataset.range(0, self._size, block_size).map(block)

    def part_counts(self, parts: Sequence[int]) -> list[int]:
        return [self._size for _ in parts]

    def decode(self, block: Block, seed: tf.Tensor) -> Columns:
        packed = from_python(self._fetch, block[ID], self._packer.signature)
        return self._packer.unpack(packed, seed if self.is_random else None)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for position, row in enumerate(block[ID]):
            try:
                found = list(self._packer.faults(self._packer.pack(self._take(row[None])), 0))
            except Mismatch as fault:
                found = [fault]
            yield from ((position, fault.at(f"row {row}")) for fault in found)

    def first_faults(self) -> Iterator[Mismatch]:
        rows = np.arange(min(self._size, _ROWS_CHECKED))
        return (fault for _, fault in self.faults({ID: rows}))

    def identity(self) -> object:
        return f"{self._size} rows"

    def fingerprint(self) -> str:
        count = min(_SAMPLE_ROWS, max(_SAMPLE_BYTES // self.parts.example_bytes, 2))
        rows = np.array(fingerprints.spread(self._size, count))
        return fingerprints.of_values(self._size, self._take(rows))

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        def record(row: np.ndarray) -> bytes:
            with contextlib.suppress(Mismatch):
                return bytes(self._packer.pack(self._take(row[None]))[RECORD][0])
            return b""

        rows = block[ID]
        records = [record(row) if self._packer.has_records else b"" for row in rows]
        yield StoredRows(self._packer.parser, records, lambda at: f"row {rows[at]}")

    def _fetch(self, rows: np.ndarray) -> Block:
        try:
            return self._packer.pack(self._take(rows))
        except Mismatch as unplaced:
            raise DataError(str(next(self.faults({ID: rows}), (0, unplaced))[1])) from None


def _always_fits(values: Sequence[Any], spec: FeatureSpec) -> bool:
    """Whether the dtype and the shape alone prove that every row of an array matches its spec."""
    return (
        isinstance(values, np.ndarray)
        and values.dtype != object
        and values.shape[1:] == spec.shape
        and spec.dtype != tf.string
        and np.can_cast(values.dtype, numpy_dtype(spec.dtype))
    )
