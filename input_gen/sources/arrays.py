"""Rows that Python can fetch by number. Only the numbers are shuffled, so all of them are."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.base import fingerprints
from input_gen.base.errors import DataError, Mismatch
from input_gen.columns.blocks import Block
from input_gen.columns.handover import NUMBERS, fetched
from input_gen.columns.kept_pixels import KeptPixels
from input_gen.columns.rows import ID, RECORD, Rows
from input_gen.columns.values import value_bytes
from input_gen.order.by_chunks import Held
from input_gen.order.shares import Slice
from input_gen.runtime.site import Site
from input_gen.sources.decoder import Decoder, StoredRows
from input_gen.sources.packing import Packer, encoded_keys
from input_gen.sources.source import PartedSource, Traits, Visit, sizes_of
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import Columns, Schema

Take = Callable[[np.ndarray], Mapping[str, Sequence[Any]]]
"""From row numbers to each column's values, with `None` for one that is absent."""

_ROWS_CHECKED, _ROWS_MEASURED = 3, 16
_SAMPLE_ROWS, _SAMPLE_BYTES = 1024, 2**23


class ArraySource(PartedSource):
    """Its rows are only numbers. The values are fetched as they are decoded.

    Args:
        place: From a row's number to words for where it is.
        fingerprint: Gives its digest, if that is not one of some rows' values.
    """

    def __init__(
        self,
        take: Take,
        size: int,
        schema: Schema,
        mode: str,
        *,
        packer: Packer | None = None,
        place: Callable[[int], str] = "row {}".format,
        fingerprint: Callable[[], str] | None = None,
    ) -> None:
        rows = readable(take, fingerprints.spread(size, _ROWS_MEASURED), place)
        some, self._fingerprint = take(np.array(rows)), fingerprint
        first = {key: values[0] for key, values in some.items()}
        self._take, self._size = take, size
        self.sizes, self.signature = [size], {ID: NUMBERS}
        self.traits = Traits(
            example_bytes=max(value_bytes(first), value_bytes(some) // len(rows)),
            examples=size,
            needs_python="its rows are in this process's memory",
            is_in_memory=True,
        )
        packer = packer or Packer(schema.specs, encoded_keys(schema.specs, first))
        self.decoder = _Fetcher(schema, mode, take, packer, place)
        self.decoder.can_refuse = packer.has_records or not all(
            _always_fits(some[key], spec) for key, spec in schema.specs.items()
        )

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        numbers = range(piece.offset, self._size, piece.stride)
        for first in range(0, len(numbers), visit.block_rows):
            own = numbers[first : first + visit.block_rows]
            yield {ID: np.arange(own.start, own.stop, own.step, dtype=np.int64)}

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int]:
        return sizes_of(pieces, [self._size] * len(pieces))

    def numbered(self, visit: Visit) -> Held:
        return Held(np.array([self._size]), lambda numbers: {ID: numbers})

    def first_faults(self) -> Iterator[Mismatch]:
        rows = np.arange(min(self._size, _ROWS_CHECKED))
        return (fault for _, fault in self.decoder.faults({ID: rows}))

    def identity(self) -> object:
        return f"{self._size} rows"

    def fingerprint(self) -> str:
        if self._fingerprint:
            return self._fingerprint()
        count = min(_SAMPLE_ROWS, max(_SAMPLE_BYTES // self.traits.example_bytes, 2))
        rows = np.array(fingerprints.spread(self._size, count))
        return fingerprints.of_values(self._size, self._take(rows))

    def arrangement(self) -> object:
        return self._size


class _Fetcher(Decoder):
    def __init__(
        self, schema: Schema, mode: str, take: Take, packer: Packer, place: Callable[[int], str]
    ) -> None:
        super().__init__(schema, mode)
        self._place = place
        self._take, self._packer, self.may_fail = take, packer, packer.has_records

    def decode(self, block: Block, seed: tf.Tensor | None, site: Site) -> Columns:
        packed = fetched(self._fetch, block[ID], self._packer.signature)
        return self._packer.unpack(packed, seed if self.is_random else None, site)

    def keep_pixels(self, kept: KeptPixels) -> None:
        self._packer.parser.kept = kept

    def place(self, block: Block, row: int) -> str:
        return self._place(int(block[ID][row]))

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for row, number in enumerate(block[ID]):
            try:
                found = list(self._packer.faults(self._packer.pack(self._take(number[None])), 0))
            except Mismatch as fault:
                found = [fault]
            yield from ((row, fault.at(self.place(block, row))) for fault in found)

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        def record(number: np.ndarray) -> bytes:
            with contextlib.suppress(Mismatch):
                return bytes(self._packer.pack(self._take(number[None]))[RECORD][0])
            return b""

        records = [record(number) if self._packer.has_records else b"" for number in block[ID]]
        yield StoredRows(self._packer.parser, records, lambda row: self.place(block, row))

    def _fetch(self, numbers: np.ndarray) -> Rows:
        try:
            return self._packer.pack(self._take(numbers))
        except Mismatch as unplaced:
            raise DataError(str(next(self.faults({ID: numbers}), (0, unplaced))[1])) from None


def readable(
    take: Callable[[np.ndarray], Any], rows: list[int], place: Callable[[int], str]
) -> list[int]:
    """Those of these rows that can be taken. The others are refused, or skipped, in their turn."""
    faults = {}
    for row in rows:
        try:
            take(np.array([row]))
        except Mismatch as fault:
            faults[row] = fault
    if len(faults) == len(rows):
        raise DataError(str(faults[rows[0]].at(place(rows[0])))) from faults[rows[0]].__cause__
    return [row for row in rows if row not in faults]


def _always_fits(values: Sequence[Any], spec: FeatureSpec) -> bool:
    """Whether the dtype and the shape alone prove that every row of an array matches its spec."""
    return (
        isinstance(values, np.ndarray)
        and values.dtype != object
        and values.shape[1:] == spec.shape
        and spec.dtype != tf.string
        and np.can_cast(values.dtype, numpy_dtype(spec.dtype))
    )
