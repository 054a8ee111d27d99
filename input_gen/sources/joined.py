"""Several record sets, joined row by row."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from input_gen.base import fingerprints
from input_gen.base.errors import DataError, Mismatch
from input_gen.columns.blocks import Block, slice_rows
from input_gen.columns.cursor import Cursor
from input_gen.columns.kept_pixels import KeptPixels
from input_gen.columns.rows import ID, Rows, concatenate, first_id, offsets_of, ranges
from input_gen.order.by_chunks import Chunks, Held
from input_gen.order.options import Order
from input_gen.order.shares import Slice
from input_gen.order.sizes import chunking, window_examples
from input_gen.runtime.site import Site
from input_gen.sources.decoder import Decoder, StoredRows
from input_gen.sources.members import as_member, of_member
from input_gen.sources.records import RecordSource
from input_gen.sources.source import PartedSource, ReadInGraph, Traits, Visit, rows_of, sizes_of
from input_gen.specs.feature_spec import is_mask
from input_gen.specs.schema import BOX, Columns, Schema, image_of

_MEMBER_CHUNKS_IN_A_CHUNK = 8  # Their edges fall anywhere, so about one more is read than is used.


class JoinedSource(PartedSource):
    """The files of the member that has the fewest are the parts, so that little is read twice.

    Args:
        members: Each member's source, whose features are this schema's columns by their keys.
    """

    def __init__(self, members: Mapping[str, RecordSource], schema: Schema, mode: str) -> None:
        self.members, sources = dict(members), list(members.values())
        counts = {name: x.count(x.whole_parts(), Visit()) for name, x in members.items()}
        if len({sum(each) for each in counts.values()}) > 1:
            found = ", ".join(f"{name!r} has {sum(each)}" for name, each in counts.items())
            raise DataError(f"A dataset map is joined row by row, but its totals differ: {found}.")
        self._counts = list(counts.values())
        self._leader = int(np.argmin([len(each) for each in self._counts]))
        self.sizes = self._counts[self._leader]
        self._starts = offsets_of(self.sizes)
        self.signature = self._joined([source.signature for source in sources])
        self.traits = Traits(
            example_bytes=sum(source.traits.example_bytes for source in sources),
            examples=sum(self.sizes),
            stored_bytes=sum(sum(source.sizes) for source in sources),
            needs_python=next(filter(None, (x.traits.needs_python for x in sources)), None),
            is_in_store=any(source.traits.is_in_store for source in sources),
            is_remote=all(source.traits.is_remote for source in sources),
            content_key=repr({name: x.traits.content_key for name, x in members.items()}),
            class_names={k: v for x in sources for k, v in x.traits.class_names.items()},
        )
        stored = {key: s for x in sources for key, s in _columns(x.schema.specs).items()}
        decoders = [source.decoder for source in sources]
        whole = schema.map(lambda key, own: stored[key].replace(keep_box=own.keep_box))
        self.decoder = _JoinedDecoder(whole, mode, decoders, self._leader)

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        def cursor(source: RecordSource, counts: list[int]) -> Cursor:
            return Cursor(lambda file: source.read(Slice(file), visit), len(counts), counts)

        def whole() -> Iterator[Rows]:
            cursors = list(map(cursor, self.members.values(), self._counts))
            low, high = self._starts[piece.part : piece.part + 2].tolist()
            for start in range(low, high, visit.block_rows):
                stop = min(start + visit.block_rows, high)
                yield self._joined([concatenate(each.take(start, stop)) for each in cursors])

        return rows_of(piece, whole())

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int]:
        return sizes_of(pieces, [self.sizes[piece.part] for piece in pieces])

    def chunks(self, order: Order) -> Chunks | None:
        is_seekable = all(source.is_seekable for source in self.members.values())
        return _JoinedChunks(self, order) if is_seekable else None

    def reader_in_graph(self, site: Site, block_rows: int) -> ReadInGraph:
        readers = [source.reader_in_graph(site, block_rows) for source in self.members.values()]
        bounds = tf.constant(self._starts, tf.int64)

        def read_member(number: int, part: tf.Tensor) -> tf.data.Dataset:
            if self._counts[number] == self.sizes:
                return readers[number](part)
            starts = tf.constant(offsets_of(self._counts[number]), tf.int64)
            low, high = bounds[part], bounds[part + 1]
            first = tf.reduce_sum(tf.cast(starts <= low, tf.int64)) - 1
            stop = tf.reduce_sum(tf.cast(starts < high, tf.int64))
            blocks = tf.data.Dataset.range(first, stop).flat_map(readers[number])
            return slice_rows(blocks, low - starts[first], high - starts[first]).rebatch(block_rows)

        def read(part: tf.Tensor) -> tf.data.Dataset:
            members = tuple(read_member(number, part) for number in range(len(readers)))
            return tf.data.Dataset.zip(members).map(lambda *blocks: self._joined(blocks))

        return read

    def first_faults(self) -> Iterator[Mismatch]:
        for member in self.members.values():
            yield from member.first_faults()

    def identity(self) -> object:
        return {name: member.identity() for name, member in self.members.items()}

    def fingerprint(self) -> str:
        return fingerprints.of_values(sorted(x.fingerprint() for x in self.members.values()))

    def _joined(self, blocks: Sequence[Mapping[str, object]]) -> Block:
        named = itertools.starmap(as_member, enumerate(blocks))
        return functools.reduce(dict.__or__, named, {ID: blocks[self._leader][ID]})


class _JoinedChunks(Chunks):
    """A chunk is a range of rows. Each member reads those of its own, finer ones that cover it."""

    def __init__(self, source: JoinedSource, order: Order) -> None:
        size, total = source.traits.example_bytes, sum(source.sizes)
        window = order.window or window_examples(size, total * size)  # It is in several buffers.
        chunk_bytes, self.per_window = chunking(size, total * size, window, order.lanes.count)
        rows = chunk_bytes // size
        self._source, self._edges = source, np.append(np.arange(0, total, rows), total)
        self.count = len(self._edges) - 1
        self._members = [
            x.chunks_of(max(rows // _MEMBER_CHUNKS_IN_A_CHUNK, 1) * x.traits.example_bytes, 1)
            for x in source.members.values()
        ]
        self._member_edges = [offsets_of(each.sizes()) for each in self._members]

    def sizes(self) -> np.ndarray:
        return np.diff(self._edges)

    def first_ids(self) -> np.ndarray:
        starts = offsets_of(self._source.sizes)
        parts = np.searchsorted(starts, self._edges[:-1], "right") - 1
        return first_id(parts) + self._edges[:-1] - starts[parts]

    def read(self, chunks: np.ndarray, epoch: int = 0) -> Held:
        starts, stops = self._edges[chunks], self._edges[chunks + 1]
        members = []
        for member, edges in zip(self._members, self._member_edges, strict=True):
            first, last = (np.searchsorted(edges, x, "right") - 1 for x in (starts, stops - 1))
            own = np.sort(ranges(first, last + 1 - first))
            own = own[np.diff(own, prepend=-1) > 0]  # `np.unique` takes ten times as long.
            held = member.read(own)
            places = offsets_of(held.sizes)[np.searchsorted(own, first)] + starts - edges[first]
            members.append((held, ranges(places, stops - starts)))
        return Held(
            stops - starts,
            lambda numbers: self._source._joined([x.take(rows[numbers]) for x, rows in members]),
        )


class _JoinedDecoder(Decoder):
    def __init__(self, schema: Schema, mode: str, members: Sequence[Decoder], leader: int) -> None:
        super().__init__(schema, mode)
        self._members, self._leader = list(enumerate(members)), members[leader]

    def decode(self, block: Block, seed: tf.Tensor | None, site: Site) -> Columns:
        def decoded(windows: Columns) -> Columns:
            own = (x.decode(of_member(n, block) | windows, seed, site) for n, x in self._members)
            return functools.reduce(dict.__or__, map(_columns, own))

        columns, specs = decoded({}), self.schema.specs
        images = {key: str(image_of(spec, specs)) for key, spec in specs.items() if is_mask(spec)}
        windows = {
            f"features/{k}{BOX}": columns[x + BOX] for k, x in images.items() if specs[x].fit
        }
        # A mask needs its image's window first. Of that first decoding, only the window is run.
        columns = decoded(windows) if windows else columns
        return {key: columns[key] for key in self.schema.column_keys()}

    def keep_pixels(self, kept: KeptPixels) -> None:
        for _, member in self._members:
            member.keep_pixels(kept)

    def place(self, block: Block, row: int) -> str:
        return self._leader.place(block, row)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for number, member in self._members:
            yield from member.faults(of_member(number, block))

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        found = [member.faults_in_graph(of_member(n, block)) for n, member in self._members]
        return functools.reduce(tf.data.Dataset.concatenate, found)

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        for number, member in self._members:
            yield from member.records_in(of_member(number, block))


def _columns(of_a_member: Mapping[str, object]) -> Columns:
    return {key.removeprefix("features/"): value for key, value in of_a_member.items()}
