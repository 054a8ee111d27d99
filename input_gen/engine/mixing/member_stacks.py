"""Brings the stacks of a mixture's members into one form, so that their rows can be merged."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.collate import Collator, Ragged, require_modest_padding, with_ragged
from input_gen.engine.columns.stacking import stacked, unstacked
from input_gen.engine.columns.stacks import Stack, StackSpec, column_specs, stack_specs_of_columns
from input_gen.engine.columns.varying import Varying
from input_gen.engine.decoder import DecoderFacts
from input_gen.errors import DataError
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import RAGGED, SPARSE, FeatureSpec, example_shape
from input_gen.specs.schema import Columns, Schema, kept_beside
from input_gen.specs.values import wrong_shape
from input_gen.tf.columns import collate as graph_collate
from input_gen.tf.graph_function import GraphFunction
from input_gen.tf.signatures import checked_columns

Prepare = Callable[[Any, Any, Any], tuple[Any, Any]]
"""A member's own preprocessing of a batch's features and labels, by a seed, in TensorFlow's ops."""

Conform = Callable[[list[Stack], int, Callable[[int], str]], list[Stack]]
"""From a member's stacks, a seed, and the words that place each row, to the mixture's stacks."""

_SEED = " seed"
_SEED_SPEC = FeatureSpec((2,), dtypes.int64)


def conformed(
    schema: Schema,
    members: Sequence[tuple[str, DecoderFacts, Prepare | None]],
    *,
    collates: bool,
) -> tuple[Sequence[StackSpec], list[Conform]]:
    """The mixture's stacks, and the way to them for each member, given by its name and decoder."""
    if collates:
        stack_specs = _stack_specs_of_batches(schema)
        return stack_specs, [_OwnBatch(schema, stack_specs, *each).stacks for each in members]

    all_specs = [decoder.stack_specs for _, decoder, _ in members]
    if all(_build_of(own) == _build_of(all_specs[0]) for own in all_specs):
        return _under(schema, all_specs[0]), [lambda stacks, *_: stacks] * len(members)

    levels: dict[str, int] = {}
    for stack_spec in (each for own in all_specs for each in own):
        levels |= {key: max(levels.get(key, 0), stack_spec.levels) for key in stack_spec.keys}
    specs = column_specs(schema.specs)
    empty = {key: ops.empty_column(spec, levels.get(key, 0)) for key, spec in specs.items()}
    stack_specs = stack_specs_of_columns(specs, empty)
    return stack_specs, [functools.partial(_restacked, own, stack_specs) for own in all_specs]


def _build_of(stack_specs: Sequence[StackSpec]) -> list[Any]:
    return [(each.keys, each.levels, each.spec.keep_null) for each in stack_specs]


def _under(schema: Schema, stack_specs: Sequence[StackSpec]) -> list[StackSpec]:
    """A member's stacks with the mixture's own choice of which shapes to keep."""
    found = []
    for each in stack_specs:
        keeps_shape = schema.specs.get(each.keys[0], each.spec).keep_shape
        specs = [spec.replace(keep_shape=keeps_shape) for spec in each.specs]
        found.append(dataclasses.replace(each, specs=specs))
    return found


def _restacked(
    own: Sequence[StackSpec], wanted: Sequence[StackSpec], stacks: list[Stack], *_: Any
) -> list[Stack]:
    columns = unstacked(stacks, own)
    for each in wanted:
        if each.varies:
            columns[each.keys[0]] = _with_levels(columns[each.keys[0]], each.levels)
    return stacked(columns, wanted)


def _with_levels(column: Varying, levels: int) -> Varying:
    """An array is also a list of the arrays along its first axis."""
    while len(column.groups) < levels:
        lengths = column.shapes[:, 0]
        shapes = column.shapes[:, 1:].repeat(lengths, axis=0)
        column = Varying(column.values, shapes, (*column.groups, lengths))
    return column


