"""Weighted sampling over other generators."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

from input_gen.binding import (
    ChoosePin,
    binding_of,
    derived,
    expecting,
    transform_options,
    with_transforms,
)
from input_gen.engine.job import Opened
from input_gen.engine.mixing.mixture import Member, Mixture
from input_gen.engine.source import Input
from input_gen.errors import DataError, SpecError, listing
from input_gen.generator import BuiltInGenerator, InputGenerator
from input_gen.gin_bindings import is_same_option, is_same_preprocessing
from input_gen.opening import open_input, with_pins, with_specs
from input_gen.order.seeds import derive
from input_gen.registry import register
from input_gen.specs.feature_spec import FeatureSpec, padded_shape
from input_gen.specs.hidden import PASSED, seen_part, with_hidden, without_hidden
from input_gen.specs.schema import Schema
from input_gen.tf.preprocess import output_schema, preprocess
from input_gen.transforms.bucket import Bucket
from input_gen.transforms.options import TransformOptions

_UNSET: dict[str, Any] = {"transforms": (), "batching": None}


@register("mixture")
class MixtureInputGenerator(BuiltInGenerator):
    """Mixes the examples of several generators by weight.

    Training samples from the members in proportion to their weights, and one epoch has as many
    examples as all the members together. Evaluation reads each member once.

    Each member keeps its own specs, preprocessing, seed and shuffle buffer. It inherits the
    mixture's specs, `label_keys`, `cache`, `max_bad_records` and `workers` unless it sets its own.
    The mixture's `transforms` and its `Pack` run on each member, after that member's own
    transforms.

    Args:
        generators: A dict from names to member generators. A member may itself be a mixture.
        weights: A dict from the same names to relative weights, which need not sum to 1. By default
            the weights are equal.
        **options: See `InputGenerator`.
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
        if weights is None:
            weights = dict.fromkeys(generators, 1.0)
        if not isinstance(weights, Mapping) or weights.keys() != generators.keys():
            raise ValueError(
                f"weights needs the keys {listing(generators)}, but it is {weights!r}."
            )
        if not all(0 <= weight < math.inf for weight in weights.values()) or not any(
            weights.values()
        ):
            raise ValueError(f"weights must be 0 or more, and not all 0, but they are {weights!r}.")
        self.generators = dict(generators)
        self.weights = dict(weights)

    def member_generators(self) -> Mapping[str, InputGenerator]:
        return self.generators

    def with_table_versions(self, pin: ChoosePin) -> MixtureInputGenerator:
        members = {name: with_pins(each, pin) for name, each in self.generators.items()}
        if members == self.generators:
            return self
        return derived(self, generators=members)

    def make_source(self, mode: str) -> Input:
        opened = {name: self._open_member(name, mode) for name in self.generators}
        members = [
            Member(
                name=name,
                weight=float(self.weights[name]),
                source=each.source,
                order=each.order,
                prepare=functools.partial(_prepare, each) if each.preprocessors else None,
            )
            for name, each in opened.items()
        ]
        if any(each.source.origin.made_by for each in opened.values()):
            schema = _common_schema(opened)  # The mixture's own specs say only what is read.
        else:
            plain = derived(self, expected=None, reading=None)  # Its members have read by those.
            schema = MixtureInputGenerator._schema(plain, mode, lambda: _common_schema(opened))
        whole = Schema(
            with_hidden(schema.features, {PASSED: binding_of(self).passed}), schema.labels
        )
        return Mixture(members, whole, mode)

    def _open_member(self, name: str, mode: str) -> Opened:
        member = self._inheriting(name, self._with_its_own_steps(name))
        try:
            return open_input(member, mode)
        except (DataError, SpecError) as error:
            raise type(error)(f"mixture member {name!r}: {error}") from None

    def _with_its_own_steps(self, name: str) -> InputGenerator:
        """gin binds `InputGenerator.preprocess_fn` and the like to a mixture and to its members."""
        member = self.generators[name]
        mixtures = (*binding_of(self).mixtures, self)
        if any(is_same_preprocessing(mixture, member) for mixture in mixtures):
            member = derived(member, preprocess_fn=None, out_feature_spec=None, out_label_spec=None)
        own = transform_options(member)
        for option, unset in _UNSET.items():
            if any(is_same_option(mixture, member, option) for mixture in mixtures):
                own = dataclasses.replace(own, **{option: unset})
        return derived(with_transforms(member, own), mixtures=mixtures)

    def _inheriting(self, name: str, member: InputGenerator) -> InputGenerator:
        """The member with this mixture's specs, transforms and options."""
        binding = binding_of(self)
        expected = binding.expected
        if expected and (member.preprocess_fn or transform_options(member).reshapes):
            # Its stored columns are its own.
            expected = dataclasses.replace(expected, schema=None, inferred=frozenset(), classes={})
        member = with_specs(expecting(member, expected), self.feature_spec, self.label_spec)
        steps = self._followed(transform_options(member), name)
        changes: dict[str, Any] = {"passed": binding.passed}
        is_direct = not (member.preprocess_fn or steps.reshapes)
        if is_direct and getattr(binding.model, "reads_after_transforms", False):
            changes["reading"] = binding.reading
        if member.feature_spec is None:
            changes["model_specs"] = binding_of(member).model_specs or binding.model_specs
        # Members that have one seed still draw apart.
        changes["transform_seed"] = derive(binding.transform_seed or self.seed, name, member.seed)
        for option in ("label_keys", "cache", "max_bad_records"):
            changes[option] = getattr(member, option) or getattr(self, option)
        if member.workers == 0:
            changes["workers"] = self.workers
        return derived(with_transforms(member, steps), **changes)

    def _followed(self, own: TransformOptions, name: str) -> TransformOptions:
        """A member's transforms, and then this one's. `Bucket` alone acts on the mixed examples."""
        if isinstance(own.batching, Bucket) or (
            own.pack and transform_options(self) != TransformOptions()
        ):
            raise ValueError(
                f"Mixture member {name!r} has batching={own.batching}, but its examples are not "
                "batched until they have been mixed. Give that option to the mixture."
            )
        return TransformOptions(
            (*own.transforms, *transform_options(self).transforms),
            own.pack or transform_options(self).pack,
        )


