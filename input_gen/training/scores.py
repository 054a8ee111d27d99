"""Finds each example's label, score and weight in a model's evaluation graph."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from input_gen.lazy import tf
from input_gen.training.contract.labels import Declared
from input_gen.training.metrics import mask_of

_published = contextvars.ContextVar[dict[str, Any] | None]("published", default=None)
_NAMES_OF_A_SCORE = ("logistic", "score", "scores", "probabilities", "predictions", "logits")


def publish(**facts: Any) -> None:
    """Tells `train_eval` what a `model_fn`'s spec does not, for its groups, slices and calibration.

    Args:
        **facts: The `labels` as numbers, the `weights`, and `vectors`: a dict of the metrics that
            have a value for each example. Also `outputs`, and a function to `predict` from those.
    """
    found = _published.get()
    if found is not None:
        found.update(facts)


@contextlib.contextmanager
def publishing() -> Iterator[dict[str, Any]]:
    token = _published.set(facts := {})  # type: ignore[var-annotated]
    try:
        yield facts
    finally:
        _published.reset(token)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scored:
    """Vectors with an item for each row of a batch.

    Attributes:
        labels: Numbers, or `None` if the model has not one label.
        scores: `None` if it predicts not one number. For many classes, they are the likeliest.
        kind: `"probability"`, `"class"` or `"number"`: what those are.
        vectors: The metrics that the model gives for each example.
    """

    labels: tf.Tensor | None
    scores: tf.Tensor | None
    kind: str
    weights: tf.Tensor
    mask: tf.Tensor
    vectors: Mapping[str, tf.Tensor]

    @classmethod
    def of(
        cls, features: Any, labels: Any, predictions: Any, facts: Mapping[str, Any], head: Declared
    ) -> Scored:
        """`facts` are those that the model has published. A canned Estimator has a `head`."""
        mask = mask_of(features)
        key = head.weight_key
        weights = facts.get("weights")
        if weights is None:
            weights = mask * _flat(features[key]) if key else mask
        # A model that gives more than a score, such as text, may take long to predict.
        if "predict" in facts and all(map(_may_be_scores, tf.nest.flatten(facts["outputs"]))):
            predictions = dict(facts["predict"](facts["outputs"]))
        scores, kind = _score_in(predictions)
        vocabulary = head.classes if isinstance(head.classes, Sequence) else None
        return cls(
            labels=_as_numbers(facts.get("labels", labels), vocabulary),
            scores=scores,
            kind=kind,
            weights=weights,
            mask=mask,
            vectors=facts.get("vectors", {}),
        )


def _may_be_scores(output: Any) -> bool:
    return isinstance(output, tf.Tensor) and output.shape.rank in (1, 2)


def _score_in(predictions: Any) -> tuple[tf.Tensor | None, str]:
    named = predictions if isinstance(predictions, Mapping) else {"outputs": predictions}
    floats = {k: x for k, x in named.items() if isinstance(x, tf.Tensor) and x.dtype.is_floating}
    known = [name for name in _NAMES_OF_A_SCORE if name in floats]
    for name in known or (list(floats) if len(floats) == 1 else ()):
        width = _width_of(found := floats[name])
        if width == 1:
            return _flat(found, tf.float64), "probability" if name in (
                "logistic",
                "probabilities",
            ) else "number"
        if width == 2 and name in ("probabilities", "logits"):
            shares = found if name == "probabilities" else tf.nn.softmax(found)
            return _flat(shares[:, 1], tf.float64), "probability"
        if width and found.shape.rank == 2 and name in ("probabilities", "logits"):
            return _flat(tf.argmax(found, axis=1), tf.float64), "class"
    return None, "number"


def _as_numbers(labels: Any, vocabulary: Any) -> tf.Tensor | None:
    leaves = tf.nest.flatten(labels)
    if len(leaves) != 1 or not isinstance(label := leaves[0], tf.Tensor) or _width_of(label) != 1:
        return None
    if label.dtype != tf.string:
        return _flat(label, tf.float64)
    if not vocabulary:
        return None
    return _flat(tf.argmax(tf.equal(tf.reshape(label, [-1, 1]), list(vocabulary)), 1), tf.float64)


def _width_of(tensor: tf.Tensor) -> int | None:
    if tensor.shape.rank:
        return tensor.shape[1:].num_elements()
    return None


def _flat(tensor: tf.Tensor, dtype: Any = "float32") -> tf.Tensor:
    return tf.cast(tf.reshape(tensor, [-1]), dtype)
