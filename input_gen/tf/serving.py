"""From a request to a model's features, by the specs and preprocessing of training."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from input_gen.engine.columns.stacks import column_specs
from input_gen.engine.columns.unbatching import parts_of
from input_gen.engine.columns.varying import Varying
from input_gen.engine.steps.examples import unseen_key
from input_gen.engine.steps.step_list import StepList
from input_gen.errors import SpecError
from input_gen.formats.records.example.encode import storable
from input_gen.lazy import tf
from input_gen.modes import PREDICT
from input_gen.specs.feature_spec import DENSE, SPARSE, FeatureSpec, default_value, example_shape
from input_gen.specs.hidden import UNSEEN, with_hidden
from input_gen.specs.schema import (
    FEATURES,
    NULL,
    SHAPE,
    Columns,
    Schema,
    Specs,
    beside,
    stored_name,
)
from input_gen.tf.columns import ops as graph_ops
from input_gen.tf.columns.collate import collate, uncollated, with_modest_padding
from input_gen.tf.columns.layouts import blank, row_count
from input_gen.tf.dependencies import sources_of, tensors_in
from input_gen.tf.graphs import calls_python
from input_gen.tf.preprocess import Preprocessor, preprocess
from input_gen.tf.records.graph_parser import Parser
from input_gen.tf.signatures import signature_of
from input_gen.transforms.nulls import by_name, copy_name, hidden_copies

_Taken = tuple["tf.Tensor", Columns, dict[str, "tf.Tensor"]]
"""The input for records, the requests' columns, and the inputs for tensors."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Requests:
    """The inputs of a serving graph.

    Attributes:
        specs: What a request holds.
        examples: The placeholder for serialized records.
        tensors: By name, what can be fed in its place.
        null_marks: What can be fed beside those, for the specs with `keep_null`.
        rows: A number for each request that either gives.
        features: What the model gets of those.
        stages: The columns as they are received, and as the transforms leave them.
    """

    specs: Any
    examples: tf.Tensor
    tensors: dict[str, tf.Tensor]
    null_marks: dict[str, tf.Tensor]
    rows: tf.Tensor
    features: Any
    stages: tuple[Columns, Columns]

    def needed_for(self, outputs: Any) -> Needed:
        received, transformed = self.stages
        sources = sources_of(outputs, [self.rows, *tensors_in(received)])

        def among(columns: Columns) -> frozenset[str]:
            used = (k for k, x in columns.items() if any(t.name in sources for t in tensors_in(x)))
            return frozenset(key.partition("#")[0] for key in used)

        return Needed(among(received), among(transformed))


class Needed(NamedTuple):
    """The keys of the columns that some outputs are computed from, at each of the `stages`."""

    received: frozenset[str]
    transformed: frozenset[str]


def receive(
    feature_spec: Any,
    transforms: StepList,
    steps: Sequence[Preprocessor],
    weight_key: str | None,
    needed: Needed | None = None,
) -> Requests:
    """Builds them in the default graph. A request needs no example weight: that is 1.

    With `needed`, a request holds only those features, and the others are blank.
    """
    weight = feature_spec.get(weight_key) if isinstance(feature_spec, Mapping) else None
    if weight:
        feature_spec = {key: x for key, x in feature_spec.items() if key != weight_key}
    schema = Schema(feature_spec).map(lambda _, spec: _servable(spec))
    visible = schema
    copies = hidden_copies(by_name(schema), transforms)
    if isinstance(schema.features, Mapping):
        schema = schema.map(lambda key, x: copies.get(stored_name(schema.paths[key]), x))
    asked = schema
    if needed:
        asked = Schema.from_leaves(
            {schema.paths[x]: schema.specs[x] for x in sorted(needed.received)}
        )
    take = _unpadded if any(step.reshapes for step in transforms) else _collated
    examples, columns, tensors = take(asked)
    marks = {name: tensors.pop(name) for name in _null_marks(asked)}
    received = dict(columns)
    first = columns[next(iter(asked.specs))]
    rows = tf.zeros([row_count(first.leaves if isinstance(first, Varying) else first)], tf.int64)
    count = row_count(rows)
    columns |= _blanks(schema.specs, asked.specs, count)
    whole = _with_hidden_copies(visible, schema, columns)
    if weight:
        whole = Schema({**whole.features, str(weight_key): weight})
        columns[f"{FEATURES}/{weight_key}"] = tf.ones([count, *weight.shape], weight.dtype)
    with vocabularies_as_assets():
        # Every request has the same seed, so that none depends on its place in a batch.
        found = transforms.applied(graph_ops, whole, columns, rows, rows)[-1]
        specs = found.schema.specs
        made = found.columns
        if needed:  # So no Join looks up a blank key, even if preprocessing is given its columns.
            made = made | _blanks(specs, needed.transformed, count)
        features, _ = found.schema.nest(collate(with_modest_padding(made, specs), specs))
        features, _ = preprocess(steps, features, None, PREDICT, tf.zeros([2], tf.int64))
    return Requests(
        specs=asked.features,
        examples=examples,
        tensors=tensors,
        null_marks=marks,
        rows=rows,
        features=features,
        stages=(received, made),
    )


