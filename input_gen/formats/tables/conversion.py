"""`Converter`: makes a record batch of a block's cells, with a step for each kind of column."""

import collections
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from input_gen.engine.columns.values import in_columns
from input_gen.errors import Mismatch
from input_gen.formats.tables.fields import Field
from input_gen.formats.tables.nested import Flattened, select
from input_gen.formats.tables.table import Cells
from input_gen.specs.feature_spec import is_optional

_null_count = operator.attrgetter("null_count")


class _Alike(NamedTuple):
    """Fields of one kind, whose cells are stored in the same way.

    Attributes:
        numbers: Their places among all the fields.
        is_ready: Whether the stored arrays serve as they are.
        may_be_null: Whether a null is no fault.
    """

    numbers: list[int]
    fields: list[Field]
    has_decimal_comma: bool
    is_ready: bool
    may_be_null: bool


class Converter:
    """It plans once for each way in which a block may store the columns.

    Args:
        fields: By the names that the batch's columns are to have.
        require: Raises if the file of some cells may not lack the column of a field.
    """

    def __init__(self, fields: Mapping[str, Field], require: Callable[[Cells, Field], None]):
        self._fields = list(fields.values())
        self._names = [field.name for field in self._fields]
        self._schema = pa.schema([(key, field.type) for key, field in fields.items()])
        self._require = require
        self._plans: dict[object, list[_Alike]] = {}

    def convert(self, cells: Cells) -> tuple[pa.RecordBatch, dict[int, list[Mismatch]]]:
        """The batch, and the faults by row."""
        stored = list(map(cells.columns.data.get, self._names))
        types = tuple(map(getattr, stored, itertools.repeat("type"), map(type, stored)))
        key = types, cells.decimal_commas
        if key not in self._plans:
            self._plans[key] = self._plan(cells, types)
        converted: dict[int, pa.Array] = {}
        faults = collections.defaultdict(list)
        for alike in self._plans[key]:
            arrays = _together(alike, list(map(stored.__getitem__, alike.numbers)), len(cells.ids))
            if arrays is not None:
                converted.update(zip(alike.numbers, arrays, strict=False))
                continue
            for number, field in zip(alike.numbers, alike.fields, strict=True):
                column = cells.columns.get(field.name) or Flattened([], pa.nulls(len(cells.ids)))
                converted[number], found = field.convert(column, alike.has_decimal_comma)
                for row, fault in found:
                    faults[row].append(fault)
        arrays = list(map(converted.__getitem__, range(len(stored))))
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema), faults

    def _plan(self, cells: Cells, types: Sequence[Any]) -> list[_Alike]:
        """An absent column has the class of `None` in place of a type."""
        found: dict[object, _Alike] = {}
        for number, (field, kind) in enumerate(zip(self._fields, types, strict=True)):
            if field.name not in cells.columns:
                self._require(cells, field)
            has_comma = field.name in cells.decimal_commas
            is_ready = isinstance(kind, pa.DataType) and field.takes_as_it_is(kind)
            key = field.kind, str(kind), has_comma
            alike = found.setdefault(
                key, _Alike([], [], has_comma, is_ready, is_optional(field.spec))
            )
            alike.numbers.append(number)
            alike.fields.append(field)
        return list(found.values())


def _together(alike: _Alike, stored: list[Any], rows: int) -> Any:
    """The converted arrays, or `None` if each field must convert its own."""
    field = alike.fields[0]
    if alike.is_ready and (alike.may_be_null or not any(map(_null_count, stored))):
        if field.is_single:
            return map(pa.Array.view, stored, itertools.repeat(field.type))
        lists = stored[0] if len(stored) == 1 else pa.concat_arrays(stored)
        if _holds_only_values(lists):
            return in_columns(lists.cast(field.type), rows)
    if len(stored) == 1:
        return None
    if stored[0] is None:
        blank = field.convert_stacked(Flattened([], pa.nulls(rows)), alike.has_decimal_comma)
        if blank is None:
            return None
        return itertools.repeat(blank)
    if pa.types.is_dictionary(stored[0].type):
        stored = pa.chunked_array(stored).cast(stored[0].type.value_type).chunks
    whole = field.convert_stacked(select(pa.concat_arrays(stored), ()), alike.has_decimal_comma)
    if whole is None:
        return None
    return in_columns(whole, rows)


def _holds_only_values(lists: pa.Array) -> bool:
    """Whether no item is null, and none lies under a null list."""
    offsets = lists.offsets.to_numpy()
    items = lists.values[offsets[0] : offsets[-1]]
    return not items.null_count and (not lists.null_count or len(lists.flatten()) == len(items))
