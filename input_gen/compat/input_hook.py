"""`tf.data.experimental.CheckpointInputPipelineHook`, with the files that TensorFlow 2.15 wrote."""

import os
from typing import Any

import tensorflow as tf
from tensorflow.python.data.experimental.ops import iterator_ops as saving
from tensorflow.python.data.ops import iterator_ops

_train = tf.compat.v1.train


class CheckpointInputPipelineHook(tf.compat.v1.train.SessionRunHook):
    """Saves each iterator's state beside an Estimator's checkpoints, and restores it.

    Args:
        estimator: The one that trains.
        external_state_policy: `"fail"`, the default, `"warn"` or `"ignore"`, for datasets whose
            state lies outside the graph.
    """

    def __init__(self, estimator: Any, external_state_policy: str | None = None) -> None:
        self._policy = saving._convert_external_state_policy_to_enum(
            external_state_policy or "fail"
        )
        config = estimator.config
        self._folder = estimator.model_dir
        task = ""
        if config.num_worker_replicas > 1:
            task = f"_{config.task_type}_{config.task_id}"
        self._prefix = f"input{task}.ckpt"
        self._state = f"checkpoint_input{task}"
        self._period = (config.save_checkpoints_secs, config.save_checkpoints_steps)

    def begin(self) -> None:
        handles = tf.compat.v1.get_collection(iterator_ops.GLOBAL_ITERATORS)
        states = [iterator_ops._IteratorSaveable(x, x.name, self._policy) for x in handles]
        self._saver = _train.Saver(states, sharded=True)
        self._step = _train.get_global_step()

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._timer: Any = None

    def before_run(self, run_context: Any) -> None:
        # Not before now, as the hook that initializes the iterator may come after this one.
        if self._timer is None:
            self._timer = _train.SecondOrStepTimer(*self._period)
            checkpoint = tf.train.latest_checkpoint(self._folder, self._state)
            if checkpoint:
                self._saver.restore(run_context.session, checkpoint)
            self._save(run_context.session)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if self._timer.should_trigger_for_step(run_context.session.run(self._step)):
            self._save(run_context.session)

    def end(self, session: Any) -> None:
        if self._timer and session.run(self._step) != self._timer.last_triggered_step():
            self._save(session)

    def _save(self, session: Any) -> None:
        step = session.run(self._step)
        path = os.path.join(self._folder, self._prefix)
        self._saver.save(session, path, step, self._state, write_meta_graph=False)
        self._timer.update_last_triggered_step(step)
