"""`Join`: a transform that adds the features of another generator's row with the same key."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np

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
    matches_by_text,
)

_MISSING = ("error", "default")


@gin.register(module="input_gen")
class Join(Lookup):
    """Looks up each example's key in a side table, and adds the features of the matching row.

    The whole side table is held in memory, and is embedded in exports.

    Args:
        table: The side table: any generator that has one row for each key.
        key: The name of the integer, string or time feature to look up. If that feature is a list,
            each added feature is a list too. A null matches no row.
        missing: What to do when the table has no row for a key. `"error"` raises an error, and
            `"default"` uses the default values of the table's specs.
        table_key: The name of the key column in the table, if it differs from `key`.
        prefix: A prefix for the names of the added features, as when a table is joined twice.
        modes: The modes in which the transform applies.
    """

    def __init__(
        self,
        table: InputGenerator,
        key: str,
        *,
        missing: str = "error",
        table_key: str | None = None,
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
        self.key = as_key(key, "Join")
        self.table_key = table_key or key
        self.missing = missing
        self.prefix = prefix
        self.keys_read = (key,)
        self.side_table = SideTable(self.table_key, has_default_row=missing == "default")
        self.opened_contents: Contents | None = None

    def _arguments(self) -> list[str]:
        if self.prefix:
            return [repr(self.key), f"prefix={self.prefix!r}"]
        return [repr(self.key)]

    def added_specs(self) -> Mapping[Path, FeatureSpec]:
        return {self._path_of(path): spec for path, spec in self._contents.specs.items()}

    def key_specs(self) -> Mapping[str, FeatureSpec]:
        spec = self._contents.key_spec
        return {self.key: FeatureSpec((), spec.dtype, time_unit=spec.time_unit)}

    def asks_for_nulls(self, name: str, spec: FeatureSpec) -> bool:
        return self.key in (name, spec.name)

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

    def for_requests(self) -> Step:
        self._contents.require_exportable()
        return self

    def build(self, examples: Examples, place: int) -> Examples:
        spec, keys = examples.column_named(self.key, str(self))
        if (
            not isinstance(examples.schema.features, Mapping)
            or len(spec.shape) + spec.is_sequence > 1
        ):
            raise SpecError(f"{self} needs a dict of features, and one key or one list of keys.")
        contents = self._contents
        leaves = examples.features()
        added = self.added_specs()
        taken = set(map(stored_name, leaves)) & set(map(stored_name, added))
        if taken:
            raise SpecError(
                f"{self} would add {listing(taken)}, which the examples have already. Give it a "
                "prefix, or leave that column out of one table."
            )
        by_text = matches_by_text(spec, contents.key_spec, str(self))
        find = functools.partial(self._rows, spec, by_text, *contents.index(by_text))
        are_null = null_items_of(examples, self.key)
        if are_null is None:
            rows = examples.compute(find, keys)
        else:
            rows = examples.compute(find, keys, are_null)

        def looked_up(values: Any) -> Column:
            held = examples.compute(lambda ops: ops.constant(values))
            return examples.compute(lambda ops, *both: ops.take(*both), held, rows)

        for (path, own), values in zip(added.items(), contents.columns, strict=True):
            joined, column = _shaped_like(examples, keys, spec, own, looked_up(values))
            leaves[path] = joined.replace(name=stored_name(path)), column
        examples = examples.with_features(leaves)
        for path, marks in contents.nulls.items():
            name = stored_name(self._path_of(path))
            if name in self.label_names:
                marks = marks & (np.arange(len(marks)) < len(contents.keys))
            if not example_shape(spec):
                examples = with_nulls(examples, name, looked_up(marks))
            elif can_be_a_key(contents.specs[path]):
                mark_spec = FeatureSpec((), dtypes.bool)
                listed = _shaped_like(examples, keys, spec, mark_spec, looked_up(marks))
                examples = examples.with_unseen(items_name(name), *listed)
        return examples

    def _rows(
        self,
        spec: FeatureSpec,
        by_text: bool,
        sorted_codes: np.ndarray,
        order: np.ndarray,
        ops: Ops,
        column: Any,
        are_null: Any = None,
    ) -> Any:
        """For each key, its row in the table. The row after the last holds the defaults."""
        keys = ops.flat_values(column)
        codes = ops.constant(sorted_codes)
        wanted = as_codes(ops, keys, spec, by_text)
        places = ops.minimum(ops.searchsorted(codes, wanted), len(order) - 1)
        is_there = ops.are_same(ops.take(codes, places), wanted)
        rows = ops.take(ops.constant(order), places)
        if self.missing == "default":
            if are_null is not None:
                is_there &= ~are_null
            return ops.where(is_there, rows, np.int64(len(order)))
        if are_null is not None:
            problem = (
                f"The key {self.key} of a Join is null, which matches no row. Drop such examples "
                "before it, or set missing to default."
            )
            is_there = ops.require(~are_null, is_there, problem)
        remedy = f" for {self.key}. Add it to that table, or set missing to default."
        return ops.require(is_there, rows, "The side table of a Join has no row ", keys, remedy)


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
