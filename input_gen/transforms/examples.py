"""`Examples`: decoded rows with no padding, as one transform hands them to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from input_gen.base.errors import SpecError, unknown
from input_gen.base.lazy import tf
from input_gen.columns import varying
from input_gen.columns.layouts import row_count
from input_gen.columns.varying import Column
from input_gen.order.seeds import derive
from input_gen.runtime.hashes import mixed, row_seeds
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Examples:
    """The same rows of every column.

    Attributes:
        schema: What users' functions see.
        hidden: The specs of the columns that they do not see.
        columns: Those of both, by key.
        seed: The generator's.
        identities: What tells each example from all others, in every epoch and on every host.
        epochs: The epoch of each, or of all.
        origins: For each, the number of the stored row that it comes from.
        only_selects: Whether `take` leaves the columns out, which saves an op for each.
    """

    schema: Schema
    hidden: Hidden
    columns: Columns
    mode: str
    seed: int
    identities: tf.Tensor
    epochs: tf.Tensor
    origins: tf.Tensor
    only_selects: bool = False

    @classmethod
    def of(cls, whole: Schema, columns: Columns, identities: tf.Tensor, **rest: Any) -> Examples:
        """`whole` has the hidden features among the others, as a source reads them."""
        features, hidden = without_hidden(whole.features)
        schema = Schema(features, whole.labels)
        own = {_key_of(key): column for key, column in columns.items()}
        origins = tf.range(row_count(identities))
        return cls(
            schema=schema,
            hidden=hidden,
            columns=own,
            identities=identities,
            origins=origins,
            **rest,
        )

    def whole(self) -> tuple[Schema, Columns]:
        """The inverse of `of`."""
        whole = Schema(with_hidden(self.schema.features, self.hidden), self.schema.labels)
        return whole, {key: self.columns[_key_of(key)] for key in whole.column_keys()}

    @property
    def count(self) -> tf.Tensor:
        return row_count(self.origins)

    def replace(self, **changes: Any) -> Examples:
        return dataclasses.replace(self, **changes)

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

    def take(self, rows: tf.Tensor) -> Examples:
        columns = {} if self.only_selects else self.columns
        return self.replace(
            columns={key: varying.take(column, rows) for key, column in columns.items()},
            identities=tf.gather(self.identities, rows),
            origins=tf.gather(self.origins, rows),
        )

    def repeated(self, counts: tf.Tensor) -> tuple[Examples, tf.Tensor]:
        """Each as so many examples, and the number of each of those among its siblings."""
        numbers = tf.ragged.range(counts).values
        copies = self.take(varying.repeat(tf.range(self.count), counts))
        return copies.replace(identities=mixed(copies.identities, numbers)), numbers

    def seeds(self, place: int) -> tf.Tensor:
        """A seed for each example, for the transform at this place in the chain."""
        return row_seeds(derive(self.seed, "transform", place), self.identities, self.epochs)

    def column_named(self, name: str, who: str) -> tuple[FeatureSpec, Column]:
        if key := key_named(name, self.schema):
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
    return FEATURES if key == f"{FEATURES}/{BARE}" else key