def _prepare(member: Opened, features: Any, labels: Any, seed: Any) -> tuple[Any, Any]:
    own, hidden = without_hidden(features)
    own, labels = preprocess(member.preprocessors, own, labels, member.mode, seed)
    return with_hidden(own, hidden), labels


def _common_schema(members: Mapping[str, Opened]) -> Schema:
    """What every member gives, with the axes that they differ in as varying ones."""
    schemas = [
        output_schema(seen_part(x.source.schema), x.preprocessors, x.mode) for x in members.values()
    ]
    for name, schema in zip(members, schemas, strict=True):
        if _kinds(schema) != _kinds(schemas[0]):
            raise SpecError(
                f"Mixture member {next(iter(members))!r} gives {_kinds(schemas[0])}, but "
                f"{name!r} gives {_kinds(schema)}. Set the mixture's specs to what they "
                "share, or make them alike with each one's preprocess_fn."
            )

    def common(key: str, spec: FeatureSpec) -> FeatureSpec:
        shapes = {padded_shape(schema.specs[key]) for schema in schemas}
        if len(shapes) == 1:
            return spec.replace(keep_null=all(schema.specs[key].keep_null for schema in schemas))
        sizes = [axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True)]
        return FeatureSpec(
            tuple(sizes),
            spec.dtype,
            pad_value=spec.pad_value,
            keep_shape=spec.keep_shape,
            layout=spec.layout,
        )

    return schemas[0].map(common)


def _kinds(schema: Schema) -> dict[str, str]:
    specs = sorted(schema.specs.items())
    return {key: f"{s.layout} {s.dtype.name} of rank {len(padded_shape(s))}" for key, s in specs}
