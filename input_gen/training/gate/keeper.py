"""`Gatekeeper`: gives one run's verdict, and has the model folder follow it."""

import contextlib
import dataclasses
import functools
import logging
import math
import posixpath
from collections.abc import Callable, Mapping
from typing import Any

from input_gen.binding import transform_options
from input_gen.errors import DataError, GateError
from input_gen.generator import InputGenerator
from input_gen.io import filesystems
from input_gen.io.fingerprints import of_values
from input_gen.lazy import tf
from input_gen.modes import EVAL, TRAIN
from input_gen.opening import open_input
from input_gen.tf.resuming.checkpoints import latest_step
from input_gen.training import run_folder
from input_gen.training.directions import worsening
from input_gen.training.evaluation import Evaluation
from input_gen.training.gate import kept_rows
from input_gen.training.gate.gate import Gate
from input_gen.training.gate.rejections import Rejections
from input_gen.training.periods.periods import Periods

_OWN_ROWS = "this period's evaluation rows"
_KEPT_ROWS = "the rows kept from the last accepted period"
_log = logging.getLogger("input_gen")


@dataclasses.dataclass(kw_only=True)
class Gatekeeper:
    """Every task of a cluster has one. Only the chief's calls `decide`.

    Attributes:
        higher_is_better: `None` for a ratio that is best at 1.
        name_data: Gives the name of the training data, if it has one.
        rows: The first eval input, bound to the model.
        limits: The run's numbers of steps.
        keep_periods: As for `train_eval`.
    """

    gate: Gate
    higher_is_better: bool | None
    periods: Periods
    name_data: Callable[[], str | None]
    train_input: Any
    rows: InputGenerator
    limits: list[int | None]
    keep_periods: int

    def __post_init__(self) -> None:
        self._rejections = Rejections(self.periods)
        self._known_trials = self._rejections.trials()

    def has_rejected(self) -> bool:
        """Whether this run has been refused, by now or the last time that it was tried."""
        if self._rejections.trials() - self._known_trials:
            return True
        with contextlib.suppress(OSError, DataError):  # An evaluator may lack the training data.
            return self._was_tried
        return False

    def require_untried(self, *, is_chief: bool) -> None:
        if not self._was_tried:
            return
        pending = self.periods.pending()
        if pending and is_chief:
            self.periods.go_back(pending.step, sets_aside=False)
        raise GateError(
            f"Training on this data was rejected before. {self._rejections.reason_for(self._trial)}"
            f" Correct the data. To try it again as it is, delete "
            f"{self._rejections.folder_of(self._trial)}."
        )

    def decide(self, evaluation: Evaluation, results: Mapping[str, Any]) -> None:
        """`results` are those of the latest checkpoint on the first eval input."""
        pending = self.periods.pending()
        path = posixpath.join(self.periods.model_dir, run_folder.GATE_ROWS)
        if pending:
            figures = self._figures(evaluation, results, self.periods.copy_at(pending.step))
            text = " ".join(self._in_words(rows, *pair) for rows, pair in figures.items())
            if not all(self._passes(rows, *pair) for rows, pair in figures.items()):
                self._reject(f"{text} It may be worse by {self.gate.max_drop:g}.", pending.step)
            _log.info("The gate accepts the new weights. %s", text)
        if pending or not filesystems.exists(path):
            rows = evaluation.with_columns(self.rows)
            kept_rows.save_sample(rows, path, evaluation.keys.group_by, evaluation.steps)
        self.periods.accept()

    @functools.cached_property
    def _trial(self) -> str:
        """A digest of all that is tried, so that a corrected side table or gate has its chance."""
        facts = [self.gate, self.limits, open_input(self.rows, EVAL).source.fingerprint()]
        if isinstance(self.train_input, InputGenerator):
            steps = transform_options(self.train_input).plan(TRAIN, 0).steps
            facts += [self.name_data(), steps, steps.side_tables(), self.train_input.num_epochs]
        return of_values(repr(facts))[:16]

    @property
    def _was_tried(self) -> bool:
        """Nothing tells what an `input_fn` reads."""
        can_tell = self._known_trials and isinstance(self.train_input, InputGenerator)
        return bool(can_tell) and self._trial in self._known_trials

    def _figures(
        self, evaluation: Evaluation, results: Mapping[str, Any], accepted_folder: str
    ) -> dict[str, tuple[float, float | None]]:
        """For each set of rows, the metric of the new weights and of the accepted ones."""
        accepted = tf.train.latest_checkpoint(accepted_folder)
        if not (accepted and latest_step(accepted_folder)):
            return {_OWN_ROWS: (self._value_in(results), None)}
        before = evaluation.of_first(accepted, name="gate")
        figures: dict[str, tuple[float, float | None]] = {}
        figures[_OWN_ROWS] = self._value_in(results), self._value_in(before)
        path = posixpath.join(accepted_folder, run_folder.GATE_ROWS)
        if filesystems.exists(path):
            sample = kept_rows.sample_like(evaluation.with_columns(self.rows), path)
            on_sample = evaluation.on({"gate": sample})
            latest = run_folder.require_checkpoint(self.periods.model_dir)
            new, old = (self._value_in(on_sample.of_first(x)) for x in (latest, accepted))
            figures[_KEPT_ROWS] = new, old
        return figures

    def _value_in(self, results: Mapping[str, Any]) -> float:
        """A slice that has no rows has no value."""
        value = results.get(self.gate.metric, math.nan)
        if isinstance(value, list):
            raise ValueError(f"A Gate needs one number, but {self.gate.metric!r} is a list.")
        return float(value)

    def _passes(self, rows: str, new: float, old: float | None) -> bool:
        if old is None or not math.isfinite(old):
            # A sample that cannot measure the accepted weights would refuse all others for good.
            return math.isfinite(new) or rows == _KEPT_ROWS
        return (
            math.isfinite(new) and worsening(old, new, self.higher_is_better) <= self.gate.max_drop
        )

    def _in_words(self, rows: str, new: float, old: float | None) -> str:
        text = f"On {rows}, {self.gate.metric} is {new:.6g}"
        if old is None:
            return f"{text}, and no weights were accepted before."
        return f"{text} with the new weights, and {old:.6g} with the accepted ones."

    def _reject(self, reason: str, step: int) -> None:
        self._rejections.add(self._trial, reason, self.keep_periods)
        self.periods.go_back(step, sets_aside=False)
        raise GateError(
            f"The gate has rejected the new weights. {reason} The model folder is back at step "
            f"{step:,}, and those weights are in {self._rejections.weights_of(self._trial)}."
        )
