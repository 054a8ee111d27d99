"""The rows of a `Join`'s table, decoded and in memory, with an index of their keys."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_gen.binding import derived, transform_options, with_transforms
from input_gen.engine.columns import ops
from input_gen.engine.columns.varying import Varying
from input_gen.engine.rows import Rows, in_pieces
from input_gen.engine.source import ReadOptions, Source
from input_gen.engine.steps.examples import Column, Ops, key_named
from input_gen.engine.steps.runner import Runner
from input_gen.errors import DataError, SpecError, unknown
from input_gen.generator import InputGenerator
from input_gen.io.fingerprints import of_values
from input_gen.lazy import eagerly
from input_gen.modes import PREDICT
from input_gen.opening import open_input
from input_gen.specs import dtypes
from input_gen.specs.expected import with_a_default
from input_gen.specs.feature_spec import (
    DAY,
    MICROSECONDS_IN_A_DAY,
    FeatureSpec,
    can_keep_null,
    default_value,
    example_shape,
)
from input_gen.specs.schema import Schema, beside, stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.nulls import KeepNulls


def matches_by_text(one: FeatureSpec, other: FeatureSpec, who: str) -> bool:
    """Whether these two keys are compared by their digits. Times are compared as times."""
    for spec in (one, other):
        if not (spec.dtype.is_integer or spec.dtype == dtypes.string):
            raise SpecError(
                f"{who} needs keys of integers or strings, not {spec.dtype.name}. Give that column "
                "the dtype 'int64' or 'string'."
            )
    if bool(one.time_unit) != bool(other.time_unit):
        side, plain = ("side table", other) if one.time_unit else ("examples", one)
        raise SpecError(
            f"{who} would compare times with the {plain.dtype.name} values of {plain.name!r} in "
            f"the {side}, and no row would match. Read that column as a time too, with "
            f"dtypes={{{plain.name!r}: 'datetime'}} or with a time_unit in its spec. A "
            "PyMap's result needs that in the PyMap's feature_spec."
        )
    # No integer type holds both a large uint64 and a negative number.
    return dtypes.string in (one.dtype, other.dtype) or (one.dtype == dtypes.uint64) != (
        other.dtype == dtypes.uint64
    )


def as_codes(own_ops: Ops, keys: Any, spec: FeatureSpec, by_text: bool) -> Any:
    """An integer beside strings is its digits, so that a CSV's ids agree with Parquet's."""
    if by_text:
        return own_ops.hash_buckets(own_ops.as_text(keys), 2**63 - 1)
    codes = own_ops.cast(keys, dtypes.int64)
    if spec.time_unit == DAY:
        return codes * MICROSECONDS_IN_A_DAY
    return codes


def combined(own_ops: Ops, codes: Sequence[Any]) -> Any:
    """One code for those of a key's columns."""
    if len(codes) == 1:
        return codes[0]
    return own_ops.mixed(*codes)


