"""`Group`: makes one example of lists of the rows that share a key."""

import copy
from collections.abc import Sequence
from typing import Any

import gin

from input_gen.engine.steps.examples import Examples
from input_gen.engine.steps.step import EVERY_MODE, FollowsSpecs, Modes, as_key
from input_gen.errors import whole_number
from input_gen.specs.feature_spec import DENSE, FeatureSpec, example_shape, padded_shape
from input_gen.specs.hidden import PASSED
from input_gen.specs.schema import stored_name
from input_gen.specs.structure import Path

GROUP_SIZE = " group size"
"""The passed feature that tells evaluation and `predict` how many rows each example has."""


@gin.register(module="input_gen")
class Group(FollowsSpecs):
    """Makes one example of the rows that share a key, such as the results of one query.

    Each feature and label becomes a list with an item for each row. The rows of a key must be
    adjacent in the stored order, though they may span files. Otherwise it is an error.

    Args:
        key: The name of the integer, string or time column to group by. It stays a single value.
        context: The columns that are the same in all rows of a group, and also stay single values.
        max_size: The length to pad every list to. A larger group is an error. By default, a batch
            is padded to its largest group.
        modes: The modes in which the transform applies.
    """

    cuts = True
    reshapes = True

    def __init__(
        self,
        key: str,
        *,
        context: str | Sequence[str] = (),
        max_size: int | None = None,
        modes: Modes = EVERY_MODE,
    ) -> None:
        super().__init__(modes)
        self.key = as_key(key, "Group")
        if isinstance(context, str):
            context = [context]
        self.context = tuple(as_key(name, "Group's context") for name in context)
        self.max_size = max_size
        if max_size is not None:
            self.max_size = whole_number("Group's max_size", max_size, least=1)
        self.keys_read = (self.key, *self.context)
        self.passes_sizes = False

    def _arguments(self) -> list[str]:
        arguments = [repr(self.key)]
        if self.context:
            arguments.append(f"context={list(self.context)}")
        if self.max_size:
            arguments.append(f"max_size={self.max_size}")
        return arguments

    def asks_for_nulls(self, name: str, spec: FeatureSpec) -> bool:
        return self.key in (name, spec.name)

    def build(self, examples: Examples, place: int) -> Examples:
        raise NotImplementedError("It runs in a stage of its own.")

    def passing_sizes(self) -> "Group":
        other = copy.copy(self)
        other.passes_sizes = True
        return other

    def stays_single(self, path: Path, spec: FeatureSpec) -> bool:
        return not {stored_name(path), spec.name}.isdisjoint(self.keys_read)

    def spec_of_lists(self, path: Path, spec: FeatureSpec) -> FeatureSpec:
        """What becomes of a row's spec."""
        shape = example_shape(spec)
        options: dict[str, Any] = {
            "name": stored_name(path),
            "time_unit": spec.time_unit,
            "is_sequence": None in shape,
        }
        if None not in shape:
            shape = (None, *shape)
        stated = self.stated_specs.get(path)
        cut = next((x for x in self.stated_specs.values() if x.truncate), None)
        if PASSED in path and cut and cut.max_shape:  # It must stay beside the items that are kept.
            limits = (cut.max_shape[0], *padded_shape(spec))
            return FeatureSpec(
                shape, spec.dtype, max_shape=limits, truncate=cut.truncate, **options
            )
        if stated and example_shape(stated) == (None, *example_shape(spec)):
            limits = stated.max_shape or (None, *padded_shape(spec))
            batched = stated
        else:
            limits = (None, *padded_shape(spec))
            batched = spec
        limits = (limits[0] or self.max_size, *limits[1:])
        if limits != (None, *example_shape(spec)):
            options |= {"max_shape": limits, "truncate": batched.truncate or spec.truncate}
        options["keep_shape"] = batched.keep_shape or spec.keep_shape
        options["layout"] = batched.layout
        if batched.dtype == spec.dtype:
            options["pad_value"] = batched.pad_value
        return FeatureSpec(shape, spec.dtype, **options)

    def spec_of_rows(self, path: Path, spec: FeatureSpec) -> FeatureSpec:
        """The inverse, for a model's spec."""
        if self.stays_single(path, spec) or not example_shape(spec):
            return spec
        default = spec.default
        if isinstance(default, tuple):
            default = None
        shape = example_shape(spec)[1:]
        plain = {"max_shape": None, "truncate": False, "pad_value": None, "keep_shape": False}
        return spec.replace(shape=shape, is_sequence=False, layout=DENSE, default=default, **plain)
