"""The quick way to read small records from plain local files: Python splits a block at a time.

TensorFlow's reader takes microseconds for each record, which is most of what a small one costs.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from input_gen.records import callbacks
from input_gen.records.blocks import ID, RECORD, Block, first_id
from input_gen.records.cutter import Cutter
from input_gen.records.files import DAMAGE_MARK, DAMAGED, FRAME_BYTES, HEADER_BYTES, RecordFile
from input_gen.records.frames import read_frames
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.errors import DataError
from input_gen.specs.storage import is_local

_LARGEST_RECORD_BYTES = 2**13  # Beyond this, the cost of a record no longer counts.
_RECORDS_IN_A_READ, _BYTES_IN_A_READ = 8192, 2**23
_BYTES_IN_ALL_READS, _MOST_OPEN_FILES = 2**26, 32
_SLACK = 1.05
_FINISHED = -1


def is_worth_splitting(files: Sequence[RecordFile], record_bytes: int) -> bool:
    are_plain = all(is_local(file.path) and not file.compression for file in files)
    return are_plain and record_bytes <= _LARGEST_RECORD_BYTES


class Splitter:
    """Gives the blocks that `BlockReader` would. With a `cutter`, they also have its columns."""

    def __init__(
        self,
        files: Sequence[RecordFile],
        record_bytes: int,
        *,
        cutter: Cutter | None,
        mark_damage: bool,
    ) -> None:
        self._files, self._record_bytes = files, record_bytes
        self._cutter, self._mark_damage = cutter, mark_damage
        self._signature = cutter.signature if cutter else {}
        # A call into Python costs as much as a thousand records, so it reads several blocks.
        room = min(_BYTES_IN_A_READ, _BYTES_IN_ALL_READS // min(len(files), _MOST_OPEN_FILES))
        self._count = min(
            _RECORDS_IN_A_READ, room // max(record_bytes, cutter.row_bytes if cutter else 0)
        )

    def read(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        count = block_size * max(self._count // block_size, 1)
        signature = {ID: tf.TensorSpec([None], tf.int64), **self._signature}
        dtypes = [tf.int64, tf.string, tf.int64, tf.int64, *(x.dtype for x in signature.values())]

        def step(position: np.ndarray) -> list[np.ndarray]:
            number, offset, index = position.tolist()
            return self._step(number, offset, index, count)

        def advance(position: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tuple[tf.Tensor, Block]]:
            def from_python() -> list[tf.Tensor]:
                return list(callbacks.numpy_function(step, [position], dtypes))

            def nothing() -> list[tf.Tensor]:
                return [position, tf.constant(b""), *(tf.zeros([0], x) for x in dtypes[2:])]

            goes_on = tf.not_equal(position[1], _FINISHED)
            following, data, starts, lengths, *columns = tf.cond(goes_on, from_python, nothing)
            block = {RECORD: tf.reshape(tf.strings.substr(data, starts, lengths), [-1])}
            for (key, spec), column in zip(signature.items(), columns, strict=True):
                block[key] = tf.reshape(column, [-1, *spec.shape[1:]])
            return tf.reshape(following, [3]), (tf.size(starts) > 0, block)

        start = tf.stack([file, 0, 0])
        blocks = tf.data.Dataset.range(tf.int64.max).scan(start, advance)
        return blocks.take_while(lambda found, _: found).map(lambda _, x: x).rebatch(block_size)

    def _step(self, number: int, offset: int, index: int, count: int) -> list[np.ndarray]:
        """From a file's number, a byte and a record in it: the next such position, and the rows."""
        file = self._files[number]
        record_bytes = min(offset / index, 2 * self._record_bytes) if index else self._record_bytes
        try:
            frames, bounds = read_frames(file, offset, int(count * record_bytes * _SLACK), count)
        except OSError as error:
            raise DataError(f"{file.path} can no longer be read: {error.strerror}.") from None
        data, starts, lengths, cut = self._rows(frames, bounds)
        offset += len(frames)
        if offset == file.size and file.promised_count in (None, index + len(starts)):
            offset = _FINISHED
        elif not len(frames):
            if not self._mark_damage:
                raise DataError(f"{file.path}, record {index}: {DAMAGED}")
            data, offset = DAMAGE_MARK, _FINISHED
            starts, lengths = np.array([[0], [len(DAMAGE_MARK)]], np.int64)
        ids = first_id(number) + np.arange(index, index + len(starts), dtype=np.int64)
        columns = (
            cut[key] if cut else np.zeros((len(ids), *spec.shape[1:]), numpy_dtype(spec.dtype))
            for key, spec in self._signature.items()
        )
        position = np.array([number, offset, index + len(ids)], np.int64)
        return [position, np.array(data, object), starts, lengths, ids, *columns]

    def _rows(
        self, frames: np.ndarray, bounds: np.ndarray
    ) -> tuple[bytes, np.ndarray, np.ndarray, Block | None]:
        """Bytes, and the starts and lengths of the records in them, or else the cut columns."""
        lengths = np.diff(bounds) - FRAME_BYTES
        if self._cutter and len(lengths) and (lengths == lengths[0]).all():
            records = frames.reshape(len(lengths), -1)[:, HEADER_BYTES : HEADER_BYTES + lengths[0]]
            if cut := self._cutter.cut(records):
                nothing = np.zeros_like(lengths)
                return b"", nothing, nothing, cut
        return frames.tobytes(), bounds[:-1] + HEADER_BYTES, lengths, None
