"""Whether a metric is better when it is higher. That is known only of input-gen's own."""

from input_gen.errors import did_you_mean
from input_gen.training.calibration import CALIBRATION, CALIBRATION_ERROR
from input_gen.training.groups import GROUP_AUC, NDCG

_HIGHER = ("accuracy", "auc", "auc_precision_recall", "precision", "recall", GROUP_AUC, NDCG)
_LOWER = ("loss", "mae", "mean_absolute_error", "rmse", CALIBRATION_ERROR)
_KNOWN = {**dict.fromkeys(_HIGHER, True), **dict.fromkeys(_LOWER, False), CALIBRATION: None}


def is_higher_better(metric: str) -> bool | None:
    """`None` for a ratio that is best at 1."""
    if metric not in _KNOWN:
        raise ValueError(
            f"best_metric is {metric!r}, which is none of input-gen's own, so nothing tells which "
            f"way is better.{did_you_mean(metric, _KNOWN)} If your model reports it, set "
            "higher_is_better to True or False."
        )
    return _KNOWN[metric]
