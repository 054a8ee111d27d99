"""`Field`: turns one column's cells into those of one spec, and finds those that do not fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns.arrow_types import is_binary, is_text, nulls_in, shape_and_values
from input_gen.engine.columns.strings import as_strings
from input_gen.errors import Mismatch, SpecError, counted
from input_gen.formats.tables import sampling, times
from input_gen.formats.tables.nested import Flattened, Level
from input_gen.formats.tables.numbers import Flaw, Spelling
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.table import Table
from input_gen.formats.tables.text_lists import has_lists, split
from input_gen.formats.tables.text_lists import parse as parse_lists
from input_gen.formats.tables.values import Values, arrow_type, as_values, dtype_for, to_arrow
from input_gen.order.offsets import offsets_of
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import (
    FeatureSpec,
    default_value,
    example_shape,
    is_optional,
    padded_shape,
)

Faults = Iterator[tuple[int, Mismatch]]

_NULL = "is null. If it may be, give its spec a default."
_INFERRED = (
    " Its dtype, {}, is inferred from the first rows. Set another with dtypes={{{!r}: ...}}."
)
_BAD_LIST = (
    "holds a list that does not nest as the shape {} does, or that NumPy has cut short with '...'. "
    "Write its whole values, as tolist() gives them."
)
_NULL_ITEM = (
    "has a null within its list. Give its spec default=() to make those zero or empty, or the "
    "value that they shall have."
)
_NULL_KEY = (
    "has a null within its list, which a Join would take for a key. Give its spec a default that "
    "the side table lacks, such as -1."
)


class Field:
    """It gives an Arrow array, in which a cell that is to take its default is null.

    Args:
        holds_lists: Whether any cell may be a list.
        is_inferred: See `Spelling`.
        is_a_key: Whether a `Join` would take the zero that fills a null within a list for a key.
        was_empty: Whether it is text only because inference met no value in it.

    Attributes:
        type: That array's. A list that can hold only one value is stored as that value, a fixed
            shape as one flat list, and any other shape as a list for each axis up to the last that
            varies. The axes after that lie flat within those.
        depth: How many such axes there are.
        is_single: Whether a cell is stored as one value.
        needs_own_care: Whether it cannot be converted together with others.
    """

    def __init__(
        self,
        spec: FeatureSpec,
        table: Table,
        *,
        holds_lists: bool,
        is_inferred: bool,
        is_a_key: bool,
        was_empty: bool,
    ) -> None:
        self.spec = spec
        self.name = str(spec.name)
        self._table = table
        self.is_inferred = is_inferred
        self._was_empty = was_empty
        self._time_unit = None if spec.dtype == dtypes.string else spec.time_unit
        self._shape = shape = example_shape(spec)
        self.depth = len(shape) - shape[::-1].index(None) if None in shape else 0
        self._unit = math.prod(filter(None, shape[self.depth :]))
        has_one_default = not isinstance(spec.default, tuple) or not spec.default
        is_list_of_one = shape == (None,) and has_one_default and not spec.is_sequence
        self.is_single = not shape or (is_list_of_one and not holds_lists)
        self.needs_own_care = was_empty or bool(self._time_unit and table.spells_times)
        self._nulls = table.options.nulls_of(self.name)
        has_filling = spec.default is not None and has_one_default
        self._fills_items = has_filling and not is_a_key
        self._of_a_null_item = _NULL_KEY if is_a_key else _NULL_ITEM
        self._filling: Any = None
        if has_filling and spec.default != ():
            self._filling = cast(spec.default, spec.dtype, self.name)[()]

        self.type = self._item_type = arrow_type(spec.dtype)
        if not self.is_single:
            # The encoded images of a shuffle window may pass 2 GiB.
            if spec.dtype == dtypes.string:
                self.type = self._item_type = pa.large_binary()
            for _ in range(self.depth):
                self.type = pa.large_list(self.type)
            if not self.depth:
                self.type = pa.list_(self.type, self._unit)

    @property
    def kind(self) -> object:
        """Fields for which this is equal make the same of the same cells, apart from faults."""
        if self.needs_own_care:
            return self
        spec = vars(self.spec) | {"name": None}
        if not self._shape:  # Its default is filled in only once a batch is assembled.
            spec["default"] = self.spec.default is None
        return repr((spec, self._nulls, self.is_inferred, self.is_single, self._fills_items))

    def takes_as_it_is(self, kind: pa.DataType) -> bool:
        """Whether stored values of this type need nothing done to them, unless one is null."""
        if self._nulls or self.needs_own_care:
            return False
        if not self.is_single:
            may_be_too_long = any(padded_shape(self.spec)) and not self.spec.truncate
            is_a_list = isinstance(kind, pa.ListType | pa.LargeListType)
            if self._shape != (None,) or self.spec.is_sequence or may_be_too_long or not is_a_list:
                return False
            kind = kind.value_type
        if self.spec.dtype == dtypes.string:
            return kind in (pa.string(), pa.binary())
        return kind == self._item_type and self.spec.dtype not in (dtypes.bool, dtypes.bfloat16)

    def require_readable(self, kind: pa.DataType, path: str) -> None:
        """Refuses a type of which no value could fit the spec."""
        axes, values = shape_and_values(kind)
        start = f"{path}: column {self.name!r}"
        if dtype_for(values) is None:
            inner = [f"{self.name}/{x.name}" for x in values] if pa.types.is_struct(values) else []
            remedy = f"Name one of its fields, such as {inner[0]!r}." if inner else "Leave it out."
            raise SpecError(f"{start} holds {values}, for which there is no dtype. {remedy}")
        if is_binary(values) and self.spec.dtype != dtypes.string:
            raise SpecError(
                f"{start} holds bytes, but its spec says {self.spec.dtype.name}. Use the dtype "
                "'string', or set data_format to 'jpeg', 'png' or 'raw'."
            )
        if self._time_unit and (pa.types.is_integer(values) or pa.types.is_floating(values)):
            raise SpecError(
                f"{start} holds numbers, whose unit nothing tells, but its spec is that of a time. "
                "Write times, as pandas's to_json does with date_format='iso'."
            )
        is_flat = len(axes) <= 1 and self.depth <= 1
        if not (
            is_flat
            or self._table.is_text
            or len(axes) == len(self._shape)
            or pa.types.is_null(values)
        ):
            raise SpecError(
                f"{start} holds lists {len(axes)} deep, but its spec has the shape "
                f"{self.spec.shape}. Give it an axis for each, as in {axes}."
            )

    def convert_stacked(self, cells: Flattened, has_decimal_comma: bool) -> pa.Array | None:
        """Several columns of this `kind` at once, unless one of them needs a look of its own."""
        if self._spells_lists(cells):
            return None
        cells = as_written(cells, self.name, self._table.options, splits=bool(self._shape))
        spelling = Spelling(has_decimal_comma, self.is_inferred, self._time_unit)
        if self._time_unit and is_text(cells.values.type):
            return None
        found = as_values(cells.values, self.spec.dtype, self._item_filling(cells), spelling)
        if found.flaws:
            return None
        array, faults = self._as_arrow(cells, found, [])
        if faults:
            return None
        return array

    def convert(self, cells: Flattened, has_decimal_comma: bool) -> tuple[pa.Array, list[Any]]:
        """The array, and the faults of some of its rows. Those rows hold anything."""
        if self._spells_lists(cells):
            has_decimal_comma = False  # Within brackets, a comma parts the items.
            cells, rows = parse_lists(cells.values, len(self._shape), may_be_flat=self.depth <= 1)
            faults = list(self._at(rows, "shape", _BAD_LIST.format(self.spec.shape)))
        else:
            faults = []
        cells = as_written(cells, self.name, self._table.options, splits=bool(self._shape))
        spelling = Spelling(has_decimal_comma, self.is_inferred, self._time_unit)
        found = self._values(cells.values, self._item_filling(cells), spelling)
        for items, kind, problem in found.flaws:
            found.is_null[items] = False
            rows, first = np.unique(cells.rows_of(items, len(cells.levels)), return_index=True)
            if self.is_inferred:
                problem += _INFERRED.format(self.spec.dtype.name, self.name)
            texts = map(_shown, cells.values.take(items[first]))
            faults += [
                (row, Mismatch(kind, self.name, f"holds {text}, {problem}"))
                for row, text in zip(rows.tolist(), texts, strict=True)
            ]
        return self._as_arrow(cells, found, faults)

    def default(self) -> pa.Scalar:
        """Of a list. Without a default, it is blank."""
        value = default_value(self.spec)
        outer = max(self.depth - 1, 0)
        if self.spec.is_sequence:
            return pa.scalar([], self.type)
        counts = [math.prod(value.shape[:axis]) for axis in range(outer + 1)]
        lengths = [np.full(counts[axis], value.shape[axis]) for axis in range(outer)]
        lengths.append(np.full(counts[-1], math.prod(value.shape[outer:])))
        flat: Any = value.ravel()
        if flat.dtype.hasobject:
            flat = as_strings([item or b"" for item in flat])
        return self._nested(to_arrow(flat, self._item_type), lengths, np.zeros(1, bool))[0]

    def _spells_lists(self, cells: Flattened) -> bool:
        return bool(self._shape and self._table.is_text and has_lists(cells.values))

    def _item_filling(self, cells: Flattened) -> Any:
        """A null within a list is filled at once."""
        if self.is_single and not cells.levels:
            return None
        return self._filling

    def _as_arrow(
        self, cells: Flattened, found: Values, faults: list[Any]
    ) -> tuple[pa.Array, list[Any]]:
        data, is_null, _ = found
        if self.is_single and not cells.levels:
            if not is_optional(self.spec):
                faults += self._at(np.flatnonzero(is_null), "missing", _NULL)
            return to_arrow(data, self.type, is_null), faults
        values = to_arrow(data, self._item_type)
        if not cells.levels:  # Each value is a list of one, and a null is no list.
            values = values.filter(~is_null)
            cells = Flattened([Level((~is_null).astype(np.int64), is_null)], cells.values)
        elif not self._fills_items:
            rows = cells.rows_of(np.flatnonzero(is_null), len(cells.levels))
            faults += self._at(np.unique(rows), "missing", self._of_a_null_item)
        faults += self._misfits(cells)
        if self.is_single:  # It is stored as a list of one.
            lengths = cells.levels[0].lengths
            return values.take(pa.array(offsets_of(lengths)[:-1], mask=lengths == 0)), faults
        return self._lists(values, cells.levels), faults

    def _values(self, cells: pa.Array, filling: Any, spelling: Spelling) -> Values:
        """Text that spells times is read as the timestamps of a format that has a type for them."""
        dtype = self.spec.dtype
        table = self._table
        if spelling.time_unit and is_text(cells.type):
            stamps, flaws = times.parse(cells, lambda: sampling.is_day_first(table, self.name))
            found = as_values(stamps, dtype, filling, spelling)
            return found._replace(flaws=[*flaws, *found.flaws])
        found = as_values(cells, dtype, filling, spelling)
        may_be_times = found.flaws and is_text(cells.type) and not self.is_inferred
        if may_be_times and (unit := sampling.time_unit(table, self.name)):
            return self._values(cells, filling, spelling._replace(time_unit=unit))
        if self._was_empty and _are_numbers_or_times(cells):
            problem = "but the column is empty in the first rows, so it was taken for text."
            found.flaws.append(Flaw(np.flatnonzero(~found.is_null), "dtype", problem))
        return found

    def _lists(self, values: pa.Array, levels: list[Level]) -> pa.Array:
        *groups, innermost = (level.lengths for level in levels[: max(self.depth, 1)])
        edges = offsets_of(innermost)
        for level in levels[len(groups) + 1 :]:
            edges = offsets_of(level.lengths)[edges]
        if len(levels) < self.depth:  # The column is absent, or all null.
            groups = [innermost, *[innermost[:0]] * (self.depth - 2)]
            edges = edges[:1]
        return self._nested(values, [*groups, np.diff(edges)], self._takes_default(levels[0]))

    def _nested(self, values: pa.Array, lengths: list[np.ndarray], is_null: np.ndarray) -> pa.Array:
        """`lengths` has a vector for each level of lists, the outermost first."""
        if not self.depth:
            is_odd = lengths[0] != self._unit  # Such a row is null, or has a fault.
            if is_odd.any():
                places = offsets_of(lengths[0])[:-1, None] + np.arange(self._unit)
                values = values.take(pa.array(places.ravel(), mask=np.repeat(is_odd, self._unit)))
            return pa.FixedSizeListArray.from_arrays(values, self._unit, mask=pa.array(is_odd))
        for own in reversed(lengths[1:]):
            values = pa.LargeListArray.from_arrays(offsets_of(own), values)
        return pa.LargeListArray.from_arrays(offsets_of(lengths[0]), values, mask=pa.array(is_null))

    def _takes_default(self, outermost: Level) -> np.ndarray:
        if self.spec.is_sequence or not is_optional(self.spec):
            return np.zeros_like(outermost.is_null)
        if self._shape[0] is None:
            return outermost.is_null
        return outermost.lengths == 0

    def _misfits(self, cells: Flattened) -> Faults:
        """The rows whose lists are null, or not of the spec's lengths."""
        spec = self.spec
        is_flat = len(cells.levels) != len(self._shape)
        for depth, (lengths, is_null) in enumerate(cells.levels):
            if not is_optional(spec):
                rows = np.unique(cells.rows_of(np.flatnonzero(is_null), depth))
                yield from self._at(rows, "missing", _NULL_ITEM if depth else _NULL)
            unit, size = (
                (self._unit, None if self.depth else 1) if is_flat else (1, self._shape[depth])
            )
            most = None if spec.truncate or size else padded_shape(spec)[depth]
            is_wrong = lengths != size * unit if size else lengths % unit != 0
            is_beyond = lengths > most * unit if most else np.zeros_like(is_wrong)
            if not (depth and is_optional(spec)):
                is_wrong &= lengths > 0 if is_optional(spec) else ~is_null
            for item in np.flatnonzero(is_wrong | is_beyond):
                problem = (
                    f"but its spec has shape {spec.shape}. If lengths vary, write None there."
                    if is_wrong[item]
                    else f"beyond its max_shape {spec.max_shape}. Raise that, or set truncate=True."
                )
                if lengths[item] == 1 and is_text(cells.values.type):
                    problem += " To split text into a list, set list_separator."
                count = counted(int(lengths[item]), "value")
                row = cells.rows_of(np.array([item]), depth)
                yield from self._at(row, "shape", f"has a list of {count}, {problem}")

    def _at(self, rows: np.ndarray, kind: str, problem: str) -> Faults:
        return ((row, Mismatch(kind, self.name, problem)) for row in rows.tolist())


