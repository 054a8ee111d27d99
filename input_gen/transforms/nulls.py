"""Carries nulls past the transforms, whose functions see only the defaults that stand for them.

A feature is read a second time, hidden and with `keep_null`. Wherever it was null and still holds
that default, it is null. So no transform need know of this.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from input_gen.engine.steps.examples import Column, Examples, Ops, key_named, unseen_key
from input_gen.engine.steps.step import EVERY_MODE, Step
from input_gen.specs import dtypes
from input_gen.specs.expected import with_a_default
from input_gen.specs.feature_spec import FeatureSpec, can_keep_null, example_shape
from input_gen.specs.hidden import UNSEEN
from input_gen.specs.schema import FEATURES, NULL, Schema, Specs, beside, stored_name

Reading = Callable[[FeatureSpec, bool], FeatureSpec]
"""From a spec, and whether it is inferred, to the one that a model wants the feature read by."""


def copy_name(name: str) -> str:
    return f" nulls of {name}"


def items_name(name: str) -> str:
    """That of the hidden list which tells, for a list that a `Join` has made, its null items."""
    return f" null items of {name}"


def can_be_a_key(spec: FeatureSpec) -> bool:
    return not example_shape(spec) and (spec.dtype.is_integer or spec.dtype == dtypes.string)


def hidden_copies(specs: Specs, steps: Iterable[Step]) -> Specs:
    """Of those of these specs, by name, whose nulls one of the steps asks for."""
    return {
        name: spec.replace(keep_null=True, keep_shape=False)
        for name, spec in specs.items()
        if can_keep_null(spec) and None not in spec.shape and not spec.data_format
        if not spec.keep_null and any(step.asks_for_nulls(name, spec) for step in steps)
    }


def by_name(schema: Schema) -> Specs:
    """Labels count too, as a key may be one."""
    return {stored_name(schema.paths[key]): spec for key, spec in schema.specs.items()}


def nulls_of(examples: Examples, name: str) -> Column | None:
    """For each example whether the feature is null, unless none can be."""
    spec, column = examples.column_named(name, "A transform")
    if spec.keep_null:
        return examples.columns[(key_named(name, examples.schema) or unseen_key(name)) + NULL]
    stored = examples.hidden.get(UNSEEN, {}).get(copy_name(name))
    if stored is None or spec.is_sequence or stored.shape != spec.shape:
        return None
    if (stored.dtype == dtypes.string) != (spec.dtype == dtypes.string):
        return None

    def are_null(ops: Ops, values: Any, as_stored: Any, were_null: Any) -> Any:
        if stored.dtype != spec.dtype:
            as_stored = ops.cast(as_stored, spec.dtype)
        return were_null & ops.all_in_rows(ops.are_same(values, as_stored))

    key = unseen_key(copy_name(name))
    return examples.compute(are_null, column, examples.columns[key], examples.columns[key + NULL])


def null_items_of(examples: Examples, name: str) -> Column | None:
    """The same for each value of a single feature or a flat list, end to end."""
    spec, column = examples.column_named(name, "A transform")
    if items_name(name) in examples.hidden.get(UNSEEN, {}):
        return examples.compute(_null_items, column, examples.columns[unseen_key(items_name(name))])
    are_null = None if None in example_shape(spec) else nulls_of(examples, name)
    if are_null is None:
        return None
    size = math.prod(filter(None, spec.shape))
    return examples.compute(lambda ops, own: ops.repeat(own, size), are_null)


def _null_items(ops: Ops, column: Any, marks: Any) -> Any:
    values = ops.flat_values(column)
    marks = ops.flat_values(marks)
    # A function in between may have cut the list, or given it other values.
    unmarked = ops.full(ops.count(values), False, dtypes.bool)
    marks = ops.if_equal(ops.count(values), ops.count(marks), marks, unmarked)
    return marks & ops.are_blank(values)


def with_nulls(examples: Examples, name: str, are_null: Column) -> Examples:
    """The same examples, in which these values of a new feature are known to be null."""
    spec, column = examples.column_named(name, "A transform")
    marked = with_a_default(spec).replace(keep_null=True, keep_shape=False)
    examples = examples.with_unseen(copy_name(name), marked, column)
    return examples.replace(
        columns=examples.columns | {unseen_key(copy_name(name)) + NULL: are_null}
    )


class KeepNulls(Step):
    """The last step. It gives the features the specs that `reading` asks for, and their nulls."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(EVERY_MODE)
        self._reading = reading

    def asks_for_nulls(self, name: str, spec: FeatureSpec) -> bool:
        return self._reading(spec, False).keep_null

    def build(self, examples: Examples, place: int) -> Examples:
        schema = examples.schema
        marks = {}

        def as_read(key: str, spec: FeatureSpec) -> FeatureSpec:
            path = schema.paths[key]
            if path[0] != FEATURES or len(path) == 1 or spec.keep_null:
                return spec
            are_null = nulls_of(examples, stored_name(path))
            if are_null is None or beside(path, "is_null") in schema.paths.values():
                return self._reading(spec, False).replace(keep_null=False)
            marks[key + NULL] = are_null
            return self._reading(with_a_default(spec), False)

        return examples.replace(schema=schema.map(as_read), columns=examples.columns | marks)
