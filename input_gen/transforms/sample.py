"""`Sample`: keeps a share of the examples that have some value, and weighs those up."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

import gin
import numpy as np

from input_gen.engine.steps.examples import Column, Examples, Ops
from input_gen.engine.steps.step import EVERY_MODE, Modes, Step, as_key
from input_gen.errors import Mismatch, SpecError
from input_gen.order.seeds import derive
from input_gen.specs import dtypes
from input_gen.specs.casting import cast
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.schema import FEATURES, Schema


@gin.register(module="input_gen")
class Sample(Step):
    """Downsamples the examples in which a feature or label has certain values.

    For example, `Sample("clicked", {0: 0.1})` keeps a tenth of the negatives. The generator's seed
    decides which examples are kept, and they are the same in every epoch.

    Args:
        key: The name of a feature or label with one value for each example. It need not be in the
            specs.
        rates: A dict from values of `key` to the fraction of their examples to keep. Examples with
            other values are all kept.
        weight_key: The name of a weight feature to add, to correct for the sampling. The weight is
            `1 / rate`, or 1 for an example that is not subject to sampling. If the feature exists
            already, it is multiplied by that weight.
        modes: The modes in which to sample; by default only training.
    """

    drops = is_seeded = True

    def __init__(
        self,
        key: str,
        rates: Mapping[Any, float],
        *,
        weight_key: str | None = None,
        modes: Modes = "train",
    ) -> None:
        super().__init__(modes)
        if not (isinstance(rates, Mapping) and rates) or not all(
            isinstance(rate, numbers.Real) and 0 <= float(rate) <= 1 for rate in rates.values()
        ):
            raise ValueError(
                f"Sample needs a share from 0 to 1 for each value, as in {{0: 0.1}}, not {rates!r}."
            )
        for value in (x for x in rates if np.ndim(x) or x != x):
            raise SpecError(f"Sample lists {value!r}, which its key cannot have or equal.")
        self.key = as_key(key, "Sample")
        self.rates = dict(rates)
        self.weight_key = None if weight_key is None else as_key(weight_key, "weight_key")
        self.keys_read = (key,)
        self.added_weight = weight_key

    def _arguments(self) -> list[str]:
        return [repr(self.key), repr(self.rates)]

    def steps_in(self, mode: str) -> list[Step]:
        own = super().steps_in(mode)
        if self.weight_key:
            return [*own, Weight(self.weight_key, self if own else None)]
        return own

    def build(self, examples: Examples, place: int) -> Examples:
        key = derive(examples.seed, "sample", place)

        def are_kept(ops: Ops, identities: Any, rates: Any) -> Any:
            return ops.as_share(ops.mixed(key, identities)) < rates

        return examples.keep(are_kept, examples.identities, self.rates_of(examples))

    def rates_of(self, examples: Examples) -> Column:
        spec, column = examples.column_named(self.key, str(self))
        try:
            listed = cast(list(self.rates), spec.dtype, self.key)
        except Mismatch as fault:
            raise SpecError(
                f"{self} lists values that its key, of {spec.dtype.name}, cannot have: its list "
                f"{fault.problem}"
            ) from None
        several = f"{self} needs one value for each example, but that key has several."
        shape = example_shape(spec)
        if None not in shape and math.prod(filter(None, shape)) > 1:
            raise SpecError(several)
        order = np.argsort(
            list(self.rates.values())
        )  # Of two values that are one, the lower holds.
        rates = np.append(np.array(list(self.rates.values()), np.float64)[order], 1)

        def rates_of(ops: Ops, own: Any) -> Any:
            places = ops.places_among(ops.flat_values(own), listed[order])
            if None in shape:  # Feature columns read even single ids as lists.
                counts = ops.value_counts(own)
                counts = ops.require(counts <= 1, counts, several)
                places = ops.row_sums(places - len(listed), counts) + len(listed)
            return ops.take(ops.constant(rates), places)

        return examples.compute(rates_of, column)


class Weight(Step):
    """Gives the examples that a `Sample` has kept their weights, or else 1."""

    def __init__(self, key: str, sample: Sample | None) -> None:
        super().__init__(EVERY_MODE)
        self.added_weight = key
        self._sample = sample

    def _arguments(self) -> list[str]:
        return [repr(self.added_weight)]

    def build(self, examples: Examples, place: int) -> Examples:
        schema = examples.schema
        key = f"{FEATURES}/{self.added_weight}"
        if not isinstance(schema.features, Mapping):
            raise SpecError("Sample's weight_key adds a feature, so the features must be a dict.")
        rates = examples.filled(1, dtypes.float64)
        if self._sample:
            rates = self._sample.rates_of(examples)
        spec = schema.specs.get(key)
        if spec is None:
            spec = FeatureSpec((), dtypes.float32, default=1)  # For a model that adopts the spec.
            schema = Schema({**schema.features, str(self.added_weight): spec}, schema.labels)
            before = examples.filled(1, dtypes.float64)
        elif spec.dtype.is_floating and spec.shape in ((), (1,)) and not spec.is_sequence:
            before = examples.columns[key]
        else:
            raise SpecError(
                f"Sample's weight_key is {self.added_weight!r}, but the examples have that feature "
                "already, and it is not one float. Choose another key."
            )

        def weigh(ops: Ops, stored: Any, own_rates: Any) -> Any:
            weights = 1 / own_rates * ops.cast(ops.flat_values(stored), dtypes.float64)
            return ops.reshape(ops.cast(weights, spec.dtype), [-1, *spec.shape])

        column = examples.compute(weigh, before, rates)
        return examples.replace(schema=schema, columns=examples.columns | {key: column})
