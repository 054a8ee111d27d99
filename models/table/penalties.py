"""What keeps the table model from learning noise. The penalties fade as the rows grow."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from .network import BY_COLUMN

LINEAR_STEPS = 300

_FIRST_STRENGTH = 16.0
_LAST_STRENGTH = 0.5
_STEPS_TO_HALVE = 75
# For the linear part, and for the network.
_RIDGE = np.array([10, 2], np.float32)
_LASSO = np.array([0.4, 2], np.float32)
_LEAST_NORMS = {
    "numbers/kernel": np.array([0, 0.03], np.float32),
    "ids/kernel": np.array([0.5, 1.5], np.float32),
}
_NORM_OF_HALF_THE_LASSO = 0.2
# A regression's ids must move its output far. Their kernel stays large enough to learn through, and
# their embeddings then need a stronger pull, or the rare ones are learnt by heart.
_LEAST_NORMS_IN_A_REGRESSION = _LEAST_NORMS | {"ids/kernel": np.array([1.5, 3], np.float32)}
_PULL_ON_IDS_IN_A_REGRESSION = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Penalties:
    """A ridge on all kernels, and a group lasso that can turn a whole column off.

    Attributes:
        rows: How many the model trains on.
        noise: What `Task.noise` gives.
        has_network: 0 while only the linear part trains.
    """

    rows: int
    noise: tuple[Any, Any]
    is_regression: bool
    strength: Any = 1.0
    has_network: Any = 1.0

    def at(self, step: tf.Tensor) -> "Penalties":
        """Training passes from a cautious linear model to a rich one, and can stop at the best."""
        strength = _FIRST_STRENGTH * 0.5 ** (step / _STEPS_TO_HALVE)
        return dataclasses.replace(
            self,
            strength=tf.maximum(strength, _LAST_STRENGTH),
            has_network=tf.cast(step >= LINEAR_STEPS, tf.float32),
        )

    @property
    def of_ids(self) -> Any:
        pull = _PULL_ON_IDS_IN_A_REGRESSION if self.is_regression else 1
        return pull * self.strength * self.noise[0]

    def applied(
        self, name: str, weights: tf.Tensor, gradient: tf.Tensor, outputs: int
    ) -> tf.Tensor:
        """The gradient with theirs added. Replicas sum their gradients, so each adds its share."""
        share = 1 / tf.distribute.get_strategy().num_replicas_in_sync
        shares = tf.stack([share, share * self.has_network])
        ridge = shares * self.strength * self.noise[0] * (_RIDGE / self.rows)
        if name.startswith("layer"):
            gradient += weights * ridge[1] if name.endswith("kernel") else 0.0
            return gradient * self.has_network
        if name not in BY_COLUMN:
            return gradient
        is_linear = np.arange(int(weights.shape[-1])) < outputs
        parts = np.array([is_linear, ~is_linear], np.float32)
        norms = tf.sqrt(tf.reduce_sum(tf.square(weights), axis=1) @ parts.T + 1e-6)
        lasso = shares * self.strength**0.5 * self.noise[1] * (_LASSO / math.sqrt(self.rows))
        # A column that matters is spared, and one that is off keeps enough to come back by.
        pulls = ridge + lasso / (norms * (1 + norms / _NORM_OF_HALF_THE_LASSO))
        least = _LEAST_NORMS_IN_A_REGRESSION if self.is_regression else _LEAST_NORMS
        pulls *= tf.cast(norms > least[name], tf.float32)
        return gradient + weights * (pulls @ parts)[:, None]
