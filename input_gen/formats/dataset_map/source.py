"""Several record sets, joined row by row."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from input_gen.engine.columns.faults import Faults
from input_gen.engine.columns.stacks import Stack
from input_gen.engine.cursor import Cursor
from input_gen.engine.decoder import Pieces, StoredDecoder
from input_gen.engine.images.decoder import is_pending
from input_gen.engine.rows import ID, RECORD, Rows, concatenate, first_id, take
from input_gen.engine.source import (
    Access,
    Medium,
    Origin,
    ReadOptions,
    Size,
    Source,
    Task,
    Units,
    Wrapper,
)
from input_gen.engine.tasks import Ready
from input_gen.errors import DataError, Mismatch
from input_gen.formats.files.digests import files_content
from input_gen.formats.files.source import ByteRanges
from input_gen.formats.records.decoder import ExampleDecoder
from input_gen.formats.records.source import RecordSource
from input_gen.io import fingerprints
from input_gen.order.offsets import offsets_of, ranges
from input_gen.order.sizes import range_bytes
from input_gen.specs.schema import Schema

_MEMBER_RANGES_IN_A_UNIT = 8  # Their edges fall anywhere, so about one more is read than is used.


class JoinedSource(Source):
    """The files of the member that has the fewest are the units, so that little is read twice.

    Args:
        members: Each member's source, whose features are this schema's columns by their keys.
    """

    def __init__(self, members: Mapping[str, RecordSource], schema: Schema, mode: str) -> None:
        self.members = dict(members)
        sources = list(members.values())
        counts = {name: x.count(ReadOptions()).tolist() for name, x in members.items()}
        if len({sum(each) for each in counts.values()}) > 1:
            found = ", ".join(f"{name!r} has {sum(each)}" for name, each in counts.items())
            raise DataError(f"A dataset map is joined row by row, but its totals differ: {found}.")
        self.counts = list(counts.values())
        self.leader = int(np.argmin([len(each) for each in self.counts]))
        self.starts = offsets_of(self.counts[self.leader])
        self.size = Size(
            example_bytes=sum(source.size.example_bytes for source in sources),
            examples=int(self.starts[-1]),
            stored_bytes=sum(source.size.stored_bytes for source in sources),
        )
        if any(source.access.medium is Medium.STORE for source in sources):
            self.access = Access(Medium.STORE)
        self.origin = Origin(
            content_key=repr({name: x.origin.content_key for name, x in members.items()}),
            needs_python=next(filter(None, (x.origin.needs_python for x in sources)), None),
        )
        self.class_names = {k: v for x in sources for k, v in x.class_names.items()}
        stored = {column_key(key): s for x in sources for key, s in x.schema.specs.items()}
        decoders = [source.decoder for source in sources]
        whole = schema.map(lambda key, own: stored[key].replace(keep_box=own.keep_box))
        self.decoder = JoinedDecoder(whole, mode, decoders, self.leader)

    def list_units(self) -> Units:
        return Units.of(self.counts[self.leader])

    def count(self, options: ReadOptions) -> np.ndarray:
        return self.units.weights

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        def cursor(source: RecordSource, counts: list[int]) -> Cursor:
            def read(file: int) -> Iterator[Rows]:
                return (task() for task in source.read(np.array([file]), options))

            return Cursor(read, counts)

        for unit in units.tolist():
            cursors = list(map(cursor, self.members.values(), self.counts))
            low, high = self.starts[unit : unit + 2].tolist()
            for start in range(low, high, options.block_rows):
                stop = min(start + options.block_rows, high)
                yield Ready(self.joined([concatenate(each.take(start, stop)) for each in cursors]))

    def split(self, window: int) -> Source:
        if not all(source.is_seekable for source in self.members.values()):
            return self
        size = self.size.example_bytes
        return _RowRanges(self, range_bytes(size, size * int(self.starts[-1]), window) // size)

    def first_faults(self) -> Iterator[Mismatch]:
        for member in self.members.values():
            yield from member.first_faults()

    def identity(self) -> object:
        return {name: member.identity() for name, member in self.members.items()}

    def fingerprint(self) -> str:
        return fingerprints.of_values(sorted(x.fingerprint() for x in self.members.values()))

    def content(self) -> fingerprints.Content:
        return files_content([file for member in self.members.values() for file in member.files])

    def joined(self, blocks: Sequence[Rows]) -> Rows:
        """Each member's ids and records, under its number."""
        columns = {ID: blocks[self.leader][ID]}
        for number, block in enumerate(blocks):
            columns[f"{number}:{ID}"] = block[ID]
            columns[f"{number}:{RECORD}"] = block[RECORD]
        return Rows.from_pydict(columns)


