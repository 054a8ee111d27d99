"""The changes that a model may make to its input."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from input_gen.arguments import parameters_of
from input_gen.binding import (
    binding_of,
    derived,
    is_transformed,
    transform_options,
    with_transforms,
)
from input_gen.engine.columns.varying import Varying
from input_gen.engine.job import Job
from input_gen.engine.placement import Placement
from input_gen.engine.steps.examples import Examples
from input_gen.engine.steps.step import EVERY_MODE, Step
from input_gen.errors import unknown
from input_gen.generator import InputGenerator
from input_gen.lazy import tf
from input_gen.modes import TRAIN
from input_gen.opening import open_input
from input_gen.order.options import Order
from input_gen.order.shares import Shard
from input_gen.specs import dtypes
from input_gen.specs.expected import with_a_default
from input_gen.specs.feature_spec import FeatureSpec, can_keep_null, example_shape
from input_gen.specs.schema import FEATURES, LABELS, stored_name
from input_gen.specs.structure import flatten
from input_gen.tf.columns.varying import from_ragged, lists_of
from input_gen.tf.dataset import build
from input_gen.transforms.holdout import SomeRows
from input_gen.transforms.in_graph import in_graph


def by_name(features: Any) -> dict[str, Any]:
    """Returns the leaves of nested features, or of their specs, by their `/`-joined paths."""
    return {stored_name(path): x for path, x in flatten(features, (FEATURES,)).items()}


def with_options(generator: InputGenerator, **options: Any) -> InputGenerator:
    """Returns a generator like this one with other options, such as `num_epochs`."""
    for name in options.keys() - set(parameters_of(InputGenerator.__init__)):
        raise TypeError(unknown("option", name, parameters_of(InputGenerator.__init__)))
    return derived(generator, **options)


def keeping_nulls(spec: FeatureSpec, *, fills: bool) -> FeatureSpec:
    """Returns the spec with `keep_null` if it can have that, for a model's `adjust_spec`.

    Args:
        spec: That of a feature.
        fills: Whether a single value without a default gets a blank one, so that it may be null.
    """
    if fills and not example_shape(spec):
        spec = with_a_default(spec)
    if can_keep_null(spec) and spec.dtype != dtypes.string and None not in spec.shape:
        return spec.replace(keep_null=True)
    return spec


def encoding_early(
    generator: InputGenerator, encode: Callable[[Any, Any], Mapping[str, Any]]
) -> InputGenerator:
    """Returns a generator that encodes thousands of rows at once, for a model's `adjust_input`.

    One whose batches must stay as they are, as for a `preprocess_fn`, is returned as it is. So the
    `model_fn` must take features of both kinds.

    Args:
        generator: The input, as `for_model` gives it.
        encode: Maps features and labels by name to the new features, in TensorFlow's ops. A list
            comes as a flat ragged tensor, and may be given as one.
    """
    is_direct = binding_of(generator).reading and not is_transformed(generator)
    if not is_direct or generator.batching or generator.member_generators():
        return generator
    return with_transforms(generator, transform_options(generator).then(Encode(encode)))


def holding_out(
    generator: InputGenerator, model: Any, share: float, batch_size: int
) -> tuple[InputGenerator, Callable[[], tf.data.Dataset]]:
    """Sets some training rows aside by their places, for a model that decides when to stop.

    Returns:
        The generator without those rows, and a function that gives a dataset of them as the model
        would get them in training.
    """
    options = transform_options(generator)
    held = with_transforms(generator, options.with_first(SomeRows(0, share)))
    rest = with_transforms(generator, options.with_first(SomeRows(share, 1)))
    opened = open_input(held.for_model(model), TRAIN)
    opened = dataclasses.replace(opened, order=Order(), remainder="keep", service=None, bucket=None)
    return rest, lambda: build(Job(opened, Placement(Shard(), batch_size)))


class Encode(Step):
    """Puts what a function makes of the features in their place."""

    def __init__(self, packed: Callable[[Any, Any], Mapping[str, Any]]) -> None:
        super().__init__(EVERY_MODE)
        self._packed = packed

    def build(self, examples: Examples, place: int) -> Examples:
        specs, columns = in_graph(examples, self._encoded)
        leaves = {path: leaf for path, leaf in examples.features().items() if path[0] == LABELS}
        leaves |= {(FEATURES, key): (spec, columns[key]) for key, spec in specs.items()}
        return examples.with_features(leaves)

    def _encoded(self, examples: Examples) -> tuple[dict[str, FeatureSpec], dict[str, Any]]:
        sides: dict[str, dict[str, Any]] = {FEATURES: {}, LABELS: {}}
        for path, (_, column) in examples.features().items():
            own = lists_of(column) if isinstance(column, Varying) else column
            sides[path[0]][stored_name(path)] = own
        specs = {}
        columns = {}
        for key, batch in self._packed(sides[FEATURES], sides[LABELS]).items():
            if isinstance(batch, tf.RaggedTensor):
                specs[key] = FeatureSpec((None,), batch.dtype, layout="ragged")
                columns[key] = from_ragged(batch)
            else:
                specs[key] = FeatureSpec(batch.shape[1:].as_list(), batch.dtype)
                columns[key] = batch
        return specs, columns
