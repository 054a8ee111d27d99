"""Weighted sampling over other generators."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

from input_gen.backends.base import Backend
from input_gen.base.errors import DataError, SpecError, listing
from input_gen.base.lazy import tf
from input_gen.generator import (
    ChoosePin,
    InputGenerator,
    expecting,
    open_input,
    with_pins,
    with_specs,
    with_transforms,
)
from input_gen.order.seeds import derive
from input_gen.pipeline.bindings import is_same_option, is_same_preprocessing
from input_gen.pipeline.job import Opened
from input_gen.pipeline.preprocess import output_schema, preprocess
from input_gen.registry import register
from input_gen.sources.mixture import Member, Mixture
from input_gen.sources.source import Input
from input_gen.specs.feature_spec import FeatureSpec, padded_shape
from input_gen.specs.hidden import PASSED, seen_part, with_hidden, without_hidden
from input_gen.specs.schema import Schema
from input_gen.stages.options import TransformOptions
from input_gen.transforms.bucket import Bucket

_UNSET: dict[str, Any] = {"transforms": (), "batching": None}


@register("mixture")
class MixtureInputGenerator(Backend):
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

    def _with_own_pins(self, pin: ChoosePin) -> MixtureInputGenerator:
        members = {name: with_pins(each, pin) for name, each in self.generators.items()}
        if members == self.generators:
            return self
        result = copy.copy(self)
        result.generators = members
        return result

    def _open(self, mode: str) -> Input:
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
        if any(each.source.traits.made_by for each in opened.values()):
            schema = _common_schema(opened)  # The mixture's own specs say only what is read.
        else:
            plain = expecting(self, None)
            plain._reading = None  # Its members have read by that.
            schema = plain._schema(mode, lambda: _common_schema(opened))
        whole = Schema(with_hidden(schema.features, {PASSED: self._passed}), schema.labels)
        return Mixture(members, whole, mode)

    def _weight_keys(self) -> set[str]:
        return self._transforming.weight_keys.union(
            *(x._weight_keys() for x in self.generators.values())
        )

    def _is_transformed(self) -> bool:
        return self._transforming.reshapes or any(
            x._is_transformed() for x in self.generators.values()
        )

    def _open_member(self, name: str, mode: str) -> Opened:
        member, mixtures = self.generators[name], (*self._outer, self)
        # gin binds `InputGenerator.preprocess_fn` to the mixture and to its members alike.
        if any(is_same_preprocessing(mixture, member) for mixture in mixtures):
            member = copy.copy(member)
            member.preprocess_fn = member.out_feature_spec = member.out_label_spec = None
        shared = [x for x in _UNSET if any(is_same_option(each, member, x) for each in mixtures)]
        own = dataclasses.replace(member._transforming, **{name: _UNSET[name] for name in shared})
        expected = self._expected
        if expected and (member.preprocess_fn or own.reshapes):  # Its stored columns are its own.
            expected = dataclasses.replace(expected, schema=None, inferred=frozenset(), classes={})
        member = expecting(member, expected)
        member = with_specs(with_transforms(member, own), self.feature_spec, self.label_spec)
        member = with_transforms(member, self._followed(member._transforming, name))
        member._passed = self._passed
        is_direct = not (member.preprocess_fn or member._transforming.reshapes)
        if is_direct and getattr(self._model, "_takes_nulls_after_transforms", False):
            member._reading = self._reading
        if member.feature_spec is None:
            member._model_specs = member._model_specs or self._model_specs
        if member._transforming.transforms:  # Members that have one seed still draw apart.
            member._transform_seed = derive(self._transform_seed or self.seed, name, member.seed)
        if isinstance(member, MixtureInputGenerator):
            member._outer = mixtures
        for option in ("label_keys", "cache", "max_bad_records"):
            setattr(member, option, getattr(member, option) or getattr(self, option))
        if member.workers == 0:
            member.workers = self.workers
        try:
            return open_input(member, mode)
        except (DataError, SpecError) as error:
            raise type(error)(f"mixture member {name!r}: {error}") from None

    def _followed(self, own: TransformOptions, name: str) -> TransformOptions:
        """A member's transforms, and then this one's. `Bucket` alone acts on the mixed examples."""
        if isinstance(own.batching, Bucket) or (
            own.pack and self._transforming != TransformOptions()
        ):
            raise ValueError(
                f"Mixture member {name!r} has batching={own.batching}, but its examples are not "
                "batched until they have been mixed. Give that option to the mixture."
            )
        return TransformOptions(
            (*own.transforms, *self._transforming.transforms), own.pack or self._transforming.pack
        )


def _prepare(member: Opened, features: Any, labels: Any, seed: tf.Tensor) -> tuple[Any, Any]:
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
