"""`Field`: turns one column's cells into the rows of one spec, and finds those that do not fit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.base.errors import Mismatch, SpecError
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.carriers import carrier_signature, from_carriers, to_carriers
from input_gen.columns.handover import vector
from input_gen.columns.rows import Rows, Spans, offsets_of
from input_gen.columns.varying import Column, Varying, same_shapes, where_there
from input_gen.formats.tables import sampling, times
from input_gen.formats.tables.nested import Level, Nested, nulls_in, shape_and_values
from input_gen.formats.tables.numbers import Flaw, Spelling
from input_gen.formats.tables.options import TableOptions
from input_gen.formats.tables.table import Table
from input_gen.formats.tables.text_lists import has_lists, split
from input_gen.formats.tables.text_lists import parse as parse_lists
from input_gen.formats.tables.values import Values, as_values, dtype_for, is_binary, is_text
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import (
    FeatureSpec,
    default_value,
    example_shape,
    is_optional,
    padded_shape,
)
from input_gen.specs.schema import NULL

Faults = Iterator[tuple[int, Mismatch]]

IS_THERE = "#is there"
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
    """A single value travels as a column of its own dtype, and lists as carriers.

    Args:
        key: What its columns' names begin with.
        holds_lists: Whether any cell may be a list.
        is_inferred: See `Spelling`.
        is_a_key: Whether a `Join` would take the zero that fills a null within a list for a key.
        was_empty: Whether it is text only because inference met no value in it.

    Attributes:
        is_flat: Whether its columns hold one value a row, with spans that lie end to end.
        needs_own_care: Whether it cannot be converted together with others.
        filling: The one value that stands for a null, if its spec has such a default.
    """

    def __init__(
        self,
        key: str,
        spec: FeatureSpec,
        table: Table,
        *,
        holds_lists: bool,
        is_inferred: bool,
        is_a_key: bool,
        was_empty: bool,
    ) -> None:
        self.key, self.spec, self.name = key, spec, str(spec.name)
        self._table, self.is_inferred, self._was_empty = table, is_inferred, was_empty
        self._time_unit = None if spec.dtype == dtypes.string else spec.time_unit
        self._shape = shape = example_shape(spec)
        # The axes up to the last that varies. The others lie flat within those.
        self._depth = len(shape) - shape[::-1].index(None) if None in shape else 0
        self._unit = math.prod(filter(None, shape[self._depth :]))
        self.nests_lists = self._depth > 1
        has_one_default = not isinstance(spec.default, tuple) or not spec.default
        is_list_of_one = shape == (None,) and has_one_default and not spec.is_sequence
        self._is_single = not shape or (is_list_of_one and not holds_lists)
        self.is_flat = self._is_single and not holds_lists
        self.needs_own_care = bool(
            table.options.nulls_of(self.name) or self._time_unit or was_empty
        )
        has_filling = spec.default is not None and has_one_default
        self._fills_items = has_filling and not is_a_key
        self._of_a_null_item = _NULL_KEY if is_a_key else _NULL_ITEM
        self.filling: Any = None
        if has_filling and spec.default != ():
            self.filling = cast(spec.default, spec.dtype, self.name)[()]

        values = tf.TensorSpec([None], spec.dtype)
        groups = (vector("int64"),) * max(self._depth - 1, 0)
        self._carried = {key: Varying(values, tf.TensorSpec([None, 1], dtypes.int64), groups)}
        self.signature = dict(carrier_signature(self._carried))
        if self._is_single:
            self.signature = {key: values}
            self.signature |= {key + IS_THERE: tf.TensorSpec([None], dtypes.bool)} if shape else {}
        self.signature |= {key + NULL: tf.TensorSpec([None], dtypes.bool)} if spec.keep_null else {}

    @property
    def kind(self) -> object:
        """Flat fields for which this is equal convert their cells in the same way."""
        spec = self.spec
        return (
            spec.dtype,
            spec.shape,
            is_optional(spec),
            repr(self.filling),
            self.is_inferred,
            self.needs_own_care,
            spec.keep_null,
        )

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
        is_flat = len(axes) <= 1 and self._depth <= 1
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

    def convert(self, cells: Nested, has_decimal_comma: bool) -> tuple[Rows, list[Any]]:
        """The rows, and the faults of some of them. Those rows hold anything."""
        if self._shape and self._table.is_text and has_lists(cells.values):
            has_decimal_comma = False  # Within brackets, a comma parts the items.
            cells, rows = parse_lists(cells.values, len(self._shape), may_be_flat=self._depth <= 1)
            faults = list(self._at(rows, "shape", _BAD_LIST.format(self.spec.shape)))
        else:
            faults = []
        cells = as_written(cells, self.name, self._table.options, splits=bool(self._shape))
        spelling = Spelling(has_decimal_comma, self.is_inferred, self._time_unit)
        data, is_null, flaws = self._values(cells.values, self.filling, spelling)
        for items, kind, problem in flaws:
            is_null[items] = False
            rows, first = np.unique(cells.rows_of(items, len(cells.levels)), return_index=True)
            if self.is_inferred:
                problem += _INFERRED.format(self.spec.dtype.name, self.name)
            texts = map(_shown, cells.values.take(items[first]))
            faults += [
                (row, Mismatch(kind, self.name, f"holds {text}, {problem}"))
                for row, text in zip(rows.tolist(), texts, strict=True)
            ]
        if self._is_single and not cells.levels:
            return self._single(data, is_null, faults) | self._marked(is_null), faults
        if not cells.levels:  # Each value is a list of one, and a null is no list.
            if is_null.any():
                present = cells.values.filter(~is_null)
                data = self._values(present, None, spelling).data
            cells = Nested([Level((~is_null).astype(np.int64), is_null)], cells.values)
        elif not self._fills_items:
            rows = cells.rows_of(np.flatnonzero(is_null), len(cells.levels))
            faults += self._at(np.unique(rows), "missing", self._of_a_null_item)
        faults += self._misfits(cells)
        lengths, is_null = cells.levels[0]
        marks = self._marked(is_null if self._shape[:1] == (None,) else lengths == 0)
        if self._is_single:
            return self._first_items(data, lengths) | marks, faults
        return self._lists(data, cells.levels) | marks, faults

    def decode(self, block: Block) -> Column:
        """The column that the graph makes of those rows."""
        if self._is_single and not self._shape:
            return block[self.key]
        if self._is_single:
            return where_there(block[self.key], block[self.key + IS_THERE])
        values, sizes, groups = from_carriers(block, self._carried)[self.key]
        if not self._depth:
            return tf.reshape(values, [-1, *self._shape])
        fixed = same_shapes(sizes, self._shape[self._depth :])
        return Varying(values, tf.concat([sizes // self._unit, fixed], axis=1), groups)

    def strings_of(self, block: Block, row: int) -> list[bytes]:
        """One row's list of strings, from a block of arrays."""
        if self._is_single:
            return [block[self.key][row]] * int(block[self.key + IS_THERE][row])
        *_, lengths, data = (block[key][row] for key in self.signature)
        edges = offsets_of(np.frombuffer(lengths, np.int64))
        return [data[start:stop] for start, stop in itertools.pairwise(edges)]

    def _values(self, cells: pa.Array, filling: Any, spelling: Spelling) -> Values:
        """Text that spells times is read as the timestamps of a format that has a type for them."""
        dtype, table = self.spec.dtype, self._table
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

    def _marked(self, is_null: np.ndarray) -> Rows:
        return {self.key + NULL: is_null} if self.spec.keep_null else {}

    def _single(self, data: Any, is_null: np.ndarray, faults: list[Any]) -> Rows:
        if not is_optional(self.spec):
            faults += self._at(np.flatnonzero(is_null), "missing", _NULL)
        if not self._shape:
            return {self.key: data}
        return {self.key: data, self.key + IS_THERE: ~is_null | (self.filling is not None)}

    def _first_items(self, data: Any, lengths: np.ndarray) -> Rows:
        """For a single value that is stored as a list of one."""
        places = np.where(lengths > 0, offsets_of(lengths)[:-1], lengths.sum())
        if not isinstance(data, Spans):
            return {self.key: np.append(data, np.array(self.filling or 0, data.dtype))[places]}
        filling = self.filling or b""
        starts, sizes = (
            np.append(data.starts, len(data.data)),
            np.append(data.lengths, len(filling)),
        )
        return {self.key: Spans(_followed_by(data, filling), starts[places], sizes[places])}

    def _lists(self, data: Any, levels: list[Level]) -> Rows:
        *groups, innermost = (level.lengths for level in levels[: max(self._depth, 1)])
        edges = offsets_of(innermost)
        for level in levels[len(groups) + 1 :]:
            edges = offsets_of(level.lengths)[edges]
        if len(levels) < self._depth:  # The column is absent, or all null.
            groups, edges = [innermost, *[innermost[:0]] * (self._depth - 2)], edges[:1]
        rows = to_carriers({self.key: Varying(data, np.diff(edges)[:, None], tuple(groups))})
        absent = self._takes_default(levels[0])
        if not absent.any():
            return rows
        return {
            key: _replaced(rows[key], absent, x.data.tobytes())
            for key, x in self._default().items()
        }

    def _takes_default(self, outermost: Level) -> np.ndarray:
        if self.spec.is_sequence or not is_optional(self.spec):
            return np.zeros_like(outermost.is_null)
        return outermost.is_null if self._shape[0] is None else outermost.lengths == 0

    def _default(self) -> Rows:
        value, outer = default_value(self.spec), max(self._depth - 1, 0)
        counts = [math.prod(value.shape[:axis]) for axis in range(outer + 1)]
        groups = tuple(np.full(counts[axis], value.shape[axis], np.int64) for axis in range(outer))
        sizes = np.full((counts[-1], 1), math.prod(value.shape[outer:]), np.int64)
        return to_carriers({self.key: Varying(value.ravel(), sizes, groups)})

    def _misfits(self, cells: Nested) -> Faults:
        """The rows whose lists are null, or not of the spec's lengths."""
        spec, is_flat = self.spec, len(cells.levels) != len(self._shape)
        for depth, (lengths, is_null) in enumerate(cells.levels):
            if not is_optional(spec):
                rows = np.unique(cells.rows_of(np.flatnonzero(is_null), depth))
                yield from self._at(rows, "missing", _NULL_ITEM if depth else _NULL)
            unit, size = (
                (self._unit, None if self._depth else 1) if is_flat else (1, self._shape[depth])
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
                count = f"{lengths[item]} value{'s' * int(lengths[item] != 1)}"
                row = cells.rows_of(np.array([item]), depth)
                yield from self._at(row, "shape", f"has a list of {count}, {problem}")

    def _at(self, rows: np.ndarray, kind: str, problem: str) -> Faults:
        return ((row, Mismatch(kind, self.name, problem)) for row in rows.tolist())


def as_written(cells: Nested, name: str, options: TableOptions, *, splits: bool) -> Nested:
    """Text with the user's spellings of null made null, and with `splits` cut into lists."""
    if not is_text(cells.values.type):
        return cells

    def with_nulls(texts: pa.Array) -> pa.Array:
        nulls = options.nulls_of(name)
        return pc.if_else(pc.is_in(texts, pa.array(nulls)), None, texts) if nulls else texts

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


def _replaced(spans: Spans, rows: np.ndarray, content: bytes) -> Spans:
    starts = np.where(rows, len(spans.data), spans.starts) if content else spans.starts
    return Spans(_followed_by(spans, content), starts, np.where(rows, len(content), spans.lengths))


def _followed_by(spans: Spans, content: bytes) -> np.ndarray:
    return np.append(spans.data, np.frombuffer(content, np.uint8))


def _shown(value: pa.Scalar) -> str:
    text = value.cast(pa.binary() if is_binary(value.type) else pa.string()).as_py()
    return f"{text!r:.60}" if is_text(value.type) or is_binary(value.type) else str(text)
