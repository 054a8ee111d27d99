"""`Breakdowns`: a `Breakdown` of a model's own score, and one for each of its tasks."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from typing import Any

from input_gen.lazy import tf
from input_gen.training.breakdown import Breakdown, Keys
from input_gen.training.scores import Scored


class Breakdowns:
    """A task's metrics have its name before theirs, as in `click/auc`."""

    def __init__(self, keys: Keys, time_units: Mapping[str, str | None]) -> None:
        self._keys = keys
        self._time_units = time_units
        self._by_task: dict[str, Breakdown] = {}

    def update(self, scored: Mapping[str, Scored], columns: Mapping[str, Any]) -> Any:
        """The op that takes a batch in, or `None` if there is nothing to measure."""
        updates = []
        for task, own in scored.items():
            keys = self._keys
            if len(scored) > 1 and (own.labels is None or own.scores is None):
                # The tasks have the scores. The model's metrics for each example may be sliced.
                keys = Keys(slice_by=keys.slice_by if own.vectors else ())
            self._by_task[task] = Breakdown(keys, self._time_units, is_a_task=bool(task))
            updates.append(self._by_task[task].update(own, columns))
        updates = [each for each in updates if each is not None]
        if not updates:
            return None
        return tf.group(updates)

    def names(self) -> set[str]:
        """Those that it may report, without the slices."""
        return {posixpath.join(task, x) for task, own in self._by_task.items() for x in own.names}

    def results(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """The metrics to add to the model's `own`."""
        found: dict[str, Any] = {}
        for task, breakdown in self._by_task.items():
            found |= {posixpath.join(task, k): x for k, x in breakdown.results(own).items()}
        return {name: value for name, value in found.items() if name not in own}

    def curves(self) -> dict[str, bytes]:
        curves = {task: breakdown.curve() for task, breakdown in self._by_task.items()}
        return {posixpath.join(task, "calibration_curve"): x for task, x in curves.items() if x}
