"""Stacks: the columns whose specs are alike, laid end to end and treated as one long column.

Python holds the GIL, so a step that it took for each column would keep the other cores waiting.
A stack of `c` columns and `n` rows has `c * n` *cells*: those of the first column, and so on.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from input_gen.engine.columns import padding
from input_gen.engine.columns.strings import Strings
from input_gen.engine.columns.varying import Varying
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import (
    DENSE,
    FeatureSpec,
    default_value,
    example_shape,
    padded_shape,
)
from input_gen.specs.schema import Specs, decoded_beside

Values = np.ndarray | Strings
"""A flat array of numbers, or of strings."""


@dataclasses.dataclass(frozen=True)
class StackSpec:
    """The columns of a stack. Their specs differ only in their names and in a scalar's default.

    Attributes:
        places: Each one's number among all the columns.
        levels: How many `groups` the stack has, if it is a `Varying`.
    """

    keys: list[str]
    specs: list[FeatureSpec]
    places: np.ndarray
    levels: int = 0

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
    def pads_freely(self) -> bool:
        """Whether a batch is padded to its largest example."""
        return self.spec.layout == DENSE and None in padded_shape(self.spec)

    @functools.cached_property
    def limits(self) -> np.ndarray:
        """The size of each axis in a batch, or 0 where that follows from its examples."""
        return np.array([size or 0 for size in padded_shape(self.spec)], np.int64)

    @functools.cached_property
    def value_bytes(self) -> int:
        return padding.value_bytes(self.spec)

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
        column: The values of all cells, flat. If their shapes vary, it is a `Varying` of such.
        is_null: For each cell, whether it has taken its default.
    """

    column: Any
    is_null: np.ndarray


def stack_specs(
    specs: Specs, apart: Mapping[str, object], levels_of: Callable[[str], int]
) -> list[StackSpec]:
    """For stored columns. `apart` has by key whatever else those of a stack must share."""
    kinds: dict[str, object] = {}
    for key, spec in specs.items():
        fields = vars(spec) | {"name": None, "shape_key": bool(spec.shape_key)}
        if is_scalar(spec):
            fields["default"] = spec.default is None
        kinds[key] = repr(fields), apart[key]
    return _grouped(specs, kinds, levels_of)


def stack_specs_of_columns(specs: Specs, columns: Mapping[str, Any]) -> list[StackSpec]:
    """For columns like these, which are decoded already. Only those of single values share one."""
    kinds: dict[str, object] = {}
    for key, spec in specs.items():
        if example_shape(spec) or spec.keep_shape:
            kinds[key] = key
        else:
            kinds[key] = (spec.dtype.name,)
    return _grouped(specs, kinds, lambda key: levels_of(columns[key]))


def column_specs(specs: Specs) -> dict[str, FeatureSpec]:
    """The specs of all that decoding gives. A kept box or null mark is a column like any other."""
    found = {}
    for key, spec in specs.items():
        found[key] = spec
        for suffix, own in decoded_beside(spec).items():
            found[key] = spec.replace(keep_box=False, keep_null=False)
            found[key + suffix] = own
    return found


def levels_of(column: Any) -> int:
    if isinstance(column, Varying):
        return len(column.groups)
    return 0


def is_scalar(spec: FeatureSpec) -> bool:
    """Whether a cell holds one value, which is stored as such."""
    return not (spec.shape or spec.is_sequence or spec.data_format or spec.shape_key)


def _grouped(
    specs: Specs, kinds: Mapping[str, object], levels_of: Callable[[str], int]
) -> list[StackSpec]:
    alike = collections.defaultdict(list)
    for place, (key, spec) in enumerate(specs.items()):
        alike[kinds[key]].append((key, spec, place))
    found = []
    for columns in alike.values():
        keys, own, places = zip(*columns, strict=True)
        found.append(StackSpec(list(keys), list(own), np.array(places), levels_of(keys[0])))
    return found
