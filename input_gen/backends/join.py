"""`Join`: a transform that adds the features of another generator's row with the same key."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping

import gin
import numpy as np

from input_gen.backends.side_table import (
    Contents,
    SideTable,
    as_codes,
    as_side_table,
    matches_by_text,
)
from input_gen.base.errors import SpecError, listing, unknown
from input_gen.base.lazy import tf
from input_gen.columns import varying
from input_gen.columns.varying import Column, Varying
from input_gen.generator import InputGenerator
from input_gen.runtime.graphs import require
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.schema import FEATURES, stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.examples import Examples
from input_gen.transforms.nulls import (
    can_be_a_key,
    flat_values,
    items_name,
    null_items_of,
    with_nulls,
)
from input_gen.transforms.transform import EVERY_MODE, Lookup, Modes, Transform, as_key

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
        self._keys = (key,)
        self._is_exported = False
        self._side = SideTable(self.table_key, has_default_row=missing == "default")
        self._opened: Contents | None = None

    def _arguments(self) -> list[str]:
        return [repr(self.key), *[f"prefix={self.prefix!r}"] * bool(self.prefix)]

    def _added(self) -> Mapping[Path, FeatureSpec]:
        return {self._path_of(path): spec for path, spec in self._contents.specs.items()}

    def _key_specs(self) -> Mapping[str, FeatureSpec]:
        spec = self._contents.key_spec
        return {self.key: FeatureSpec((), spec.dtype, time_unit=spec.time_unit)}

    def _asks_for_nulls(self, name: str, spec: FeatureSpec) -> bool:
        return self.key in (name, spec.name)

    def _steps(self, mode: str) -> list[Transform]:
        """One dataset keeps to one state of the table."""
        if mode not in self.modes:
            return []
        opened = copy.copy(self)
        opened._opened = self._contents
        return [opened]

    def _digest(self) -> str:
        return self._contents.digest

    def _has(self, keys: np.ndarray, spec: FeatureSpec) -> np.ndarray:
        return self._contents.has(keys, spec)

    def _pinned(self) -> Lookup:
        pinned = copy.copy(self)
        pinned._side = self._side.pinned()
        return pinned

    @property
    def _contents(self) -> Contents:
        return self._opened or self._side.contents_of(self.table)

    def _path_of(self, path: Path) -> Path:
        return FEATURES, self.prefix + path[1], *path[2:]

    def _for_requests(self) -> Transform:
        exported = copy.copy(self)
        exported._is_exported = True
        return exported

    def _apply(self, examples: Examples, place: int) -> Examples:
        spec, keys = examples.column_named(self.key, str(self))
        if (
            not isinstance(examples.schema.features, Mapping)
            or len(spec.shape) + spec.is_sequence > 1
        ):
            raise SpecError(f"{self} needs a dict of features, and one key or one list of keys.")
        flat = flat_values(keys)
        contents, leaves = self._contents, examples.features()
        by_text = matches_by_text(spec, contents.key_spec, str(self))
        codes, order, columns, nulls = contents.tensors(by_text, as_constants=self._is_exported)
        are_null = null_items_of(examples, self.key)
        rows = self._rows(as_codes(flat, spec, by_text), codes, order, flat, are_null)
        names = {stored_name(path) for path in leaves}
        if taken := names & set(map(stored_name, added := self._added())):
            raise SpecError(
                f"{self} would add {listing(taken)}, which the examples have already. Give it a "
                "prefix, or leave that column out of one table."
            )
        for (path, own), column in zip(added.items(), columns, strict=True):
            joined = _shaped_like(keys, spec, own, varying.take(column, rows))
            leaves[path] = joined[0].replace(name=stored_name(path)), joined[1]
        examples = examples.with_features(leaves)
        for path, own in nulls.items():
            name, marks = stored_name(self._path_of(path)), tf.gather(own, rows)
            if name in self._labels:
                marks &= rows < tf.size(codes, tf.int64)
            if not example_shape(spec):
                examples = with_nulls(examples, name, marks)
            elif can_be_a_key(contents.specs[path]):
                listed = _shaped_like(keys, spec, FeatureSpec((), tf.bool), marks)
                examples = examples.with_unseen(items_name(name), *listed)
        return examples

    def _rows(
        self,
        wanted: tf.Tensor,
        codes: tf.Tensor,
        order: tf.Tensor,
        keys: tf.Tensor,
        are_null: tf.Tensor | None,
    ) -> tf.Tensor:
        """The row after the table's last holds the defaults."""
        count = tf.size(codes, tf.int64)
        places = tf.minimum(tf.searchsorted(codes, wanted, out_type=tf.int64), count - 1)
        is_there, rows = tf.equal(tf.gather(codes, places), wanted), tf.gather(order, places)
        if self.missing == "default":
            return tf.where(is_there if are_null is None else is_there & ~are_null, rows, count)
        if are_null is not None:
            problem = (
                f"The key {self.key} of a Join is null, which matches no row. Drop such examples "
                "before it, or set missing to default."
            )
            is_there = require(~are_null, is_there, problem)
        first = tf.gather(keys, tf.where(~is_there)[:1, 0])
        shown = tf.strings.reduce_join(first if first.dtype == tf.string else tf.as_string(first))
        remedy = f" for {self.key}. Add it to that table, or set missing to default."
        return require(is_there, rows, "The side table of a Join has no row ", shown, remedy)


def _shaped_like(
    keys: Column, of_keys: FeatureSpec, spec: FeatureSpec, items: Column
) -> tuple[FeatureSpec, Column]:
    """From an item for each key to a value for each example, which is batched as its keys are."""
    if not (of_keys.shape or of_keys.is_sequence):
        return spec, items
    if spec.is_sequence:
        raise SpecError(f"A list of keys cannot be joined with the sequence {spec.name!r}.")
    plain = functools.partial(FeatureSpec, dtype=spec.dtype, time_unit=spec.time_unit)
    if not isinstance(keys, Varying) and not isinstance(items, Varying):
        shape = (*of_keys.shape, *spec.shape)
        return plain(shape), tf.reshape(items, [-1, *shape])
    if isinstance(keys, Varying):
        lengths = keys.shapes[:, 0]
    else:
        lengths = tf.fill(tf.shape(keys)[:1], tf.constant(of_keys.shape[0], tf.int64))
    is_nested, most = isinstance(items, Varying), (of_keys.max_shape or [None])[0]
    listed = plain(
        spec.shape if is_nested else (None, *spec.shape),
        is_sequence=is_nested,
        layout=of_keys.layout,
        pad_value=spec.pad_value if of_keys.layout == spec.layout else None,
        max_shape=(most, *spec.shape) if most else None,
        truncate=of_keys.truncate,
    )
    return listed, varying.grouped(items, lengths)
