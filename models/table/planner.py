"""`Planner`: makes a folder's `Layout` from its first data, and adapts it to later data."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import input_gen as ig
from input_gen import modeling
from input_gen.modeling import listing

from ..binary_labels import BinaryLabels
from .columns import Column, column_of, kind_of, with_fences, with_precision
from .encoding import NULL_SUFFIX, in_encoded_order
from .ids import rows_for
from .layout import VERSION, Layout
from .schedule import MANY_ROWS
from .state import saved_ids
from .tasks import TASKS, Binary, Multiclass, Regression, Task, task_of

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True)
class Planner:
    """Its fields are the model's arguments."""

    task: str
    positive_labels: Sequence[Any] | None
    weight_key: str | None
    max_ids: int

    def first(self, survey: modeling.Survey, version: int = VERSION) -> Layout:
        name, facts = survey.label(self.weight_key)
        classes = survey.classes_of(name, is_forced=self.task in ("binary", "multiclass"))
        task = task_of(self.task, name, facts, classes, self.positive_labels, version)
        columns = self._columns(survey, {}, task, version)
        rows = rows_for(sum(column.ids for column in columns), self.max_ids)
        return Layout(task=task, columns=columns, rows=rows, began_with=version)

    def later(self, earlier: Layout, survey: modeling.Survey) -> Layout:
        if earlier.rows > self.max_ids:
            raise ig.SpecError(
                f"max_ids is {self.max_ids:,}, but this model folder's table has grown to "
                f"{earlier.rows:,} rows, and cannot shrink. Raise it, or train in a new folder."
            )
        task = _continued(earlier.task, self.task, self.positive_labels, survey.held_classes)
        known = {column.name: column for column in earlier.columns}
        columns = self._columns(survey, known, task, VERSION)
        return dataclasses.replace(earlier, task=task, columns=columns)

    def with_room(
        self, layout: Layout, survey: modeling.Survey, data: str, checkpoint: str | None
    ) -> Layout:
        """The table grows before new data could fill it."""
        if data == layout.sized_for:
            return layout
        rows = layout.rows
        names = [column.name for column in layout.columns if column.ids]
        if checkpoint and names and 2 * rows <= self.max_ids:
            ids = saved_ids(checkpoint) + survey.new_ids(names)
            rows = max(rows, rows_for(ids, self.max_ids))
        examples = layout.examples + (survey.rows or MANY_ROWS)
        return dataclasses.replace(layout, rows=rows, sized_for=data, examples=examples)

    def _columns(
        self, survey: modeling.Survey, known: Mapping[str, Column], task: Task, version: int
    ) -> list[Column]:
        """Those that were there before stay as they are, so only a new one needs an analysis."""
        found: list[Column | None] = []
        marks = {name + NULL_SUFFIX for name in survey.features}
        for name, spec in survey.features.items():
            if name in marks or name == self.weight_key:
                continue
            # Whole numbers may have been read as floats for a day.
            kinds = {kind := kind_of(spec.dtype.name), "whole" if kind == "float" else kind}
            if name in known and known[name].kind in kinds:
                found.append(known[name])
            elif (varying := modeling.example_shape(spec).count(None)) > 1:
                _log.warning("%r varies in several axes, so the model leaves it out.", name)
            else:
                facts = survey.analysis.features[name]
                analyzed = survey.analysis.examples
                rows = (analyzed, survey.rows or analyzed)
                unit = survey.time_unit_of(name)
                column = column_of(
                    name, facts, rows, is_list=bool(varying), time_unit=unit, version=version
                )
                if column and version > 1:
                    column = with_precision(column, facts)
                    if isinstance(task, Regression):
                        column = with_fences(column, facts)
                found.append(column)
        if not any(found):
            raise ig.SpecError("No feature has values that this model can use.")
        return in_encoded_order(list(filter(None, found)))


def _continued(
    task: Task, wanted: str, positive: Sequence[Any] | None, classes: Mapping[str, Any]
) -> Task:
    """A folder's task on a later day. Its command must not turn the scores upside down."""
    if wanted != "auto" and not isinstance(task, TASKS[wanted]):
        raise ig.SpecError(f"task is {wanted!r}, but this model folder's is {task}. Use a new one.")
    now = list(classes[task.label].values) if task.label in classes else None
    if isinstance(task, Multiclass) and now and now != task.classes:
        raise ig.SpecError(
            f"This model has an output for each of {listing(task.classes)}, so it cannot take "
            f"{listing(set(now) - set(task.classes))}. Train in a new folder."
        )
    if not isinstance(task, Binary):
        return task
    if positive is not None:
        kind = "string" if isinstance(task.positive[0], str) else "int64"
        facts = {"dtype": kind, "vocabulary": task.classes, "length": [1, 1]}
        labels = BinaryLabels(task.label, facts | {"is_vocabulary_complete": False}, positive)
        labels.require_the_meaning_of(task.positive)
        task = dataclasses.replace(task, positive=labels.positive)
    return dataclasses.replace(task, classes=now or task.classes)
