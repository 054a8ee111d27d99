"""Opens files as the table of their format."""

import re
from collections.abc import Callable, Collection, Sequence

from input_gen.errors import DataError
from input_gen.formats.files.stored_files import for_each, looked_at
from input_gen.formats.lakehouse.table import LiveFile, LiveTable
from input_gen.formats.tables.columnar import ArrowTable, OrcTable, ParquetTable
from input_gen.formats.tables.decoding import head_of
from input_gen.formats.tables.delimited import CsvTable
from input_gen.formats.tables.dialect import seems_delimited
from input_gen.formats.tables.files import BINARY, LINES, RECORDS, TableFile, kind_of
from input_gen.formats.tables.json_lines import JsonTable
from input_gen.formats.tables.lines import HEAD_BYTES, TextTable
from input_gen.formats.tables.options import (
    ARROW,
    COLUMNAR,
    CSV,
    JSONL,
    ORC,
    PARQUET,
    TEXT,
    TableOptions,
)
from input_gen.formats.tables.table import Table

_TABLES: dict[str, Callable[..., Table]] = {
    PARQUET: ParquetTable,
    ARROW: ArrowTable,
    ORC: OrcTable,
    JSONL: JsonTable,
}
_EXTENSION = re.compile(r"\.(\w+?)(\.(gz|gzip|bz2|zst|zstd|lz4|xz|deflate))?$", re.IGNORECASE)
_BY_EXTENSION = {
    **dict.fromkeys(("csv", "tsv", "psv"), CSV),
    **dict.fromkeys(("json", "jsonl", "ndjson"), JSONL),
    **dict.fromkeys(("parquet", "pq"), PARQUET),
    **dict.fromkeys(("arrow", "feather"), ARROW),
    "orc": ORC,
}


def open_table(files: Sequence[TableFile], options: TableOptions, names: Collection[str]) -> Table:
    """`names` are those that the specs read, as far as there are any."""
    if any(isinstance(file, LiveFile) for file in files):
        return LiveTable(files, options)
    for_each(kind_of, sample := looked_at(files))
    by_format = {_told_format(file, options): file for file in reversed(sample)}
    if len(by_format) > 1 and (LINES not in by_format or by_format.keys() & set(COLUMNAR)):
        (one, first), (other, second) = list(by_format.items())[:2]
        raise DataError(
            f"The files are of several formats: {first.path} is {one}, and {second.path} is "
            f"{other}. Choose one format's with a pattern, such as 'folder/**/*.parquet'."
        )
    told = [each for each in by_format if each != LINES]
    chosen = told[0] if told else _by_content(files[0], options, names)
    if chosen == CSV:
        return CsvTable(files, options, names)
    return _TABLES.get(chosen, TextTable)(files, options)


def _told_format(file: TableFile, options: TableOptions) -> str:
    """By its first bytes, the options or its name. If none of these tells, it is `LINES`."""
    kind = kind_of(file)[0]
    extension = _EXTENSION.search(file.path)
    if kind == RECORDS:
        raise DataError(f"{file.path} is a TFRecord file. Read it with FilePatternInputGenerator.")
    if kind in COLUMNAR:
        if options.format not in (None, kind):
            raise DataError(
                f"{file.path} is {kind}, but format is {options.format!r}. Leave it out."
            )
        return kind
    named = options.format or _BY_EXTENSION.get(extension[1].lower() if extension else "")
    if named in COLUMNAR:
        raise DataError(
            f"{file.path} does not begin as {named} files do. If it is damaged, copy or write it "
            "again, and otherwise give its format."
        )
    if kind == BINARY and not named and options.encoding == "utf-8":
        raise DataError(
            f"{file.path} is no table that input-gen reads: Parquet, Arrow, ORC, CSV, JSON lines "
            "or text. Save a spreadsheet as CSV, unpack an archive, or leave the file out."
        )
    return named or LINES


def _by_content(file: TableFile, options: TableOptions, names: Collection[str]) -> str:
    if options.delimiter or options.column_names or options.quoting:
        return CSV
    head = head_of(file, options.encoding, HEAD_BYTES)[0].decode("utf-8-sig")
    if re.match(r'\s*\{\s*["}]', head):
        return JSONL
    if set(names) != {TEXT} and seems_delimited(file, options, names):
        return CSV
    return TEXT
