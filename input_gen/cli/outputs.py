"""Writes predictions as JSON lines, CSV or Parquet."""

import bz2
import contextlib
import csv
import datetime
import decimal
import functools
import gzip
import io
import itertools
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from input_gen.cli import terminal
from input_gen.errors import DataError
from input_gen.io.storage import replacing
from input_gen.training.run_folder import to_json

Predictions = Iterable[dict[str, Any]]

_ROWS_IN_A_GROUP = 2**16
_BYTES_IN_A_GROUP = 2**25
_MOST_COLUMNS_OF_AN_ARRAY = 100
_MOST_DIGITS = 38
_OTHER_FORMATS = re.compile("xlsx?|ods|orc|avro|arrow|feather|np[yz]|pkl|h5|tfrecords?|zip|tar|lz4")
# A spreadsheet takes a cell that begins so for a formula, whether it is quoted or not.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def write_predictions(predictions: Predictions, path: str) -> None:
    """The path's extensions decide the format and the compression."""
    stem, _, extension = path.lower().rpartition(".")
    compress: Any = _COMPRESSIONS.get(extension)
    if compress:
        extension = stem.rpartition(".")[2]
    is_parquet = extension in ("parquet", "pq")
    if _OTHER_FORMATS.fullmatch(extension) or (is_parquet and compress):
        raise ValueError(
            f"Predictions cannot be written as {path!r} says. End it in .parquet, or in .csv, .tsv "
            "or .jsonl, which .gz, .bz2, .xz or .zst may follow."
        )
    compress = compress or contextlib.nullcontext
    with replacing(path) as file, compress(_Sink(file.write)) as sink:
        if is_parquet:
            _write_parquet(predictions, sink)
            return
        with io.TextIOWrapper(sink, "utf-8", newline="") as text:
            if extension in ("csv", "tsv"):
                _write_csv(predictions, text, "," if extension == "csv" else "\t")
            else:
                write_json_lines(predictions, text)


def _zstandard(sink: Any) -> Any:
    import pyarrow as pa

    return pa.CompressedOutputStream(sink, "zstd")


_COMPRESSIONS: dict[str, Callable[[Any], Any]] = {
    "gz": lambda sink: gzip.GzipFile("", "wb", 6, sink),
    "bz2": functools.partial(bz2.BZ2File, mode="wb"),
    "xz": functools.partial(lzma.LZMAFile, mode="wb"),
    "zst": _zstandard,
}


def write_json_lines(predictions: Predictions, file: Any) -> None:
    for each in predictions:
        row = {key: terminal.as_lists(value) for key, value in each.items()}
        file.write(to_json(row, default=_spelled) + "\n")


def _spelled(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal):
        return f"{value:f}"
    return str(value)


def _write_csv(predictions: Predictions, file: Any, delimiter: str) -> None:
    """An array whose size is the same in the first rows gets a column for each of its numbers."""
    writer = csv.writer(file, delimiter=delimiter)
    widths = None
    for rows in _groups(predictions):
        if widths is None:
            widths = {key: _width([row[key] for row in rows]) for key in rows[0]}
            names = (
                [f"{key}_{at}" for at in range(width)] if width and width > 1 else [key]
                for key, width in widths.items()
            )
            writer.writerow(map(_as_text, itertools.chain(*names)))
        for row in rows:
            cells = (_cells(key, row[key], width) for key, width in widths.items())
            writer.writerow(itertools.chain(*cells))


def _width(values: list[Any]) -> int | None:
    """How many columns these take, or `None` for one that holds them as JSON."""
    sizes = {np.size(value) if _is_flat(value) else 0 for value in values if value is not None}
    size = 0 if len(sizes) > 1 else max(sizes, default=1)
    if 0 < size <= _MOST_COLUMNS_OF_AN_ARRAY:
        return size
    return None


def _is_flat(value: Any) -> bool:
    items = np.asarray(value, None if isinstance(value, np.ndarray) else object).flat
    return not any(isinstance(item, np.ndarray | dict) for item in itertools.islice(items, 1))


def _cells(key: str, value: Any, width: int | None) -> list[str]:
    if value is None:
        return [""] * (width or 1)
    if width is None:
        return [to_json(terminal.as_lists(value), ensure_ascii=False, default=_spelled)]
    items = [value] if isinstance(value, bytes) else list(np.ravel(value))
    if len(items) != width:
        raise DataError(
            f"{key!r} has {width} values in the first rows and {len(items)} in a later one, which "
            "CSV's columns cannot hold. Write Parquet or JSON lines."
        )
    return [
        "" if x is None else _as_text(_spelled(x)) if isinstance(x, bytes) else _spelled(x)
        for x in items
    ]


def _as_text(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        return f"'{text}"
    return text


def _write_parquet(predictions: Predictions, sink: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def in_arrow(value: Any) -> Any:
        is_nested = isinstance(value, np.ndarray) and (value.ndim > 1 or value.dtype == object)
        if is_nested:
            return [in_arrow(item) for item in value]
        return value

    def lasting(kind: pa.DataType) -> pa.DataType:
        """A type that also holds the values of later rows."""
        if pa.types.is_list(kind):
            return pa.list_(lasting(kind.value_type))
        if pa.types.is_decimal128(kind):
            return pa.decimal128(_MOST_DIGITS, kind.scale)
        if kind in (pa.binary(), pa.null()):
            return pa.string()
        return kind

    def column(values: list[Any]) -> pa.Array:
        if len({isinstance(x, bytes) for x in values if x is not None}) > 1:  # As JSON may mix.
            values = [None if x is None else _spelled(x) for x in values]
        array = pa.array([in_arrow(value) for value in values])
        try:
            return array.cast(lasting(array.type))
        except pa.ArrowInvalid:  # Its bytes are no text.
            return array

    tables = (
        pa.table({k: column([x[k] for x in rows]) for k in rows[0]})
        for rows in _groups(predictions)
    )
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(sink, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))


class _Sink(io.RawIOBase):
    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._write(bytes(data))
        return len(data)


def _groups(predictions: Predictions) -> Iterator[list[dict[str, Any]]]:
    rest = iter(predictions)
    for first in rest:
        size = sum(np.asarray(value).nbytes for value in first.values())
        more = min(_BYTES_IN_A_GROUP // max(size, 1), _ROWS_IN_A_GROUP)
        yield [first, *itertools.islice(rest, more)]
