"""A table's cells as they are stored, for `predict` to copy beside its results."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns.arrow_types import as_mask, is_text, nulls_in, shape_and_values
from input_gen.engine.columns.values import object_array
from input_gen.engine.rows import split_id
from input_gen.errors import SpecError, unknown
from input_gen.formats.tables import sampling, text_lists
from input_gen.formats.tables.nested import Flattened
from input_gen.formats.tables.numbers import matches
from input_gen.formats.tables.survey import stored_columns
from input_gen.formats.tables.table import Cells, Table
from input_gen.order.offsets import offsets_of
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec

_ROWS_AT_A_TIME = 4096
_PLAIN_INTEGER = r"0|-?[1-9]\d{0,17}"


class StoredRows:
    """Finds rows by their ids, which is quick if they are asked for in stored order.

    Text becomes numbers only if every cell of its column would be written back as it is.

    Args:
        specs: The columns to copy, each with the spec that the model reads it by, if it does.
    """

    def __init__(self, table: Table, specs: Mapping[str, FeatureSpec | None]) -> None:
        self._table = table
        self._specs = specs
        if not all(map(self._is_stored, specs)):
            table.describe(in_full=True)
        for key in (key for key in specs if not self._is_stored(key)):
            raise SpecError(unknown("feature to pass through", key, stored_columns(table)))
        self._are_lists = {key: self._is_list(key) for key in specs if self._is_untyped(key)}
        self._types = {key: self._lossless_type(key) for key in self._are_lists}
        self._blocks: Iterator[Cells] = iter(())
        self._ids = np.zeros(1, np.int64) - 1
        self._values = dict[str, list[Any]]()

    def at(self, row_id: int) -> dict[str, Any]:
        """A null is `None`, and text is bytes."""
        part = split_id(row_id)[0]
        if row_id < self._ids[0] or part != split_id(int(self._ids[0]))[0]:
            self._blocks = self._table.cells_of(part, dict.fromkeys(self._specs), _ROWS_AT_A_TIME)
            self._move_on()
        while row_id > self._ids[-1]:
            self._move_on()
        row = int(np.searchsorted(self._ids, row_id))
        return {key: values[row] for key, values in self._values.items()}

    def _move_on(self) -> None:
        cells = next(self._blocks)
        self._ids = cells.ids
        self._values = {key: self._as_values(key, cells) for key in self._specs}

    def _as_values(self, key: str, cells: Cells) -> list[Any]:
        column = self._column(key, cells)
        if column is None:
            return [None] * len(cells.ids)
        values = _items(column.values.cast(self._types.get(key, column.values.type)))
        if not (key in self._types or self._is_text_in_json(key)) and self._table.spells_times:
            values = list(map(_from_json, values))
        for lengths, is_null in reversed(column.levels):
            edges = itertools.pairwise(offsets_of(lengths))
            lists = zip((values[start:stop] for start, stop in edges), is_null, strict=True)
            values = [None if is_absent else _as_array(items) for items, is_absent in lists]
        return values

    def _column(self, key: str, cells: Cells) -> Flattened | None:
        column = cells.columns.get(key)
        if column and self._are_lists.get(key):
            return text_lists.split(column.values, str(self._table.options.list_separator))
        return column

    def _kinds(self, key: str) -> list[pa.DataType]:
        kinds = (self._table.type_of(file, key) for file in self._table.described_files())
        return [kind for kind in kinds if kind is not None]

    def _is_stored(self, key: str) -> bool:
        return bool(self._kinds(key)) or self._table.adds(key)

    def _is_untyped(self, key: str) -> bool:
        return self._table.is_text or not self._kinds(key)

    def _is_text_in_json(self, key: str) -> bool:
        return is_text(shape_and_values(self._table.type_of(self._table.files[0], key))[1])

    def _is_list(self, key: str) -> bool:
        separator = self._table.options.list_separator
        spec = self._specs[key]
        if not separator or spec:
            return bool(separator and spec and spec.shape)
        columns = (cells.columns.get(key) for cells in sampling.sample(self._table, [key], None))
        return any(as_mask(pc.match_substring(x.values, separator)).any() for x in columns if x)

    def _lossless_type(self, key: str) -> pa.DataType:
        spec = self._specs[key]
        if spec and spec.dtype == dtypes.string:
            return pa.string()
        are_integers = are_floats = True
        for cells in sampling.sample(self._table, [key], None):
            column = self._column(key, cells)
            if column:
                texts = column.values.drop_null()
                are_integers = are_integers and bool(matches(texts, _PLAIN_INTEGER).all())
                are_floats = are_floats and all(map(_is_plain_float, texts.to_pylist()))
            if not (are_integers or are_floats):
                return pa.string()
        if are_integers:
            return pa.int64()
        return pa.float64()


def _items(values: pa.Array) -> list[Any]:
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers = zip(values.fill_null(0).to_numpy(), nulls_in(values), strict=True)
        return [None if is_null else number for number, is_null in numbers]
    if pa.types.is_timestamp(kind) and kind.unit == "ns":  # Python's own times end at microseconds.
        with contextlib.suppress(pa.ArrowInvalid):
            values = values.cast(pa.timestamp("us", kind.tz))
    return list((values.cast(pa.large_binary()) if is_text(kind) else values).to_pylist())


def _from_json(item: Any) -> Any:
    """Where Arrow refuses a block of JSON, its numbers come as their text."""
    with contextlib.suppress(ValueError):
        if isinstance(item, bytes) and json.dumps(value := json.loads(item)).encode() == item:
            if isinstance(value, int | float):
                return value
            return item
    return item


def _as_array(items: list[Any]) -> np.ndarray:
    are_numbers = bool(items) and all(isinstance(item, np.number) for item in items)
    if are_numbers:
        return np.array(items)
    return object_array(items)


def _is_plain_float(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return repr(float(text)) == text and text[-1].isdigit()
    return False
