"""The AUC and the average precision, from every score and not from 200 thresholds.

Scores of a rare class all lie between two of those thresholds, which then cannot rank them.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any

import numpy as np

from input_gen.lazy import tf
from input_gen.training.estimator import heads

_ROWS_WORTH_MERGING = 2**14


def exact_areas() -> contextlib.AbstractContextManager[None]:
    """Returns a context within which canned heads report an exact `area`, unless on replicas."""
    if tf.distribute.has_strategy():
        return contextlib.nullcontext()
    return heads.measuring_areas_by(area)


def area(labels: Any, scores: Any, weights: Any, curve: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a streaming metric of the exact area under the `"ROC"` or the `"PR"` curve."""
    tally = Tally()
    scores = tf.cast(scores, tf.float64)
    weights = tf.cast(1 if weights is None else weights, tf.float32)
    columns = (tf.cast(labels, tf.bool), scores, tf.broadcast_to(weights, tf.shape(scores)))
    update = tf.numpy_function(tally.add, [tf.reshape(x, [-1]) for x in columns], tf.bool)
    result = tally.auc if curve == "ROC" else tally.average_precision
    return tf.ensure_shape(tf.numpy_function(result, [], tf.float32), []), update


class Tally:
    """The weights of the positives and the negatives that have each score.

    It takes 24 bytes for each different score, as an exact area needs them all.
    """

    def __init__(self) -> None:
        self._batches = [(np.zeros(0), np.zeros((2, 0)))]
        self._new_rows = 0
        self._lock = threading.Lock()

    def add(self, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.bool_:
        with self._lock:
            self._batches.append((scores.copy(), np.stack([weights * labels, weights * ~labels])))
            self._new_rows += len(scores)
            # So each score is sorted only a few times.
            if self._new_rows > max(len(self._batches[0][0]), _ROWS_WORTH_MERGING):
                self._merged()
        return np.True_

    def auc(self) -> np.float32:
        positives, negatives = self._merged()
        below = np.cumsum(negatives) - negatives / 2
        return _ratio(positives @ below, positives.sum() * negatives.sum())

    def average_precision(self) -> np.float32:
        positives, negatives = self._merged()[:, ::-1]
        found = np.cumsum(positives)
        taken = np.cumsum(positives + negatives)
        return _ratio(positives @ (found / np.where(taken > 0, taken, 1)), positives.sum())

    def _merged(self) -> np.ndarray:
        scores, weights = (np.concatenate(x, axis=-1) for x in zip(*self._batches, strict=True))
        scores, places = np.unique(scores, return_inverse=True)
        weights = np.stack([np.bincount(places, x, len(scores)) for x in weights])
        self._batches = [(scores, weights)]
        self._new_rows = 0
        # A score that is NaN has no rank.
        if weights[:, np.isnan(scores)].any():
            return weights * np.nan
        return weights


def _ratio(part: float, whole: float) -> np.float32:
    """NaN where a class has no example."""
    return np.float32(part / whole if whole else np.nan)
