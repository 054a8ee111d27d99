"""Writes predictions as JSON lines, CSV or Parquet."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from input_gen.base.errors import DataError
from input_gen.base.storage import replacing
from input_gen.cli import terminal
from input_gen.training.run_folder import to_json

Predictions = Iterable[dict[str, Any]]

_ROWS_IN_A_GROUP, _BYTES_IN_A_GROUP = 2**16, 2**25
_MOST_COLUMNS_OF_AN_ARRAY = 100
# A spreadsheet takes a cell that begins so for a formula, whether it is quoted or not.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def write_predictions(predictions: Predictions, path: str) -> None:
    """The path's extension decides the format."""
    extension = path.lower().rpartition(".")[2]
    with replacing(path) as file:
        if extension in ("parquet", "pq"):
            _write_parquet(predictions, file.write)
        elif extension in ("csv", "tsv"):
            _write_csv(predictions, file, "," if extension == "csv" else "\t")
        else:
            write_json_lines(predictions, file)


def write_json_lines(predictions: Predictions, file: Any) -> None:
    for each in predictions:
        file.write(to_json({key: terminal.as_lists(value) for key, value in each.items()}) + "\n")


def _write_csv(predictions: Predictions, file: Any, delimiter: str) -> None:
    """An array whose size is the same in the first rows gets a column for each of its numbers."""
    writer, widths = csv.writer(file, delimiter=delimiter), None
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
    sizes = {np.size(value) if _is_flat(value) else 0 for value in values}
    size = sizes.pop() if len(sizes) == 1 else 0
    return size if 0 < size <= _MOST_COLUMNS_OF_AN_ARRAY else None


def _is_flat(value: Any) -> bool:
    items = np.asarray(value, None if isinstance(value, np.ndarray) else object).flat
    return not any(isinstance(item, np.ndarray | dict) for item in itertools.islice(items, 1))


def _cells(key: str, value: Any, width: int | None) -> list[str]:
    if width is None:
        return [to_json(terminal.as_lists(value), ensure_ascii=False)]
    items = [value] if isinstance(value, bytes) else list(np.ravel(value))
    if len(items) != width:
        raise DataError(
            f"{key!r} has {width} values in the first rows and {len(items)} in a later one, which "
            "CSV's columns cannot hold. Write Parquet or JSON lines."
        )
    return [
        _as_text(x.decode(errors="backslashreplace")) if isinstance(x, bytes) else str(x)
        for x in items
    ]


def _as_text(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _write_parquet(predictions: Predictions, write: Callable[[bytes], object]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def in_arrow(value: Any) -> Any:
        is_nested = isinstance(value, np.ndarray) and (value.ndim > 1 or value.dtype == object)
        return [in_arrow(item) for item in value] if is_nested else value

    def as_text(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_list(kind):
            return pa.list_(as_text(kind.value_type))
        return pa.string() if kind in (pa.binary(), pa.null()) else kind

    def column(values: list[Any]) -> pa.Array:
        array = pa.array([in_arrow(value) for value in values])
        try:
            return array.cast(as_text(array.type))
        except pa.ArrowInvalid:  # Its bytes are no text.
            return array

    tables = (
        pa.table({k: column([x[k] for x in rows]) for k in rows[0]})
        for rows in _groups(predictions)
    )
    first = next(tables, pa.table({}))
    with pq.ParquetWriter(_Sink(write), first.schema) as writer:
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
