"""`DataChecks`: how strictly a run holds new data to its folder's contract."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

import gin


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True)
class DataChecks:
    """Sets how far new data may differ from the data that a model was trained on.

    A model folder keeps a record of its training data, called the contract, and checks later data
    against it. Pass a `DataChecks` as `checks` to `train_eval`, `predict` or `validate` to set
    limits on drift, or to allow changes that you intend.

    Attributes:
        max_drift: The drift in any one column above which a run stops, from 0 to 1. Drift is the
            largest change in the fraction of rows that are null, lie below some number, or have
            some set of common values. Each doubling or halving of a label's class counts as 0.1. By
            default drift is only logged.
        max_unknown: The fraction of new ids in any one column above which a run stops. It is
            measured as the drop in how much of the column the commonest earlier ids cover. By
            default it is only logged.
        allow_missing: Columns that may be absent or entirely null. They get their default values.
        new_classes: Label values to accept from now on, in addition to the known classes.
        ignore_drift: Columns that are expected to change, and are not checked for drift. A label
            among them may also have a single value.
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
