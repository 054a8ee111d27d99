"""`DataChecks`: how strictly a run holds new data to its folder's contract."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

import gin


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True)
class DataChecks:
    """Limits beyond which new data stops a run, and the changes that are meant.

    Attributes:
        max_drift: The most that any column may move, from 0 to 1. By default drift is only logged.
        max_unknown: The largest share of a column's ids that the last data did not have.
        allow_missing: Columns that may be absent or empty. They take their defaults.
        new_classes: Values that a label may have from now on, beside its classes.
        ignore_drift: Columns that move by nature.
    """

    max_drift: float | None = None
    max_unknown: float | None = None
    allow_missing: Sequence[str] = ()
    _: dataclasses.KW_ONLY
    new_classes: Sequence[Any] = ()
    ignore_drift: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("max_drift", "max_unknown"):
            limit = getattr(self, name)
            if limit is not None and not (isinstance(limit, numbers.Real) and 0 <= limit <= 1):  # type: ignore[operator]
                raise ValueError(f"{name} must be a share from 0 to 1, such as 0.2, not {limit!r}.")
        for name in ("allow_missing", "new_classes", "ignore_drift"):
            given = getattr(self, name)
            is_single = isinstance(given, str | numbers.Number)
            object.__setattr__(self, name, (given,) if is_single else tuple(given or ()))


def as_checks(given: Any) -> DataChecks:
    if not isinstance(given, DataChecks | None):
        raise TypeError(
            f"checks must be a DataChecks, not {given!r:.60}. In gin, write @DataChecks()."
        )
    return given or DataChecks()