def as_written(cells: Flattened, name: str, options: TableOptions, *, splits: bool) -> Flattened:
    """Text with the user's spellings of null made null, and with `splits` cut into lists."""
    if not is_text(cells.values.type):
        return cells

    def with_nulls(texts: pa.Array) -> pa.Array:
        nulls = options.nulls_of(name)
        if nulls:
            return pc.if_else(pc.is_in(texts, pa.array(nulls)), None, texts)
        return texts

    texts = (
        cells.values.cast(pa.string()) if cells.values.type == pa.string_view() else cells.values
    )
    if not (splits and options.list_separator) or cells.levels:
        return cells._replace(values=with_nulls(texts))
    lists = split(with_nulls(texts), options.list_separator)
    return lists._replace(values=with_nulls(lists.values))


def _are_numbers_or_times(cells: pa.Array) -> bool:
    if cells.null_count == len(cells) or not is_text(cells.type):
        return False
    _, is_null, flaws = as_values(cells, dtypes.float64, None, Spelling(is_inferred=True))
    if not flaws:
        return not is_null.all()
    return bool((times.Written(cells).is_time | nulls_in(cells)).all())


def _shown(value: pa.Scalar) -> str:
    text = value.cast(pa.binary() if is_binary(value.type) else pa.string()).as_py()
    if is_text(value.type) or is_binary(value.type):
        return f"{text!r:.60}"
    return str(text)
