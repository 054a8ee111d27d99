"""`Gate`: how far a metric may fall in one period of training."""

import dataclasses
import math
import numbers

import gin

from input_gen.training.directions import as_reported


@gin.register(module="input_gen")
@dataclasses.dataclass(frozen=True)
class Gate:
    """Refuses a period of training that leaves the model worse than the last accepted one.

    Pass it to `train_eval`. The new weights and the accepted ones are measured on the first eval
    input, and on rows that the folder keeps of the last accepted period's.

    Attributes:
        metric: The name of a metric, such as `"auc"`, `"loss"` or `"click/group_auc"`.
        max_drop: By how much it may be worse, in its own units.
        higher_is_better: Which way is better. It is required unless the metric is input-gen's own.
    """

    metric: str
    _: dataclasses.KW_ONLY
    max_drop: float
    higher_is_better: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.metric, str):
            raise TypeError(f"Gate needs the name of a metric, not {self.metric!r:.60}.")
        drop = self.max_drop
        if not isinstance(drop, numbers.Real) or math.isnan(drop) or float(drop) < 0:
            raise ValueError(f"max_drop must be a number, 0 or more, but it is {drop!r}.")
        object.__setattr__(self, "metric", as_reported(self.metric))
