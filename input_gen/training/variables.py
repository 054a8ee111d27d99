"""Variables that may have a copy on each replica."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from input_gen.lazy import tf

FITTED_WHEN_RESTORED = "input_gen_fitted"
"""A collection of how the names begin whose variables are checked and adapted when restored."""

# A collection whose key is no string is not saved.
_OWN_OPTIMIZERS = ("input_gen_optimizers",)
_FITS = ("input_gen_fits",)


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


def fitted_when_restored(variables: Sequence[tf.Variable], fit: Callable[[Any, Any], None]) -> None:
    """Lets some variables of a `Model`'s network be restored from a checkpoint of other shapes.

    Args:
        variables: Those whose shapes may differ.
        fit: It gets the session and a reader of the checkpoint, once that has been restored. It
            must `assign` each variable that has had another shape, or raise an error.
    """
    for variable in variables:
        tf.compat.v1.add_to_collection(FITTED_WHEN_RESTORED, name_in_checkpoints(variable))
    tf.compat.v1.add_to_collection(_FITS, fit)


def trained_by(variable: tf.Variable, optimizer: tf.compat.v1.train.Optimizer) -> None:
    """Has a `Model` train this variable by an optimizer of its own, unclipped and unaveraged."""
    tf.compat.v1.add_to_collection(_OWN_OPTIMIZERS, (name_in_checkpoints(variable), optimizer))


def own_optimizer_of(variable: tf.Variable) -> Any:
    return dict(tf.compat.v1.get_collection(_OWN_OPTIMIZERS)).get(name_in_checkpoints(variable))


def with_fits(spec: Any, config: Any) -> Any:
    """An `EstimatorSpec` whose saver makes the calls that `fitted_when_restored` has asked for."""
    fits = tf.compat.v1.get_collection(_FITS)
    if not (fits and hasattr(spec, "scaffold")):
        return spec
    saver = spec.scaffold.saver or tf.compat.v1.train.Saver(**saver_options(config))
    restore = saver.restore

    def fitting(session: Any, save_path: str) -> None:
        restore(session, save_path)
        for fit in fits:
            fit(session, tf.train.load_checkpoint(save_path))

    saver.restore = fitting
    scaffold = tf.compat.v1.train.Scaffold(saver=saver, copy_from_scaffold=spec.scaffold)
    return spec._replace(scaffold=scaffold)


def saver_options(config: Any) -> dict[str, Any]:
    """Returns the arguments with which an Estimator would make its `Saver`, given its config."""
    return {
        "sharded": True,
        "max_to_keep": getattr(config, "keep_checkpoint_max", 5),
        "keep_checkpoint_every_n_hours": getattr(config, "keep_checkpoint_every_n_hours", 10_000),
        "save_relative_paths": True,
        "defer_build": True,
    }
