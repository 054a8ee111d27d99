"""Tables as a source. Its units are the table's parts: text files, or row groups."""

import functools
import itertools
import logging
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from input_gen.engine.rows import Rows, concatenate, first_id
from input_gen.engine.source import Origin, ReadOptions, Size, Task, Units
from input_gen.errors import DataError, Mismatch, did_you_mean
from input_gen.formats.files.digests import files_digest
from input_gen.formats.files.source import FileSource, Ranges, RowOffsets, name_of
from input_gen.formats.files.stored_files import held
from input_gen.formats.tables.decoder import Inferred, TableDecoder
from input_gen.formats.tables.lines import LineTable
from input_gen.formats.tables.table import Cells, Table
from input_gen.io.fingerprints import Content, of_values
from input_gen.order.lanes import LANES
from input_gen.order.offsets import offsets_of
from input_gen.specs.schema import Schema

_ROWS_CHECKED = 3
_SAMPLE_ROWS = 1024
_SAMPLE_BYTES = 2**22
# Each column costs some Python for each block, so blocks are as long as memory allows.
_BLOCK_ROWS = 2**15
_BLOCK_BYTES = 2**24
_BYTES_FOR_OPEN_PARTS = 2**30
_log = logging.getLogger("input_gen")


class TableSource(FileSource):
    """Reads a table by a schema."""

    decoder: TableDecoder
    tail = b"\n"

    def __init__(self, table: Table, schema: Schema, mode: str, inferred: Inferred) -> None:
        if not table.parts:
            raise DataError(f"There are no rows in {table.files[0].path}.")
        self.table = table
        self.decoder = TableDecoder(table, schema, mode, inferred)
        self.files = table.files
        wanted = self.decoder.wanted
        self.is_seekable = isinstance(table, LineTable) and table.is_seekable
        self.stored_row_bytes = table.stored_row_bytes(wanted)
        rows = min(table.rows_within(_SAMPLE_BYTES, 0, wanted), _SAMPLE_ROWS)
        first = next(table.cells_of(0, wanted, rows), None)
        self._sample = self.decoder.as_rows(first) if first else None
        size = self.decoder.weight_of(self._sample) // len(self._sample) if self._sample else 1
        # A part that is open also holds what is left of its last block, which is half on average.
        most_open = _BYTES_FOR_OPEN_PARTS // (table.bytes_while_open(wanted) + _BLOCK_BYTES // 2)
        stored_bytes = sum(file.size for file in table.files)
        self.size = Size(max(size, self.stored_row_bytes), table.estimate_rows(), stored_bytes)
        self.access = self._access_to_the_files()
        if most_open < LANES:
            self.access = self.access._replace(most_open=max(most_open, 1))
        key = of_values(files_digest(table.files), repr(table.options), list(map(sorted, inferred)))
        self.origin = Origin(key, needs_python="tables are read by Arrow, in Python")

    @property
    def block_rows(self) -> int:
        rows = min(max(_BLOCK_BYTES // self.size.example_bytes, 1), _BLOCK_ROWS)
        return rows // 8 * 8 or rows  # Arrow joins masks of nulls fast only in whole bytes.

    def list_units(self) -> Units:
        return Units.of([part.size for part in self.table.parts])

    def count(self, options: ReadOptions) -> np.ndarray:
        return np.array(self.table.count(range(len(self.table.parts))), np.int64)

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        for part in units.tolist():
            with held(self.table.parts[part].file):
                for cells in self.table.read(part, self.decoder.wanted, options.block_rows):
                    yield functools.partial(self._as_rows, cells)

    def row_offsets(self, number: int) -> Iterator[RowOffsets]:
        file = self.files[number]
        for offset, _, scan in self._lines.blocks(file, _SAMPLE_BYTES):
            starts = offset + scan.starts
            end = offset + scan.done
            yield RowOffsets(starts, first_id(number) + starts, end, has_tail=end > file.size)

    def rows_in(self, data: np.ndarray, ranges: Ranges) -> Rows:
        table = self._lines
        places = offsets_of(ranges.stops - ranges.starts)
        found = []
        changes = np.flatnonzero(np.diff(table.dialect_numbers(ranges.files))) + 1
        for start, stop in itertools.pairwise([0, *changes.tolist(), len(ranges.files)]):
            own = slice(start, stop)
            dialect = table.dialect_of(self.files[ranges.files[start]])
            edges = places[own.start : own.stop + 1]
            text = data[edges[0] : edges[-1]].data
            edges = edges - edges[0]
            scan = table.scan(text, dialect, edges[1:])
            firsts = first_id(ranges.files[own]) + ranges.starts[own] - edges[:-1]
            ids = scan.starts + np.repeat(firsts, ranges.counts[own])
            cells = functools.partial(table.cells, text, scan, ids, self.decoder.wanted)
            found.append(self._as_rows(cells))
        return concatenate(found)

    def fingerprint(self) -> str:
        return self.table.name or super().fingerprint()

    def content(self) -> Content | None:  # type: ignore[override]
        if self.table.name:
            return None
        return super().content()

    def identity(self) -> object:
        return self.table.title or super().identity()

    def index_key(self) -> str:
        return self._lines.key_of(self.files)

    def first_faults(self) -> Iterator[Mismatch]:
        if self._sample:
            yield from (fault for _, fault in self.faults(self._sample[:_ROWS_CHECKED]))

    def warn_of_absent_columns(self, may_lack: Collection[str]) -> None:
        """A spec that has a default, or is sparse, would hide a wrong name."""
        table = self.table
        files = self.table.described_files()
        for name in self.decoder.wanted if self._sample else ():
            is_stored = any(table.type_of(file, name) is not None for file in files)
            if not (is_stored or name in may_lack or table.adds(name)):
                near = did_you_mean(name, table.columns_of(files[0]))
                _log.warning(
                    "%s has no column %r, so it is null there.%s", files[0].path, name, near
                )

    @property
    def _lines(self) -> LineTable:
        assert isinstance(self.table, LineTable)
        return self.table

    def _as_rows(self, cells: Callable[[], Cells]) -> Rows:
        return self.decoder.as_rows(self.table.completed(cells(), self.decoder.wanted))

    def _names(self) -> list[tuple[Any, ...]]:
        return [(*file.qualifiers, name_of(file), file.size) for file in self.files]

    def _warn_of_poor_mixing(self, window: int) -> None:
        together = min(len(self.table.parts), self.access.most_open or LANES)
        if together < LANES and (self.size.examples or 0) > max(window, together * window // 8):
            _log.warning(
                "This table's row groups or compressed files cannot be read from the middle, and "
                "only %d can be read side by side. Rows are shuffled only among those, within %s "
                "rows, and hosts that share one must all read it. Write smaller row groups, or "
                "record files with `input-gen convert --table=PATTERN --output=FOLDER`.",
                together,
                f"{window:,}",
            )
