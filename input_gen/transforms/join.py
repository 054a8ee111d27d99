"""`Join`: a transform that adds the features of another generator's row with the same key."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gin
import numpy as np

from input_gen.engine.columns.varying import Varying
from input_gen.engine.steps.examples import Column, Examples, Ops
from input_gen.engine.steps.step import EVERY_MODE, Lookup, Modes, Step, as_key
from input_gen.errors import SpecError, listing, unknown
from input_gen.generator import InputGenerator
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.schema import FEATURES, stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.nulls import can_be_a_key, items_name, null_items_of, with_nulls
from input_gen.transforms.side_table import (
    Contents,
    SideTable,
    as_codes,
    as_side_table,
    combined,
    matches_by_text,
)

_MISSING = ("error", "default")


class _KeyPart(NamedTuple):
    """One of the columns of a key."""

    name: str
    spec: FeatureSpec
    column: Column


@gin.register(module="input_gen")
class Join(Lookup):
    """Looks up each example's key in a side table, and adds the features of the matching row.

    The whole side table is held in memory, and is embedded in exports.

    Args:
        table: The side table: any generator that has one row for each key.
        key: The name of the integer, string or time feature to look up. If that feature is a list,
            each added feature is a list too. A null matches no row. A key of several columns, such
            as `("item", "day")`, matches the row that has all their values.
        missing: What to do when the table has no row for a key. `"error"` raises an error, and
            `"default"` uses the default values of the table's specs.
        table_key: The name of the key column in the table, or of each, if it differs from `key`.
        prefix: A prefix for the names of the added features, as when a table is joined twice.
        modes: The modes in which the transform applies.
    """

    def __init__(
        self,
        table: InputGenerator,
        key: str | Sequence[str],
        *,
        missing: str = "error",
        table_key: str | Sequence[str] | None = None,
        prefix: str = "",
        modes: Modes = EVERY_MODE,
    ) -> None:
        super().__init__(modes)
        if not isinstance(table, InputGenerator):
            raise TypeError(
                f"Join needs a generator as its table, not {table!r:.60}. In gin, write "
                "Join.table = @items/TableInputGenerator()."
            )
        if missing not in _MISSING:
            raise ValueError(unknown("missing", missing, _MISSING))
        self.table = as_side_table(table)
        self.keys_read = _names_of(key)
        self.table_keys = _names_of(table_key or key)
        if len(self.table_keys) != len(self.keys_read):
            raise ValueError(f"Join's table_key {table_key!r} needs a name for each of {key!r}.")
        self.missing = missing
        self.prefix = prefix
        self.side_table = SideTable(self.table_keys, has_default_row=missing == "default")
        self.opened_contents: Contents | None = None

    def _arguments(self) -> list[str]:
        key = repr(self.keys_read)
        if len(self.keys_read) == 1:
            key = repr(self.keys_read[0])
        if self.prefix:
            return [key, f"prefix={self.prefix!r}"]
        return [key]

    def added_specs(self) -> Mapping[Path, FeatureSpec]:
        return {self._path_of(path): spec for path, spec in self._contents.specs.items()}

    def key_specs(self) -> Mapping[str, FeatureSpec]:
        pairs = zip(self.keys_read, self._contents.key_specs, strict=True)
        return {name: FeatureSpec((), x.dtype, time_unit=x.time_unit) for name, x in pairs}

    def asks_for_nulls(self, name: str, spec: FeatureSpec) -> bool:
        return name in self.keys_read or spec.name in self.keys_read

    def steps_in(self, mode: str) -> list[Step]:
        """One dataset keeps to one state of the table."""
        if mode not in self.modes:
            return []
        opened = copy.copy(self)
        opened.opened_contents = self._contents
        return [opened]

    def digest(self) -> str:
        return self._contents.digest

    def has(self, keys: np.ndarray, spec: FeatureSpec) -> np.ndarray:
        return self._contents.has(keys, spec)

    def pinned(self) -> Lookup:
        pinned = copy.copy(self)
        pinned.side_table = self.side_table.pinned()
        return pinned

    @property
    def _contents(self) -> Contents:
        return self.opened_contents or self.side_table.contents_of(self.table)

    def _path_of(self, path: Path) -> Path:
        return FEATURES, self.prefix + path[1], *path[2:]

    def build(self, examples: Examples, place: int) -> Examples:
        parts = [_KeyPart(name, *examples.column_named(name, str(self))) for name in self.keys_read]
        axes = [len(example_shape(part.spec)) for part in parts]
        if not isinstance(examples.schema.features, Mapping) or max(axes) > 1:
            raise SpecError(f"{self} needs a dict of features, and one key or one list of keys.")
        _, spec, keys = parts[axes.index(max(axes))]
        contents = self._contents
        leaves = examples.features()
        added = self.added_specs()
        taken = set(map(stored_name, leaves)) & set(map(stored_name, added))
        if taken:
            raise SpecError(
                f"{self} would add {listing(taken)}, which the examples have already. Give it a "
                "prefix, or leave that column out of one table."
            )
        rows = self._rows_for(examples, parts, keys)

        def looked_up(values: Any) -> Column:
            held = examples.compute(lambda ops: ops.held(values))
            return _taken(examples, held, rows)

        for (path, own), values in zip(added.items(), contents.columns, strict=True):
            joined, column = _shaped_like(examples, keys, spec, own, looked_up(values))
            if path in self.stated_specs:
                joined, column = _as_stated(examples, self.stated_specs[path], joined, column)
            leaves[path] = joined.replace(name=stored_name(path)), column
        examples = examples.with_features(leaves)
        for path, marks in contents.nulls.items():
            name = stored_name(self._path_of(path))
            if name in self.label_names:
                marks = marks & (np.arange(len(marks)) < contents.size)
            if not example_shape(spec):
                examples = with_nulls(examples, name, looked_up(marks))
            elif can_be_a_key(contents.specs[path]):
                mark_spec = FeatureSpec((), dtypes.bool)
                listed = _shaped_like(examples, keys, spec, mark_spec, looked_up(marks))
                examples = examples.with_unseen(items_name(name), *listed)
        return examples

    def _rows_for(self, examples: Examples, parts: list[_KeyPart], keys: Column) -> Column:
        """For each item of `keys`, its row in the table. A single value goes with every item."""
        pairs = zip(parts, self._contents.key_specs, strict=True)
        by_text = tuple(matches_by_text(part.spec, other, str(self)) for part, other in pairs)
        values = []
        marks = []
        for part in parts:
            places = None
            if part.column is not keys:
                places = examples.compute(functools.partial(_beside, part), part.column, keys)
            flat = examples.compute(lambda ops, own: ops.flat_values(own), part.column)
            values.append(_taken(examples, flat, places))
            are_null = null_items_of(examples, part.name)
            if are_null is not None:
                marks.append(_taken(examples, are_null, places))
        find = functools.partial(self._rows, [part.spec for part in parts], by_text)
        return examples.compute(find, *values, *marks)

    def _rows(
        self, specs: list[FeatureSpec], by_text: tuple[bool, ...], ops: Ops, *vectors: Any
    ) -> Any:
        """`vectors` are the key's columns, and then any marks of their nulls."""
        keys = vectors[: len(specs)]
        marks = vectors[len(specs) :]
        index = self._contents.index(by_text)
        size = len(index.rows)
        codes = ops.held(index.codes)
        wanted = combined(ops, list(map(functools.partial(as_codes, ops), keys, specs, by_text)))
        places = ops.minimum(ops.searchsorted(codes, wanted), size - 1)
        is_there = ops.are_same(ops.take(codes, places), wanted)
        rows = ops.cast(ops.take(ops.held(index.rows), places), dtypes.int64)
        names = ", ".join(self.keys_read)
        if self.missing == "default":
            for are_null in marks:
                is_there &= ~are_null
            return ops.where(is_there, rows, np.int64(size))  # That row holds the defaults.
        for are_null in marks:
            problem = (
                f"The key {names} of a Join is null, which matches no row. Drop such examples "
                "before it, or set missing to default."
            )
            is_there = ops.require(~are_null, is_there, problem)
        shown = [each for key in keys for each in (", ", key)][1:]
        remedy = f" for {names}. Add it to that table, or set missing to default."
        return ops.require(is_there, rows, "The side table of a Join has no row ", *shown, remedy)


