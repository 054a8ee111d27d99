"""Traces users' functions of tensors, and calls them from whichever graph is being built."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from typing import Any

from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.tf.equality import comparing_values
from input_gen.tf.graphs import is_sketch

EAGER_RESOURCES = "input_gen_eager_resources"
"""The collection of a sketch that is not empty if it uses tables or variables of eager mode."""

_log = logging.getLogger("input_gen")
_STATEFUL_RANDOM_OPS = re.compile(
    "Random|(Parameterized)?TruncatedNormal|Multinomial|SampleDistorted|Rng|Stateful(?!Partitioned)"
)


class Traced:
    """A function, traced for some tensors or their specs.

    Args:
        name: What messages call it.

    Attributes:
        random_ops: The ops in it that draw random numbers without a seed.
        results: What it returns, as tensors of its own graph.
    """

    def __init__(self, name: str, function: Callable[..., Any], *arguments: Any) -> None:
        # `tf.function` lets the user write `if` and `for` on tensors.
        with comparing_values():
            self._concrete = tf.function(function).get_concrete_function(*arguments)
        self._name = name
        self.results = self._concrete.structured_outputs
        graph = self._concrete.graph.as_graph_def()
        nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
        ops = {node.op for node in nodes}
        self.random_ops = sorted(filter(_STATEFUL_RANDOM_OPS.match, ops))
        if any(op.startswith("Assign") for op in ops):  # A Keras layer counts its seeds so.
            self.random_ops += sorted(op for op in ops if op.startswith("StatelessRandom"))[:1]
        if not tf.compat.v1.executing_eagerly_outside_functions():
            captures = self._concrete.captured_inputs
            self._concrete.set_external_captures(list(map(self._in_this_graph, captures)))

    def __call__(self, *arguments: Any) -> Any:
        return self._concrete(*arguments)

    def uses(self) -> list[bool]:
        """For each tensor within the arguments, in the order of `tf.nest`, whether it is read."""
        inputs = self._concrete.graph.inputs
        own = inputs[: len(inputs) - len(self._concrete.captured_inputs)]
        return [bool(each.consumers()) for each in own]

    def warn_of_random_ops(self) -> None:
        for op in self.random_ops:
            _log.warning(
                "%s uses %s, so reruns and resumed runs will see other batches. Give it a `seed` "
                "parameter, and pass that to tf.random.stateless_* or tf.image.stateless_*.",
                self._name,
                op,
            )

    def _in_this_graph(self, captured: tf.Tensor) -> tf.Tensor:
        """A graph can copy an eager value, but not a resource."""
        if not hasattr(captured, "numpy"):
            return captured
        if captured.dtype not in (tf.resource, tf.variant):
            return tf.constant(captured.numpy())
        if is_sketch():
            tf.compat.v1.add_to_collection(EAGER_RESOURCES, captured.dtype)
            return tf.compat.v1.placeholder(captured.dtype, captured.shape)
        raise SpecError(
            f"{self._name} uses a lookup table, a layer or a variable that was made outside it, "
            "but it runs in a graph of its own, as in an Estimator and an export. Make it "
            f"inside {self._name}, anew at each call."
        )
