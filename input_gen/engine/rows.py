"""Rows on their way from a source to its decoder: an Arrow record batch, with these columns.

| column | holds |
| --- | --- |
| `ID` | Where each row is stored. Ids grow in stored order. |
| `CELLS` | The values, as a struct with a field for each feature. |
| `RECORD` | In its place, serialized records. They are views, so that a shuffle moves no bytes. |
| `EPOCH` | The epoch that each row is in, if seeds follow from that. |
| `FAULTS` | What is wrong with a row, which counts only if that is used. Good blocks lack it. |

A source that fetches its values after the shuffle gives only the ids at first.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns import strings
from input_gen.engine.columns.strings import Strings

Rows: TypeAlias = pa.RecordBatch

ID = "id"
CELLS = "cells"
RECORD = "record"
EPOCH = "epoch"
FAULTS = "fault"

RECORD_TYPE = pa.large_list_view(pa.uint8())
_INT64 = pa.int64()
_INDEX_BITS = 40
_names = operator.attrgetter("schema.names")


def first_id(part: Any) -> Any:
    """An id holds the number of a file, a row group or the like, and then a place within that."""
    return part * 2**_INDEX_BITS


def split_id(row_id: Any) -> tuple[Any, Any]:
    return row_id // 2**_INDEX_BITS, row_id % 2**_INDEX_BITS


def integers(values: np.ndarray) -> pa.Array:
    """Without a copy. `pa.array` would first import pandas."""
    data = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(_INT64, len(values), [None, data])


def rows_of_ids(ids: np.ndarray) -> Rows:
    return pa.RecordBatch.from_arrays([integers(ids)], [ID])


def rows_of_cells(ids: np.ndarray, cells: pa.RecordBatch) -> Rows:
    return pa.RecordBatch.from_arrays([integers(ids), cells.to_struct_array()], [ID, CELLS])


def rows_of_records(ids: np.ndarray, records: Strings) -> Rows:
    return pa.RecordBatch.from_arrays([integers(ids), _as_views(records)], [ID, RECORD])


def ids_of(rows: Rows) -> np.ndarray:
    return rows[ID].to_numpy()


def cells_in(pieces: Sequence[Rows]) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(column_of(pieces, CELLS))


def column_of(pieces: Sequence[Rows], name: str) -> pa.Array:
    if len(pieces) == 1:
        return pieces[0][name]
    return pa.concat_arrays(map(operator.itemgetter(name), pieces))


def with_columns(rows: Rows, columns: Mapping[str, pa.Array]) -> Rows:
    """These are added, or take the place of those of their names."""
    own = dict(zip(rows.schema.names, rows.columns, strict=True))
    return pa.RecordBatch.from_pydict({**own, **columns})


def with_epoch(rows: Rows, epoch: int) -> Rows:
    if EPOCH in rows.schema.names:
        return rows
    return rows.append_column(EPOCH, integers(np.full(len(rows), epoch)))


def take(rows: Rows, numbers: np.ndarray) -> Rows:
    return pc.take(rows, integers(numbers), boundscheck=False)


def selected(rows: Rows, numbers: np.ndarray) -> Rows:
    """The same for rows that are kept, while the memory of most others is to be freed."""
    kept = take(rows, numbers)
    if 3 * len(kept) > 2 * len(rows):
        return kept
    for number, kind in enumerate(rows.schema.types):
        if kind == RECORD_TYPE:
            records = strings.compacted(strings.strings_of(kept[number]))
            kept = kept.set_column(number, kept.field(number), _as_views(records))
    return kept


def concatenate(pieces: Sequence[Rows]) -> Rows:
    if len(pieces) == 1:
        return pieces[0]
    if have_faults(pieces):
        pieces = list(map(_with_faults_last, pieces))
    return pa.concat_batches(pieces)


def have_faults(pieces: Sequence[Rows]) -> bool:
    return FAULTS in itertools.chain.from_iterable(map(_names, pieces))


def have_a_fault(rows: Rows) -> np.ndarray:
    """For each row, whether it is marked with one."""
    if FAULTS not in rows.schema.names:
        return np.zeros(len(rows), bool)
    return np.asarray(rows[FAULTS].is_valid())


def in_pieces(rows: Rows, most: int) -> Iterator[Rows]:
    """Pieces of about equal length."""
    count = len(rows)
    pieces = -(-count // most)
    return (rows[n * count // pieces : (n + 1) * count // pieces] for n in range(pieces))


class Regrouper:
    """Hands out the rows of some blocks in groups of any sizes, without copying them."""

    def __init__(self, blocks: Iterable[Rows]) -> None:
        self._blocks = filter(len, blocks)
        self._held: Any = ()

    def take(self, wanted: int) -> list[Rows]:
        """The pieces of the next rows, which are fewer only at the end."""
        pieces = []
        while wanted:
            if not self._held:
                self._held = next(self._blocks, ())
                if not self._held:
                    break
            pieces.append(self._held[:wanted])
            self._held = self._held[wanted:] or ()  # An empty slice would keep its block.
            wanted -= len(pieces[-1])
        return pieces


def _as_views(records: Strings) -> pa.Array:
    data = pa.Array.from_buffers(pa.uint8(), len(records.data), [None, pa.py_buffer(records.data)])
    places = map(pa.py_buffer, map(np.ascontiguousarray, (records.starts, records.lengths)))
    return pa.Array.from_buffers(RECORD_TYPE, len(records.starts), [None, *places], children=[data])


def _with_faults_last(rows: Rows) -> Rows:
    if FAULTS in rows.schema.names:
        return rows.drop_columns(FAULTS).append_column(FAULTS, rows[FAULTS])
    return rows.append_column(FAULTS, pa.nulls(len(rows), pa.large_binary()))
