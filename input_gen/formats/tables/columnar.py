"""Tables whose files have a schema, and hold their rows in groups: Parquet, Arrow and ORC."""

import abc
import functools
import itertools
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

from input_gen.engine.rows import first_id, split_id
from input_gen.errors import DataError
from input_gen.formats.files.stored_files import are_in_store, for_each, looked_at, read_bytes
from input_gen.formats.tables import nested
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.nested import Steps
from input_gen.formats.tables.opening import opened
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.table import Cells, Part, StoredColumns, Table, Wanted, matching
from input_gen.io.fingerprints import MOST_FILES

_INDEX = "index"
_STORED_INDEX = "__index_level_0__"
_MOST_BYTES_AT_ONCE = 2**24
_MOST_HIDDEN_BYTES = 2**31
WHOLE_FILE = -1
"""The group of a part that is a whole file."""
_BUFFER_BYTES = 2**16
_USUAL_COMPRESSION = 3
# Of each column, a reader holds its dictionary, and a page both as stored and inflated.
_MOST_BYTES_HELD_OF_A_COLUMN = 2**21
_first = operator.itemgetter(0)
_inflated_size = operator.attrgetter("total_uncompressed_size")


class Contents(NamedTuple):
    """What a file's footer tells. Groups' rows are `None` where only reading them would."""

    schema: pa.Schema
    sizes: list[int]
    rows: list[int] | None


class _Range(NamedTuple):
    """An index that pandas has stored as a rule, and not as a column."""

    start: int
    step: int
    rows: int


class _Plan(NamedTuple):
    """Where the wanted columns lie in the files of one schema, by their names.

    Attributes:
        plain: Those that are a field as it is, with that field's name.
        stored: The routes to all but the ranges.
    """

    plain: dict[str, str]
    nested: dict[str, Steps]
    ranges: dict[str, _Range]
    stored: tuple[Steps, ...]


