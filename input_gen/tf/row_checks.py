"""Checks that preprocessing keeps a row for each example."""

from __future__ import annotations

from typing import Any

from input_gen.errors import SpecError
from input_gen.lazy import tf
from input_gen.modes import TRAIN
from input_gen.tf.columns.layouts import stated_rows
from input_gen.tf.graphs import require

_UNPAIRED = "Do the same to the features and the labels, so that their rows stay in pairs."


def require_paired_rows(features: Any, labels: Any) -> Any:
    """The labels, once each of them has as many rows as some feature has."""
    given = _batches_in(labels)
    wanted = _batches_in(features)
    if not (given and wanted):
        return labels
    sizes = set(map(stated_rows, wanted))
    for label in given:
        size = stated_rows(label)
        if size is not None and size in sizes:
            continue
        if None not in (size, *sizes):
            raise SpecError(
                f"preprocess_fn gives {stated_rows(wanted[0])} rows of features, but "
                f"{size} of labels. {_UNPAIRED}"
            )
        rows = _rows(label)
        counts = _row_counts(features)
        message = (
            "preprocess_fn gives ",
            counts[0],
            " rows of features, but ",
            rows,
            " of labels. ",
        )
        labels = _after(
            require(tf.reduce_any(tf.equal(counts, rows)), rows, *message, _UNPAIRED), labels
        )
    return labels


def require_every_row(before: Any, after: Any, mode: str) -> Any:
    """`after`, unless it has fewer rows than `before`. Only training may leave examples out."""
    given = _batches_in(before)
    found = _batches_in(after)
    if mode == TRAIN or not found or any(x is given[0] for x in found):
        return after
    if stated_rows(given[0]) is None and None not in map(stated_rows, found):
        return after  # Their first axis is not that of the examples.
    count = _rows(given[0])
    kept = tf.reduce_max(_row_counts(after))
    message = ("preprocess_fn keeps ", kept, " of ", count, " rows outside training, so some ")
    remedy = "examples would have no result. Drop rows only if the mode is train, or with a Filter."
    return _after(require(kept >= count, count, *message, remedy), after)


def require_an_answer_for_each(requests: Any, features: Any, outputs: Any) -> Any:
    """The outputs, unless preprocessing has changed the number of rows, and they have too."""
    count = _row_counts(requests)[0]
    if not (_batches_in(features) and _batches_in(outputs)):
        return outputs
    answers = _row_counts(outputs)
    is_whole = tf.reduce_all(tf.equal(_row_counts(features), count))
    is_whole |= tf.reduce_any(tf.equal(answers, count))
    message = ("Preprocessing makes ", answers[0], " rows of ", count, " requests. ")
    remedy = "Change the rows only if the mode is train."
    return _after(require(is_whole, count, *message, remedy), outputs)


def _batches_in(structure: Any) -> list[Any]:
    leaves = (x for x in tf.nest.flatten(structure) if tf.is_tensor(x))
    return [x for x in leaves if x.shape.rank != 0]


def _rows(batch: Any) -> tf.Tensor:
    if isinstance(batch, tf.RaggedTensor):
        return batch.nrows(tf.int64)
    # The 1 stands in for the rows of what turns out to be a scalar.
    return tf.concat([tf.shape(batch, out_type=tf.int64), [1]], axis=0)[0]


def _row_counts(structure: Any) -> tf.Tensor:
    return tf.stack([_rows(x) for x in _batches_in(structure)])


def _after(check: tf.Tensor, structure: Any) -> Any:
    with tf.control_dependencies([check]):
        return tf.nest.map_structure(lambda x: tf.identity(x) if tf.is_tensor(x) else x, structure)
