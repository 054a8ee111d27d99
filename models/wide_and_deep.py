"""`WideAndDeepClassifier`: the table model for two classes, with a canned Estimator's outputs."""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf

import input_gen as ig

from .table.model import TableModel


@gin.configurable(module="input_gen_models")
class WideAndDeepClassifier(TableModel):
    """Runs `TableModel` as a binary classifier with the outputs of a canned estimator.

    Its predictions and its export signatures are those of `tf.estimator`'s classifiers. The
    arguments mean the same as in `TableModel`, and `task` is fixed at `"binary"`.
    """

    def __init__(
        self,
        positive_labels: Sequence[Any] | None = None,
        *,
        hidden_units: Sequence[int] = (64, 32),
        dropout: float = 0.0,
        analysis: "ig.Analysis | str | None" = None,
        **options: Any,
    ) -> None:
        own: dict[str, Any] = {
            "hidden_units": hidden_units,
            "dropout": dropout,
            "analysis": analysis,
        }
        super().__init__("binary", positive_labels=positive_labels, **own, **options)

    def _outputs_named(self, predictions: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        ids = tf.cast(predictions["logits"][:, None] > 0, tf.int64)
        columns = {name: predictions[name][:, None] for name in ("logistic", "logits")}
        return predictions | columns | {"class_ids": ids, "classes": tf.as_string(ids)}

    def _signatures(self, predictions: dict[str, tf.Tensor]) -> Any:
        api = ig.load_estimator().export
        shares = predictions["probabilities"]
        classified = api.ClassificationOutput(shares, tf.broadcast_to(["0", "1"], tf.shape(shares)))
        return {
            "serving_default": classified,
            "classification": classified,
            "regression": api.RegressionOutput(predictions["logistic"]),
            "predict": api.PredictOutput(predictions),
        }
