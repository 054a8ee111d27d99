"""Takes a user's Estimator apart, so that the trainer can run it as it runs any `model_fn`."""

import contextlib
import copy
import functools
import logging
import types
from collections.abc import Callable, Mapping
from typing import Any

from input_gen.arguments import call_with, parameters_of
from input_gen.lazy import tf
from input_gen.modes import PREDICT, TRAIN
from input_gen.training.estimator import internals, load_estimator
from input_gen.training.model_fns import ModelFn, call_model_fn

_KEPT_OPTIONS = (
    "checkpoint_save_graph_def",
    "device_fn",
    "keep_checkpoint_every_n_hours",
    "keep_checkpoint_max",
    "save_summary_steps",
    "session_creation_timeout_secs",
)
_log = logging.getLogger("input_gen")


def is_estimator(model: Any) -> bool:
    load_estimator()
    return isinstance(model, tf.compat.v1.estimator.Estimator)


def model_fn_of(estimator: Any) -> ModelFn:
    """It gets the Estimator's own `params`, and the run's on top of them."""
    own = internals.model_fn_in(estimator)

    def model_fn(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
        if mode == PREDICT:  # The `model_fn` of a Keras model tests for this very object.
            mode = load_estimator().ModeKeys.PREDICT
        function = _with_unused_optimizers(own) if mode == TRAIN else own
        return call_model_fn(function, features, labels, mode, _merged(estimator, params), config)

    return model_fn


def input_fn_for(estimator: Any, input_fn: Callable[..., Any]) -> Callable[..., Any]:
    """A plain `input_fn` that gets the `params` which its Estimator would give it."""
    if "params" not in parameters_of(input_fn):
        return input_fn

    def with_params(params: Any, config: Any, mode: str, input_context: Any = None) -> Any:
        size = internals.tpu_batch_size(estimator, mode)
        if size:
            params = {"batch_size": size, **params}
        offered = {"config": config, "mode": mode, "params": _merged(estimator, params)}
        context = {"input_context": input_context} if input_context else {}
        return call_with(input_fn, **offered, **context)

    return with_params


def warn_of_another_batch_size(estimator: Any, batch_size: int) -> None:
    params = estimator.params if isinstance(estimator.params, Mapping) else {}
    own = internals.tpu_batch_size(estimator, "train") or params.get("batch_size")
    if own not in (None, batch_size):
        _log.warning(
            "The Estimator has a batch size of %s, but train_input's, %s, is the one that counts.",
            own,
            batch_size,
        )


def run_options(estimator: Any, *, keeps_seed: bool, keeps_saving: bool) -> dict[str, Any]:
    """The arguments of its `RunConfig` that do not depend on the folder, device or cluster."""
    config = estimator.config
    options = {name: getattr(config, name) for name in _KEPT_OPTIONS}
    if keeps_seed and config.tf_random_seed is not None:
        options["tf_random_seed"] = config.tf_random_seed
    usual_seconds = 600  # What a `RunConfig` has that was given neither steps nor seconds.
    is_chosen = config.save_checkpoints_steps or config.save_checkpoints_secs != usual_seconds
    if (
        keeps_saving
        and is_chosen
        and (config.save_checkpoints_steps or config.save_checkpoints_secs)
    ):
        options["save_checkpoints_steps"] = config.save_checkpoints_steps
        options["save_checkpoints_secs"] = config.save_checkpoints_secs
    return options


def _with_unused_optimizers(function: ModelFn) -> ModelFn:
    """A Keras optimizer serves one graph only, and a run builds another after each evaluation.

    A canned Estimator holds the one that it was given in its `model_fn`'s closure.
    """
    if not isinstance(function, types.FunctionType) or not function.__closure__:
        return function
    optimizers = (tf.keras.optimizers.legacy.Optimizer, tf.keras.optimizers.Optimizer)

    def renewed(cell: types.CellType) -> types.CellType:
        with contextlib.suppress(ValueError):  # The cell is empty.
            if isinstance(cell.cell_contents, optimizers):
                return types.CellType(copy.deepcopy(cell.cell_contents))
        return cell

    cells = tuple(map(renewed, function.__closure__))
    made = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, cells
    )
    made.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(made, function)


def _merged(estimator: Any, params: Mapping[str, Any]) -> Any:
    own = estimator.params  # It may be any object, such as a namespace of flags.
    if isinstance(own, dict):
        own.update(params)  # The property gives a copy.
    return own