def _names_of(key: Any) -> tuple[str, ...]:
    if isinstance(key, list | tuple) and key:
        return tuple(as_key(name, "Join") for name in key)
    return (as_key(key, "Join"),)


def _beside(part: _KeyPart, ops: Ops, column: Any, keys: Any) -> Any:
    """For each item of `keys`, the place of the value of `column` that goes with it."""
    counts = ops.value_counts(keys)
    if not example_shape(part.spec):
        return ops.repeat(ops.arange(ops.count(counts)), counts)
    problem = f"The lists in the key of a Join must have one length, but {part.name} has another."
    places = ops.arange(ops.count(ops.flat_values(keys)))
    return ops.require(ops.are_same(ops.value_counts(column), counts), places, problem)


def _taken(examples: Examples, values: Column, places: Column | None) -> Column:
    if places is None:
        return values
    return examples.compute(lambda ops, *both: ops.take(*both), values, places)


def _as_stated(
    examples: Examples, stated: FeatureSpec, spec: FeatureSpec, column: Column
) -> tuple[FeatureSpec, Column]:
    """Numbers become a model's floats, and lists are batched in its way."""
    if example_shape(stated) != example_shape(spec):
        return spec, column
    is_real = spec.dtype.is_floating or spec.dtype.is_integer
    if is_real and stated.dtype.is_floating and stated.dtype != spec.dtype and not spec.data_format:
        spec = spec.replace(dtype=stated.dtype)
        column = examples.compute(functools.partial(_cast, stated), column)
    if stated.dtype != spec.dtype or None not in example_shape(spec):
        return spec, column
    options = {name: getattr(stated, name) for name in ("layout", "keep_shape", "pad_value")}
    if stated.layout == spec.layout and stated.pad_value is None:
        options["pad_value"] = spec.pad_value
    return spec.replace(**options), column


