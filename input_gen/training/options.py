"""The options of a `Model` that change how it trains, whichever code builds its network."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping
from typing import Any

from input_gen.errors import SpecError, unknown
from input_gen.lazy import tf
from input_gen.tf.graphs import require


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """Applies a `Model`'s `weight_key` and `ema_decay` in a `model_fn` of its own."""

    weight_key: str | None = None
    clip_norm: float | None = None
    ema_decay: float | None = None

    @classmethod
    def of(cls, model: Any) -> TrainingOptions:
        """Returns those of a model."""
        return cls(**{each.name: getattr(model, each.name) for each in dataclasses.fields(cls)})

    def __post_init__(self) -> None:
        if not isinstance(self.weight_key, str | None):
            raise TypeError(f"weight_key must be the key of a feature, not {self.weight_key!r}.")
        for name, bound in (("clip_norm", math.inf), ("ema_decay", 1)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Real) and 0 < value < bound):  # type: ignore[operator]
                wanted = "between 0 and 1, such as 0.999" if bound == 1 else "above 0"
                raise ValueError(f"{name} must be None or a number {wanted}, not {value!r}.")

    def without_weights(self, features: Any) -> Any:
        """Returns the features or the labels without the one that holds the weights."""
        if isinstance(features, Mapping) and self.weight_key in features:
            return {key: x for key, x in features.items() if key != self.weight_key}
        return features

    def weights(self, features: Any, labels: Any, mask: tf.Tensor, *, on_tpu: bool) -> tf.Tensor:
        """Returns each row's weight, which is zero for padding."""
        key = self.weight_key
        if key is None:
            return mask
        found = {
            k: x
            for each in (labels, features)
            if isinstance(each, Mapping)
            for k, x in each.items()
        }
        if key not in found:
            raise SpecError(
                f"{unknown('weight_key', key, found)} Add it to the model's feature_spec, or make "
                "it in preprocess."
            )
        weights = found[key]
        is_dense = isinstance(weights, tf.Tensor) and weights.dtype != tf.string
        if not (is_dense and weights.shape[1:].num_elements() == 1):
            raise SpecError(
                f"The weight {key!r} must be one number for each example, not {weights}."
            )
        weights = tf.cast(tf.reshape(weights, [-1]), tf.float32)
        if not on_tpu:  # It runs no assertions.
            problem = f"The weight of an example, in {key}, is negative, NaN or infinite."
            weights = require((weights >= 0) & tf.math.is_finite(weights), weights, problem)
        return weights * mask

    def averaged(self, spec: Any, config: Any) -> Any:
        """Returns an `EstimatorSpec` that keeps and uses the moving average, if any."""
        from input_gen.training.averaging import with_averages

        if self.ema_decay is None:
            return spec
        return with_averages(spec, self.ema_decay, config)
