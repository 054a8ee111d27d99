"""Finds what some tensors are computed from, even through the calls of traced functions."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from input_gen.lazy import tf

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def sources_of(results: Any, ends: Collection[tf.Tensor]) -> set[str]:
    """The names of the tensors that go into these, as far back as `ends`. Checks do not count."""
    waiting = tensors_in(results)
    library = waiting[0].graph.as_graph_def().library.function
    functions = {each.signature.name: each for each in library}
    last = {each.name for each in ends}
    found = set()
    while waiting:
        tensor = waiting.pop()
        if tensor.name in found:
            continue
        found.add(tensor.name)
        if tensor.name in last:
            continue
        inputs = list(tensor.op.inputs)
        if tensor.op.type in _CALLS:
            function = functions[tensor.op.get_attr("f").name]
            inputs = [inputs[number] for number in _arguments_read(function, tensor.value_index)]
        waiting += inputs
    return found


def tensors_in(structure: Any) -> list[tf.Tensor]:
    return list(filter(tf.is_tensor, tf.nest.flatten(structure, expand_composites=True)))


def _arguments_read(function: Any, result: int) -> list[int]:
    """The numbers of those that one result of a `FunctionDef` is computed from."""
    nodes = {node.name: node for node in function.node_def}
    waiting = [function.ret[function.signature.output_arg[result].name]]
    found = set()
    while waiting:
        name = waiting.pop().partition(":")[0]
        if name in nodes and name not in found:  # A check's name begins with "^", and so is none.
            waiting += nodes[name].input
        found.add(name)
    return [number for number, x in enumerate(function.signature.input_arg) if x.name in found]