class Index(NamedTuple):
    """The sorted codes of a table's keys, and the row of each."""

    codes: np.ndarray
    rows: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    """One state of the table, in NumPy.

    Attributes:
        specs: Those of the features that it adds, which `columns` go with.
        columns: They end with one more row, of the defaults.
        nulls: For those that have any, which rows are null.
        keys: An array for each column of the key, which `key_specs` go with.
    """

    specs: Mapping[Path, FeatureSpec]
    columns: list[Column]
    nulls: dict[Path, np.ndarray]
    keys: list[np.ndarray]
    key_specs: list[FeatureSpec]
    has_default_row: bool
    _indexes: dict[tuple[bool, ...], Index] = dataclasses.field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.keys[0])

    @functools.cached_property
    def digest(self) -> str:
        """The defaults count only where they are used."""
        rows = np.arange(self.size + self.has_default_row)
        arrays = []
        for column in (ops.take(each, rows) for each in self.columns):
            if isinstance(column, Varying):
                arrays += [column.values, column.shapes, *column.groups]
            else:
                arrays.append(column)
        nulls = [marks[rows] for _, marks in sorted(self.nulls.items())]
        return of_values([*self.keys, *map(ops.as_objects, arrays), *nulls])

    def has(self, keys: np.ndarray, spec: FeatureSpec) -> np.ndarray:
        """For each of these keys of one column, whether there is a row."""
        by_text = matches_by_text(spec, self.key_specs[0], "A Join")
        return np.isin(_codes(keys, spec, by_text), self.index((by_text,)).codes)

    def index(self, by_text: tuple[bool, ...]) -> Index:
        if by_text not in self._indexes:
            self._indexes[by_text] = self._index(by_text)
        return self._indexes[by_text]

    def _index(self, by_text: tuple[bool, ...]) -> Index:
        codes = combined(ops, list(map(_codes, self.keys, self.key_specs, by_text)))
        order = np.argsort(codes, kind="stable")
        for at in np.flatnonzero(np.diff(codes[order]) == 0)[:1]:
            twice = ", ".join(_shown(each[order[at : at + 1]]) for each in self.keys)
            raise DataError(
                f"The side table of a Join has the key {twice} in rows {order[at]} and "
                f"{order[at + 1]}. Keep one row for each key."
            )
        return Index(codes[order], order.astype(np.int32))


class SideTable:
    """Keeps what has been read of a table, and reads it again whenever its files have changed.

    Args:
        is_pinned: Whether it keeps to the rows that it has read first, as it does for one run.
    """

    def __init__(
        self, keys: Sequence[str], *, has_default_row: bool, is_pinned: bool = False
    ) -> None:
        self._keys = keys
        self._has_default_row = has_default_row
        self._is_pinned = is_pinned
        self._lock = threading.Lock()
        self._state: object = None
        self._by_specs: dict[str, Contents] = {}

    def pinned(self) -> SideTable:
        return SideTable(self._keys, has_default_row=self._has_default_row, is_pinned=True)

    def contents_of(self, table: InputGenerator) -> Contents:
        with self._lock, eagerly():
            source = open_input(table, PREDICT).source
            if not isinstance(source, Source):
                raise SpecError("A Join's table must be one source of data, and no mixture.")
            state = [stored.origin.content_key for _, stored in source.stored_sources()]
            state += [join.digest() for join in transform_options(table).joins.values()]
            if state != self._state and not self._is_pinned:
                self._state = state
                self._by_specs = {}
            specs = repr(sorted(source.schema.specs.items()))
            if specs not in self._by_specs:
                self._by_specs[specs] = self._read(table, source.schema)
            return self._by_specs[specs]

    def _read(self, table: InputGenerator, schema: Schema) -> Contents:
        own_keys = [_key_column(name, schema) for name in self._keys]
        specs, columns = _every_row_of(table)
        keys = []
        for name, key in zip(self._keys, own_keys, strict=True):
            keys.append(ops.as_objects(columns.pop(schema.paths[key])).ravel())
            for row in np.flatnonzero(columns.pop(beside(schema.paths[key], "is_null"), ()))[:1]:
                raise DataError(
                    f"The side table of a Join has no {name!r} in row {row}, and a null matches "
                    "nothing. Remove that row."
                )
        # The marks that the table's own specs ask for are features. The others stay hidden.
        nulls = {}
        visible_marks = set()
        for own, path in schema.paths.items():
            mark = beside(path, "is_null")
            if schema.specs[own].keep_null:
                visible_marks.add(mark)
            elif mark in columns and mark not in schema.paths.values():
                nulls[path] = columns.pop(mark)
        specs = {path: specs[path] for path in columns}
        # It is there even if it is not used, so that two Joins of one table hold the same arrays.
        for path, spec in specs.items():
            if not self._has_default_row:
                spec = with_a_default(spec)
            last = _default_row(spec, is_mark=path in visible_marks)
            columns[path] = ops.concatenate([columns[path], _built_like(columns[path], last)])
        nulls = {path: np.append(own, True) for path, own in nulls.items()}
        key_specs = [schema.specs[key] for key in own_keys]
        return Contents(
            specs, list(columns.values()), nulls, keys, key_specs, self._has_default_row
        )


