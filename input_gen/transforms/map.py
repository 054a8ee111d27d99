"""`Map`: changes each example by itself."""

import functools
from typing import Any

import gin
import numpy as np

from input_gen.engine.steps.examples import Column, Examples, Ops
from input_gen.engine.steps.step import OfFunction
from input_gen.specs.feature_spec import FeatureSpec, Shape, shape_fits
from input_gen.specs.schema import stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.each import Result, on_each


@gin.register(module="input_gen")
class Map(OfFunction):
    """Applies a function of TensorFlow ops to each example.

    For plain Python code, use `PyMap`.

    Args:
        fn: A function that maps one unpadded example's `(features, labels)` to a new pair. It also
            receives `mode` and `seed` if it has parameters of those names. `seed` is for stateless
            random ops, and differs by epoch and by example.
        modes: The modes in which the transform applies.
    """

    reshapes = True

    def build(self, examples: Examples, place: int) -> Examples:
        results = on_each(self, examples, place).items()
        return examples.with_features(
            {path: as_feature(path, x, x.shape, x.column, examples) for path, x in results}
        )


def as_feature(
    path: Path, result: Result, shape: Shape, column: Column, given: Examples
) -> tuple[FeatureSpec, Column]:
    """It is batched as the feature was that it comes from, or that had its key, where that fits."""
    spec = FeatureSpec(shape, result.dtype)
    paths = given.schema.paths
    known = {paths[key]: each for key, each in given.schema.specs.items()}
    before = known.get(result.taken_from or path)
    if before is None:
        return spec, column
    spec = batched_like(before, spec, path)
    if result.taken_from:
        spec = spec.replace(time_unit=before.time_unit)
    if spec.max_shape and not spec.truncate:
        column = given.rearrange(functools.partial(within_limits, spec), column)
    return spec, column


def within_limits(spec: FeatureSpec, ops: Ops, column: Any) -> Any:
    limits = np.array([size or 2**62 for size in spec.max_shape or ()])
    fits = ops.all_in_rows(ops.example_shapes(column, spec) <= limits)
    problem = f"is beyond its max_shape {spec.max_shape}. Raise that, or set truncate=True."
    return ops.require(fits, column, f"feature {spec.name!r} {problem}")


def batched_like(before: FeatureSpec, spec: FeatureSpec, path: Path) -> FeatureSpec:
    shape = spec.shape
    options: dict[str, Any] = {"keep_shape": before.keep_shape and len(path) > 1}
    if None in shape:
        options["layout"] = before.layout
        if before.dtype == spec.dtype:
            options["pad_value"] = before.pad_value
        if before.max_shape and shape_fits(before.max_shape, shape):
            options |= {"max_shape": before.max_shape, "truncate": before.truncate}
    return spec.replace(name=stored_name(path), **options)
