"""Trains until the loss on some held-out rows stops falling, and goes back to the best weights.

All that it remembers is in variables, so a run that is killed ends as an unbroken one does.
"""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen import modeling

from .penalties import LINEAR_STEPS
from .state import State, variable

_LEAST_STEPS = 50
_MOST_STEPS = 1000
_LOOKS_IN_AN_EPOCH = 4
_PATIENCE = 8
_LEAST_GAIN = 5e-4
_MOST_LOOKS = 300
_DAYS_REMEMBERED = 4096

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Validation:
    """What one run stops by.

    Attributes:
        data: A number that tells its training data from other days'.
        rows: About how many are held out.
        batches: Those rows, encoded, as NumPy values.
        signature: Their specs.
    """

    data: int
    steps_in_an_epoch: int
    rows: int
    batches: Sequence[Any]
    signature: Any

    @property
    def interval(self) -> int:
        """In steps."""
        return min(max(self.steps_in_an_epoch // _LOOKS_IN_AN_EPOCH, _LEAST_STEPS), _MOST_STEPS)


class UntilNoBetter(tf.compat.v1.train.SessionRunHook):
    """Make it within the `model_fn`.

    Args:
        summed_loss: From a batch of tensors to the sum of its losses and that of its weights.
    """

    def __init__(
        self, validation: Validation, state: State, summed_loss: Callable[[Any], tf.Tensor]
    ) -> None:
        self._validation = validation
        self._step = tf.compat.v1.train.get_global_step()
        self._inputs = tf.nest.map_structure(
            lambda spec: tf.compat.v1.placeholder(spec.dtype, [None, *spec.shape[1:]]),
            tf.nest.flatten(validation.signature, expand_composites=True),
        )
        self._sums = summed_loss(tf.nest.pack_sequence_as(validation.signature, self._inputs, True))
        best = {
            k: variable(f"{k}/best", functools.partial(tf.zeros, x.shape, x.dtype))
            for k, x in state.predicting.items()
        }
        self._keep = tf.group(
            [best[k].assign(x, read_value=False) for k, x in state.predicting.items()]
        )
        targets = [*state.predicting.items(), *state.weights.items()]
        self._go_back = tf.group([x.assign(best[k], read_value=False) for k, x in targets])
        # The data, the step at which it began, and the looks since the last one that gained.
        self._progress = variable("stopping/progress", np.zeros(3, np.int64))
        self._least = variable("stopping/least_loss", np.zeros(()))
        self._known = self._least, self._progress
        self._finished = variable("stopping/finished", np.zeros(_DAYS_REMEMBERED, np.int64))

    def after_create_session(self, session: Any, coord: Any) -> None:
        self._now = int(session.run(self._step))
        self._is_over = False
        if self._validation.data in session.run(self._finished):
            coord.request_stop()
        elif session.run(self._progress)[0] != self._validation.data:
            modeling.assign(session, self._progress, [self._validation.data, self._now, 0])
        self._began = int(session.run(self._progress)[1])

    def before_run(self, run_context: Any) -> None:
        """Before a step, and not after, so that no checkpoint is saved in the middle of a look."""
        looks, rest = divmod(self._now - self._began, self._validation.interval)
        # Each day's rows are all trained on once, whatever they do to the loss.
        if not rest and self._now - self._began >= self._validation.steps_in_an_epoch:
            self._look(run_context.session, looks)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._now += 1
        if self._is_over:
            run_context.request_stop()

    def _look(self, session: Any, looks: int) -> None:
        loss = self._loss(session)
        (least, (data, began, in_vain)) = session.run(self._known)
        is_first = (looks - 1) * self._validation.interval < self._validation.steps_in_an_epoch
        # A gain smaller than one row's share of the loss may well be chance.
        if is_first or loss < least * (1 - max(1 / self._validation.rows, _LEAST_GAIN)):
            in_vain = 0
            session.run(self._keep)
            modeling.assign(session, self._least, loss)
        else:
            in_vain += self._now > LINEAR_STEPS
        modeling.assign(session, self._progress, [data, began, in_vain])
        if in_vain >= _PATIENCE or looks >= _MOST_LOOKS or not math.isfinite(loss):
            session.run(self._go_back)
            modeling.assign(
                session, self._finished, np.append(session.run(self._finished)[1:], data)
            )
            self._is_over = True
            epochs = (self._now - began) / self._validation.steps_in_an_epoch
            _log.info(
                "After %.1f epochs, the model has stopped improving. The best is kept.", epochs
            )

    def _loss(self, session: Any) -> float:
        feeds: list[Mapping[Any, Any]] = [
            dict(zip(self._inputs, batch, strict=True)) for batch in self._validation.batches
        ]
        total, weight = np.sum([session.run(self._sums, feed) for feed in feeds], axis=0)
        if weight:
            return float(total / weight)
        return 0.0
