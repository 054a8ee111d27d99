"""`PyMap`: changes each example with plain Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
import numpy as np

from input_gen.arguments import parameters_of
from input_gen.engine.steps.step import EVERY_MODE, Modes, OfFunction, PythonStep
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.inference import schema_of_examples
from input_gen.specs.schema import flatten_pair, stored_name, unflatten_pair
from input_gen.specs.structure import Path, SpecStructure, flatten_specs
from input_gen.transforms.map import batched_like

Leaves = Mapping[Path, Any]


@gin.register(module="input_gen")
class PyMap(OfFunction, PythonStep):
    """Applies a plain Python function to each example.

    The function may run in worker processes, as the generator's `workers` option says. The global
    random generators of `random`, NumPy and PyTorch are seeded from the epoch and the example, so a
    resumed run gets the same random augmentation.

    Args:
        fn: A function that maps one example's `(features, labels)` to a new pair. It receives
            unpadded NumPy values, with text as `bytes`. It also receives `mode`, and a seeded
            `np.random.Generator` as `rng`, if it has parameters of those names.
        feature_spec: Specs for some or all of the features that `fn` returns. The other specs come
            from the model, or else are inferred from the first results.
        label_spec: Specs for the labels that `fn` returns, used in the same way.
        modes: The modes in which the transform applies.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        *,
        feature_spec: "SpecStructure | None" = None,
        label_spec: "SpecStructure | None" = None,
        modes: Modes = EVERY_MODE,
    ) -> None:
        super().__init__(fn, modes=modes)
        flatten_specs(feature_spec, "feature_spec")
        flatten_specs(label_spec, "label_spec")
        self.stated_specs = flatten_pair(feature_spec, label_spec)
        self.is_seeded = "rng" in parameters_of(fn)

    def result_specs(
        self, before: Mapping[Path, FeatureSpec], given: Sequence[Leaves], results: Sequence[Leaves]
    ) -> dict[Path, FeatureSpec]:
        """From the specs of what it gets, and from some examples before and after it."""
        paths = {path: None for each in results for path in each}
        # A key that is absent at first needs its spec from an example that has it.
        whole = {path: next(x[path] for x in results if path in x) for path in paths}
        found = schema_of_examples([unflatten_pair({**whole, **each}) for each in results])
        specs = {path: found.specs[key].replace(name=None) for key, path in found.paths.items()}
        for path, spec in specs.items():
            if path in before:
                pairs = [
                    (x[path], y[path]) for x, y in zip(given, results, strict=True) if path in y
                ]
                spec = _varying_as_before(spec, before[path], pairs)
            if self.gives_lists and spec.shape:
                spec = spec.replace(shape=(None, *spec.shape[1:]))
            specs[path] = batched_like(before[path], spec, path) if path in before else spec
        stated = {path: x for path, x in self.stated_specs.items() if path in specs}
        return specs | {path: x.replace(name=stored_name(path)) for path, x in stated.items()}


def _varying_as_before(
    spec: FeatureSpec, before: FeatureSpec, pairs: Sequence[tuple[Any, Any]]
) -> FeatureSpec:
    """An axis that may vary, and whose size the function keeps, may vary after it too."""
    shape = example_shape(before)
    if len(shape) != len(spec.shape) or any(isinstance(one, list) for one, _ in pairs):
        return spec
    sizes = [(np.shape(one), np.shape(other)) for one, other in pairs]
    keeps = [all(x[n : n + 1] == y[n : n + 1] for x, y in sizes) for n in range(len(shape))]
    varies = (is_kept and size is None for is_kept, size in zip(keeps, shape, strict=True))
    return spec.replace(shape=[None if x else y for x, y in zip(varies, spec.shape, strict=True)])
