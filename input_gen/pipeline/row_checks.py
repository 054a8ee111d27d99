"""Checks that preprocessing keeps a row for each example."""

import functools
import logging
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.base.errors import SpecError
from input_gen.columns.layouts import stated_rows
from input_gen.runtime import callbacks
from input_gen.runtime.graphs import require

_log = logging.getLogger("input_gen")
_UNPAIRED = "Do the same to the features and the labels, so that their rows stay in pairs."


def require_paired_rows(features: Any, labels: Any) -> Any:
    """The labels, once each of them has as many rows as some feature has."""
    given, wanted = _batches_in(labels), _batches_in(features)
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
        rows, counts = _rows(label), _row_counts(features)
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


def warn_of_changed_rows(before: Any, after: Any, *, may_call: bool) -> Any:
    """`after`. A warning follows, once, if a feature's rows are not those of the batch `before`."""

    @functools.cache
    def warn() -> np.bool_:
        _log.warning(
            "preprocess_fn changes the number of rows in a batch. Training goes on with them, but "
            "evaluation and predictions no longer have a row for each example, and an export "
            "refuses a request that it would not answer in full."
        )
        return np.True_

    size, found = stated_rows(_batches_in(before)[0]), _batches_in(after)
    sizes = set(map(stated_rows, found))
    if size is not None and sizes - {None, size}:
        warn()
    elif may_call and None in sizes:
        is_whole = tf.reduce_all(tf.equal(_row_counts(after), _row_counts(before)[0]))
        done = tf.cond(is_whole, lambda: True, lambda: callbacks.numpy_function(warn, [], tf.bool))
        return _after(done, after)
    return after


def require_an_answer_for_each(requests: Any, features: Any, outputs: Any) -> Any:
    """The outputs, unless preprocessing has changed the number of rows, and they have too."""
    count = _row_counts(requests)[0]
    if not (_batches_in(features) and _batches_in(outputs)):
        return outputs
    answers = _row_counts(outputs)
    is_whole = tf.reduce_all(tf.equal(_row_counts(features), count))
    is_whole |= tf.reduce_any(tf.equal(answers, count))
    message = ("Preprocessing makes ", answers[0], " rows of ", count, " requests. ")
    remedy = "Change the rows only if the mode is train or eval."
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
