"""Reaches into the canned estimators' heads: for their classes, and for the areas they report."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf

Area = Callable[[Any, Any, Any, str], tuple[tf.Tensor, tf.Tensor]]
"""From labels, scores, weights and "ROC" or "PR" to a streaming metric."""


@contextlib.contextmanager
def measuring_areas_by(area: Area) -> Iterator[None]:
    from tensorflow_estimator.python.estimator.canned import head
    from tensorflow_estimator.python.estimator.head import binary_class_head, multi_label_head

    def of_version_1(
        labels: Any, predictions: Any, weights: Any = None, curve: str = "ROC", name: Any = None
    ) -> Any:
        return area(labels, predictions, weights, curve)

    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(head, "_auc", of_version_1))
        for kind in (binary_class_head.BinaryClassHead, multi_label_head.MultiLabelHead):
            updating = _with_areas(kind.update_metrics, area)
            patches.enter_context(mock.patch.object(kind, "update_metrics", updating))
        yield


def _with_areas(update_metrics: Callable[..., Any], area: Area) -> Callable[..., Any]:
    """A head of version 2 updates Keras metrics. Those of other heads in the dict stay unused."""

    def updating(head: Any, eval_metrics: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        def note(key: str, curve: str, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
            eval_metrics[key] = area(y_true, y_pred, sample_weight, curve)

        for key, metric in eval_metrics.items():
            if isinstance(metric, tf.keras.metrics.AUC):
                metric.update_state = functools.partial(note, key, metric.curve.name)
        return update_metrics(head, eval_metrics, *args, **kwargs)

    return updating


def declared_by_head(estimator: Any) -> dict[str, Any]:
    """The fields of `Declared`. A canned Estimator holds its head in its `model_fn`'s closure."""
    function = estimator._model_fn
    is_canned = getattr(function, "__module__", "").startswith("tensorflow_estimator.")
    head = inspect.getclosurevars(function).nonlocals.get("head") if is_canned else None
    if head is None:
        return {}
    kind = type(head).__name__
    weight = getattr(head, "_weight_column", None)
    count = 2 if "Binary" in kind else getattr(head, "_n_classes", None)
    return {
        "classes": getattr(head, "_label_vocabulary", None) or count,
        "has_classes": False if "Regression" in kind else None,
        "weight_key": getattr(weight, "key", weight),
    }