class ColumnarTable(Table):
    def __init__(self, files: Sequence[TableFile], options: TableOptions) -> None:
        self._described = looked_at(files)
        self.contents = functools.cache(self._contents_of)
        for_each(self.contents, self._described)
        if len(self._described) == len(files):
            parts = [part for file in files for part in self._groups(Part(file, WHOLE_FILE, 0))]
        else:  # There are enough files to mix, and their footers would take many requests.
            parts = [Part(file, WHOLE_FILE, file.size) for file in files]
        super().__init__(files, parts, options)
        self._routes: dict[tuple[int, str], Steps | _Range] = {}
        self._counts: dict[tuple[TableFile, int], int] = {}
        self._types: dict[tuple[int, str], pa.DataType | None] = {}

    @staticmethod
    @abc.abstractmethod
    def read_contents(file: TableFile) -> Contents: ...

    @abc.abstractmethod
    def stored_batches(
        self, part: Part, routes: Sequence[Steps], rows: int
    ) -> Iterator[pa.RecordBatch]:
        """A part's rows, with at least the fields that these routes begin at."""

    def columns_of(self, file: TableFile) -> Mapping[str, pa.DataType]:
        schema = self.contents(file).schema
        named = {x: pa.int64() for x in _ranges_in(schema) if x != _INDEX and self._route(file, x)}
        fields = (x for x in schema if not x.name.startswith("__index_level_"))
        found = (each for x in fields for each in nested.columns_in(x.type, (x.name,)))
        return {"/".join(steps): kind for steps, kind in found} | named

    def type_of(self, file: TableFile, name: str) -> pa.DataType | None:
        schema = self.contents(file).schema
        route = self._route(file, name)
        if isinstance(route, _Range) or not route:
            if route:
                return pa.int64()
            return None
        key = (id(schema), name)
        if key not in self._types:
            self._types[key] = nested.type_at(schema.field(route[0]).type, route[1:])
        return self._types[key]

    def described_files(self) -> Sequence[TableFile]:
        by_schema: dict[int, TableFile] = {}
        for file in self.files if self._describes_all else self._described:
            contents = self.contents(file)
            if any(contents.rows or contents.sizes):  # Spark's empty parts may lack columns.
                by_schema.setdefault(id(contents.schema), file)
        return list(by_schema.values())

    def is_from_pandas(self) -> bool:
        return any(self.contents(file).schema.pandas_metadata for file in self.described_files())

    def layout_of(self, file: TableFile) -> object:
        return id(self.contents(file).schema)

    def read(self, part: int, wanted: Wanted, rows: int) -> Iterator[Callable[[], Cells]]:
        own = self.parts[part]
        names = tuple(wanted)
        plan = self.fact(
            ColumnarTable._plan, own.file, names, key=(self.layout_of(own.file), names)
        )
        ranges = {name: route for name, route in plan.ranges.items() if self._route(own.file, name)}
        before = self._rows_before(own) if ranges else 0

        def cells(batch: pa.RecordBatch, first: int) -> Cells:
            numbers = np.arange(first, first + len(batch))
            arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
            columns = dict(zip(plan.plain, map(arrays.get, plan.plain.values()), strict=True))
            for name, route in plan.nested.items():
                try:
                    columns[name] = nested.select(arrays[route[0]], route[1:]).as_array()
                except pa.ArrowException as error:
                    raise DataError(f"{own.file.path}, column {name!r}: {error}.") from None
            for name, (start, step, _) in ranges.items():
                columns[name] = pa.array(start + step * (before + numbers))
            return Cells(ids=first_id(part) + numbers, columns=StoredColumns(columns))

        done = 0
        for group in self._groups(own):
            for batch in filter(len, self.stored_batches(group, plan.stored, rows)):
                yield functools.partial(cells, batch, done)
                done += len(batch)

    def count(self, parts: Sequence[int]) -> list[int]:
        own = [self.parts[part] for part in parts]
        for_each(self.contents, list({part.file: None for part in own if part.group == WHOLE_FILE}))
        return [sum(map(self._count, self._groups(part))) for part in own]

    def place(self, row_id: int) -> str:
        part, index = split_id(row_id)
        own = self.parts[part]
        return f"{own.file.path}, row {self._rows_before(own) + index}"

    def estimate_rows(self) -> int:
        rows = self.count([0])[0] * sum(part.size for part in self.parts)
        return max(rows // max(self.parts[0].size, 1), 1)

    def stored_row_bytes(self, wanted: Wanted) -> int:
        return 1

    def bytes_while_open(self, wanted: Wanted) -> int:
        return _USUAL_COMPRESSION * self._largest_group().size  # It is read whole.

    def _contents_of(self, file: TableFile) -> Contents:
        return _contents_of(type(self), file)

    def _groups(self, part: Part) -> list[Part]:
        """Those that may hold rows."""
        if part.group != WHOLE_FILE:
            return [part]
        _, sizes, rows = self.contents(part.file)
        groups = (Part(part.file, group, size) for group, size in enumerate(sizes))
        return [each for each in groups if rows is None or rows[each.group]]

    def _largest_group(self) -> Part:
        parts = self.parts
        if parts[0].group == WHOLE_FILE:
            files = [*self._described, max(self.files, key=lambda file: file.size)]
            parts = [group for file in files for group in self._all_groups(file)]
        return max(parts, key=lambda each: each.size)

    def _rows_before(self, part: Part) -> int:
        return sum(self._count(Part(part.file, group, 0)) for group in range(part.group))

    def _count(self, part: Part) -> int:
        schema, _, rows = self.contents(part.file)
        if rows is not None:
            return rows[part.group]
        key = (part.file, part.group)
        if key not in self._counts:
            self._counts[key] = sum(
                map(len, self.stored_batches(part, [(schema.names[0],)], 2**20))
            )
        return self._counts[key]

    def _plan(self, file: TableFile, names: Sequence[str]) -> _Plan:
        schema = self.contents(file).schema
        plain = {}
        others = {}
        ranges = {}
        stored = []
        for name in names:
            route = self._route_in_schema(file, name)
            if isinstance(route, _Range):
                ranges[name] = route
            elif route:
                stored.append(route)
                if len(route) == 1 and nested.is_plain(schema.field(route[0]).type):
                    plain[name] = route[0]
                else:
                    others[name] = route
        # With no column at all, Arrow could not tell how many rows there are.
        return _Plan(plain, others, ranges, tuple(stored or [(schema.names[0],)]))

    def _route(self, file: TableFile, name: str) -> Steps | _Range:
        route = self._route_in_schema(file, name)
        # A part of a frame, such as a partition, is saved with the range of the whole.
        if isinstance(route, _Range) and route.rows != sum(
            map(self._count, self._all_groups(file))
        ):
            return ()
        return route

    def _route_in_schema(self, file: TableFile, name: str) -> Steps | _Range:
        schema = self.contents(file).schema
        key = (id(schema), name)
        if key not in self._routes:
            match = functools.partial(matching, file=file)
            # A search for each of many columns would take quadratic time.
            route: Steps | _Range = (name,) * (schema.get_field_index(name) >= 0)
            route = route or nested.find(pa.struct(schema), name, match)
            route = route or _ranges_in(schema).get(name, ())
            if not route and name == _INDEX and _STORED_INDEX in schema.names:
                route = (_STORED_INDEX,)
            self._routes[key] = route
        return self._routes[key]

    def _all_groups(self, file: TableFile) -> list[Part]:
        return self._groups(Part(file, WHOLE_FILE, 0))


class ParquetTable(ColumnarTable):
    @staticmethod
    def read_contents(file: TableFile) -> Contents:
        with opened(file) as stream:
            reader = _parquet_reader(stream, _footer_of(file))
            groups = list(map(reader.metadata.row_group, range(reader.num_row_groups)))
            # Parts are weighed by their rows, so that a window takes evenly from all.
            rows = [group.num_rows for group in groups]
            return Contents(reader.schema_arrow, rows, rows)

    def stored_row_bytes(self, wanted: Wanted) -> int:
        return max(sum(self._largest_columns(wanted)) // self._largest_group().size, 1)

    def bytes_while_open(self, wanted: Wanted) -> int:
        sizes = self._largest_columns(wanted)
        if are_in_store(self.files):  # A row group is fetched before it is read.
            return sum(sizes)
        return sum(min(size, _MOST_BYTES_HELD_OF_A_COLUMN) for size in sizes)

    def _largest_columns(self, wanted: Wanted) -> list[int]:
        """The inflated sizes of the wanted columns in the row group that has the most rows."""
        part = self._largest_group()
        routes = [route for name in wanted if (route := self._route(part.file, name))]
        group = _footer_of(part.file).row_group(part.group)
        leaves, _ = self._leaves(
            part.file, [route for route in routes if not isinstance(route, _Range)]
        )
        return [group.column(leaf).total_uncompressed_size for leaf in leaves]

    def _leaves(self, file: TableFile, routes: Sequence[Steps]) -> tuple[list[int], list[int]]:
        """The stored columns that these routes lead into, and those of them that are no numbers."""
        # Files with one schema have the same stored columns, in the same order.
        return self.fact(
            ParquetTable._find_leaves, file, routes, key=(self.layout_of(file), *routes)
        )

    def _find_leaves(self, file: TableFile, routes: Sequence[Steps]) -> tuple[list[int], list[int]]:
        reader = _parquet_reader(pa.BufferReader(b""), _footer_of(file))
        numbers = {x.name for x in self.contents(file).schema if pa.types.is_primitive(x.type)}
        others = [route for route in routes if route[0] not in numbers]
        return _leaves(reader, routes), _leaves(reader, others)

    def stored_batches(
        self, part: Part, routes: Sequence[Steps], rows: int
    ) -> Iterator[pa.RecordBatch]:
        footer = _footer_of(part.file)
        (leaves, unbounded) = self._leaves(part.file, routes)
        group = footer.row_group(part.group)
        with opened(part.file, map(_range_of, map(group.column, leaves))) as stream:
            reader = _parquet_reader(stream, footer)
            if rows < group.num_rows < 1.5 * rows:  # A short second block costs nearly as much.
                rows = group.num_rows
            # A dictionary hides how large the rows are. At worst, each repeats all of it.
            largest = max(map(_inflated_size, map(group.column, unbounded)), default=1)
            size = min(max(_MOST_HIDDEN_BYTES // max(largest, 1), 1), rows)
            for batch in reader.iter_batches(size, [part.group], leaves, use_threads=False):
                affordable = len(batch) * _MOST_BYTES_AT_ONCE // (batch.get_total_buffer_size() + 1)
                reader.set_batch_size(min(max(affordable, 1), rows))
                yield batch


class ArrowTable(ColumnarTable):
    """Arrow's file format, which Feather is too, or its stream format, which is one part."""

    @staticmethod
    def read_contents(file: TableFile) -> Contents:
        with opened(file) as stream:
            reader = _arrow_reader(file, stream, None)
            groups = getattr(reader, "num_record_batches", 1)
            return Contents(reader.schema, [file.size // max(groups, 1)] * groups, None)

    def stored_batches(
        self, part: Part, routes: Sequence[Steps], rows: int
    ) -> Iterator[pa.RecordBatch]:
        names = self.contents(part.file).schema.names
        wanted = set(map(_first, routes))
        fields = list(itertools.compress(itertools.count(), map(wanted.__contains__, names)))
        with opened(part.file) as stream:
            reader = _arrow_reader(part.file, stream, fields)
            is_stream = isinstance(reader, pa.RecordBatchReader)
            for batch in reader if is_stream else [reader.get_batch(part.group)]:
                batch.validate(full=True)  # Its offsets come from the file as they are.
                yield from _in_slices(batch, rows)


class OrcTable(ColumnarTable):
    @staticmethod
    def read_contents(file: TableFile) -> Contents:
        with opened(file) as stream:
            reader = pyarrow.orc.ORCFile(stream)
            stripes = reader.nstripes
            rows = [reader.nrows] if reader.nstripes == 1 else None
            return Contents(reader.schema, [file.size // max(stripes, 1)] * stripes, rows)

    def stored_batches(
        self, part: Part, routes: Sequence[Steps], rows: int
    ) -> Iterator[pa.RecordBatch]:
        with opened(part.file) as stream:
            names = list(dict.fromkeys(map(_first, routes)))
            stripe = pyarrow.orc.ORCFile(stream).read_stripe(part.group, names)
        yield from _in_slices(stripe, rows)


_schemas: dict[bytes, pa.Schema] = {}


@functools.lru_cache(2**16)
def _contents_of(kind: type[ColumnarTable], file: TableFile) -> Contents:
    """Files with equal schemas get the same object, by which their columns are found only once."""
    contents = kind.read_contents(file)
    is_from_pandas = contents.schema.pandas_metadata is not None
    ranges = json.dumps([is_from_pandas, _ranges_in(contents.schema)]).encode()
    key = contents.schema.remove_metadata().serialize().to_pybytes() + ranges
    return contents._replace(schema=_schemas.setdefault(key, contents.schema))


@functools.lru_cache(2 * MOST_FILES)
def _footer_of(file: TableFile) -> pq.FileMetaData:
    """A large file has a long footer, which is needed for each of its groups."""
    with opened(file) as stream:
        return _parquet_reader(stream, None).metadata


def _parquet_reader(stream: Any, footer: pq.FileMetaData | None) -> pq.ParquetReader:
    """`ParquetFile` wraps this, and goes through all the columns in Python as it opens."""
    reader = pq.ParquetReader()
    reader.open(
        stream,
        metadata=footer,
        pre_buffer=False,  # Without both of these, a whole row group is read at once.
        buffer_size=_BUFFER_BYTES,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # Nanoseconds reach only from 1677 to 2262.
        arrow_extensions_enabled=True,
    )
    return reader


def _range_of(column: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(column.dictionary_page_offset or column.data_page_offset, column.data_page_offset)
    return start, start + column.total_compressed_size


def _leaves(reader: pq.ParquetReader, routes: Sequence[Steps]) -> list[int]:
    """The numbers of the stored columns that these routes lead into."""
    schema = reader.schema_arrow
    starts = set()
    for route in routes:
        kind = schema.field(route[0]).type
        depth = 1
        while depth < len(route) and pa.types.is_struct(kind):
            kind = kind.field(route[depth]).type
            depth = depth + 1
        starts.add(route[:depth])
    return [
        number
        for number, path in enumerate(reader.column_paths)
        if not starts.isdisjoint(itertools.accumulate((name,) for name in path))
    ]


def _arrow_reader(file: TableFile, stream: Any, fields: list[int] | None) -> Any:
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    is_stream = read_bytes(file, 0, 1) != b"A"
    return (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stream, options=options)


def _in_slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    return (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _ranges_in(schema: pa.Schema) -> dict[str, _Range]:
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    return {
        str(each["name"] or _INDEX): _Range(
            each["start"], each["step"], len(range(each["start"], each["stop"], each["step"]))
        )
        for each in indexes
        if isinstance(each, dict)
    }
