"""`Breakdown`: one evaluation's metrics by group and by slice, and its calibration.

They are worked out in NumPy from each example's label, score and weight, in the same pass as the
model's own.
"""

from __future__ import annotations

import collections
import dataclasses
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.errors import DataError, SpecError
from input_gen.lazy import tf
from input_gen.tf.graphs import require
from input_gen.training.calibration import CALIBRATION, CALIBRATION_ERROR, Calibration
from input_gen.training.groups import GROUP_AUC, NDCG, ROW, Groups
from input_gen.training.metrics import AVERAGE_LOSS, EXAMPLES
from input_gen.training.ranking import Tally
from input_gen.training.scores import Scored

MOST_SLICES = 1000
_ROWS_AT_A_TIME = 2**16
_SMALLEST_SHARE = 1e-7
_AGREEMENT = 1e-3
_AREAS = ("auc", "auc_precision_recall")
_OF_A_TASK = (
    *(*_AREAS, CALIBRATION, CALIBRATION_ERROR, "accuracy", "precision", "recall", "log_loss"),
    *("label/mean", "prediction/mean", "mae", "rmse"),
)


@dataclasses.dataclass(frozen=True)
class Keys:
    """The columns that `train_eval` is to group and to slice by."""

    group_by: str | None = None
    slice_by: Sequence[str] = ()

    @classmethod
    def of(cls, group_by: Any, slice_by: Any) -> Keys:
        slice_by = [slice_by] if isinstance(slice_by, str) else list(slice_by or ())
        for name in (group_by or "", *slice_by):
            if not isinstance(name, str):
                raise TypeError(f"group_by and slice_by take names of columns, not {name!r:.60}.")
        return cls(group_by, tuple(dict.fromkeys(slice_by)))

    def unsliced(self, metric: str) -> str:
        """`auc` for `auc/country=DE`."""
        ends = (metric.find(f"/{name}=") for name in self.slice_by)
        return metric[: min((end for end in ends if end > 0), default=None)]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.group_by, *self.slice_by])))


class _Slice:
    """The sums of some examples."""

    def __init__(self) -> None:
        self.examples = 0
        self.sums = collections.defaultdict[str, float](float)
        self.tally = Tally()
        self.calibration = Calibration()


