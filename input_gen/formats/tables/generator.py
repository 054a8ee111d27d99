"""Tables: Parquet, Arrow, ORC, CSV, JSON lines, lines of text, Delta Lake and Iceberg."""

import dataclasses
import datetime
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from input_gen.binding import (
    ChoosePin,
    binding_of,
    derived,
    given_transform_options,
    label_keys_of,
    transform_options,
    weight_key_of,
)
from input_gen.engine.source import Source
from input_gen.formats.files.patterns import FilePatterns, as_list, split_patterns
from input_gen.formats.tables.files import TableFile, find_tables
from input_gen.formats.tables.logged import Pin, logged_table_at
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.partitions import Choice
from input_gen.generator import BuiltInGenerator
from input_gen.io.stores.lookups import caching_lookups
from input_gen.modes import TRAIN
from input_gen.registry import register
from input_gen.specs.expected import Expected
from input_gen.specs.hidden import Hidden
from input_gen.specs.schema import Schema, flatten_pair, stored_name
from input_gen.transforms.nulls import KeepNulls

if TYPE_CHECKING:
    from input_gen.formats.lakehouse.snapshot import Snapshots
    from input_gen.formats.tables.reader import TableReader

OPTIONS = tuple(field.name for field in dataclasses.fields(TableOptions))
"""The arguments that say how a table is written, and what to infer of it."""


@register("table")
class TableInputGenerator(BuiltInGenerator):
    """Reads tables: Parquet, Arrow, ORC, CSV, JSON lines, text, Delta Lake or Iceberg.

    With specs, it reads only the columns that they name. Without specs, it reads every column, and
    infers the specs from the data.

    Args:
        file_patterns: Files, glob patterns or folders. Folders are searched recursively. For a
            Delta or Iceberg table, give the table's folder, one of its partition folders, or an
            Iceberg metadata file; deleted rows are then left out.
        format: `"parquet"`, `"arrow"`, `"orc"`, `"csv"`, `"jsonl"` or `"text"`. With `"text"`, each
            line is an example with the one feature `text`. By default the format is detected from
            the files.
        partitions: Which partition folders, named `key=value`, to read. It is a dict from each key
            to a value, a list of values, or an inclusive range `(first, last)`.
        column_names: The column names, for CSV files that have no header.
        delimiter: The separator between CSV cells. `" "` matches any run of blanks. By default it
            is detected from the files.
        quoting: How a quote is escaped inside a CSV cell: `"double"`, `"backslash"`, or `"none"` if
            cells are never quoted. By default it is detected from the files.
        na_values: Additional strings to read as null in text formats: a list for all columns, or a
            dict of lists by column.
        list_separator: The separator between the items of a list inside a text cell.
        encoding: The character encoding of text files.
        exclude: Columns to leave out when the specs are inferred.
        dtypes: A dict from column names to the dtypes to use when the specs are inferred. `"date"`
            and `"datetime"` are accepted too.
        version: The Delta version, Iceberg snapshot id or point in time to read. By default the
            latest version is read.
        **options: See `InputGenerator`.
    """

    def __init__(
        self,
        file_patterns: FilePatterns,
        *,
        format: str | None = None,
        partitions: Mapping[str, Any] | None = None,
        column_names: Sequence[str] | None = None,
        delimiter: str | None = None,
        na_values: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        list_separator: str | None = None,
        encoding: str = "utf-8",
        quoting: str | None = None,
        exclude: Sequence[str] = (),
        dtypes: Mapping[str, Any] | None = None,
        version: int | str | datetime.datetime | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        as_list(file_patterns)
        Choice(partitions)
        self.file_patterns = file_patterns
        self.format = format
        self.partitions = partitions
        self.column_names = column_names
        self.delimiter = delimiter
        self.na_values = na_values
        self.list_separator = list_separator
        self.encoding = encoding
        self.quoting = quoting
        self.exclude = exclude
        self.dtypes = dtypes
        self.version = version
        self.table_options()
        self._readers: dict[object, TableReader] = {}

    def table_options(self) -> TableOptions:
        return TableOptions.of(**{name: getattr(self, name) for name in OPTIONS})

    @caching_lookups()
    def table_files(self) -> Sequence[TableFile]:
        logged = self._logged_tables()
        if len(logged) < len(split_patterns(self.file_patterns, binding_of(self).folder)):
            if self.version is not None:
                raise ValueError("version is for Delta Lake and Iceberg tables, but this is none.")
            return find_tables(self.file_patterns, binding_of(self).folder, Choice(self.partitions))
        from input_gen.formats.lakehouse.snapshot import each_row_once

        def pin(table: "Snapshots") -> Pin:
            return binding_of(self).pins.get(table.key) or table.as_given(self.version)

        return each_row_once(file for table in logged for file in table.files(pin(table)))

    @caching_lookups()
    def _logged_tables(self) -> "list[Snapshots]":
        patterns = split_patterns(self.file_patterns, binding_of(self).folder)
        found = list(filter(None, map(logged_table_at, patterns)))
        if not found:
            return []
        from input_gen.formats.lakehouse.snapshot import snapshots_of

        return snapshots_of(found, Choice(self.partitions))

    def with_table_versions(self, pin: ChoosePin) -> "TableInputGenerator":
        tables = self._logged_tables()
        if not tables:
            return self
        return derived(self, pins={each.key: pin(each, self.version) for each in tables})

    def make_source(self, mode: str) -> Source:
        return self._source(mode, {})

    def make_source_with_hidden(self, mode: str, schema: Schema, hidden: Hidden) -> Source:
        return self._source(mode, hidden)  # Inferred specs stay so, and are checked as such.

    def _as_expected(self, expected: Expected, describe_data: Callable[[], Schema]) -> Schema:
        return describe_data()  # The reader has not even looked at the columns that are known.

    def describe_stored_data(self, mode: str, keys: Sequence[str]) -> Schema:
        return Schema(self.table_reader().specs_of(keys, "key"))

    def _source(self, mode: str, hidden: Hidden) -> Source:
        weights = transform_options(self).weight_keys | given_transform_options(self).weight_keys
        if mode != TRAIN and (key := weight_key_of(binding_of(self).model)):
            weights.add(key)
        settle = functools.partial(self._schema, mode)
        keeps_nulls = any(isinstance(x, KeepNulls) for x in transform_options(self).transforms)
        reader = self.table_reader()
        fills_nulls = not (binding_of(self).reading or keeps_nulls)
        options = transform_options(self)
        keys = [key for x in options.joins.values() if mode in x.modes for key in x.keys_read]
        keys += [group.key for group in options.groups if mode in group.modes]
        return reader.source(
            settle, mode, hidden, may_lack=weights, keys=keys, fills_nulls=fills_nulls
        )

    def table_reader(self) -> "TableReader":
        # Arrow is loaded only now, so that a version which does not suit NumPy stops nothing else.
        from input_gen.formats.tables.reader import TableReader

        given = flatten_pair(self.feature_spec, self.label_spec).items()
        names = tuple(spec.name or stored_name(path) for path, spec in given)
        keys = label_keys_of(self)
        has_features = self.feature_spec is not None
        facts = (tuple(self.table_files()), self.table_options(), names, tuple(keys), has_features)
        reader = self._readers.get(facts)
        if reader is None:
            self._readers.clear()
            self._readers[facts] = reader = TableReader(*facts)
        return reader.expecting(binding_of(self).expected or Expected())
