"""Gives a label its class's spelling or number in the graph, as `ClassDecoder` does in Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from input_gen.lazy import tf
from input_gen.specs.classes import AROUND_A_WORD, IGNORED_IN_A_SPELLING, Classes
from input_gen.tf.columns import ops as graph_ops


def as_classes(labels: tf.Tensor, name: str, classes: Classes, names: Sequence[str]) -> tf.Tensor:
    """`names` is what the data itself calls its class numbers."""
    found = shown = labels
    if labels.dtype == tf.string:
        places = _places_of_texts(labels, classes)
        found = tf.gather(_texts(classes.values), tf.maximum(places, 0))
    elif classes.are_names:
        own = tf.clip_by_value(tf.cast(labels, tf.int32), 0, len(names) - 1)
        is_named = tf.equal(tf.cast(own, labels.dtype), labels)  # TFDS gives -1 for no label.
        places = tf.where(is_named, tf.gather(list(map(classes.place_of, names)), own), 0)
        found = tf.where(is_named, tf.cast(places, labels.dtype), labels)
        shown = tf.gather(_texts(names), own)
    else:
        known = tf.constant(list(map(float, classes.values)), tf.float64)
        places = _places(tf.cast(labels, tf.float64), known)
        shown = tf.as_string(labels)
    message = f"The label {name} is ", shown, f", {classes.refusal()}"
    return graph_ops.require(places >= 0, found, *message)


def _places_of_texts(labels: tf.Tensor, classes: Classes) -> tf.Tensor:
    """What `Classes.place_of` gives, worked out once for each spelling."""
    spelt, which = tf.unique(labels)
    exact = _places(
        tf.strings.regex_replace(spelt, AROUND_A_WORD, ""), _texts(list(classes.places))
    )
    lower = tf.strings.lower(spelt, "utf-8")
    plain = tf.strings.regex_replace(lower, IGNORED_IN_A_SPELLING, "")
    near = _places(plain, _texts(list(classes.spellings)))
    near = tf.gather([-1, *classes.spellings.values()], near + 1)
    return tf.gather(tf.where(exact >= 0, exact, near), which)


def _places(values: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
    """Where each value stands among some that all differ, or -1."""
    count = tf.size(known)
    places = tf.unique(tf.concat([known, values], axis=0)).idx[count:]
    return tf.where(places < count, places, -1)


def _texts(words: Sequence[Any]) -> tf.Tensor:
    return tf.constant([word.encode(errors="surrogateescape") for word in words], tf.string)
