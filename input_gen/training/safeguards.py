"""Hooks that stop a run which has gone wrong without an error."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from input_gen.compat.internals import saved_name
from input_gen.errors import listing
from input_gen.modes import TRAIN
from input_gen.training.model_fns import ModelFn, call_model_fn
from input_gen.training.variables import FITTED_WHEN_RESTORED, copies_of

_log = logging.getLogger("input_gen")

_v1 = tf.compat.v1

_OWN_SAVERS = ("input_gen_savers",)  # A collection whose key is no string is not saved.
_ONLY_READING = ("ReadVariableOp", "VarIsInitializedOp", "Identity", "IsVariableInitialized")
_RUNS_IF_NOTHING_WRITES = 2
_MOST_RUNS_IN_A_STEP = 10_000


class StepAdvances(tf.compat.v1.train.SessionRunHook):
    """Without a moving global step, `max_steps` never comes, and no checkpoint is saved."""

    def begin(self) -> None:
        self._step = _v1.train.get_global_step()

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._first = session.run(self._step)
        self._runs = 0
        # Gradients may be gathered over many runs, but then some op is there to add to the step.
        self._patience = (
            _MOST_RUNS_IN_A_STEP if _is_written(self._step) else _RUNS_IF_NOTHING_WRITES
        )

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._runs += 1
        if self._runs == self._patience and run_context.session.run(self._step) == self._first:
            raise ValueError(
                f"The global step has not moved in {self._runs:,} training steps, so the run "
                "would not stop at max_steps or save what it learns. Have the optimizer advance "
                "it, as in minimize(loss, tf.compat.v1.train.get_global_step())."
            )


def _is_written(step: tf.Variable) -> bool:
    """Whether any op could change it, apart from those that initialize and restore it."""
    users = (op for copy in copies_of(step) for op in copy.op.outputs[0].consumers())
    own = (f"{copies_of(step)[0].op.name}/", "save/", "save_")
    return any(op.type not in _ONLY_READING and not op.name.startswith(own) for op in users)


class FitsTheCheckpoint(tf.compat.v1.train.SessionRunHook):
    """TensorFlow restores a variable in its old shape, which would undo a setting unseen."""

    def __init__(self, model_dir: str) -> None:
        self._model_dir = model_dir

    def begin(self) -> None:
        checkpoint = tf.train.latest_checkpoint(self._model_dir)
        saved = dict(tf.train.list_variables(checkpoint)) if checkpoint else {}
        fitted = tuple(_v1.get_collection(FITTED_WHEN_RESTORED))
        saved = {name: shape for name, shape in saved.items() if not name.startswith(fitted)}
        for variable in _v1.global_variables():
            name, is_slice = saved_name(copies_of(variable)[0])
            if name in saved and not (is_slice or variable.shape.is_compatible_with(saved[name])):
                raise ValueError(
                    f"The checkpoint in {self._model_dir} has {name!r} in the shape {saved[name]}, "
                    f"but these settings and columns make it {variable.shape.as_list()}. Go back "
                    "to those of the last run, or train in a new folder."
                )


class NotFinite(RuntimeError):
    """Training has made weights that are NaN or infinite."""


class FiniteWeights(tf.compat.v1.train.SessionRunHook):
    """Refuses to save variables that have become NaN or infinite. The loss may not show them.

    It wraps the savers, as synchronous workers take no listeners, and other hooks run too late.
    """

    def begin(self) -> None:
        self._checks = {}
        self._exempt: set[str] | None = None
        for variable in (x for x in _v1.global_variables() if x.dtype.is_floating):
            copy = copies_of(variable)[0]
            with tf.device(copy.device):  # So that no embedding leaves its parameter server.
                self._checks[copy.op.name] = tf.reduce_all(tf.math.is_finite(copy))
        for saver in savers():
            saver.save = self._checking(saver.save)

    def after_create_session(self, session: Any, coord: Any) -> None:
        if self._exempt is None:
            self._check(session)

    def _checking(self, save: Callable[..., Any]) -> Callable[..., Any]:
        def checked(session: Any, *args: Any, **options: Any) -> Any:
            self._check(session)
            return save(session, *args, **options)

        return checked

    def _check(self, session: Any) -> None:
        found = {name for name, is_finite in session.run(self._checks).items() if not is_finite}
        if self._exempt is None:  # A mask or a best loss so far may be meant to start at infinity.
            self._exempt = found
            if found:
                _log.warning("Training starts with NaN or infinity in %s.", listing(found))
        elif new := sorted(found - self._exempt):
            raise NotFinite(
                f"Training has made weights that are not finite, in {listing(new[:3])}, so it "
                "stops, and they are not saved. The likely cause is a NaN or an infinity in the "
                "data, which `input-gen validate` finds, or else too high a learning rate."
            )


def savers() -> set[Any]:
    """Those of the default graph."""
    return {*_v1.get_collection(_v1.GraphKeys.SAVERS), *_v1.get_collection(_OWN_SAVERS)}


def with_visible_saver(model_fn: ModelFn) -> ModelFn:
    """Lets `FiniteWeights` find a saver that a `model_fn` brings in its scaffold."""

    def noting(features: Any, labels: Any, mode: str, params: Any, config: Any) -> Any:
        spec = call_model_fn(model_fn, features, labels, mode, params, config)
        with contextlib.suppress(AttributeError):  # A TPU's spec has no scaffold yet.
            if mode == TRAIN and spec.scaffold.saver:
                _v1.add_to_collection(_OWN_SAVERS, spec.scaffold.saver)
        return spec

    return noting
