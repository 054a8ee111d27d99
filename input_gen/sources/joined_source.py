"""Several record sets, joined row by row."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from input_gen.pipeline.order import Order, Parts, ReadSlice
from input_gen.pipeline.source import PartedSource, StoredRows
from input_gen.records import fingerprints
from input_gen.records.blocks import ID, Block, slice_rows
from input_gen.sources.members import as_member, of_member
from input_gen.sources.record_source import RecordSource
from input_gen.specs.errors import DataError, Mismatch
from input_gen.specs.schema import Columns, Schema


class JoinedSource(PartedSource):
    """The files of the member that has the fewest are the parts, so that little is read twice.

    Args:
        members: Each member's source, whose features are this schema's columns by their keys.
    """

    def __init__(self, members: Mapping[str, RecordSource], schema: Schema, mode: str) -> None:
        self.members = dict(members)
        counts = {name: m.part_counts(range(len(m.files))) for name, m in members.items()}
        if len({sum(each) for each in counts.values()}) > 1:
            found = ", ".join(f"{name!r} has {sum(each)}" for name, each in counts.items())
            raise DataError(f"A dataset map is joined row by row, but its totals differ: {found}.")
        self._file_starts = [np.cumsum([0, *each]) for each in counts.values()]
        self._leader = int(np.argmin([len(starts) for starts in self._file_starts]))
        self._part_starts = self._file_starts[self._leader]
        sizes = np.diff(self._part_starts).tolist()
        row_bytes = sum(member.parts.example_bytes for member in members.values())
        local = any(member.parts.local for member in members.values())
        stored = {key: s for m in members.values() for key, s in _columns(m.schema.specs).items()}
        super().__init__(
            schema.map(lambda key, _: stored[key]),
            mode,
            Parts(sizes, row_bytes, sum(sizes), local=local),
        )
        self.content_key = repr({name: member.content_key for name, member in members.items()})
        self.class_names = {k: v for m in members.values() for k, v in m.class_names.items()}

    def part_reader(self, order: Order, block_size: int) -> ReadSlice:
        readers = [member.part_reader(order, block_size) for member in self.members.values()]
        bounds = tf.constant(self._part_starts, tf.int64)

        def read_member(number: int, part: tf.Tensor, epoch: tf.Tensor) -> tf.data.Dataset:
            if np.array_equal(self._file_starts[number], self._part_starts):
                return readers[number](part, epoch)
            starts, low, high = (
                tf.constant(self._file_starts[number], tf.int64),
                bounds[part],
                bounds[part + 1],
            )
            first = tf.reduce_sum(tf.cast(starts <= low, tf.int64)) - 1
            stop = tf.reduce_sum(tf.cast(starts < high, tf.int64))
            blocks = tf.data.Dataset.range(first, stop).flat_map(
                lambda file: readers[number](file, epoch)
            )
            return slice_rows(blocks, low - starts[first], high - starts[first]).rebatch(block_size)

        def join(*blocks: Block) -> Block:
            named = itertools.starmap(as_member, enumerate(blocks))
            return functools.reduce(dict.__or__, named, {ID: blocks[self._leader][ID]})

        def read(part: tf.Tensor, epoch: tf.Tensor) -> tf.data.Dataset:
            members = tuple(read_member(number, part, epoch) for number in range(len(readers)))
            return tf.data.Dataset.zip(members).map(join)

        return read

    def part_counts(self, parts: Sequence[int]) -> list[int]:
        return [self.parts.weights[part] for part in parts]

    def decode(self, block: Block, seed: tf.Tensor) -> Columns:
        columns: Columns = {}
        for number, member in enumerate(self.members.values()):
            columns |= _columns(member.decode(of_member(number, block), seed))
        return columns

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for number, member in enumerate(self.members.values()):
            yield from member.faults(of_member(number, block))

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        members = enumerate(self.members.values())
        found = [member.faults_in_graph(of_member(number, block)) for number, member in members]
        return functools.reduce(tf.data.Dataset.concatenate, found)

    def first_faults(self) -> Iterator[Mismatch]:
        for member in self.members.values():
            yield from member.first_faults()

    def identity(self) -> object:
        return {name: member.identity() for name, member in self.members.items()}

    def fingerprint(self) -> str:
        return fingerprints.of_values(sorted(x.fingerprint() for x in self.members.values()))

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        for number, member in enumerate(self.members.values()):
            yield from member.records_in(of_member(number, block))


def _columns(of_a_member: Mapping[str, object]) -> Columns:
    return {key.removeprefix("features/"): value for key, value in of_a_member.items()}
