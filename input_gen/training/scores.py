"""Finds each example's label, score and weight in a model's evaluation graph."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from input_gen.lazy import tf
from input_gen.training.contract.labels import Declared
from input_gen.training.lists import as_dense
from input_gen.training.metrics import mask_of

_published = contextvars.ContextVar[dict[str, Any] | None]("published", default=None)
_NAMES_OF_A_SCORE = ("logistic", "score", "scores", "probabilities", "predictions", "logits")
_OF_A_TASK = " task"
_KINDS = {"logistic": "probability", "probabilities": "probability", _OF_A_TASK: "either"}


def publish(**facts: Any) -> None:
    """Tells `train_eval` what a `model_fn`'s spec does not, for its groups, slices and calibration.

    Args:
        **facts: The `labels` as numbers, the `weights`, and `vectors`: a dict of the metrics that
            have a value for each example. Also `outputs`, and a function to `predict` from those.
            And the `rows` of the batch that all these are for, if they are not all.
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
    """Vectors with an item for each row of a batch, or for each real item of its lists.

    Attributes:
        labels: Numbers, or `None` if the model has not one label.
        scores: `None` if it predicts not one number. For many classes, they are the likeliest.
        kind: `"probability"`, `"class"` or `"number"`: what those are. With `"either"` they are
            probabilities if all lie from 0 to 1 and all labels are 0 or 1, and else numbers.
        vectors: The metrics that the model gives for each example.
        places: For lists, `[items, 2]`: the example of each, and its place in that.
    """

    labels: tf.Tensor | None
    scores: tf.Tensor | None
    kind: str
    weights: tf.Tensor
    mask: tf.Tensor
    vectors: Mapping[str, tf.Tensor]
    places: tf.Tensor | None = None

    def beside(self, column: Any) -> Any:
        """A column of the batch, with a value for each of these items."""
        if self.places is None:
            return column
        return _items_of(column, self.places)


def scores_of(
    features: Any,
    labels: Any,
    predictions: Any,
    facts: Mapping[str, Any],
    head: Declared,
    sizes: tf.Tensor | None,
) -> dict[str, Scored]:
    """The model's own score under the name "", and that of each task under its label's.

    Args:
        facts: Those that the model has published.
        head: That of a canned Estimator.
        sizes: If the examples are groups, how many rows each has.
    """
    mask = mask_of(features)
    weights = facts.get("weights")
    if weights is None:
        weights = mask * _flat(features[head.weight_key]) if head.weight_key else mask
    labels = facts.get("labels", labels)
    if isinstance(labels, Mapping):
        labels = {k: x for k, x in labels.items() if not _is_beside_another(k, labels)}
    # A model that gives more than a score, such as text, may take long to predict.
    has_scores = all(map(_may_be_scores, tf.nest.flatten(facts.get("outputs"))))
    if "predict" in facts and (has_scores or sizes is not None or _has_tasks(labels)):
        predictions = dict(facts["predict"](facts["outputs"]))
    if not isinstance(predictions, Mapping):
        predictions = {"outputs": predictions}
    vocabulary = head.classes if isinstance(head.classes, Sequence) else None

    def scored(label: Any, own: Mapping[Any, Any], vectors: Mapping[str, tf.Tensor]) -> Scored:
        whole = Scored(
            labels=None, scores=None, kind="", weights=weights, mask=mask, vectors=vectors
        )
        if sizes is not None and _is_listed(label):
            places = tf.where(tf.sequence_mask(sizes, tf.shape(as_dense(label))[1]))
            own = {key: _items_of(x, places) for key, x in own.items() if _is_listed(x)}
            label = _items_of(label, places)
            of_items = {"weights": _items_of(weights, places), "mask": _items_of(mask, places)}
            whole = dataclasses.replace(whole, vectors={}, places=places, **of_items)
        scores, kind = _score_in(own)
        numbers = _as_numbers(label, vocabulary)
        return dataclasses.replace(whole, labels=numbers, scores=scores, kind=kind)

    leaves = tf.nest.flatten(labels)
    found = {
        "": scored(leaves[0] if len(leaves) == 1 else None, predictions, facts.get("vectors", {}))
    }
    for name, label in labels.items() if isinstance(labels, Mapping) else ():
        task = scored(label, _predictions_for(name, predictions), {})
        if task.labels is not None and task.scores is not None:
            found[name] = task
    return found


def _is_beside_another(key: Any, labels: Mapping[Any, Any]) -> bool:
    return any(key in (f"{other}_shape", f"{other}_is_null") for other in labels)


def _has_tasks(labels: Any) -> bool:
    singles = [x for x in tf.nest.flatten(labels) if tf.is_tensor(x) and _width_of(x) == 1]
    return len(singles) > 1


def _predictions_for(task: str, predictions: Mapping[Any, Any]) -> dict[str, Any]:
    """A canned `MultiHead` has pairs as keys."""
    if task in predictions:
        return {_OF_A_TASK: predictions[task]}
    return {key[1]: x for key, x in predictions.items() if type(key) is tuple and key[0] == task}


def _is_listed(batch: Any) -> bool:
    return tf.is_tensor(batch) and (batch.shape.rank or 0) > 1


def _items_of(batch: Any, places: tf.Tensor) -> Any:
    """An example's single value goes with each of its items."""
    if _is_listed(batch) and tf.compat.dimension_value(batch.shape[1]) != 1:
        return tf.gather_nd(as_dense(batch), places)
    return tf.gather(batch, places[:, 0])


def _may_be_scores(output: Any) -> bool:
    return isinstance(output, tf.Tensor) and output.shape.rank in (1, 2)


def _score_in(named: Mapping[Any, Any]) -> tuple[tf.Tensor | None, str]:
    floats = {k: x for k, x in named.items() if isinstance(x, tf.Tensor) and x.dtype.is_floating}
    known = [name for name in _NAMES_OF_A_SCORE if name in floats]
    for name in known or (list(floats) if len(floats) == 1 else ()):
        width = _width_of(found := floats[name])
        if width == 1:
            return _flat(found, tf.float64), _KINDS.get(name, "number")
        if width == 2 and name in ("probabilities", "logits"):
            shares = found if name == "probabilities" else tf.nn.softmax(found)
            return _flat(shares[:, 1], tf.float64), "probability"
        if width and found.shape.rank == 2 and name in ("probabilities", "logits", _OF_A_TASK):
            return _flat(tf.argmax(found, axis=1), tf.float64), "class"
    return None, "number"


def _as_numbers(label: Any, vocabulary: Any) -> tf.Tensor | None:
    if not isinstance(label, tf.Tensor) or _width_of(label) != 1:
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