def _key_column(name: str, schema: Schema) -> str:
    key = key_named(name, schema)
    if key is None:
        names = map(stored_name, schema.paths.values())
        raise SpecError(f"A Join's table: {unknown('key', name, names)} Or set table_key.")
    if example_shape(schema.specs[key]) not in ((), (1,)):
        raise SpecError(f"A Join's table needs one {name!r} in each row, not a list.")
    return key


def _built_like(column: Column, row: Column) -> Column:
    """A `Map` may give empty lists of lists in another form than their spec would."""
    if isinstance(column, Varying) and len(column.groups) != len(row.groups):
        return ops.blank_row(ops.take(column, np.zeros(0, np.int64)))
    return ops.constant(row)


def _shown(key: np.ndarray) -> str:
    (value,) = key.tolist()
    if isinstance(value, bytes):
        return repr(value.decode(errors="replace"))
    return repr(value)


def as_side_table(table: InputGenerator) -> InputGenerator:
    if table.preprocess_fn:
        raise ValueError("A Join's table cannot have a preprocess_fn. Give it a Map instead.")
    # gin binds a table preset's label to every table.
    return derived(table, label_keys=None, label_spec=None)


def _every_row_of(table: InputGenerator) -> tuple[dict[Path, FeatureSpec], dict[Path, Any]]:
    """The specs and the columns, with `<key>_is_null` beside each that may be null."""
    marking = KeepNulls(lambda spec, _: spec.replace(keep_null=can_keep_null(spec)))
    source = open_input(
        with_transforms(table, transform_options(table).then(marking)), PREDICT
    ).source
    assert isinstance(source, Source)
    runner = Runner(source)
    leaves = runner.examples[-1].features()
    decode = runner.compiled([column for _, column in leaves.values()])

    def decoded(rows: Rows) -> list[Any]:
        pieces = in_pieces(rows, runner.piece_rows)
        return [runner.explained(decode, runner.fetched(piece)) for piece in pieces]

    pieces = [x for block in source.scan(ReadOptions(source.block_rows), decoded) for x in block]
    if not pieces:
        raise DataError("A Join's table has no rows.")
    columns = map(ops.concatenate, zip(*pieces, strict=True))
    specs = {path: spec for path, (spec, _) in leaves.items()}
    return specs, dict(zip(specs, columns, strict=True))


def _codes(keys: np.ndarray, spec: FeatureSpec, by_text: bool) -> np.ndarray:
    return np.asarray(as_codes(ops, ops.constant(keys), spec, by_text))


def _default_row(spec: FeatureSpec, *, is_mark: bool) -> Column:
    if is_mark and spec.dtype == dtypes.bool:
        return np.ones(1, bool)
    kind = spec.dtype.as_numpy_dtype
    shape = example_shape(spec)
    if None in shape and (spec.is_sequence or spec.default in (None, ())):
        is_nested = spec.is_sequence and None in spec.shape
        sizes = np.array([[size or 0 for size in shape[is_nested:]]], np.int64)
        return Varying(np.zeros(0, kind), sizes[is_nested:], (np.zeros(1, np.int64),) * is_nested)
    if spec.default is None:
        raise SpecError(
            f"Join has missing='default', but its table's {spec.name!r} has no default. Give the "
            "table a feature_spec with one."
        )
    value = np.asarray(default_value(spec), kind)
    if None in shape:
        return Varying(value.ravel(), np.array([value.shape], np.int64))
    return np.broadcast_to(value, (1, *filter(None, shape)))
