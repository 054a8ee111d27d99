"""The losses and updates that a Keras network has from its call on the batch.

A network that was built on `tf.keras.Input` has been called on those placeholders too, and Keras
lists what both calls have added. Nothing feeds the first.
"""

from __future__ import annotations

from typing import Any

from input_gen.lazy import tf
from input_gen.training.estimator import internals


def losses_and_updates(network: Any) -> tuple[list[Any], list[Any]]:
    # Reading them may add ops.
    losses = network.losses
    updates = network.updates
    inputs = [
        x.output for x in internals.layers_in(network) if isinstance(x, tf.keras.layers.InputLayer)
    ]
    ops = [x.op for x in tf.nest.flatten(inputs, expand_composites=True)]
    unfed = _all_that_needs([op for op in ops if op.type == "Placeholder"])

    def fed(items: list[Any]) -> list[Any]:
        return [x for x in items if getattr(x, "op", x) not in unfed]

    return fed(losses), fed(updates)


def _all_that_needs(sources: list[tf.Operation]) -> set[tf.Operation]:
    found = set(sources)
    # A graph lists each op after its inputs, but for the back edges of loops.
    ops = tf.compat.v1.get_default_graph().get_operations()
    before = 0
    while len(found) > before:
        before = len(found)
        for op in ops:
            if not found.isdisjoint([*(x.op for x in op.inputs), *op.control_inputs]):
                found.add(op)
    return found
