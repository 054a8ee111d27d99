"""Weighted sampling over other generators."""

import math
from collections.abc import Mapping
from typing import Any

from input_gen.backends.base import Backend
from input_gen.generator import InputGenerator
from input_gen.pipeline.bindings import is_same_preprocessing
from input_gen.pipeline.shard import Shard
from input_gen.pipeline.source import Source
from input_gen.pipeline.stages import output_schema
from input_gen.registry import register
from input_gen.sources.mixed_source import Member, MixedSource
from input_gen.specs.errors import DataError, SpecError, listing
from input_gen.specs.feature_spec import FeatureSpec, padded_shape
from input_gen.specs.schema import Schema


@register("mixture")
class MixtureInputGenerator(Backend):
    """Trains on examples drawn from several generators, and evaluates on each of them once.

    A member keeps its own specs, preprocessing, seed and shuffle window. It takes the mixture's
    specs, `label_keys`, `cache` and `max_bad_records` where it has none.

    Args:
        generators: The members by name. They may be mixtures.
        weights: Each member's share of the training examples, in any unit; by default equal.
        **options: See `InputGenerator`. An epoch is as many examples as the members hold.
    """

    def __init__(
        self,
        generators: Mapping[str, InputGenerator],
        weights: Mapping[str, float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not (isinstance(generators, Mapping) and generators) or not all(
            isinstance(each, InputGenerator) for each in generators.values()
        ):
            raise TypeError(f"generators must be {{name: InputGenerator}}, not {generators!r:.80}.")
        weights = dict.fromkeys(generators, 1.0) if weights is None else weights
        if not isinstance(weights, Mapping) or weights.keys() != generators.keys():
            raise ValueError(
                f"weights needs the keys {listing(generators)}, but it is {weights!r}."
            )
        if not all(0 <= weight < math.inf for weight in weights.values()) or not any(
            weights.values()
        ):
            raise ValueError(f"weights must be 0 or more, and not all 0, but they are {weights!r}.")
        self.generators, self.weights = dict(generators), dict(weights)
        self._outer: tuple[InputGenerator, ...] = ()  # The mixtures that this one is read through.

    def _open(self, mode: str) -> Source:
        members = [self._member(name, mode) for name in self.generators]
        return MixedSource(members, self._schema(mode, lambda: _common_schema(members)), mode)

    def _member(self, name: str, mode: str) -> Member:
        member, mixtures = self.generators[name], (*self._outer, self)
        # gin binds `InputGenerator.preprocess_fn` to the mixture and to its members alike.
        if any(is_same_preprocessing(mixture, member) for mixture in mixtures):
            member = member._reading(None, None)
            member.preprocess_fn = member.out_feature_spec = member.out_label_spec = None
        member = member._reading(self.feature_spec, self.label_spec)
        if isinstance(member, MixtureInputGenerator):
            member._outer = mixtures
        for option in ("label_keys", "cache", "max_bad_records"):
            setattr(member, option, getattr(member, option) or getattr(self, option))
        try:
            source = member._source(mode)
        except (DataError, SpecError) as error:
            raise type(error)(f"mixture member {name!r}: {error}") from None
        weight = float(self.weights[name])
        return Member(name, weight, source, member._steps(), member._order(mode, Shard()))


def _common_schema(members: list[Member]) -> Schema:
    """What every member gives, with the axes that they differ in as varying ones."""
    schemas = [output_schema(member.source, member.steps) for member in members]
    for member, schema in zip(members, schemas, strict=True):
        if _kinds(schema) != _kinds(schemas[0]):
            raise SpecError(
                f"Mixture member {members[0].name!r} gives {_kinds(schemas[0])}, but "
                f"{member.name!r} gives {_kinds(schema)}. Set the mixture's specs to what they "
                "share, or make them alike with each one's preprocess_fn."
            )

    def common(key: str, spec: FeatureSpec) -> FeatureSpec:
        shapes = {padded_shape(schema.specs[key]) for schema in schemas}
        if len(shapes) == 1:
            return spec
        sizes = [axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True)]
        return FeatureSpec(
            tuple(sizes), spec.dtype, pad_value=spec.pad_value, keep_shape=spec.keep_shape
        )

    return schemas[0].map(common)


def _kinds(schema: Schema) -> dict[str, str]:
    specs = sorted(schema.specs.items())
    return {key: f"{s.dtype.name} of rank {len(padded_shape(s))}" for key, s in specs}