def _blanks(specs: Specs, others: Collection[str], count: tf.Tensor) -> Columns:
    """Columns of zeros and empty lists for these specs, but for the `others`."""
    wanted = column_specs({key: spec for key, spec in specs.items() if key not in others})
    columns: Columns = {}
    for key, spec in wanted.items():
        shape = example_shape(spec)
        if None in shape:
            sizes = tf.constant([[size or 0 for size in shape]], tf.int64)
            columns[key] = Varying(tf.zeros([0], spec.dtype), tf.repeat(sizes, count, axis=0))
        else:
            columns[key] = tf.zeros([count, *shape], spec.dtype)
    return columns


def _with_hidden_copies(visible: Schema, marked: Schema, columns: Columns) -> Schema:
    """Moves the null marks that only transforms ask for to where those look for them."""
    copies = {}
    for key, spec in marked.specs.items():
        if spec.keep_null and not visible.specs[key].keep_null:
            name = copy_name(stored_name(marked.paths[key]))
            copies[name] = spec
            columns[unseen_key(name)] = columns[key]
            columns[unseen_key(name) + NULL] = columns.pop(key + NULL)
    return Schema(with_hidden(visible.features, {UNSEEN: copies}))


def refuse_python(outputs: Any) -> None:
    """An export holds only the name of a Python function, which no other process knows."""
    if calls_python(outputs):
        raise SpecError(
            "This cannot be exported, because a preprocess_fn, a transform or the model calls "
            "Python (tf.py_function or tf.numpy_function), which no server can run. Write it with "
            "TensorFlow ops, or call it only if the mode is train or eval."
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
    if spec.dtype.is_complex:
        return stored
    return stored.replace(data_format=spec.data_format)


def _collated(schema: Schema) -> _Taken:
    """A batch that is made of records, out of tensors that can be fed in their place."""
    examples = tf.compat.v1.placeholder_with_default(tf.zeros([0], tf.string), [None], "examples")
    parsed = with_modest_padding(Parser(schema.specs)(examples), schema.specs)
    return examples, *_feedable(collate(parsed, schema.specs), schema)


def _unpadded(schema: Schema) -> _Taken:
    """The columns of the records and of the tensors, of which those that are not fed are empty."""
    examples = tf.compat.v1.placeholder_with_default(tf.zeros([0], tf.string), [None], "examples")
    parsed = Parser(schema.specs)(examples)
    fed_schema = schema.map(lambda _, spec: _as_fed(spec))
    nothing = {key: blank(kind, 0) for key, kind in signature_of(fed_schema).items()}
    fed, tensors = _feedable(nothing, fed_schema)
    columns = {
        key: tf.nest.map_structure(
            lambda *both: tf.concat(both, axis=0),
            column,
            uncollated(fed[key], fed.get(key + SHAPE), column),
        )
        for key, column in parsed.items()
    }
    return examples, columns, tensors


def _as_fed(spec: FeatureSpec) -> FeatureSpec:
    """Transforms see an example whole. A plain list may come ragged, or with its length."""
    spec, shape = spec.replace(max_shape=None, truncate=False), example_shape(spec)
    is_list = shape[:1] == (None,) and None not in shape[1:]
    if is_list and (spec.layout != SPARSE or len(shape) == 1):
        return spec
    return spec.replace(layout=DENSE, keep_shape=False)


def _feedable(batch: Columns, schema: Schema) -> tuple[Columns, dict[str, tf.Tensor]]:
    """The batch, made of tensors that can be fed in its place, and those tensors by name."""
    columns: Columns = {}
    tensors: dict[str, tf.Tensor] = {}
    for key, kind in signature_of(schema).items():
        if key.endswith(NULL):
            continue
        parts = zip(parts_of(batch[key]).items(), tf.nest.flatten(kind, True), strict=True)
        own = {
            _input_name(key, schema) + suffix: tf.compat.v1.placeholder_with_default(x, spec.shape)
            for (suffix, x), spec in parts
        }
        for name in own.keys() & tensors.keys():
            raise SpecError(f"Two inputs of the export would be named {name!r}. Rename a feature.")
        columns[key] = tf.nest.pack_sequence_as(kind, list(own.values()), expand_composites=True)
        tensors |= own
    for name, key in _null_marks(schema).items():
        spec = schema.specs[key]
        column = columns[key]
        of_records = batch[key + NULL]
        marks = tf.pad(of_records, [[0, row_count(column) - row_count(of_records)]])
        is_null = tensors[name] = tf.compat.v1.placeholder_with_default(marks, [None])
        if not spec.shape:
            if spec.dtype.is_floating:  # That is how a tensor, like pandas, can hold a null.
                is_null |= tf.math.is_nan(column) & tf.equal(tf.size(of_records), 0)
            columns[key] = tf.where(is_null, tf.constant(default_value(spec), spec.dtype), column)
        columns[key + NULL] = is_null
    return columns, tensors


def _null_marks(schema: Schema) -> dict[str, str]:
    """By the name of its input, the key of each feature that has one."""
    return {_input_name(key + NULL, schema): key for key, x in schema.specs.items() if x.keep_null}


def _input_name(key: str, schema: Schema) -> str:
    own, _, kept = (key, "", "") if key in schema.paths else key.rpartition("#")
    return stored_name(beside(schema.paths[own], kept) if kept else schema.paths[own])
