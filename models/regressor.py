"""An MLP regressor."""

from collections.abc import Mapping, Sequence
from typing import Any

import gin
import tensorflow as tf

import input_gen as ig
from input_gen import modeling

from .common import mlp, the_label


@gin.configurable(module="input_gen_models")
class MLPRegressor(ig.Model):
    """Predicts numbers with dense layers over all the features, flattened and concatenated.

    The features must be dense numbers of fixed shapes.

    Args:
        num_outputs: The number of values in each example's label.
        hidden_units: The width of each hidden layer.
        batch_norm: Whether each hidden layer uses batch normalization.
        dropout: The dropout rate after each hidden layer.
        **options: See `Model`.
    """

    def __init__(
        self,
        *,
        num_outputs: int = 1,
        hidden_units: Sequence[int] = (64,),
        batch_norm: bool = False,
        dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.num_outputs = num_outputs
        self.hidden_units = hidden_units
        self.batch_norm = batch_norm
        self.dropout = dropout

    def declare_data(self) -> modeling.Declared:
        return modeling.Declared(has_classes=False, takes_fractions=True)

    def network(self) -> Any:
        """Returns the dense layers, which output `num_outputs` values for each example."""
        return mlp(self.hidden_units, self.num_outputs, self.batch_norm, self.dropout)

    def loss(self, outputs: tf.Tensor, labels: Any) -> tf.Tensor:
        """Returns each example's squared error, averaged over its outputs."""
        return tf.reduce_mean(tf.square(self._errors(outputs, labels)), axis=1)

    def metrics(self, outputs: tf.Tensor, labels: Any) -> Mapping[str, tf.Tensor]:
        """Returns the metric `mean_absolute_error`."""
        return {
            "mean_absolute_error": tf.reduce_mean(tf.abs(self._errors(outputs, labels)), axis=1)
        }

    def _errors(self, outputs: tf.Tensor, labels: Any) -> tf.Tensor:
        label = the_label(labels)
        if label.shape[1:].num_elements() != self.num_outputs:
            raise ig.SpecError(
                f"The labels have shape {label.shape}, but num_outputs is {self.num_outputs}."
            )
        return outputs - tf.reshape(tf.cast(label, tf.float32), [-1, self.num_outputs])
