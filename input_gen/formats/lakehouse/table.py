"""`LiveTable`: a version's Parquet files, with today's columns and without the deleted rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from input_gen.errors import DataError
from input_gen.formats.lakehouse.log import Entry
from input_gen.formats.lakehouse.schemas import absent, conformed, is_unchanged, stored_field
from input_gen.formats.tables.columnar import WHOLE_FILE, ColumnarTable, Contents, ParquetTable
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.nested import Steps
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.table import Part, Wanted
from input_gen.io.fingerprints import of_values
from input_gen.order.offsets import offsets_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class LiveFile(TableFile):
    """A data file as one version has it.

    Attributes:
        title: That version and the chosen partitions, in words.
        place: The same for every version.
        name: What a model folder knows the rows of all its chosen files by.
        columns: A digest of the `schema`.
    """

    title: str
    place: str
    name: str
    columns: str
    deleted_digest: str
    entry: Entry = dataclasses.field(compare=False)
    schema: pa.Schema = dataclasses.field(compare=False)

    @property
    def qualifiers(self) -> tuple[str, ...]:
        return *super().qualifiers, self.columns, self.deleted_digest

    @property
    def live_rows(self) -> int | None:
        if self.entry.rows is None:
            return None
        return self.entry.rows - len(self.entry.deleted)


class _Sources(NamedTuple):
    """How the files of one stored schema give some of today's columns.

    Attributes:
        stored: What to read.
        unchanged: The stored columns that serve as they are.
        others: Each other field, with its stored column if it has one.
        names: Today's names of those two, in turn.
    """

    stored: list[Steps]
    unchanged: list[str]
    others: list[tuple[pa.Field, str | None]]
    names: list[str]


class LiveTable(ColumnarTable):
    """A row's number counts only the live rows before it."""

    def __init__(self, files: Sequence[TableFile], options: TableOptions) -> None:
        live = [file for file in files if isinstance(file, LiveFile)]
        if len(live) < len(files) or len({file.columns for file in live}) > 1:
            raise DataError(
                f"The patterns name {live[0].title} and data with other columns or of another "
                "kind. Give each a generator of its own, and mix those."
            )
        self._schema = live[0].schema
        self._stored = ParquetTable(files, options)
        self.title = ", ".join(dict.fromkeys(file.title for file in live))
        names = sorted({file.name for file in live})
        self.name = of_values(names) if len(names) > 1 else names[0]
        super().__init__(files, options)
        # The log gives these columns with their types, and a transform's value is no column.
        self.partitions = {k: x for k, x in self.partitions.items() if k in self._schema.names}

    @staticmethod
    def read_contents(file: TableFile) -> Contents:
        return ParquetTable.read_contents(file)

    def count(self, parts: Sequence[int]) -> list[int]:
        own = [self.parts[part] for part in parts]
        told = [cast(LiveFile, x.file).live_rows if x.group == WHOLE_FILE else None for x in own]
        counted = iter(super().count([x for x, n in zip(parts, told, strict=True) if n is None]))
        return [next(counted) if rows is None else rows for rows in told]

    def place(self, row_id: int) -> str:
        return " live row".join(super().place(row_id).rsplit(" row", 1))

    def stored_row_bytes(self, wanted: Wanted) -> int:
        return self._stored.stored_row_bytes(self._as_stored(wanted))

    def bytes_while_open(self, wanted: Wanted) -> int:
        return self._stored.bytes_while_open(self._as_stored(wanted))

    def column(self, name: str) -> pa.ChunkedArray:
        parts = (group for part in self.parts for group in self._groups(part))
        chunks = [x[name] for part in parts for x in self.stored_batches(part, [(name,)], 2**20)]
        return pa.chunked_array(chunks, None if chunks else self._schema.field(name).type)

    def _contents_of(self, file: TableFile) -> Contents:
        ends = offsets_of(np.array(self._stored.contents(file).rows, np.int64))
        deleted = np.searchsorted(cast(LiveFile, file).entry.deleted, ends)
        rows = (np.diff(ends) - np.diff(deleted)).tolist()
        return Contents(self._schema, rows, rows)

    def stored_batches(
        self, part: Part, routes: Sequence[Steps], rows: int
    ) -> Iterator[pa.RecordBatch]:
        entry = cast(LiveFile, part.file).entry
        schema, _, groups = self._stored.contents(part.file)
        told = frozenset(entry.constants if entry.overrules else ())
        plan = self.fact(LiveTable._sources, schema, routes, told, key=(id(schema), told, *routes))
        first = sum((groups or [])[: part.group])
        for batch in self._stored.stored_batches(part, plan.stored, rows):
            low, high = np.searchsorted(entry.deleted, [first, first + len(batch)])
            are_live = np.ones(len(batch), bool)
            are_live[entry.deleted[low:high] - first] = False
            first += len(batch)
            if high > low:
                batch = batch.filter(pa.array(are_live))
            arrays = batch.select(plan.unchanged).columns
            for field, name in plan.others:
                if name:
                    arrays.append(_stored(batch[name], field, entry))
                else:
                    arrays.append(_unstored(field, entry, len(batch)))
            yield pa.RecordBatch.from_arrays(arrays, plan.names)

    def _sources(
        self, stored: pa.Schema, routes: Sequence[Steps], told: frozenset[str]
    ) -> _Sources:
        unchanged = {}
        others = []
        for name in dict.fromkeys(route[0] for route in routes):
            field = self._schema.field(name)
            source = None if name in told else self._source_of(field, stored)
            if source and is_unchanged(stored.field(source).type, field.type):
                unchanged[name] = source
            else:
                others.append((field, source))
        read = [*unchanged.values(), *(source for _, source in others if source)]
        return _Sources(
            stored=[(source,) for source in read or stored.names[:1]],
            unchanged=list(unchanged.values()),
            others=others,
            names=[*unchanged, *(field.name for field, _ in others)],
        )

    def _source_of(self, field: pa.Field, stored: pa.Schema) -> str | None:
        key = (id(stored), field.name)
        if key not in self.facts:
            found = stored_field(field, list(stored))
            self.facts[key] = found and found.name
        return cast(str | None, self.facts[key])

    def _as_stored(self, wanted: Wanted) -> Wanted:
        """For estimates, by the names that the first file has."""
        file = self.files[0]
        routes = (route for name in wanted if (route := self._route(file, name)))
        schema = self._stored.contents(file).schema
        names = (self._source_of(self._schema.field(route[0]), schema) for route in routes)
        return dict.fromkeys(filter(None, names))


def _stored(array: pa.Array, field: pa.Field, entry: Entry) -> pa.Array:
    try:
        return conformed(array, field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"{entry.path} stores {field.name!r} as {array.type}, and the table's type for it, "
            f"{field.type}, cannot hold that: {error}. Write the table anew with a wider type."
        ) from None


def _unstored(field: pa.Field, entry: Entry, count: int) -> pa.Array:
    if field.name not in entry.constants:
        return absent(field, count)
    return pa.repeat(pa.scalar(entry.constants[field.name], field.type), count)
