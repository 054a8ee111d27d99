"""TensorFlow's own reader, for graphs that run where there may be no Python."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from input_gen.engine.rows import ID, RECORD, first_id
from input_gen.errors import DataError, Mismatch
from input_gen.formats.files.stored_files import are_in_store, for_each
from input_gen.formats.records.tfrecord.files import DAMAGED, FRAME_BYTES, RecordFile
from input_gen.formats.records.tfrecord.other_formats import inspected
from input_gen.formats.records.tfrecord.streams import (
    BUFFER_OF_TENSORFLOW,
    check_for_tensorflow,
)
from input_gen.lazy import tf
from input_gen.tf.columns.blocks import Block, slice_rows, without_empty
from input_gen.tf.columns.layouts import row_count
from input_gen.tf.graphs import require

_OR_A_FAILED_READ = "If `input-gen validate` finds it sound, a read has failed."
_inspected_once = functools.lru_cache(2**16)(inspected)


class NativeReader:
    """The files as constants of the current graph, so that a tensor can pick the one to read."""

    def __init__(self, files: Sequence[RecordFile]) -> None:
        if are_in_store(files):  # Only a few of them may have been opened so far.
            files = for_each(_inspected_once, files)
        try:
            check_for_tensorflow(tuple(files))
        except Mismatch as fault:
            raise DataError(str(fault)) from None
        self._paths = tf.constant([file.path for file in files])
        self._compressions = tf.constant([file.compression for file in files])
        sizes = [-1 if file.compression else file.size for file in files]
        counts = [-1 if file.promised_count is None else file.promised_count for file in files]
        self._ends = tf.constant(list(zip(counts, sizes, strict=True)), tf.int64)
        self._ranges = None
        if not all(file.is_whole for file in files):
            self._ranges = tf.constant([(file.skip, file.stop) for file in files], tf.int64)

    def read(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        """Blocks of `ID` and `RECORD`. Indexes count from the file's `skip`."""
        # A file that cannot be opened fails anew at every try, so that must not be caught.
        opened = tf.data.FixedLengthRecordDataset(self._paths[file], 1, buffer_size=1).take(1)
        blocks = opened.flat_map(lambda _: self._blocks(file, block_size))
        if self._ranges is None:
            return blocks
        start, stop = tf.unstack(self._ranges[file])
        blocks = slice_rows(blocks, start, stop).rebatch(block_size)
        return blocks.map(lambda block: {**block, ID: block[ID] - start})

    def _records(self, file: tf.Tensor) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(
            self._paths[file], self._compressions[file], buffer_size=BUFFER_OF_TENSORFLOW
        )

    def _blocks(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        # An error uses up a number, so the closing empty block's number shows if there was one.
        closing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        numbered = self._records(file).batch(block_size).concatenate(closing).enumerate()

        def advance(state: Any, element: tuple[tf.Tensor, tf.Tensor]) -> tuple[Any, Block]:
            (expected, index, bytes_read) = state
            (number, records) = element
            ends = self._ends[file]
            is_complete = tf.reduce_all((ends < 0) | tf.equal(ends, [index, bytes_read]))
            is_sound = tf.equal(number, expected) & ((tf.size(records) > 0) | is_complete)
            rows = tf.cond(is_sound, lambda: records, lambda: self._fail(file, index, block_size))
            rows = tf.ensure_shape(rows, [None])
            end = index + row_count(rows)
            lengths = tf.cast(tf.strings.length(rows), tf.int64)
            block = {ID: first_id(file) + tf.range(index, end), RECORD: rows}
            return (expected + 1, end, bytes_read + tf.reduce_sum(lengths + FRAME_BYTES)), block

        zero = tf.constant(0, tf.int64)
        return without_empty(numbered.ignore_errors().scan((zero, zero, zero), advance))

    def _fail(self, file: tf.Tensor, index: tf.Tensor, block_size: int) -> tf.Tensor:
        # The block that met the damage was lost, with the good records at its start.
        rest = self._records(file).ignore_errors().skip(index).take(block_size - 1)
        place = (self._paths[file], ", record ", rest.reduce(index, lambda n, _: n + 1), ": ")
        nothing = tf.zeros([0], tf.string)
        return require(tf.constant(False), nothing, *place, f"{DAMAGED} {_OR_A_FAILED_READ}")
