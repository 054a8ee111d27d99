"""Turns a label of any type into 0 or 1."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from input_gen.base.errors import listing

_MOST_WARNINGS = 20
_log = logging.getLogger("input_gen")


class BinaryLabels:
    """Takes the label's name, its facts from an `Analysis`, and the values that are positive."""

    def __init__(self, name: str, facts: Mapping[str, Any], positive: Sequence[Any] | None) -> None:
        self._name, self._is_text = name, facts["dtype"] == "string"
        self._seen = seen = facts["vocabulary"] or []
        self._told: set[bytes] = set()
        values = f"holds {listing(seen)}" if seen else "holds many different numbers"
        if facts["length"] != [1, 1]:
            raise ig.SpecError(f"The label {name!r} is a list, but this model needs one value.")
        if positive is None:
            if len(seen) != 2 and (self._is_text or not seen or not set(seen) <= {0, 1}):
                raise ig.SpecError(
                    f"The label {name!r} {values}, but this model tells two classes apart. List "
                    "the values that count as positive in WideAndDeepClassifier.positive_labels."
                )
            positive = [_likely_positive(*seen) if len(seen) == 2 else 1]
        self.positive = [self._as_label(each) for each in positive]
        if (
            facts["is_vocabulary_complete"]
            and set(self.positive).isdisjoint(seen)
            and len(seen) > 1
        ):
            raise ig.SpecError(
                f"positive_labels lists {listing(self.positive)}, but the label {name!r} {values}."
            )

    def __call__(self, label: tf.Tensor) -> tf.Tensor:
        label = tf.reshape(label, [-1, 1])
        if not self._is_text:
            positive = np.array(self.positive).astype(label.dtype.as_numpy_dtype)
            return tf.cast(tf.reduce_any(tf.equal(label, positive), axis=1), tf.int32)
        is_positive = _is_among(label, self.positive)
        unknown = tf.boolean_mask(label[:, 0], ~(is_positive | _is_among(label, self._seen)))
        told = tf.cond(
            tf.size(unknown) > 0, lambda: tf.numpy_function(self._warn, [unknown], tf.bool), _true
        )
        with tf.control_dependencies([told]):
            return tf.identity(tf.cast(is_positive, tf.int32))

    def require_the_meaning_of(self, earlier: Sequence[Any], path: str) -> None:
        """Only values that the analysis never saw may be added to those trained on."""
        added = set(self.positive) - set(earlier)
        if not (set(earlier) <= set(self.positive) and added.isdisjoint(self._seen)):
            raise ig.SpecError(
                f"positive_labels lists {listing(self.positive)}, but this model was trained with "
                f"{listing(earlier)}. Leave it out, or use a new model folder. To change what the "
                f"scores mean on purpose, delete {path}."
            )

    def _warn(self, labels: np.ndarray) -> np.bool_:
        for label in sorted(set(labels) - self._told)[: _MOST_WARNINGS - len(self._told)]:
            self._told.add(label)
            _log.warning(
                "The label %r is %r, which the analysis never saw and positive_labels does not "
                "list, so it counts as negative.",
                self._name,
                label.decode(errors="backslashreplace"),
            )
        return np.True_

    def _as_label(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        value = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
        if self._is_text or not isinstance(value, str):
            return str(value) if self._is_text else value
        try:
            return float({"true": "1", "false": "0"}.get(value.lower(), value))
        except ValueError:
            raise ig.SpecError(
                f"positive_labels lists {value!r}, but the label {self._name!r} holds numbers."
            ) from None


def _likely_positive(one: Any, other: Any) -> Any:
    """The one that sorts last, unless it is the other with a prefix, as in "no_click"."""
    if not isinstance(one, str):
        return max(one, other)
    first, last = sorted((one, other), key=lambda word: (word.casefold(), word))
    is_negation = re.fullmatch(rf"(no|not|non|un)[\W_]*{re.escape(first)}", last, re.IGNORECASE)
    return first if is_negation else last


def _is_among(label: tf.Tensor, words: Sequence[str]) -> tf.Tensor:
    known = tf.constant([word.encode(errors="surrogateescape") for word in words], tf.string)
    return tf.reduce_any(tf.equal(label, known), axis=1)


def _true() -> tf.Tensor:
    return tf.constant(True)
