"""Reads record files in blocks inside the graph, and notices where one stops being readable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.records import callbacks
from input_gen.records.blocks import (
    ID,
    RECORD,
    Block,
    first_id,
    row_count,
    slice_rows,
    without_empty,
)
from input_gen.records.cutter import Cutter
from input_gen.records.files import DAMAGE_MARK, DAMAGED, FRAME_BYTES, RecordFile, ends_cleanly
from input_gen.records.graphs import require
from input_gen.records.splitter import Splitter, is_worth_splitting

_BUFFER_BYTES = 2**18


class BlockReader:
    """The files as constants of the current graph, so that a tensor can pick the one to read.

    Args:
        files: What to read. A row's id is its file's position here, then its index in the file.
        record_bytes: About the size of a record.
        cutter: Adds its columns to the blocks, where Python splits the files.
        mark_damage: Whether damage ends a file with `DAMAGE_MARK`, in place of an error.
        portable: Whether the graph must be free of Python, to run in another process.
    """

    def __init__(
        self,
        files: Sequence[RecordFile],
        record_bytes: int,
        *,
        cutter: Cutter | None = None,
        mark_damage: bool = False,
        portable: bool = False,
    ) -> None:
        self._files, self._mark_damage = files, mark_damage
        self._splitter = None
        if not portable and is_worth_splitting(files, record_bytes):
            self._splitter = Splitter(files, record_bytes, cutter=cutter, mark_damage=mark_damage)
        self._checks_streams = not portable and any(file.compression for file in files)
        self.paths = tf.constant([file.path for file in files])
        self._compressions = tf.constant([file.compression for file in files])
        self._sizes = tf.constant([file.size for file in files], tf.int64)
        counts = [-1 if f.promised_count is None else f.promised_count for f in files]
        self._counts = tf.constant(counts, tf.int64)
        self._ranges = None
        if not all(file.is_whole for file in files):
            stops = [tf.int64.max if f.is_whole else f.skip + (f.count or 0) for f in files]
            self._ranges = tf.constant([[f.skip for f in files], stops], tf.int64)

    def read(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        """Blocks of `ID` and `RECORD`. Indexes count from the file's `skip`."""
        if self._splitter:
            blocks = self._splitter.read(file, block_size)
        else:
            # A file that cannot be opened fails anew at every try, so that must not be caught.
            opened = tf.data.FixedLengthRecordDataset(self.paths[file], 1, buffer_size=1).take(1)
            blocks = opened.flat_map(lambda _: self._read_whole(file, block_size))
        if self._ranges is None:
            return blocks
        start, stop = self._ranges[0, file], self._ranges[1, file]
        blocks = slice_rows(blocks, start, stop).rebatch(block_size)
        return blocks.map(lambda block: {**block, ID: block[ID] - start})

    def _records(self, file: tf.Tensor) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(
            self.paths[file], self._compressions[file], buffer_size=_BUFFER_BYTES
        )

    def _read_whole(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        # An error uses up a number, so the closing empty block's number shows if there was one.
        closing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        numbered = self._records(file).batch(block_size).concatenate(closing).enumerate()

        def advance(state: Any, element: tuple[tf.Tensor, tf.Tensor]) -> tuple[Any, Block]:
            (expected, index, bytes_read), (number, records) = state, element
            lengths = tf.cast(tf.strings.length(records), tf.int64)
            rows = tf.cond(
                tf.size(records) > 0,
                lambda: records,
                lambda: self._close(
                    file, index, bytes_read, tf.equal(number, expected), block_size
                ),
            )
            rows = tf.ensure_shape(rows, [None])
            end = index + row_count(rows)
            block = {ID: first_id(file) + tf.range(index, end), RECORD: rows}
            return (expected + 1, end, bytes_read + tf.reduce_sum(lengths + FRAME_BYTES)), block

        zero = tf.constant(0, tf.int64)
        return without_empty(numbered.ignore_errors().scan((zero, zero, zero), advance))

    def _close(
        self, file: tf.Tensor, index: tf.Tensor, bytes_read: tf.Tensor, ok: tf.Tensor, size: int
    ) -> tf.Tensor:
        """The last rows of a file: none if it ended well."""

        def salvage() -> tf.Tensor:
            # The block that met the damage was lost, with the good records at its start.
            rest = self._records(file).ignore_errors().skip(index).take(size - 1)
            mark = tf.data.Dataset.from_tensors(DAMAGE_MARK)
            rows = rest.concatenate(mark).batch(size).get_single_element()
            place = (self.paths[file], ", record ", index + row_count(rows) - 1, ": ")
            return require(tf.constant(self._mark_damage), rows, *place, DAMAGED)

        is_complete = tf.cond(
            tf.equal(self._compressions[file], ""),
            lambda: tf.equal(bytes_read, self._sizes[file]),
            lambda: self._stream_is_complete(file, bytes_read),
        )
        is_complete &= (self._counts[file] < 0) | tf.equal(self._counts[file], index)
        return tf.cond(ok & is_complete, lambda: tf.zeros([0], tf.string), salvage)

    def _stream_is_complete(self, file: tf.Tensor, bytes_read: tf.Tensor) -> tf.Tensor:
        def check(position: np.ndarray, total: np.ndarray) -> bool:
            return ends_cleanly(self._files[int(position)], int(total))

        if not self._checks_streams:
            return tf.constant(True)
        return tf.ensure_shape(callbacks.numpy_function(check, [file, bytes_read], tf.bool), [])
