"""Whether a metric is better when it is higher. That is known only of input-gen's own."""

from input_gen.errors import did_you_mean
from input_gen.training.calibration import CALIBRATION, CALIBRATION_ERROR
from input_gen.training.groups import GROUP_AUC, NDCG
from input_gen.training.metrics import AVERAGE_LOSS

_HIGHER = ("accuracy", "auc", "auc_precision_recall", "precision", "recall", GROUP_AUC, NDCG)
_LOWER = ("loss", "log_loss", "mae", "mean_absolute_error", "rmse", CALIBRATION_ERROR)
_KNOWN = {**dict.fromkeys(_HIGHER, True), **dict.fromkeys(_LOWER, False), CALIBRATION: None}


def as_reported(metric: str) -> str:
    """The name by which the results hold it."""
    if metric == AVERAGE_LOSS:
        return "loss"
    return metric


def is_higher_better(metric: str, given: bool | None, who: str) -> bool | None:
    """`None` for a ratio that is best at 1. A task's metric, as `click/auc`, is like the plain."""
    if given is not None:
        return bool(given)
    plain = metric.rpartition("/")[2]
    if plain not in _KNOWN:
        raise ValueError(
            f"{who} is {metric!r}, which is none of input-gen's own, so nothing tells which "
            f"way is better.{did_you_mean(plain, _KNOWN)} If your model reports it, set "
            "higher_is_better to True or False."
        )
    return _KNOWN[plain]


def worsening(before: float, after: float, higher_is_better: bool | None) -> float:
    """It is negative if the metric has become better."""
    if higher_is_better is None:
        return abs(after - 1) - abs(before - 1)
    if higher_is_better:
        return before - after
    return after - before
