"""Where a cache keeps its rows: Arrow's record batches in memory, or in a mapped Arrow file."""

import logging
import os
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from fastcrc import crc32

from input_gen.engine.columns.gather import gather
from input_gen.engine.columns.strings import as_arrow, strings_of
from input_gen.engine.rows import EPOCH, FAULTS, ID, RECORD_TYPE, Rows, ids_of
from input_gen.errors import DataError
from input_gen.io.storage import read_document, write_document
from input_gen.order.offsets import offsets_of

_VERSION = 4
_INDEX = "index.json"
_ROWS = "rows.arrow"
# A fetch takes a few calls for each batch that it touches. Joining one takes its size twice.
_BATCH_BYTES = 2**28
_log = logging.getLogger("input_gen")


class Store:
    """Rows that can be taken by their numbers.

    Attributes:
        ids: Those of all its rows.
    """

    def __init__(self, batches: list[pa.RecordBatch]) -> None:
        self._edges = offsets_of([len(batch) for batch in batches])
        names = batches[0].schema.names if batches else []
        self._columns = {name: [batch[name] for batch in batches] for name in names if name != ID}
        self.ids = np.concatenate([np.zeros(0, np.int64), *map(ids_of, batches)])

    def take(self, numbers: np.ndarray) -> dict[str, pa.Array]:
        """Their columns, apart from the ids."""
        return {name: gather(own, self._edges, numbers) for name, own in self._columns.items()}


def as_stored(rows: Rows) -> Rows:
    """Without what differs by epoch, and with records that lie end to end."""
    columns = {}
    for name in sorted(set(rows.schema.names) - {EPOCH, FAULTS}):
        columns[name] = rows[name]
        if rows[name].type == RECORD_TYPE:
            columns[name] = as_arrow(strings_of(rows[name]))
    return pa.RecordBatch.from_pydict(columns)


def store_in_memory(blocks: Iterable[Rows]) -> Store:
    return Store(list(_large_batches(blocks)))


def write_store(folder: str, blocks: Iterable[Rows]) -> None:
    path = os.path.join(folder, _ROWS)
    with open(path, "wb") as file:
        writer = None
        for batch in _large_batches(blocks):
            writer = writer or pa.ipc.new_file(file, batch.schema)
            writer.write_batch(batch)
        writer = writer or pa.ipc.new_file(file, pa.schema([]))
        writer.close()
        file.flush()
        os.fsync(file.fileno())
    checksum = crc32.iscsi(memoryview(_mapped(path)).cast("B"))
    write_document(os.path.join(folder, _INDEX), "cache", _VERSION, {"checksum": checksum})


def open_store(folder: str) -> Store | None:
    """Maps a written store into memory, unless it is absent, old or damaged."""
    try:
        index = read_document(os.path.join(folder, _INDEX), "cache", _VERSION)
        data = _mapped(os.path.join(folder, _ROWS))
    except (FileNotFoundError, DataError):
        return None
    if index.get("checksum") != crc32.iscsi(memoryview(data).cast("B")):
        _log.warning("The cache in %s is damaged, so it is filled anew.", folder)
        return None
    reader = pa.ipc.open_file(data)
    return Store([reader.get_batch(number) for number in range(reader.num_record_batches)])


def _mapped(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()


def _large_batches(blocks: Iterable[Rows]) -> Iterator[pa.RecordBatch]:
    waiting: list[pa.RecordBatch] = []
    size = 0
    for block in blocks:
        waiting.append(block)
        size += waiting[-1].nbytes
        if size >= _BATCH_BYTES:
            waiting = [pa.concat_batches(waiting)]
            yield waiting.pop()
            size = 0
    if waiting:
        yield pa.concat_batches(waiting)