def _cast(spec: FeatureSpec, ops: Ops, column: Any) -> Any:
    if isinstance(column, Varying):
        return column._replace(values=ops.cast(column.values, spec.dtype))
    return ops.cast(column, spec.dtype)


def _shaped_like(
    examples: Examples, keys: Column, of_keys: FeatureSpec, spec: FeatureSpec, items: Column
) -> tuple[FeatureSpec, Column]:
    """From an item for each key to a value for each example, which is batched as its keys are."""
    if not example_shape(of_keys):
        return spec, items
    if spec.is_sequence:
        raise SpecError(f"A list of keys cannot be joined with the sequence {spec.name!r}.")
    plain = functools.partial(FeatureSpec, dtype=spec.dtype, time_unit=spec.time_unit)
    is_nested = None in spec.shape
    if None not in example_shape(of_keys) and not is_nested:
        shape = (*of_keys.shape, *spec.shape)
        return plain(shape), examples.compute(lambda ops, x: ops.reshape(x, [-1, *shape]), items)
    most = (of_keys.max_shape or [None])[0]
    listed = plain(
        spec.shape if is_nested else (None, *spec.shape),
        is_sequence=is_nested,
        layout=of_keys.layout,
        pad_value=spec.pad_value if of_keys.layout == spec.layout else None,
        max_shape=(most, *spec.shape) if most else None,
        truncate=of_keys.truncate,
    )
    lengths = examples.lengths(keys)
    return listed, examples.compute(lambda ops, *both: ops.grouped(*both), items, lengths)
