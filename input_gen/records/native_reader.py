"""TensorFlow's own reader: the quickest for large records, and the one that needs no Python."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.records import callbacks
from input_gen.records.blocks import ID, RECORD, Block, first_id, row_count, without_empty
from input_gen.records.files import (
    DAMAGED,
    FRAME_BYTES,
    HEADER_BYTES,
    RecordFile,
    require_unchanged,
)
from input_gen.records.graphs import require
from input_gen.records.streams import check_for_tensorflow, frame_width, read_records
from input_gen.specs.errors import DataError, Mismatch
from input_gen.specs.storage import is_local

_BUFFER_BYTES = 2**18
_OR_A_FAILED_READ = "If `input-gen validate` finds it sound, a read has failed."


class NativeReader:
    """The files as constants of the current graph, so that a tensor can pick the one to read.

    Args:
        portable: Whether the graph must not call Python even to explain an error.
    """

    def __init__(self, files: Sequence[RecordFile], *, portable: bool) -> None:
        self._files, self._portable = files, portable
        self._looks_ahead = not portable and all(is_local(file.path) for file in files)
        self._checked: dict[RecordFile, tuple[int, int]] = {}  # Up to which byte and record.
        try:
            if not self._looks_ahead:
                check_for_tensorflow(tuple(files))
        except Mismatch as fault:
            raise DataError(str(fault)) from None
        self._paths = tf.constant([file.path for file in files])
        self._compressions = tf.constant([file.compression for file in files])
        sizes = [-1 if file.compression else file.size for file in files]
        counts = [-1 if file.promised_count is None else file.promised_count for file in files]
        self._ends = tf.constant(list(zip(counts, sizes, strict=True)), tf.int64)

    def read(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        # A file that cannot be opened fails anew at every try, so that must not be caught.
        opened = tf.data.FixedLengthRecordDataset(self._paths[file], 1, buffer_size=1).take(1)
        return opened.flat_map(lambda _: self._blocks(file, block_size))

    def _batches(self, file: tf.Tensor, size: int) -> tf.data.Dataset:
        """The records in batches. They stop before TensorFlow would meet an unsafe header."""
        if not self._looks_ahead:
            return self._records(file).batch(size)

        def is_safe(batches: tf.Tensor) -> tf.Tensor:
            found = callbacks.numpy_function(self._is_safe, [file, batches * size], tf.bool)
            return tf.reshape(found, [])

        def checked(_: tf.Tensor) -> tf.data.Dataset:
            numbered = self._records(file).batch(size).enumerate(1)
            return numbered.take_while(lambda n, _: is_safe(n + 1)).map(lambda _, rows: rows)

        return tf.data.Dataset.range(1, 2).filter(is_safe).flat_map(checked)

    def _is_safe(self, position: np.ndarray, count: np.ndarray) -> bool:
        """Whether a file is unchanged, and its first `count` headers can be believed."""
        file = self._files[int(position)]
        offset, index = self._checked.get(file, (0, 0))
        try:
            require_unchanged(file)
            if index < count and offset < file.size:
                with open(file.path, "rb", 0) as source:
                    while index < count and offset < file.size:
                        header = os.pread(source.fileno(), HEADER_BYTES, offset)
                        offset, index = offset + frame_width(header, file), index + 1
                self._checked[file] = offset, index
        except (DataError, OSError):  # The file then ends early, and `_fail` raises the cause.
            return False
        return True

    def _records(self, file: tf.Tensor) -> tf.data.Dataset:
        return tf.data.TFRecordDataset(
            self._paths[file], self._compressions[file], buffer_size=_BUFFER_BYTES
        )

    def _blocks(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        # An error uses up a number, so the closing empty block's number shows if there was one.
        closing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        numbered = self._batches(file, block_size).concatenate(closing).enumerate()

        def advance(state: Any, element: tuple[tf.Tensor, tf.Tensor]) -> tuple[Any, Block]:
            (expected, index, bytes_read), (number, records) = state, element
            ends = self._ends[file]
            is_complete = tf.reduce_all((ends < 0) | tf.equal(ends, [index, bytes_read]))
            is_sound = tf.equal(number, expected) & ((tf.size(records) > 0) | is_complete)
            rows = tf.cond(is_sound, lambda: records, lambda: self._fail(file, index, block_size))
            rows = tf.ensure_shape(rows, [None])
            end, lengths = index + row_count(rows), tf.cast(tf.strings.length(rows), tf.int64)
            block = {ID: first_id(file) + tf.range(index, end), RECORD: rows}
            return (expected + 1, end, bytes_read + tf.reduce_sum(lengths + FRAME_BYTES)), block

        zero = tf.constant(0, tf.int64)
        return without_empty(numbered.ignore_errors().scan((zero, zero, zero), advance))

    def _fail(self, file: tf.Tensor, index: tf.Tensor, block_size: int) -> tf.Tensor:
        if not self._portable:
            return callbacks.numpy_function(self._raise_the_cause, [file], tf.string)
        # The block that met the damage was lost, with the good records at its start.
        rest = self._records(file).ignore_errors().skip(index).take(block_size - 1)
        place = (self._paths[file], ", record ", rest.reduce(index, lambda n, _: n + 1), ": ")
        nothing = tf.zeros([0], tf.string)
        return require(tf.constant(False), nothing, *place, f"{DAMAGED} {_OR_A_FAILED_READ}")

    def _raise_the_cause(self, position: np.ndarray) -> None:
        file = self._files[int(position)]
        try:
            count = sum(1 for _ in read_records(file))
        except Mismatch as fault:
            raise DataError(str(fault)) from None
        if file.promised_count not in (None, count):
            raise DataError(f"{file.path}, record {count}: {DAMAGED}")
        raise OSError(f"A read of {file.path} has failed, though the file is sound. Start again.")
