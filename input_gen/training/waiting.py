"""Reports how fast training steps go, and how much of their time they wait for input."""

import logging
import time
from typing import Any

import tensorflow as tf

from input_gen.compat.internals import is_op_determinism_enabled, run_after
from input_gen.engine.tasks import busy_seconds
from input_gen.engine.workers.user_code import IN_THIS_PROCESS
from input_gen.tf.graphs import ancestors

_SECONDS_BETWEEN_SUMMARIES = 10
_SECONDS_BEFORE_THE_LOG_LINE = 60
_NOTABLE_SHARE = 0.1
_STEPS_IN_PYTHON = {"read": "reading", "shuffle": "shuffling", "gather": "gathering rows"}
_log = logging.getLogger("input_gen")
_v1 = tf.compat.v1


class InputWait(tf.compat.v1.train.SessionRunHook):
    """A step waits from its beginning until its batch has come. A session's first is left out."""

    def __init__(self, model_dir: str) -> None:
        self._model_dir = model_dir
        self._has_logged = False
        self._seconds = self._waited = self._latest = self._wait = 0.0
        self._busy = dict.fromkeys([*_STEPS_IN_PYTHON, "hand over", IN_THIS_PROCESS], 0.0)

    def begin(self) -> None:
        graph = _v1.get_default_graph()
        losses = _v1.get_collection(_v1.GraphKeys.LOSSES)
        inputs = [x for x in ancestors(losses[-1:]) if x.type.startswith("IteratorGetNext")]
        with tf.device("/device:CPU:0"):
            begun = _now()
            ends = [_time_after(op, begun) for op in inputs if graph.is_fetchable(op)]
            self._fetches = _v1.train.get_global_step(), tf.reduce_max([begun, *ends]) - begun

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._since: tuple[float, int, dict[str, float]] | None = None

    def before_run(self, run_context: Any) -> Any:
        return _v1.train.SessionRunArgs(self._fetches[1])

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if not self._since:
            self._begin_a_stretch(run_context.session)
            return
        self._latest = time.perf_counter()
        self._wait = self._wait + run_values.results
        if self._latest - self._since[0] > _SECONDS_BETWEEN_SUMMARIES:
            self.end(run_context.session)
            self._begin_a_stretch(run_context.session)
            if self._seconds > _SECONDS_BEFORE_THE_LOG_LINE:
                self.close()

    def end(self, session: Any) -> None:
        if not self._since or self._latest == self._since[0]:
            return
        (begun, first, busy) = self._since
        step = int(session.run(self._fetches[0]))
        seconds = self._latest - begun
        self._seconds = self._seconds + seconds
        self._waited = self._waited + self._wait
        self._busy = {x: own + busy_seconds[x] - busy.get(x, 0) for x, own in self._busy.items()}
        facts = {"global_step/sec": step - first, "global_step/waiting_for_input": self._wait}
        values = [_v1.Summary.Value(tag=k, simple_value=x / seconds) for k, x in facts.items()]
        writer = _v1.summary.FileWriterCache.get(self._model_dir)
        writer.add_summary(_v1.Summary(value=values), step)
        writer.flush()

    def close(self) -> None:
        """Logs the run's one line, unless that has been done."""
        if self._has_logged or not self._seconds:
            return
        self._has_logged = True
        share = self._waited / self._seconds
        busy = self._busy
        stage = "decoding and preprocessing"
        if busy["hand over"] > self._seconds / 2:  # The graph itself waits for Python.
            stage = _STEPS_IN_PYTHON[max(_STEPS_IN_PYTHON, key=busy.__getitem__)]
        is_named = share > _NOTABLE_SHARE and busy["hand over"]
        cause = f" The slow stage is {stage}, and `input-gen bench` tells more." if is_named else ""
        if is_named and busy[IN_THIS_PROCESS] > self._seconds / 2:
            cause += (
                " Your Python code runs on one core, and workers=None would spread it over all."
            )
        _log.info("Training waits for input %.0f%% of the time.%s", 100 * share, cause)

    def _begin_a_stretch(self, session: Any) -> None:
        step = int(session.run(self._fetches[0]))
        self._latest = time.perf_counter()
        self._wait = 0.0
        self._since = self._latest, step, dict(busy_seconds)


def _time_after(op: tf.Operation, begun: tf.Tensor) -> tf.Tensor:
    """The op runs between `begun` and this time. Its consumers wait, or their time might count."""
    with tf.control_dependencies([op]):
        ended = _now()
    run_after(op, begun.op)
    for consumer in {each for output in op.outputs for each in output.consumers()}:
        run_after(consumer, ended.op)
    return ended


def _now() -> tf.Tensor:
    """Op determinism forbids TensorFlow's clock. Python's has to wait for the GIL."""
    if is_op_determinism_enabled():
        return tf.numpy_function(time.perf_counter, [], tf.float64)
    return tf.timestamp()
