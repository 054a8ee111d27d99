"""`input_order.json`: which data a model folder began to train on at which step.

A period is written before its first step, and only ends where the next one or the latest
checkpoint is. So the file needs no update as training goes on, and no kill can leave it behind.
"""

import dataclasses
import posixpath
from typing import Any

import tensorflow as tf

from input_gen.specs.errors import DataError
from input_gen.specs.storage import read_document, write_document

_FILE = "input_order.json"
_VERSION = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Period:
    """Training steps that all took the same data in the same order.

    Attributes:
        step: The global step at which it begins.
        done: How many steps of this data came before that.
        content: The data's fingerprint. Version 1 has none, and nor has input that never resumes.
        order: What the order depends on, by the names that warnings use.
        has_preprocess_fn: Whether the generator had one, which an export then needs too.
    """

    step: int
    done: int = 0
    content: str | None = None
    order: dict[str, Any] = dataclasses.field(default_factory=dict)
    has_preprocess_fn: bool = False


def read_history(model_dir: str) -> list[Period]:
    path = posixpath.join(model_dir, _FILE)
    if not tf.io.gfile.exists(path):
        return []
    document = read_document(path, "order", _VERSION)
    try:
        if document["version"] == 1:
            order = dict(document["order"])
            return [Period(step=order.pop("data start step"), order=order)]
        return [Period(**period) for period in document["periods"]]
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} is damaged ({error!r}). Restore it, or delete it to train on the data from "
            "its beginning."
        ) from None


def begin_period(model_dir: str, history: list[Period], period: Period) -> None:
    """Adds a period, in place of those of which the latest checkpoint holds no step."""
    periods = [each for each in history if each.step < period.step]
    last = periods[-1] if periods else None
    if not last or period != dataclasses.replace(
        last, step=period.step, done=last.done + period.step - last.step
    ):
        periods.append(period)
    if periods != history:
        content = {"periods": [dataclasses.asdict(each) for each in periods]}
        write_document(posixpath.join(model_dir, _FILE), "order", _VERSION, content)


def latest_use(
    history: list[Period], step: int, content: str, identity: object
) -> tuple[Period, int] | None:
    """The last period of this data up to `step`, and the data's steps at the end of it."""
    periods = [each for each in history if each.step <= step]
    ends = [*(each.step for each in periods[1:]), step]
    upgraded = [each.order.get("data") for each in periods if each.content]
    for period, end in reversed(list(zip(periods, ends, strict=False))):
        # Version 1 has only the identity. That counts until a period gives it a fingerprint.
        is_as_recorded = period.order.get("data") == identity and identity not in upgraded
        if period.content == content or is_as_recorded:
            return period, period.done + end - period.step
    return None
