"""From a request to a model's features, by the specs and preprocessing of training."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from input_gen.base.errors import SpecError
from input_gen.base.modes import PREDICT
from input_gen.columns.collate import collate, with_modest_padding
from input_gen.columns.layouts import parts_of, row_count
from input_gen.formats.example.encode import storable
from input_gen.formats.example.parse import Parser
from input_gen.pipeline.preprocess import Step, preprocess
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import SHAPE, Columns, Schema, stored_name


@dataclasses.dataclass(frozen=True, kw_only=True)
class Requests:
    """The inputs of a serving graph.

    Attributes:
        specs: What a request holds.
        examples: The placeholder for serialized records.
        tensors: By name, what can be fed in its place.
        columns: The batch that either gives.
        features: The same after preprocessing.
    """

    specs: Any
    examples: tf.Tensor
    tensors: dict[str, tf.Tensor]
    columns: Columns
    features: Any


def receive(feature_spec: Any, steps: Sequence[Step], weight_key: str | None) -> Requests:
    """Builds them in the default graph. A request needs no example weight: that is 1."""
    weight = feature_spec.get(weight_key) if isinstance(feature_spec, Mapping) else None
    if weight:
        feature_spec = {key: x for key, x in feature_spec.items() if key != weight_key}
    schema = Schema(feature_spec).map(lambda _, spec: _servable(spec))
    examples = tf.compat.v1.placeholder(tf.string, [None], "examples")
    parsed = with_modest_padding(Parser(schema.specs)(examples), schema.specs)
    columns, tensors = _feedable(collate(parsed, schema.specs), schema)
    features, _ = schema.nest(columns)
    if weight:
        features[weight_key] = tf.ones([row_count(columns), *weight.shape], weight.dtype)
    with vocabularies_as_assets():
        features, _ = preprocess(steps, features, None, PREDICT, tf.zeros([2], tf.int64))
    return Requests(
        specs=schema.features,
        examples=examples,
        tensors=tensors,
        columns=columns,
        features=features,
    )


@contextlib.contextmanager
def vocabularies_as_assets() -> Iterator[None]:
    """Has tables read their files when the export loads, and so from the copies in `assets/`.

    Within a traced function, a table would read the original path anew for every request.
    """
    initializer = tf.lookup.TextFileInitializer
    usual = initializer.initialize

    def in_the_outer_graph(*args: Any) -> Any:
        with tf.init_scope():
            return usual(*args)

    initializer.initialize = in_the_outer_graph
    try:
        yield
    finally:
        initializer.initialize = usual


def _servable(spec: FeatureSpec) -> FeatureSpec:
    """A spec that records can hold. Clients send float64 as the floats that `Example` has."""
    stored = storable(spec)
    return stored if spec.dtype.is_complex else stored.replace(data_format=spec.data_format)


def _feedable(parsed: Columns, schema: Schema) -> tuple[Columns, dict[str, tf.Tensor]]:
    """The batch, made of tensors that can be fed in its place, and those tensors by name."""
    columns: Columns = {}
    tensors: dict[str, tf.Tensor] = {}
    for key, kind in schema.signature().items():
        parts = zip(parts_of(parsed[key]).items(), tf.nest.flatten(kind, True), strict=True)
        own = {
            _input_name(key, schema) + suffix: tf.compat.v1.placeholder_with_default(x, spec.shape)
            for (suffix, x), spec in parts
        }
        for name in own.keys() & tensors.keys():
            raise SpecError(f"Two inputs of the export would be named {name!r}. Rename a feature.")
        columns[key] = tf.nest.pack_sequence_as(kind, list(own.values()), expand_composites=True)
        tensors |= own
    return columns, tensors


def _input_name(key: str, schema: Schema) -> str:
    name = stored_name(schema.paths[key.removesuffix(SHAPE)])
    return f"{name}_shape" if key.endswith(SHAPE) else name
