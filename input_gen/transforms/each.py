"""Calls a function on each example by itself, in one loop, and gathers its results as columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from input_gen.engine.columns.varying import Varying
from input_gen.engine.steps.examples import Examples
from input_gen.engine.steps.step import OfFunction
from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.modes import PREDICT
from input_gen.specs.feature_spec import FeatureSpec, Shape, example_shape, is_image
from input_gen.specs.schema import flatten_pair, stored_name, unflatten_pair
from input_gen.specs.structure import Path
from input_gen.tf.columns.collate import as_ragged
from input_gen.tf.columns.layouts import row_count
from input_gen.tf.columns.varying import Column, from_ragged, grouped
from input_gen.tf.graphs import is_sketch
from input_gen.transforms.functions import traced
from input_gen.transforms.in_graph import in_graph

_Read = Callable[["tf.Tensor"], Any]


@dataclasses.dataclass(frozen=True)
class Result:
    """One key of what the function returns.

    Attributes:
        shape: That of each example's value.
        taken_from: The feature that it is, if the function has only passed that on.
    """

    column: Any
    shape: Shape
    dtype: tf.DType
    taken_from: Path | None = None


def on_each(transform: OfFunction, examples: Examples, place: int) -> dict[Path, Result]:
    def trace(tensors: Examples) -> tuple[dict[Path, Result], dict[Path, Column]]:
        found = _in_a_loop(transform, tensors, place)
        return found, {path: each.column for path, each in found.items() if not each.taken_from}

    results, made = in_graph(examples, trace)
    given = examples.features()
    for path, result in results.items():
        column = given[result.taken_from][1] if result.taken_from else made[path]
        results[path] = dataclasses.replace(result, column=column)
    return results


def _in_a_loop(transform: OfFunction, examples: Examples, place: int) -> dict[Path, Result]:
    given = examples.features()
    kinds = {path: _kind_of(*feature) for path, feature in given.items()}
    passed_on: dict[Path, Path] = {}
    made: list[Path] = []

    def finish(result: Any, features: Any, labels: Any) -> list[Any]:
        """Only what it has computed goes through the loop."""
        sources = {id(x): path for path, x in flatten_pair(features, labels).items()}
        leaves = leaves_of(result, transform, labels is not None, examples.mode)
        passed_on.update({p: sources[id(x)] for p, x in leaves.items() if id(x) in sources})
        made[:] = [path for path in leaves if path not in passed_on]
        return [_as_tensor(leaves[path], path, transform) for path in made]

    seed_spec = tf.TensorSpec([2], tf.int64)
    function = traced(transform, examples, unflatten_pair(kinds), seed_spec, finish)
    if is_sketch():
        function.warn_of_random_ops()
    results = {
        path: Result(given[own][1], example_shape(given[own][0]), given[own][0].dtype, own)
        for path, own in passed_on.items()
    }
    if not made:
        return results

    uses = iter(function.uses())

    def reader(path: Path) -> _Read:
        is_used = [next(uses) for _ in tf.nest.flatten(kinds[path], expand_composites=True)]
        if any(is_used):
            return _reader(*given[path])
        return _stand_in(kinds[path])

    readers = {path: reader(path) for path in sorted(given)}  # As `tf.nest` orders them.
    seeds = examples.seeds(place) if next(uses) or function.random_ops else None

    def call(index: tf.Tensor) -> list[Any]:
        seed = tf.zeros([2], tf.int64) if seeds is None else tf.gather(seeds, index)
        return list(function(unflatten_pair({p: read(index) for p, read in readers.items()}), seed))

    columns = _gathered(call, function.results, row_count(examples.origins))
    for path, like, column in zip(made, function.results, columns, strict=True):
        results[path] = Result(column, _shape_of(like), like.dtype)
    return results


def leaves_of(result: Any, who: object, had_labels: bool, mode: str) -> dict[Path, Any]:
    if isinstance(result, tuple | list) and len(result) == 2:
        features, labels = result
    elif had_labels or result is None or isinstance(result, tuple | list):
        raise SpecError(f"{who} must return (features, labels), but it gives {result!r:.80}.")
    else:
        features = result
        labels = None
    return flatten_pair(features, None if mode == PREDICT else labels)


def _as_tensor(value: Any, path: Path, who: object) -> Any:
    start = f"{who} gives {stored_name(path)!r}"
    if isinstance(value, tf.SparseTensor):
        raise SpecError(
            f"{start} as a SparseTensor. Return its values: the spec's layout says what a batch is."
        )
    if not isinstance(value, tf.RaggedTensor):
        value = tf.convert_to_tensor(value)
    if value.shape.rank is None:
        raise SpecError(f"{start} with unknown axes. State them with tf.ensure_shape.")
    return value


def _shape_of(value: Any) -> Shape:
    return tuple(size or None for size in value.shape.as_list())


def _is_ragged(spec: FeatureSpec, column: Column) -> bool:
    return isinstance(column, Varying) and bool(column.groups) and not is_image(spec)


def _kind_of(spec: FeatureSpec, column: Column) -> tf.TypeSpec:
    shape = example_shape(spec)
    if not _is_ragged(spec, column):
        return tf.TensorSpec(shape, spec.dtype)
    return tf.RaggedTensorSpec(shape, spec.dtype, len(shape) - shape[::-1].index(None) - 1)


def _stand_in(kind: tf.TypeSpec) -> _Read:
    zeros = tf.zeros([size or 0 for size in kind.shape.as_list()], kind.dtype)
    nothing = tf.raw_ops.PlaceholderWithDefault(input=zeros, shape=kind.shape)
    if isinstance(kind, tf.RaggedTensorSpec):
        nothing = tf.RaggedTensor.from_tensor(nothing, ragged_rank=kind.ragged_rank)
    return lambda _: nothing


def _reader(spec: FeatureSpec, column: Column) -> _Read:
    shape = example_shape(spec)
    if not isinstance(column, Varying):
        return lambda index: tf.gather(column, index)
    if column.groups:
        lists = as_ragged(column, spec)
        if _is_ragged(spec, column):
            return lambda index: lists[index]
        return lambda index: tf.ensure_shape(lists[index].to_tensor(), shape)
    sizes = tf.reduce_prod(column.shapes, axis=1)
    is_list = shape == (None,)
    pieces = tf.TensorArray(spec.dtype, tf.size(sizes), infer_shape=False, element_shape=[None])
    pieces = pieces.split(column.values, sizes)
    if is_list:
        return lambda index: pieces.read(index)
    return lambda index: tf.ensure_shape(
        tf.reshape(pieces.read(index), tf.gather(column.shapes, index)), shape
    )


def _gathered(call: _Read, likes: list[Any], count: tf.Tensor) -> list[Column]:
    """The column of each result. Each of its arrays is its examples' pieces, end to end."""

    def as_row(value: Any) -> Column:
        if isinstance(value, tf.RaggedTensor):
            return grouped(from_ragged(value), value.nrows(tf.int64)[None])
        if None not in _shape_of(value):
            return tf.expand_dims(value, 0)
        flat = value if value.shape.rank == 1 else tf.reshape(value, [-1])
        return Varying(flat, tf.expand_dims(tf.shape(value, tf.int64), 0))

    def turn(index: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, list[Any]]:
        pieces = tf.nest.flatten([as_row(value) for value in call(index)])
        return index + 1, [x.write(index, piece) for x, piece in zip(arrays, pieces, strict=True)]

    def collector(like: tf.Tensor) -> tf.TensorArray:
        inner = like.shape[1:].as_list()
        array = tf.TensorArray(
            like.dtype, size + 1, infer_shape=False, element_shape=[None, *inner]
        )
        # One empty piece at the end lets there be no examples at all.
        return array.write(size, tf.zeros([0, *inner], like.dtype))

    size = tf.cast(count, tf.int32)
    rows = [as_row(_stand_in(tf.type_spec_from_value(like))(size)) for like in likes]
    start = (0, [collector(each) for each in tf.nest.flatten(rows)])
    _, arrays = tf.while_loop(lambda index, _: index < size, turn, start, parallel_iterations=1)
    return list(tf.nest.pack_sequence_as(rows, [each.concat() for each in arrays]))
