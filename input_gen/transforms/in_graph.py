"""Runs the part of a transform that needs TensorFlow's ops, wherever the rest of it runs."""

from collections.abc import Callable
from typing import Any, TypeVar

from input_gen.engine.columns.deferred import Deferred, empties
from input_gen.engine.columns.stacks import column_specs
from input_gen.engine.steps.examples import Examples
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import Columns
from input_gen.tf.columns import ops as graph_ops
from input_gen.tf.graph_function import GraphFunction

_T = TypeVar("_T")
_OF_EVERY_ROW = ("identities", "epochs", "origins")


def in_graph(
    examples: Examples, function: Callable[[Examples], tuple[_T, dict[Any, Any]]]
) -> tuple[_T, dict[Any, Any]]:
    """What the function finds out as it is traced, and the columns that it gives.

    It gets examples of tensors, without the hidden columns. In the engine, only those that it reads
    are decoded and handed over.
    """
    if not isinstance(examples.identities, Deferred):
        return function(examples)

    def on_tensors(columns: Columns) -> tuple[_T, dict[Any, Any]]:
        of_rows = {name: columns.pop(name) for name in _OF_EVERY_ROW}
        return function(examples.replace(ops=graph_ops, columns=columns, hidden={}, **of_rows))

    specs = column_specs(examples.schema.specs)
    given = {key: examples.columns[key] for key in specs}
    for name in _OF_EVERY_ROW:
        specs[name] = FeatureSpec((), dtypes.int64)
        given[name] = getattr(examples, name)
    compiled = GraphFunction(on_tensors, specs, empties(given))

    def call(origins: Any, *columns: Any) -> Any:
        if not len(origins):
            return compiled.empty
        return compiled(dict(zip(compiled.keys, columns, strict=True)))

    inputs = (examples.origins, *(given[key] for key in compiled.keys))
    results = Deferred(call, inputs, compiled.empty)
    return compiled.found, {key: results[key] for key in compiled.empty}
