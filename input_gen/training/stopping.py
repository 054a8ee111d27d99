"""Ends training between two steps, with a checkpoint: on a signal, or when the patience is over."""

import logging
import signal
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from input_gen.training.signals import SIGNALS, Signals

_v1 = tf.compat.v1
_SECONDS_BETWEEN_LOOKS = 1.0
_MOST_STEPS_BETWEEN_VOTES = 100
_log = logging.getLogger("input_gen")


class StopOnRequest(tf.compat.v1.train.SessionRunHook):
    """Stops the session, whose saver then writes a checkpoint.

    Args:
        is_over: Whether training should end. It is asked about once a second.
        in_step: Whether hosts train synchronously. They must all stop at one step, so they vote.
    """

    def __init__(self, signals: Signals, is_over: Callable[[], bool], *, in_step: bool) -> None:
        self._signals = signals
        self._is_over = is_over
        self._in_step = in_step

    def begin(self) -> None:
        self._step = _v1.train.get_global_step()
        if self._in_step:
            strategy = tf.distribute.get_strategy()
            self._ballot = _v1.placeholder(tf.float32, [len(SIGNALS) + 2])
            ballots = strategy.run(lambda: tf.identity(self._ballot))
            self._tally = strategy.reduce(tf.distribute.ReduceOp.MEAN, ballots, axis=None)

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._signals.hold()
        self._last_look = time.monotonic()
        self._steps = 0
        self._steps_to_vote = 0
        if self._in_step and self._vote(session):
            coord.request_stop()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._steps += 1
        must_stop = self._vote(run_context.session) if self._in_step else self._decide_alone()
        if must_stop:
            run_context.request_stop()

    def end(self, session: Any) -> None:
        if self._signals.received:
            name = signal.Signals(self._signals.received).name
            step = session.run(self._step)
            _log.warning("%s ends training at step %s. Run it again to go on.", name, f"{step:,}")

    def _decide_alone(self) -> bool:
        if time.monotonic() < self._last_look + _SECONDS_BETWEEN_LOOKS:
            return bool(self._signals.received)
        self._last_look = time.monotonic()
        return bool(self._signals.received) or self._is_over()

    def _vote(self, session: Any) -> bool:
        """A vote also settles the step of the next one, as the hosts' clocks would not agree."""
        if self._steps < self._steps_to_vote:
            return False
        pace = self._steps * _SECONDS_BETWEEN_LOOKS / max(time.monotonic() - self._last_look, 1e-6)
        own = [*(self._signals.received == x for x in SIGNALS), self._is_over(), pace]
        *signalled, is_over, pace = session.run(self._tally, {self._ballot: own})
        self._last_look = time.monotonic()
        self._steps = 0
        self._steps_to_vote = min(max(int(pace), 1), _MOST_STEPS_BETWEEN_VOTES)
        for number, share in zip(SIGNALS, signalled, strict=True):
            self._signals.received = self._signals.received or (number if share else None)
        return any(signalled) or bool(is_over)
