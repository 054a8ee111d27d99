"""`FlatMap`: makes any number of examples of each."""

import functools
from typing import Any

import gin

from input_gen.engine.steps.examples import Column, Examples, Ops
from input_gen.engine.steps.step import OfFunction
from input_gen.errors import SpecError
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import Shape
from input_gen.specs.schema import stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.each import on_each
from input_gen.transforms.map import as_feature


@gin.register(module="input_gen")
class FlatMap(OfFunction):
    """Turns each example into zero or more examples.

    Args:
        fn: A function like that of `Map`, except that every tensor it returns has an extra first
            axis. That axis must have the same length in all the tensors, and each of its rows
            becomes one example.
        modes: The modes in which the transform applies.
    """

    cuts = reshapes = True

    def build(self, examples: Examples, place: int) -> Examples:
        features = {}
        lengths = {}
        for path, result in on_each(self, examples, place).items():
            if not result.shape:
                raise SpecError(
                    f"{self} gives {stored_name(path)!r} with no axis for the new examples. "
                    "Repeat it, as in tf.fill([count], value)."
                )
            items, lengths[path] = items_of(examples, result.column, result.shape)
            features[path] = as_feature(path, result, result.shape[1:], items, examples)
        remedy = "Each needs one for each example."
        counts = common_length(examples, lengths, f"{self} gives", "rows", remedy)
        return examples.repeated(counts)[0].with_features(features)


def items_of(examples: Examples, column: Column, shape: Shape) -> tuple[Column, Column]:
    """The items along the first axis of a column of this shape, and how many each example has."""
    items = examples.rearrange(lambda ops, own: ops.ungrouped(own, shape), column)
    if shape[0]:  # Then it is plain to see that no seed changes the count.
        return items, examples.filled(shape[0], dtypes.int64)
    return items, examples.lengths(column)


def common_length(
    examples: Examples, lengths: dict[Path, Column], start: str, unit: str, remedy: str
) -> Column:
    """The lengths of each example's values, unless those differ among its keys."""

    def require_same(names: list[str], ops: Ops, one: Any, other: Any) -> Any:
        message = f"{start} ", one, f" {unit} of {names[0]!r}, but ", other, f" of {names[1]!r}. "
        return ops.require(ops.are_same(one, other), one, *message, remedy)

    (first, counts), *others = lengths.items()
    is_random = counts.is_random
    for path, own in others:
        names = [stored_name(first), stored_name(path)]
        counts = examples.compute(functools.partial(require_same, names), counts, own)
    counts.is_random = counts.has_random_sizes = is_random  # The others are only checked.
    return counts
