"""Variables that may have a copy on each replica."""

from __future__ import annotations

from typing import Any

from input_gen.lazy import tf

FITTED_WHEN_RESTORED = "input_gen_fitted"
"""A collection of the scopes whose variables have a saver that checks and adapts their shapes."""


def copies_of(variable: tf.Variable) -> tuple[tf.Variable, ...]:
    """The variable itself, or its copies on this host's replicas."""
    return tuple(getattr(variable, "values", [variable]))


def assign(session: Any, variable: tf.Variable, value: Any) -> None:
    """Sets a variable on every replica. It adds no op, and so works in a finished graph."""
    for copy in copies_of(variable):
        session.run(copy.initializer, {copy.initializer.inputs[1]: value})


def initial_value(session: Any, variable: tf.Variable) -> Any:
    """Returns the value that a variable's initializer gives."""
    return session.run(copies_of(variable)[0].initializer.inputs[1])


def name_in_checkpoints(variable: tf.Variable) -> str:
    """Returns the name under which a variable is saved, which is that of its first copy."""
    return str(copies_of(variable)[0].op.name)


def fits_checkpoints(scope: str) -> None:
    """Says that the model's own saver adapts the shapes of the variables in a scope.

    `train_eval` then accepts a checkpoint in which those have other shapes.
    """
    tf.compat.v1.add_to_collection(FITTED_WHEN_RESTORED, f"{scope}/")