def _stack_specs_of_batches(schema: Schema) -> list[StackSpec]:
    """For rows that were part of a batch. What a spec keeps beside it is a column by now."""
    specs = {}
    for key, spec in schema.specs.items():
        specs[key] = spec.replace(keep_box=False, keep_null=False, keep_shape=False)
        specs |= {key + suffix: own for suffix, own in kept_beside(spec).items()}
    empty = {}
    for key, spec in specs.items():
        shape = example_shape(spec)
        depth = 1
        if spec.layout == SPARSE:
            depth = len(shape)
        elif spec.layout == RAGGED:
            depth = len(shape) - shape[::-1].index(None)
        empty[key] = ops.empty_column(spec, depth - 1)
    return stack_specs_of_columns(specs, empty)


class _OwnBatch:
    """Makes one batch of a member's rows, by its own specs and preprocessing. Its padding stays."""

    def __init__(
        self,
        schema: Schema,
        wanted: Sequence[StackSpec],
        name: str,
        decoder: DecoderFacts,
        prepare: Prepare | None,
    ) -> None:
        self._wanted = wanted
        self._name = name
        self._own = decoder.stack_specs
        self._collators = list(map(Collator, self._own))
        self._prepare = None
        if prepare is None:
            schema.require_given_by(decoder.schema, f"Mixture member {name!r}")
            return

        def prepared(columns: Columns) -> tuple[None, Columns]:
            batch = decoder.schema.nest(graph_collate.collate(columns, decoder.schema.specs))
            features, labels = prepare(*batch, columns[_SEED][0])
            return None, checked_columns(schema, features, labels, f"Mixture member {name!r}")

        specs = {_SEED: _SEED_SPEC}
        empty = {_SEED: ops.empty_column(_SEED_SPEC)}
        for each in self._own:
            for key, spec in column_specs(dict(zip(each.keys, each.specs, strict=True))).items():
                specs[key] = spec
                empty[key] = ops.empty_column(spec, each.levels)
        self._prepare = GraphFunction(prepared, specs, empty)

    def stacks(self, stacks: list[Stack], seed: int, place: Callable[[int], str]) -> list[Stack]:
        rows = len(stacks[0].is_null) // len(self._own[0].keys)
        require_modest_padding(stacks, self._own, [0, rows], place)
        if self._prepare:
            seeds = np.tile([seed, 0], (rows, 1))
            batch = with_ragged(self._prepare(unstacked(stacks, self._own) | {_SEED: seeds}))
        else:
            batch = {}
            for collator, stack in zip(self._collators, stacks, strict=True):
                parts = collator.batches(stack, [0, rows])
                arrays = [array for part in parts for array in next(iter(part))]
                batch.update(zip(collator.keys, arrays, strict=True))

        columns = {}
        for each in self._wanted:
            for key in each.keys:
                columns[key] = _as_column(batch[key], each)
                if ops.count(columns[key]) != rows:
                    raise DataError(
                        f"The preprocess_fn of {self._name} changes the number of rows. Only that "
                        "of the mixture itself may do so."
                    )
        return stacked(columns, self._wanted)


def _full_shapes(batch: np.ndarray) -> np.ndarray:
    return np.tile(np.array(batch.shape[1:], np.int64), (len(batch), 1))


def _as_column(batch: Any, stack_spec: StackSpec) -> Any:
    if isinstance(batch, Ragged):
        column = ops.constant(batch.flat_values)
        for splits in reversed(batch.nested_row_splits):
            column = ops.grouped(column, np.diff(splits).astype(np.int64))
    elif stack_spec.varies:
        column = Varying(ops.constant(batch).reshape(-1), _full_shapes(batch))
    elif batch.shape[1:] != stack_spec.spec.shape:
        raise DataError(str(wrong_shape(batch.shape[1:], stack_spec.spec)))
    else:
        return ops.constant(batch)
    return _with_levels(column, stack_spec.levels)
