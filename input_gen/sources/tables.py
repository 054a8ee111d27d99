"""Tables as a source. Its parts are those of the table."""

import hashlib
import logging
import posixpath
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from input_gen.base.errors import DataError, Mismatch, did_you_mean
from input_gen.base.filesystems import is_local
from input_gen.base.fingerprints import of_values
from input_gen.base.machine import cores
from input_gen.columns.rows import Rows, Spans, cut, length, take, unbundled, with_objects
from input_gen.formats.digests import files_digest, files_fingerprint
from input_gen.formats.stored_files import are_in_store
from input_gen.formats.tables.chunks import LineChunks
from input_gen.formats.tables.lines import LineTable
from input_gen.formats.tables.table import Table
from input_gen.order.lanes import LANES
from input_gen.order.options import Order
from input_gen.order.shares import Slice
from input_gen.order.sizes import chunking, first_window, window_examples
from input_gen.sources.source import PartedSource, Traits, Visit, sizes_of
from input_gen.sources.table_decoder import Inferred, TableDecoder
from input_gen.specs.schema import Schema

_ROWS_CHECKED, _SAMPLE_ROWS, _SAMPLE_BYTES = 3, 1024, 2**22
# Each column costs some Python for each block, so blocks are as long as memory allows.
_BLOCK_ROWS, _BLOCK_BYTES = 2**15, 2**23
_BYTES_FOR_OPEN_PARTS = 320 * 2**20
_log = logging.getLogger("input_gen")


class TableSource(PartedSource):
    """Reads a table by a schema."""

    decoder: TableDecoder

    def __init__(self, table: Table, schema: Schema, mode: str, inferred: Inferred) -> None:
        if not table.parts:
            raise DataError(f"There are no rows in {table.files[0].path}.")
        self.table, self.decoder = table, TableDecoder(table, schema, mode, inferred)
        self.sizes, self.signature = [part.size for part in table.parts], self.decoder.signature
        wanted = self.decoder.wanted
        rows = min(table.rows_within(_SAMPLE_BYTES, 0, wanted), _SAMPLE_ROWS)
        first = next(table.cells_of(0, wanted, rows), None)
        self._sample = self.decoder.as_rows(first) if first else None
        size = max(_bytes_of_a_row(self._sample), table.stored_row_bytes(wanted))
        rows = min(max(_BLOCK_BYTES // size, 1), _BLOCK_ROWS)
        # Arrow joins masks of nulls fast only if each fills whole bytes.
        self._block_rows = rows // 8 * 8 or rows
        # A part that is open also holds what is left of its last block.
        most_open = _BYTES_FOR_OPEN_PARTS // (table.bytes_while_open(wanted) + _BLOCK_BYTES)
        examples, is_in_store = table.estimate_rows(), are_in_store(table.files)
        self.traits = Traits(
            example_bytes=size,
            examples=examples,
            stored_bytes=sum(file.size for file in table.files),
            most_open=max(most_open, 1) if most_open < LANES else None,
            # Each thread keeps the memory that it has freed, so only waiting is worth more of them.
            most_readers=max(cores(), 2) if all(is_local(x.path) for x in table.files) else None,
            needs_python="tables are read by Arrow, in Python",
            is_in_store=is_in_store,
            first_window=first_window(examples, len(self.sizes), size) if is_in_store else None,
            content_key=of_values(
                files_digest(table.files), repr(table.options), list(map(sorted, inferred))
            ),
        )

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        done = 0
        for cells in self.table.cells_of(piece.part, self.decoder.wanted, self._block_rows):
            rows, count = self.decoder.as_rows(cells), len(cells.ids)
            own = np.arange((piece.offset - done) % piece.stride, count, piece.stride)
            done += count
            if len(own):
                yield rows if piece.stride == 1 else take(rows, own)

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int]:
        return sizes_of(pieces, self.table.count([piece.part for piece in pieces]))

    def expect(self, part: int) -> None:
        self.table.expect(part)

    def weights(self, *, exact: bool) -> Sequence[int]:
        # Bytes are a poor measure of a few rows, as a header may be most of them.
        is_cheap = (
            self.traits.stored_bytes or 0
        ) < _SAMPLE_BYTES and not self.traits.is_many_objects
        return self.count(self.whole_parts(), Visit()) if exact or is_cheap else self.sizes

    def chunks(self, order: Order) -> LineChunks | None:
        table, wanted, total = self.table, self.decoder.wanted, self.traits.stored_bytes
        window = order.window or window_examples(self.traits.example_bytes, total)
        if not (isinstance(table, LineTable) and table.is_seekable):
            self._warn_of_large_parts(window)
            return None
        sizes = chunking(table.line_bytes, sum(self.sizes), window, order.lanes.count)
        return LineChunks(
            table, sizes, wanted, lambda x: self.decoder.as_rows(table.completed(x, wanted))
        )

    def first_faults(self) -> Iterator[Mismatch]:
        if self._sample:
            first = with_objects(cut(self._sample, 0, _ROWS_CHECKED))
            yield from (fault for _, fault in self.decoder.faults(first))

    def identity(self) -> object:
        facts = [(*f.qualifiers, posixpath.basename(f.path), f.size) for f in self.table.files]
        return f"{len(facts)} files ({hashlib.sha256(repr(facts).encode()).hexdigest()[:12]})"

    def fingerprint(self) -> str:
        return files_fingerprint(self.table.files)

    def arrangement(self) -> object:
        files = self.table.files
        ranks = sorted(range(len(files)), key=lambda at: files[at].path)
        is_seekable = isinstance(self.table, LineTable) and self.table.is_seekable
        return [super().arrangement(), ranks, is_seekable, self.traits.most_open]

    def _warn_of_large_parts(self, window: int) -> None:
        together = min(len(self.sizes), self.traits.most_open or LANES)
        if together < LANES and (self.traits.examples or 0) > max(window, together * window // 8):
            _log.warning(
                "This table's row groups or compressed files cannot be read from the middle, and "
                "only %d can be read side by side. Rows are shuffled only among those, within %s "
                "rows, and hosts that share one must all read it. Write smaller row groups, or "
                "record files with `input-gen convert --table=PATTERN --output=FOLDER`.",
                together,
                f"{window:,}",
            )

    def warn_of_absent_columns(self, may_lack: Collection[str]) -> None:
        """A spec that has a default, or is sparse, would hide a wrong name."""
        table, files = self.table, self.table.described_files()
        for name in self.decoder.wanted if self._sample else ():
            is_stored = any(table.type_of(file, name) is not None for file in files)
            if not (is_stored or name in may_lack or table.adds(name)):
                near = did_you_mean(name, table.columns_of(files[0]))
                _log.warning(
                    "%s has no column %r, so it is null there.%s", files[0].path, name, near
                )


def _bytes_of_a_row(rows: Rows | None) -> int:
    def size(column: Spans | np.ndarray) -> int:
        if isinstance(column, Spans):
            return int(column.lengths.sum()) + column.starts.nbytes + column.lengths.nbytes
        return column.nbytes

    return sum(map(size, unbundled(rows).values())) // length(rows) if rows else 1
