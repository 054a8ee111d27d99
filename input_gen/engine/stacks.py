"""Stacks: the columns whose specs are alike, laid end to end and treated as one long column.

Python holds the GIL, so a step that it took for each column would keep the other cores waiting.
A stack of `c` columns and `n` rows has `c * n` *cells*: those of the first column, and so on.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from input_gen.columns.rows import Spans
from input_gen.columns.varying import Varying, row_offsets
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, default_value, example_shape
from input_gen.specs.schema import NULL, Columns, Specs

Values = np.ndarray | Spans
"""A flat array of numbers, or of strings."""


@dataclasses.dataclass(frozen=True)
class StackSpec:
    """The columns of a stack. Their specs differ only in their names and in a scalar's default.

    Attributes:
        places: Each one's number among all the columns.
    """

    keys: list[str]
    specs: list[FeatureSpec]
    places: np.ndarray

    @functools.cached_property
    def spec(self) -> FeatureSpec:
        return self.specs[0]

    @functools.cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(self.spec.dtype.as_numpy_dtype)

    @functools.cached_property
    def is_text(self) -> bool:
        return bool(self.spec.dtype == dtypes.string)

    @functools.cached_property
    def varies(self) -> bool:
        return None in example_shape(self.spec)

    @functools.cached_property
    def defaults(self) -> np.ndarray:
        """A row for each column, with the values of its default. Without one they are blank."""
        rows = np.stack([default_value(spec).ravel() for spec in self.specs])
        if self.is_text:
            rows[rows == 0] = b""
        return rows

    @functools.cached_property
    def has_blank_defaults(self) -> bool:
        if self.is_text:
            return not any(self.defaults.flat)
        return not any(self.defaults.tobytes())


class Stack(NamedTuple):
    """A stack's cells, with their defaults filled in.

    Attributes:
        column: The values of all cells. If their shapes vary, it is a `Varying` of such.
        is_null: For each cell, whether it has taken its default.
    """

    column: Any
    is_null: np.ndarray


def stack_specs(specs: Specs, apart: Mapping[str, object] | None = None) -> list[StackSpec]:
    """`apart` has by key whatever else the columns of a stack must share."""
    alike = collections.defaultdict(list)
    for place, (key, spec) in enumerate(specs.items()):
        fields = vars(spec) | {"name": None, "shape_key": bool(spec.shape_key)}
        if is_scalar(spec):
            fields["default"] = spec.default is None
        alike[repr(fields), apart and apart[key]].append((key, spec, place))
    found = (zip(*columns, strict=True) for columns in alike.values())
    return [StackSpec(list(keys), list(own), np.array(places)) for keys, own, places in found]


def is_scalar(spec: FeatureSpec) -> bool:
    """Whether a cell holds one value, which is stored as such."""
    return not (spec.shape or spec.is_sequence or spec.data_format or spec.shape_key)


def unstacked(stack: Stack, stack_spec: StackSpec) -> Columns:
    """Each column by itself, with flat values. It is for checks, as it takes a step for each."""
    rows = len(stack.is_null) // len(stack_spec.keys)
    columns = dict(zip(stack_spec.keys, _pieces(stack, stack_spec, rows), strict=True))
    if stack_spec.spec.keep_null:
        marks = stack.is_null.reshape(-1, rows)
        columns |= {key + NULL: own for key, own in zip(stack_spec.keys, marks, strict=True)}
    return columns


def _pieces(stack: Stack, stack_spec: StackSpec, rows: int) -> Iterator[Any]:
    count = len(stack_spec.keys)
    if not isinstance(stack.column, Varying):
        size = len(stack.column) // count
        return (stack.column[at * size : (at + 1) * size] for at in range(count))
    edges = [offsets[::rows] for offsets in row_offsets(stack.column)]
    leaves = list(zip(stack.column.leaves, edges, strict=True))
    return (
        Varying.from_leaves([leaf[own[at] : own[at + 1]] for leaf, own in leaves])
        for at in range(count)
    )
