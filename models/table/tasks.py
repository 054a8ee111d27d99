"""What the table model predicts: one of two classes, one of many, or a number."""

import abc
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

import input_gen as ig
from input_gen import modeling
from input_gen.modeling import listing

from ..binary_labels import BinaryLabels
from ..common import AVERAGE_LOSS
from .columns import Facts, centre_and_scale


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task(abc.ABC):
    """`start` is the network's outputs before any training."""

    label: str
    start: list[float]

    @abc.abstractmethod
    def targets(self, labels: tf.Tensor) -> tf.Tensor:
        """A vector of the labels, as the other methods take them."""

    @abc.abstractmethod
    def losses(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def predictions(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]: ...

    @abc.abstractmethod
    def vectors(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        """The metrics that are means over the examples, the loss among them."""

    def noise(self, loss: tf.Tensor) -> tuple[Any, Any]:
        """At this mean loss: the unit of its likelihood, and the size of an example's gradient."""
        return 1.0, tf.sqrt(loss / 2)

    def streams(
        self, outputs: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor, means: Any
    ) -> Any:
        """The other metrics. `means` are those of the `vectors`."""
        return {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Binary(Task):
    """`classes` are all that the label may have."""

    classes: list[Any]
    positive: list[Any]

    def __str__(self) -> str:
        return f"binary. The positive labels are {listing(self.positive)}"

    def targets(self, labels: tf.Tensor) -> tf.Tensor:
        facts = {"dtype": labels.dtype.name, "vocabulary": self.classes, "length": [1, 1]}
        known = BinaryLabels(self.label, facts | {"is_vocabulary_complete": False}, self.positive)
        return tf.cast(known(labels), tf.float32)

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs[:, 0])

    def predictions(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        score = tf.sigmoid(outputs[:, 0])
        negative = [each for each in self.classes if each not in self.positive]
        has_names = len(negative) == len(self.positive) == 1
        names = _constant(negative + self.positive if has_names else ["negative", "positive"])
        return {
            "logistic": score,
            "logits": outputs[:, 0],
            "probabilities": tf.stack([1 - score, score], axis=1),
            "classes": tf.gather(names, tf.cast(score > 0.5, tf.int32)),
        }

    def vectors(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        is_right = tf.equal(outputs[:, 0] > 0, targets > 0)
        return {
            AVERAGE_LOSS: self.losses(outputs, targets),
            "accuracy": tf.cast(is_right, tf.float32),
            "label/mean": targets,
            "prediction/mean": tf.sigmoid(outputs[:, 0]),
        }

    def streams(
        self, outputs: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor, means: Any
    ) -> Any:
        scores = tf.sigmoid(outputs[:, 0])
        (share, update) = means["label/mean"]
        return {
            "auc": modeling.area(targets, scores, weights, "ROC"),
            "auc_precision_recall": modeling.area(targets, scores, weights, "PR"),
            "precision": tf.compat.v1.metrics.precision(targets, scores > 0.5, weights),
            "recall": tf.compat.v1.metrics.recall(targets, scores > 0.5, weights),
            "accuracy_baseline": (tf.maximum(share, 1 - share), update),
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class Multiclass(Task):
    classes: list[Any]

    def __str__(self) -> str:
        return f"multiclass, with the classes {listing(self.classes)}"

    def targets(self, labels: tf.Tensor) -> tf.Tensor:
        known = _constant(self.classes)
        both = tf.concat([known, tf.cast(tf.reshape(labels, [-1]), known.dtype)], axis=0)
        places = tf.unique(both).idx[len(self.classes) :]
        problem = (
            f"The label {self.label} has a value that is not among the classes of this model: "
            f"{listing(self.classes)}. Correct the data, or train in a new folder."
        )
        return modeling.require(places < len(self.classes), places, problem)

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, outputs)

    def predictions(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        best = tf.gather(_constant(self.classes), tf.argmax(outputs, axis=1))
        return {"classes": best, "probabilities": tf.nn.softmax(outputs)}

    def vectors(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        is_right = tf.equal(tf.argmax(outputs, 1, tf.int32), targets)
        return {
            AVERAGE_LOSS: self.losses(outputs, targets),
            "accuracy": tf.cast(is_right, tf.float32),
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regression(Task):
    """The network's output is `(label - centre) / scale`."""

    centre: float
    scale: float

    def __str__(self) -> str:
        return "a regression"

    def targets(self, labels: tf.Tensor) -> tf.Tensor:
        labels = tf.cast(tf.reshape(labels, [-1]), tf.float64)
        problem = f"The label {self.label} is NaN or infinite. Drop such rows with a Filter."
        return modeling.require(tf.math.is_finite(labels), labels, problem)

    def losses(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """Any loss that spares wild labels would predict less than the mean."""
        wanted = tf.cast((targets - self.centre) / self.scale, tf.float32)
        return tf.square(outputs[:, 0] - wanted) / 2

    def noise(self, loss: tf.Tensor) -> tuple[Any, Any]:
        variance = tf.minimum(2 * loss, 1)
        return variance, tf.sqrt(variance)

    def predictions(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"predictions": tf.cast(outputs[:, 0], tf.float64) * self.scale + self.centre}

    def vectors(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        found = self.predictions(outputs)["predictions"]
        return {
            AVERAGE_LOSS: tf.square(found - targets),
            "mae": tf.abs(found - targets),
            "label/mean": targets,
            "prediction/mean": found,
        }

    def streams(
        self, outputs: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor, means: Any
    ) -> Any:
        squared, update = means[AVERAGE_LOSS]
        return {"rmse": (tf.sqrt(squared), update)}


TASKS: dict[str, type[Task]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "regression": Regression,
}


def task_of(
    wanted: str,
    name: str,
    facts: Facts,
    classes: Sequence[Any] | None,
    positive: Sequence[Any] | None,
    version: int,
) -> Task:
    """`classes` are those of all rows, if the label has any. The `facts` may be of a sample.

    `version` is as `Layout.began_with`.
    """
    is_text = facts["dtype"] == "string"
    if facts["length"] != [1, 1]:
        raise ig.SpecError(f"The label {name!r} is a list, but this model needs one value.")
    if wanted == "auto":
        by_count = "regression" if not classes else "binary" if len(classes) == 2 else "multiclass"
        wanted = "binary" if positive else by_count
    if wanted == "regression" and not is_text:
        centre, robust = centre_and_scale(facts)
        scale = max(robust, facts["deviation"] or 0)
        if version == 1:
            scale = min(scale, 10 * robust)
        start = (facts["mean"] - centre) / scale
        return Regression(label=name, start=[float(start)], centre=centre, scale=scale)
    if wanted == "regression" or (len(classes or ()) < 2 and wanted == "multiclass"):
        raise ig.SpecError(
            f"The label {name!r} holds {listing((facts['vocabulary'] or ['numbers'])[:5])}, and "
            "has neither numbers nor from 2 to 10,000 classes. Choose another label."
        )
    counts = dict(zip(facts["vocabulary"] or (), facts["vocabulary_counts"] or (), strict=True))
    if wanted == "multiclass" and classes:
        start = [math.log((counts.get(x, 0) + 1) / (facts["count"] + 1)) for x in classes]
        return Multiclass(label=name, start=start, classes=list(classes))
    known = (
        {**facts, "vocabulary": list(classes), "is_vocabulary_complete": True} if classes else facts
    )
    chosen = BinaryLabels(name, known, positive).positive
    count = sum(counts.get(each, 0) for each in chosen)
    odds = math.log((count + 1) / (facts["count"] - count + 1))
    return Binary(label=name, start=[odds], classes=list(classes or ()), positive=chosen)


def as_json(task: Task) -> Mapping[str, Any]:
    return {"kind": type(task).__name__.lower(), **dataclasses.asdict(task)}


def _constant(values: Sequence[Any]) -> tf.Tensor:
    if isinstance(values[0], str):
        return tf.constant([each.encode(errors="surrogateescape") for each in values])
    return tf.constant([int(each) for each in values], tf.int64)
