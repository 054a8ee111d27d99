"""The progress bar of a training run."""

import sys
import time
from typing import Any

import tensorflow as tf
from tqdm.auto import tqdm

_SECONDS_BETWEEN_UPDATES = 0.2
_SECONDS_BETWEEN_LOG_LINES = 10


class ProgressHook(tf.compat.v1.train.SessionRunHook):
    """Shows steps, loss and examples a second. It asks the session for them only now and then."""

    def __init__(self, start: int, total: int | None, batch_size: int | None) -> None:
        self._start = start
        self._total = total
        self._batch_size = batch_size
        self._bar: Any = None

    def begin(self) -> None:
        if self._bar is None:  # Only now, so that it follows what the input has to say.
            is_terminal = sys.stderr.isatty()
            self._bar = tqdm(
                desc="Training",
                initial=self._start,
                total=self._total,
                unit=" steps",
                mininterval=_SECONDS_BETWEEN_UPDATES if is_terminal else _SECONDS_BETWEEN_LOG_LINES,
                miniters=0,
            )
        losses = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.LOSSES)
        self._step = tf.compat.v1.train.get_global_step()
        # The Estimator fetches this too. Any other fetch would have XLA compile the step again.
        self._losses = losses[-1:]
        self._next_update = 0.0
        self._first: tuple[float, int] | None = None

    def before_run(self, run_context: Any) -> Any:
        is_due = time.monotonic() >= self._next_update
        if is_due:
            return tf.compat.v1.train.SessionRunArgs(self._losses)
        return None

    def after_run(self, run_context: Any, run_values: Any) -> None:
        if run_values.results is None:
            return
        now = time.monotonic()
        step = run_context.session.run(self._step)
        self._next_update = now + _SECONDS_BETWEEN_UPDATES
        self._first = self._first or (now, int(step))
        facts = [f"loss {loss:.4g}" for loss in run_values.results]
        if self._batch_size and now > self._first[0]:
            rate = (step - self._first[1]) * self._batch_size / (now - self._first[0])
            facts.append(f"{rate:,.0f} examples/s")
        self._bar.set_postfix_str(", ".join(facts), refresh=False)
        self._bar.update(int(step) - self._bar.n)

    def end(self, session: tf.compat.v1.Session) -> None:
        self._bar.update(int(session.run(self._step)) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
