"""Several record sets, joined row by row."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from input_gen.base import fingerprints
from input_gen.base.errors import DataError, Mismatch
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block, slice_rows
from input_gen.columns.cursor import Cursor
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.rows import ID, Rows, concatenate, first_id, offsets_of, ranges, take
from input_gen.formats.digests import files_content
from input_gen.order.sizes import range_bytes
from input_gen.sources.decoder import Decoder, StoredRecords
from input_gen.sources.files import ByteRanges
from input_gen.sources.members import as_member, of_member
from input_gen.sources.records import RecordSource
from input_gen.sources.source import (
    ReadInGraph,
    ReadOptions,
    Source,
    Task,
    Traits,
    Units,
    Wrapper,
    ready,
)
from input_gen.specs.feature_spec import is_mask
from input_gen.specs.schema import BOX, Columns, Schema, image_of

_MEMBER_RANGES_IN_A_UNIT = 8  # Their edges fall anywhere, so about one more is read than is used.


class JoinedSource(Source):
    """The files of the member that has the fewest are the units, so that little is read twice.

    Args:
        members: Each member's source, whose features are this schema's columns by their keys.
    """

    def __init__(self, members: Mapping[str, RecordSource], schema: Schema, mode: str) -> None:
        self.members, sources = dict(members), list(members.values())
        counts = {name: x.count(ReadOptions()).tolist() for name, x in members.items()}
        if len({sum(each) for each in counts.values()}) > 1:
            found = ", ".join(f"{name!r} has {sum(each)}" for name, each in counts.items())
            raise DataError(f"A dataset map is joined row by row, but its totals differ: {found}.")
        self._counts = list(counts.values())
        self._leader = int(np.argmin([len(each) for each in self._counts]))
        self.starts = offsets_of(self._counts[self._leader])
        self.signature = self.joined([source.signature for source in sources])
        self.traits = Traits(
            example_bytes=sum(source.traits.example_bytes for source in sources),
            examples=int(self.starts[-1]),
            stored_bytes=sum(source.traits.stored_bytes for source in sources),
            needs_python=next(filter(None, (x.traits.needs_python for x in sources)), None),
            is_in_store=any(source.traits.is_in_store for source in sources),
            content_key=repr({name: x.traits.content_key for name, x in members.items()}),
            class_names={k: v for x in sources for k, v in x.traits.class_names.items()},
        )
        stored = {key: s for x in sources for key, s in _columns(x.schema.specs).items()}
        decoders = [source.decoder for source in sources]
        whole = schema.map(lambda key, own: stored[key].replace(keep_box=own.keep_box))
        self.decoder = _JoinedDecoder(whole, mode, decoders, self._leader)

    def list_units(self) -> Units:
        return Units.of(self._counts[self._leader])

    def count(self, options: ReadOptions) -> np.ndarray:
        return self.units.weights

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        def cursor(source: RecordSource, counts: list[int]) -> Cursor:
            def read(file: int) -> Iterator[Rows]:
                return (task() for task in source.read(np.array([file]), options))

            return Cursor(read, counts)

        for unit in units.tolist():
            cursors = list(map(cursor, self.members.values(), self._counts))
            low, high = self.starts[unit : unit + 2].tolist()
            for start in range(low, high, options.block_rows):
                stop = min(start + options.block_rows, high)
                yield ready(self.joined([concatenate(each.take(start, stop)) for each in cursors]))

    def split(self, window: int) -> Source:
        if not all(source.is_seekable for source in self.members.values()):
            return self
        size = self.traits.example_bytes
        return _RowRanges(self, range_bytes(size, size * int(self.starts[-1]), window) // size)

    def reader_in_graph(self, block_rows: int) -> ReadInGraph:
        readers = [source.reader_in_graph(block_rows) for source in self.members.values()]
        bounds = tf.constant(self.starts, tf.int64)

        def read_member(number: int, unit: tf.Tensor) -> tf.data.Dataset:
            if self._counts[number] == self._counts[self._leader]:
                return readers[number](unit)
            starts = tf.constant(offsets_of(self._counts[number]), tf.int64)
            low, high = bounds[unit], bounds[unit + 1]
            first = tf.reduce_sum(tf.cast(starts <= low, tf.int64)) - 1
            stop = tf.reduce_sum(tf.cast(starts < high, tf.int64))
            blocks = tf.data.Dataset.range(first, stop).flat_map(readers[number])
            return slice_rows(blocks, low - starts[first], high - starts[first]).rebatch(block_rows)

        def read(unit: tf.Tensor) -> tf.data.Dataset:
            members = tuple(read_member(number, unit) for number in range(len(readers)))
            return tf.data.Dataset.zip(members).map(lambda *blocks: self.joined(blocks))

        return read

    def first_faults(self) -> Iterator[Mismatch]:
        for member in self.members.values():
            yield from member.first_faults()

    def identity(self) -> object:
        return {name: member.identity() for name, member in self.members.items()}

    def fingerprint(self) -> str:
        return fingerprints.of_values(sorted(x.fingerprint() for x in self.members.values()))

    def content(self) -> fingerprints.Content:
        return files_content([file for member in self.members.values() for file in member.files])

    def joined(self, blocks: Sequence[Mapping[str, object]]) -> Block:
        named = itertools.starmap(as_member, enumerate(blocks))
        return functools.reduce(dict.__or__, named, {ID: blocks[self._leader][ID]})


class _RowRanges(Wrapper):
    """Each unit is `width` rows. Each member reads those of its byte ranges that cover them."""

    inner: JoinedSource

    def __init__(self, inner: JoinedSource, width: int) -> None:
        super().__init__(inner)
        self._edges = np.append(np.arange(0, inner.starts[-1], width), inner.starts[-1])
        rows = max(width // _MEMBER_RANGES_IN_A_UNIT, 1)
        self._members = [ByteRanges(x, rows * x.stored_row_bytes) for x in inner.members.values()]
        self._member_edges = [offsets_of(each.index.counts) for each in self._members]

    def _traits(self, inner: Traits) -> Traits:
        return inner.replace(has_small_units=True)

    def list_units(self) -> Units:
        starts, firsts = self.inner.starts, self._edges[:-1]
        files = np.searchsorted(starts, firsts, "right") - 1
        return Units(np.diff(self._edges), first_id(files) + firsts - starts[files])

    def count(self, options: ReadOptions) -> np.ndarray:
        return self.units.weights

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        starts, stops = self._edges[units], self._edges[units + 1]

        def rows_of(member: ByteRanges, edges: np.ndarray) -> Rows:
            first, last = (np.searchsorted(edges, x, "right") - 1 for x in (starts, stops - 1))
            own = ranges(first, last + 1 - first)
            own = own[np.diff(own, prepend=-1) > 0]
            places = offsets_of(member.index.counts[own])[np.searchsorted(own, first)]
            return take(member.rows_of(own), ranges(places + starts - edges[first], stops - starts))

        yield lambda: self.inner.joined(list(map(rows_of, self._members, self._member_edges)))


class _JoinedDecoder(Decoder):
    def __init__(self, schema: Schema, mode: str, members: Sequence[Decoder], leader: int) -> None:
        super().__init__(schema, mode)
        self._members, self._leader = list(enumerate(members)), members[leader]

    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        def decoded(windows: Columns) -> Columns:
            own = (x.decode(of_member(n, block) | windows, options) for n, x in self._members)
            return functools.reduce(dict.__or__, map(_columns, own))

        columns, specs = decoded({}), self.schema.specs
        images = {key: str(image_of(spec, specs)) for key, spec in specs.items() if is_mask(spec)}
        windows = {
            f"features/{k}{BOX}": columns[x + BOX] for k, x in images.items() if specs[x].fit
        }
        # A mask needs its image's window first. Of that first decoding, only the window is run.
        columns = decoded(windows) if windows else columns
        return {key: columns[key] for key in self.schema.column_keys()}

    def place(self, block: Block, row: int) -> str:
        return self._leader.place(block, row)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for number, member in self._members:
            yield from member.faults(of_member(number, block))

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        found = [member.faults_in_graph(of_member(n, block)) for n, member in self._members]
        return functools.reduce(tf.data.Dataset.concatenate, found)

    def records_in(self, block: Block) -> Iterator[StoredRecords]:
        for number, member in self._members:
            yield from member.records_in(of_member(number, block))


def _columns(of_a_member: Mapping[str, object]) -> Columns:
    return {key.removeprefix("features/"): value for key, value in of_a_member.items()}
