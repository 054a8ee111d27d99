"""Reads record files in blocks inside the graph, by the reader that suits them."""

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from input_gen.records.blocks import ID, RECORD, Block, first_id, slice_rows
from input_gen.records.cutter import Cutter
from input_gen.records.files import DAMAGE_MARK, DAMAGED, RecordFile
from input_gen.records.generators import from_generator
from input_gen.records.native_reader import NativeReader
from input_gen.records.splitter import Splitter, is_worth_splitting
from input_gen.records.streams import read_pieces
from input_gen.specs.errors import DataError, Mismatch
from input_gen.specs.storage import is_local


def stays_here(files: Sequence[RecordFile], *, mark_damage: bool) -> bool:
    """Whether reading these files calls Python. A dataset of others may go to another machine."""
    return mark_damage or all(is_local(x.path) for x in files) or any(x.compression for x in files)


class BlockReader:
    """Reads the file that a tensor picks.

    Args:
        files: What to read. A row's id is its file's position here, then its index in the file.
        record_bytes: About the size of a record.
        cutter: Adds its columns to the blocks, where Python splits the files.
        mark_damage: Whether damage ends a file with `DAMAGE_MARK`, in place of an error.
        portable: Whether the graph should be free of Python, to run in another process.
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
        if not portable and is_worth_splitting(files, record_bytes):
            splitter = Splitter(files, record_bytes, cutter=cutter, mark_damage=mark_damage)
            self._read_whole = splitter.read
        elif mark_damage or (not portable and any(file.compression for file in files)):
            self._read_whole = self._read_stream
        else:
            self._read_whole = NativeReader(files, portable=portable).read
        self._ranges = None
        if not all(file.is_whole for file in files):
            stops = [tf.int64.max if f.is_whole else f.skip + (f.count or 0) for f in files]
            self._ranges = tf.constant([[f.skip for f in files], stops], tf.int64)

    def read(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        """Blocks of `ID` and `RECORD`. Indexes count from the file's `skip`."""
        blocks = self._read_whole(file, block_size)
        if self._ranges is None:
            return blocks
        start, stop = self._ranges[0, file], self._ranges[1, file]
        blocks = slice_rows(blocks, start, stop).rebatch(block_size)
        return blocks.map(lambda block: {**block, ID: block[ID] - start})

    def _read_stream(self, file: tf.Tensor, block_size: int) -> tf.data.Dataset:
        def cut(data: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor, ids: tf.Tensor) -> Block:
            return {ID: ids, RECORD: tf.reshape(tf.strings.substr(data, starts, lengths), [-1])}

        signature = (tf.TensorSpec([], tf.string), *[tf.TensorSpec([None], tf.int64)] * 3)
        return from_generator(self._pieces, signature, [file]).map(cut).rebatch(block_size)

    def _pieces(self, position: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        file, count = self._files[int(position)], 0

        def numbered(
            data: bytes, starts: np.ndarray, lengths: np.ndarray
        ) -> tuple[np.ndarray, ...]:
            ids = first_id(int(position)) + np.arange(count, count + len(starts), dtype=np.int64)
            return np.array(data, object), starts, lengths, ids

        try:
            for piece in read_pieces(file):
                yield numbered(*piece)
                count += len(piece.starts)
            if file.promised_count not in (None, count):
                raise Mismatch("damaged", "", DAMAGED).at(f"{file.path}, record {count}")
        except Mismatch as fault:
            if not self._mark_damage:
                raise DataError(str(fault)) from None
            yield numbered(DAMAGE_MARK, *np.array([[0], [len(DAMAGE_MARK)]], np.int64))
