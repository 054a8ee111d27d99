"""`Examples`: decoded rows with no padding, as one transform hands them to the next."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from input_gen.engine.columns.deferred import Deferred
from input_gen.errors import SpecError, unknown
from input_gen.order.seeds import derive
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.hidden import BARE, UNSEEN, Hidden, with_hidden, without_hidden
from input_gen.specs.schema import (
    FEATURES,
    NULL,
    Columns,
    Schema,
    beside,
    decoded_beside,
    stored_name,
)
from input_gen.specs.structure import Path, flatten

Column = Any
"""In the engine a `Deferred`. In a graph, such as an export's, a tensor or a `Varying` of them."""

Ops = Any
"""The functions of `engine/columns/ops.py`, or their twins for tensors."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """The same rows of every column.

    A transform does not touch their values. It gives `compute` a function that does, with `ops`.
    So it is written once, for the engine and for the graph.

    Attributes:
        schema: What users' functions see.
        hidden: The specs of the columns that they do not see.
        columns: Those of both, by key.
        seed: The generator's.
        identities: What tells each example from all others, in every epoch and on every host.
        epochs: The epoch of each.
        origins: For each, the number of the stored row that it comes from.
    """

    ops: Ops
    schema: Schema
    hidden: Hidden
    columns: Columns
    mode: str
    seed: int
    identities: Column
    epochs: Column
    origins: Column

    @classmethod
    def of(cls, whole: Schema, columns: Columns, identities: Column, **rest: Any) -> Examples:
        """`whole` has the hidden features among the others, as a source reads them."""
        features, hidden = without_hidden(whole.features)
        examples = cls(
            schema=Schema(features, whole.labels),
            hidden=hidden,
            columns={_key_of(key): column for key, column in columns.items()},
            identities=identities,
            origins=None,
            **rest,
        )
        origins = examples.compute(lambda ops, rows: ops.arange(ops.count(rows)), identities)
        return examples.replace(origins=origins)

    def whole(self) -> tuple[Schema, Columns]:
        """The inverse of `of`."""
        whole = Schema(with_hidden(self.schema.features, self.hidden), self.schema.labels)
        return whole, {key: self.columns[_key_of(key)] for key in whole.column_keys()}

    def replace(self, **changes: Any) -> Examples:
        return dataclasses.replace(self, **changes)

    def compute(self, function: Callable[..., Any], *columns: Column) -> Column:
        """`function(ops, *columns)`. It must work for no rows too."""
        if isinstance(self.identities, Deferred):
            return Deferred.of(functools.partial(function, self.ops), *columns)
        return function(self.ops, *columns)

    def rearrange(self, function: Callable[..., Any], *columns: Column) -> Column:
        """The same for a function that only moves values, so that random ones change no size."""
        result = self.compute(function, *columns)
        if isinstance(result, Deferred):
            result.has_random_sizes = any(each.has_random_sizes for each in columns)
        return result

    def lengths(self, column: Column) -> Column:
        """Each example's size along its first axis."""
        if not isinstance(column, Deferred):
            return self.ops.lengths(column)
        return column.lengths or Deferred.of(
            self.ops.lengths, column, is_random=column.has_random_sizes
        )

    def filled(self, value: Any, dtype: Any) -> Column:
        return self.compute(lambda ops, rows: ops.full(ops.count(rows), value, dtype), self.origins)

    def with_features(self, leaves: Mapping[Path, tuple[FeatureSpec, Column]]) -> Examples:
        """These in place of all that functions see."""
        schema = Schema.from_leaves({path: spec for path, (spec, _) in leaves.items()})
        columns = {key: leaves[path][1] for key, path in schema.paths.items()}
        return self.replace(schema=schema, columns=self.hidden_columns() | columns)

    def features(self) -> dict[Path, tuple[FeatureSpec, Column]]:
        """All that functions see. A kept box or null mark is then a feature like any other."""
        leaves = {}
        for key, path in self.schema.paths.items():
            spec = self.schema.specs[key]
            leaves[path] = spec.replace(keep_box=False, keep_null=False), self.columns[key]
            for suffix, own in decoded_beside(spec).items():
                leaves[beside(path, suffix[1:])] = own, self.columns[key + suffix]
        return leaves

    def with_unseen(self, name: str, spec: FeatureSpec, column: Column) -> Examples:
        hidden = {**self.hidden, UNSEEN: {**self.hidden.get(UNSEEN, {}), name: spec}}
        return self.replace(hidden=hidden, columns=self.columns | {unseen_key(name): column})

    def without_unseen(self) -> Examples:
        return self.replace(hidden={k: own for k, own in self.hidden.items() if k != UNSEEN})

    def take(self, rows: Column) -> Examples:
        def taken(column: Column) -> Column:
            return self.rearrange(lambda ops, *both: ops.take(*both), column, rows)

        return self.replace(
            columns={key: taken(column) for key, column in self.columns.items()},
            identities=taken(self.identities),
            epochs=taken(self.epochs),
            origins=taken(self.origins),
        )

    def keep(self, function: Callable[..., Any], *columns: Column) -> Examples:
        """Those for which `function(ops, *columns)` is true."""
        return self.take(self.compute(lambda ops, *own: ops.nonzero(function(ops, *own)), *columns))

    def repeated(self, counts: Column) -> tuple[Examples, Column]:
        """Each as so many examples, and the number of each of those among its siblings."""
        rows = self.compute(lambda ops, own: ops.repeat(ops.arange(ops.count(own)), own), counts)
        numbers = self.compute(lambda ops, own: ops.counting_up(own), counts)
        copies = self.take(rows)
        identities = self.compute(lambda ops, *both: ops.mixed(*both), copies.identities, numbers)
        return copies.replace(identities=identities), numbers

    def seeds(self, place: int) -> Column:
        """A seed for each example, for the transform at this place in the chain."""
        key = derive(self.seed, "transform", place)
        return self.compute(
            lambda ops, *both: ops.row_seeds(key, *both), self.identities, self.epochs
        )

    def column_named(self, name: str, who: str) -> tuple[FeatureSpec, Column]:
        key = key_named(name, self.schema)
        if key:
            return self.schema.specs[key], self.columns[key]
        if name in self.hidden.get(UNSEEN, {}):
            return self.hidden[UNSEEN][name], self.columns[unseen_key(name)]
        names = map(stored_name, self.schema.paths.values())
        raise SpecError(f"{who}: {unknown('key', name, names)}")

    def hidden_columns(self) -> Columns:
        specs = {"/".join(path): x for path, x in flatten(self.hidden, (FEATURES,)).items()}
        keys = [*specs, *(key + NULL for key, spec in specs.items() if spec.keep_null)]
        return {key: self.columns[key] for key in keys}


def key_named(name: str, schema: Schema) -> str | None:
    """The column that has this path, or else this stored name. Features come before labels."""
    by_path = (key for key, path in schema.paths.items() if stored_name(path) == name)
    by_name = (key for key, spec in schema.specs.items() if spec.name == name)
    return next(by_path, None) or next(by_name, None)


def unseen_key(name: str) -> str:
    return f"{FEATURES}/{UNSEEN}/{name}"


def _key_of(key: str) -> str:
    """A bare feature has another key beside hidden ones than alone."""
    if key == f"{FEATURES}/{BARE}":
        return FEATURES
    return key
