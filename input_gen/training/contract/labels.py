"""Finds the classes of a label: from the model, from the data's own names, or from all rows."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from input_gen.binding import transform_options
from input_gen.engine.steps.hold_classes import applies
from input_gen.generator import InputGenerator
from input_gen.modes import TRAIN
from input_gen.opening import open_input
from input_gen.specs.classes import Classes
from input_gen.training.contract.sample import Column, RowSample, as_stored, every_row_of

MOST_NUMBERED_CLASSES = 100
_MOST_NAMED_CLASSES = 10_000
_FEW_CLASSES = 3
_SOME_CLASSES = 20
_ROWS_OF_A_CLASS = 10
_MOST_BYTES_FOR_A_PASS = 2**32
_MOST_ROWS_OF_PYTHON = 20_000

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Declared:
    """What a model says of its data.

    Attributes:
        classes: How many its label has, or their names.
        more_classes: Values that the label may have, beside those of the first data.
        has_classes: Whether its label has any, if the model can tell.
        needs_classes: Whether they must be found, however long that takes.
        takes_fractions: Whether it takes floats where it was trained on whole numbers.
        weight_key: The column that prediction does not need.
    """

    classes: int | Sequence[str] | None = None
    more_classes: Sequence[Any] = ()
    has_classes: bool | None = None
    needs_classes: bool = False
    takes_fractions: bool = False
    weight_key: str | None = None


def find_classes(
    generator: InputGenerator, sample: RowSample, model: Declared
) -> dict[str, Classes]:
    """Those of each label that has them, in a folder's first data."""
    found = {}
    labels = {name: column for name, column in sample.columns.items() if column.is_label}
    for name, column in labels.items():
        is_single = column.spec.shape in ((), (1,)) and not column.spec.is_sequence
        is_text = column.values.dtype.hasobject
        declared = model.classes if len(labels) == 1 else None
        if column.class_names and (column.spec.dtype.is_integer or is_text):
            found[name] = Classes(tuple(column.class_names), are_names=True)
        elif model.has_classes is False or not is_single or not len(column.values):
            continue
        elif isinstance(declared, int) and not is_text and _are_below(column.values, declared):
            found[name] = Classes(tuple(range(declared)))
        elif isinstance(declared, Sequence) and is_text and _are_among(column.values, declared):
            found[name] = Classes(tuple(declared))
        elif classes := _of_all_rows(generator, name, sample, model):
            found[name] = classes
    return found


def outside(classes: Classes, column: Column) -> collections.Counter[Any]:
    """How often each value comes that is no class."""
    counts = collections.Counter(_as_written(classes, column).tolist())
    return collections.Counter({x: count for x, count in counts.items() if classes.place_of(x) < 0})


def as_classes(classes: Classes, column: Column) -> Column:
    """The column with one spelling for each class, and with names in place of class numbers."""
    if not applies(classes, column.spec, column.class_names) or not isinstance(
        classes.values[0], str
    ):
        return column
    values = _as_written(classes, column).tolist()
    places = {value: classes.place_of(value) for value in set(values)}
    spelt = (value if places[value] < 0 else classes.values[places[value]] for value in values)
    return dataclasses.replace(column, values=np.fromiter(spelt, object))


def _as_written(classes: Classes, column: Column) -> np.ndarray:
    values = column.values
    names = column.class_names
    if not applies(classes, column.spec, names):
        return values[:0]
    if classes.are_names and names and not values.dtype.hasobject:
        return np.array(names, object)[values[(values >= 0) & (values < len(names))]]
    return values


def _are_below(numbers: np.ndarray, count: int) -> bool:
    """If they are not, they are mapped before the model gets them. Fractions are soft labels."""
    return numbers.dtype.kind == "i" and numbers.min() >= 0 and numbers.max() < count


def _are_among(texts: np.ndarray, names: Sequence[str]) -> bool:
    classes = Classes(tuple(names))
    return any(classes.place_of(text) >= 0 for text in set(texts.tolist()))


def _of_all_rows(
    generator: InputGenerator, name: str, sample: RowSample, model: Declared
) -> Classes | None:
    counts = collections.Counter(sample.columns[name].values.tolist())
    if not _may_be_classes(counts, bool(model.has_classes)):
        return None
    if not sample.is_whole or transform_options(generator).transforms:
        counts = collections.Counter()
        most_rows = _most_rows_for_a_pass(generator)
        for columns in every_row_of(generator, TRAIN, [name]):
            counts.update(columns[name].values.tolist())
            if len(counts) > _MOST_NAMED_CLASSES:
                return None
            if max(counts.total(), sample.examples or 0) > most_rows and not model.needs_classes:
                _log.info(
                    "Reading every %r would take long, so that label is not held to classes. The "
                    "model can declare them, as its attribute num_classes.",
                    name,
                )
                return None
    is_certain = bool(counts) and model.needs_classes and (_is_text(counts) or len(counts) == 2)
    return classes_among(counts, is_certain or bool(model.has_classes))


def _most_rows_for_a_pass(generator: InputGenerator) -> int:
    stored = open_input(as_stored(generator), TRAIN).source
    if stored.origin.code:
        return _MOST_ROWS_OF_PYTHON
    return _MOST_BYTES_FOR_A_PASS // stored.row_bytes


def classes_among(counts: collections.Counter[Any], is_certain: bool) -> Classes | None:
    """Unless it is certain that the label has classes, its values must look like some."""
    if counts and counts.keys() <= {0, 1}:
        return Classes((0, 1))
    is_meant = _may_be_classes(counts, is_certain) and (is_certain or _are_closed(counts))
    if is_meant:
        return Classes.of(counts)
    return None


def _is_text(counts: collections.Counter[Any]) -> bool:
    return isinstance(next(iter(counts)), str)


def _may_be_classes(counts: collections.Counter[Any], is_certain: bool) -> bool:
    if not counts or _is_text(counts):
        return 0 < len(counts) <= _MOST_NAMED_CLASSES
    are_whole = all(float(value).is_integer() for value in counts)
    most = MOST_NUMBERED_CLASSES if isinstance(next(iter(counts)), int) else 2
    return are_whole and len(counts) <= (_MOST_NAMED_CLASSES if is_certain else most)


def _are_closed(counts: collections.Counter[Any]) -> bool:
    """Whether more rows of this data would hardly bring more values, as they do of a count."""
    if len(counts) < 2 or counts.total() < _ROWS_OF_A_CLASS * len(counts) / 2:
        return False
    if _is_text(counts):
        return sum(count == 1 for count in counts.values()) <= max(counts.total() / 100, 1)
    if len(counts) <= _SOME_CLASSES:
        return len(counts) <= _FEW_CLASSES or counts[max(counts)] >= _ROWS_OF_A_CLASS
    # More than that are ages or amounts, unless they are numbered through and about equally common.
    is_numbered = min(counts) in (0, 1) and max(counts) - min(counts) == len(counts) - 1
    return is_numbered and 4 * min(counts.values()) >= counts.total() / len(counts)
