"""`input_order.json`: which data a model folder began to train on at which step.

A period is written before its first step, and only ends where the next one or the latest
checkpoint is. So the file needs no update as training goes on, and no kill can leave it behind.
"""

import dataclasses
import posixpath
from typing import Any

from input_gen.errors import DataError
from input_gen.io.storage import read_document, write_document

INPUT_ORDER = "input_order.json"
_VERSION = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Period:
    """Training steps that all took the same data in the same order.

    Attributes:
        step: The global step at which it begins.
        done: How many steps of this data came before that.
        position: How many examples those took on all hosts. Version 1 has only the steps.
        examples_in_a_step: How many each of its own steps takes.
        content: The data's fingerprint. Version 1 has none, and nor has input that never resumes.
        order: What the order depends on, by the names that warnings use.
        has_preprocess_fn: Whether the generator had one, which an export then needs too.
    """

    step: int
    done: int = 0
    position: int | None = None
    examples_in_a_step: int | None = None
    content: str | None = None
    order: dict[str, Any] = dataclasses.field(default_factory=dict)
    has_preprocess_fn: bool = False

    def steps_by(self, step: int) -> int:
        """The steps on this data by a global step within the period."""
        return self.done + step - self.step

    def position_at(self, step: int, examples_in_a_step: int) -> int:
        before = self.done * examples_in_a_step if self.position is None else self.position
        return before + (step - self.step) * examples_in_a_step

    def continued_at(self, step: int) -> "Period":
        """The period that would begin at a later step if nothing changed."""
        size = self.examples_in_a_step
        position = None if size is None else self.position_at(step, size)
        return dataclasses.replace(self, step=step, done=self.steps_by(step), position=position)


def read_history(model_dir: str) -> list[Period]:
    path = posixpath.join(model_dir, INPUT_ORDER)
    try:
        document = read_document(path, "order", _VERSION)
        if document["version"] == 1:
            order = dict(document["order"])
            return [Period(step=order.pop("data start step"), order=order)]
        return [Period(**period) for period in document["periods"]]
    except FileNotFoundError:
        return []
    except DataError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} is damaged ({error!r}). Restore it, or delete it to train on the data from "
            "its beginning."
        ) from None


def begin_period(model_dir: str, history: list[Period], period: Period) -> None:
    """Adds a period, in place of those of which the latest checkpoint holds no step."""
    periods = [each for each in history if each.step < period.step]
    if not periods or period != periods[-1].continued_at(period.step):
        periods.append(period)
    if periods != history:
        content = {"periods": [dataclasses.asdict(each) for each in periods]}
        write_document(posixpath.join(model_dir, INPUT_ORDER), "order", _VERSION, content)


def latest_use(
    history: list[Period], step: int, content: str, identity: object
) -> tuple[Period, int] | None:
    """The last period of this data up to `step`, and the global step at which it ends."""
    periods = [each for each in history if each.step <= step]
    ends = [*(each.step for each in periods[1:]), step]
    upgraded = [each.order.get("data") for each in periods if each.content]
    for period, end in reversed(list(zip(periods, ends, strict=False))):
        # Version 1 has only the identity. That counts until a period gives it a fingerprint.
        is_as_recorded = period.order.get("data") == identity and identity not in upgraded
        if period.content == content or is_as_recorded:
            return period, end
    return None
