"""`FlatMap`: makes any number of examples of each."""

from __future__ import annotations

import gin

from input_gen.base.errors import SpecError
from input_gen.base.lazy import tf
from input_gen.columns.varying import ungrouped
from input_gen.runtime.graphs import require
from input_gen.specs.schema import stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.each import on_each
from input_gen.transforms.examples import Examples
from input_gen.transforms.map import as_feature
from input_gen.transforms.transform import OfFunction


@gin.register(module="input_gen")
class FlatMap(OfFunction):
    """Turns each example into zero or more examples.

    Args:
        fn: A function like that of `Map`, except that every tensor it returns has an extra first
            axis. That axis must have the same length in all the tensors, and each of its rows
            becomes one example.
        modes: The modes in which the transform applies.
    """

    _cuts = _reshapes = True

    def _apply(self, examples: Examples, place: int) -> Examples:
        features, lengths = {}, {}
        for path, result in on_each(self, examples, place).items():
            if not result.shape:
                raise SpecError(
                    f"{self} gives {stored_name(path)!r} with no axis for the new examples. "
                    "Repeat it, as in tf.fill([count], value)."
                )
            items, lengths[path] = ungrouped(result.column, result.shape)
            if rows := result.shape[0]:  # Then it is plain to see that no seed changes the count.
                lengths[path] = tf.zeros_like(examples.origins) + rows
            features[path] = as_feature(path, result, result.shape[1:], items, examples)
        counts = common_length(lengths, f"{self} gives", "rows", "Each needs one for each example.")
        return examples.repeated(counts)[0].with_features(features)


def common_length(lengths: dict[Path, tf.Tensor], start: str, unit: str, remedy: str) -> tf.Tensor:
    """The lengths of each example's values, unless those differ among its keys."""
    (first, counts), *others = lengths.items()
    for path, own in others:
        row = tf.concat([tf.where(tf.not_equal(own, counts))[:, 0], [tf.size(own, tf.int64)]], 0)[0]
        one, other = (tf.gather(tf.pad(each, [[0, 1]]), row) for each in (counts, own))
        counts = require(
            tf.equal(own, counts),
            counts,
            *(f"{start} ", one, f" {unit} of {stored_name(first)!r}, but "),
            *(other, f" of {stored_name(path)!r}. {remedy}"),
        )
    return counts