class Breakdown:
    """It serves one graph, and one score in that.

    Args:
        is_a_task: Whether the score is one of several. It then reports the usual metrics too.
    """

    def __init__(
        self, keys: Keys, time_units: Mapping[str, str | None], *, is_a_task: bool = False
    ) -> None:
        self._is_a_task = is_a_task
        self._time_units = time_units
        self._keys = keys
        self._lock = threading.Lock()
        self._kind = ""
        self._waiting: list[dict[str, np.ndarray]] = []
        self._rows = 0
        self._are_binary = True
        self._are_shares = True
        self._slices = {"": _Slice()}
        self._groups = Groups()
        self.names: set[str] = set()

    def update(self, scored: Scored, columns: Mapping[str, tf.Tensor]) -> tf.Tensor | None:
        """The op that takes a batch in, unless there is nothing to measure."""
        has_scores = scored.labels is not None and scored.scores is not None
        self._kind = scored.kind if has_scores else ""
        if not (self._keys.names or self._is_a_task or self._kind == "probability"):
            return None
        if self._is_a_task and self._kind == "class":
            self._keys = dataclasses.replace(self._keys, group_by=None)
        if self._keys.group_by and self._kind == "class":
            raise SpecError(
                "group_by ranks examples by one score each, but this model predicts one of several "
                "classes. If its labels are ratings, train a regression, as with "
                "TableModel(task='regression'), or name the good ones in positive_labels."
            )
        if not (has_scores or (scored.vectors and not self._keys.group_by)):
            raise SpecError(
                "group_by and slice_by need one label of numbers, and one score for each example. "
                "Have the model predict it as 'logistic' or 'score', or under its label's name, in "
                "evaluation too."
            )
        self.names = {GROUP_AUC, NDCG} if self._keys.group_by else set()
        self.names |= {CALIBRATION, CALIBRATION_ERROR} if self._kind == "probability" else set()
        self.names |= {"auc"} if self._keys.names and self._kind not in ("", "class") else set()
        if self._is_a_task:
            self.names |= {"accuracy"} if self._kind == "class" else set(_OF_A_TASK)
        columns = {name: scored.beside(x) for name, x in _keys_among(columns, self._keys).items()}
        tensors = {"weight": scored.weights, "mask": scored.mask}
        tensors |= {"label": scored.labels, "score": scored.scores} if has_scores else {}
        for name, vector in scored.vectors.items() if self._keys.slice_by else ():
            tensors[f"={'loss' if name == AVERAGE_LOSS else name}"] = vector
        for name in self._keys.slice_by:
            tensors[f"/{name}"], tensors[f"#{name}"] = tf.unique(_key_texts(name, columns))
        name = self._keys.group_by or ""
        if name:
            tensors["group"] = tf.strings.to_hash_bucket_fast(_key_texts(name, columns), 2**62)

        def add(*values: np.ndarray) -> np.bool_:
            with self._lock:
                self._add(dict(zip(tensors, values, strict=True)))
            return np.True_

        return tf.numpy_function(add, list(tensors.values()), tf.bool)

    def results(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """The metrics to add to the model's `own`.

        A usual metric that the model reports is sliced only if it means the same by it.
        """
        self._flush()
        found = [self._measured(each) for each in self._slices.values()]
        for name, values in self._groups.results(len(found)).items() if self._keys.group_by else ():
            for metrics, value in zip(found, values.tolist(), strict=True):
                metrics[name] = value
        whole, *sliced = found
        slices = sorted(zip(list(self._slices)[1:], sliced, strict=True), key=lambda each: each[0])
        if self._is_a_task:
            names = sorted(self.names & whole.keys())
            of_slices = {f"{name}/{where}": x[name] for where, x in slices for name in names}
            return {name: whole[name] for name in names} | of_slices
        added = {name: whole.get(name, math.nan) for name in self.names - own.keys()}
        added = {name: x for name, x in added.items() if name != "auc" or self._are_binary}
        losses = {name: whole.pop(name) for name in list(whole) if name.startswith("loss ")}
        meant = {
            name: name
            for name in whole
            if name in added or name in _AREAS or _agree(whole[name], own.get(name))
        }
        meant |= {
            name: "loss"
            for name, x in losses.items()
            if "loss" not in meant and _agree(x, own["loss"])
        }
        return added | {
            f"{name}/{where}": x[key] for where, x in slices for key, name in meant.items()
        }

    def curve(self) -> bytes | None:
        whole = self._slices[""]
        has_one = self._has_probabilities and whole.sums["weight"] > 0
        if has_one:
            return whole.calibration.curve()
        return None

    @property
    def _has_probabilities(self) -> bool:
        """So far."""
        if self._kind == "either":
            return self._are_binary and self._are_shares
        return self._kind == "probability"

    @property
    def _has_areas(self) -> bool:
        is_wanted = bool(self._keys.names) or self._is_a_task
        return is_wanted and self._kind not in ("", "class") and self._are_binary

    def _add(self, batch: dict[str, np.ndarray]) -> None:
        for name in self._keys.slice_by:
            values = [x.decode(errors="backslashreplace") for x in batch.pop(f"/{name}")]
            unit = self._time_units.get(name)
            if unit:
                unit = "D" if unit == "day" else "us"
                values = [x and str(np.datetime64(int(x), unit)) for x in values]  # type: ignore[call-overload]
            texts = [f"{name}={value}" for value in values]
            batch[f"#{name}"] = np.array(texts, object)[batch[f"#{name}"]]
        self._waiting.append({key: x[batch["mask"] > 0] for key, x in batch.items()})
        self._rows += len(batch["mask"])
        if self._rows >= _ROWS_AT_A_TIME:
            self._flush()

    def _flush(self) -> None:
        if not self._waiting:
            return
        rows = {
            key: np.concatenate([each[key] for each in self._waiting]) for key in self._waiting[0]
        }
        self._waiting = []
        self._rows = 0
        self._are_binary &= "label" in rows and bool(np.isin(rows["label"], (0, 1)).all())
        self._are_shares &= (
            "score" in rows and not ((rows["score"] < 0) | (rows["score"] > 1)).any()
        )
        self._count("", rows)
        for name in self._keys.slice_by:
            places = collections.defaultdict(list)
            for row, where in enumerate(rows[f"#{name}"].tolist()):
                places[where].append(row)
            for where, own in places.items():
                if where not in self._slices and len(self._slices) > MOST_SLICES:
                    raise DataError(
                        f"slice_by makes over {MOST_SLICES:,} slices, which is the limit, with "
                        f"{name!r}. For a column of ids, use group_by."
                    )
                self._count(where, {key: x[own] for key, x in rows.items()})

    def _count(self, where: str, rows: Mapping[str, np.ndarray]) -> None:
        own = self._slices[where] = self._slices.get(where) or _Slice()
        weights = rows["weight"].astype(float)
        own.examples += len(weights)
        vectors = {key[1:]: x for key, x in rows.items() if key.startswith("=")}
        for name, values in (self._usual_vectors(rows) | vectors | {"weight": 1}).items():
            own.sums[name] += float(np.where(weights > 0, values * weights, 0).sum())
        if self._has_probabilities:
            own.calibration.add(rows["label"], rows["score"], weights)
        if self._has_areas:
            own.tally.add(rows["label"] > 0, rows["score"], weights)
        if self._keys.group_by:
            grouped = np.empty(len(weights), ROW)
            grouped["slice"] = list(self._slices).index(where)
            for key in ("group", "score", "label", "weight"):
                grouped[key] = rows[key]
            self._groups.add(grouped)

    def _usual_vectors(self, rows: Mapping[str, np.ndarray]) -> dict[str, Any]:
        if not (self._kind and (self._keys.slice_by or self._is_a_task)):
            return {}
        labels = rows["label"]
        scores = rows["score"]
        if self._kind == "class":
            return {"accuracy": scores == labels}
        found = {"label/mean": labels, "prediction/mean": scores}
        if self._kind != "probability":
            found |= {"loss of squares": np.square(scores - labels), "mae": np.abs(scores - labels)}
        if not self._has_probabilities:
            return found
        likelihood = np.maximum(np.where(labels > 0, scores, 1 - scores), _SMALLEST_SHARE)
        is_called = scores > 0.5
        return found | {
            "loss of odds": -np.log(likelihood),
            "accuracy": is_called == (labels > 0),
            " called": is_called,
            " hit": is_called & (labels > 0),
        }

    def _measured(self, own: _Slice) -> dict[str, float]:
        sums = dict(own.sums)
        weight, called, hit = (sums.pop(name, 0.0) for name in ("weight", " called", " hit"))
        found = {name: total / weight if weight else math.nan for name, total in sums.items()}
        if "loss of squares" in found:
            found["rmse"] = math.sqrt(found["loss of squares"])
        if "loss of odds" in found and not self._has_probabilities:  # A later row has shown that.
            del found["loss of odds"], found["accuracy"]
        if "loss of odds" in found and self._is_a_task:
            found["log_loss"] = found["loss of odds"]
        if "loss of odds" in found:
            positives = sums["label/mean"]
            found["precision"], found["recall"] = (
                hit / x if x else 0.0 for x in (called, positives)
            )
            found["accuracy_baseline"] = max(found["label/mean"], 1 - found["label/mean"])
        if self._has_probabilities:
            found |= own.calibration.results()
        if self._has_areas:
            found["auc"] = float(own.tally.auc())
            found["auc_precision_recall"] = float(own.tally.average_precision())
        return found | {EXAMPLES: own.examples}


def _keys_among(columns: Mapping[str, Any], keys: Keys) -> dict[str, Any]:
    names = [*keys.names, *(f"{name}_is_null" for name in keys.names)]
    return {name: columns[name] for name in names if name in columns}


def _agree(value: float, other: Any) -> bool:
    return isinstance(other, int | float) and math.isclose(
        value, other, rel_tol=_AGREEMENT, abs_tol=1e-6
    )


def _key_texts(name: str, columns: Mapping[str, Any]) -> tf.Tensor:
    """A null is the empty string."""
    texts = _as_text(name, columns[name])
    is_null = columns.get(f"{name}_is_null")
    if is_null is None:
        return texts
    return tf.where(is_null, "", texts)


def _as_text(name: str, column: Any) -> tf.Tensor:
    if isinstance(column, tf.RaggedTensor) and column.shape.rank == 2:
        problem = f"group_by and slice_by need one value for each example, but {name} has several."
        texts = require(column.row_lengths() <= 1, _as_text(name, column.values), problem)
        return column.with_values(texts).to_tensor(shape=[None, 1])[:, 0]
    if not (isinstance(column, tf.Tensor) and column.shape[1:].num_elements() == 1):
        raise SpecError(
            f"group_by and slice_by need one value for each example, but {name!r} is a list."
        )
    column = tf.reshape(column, [-1])
    if column.dtype.is_floating:
        return _as_exact_text(column)
    if column.dtype == tf.string:
        return column
    return tf.as_string(column)


def _as_exact_text(numbers: tf.Tensor) -> tf.Tensor:
    """With few digits where those give the same number again, and else with all."""
    if numbers.dtype != tf.float64:
        numbers = tf.cast(numbers, tf.float32)
    numbers = tf.where(tf.equal(numbers, 0), tf.zeros_like(numbers), numbers)  # No -0.
    digits = (15, 17) if numbers.dtype == tf.float64 else (7, 9)
    short, long = (tf.as_string(numbers, shortest=True, precision=each) for each in digits)
    return tf.where(tf.equal(tf.strings.to_number(short, numbers.dtype), numbers), short, long)
