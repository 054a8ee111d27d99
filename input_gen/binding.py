"""`Binding`: all that a generator is read by beyond the user's options, such as a model's wishes.

A user's generator is never changed. `derived` gives another that differs in some respects. That is
a generator too, so that a subclass's own methods still run, and see the options that hold.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from input_gen.engine.cache import CacheContents
from input_gen.engine.job import Opened
from input_gen.formats.tables.logged import Pin
from input_gen.specs.expected import Expected
from input_gen.specs.schema import Specs
from input_gen.transforms.nulls import Reading
from input_gen.transforms.options import TransformOptions

if TYPE_CHECKING:
    from input_gen.generator import InputGenerator

AnyGenerator = TypeVar("AnyGenerator", bound="InputGenerator")
ChoosePin = Callable[[Any, Any], Pin]
"""From a table's `Snapshots`, and the `version` that its generator was given, to what is read."""

ATTRIBUTE = "_binding"
"""Where a generator keeps its binding. The names without an underscore are its subclasses' own."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Binding:
    """The first three come from the making of the generator, and the others from a run.

    Attributes:
        folder: Where relative paths count from, whatever `chdir` comes later.
        gin_values: What gin has bound to the options that a mixture shares with its members.
        kept: What its cache holds.
        model: The `Model` whose preprocessing follows its own.
        model_specs: A model's feature and label specs, which a `PyMap` is to meet.
        reading: How that model wants each feature read.
        expected: What a model folder holds this data to.
        passed: The stored columns that are read for `predict` to copy, or to slice metrics by.
        pins: The versions of Delta and Iceberg tables that a run keeps to.
        opened: One mode's data, if that has been opened once and for all.
        given_transforms: The user's own, where this generator has others.
        mixtures: Those that it is read through, the outermost first.
        transform_seed: Its seed as a member of those.
    """

    folder: str
    gin_values: Mapping[str, Any]
    kept: CacheContents = dataclasses.field(default_factory=CacheContents)
    model: Any = None
    model_specs: tuple[Any, Any] | None = None
    reading: Reading | None = None
    expected: Expected | None = None
    passed: Specs = dataclasses.field(default_factory=dict)
    pins: Mapping[str, Pin] = dataclasses.field(default_factory=dict)
    opened: Opened | None = None
    given_transforms: TransformOptions | None = None
    mixtures: tuple[InputGenerator, ...] = ()
    transform_seed: int | None = None


_FIELDS = frozenset(field.name for field in dataclasses.fields(Binding))


def binding_of(generator: InputGenerator) -> Binding:
    binding: Binding = getattr(generator, ATTRIBUTE)
    return binding


def derived(generator: AnyGenerator, **changes: Any) -> AnyGenerator:
    """Like `dataclasses.replace`, for its options and for the fields of its binding."""
    fields = {name: changes.pop(name) for name in _FIELDS & changes.keys()}
    fields.setdefault("opened", None)
    changes[ATTRIBUTE] = dataclasses.replace(binding_of(generator), **fields)
    result = copy.copy(generator)
    for name, value in changes.items():
        setattr(result, name, value)
    return result


def transform_options(generator: InputGenerator) -> TransformOptions:
    return TransformOptions.of(generator.transforms, generator.batching)


def given_transform_options(generator: InputGenerator) -> TransformOptions:
    """Those of the user's generator, from which this one may have been derived."""
    return binding_of(generator).given_transforms or transform_options(generator)


def with_transforms(generator: AnyGenerator, options: TransformOptions) -> AnyGenerator:
    if options == transform_options(generator):
        return generator
    return derived(
        generator,
        transforms=options.transforms,
        batching=options.batching,
        given_transforms=given_transform_options(generator),
    )


def expecting(generator: AnyGenerator, expected: Expected | None) -> AnyGenerator:
    """One that reads by what a model folder knows."""
    return derived(generator, expected=expected)


def label_keys_of(generator: InputGenerator) -> list[str]:
    keys = generator.label_keys
    if isinstance(keys, str):
        return [keys]
    return list(keys or ())


def weight_keys_of(generator: InputGenerator) -> set[str]:
    """The features in which its `Sample`s, and those of its members, put their weights."""
    members = generator.member_generators().values()
    return transform_options(generator).weight_keys.union(*map(weight_keys_of, members))


def is_transformed(generator: InputGenerator) -> bool:
    """Whether its examples may have other features than the stored ones."""
    members = generator.member_generators().values()
    return transform_options(generator).reshapes or any(map(is_transformed, members))


def weight_key_of(model: Any) -> str | None:
    """Only a `Model` has one."""
    return getattr(model, "weight_key", None)


def reading_of(model: Any) -> Reading | None:
    """A model's `adjust_spec`, unless that changes nothing."""
    adjust = getattr(model, "adjust_spec", None)
    if getattr(adjust, "changes_nothing", False):
        return None
    return adjust