class _RowRanges(Wrapper):
    """Each unit is `width` rows. Each member reads those of its byte ranges that cover them."""

    inner: JoinedSource

    def __init__(self, inner: JoinedSource, width: int) -> None:
        super().__init__(inner)
        self._edges = np.append(np.arange(0, inner.starts[-1], width), inner.starts[-1])
        rows = max(width // _MEMBER_RANGES_IN_A_UNIT, 1)
        self._members = [ByteRanges(x, rows * x.stored_row_bytes) for x in inner.members.values()]
        self._member_edges = [offsets_of(each.index.counts) for each in self._members]

    def _access_from(self, inner: Access) -> Access:
        return inner._replace(has_small_units=True)

    def list_units(self) -> Units:
        starts = self.inner.starts
        firsts = self._edges[:-1]
        files = np.searchsorted(starts, firsts, "right") - 1
        return Units(np.diff(self._edges), first_id(files) + firsts - starts[files])

    def count(self, options: ReadOptions) -> np.ndarray:
        return self.units.weights

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        starts = self._edges[units]
        stops = self._edges[units + 1]

        def rows_of(member: ByteRanges, edges: np.ndarray) -> Rows:
            first, last = (np.searchsorted(edges, x, "right") - 1 for x in (starts, stops - 1))
            own = ranges(first, last + 1 - first)
            own = own[np.diff(own, prepend=-1) > 0]
            places = offsets_of(member.index.counts[own])[np.searchsorted(own, first)]
            return take(member.rows_of(own), ranges(places + starts - edges[first], stops - starts))

        yield lambda: self.inner.joined(list(map(rows_of, self._members, self._member_edges)))


class JoinedDecoder(StoredDecoder):
    """Each member parses its own records. Images come after that, as a mask's may be another's."""

    def __init__(self, schema: Schema, mode: str, members: Sequence[ExampleDecoder], leader: int):
        self._members = members
        self._leader = leader
        numbers = {key: number for number, key in enumerate(schema.specs)}
        self._columns: list[np.ndarray] = []
        self._owners: dict[int, int] = {}
        stored_specs = []
        for owner, member in enumerate(members):
            own = np.array([numbers[column_key(key)] for key in member.schema.specs])
            self._columns.append(own)
            self._owners |= dict.fromkeys([*own.tolist(), -2 - owner], owner)
            for each in member.stored_specs:
                keys = list(map(column_key, each.keys))
                stored_specs.append(dataclasses.replace(each, keys=keys, places=own[each.places]))
        images = [key for key, spec in schema.specs.items() if is_pending(spec)]
        super().__init__(schema, mode, stored_specs, images)

    def parse(self, pieces: Pieces, faults: Faults) -> list[Stack]:
        stacks = []
        for number, member in enumerate(self._members):
            own = Faults()
            stacks += member.parse([_of_member(number, piece) for piece in pieces], own)
            faults.absorb(own, self._columns[number], -2 - number)
        return stacks

    def place_of(self, row_id: int) -> str:
        return self._members[self._leader].place_of(row_id)

    def place(self, pieces: Pieces, row: int, column: int = -1) -> str:
        number = self._owners.get(column, self._leader)
        return self._members[number].place([_of_member(number, piece) for piece in pieces], row)


def column_key(of_a_member: str) -> str:
    return of_a_member.removeprefix("features/")


def _of_member(number: int, rows: Rows) -> Rows:
    return rows.select([f"{number}:{ID}", f"{number}:{RECORD}"]).rename_columns([ID, RECORD])
