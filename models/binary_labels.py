"""Turns a label of any type into 0 or 1."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from input_gen import modeling
from input_gen.modeling import listing


class BinaryLabels:
    """Takes the label's name, its facts from an `Analysis`, and the values that are positive."""

    def __init__(self, name: str, facts: Mapping[str, Any], positive: Sequence[Any] | None) -> None:
        self._name = name
        self._is_text = facts["dtype"] == "string"
        self._seen = seen = facts["vocabulary"] or []
        values = f"holds {listing(seen)}" if seen else "holds many different numbers"
        if facts["length"] != [1, 1]:
            raise ig.SpecError(f"The label {name!r} is a list, but this model needs one value.")
        if positive is None:
            if len(seen) != 2 and (self._is_text or not seen or not set(seen) <= {0, 1}):
                raise ig.SpecError(
                    f"The label {name!r} {values}, but this model tells two classes apart. List "
                    "the values that count as positive in positive_labels."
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
        """A third value is refused where there were two, as nothing tells which class it is."""
        label = tf.reshape(label, [-1, 1])
        is_positive = _is_among(label, self.positive)
        is_seen = _is_among(label, self._seen)
        is_known = is_positive | is_seen
        if self._is_text:
            plain = _plain(label)
            is_positive |= ~is_known & _is_among(plain, _plain(_as_bytes(self.positive)))
            is_known |= is_positive | _is_among(plain, _plain(_as_bytes(self._seen)))
        if len(self._seen) == 2:
            other = tf.boolean_mask(label[:, 0], ~is_known)[:1]
            word = tf.strings.reduce_join(other if self._is_text else tf.as_string(other))
            problem = (
                f", but this model was trained on {listing(self._seen)}. Correct the data, or drop "
                "such rows with a Filter. If it is positive, add it to positive_labels."
            )
            is_positive = modeling.require(
                is_known, is_positive, f"The label {self._name} is ", word, problem
            )
        return tf.cast(is_positive, tf.int32)

    def require_the_meaning_of(self, earlier: Sequence[Any]) -> None:
        """Only values that the analysis never saw may be added to those trained on."""
        added = set(self.positive) - set(earlier)
        if not (set(earlier) <= set(self.positive) and added.isdisjoint(self._seen)):
            raise ig.SpecError(
                f"positive_labels lists {listing(self.positive)}, but this model was trained with "
                f"{listing(earlier)}. Leave it out, or use a new model folder."
            )

    def _as_label(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bytes):
            value = value.decode(errors="surrogateescape")
        if self._is_text or not isinstance(value, str):
            if self._is_text:
                return str(value)
            return value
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
    if is_negation:
        return first
    return last


def _is_among(label: tf.Tensor, values: Any) -> tf.Tensor:
    if not tf.is_tensor(values):
        is_text = label.dtype == tf.string
        values = (
            _as_bytes(values) if is_text else np.array(values).astype(label.dtype.as_numpy_dtype)
        )
    return tf.reduce_any(tf.equal(label, values), axis=1)


def _as_bytes(words: Sequence[str]) -> tf.Tensor:
    return tf.constant([word.encode(errors="surrogateescape") for word in words], tf.string)


def _plain(words: tf.Tensor) -> tf.Tensor:
    """Without letter case, blanks around it, or a full stop at its end."""
    return tf.strings.regex_replace(tf.strings.lower(words), r"^\s+|\.?\s*$", "")
