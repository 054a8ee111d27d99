"""The one table that holds the weights of all ids, at the places that their hashes give.

A row has an embedding, the sum of its squared gradients, and how often its id has come. So a step
costs the same however large the table is, and an id that is new on a later day needs no setting up.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

WIDTH = 8
ROW = WIDTH + 2
_SQUARES, _COUNT = WIDTH, WIDTH + 1

_LEAST_ROWS, _ROOMY_ROWS = 2**14, 2**21
_HALF_TRUSTED, _PRIOR, _LEAST_SQUARES = 5.0, 5.0, 0.1


def rows_for(ids: int, held: int, most: int) -> int:
    """A power of two for so many new ids beside those that it holds, so that few share a row."""
    wanted = max(_LEAST_ROWS, min(16 * (ids + held), _ROOMY_ROWS), 2 * (ids + held))
    return min(1 << (wanted - 1).bit_length(), 1 << (most.bit_length() - 1))


def ids_in(table: np.ndarray) -> int:
    """About how many it holds, by the share of its rows that none has met."""
    unused = max(int(np.count_nonzero(table[:, _COUNT] == 0)), 1)
    return round(-len(table) * np.log(unused / len(table)))


class Rows(NamedTuple):
    """Those that a batch has met, each once, and how often it has met each."""

    places: tf.Tensor
    embeddings: tf.Tensor
    counts: tf.Tensor
    uses: tf.Tensor


def look_up(table: Any, ids: tf.Tensor) -> tuple[tf.Tensor, Rows]:
    """An embedding for each id, and the rows that those are from."""
    places, which = tf.unique(tf.bitwise.bitwise_and(ids, int(table.shape[0]) - 1))
    found = tf.gather(table, places)
    embeddings, counts = found[:, :WIDTH], tf.stop_gradient(found[:, _COUNT:])
    uses = tf.math.unsorted_segment_sum(tf.ones(tf.shape(which)), which, tf.size(places))
    # An id that has come only once or twice would be learnt by heart, so it counts for little.
    more = tf.nn.relu(counts - 1)
    trusted = embeddings * (more / (more + _HALF_TRUSTED))
    return tf.gather(trusted, which), Rows(places, embeddings, counts, uses[:, None])


def changes(rows: Rows, gradient: tf.Tensor, is_new: Any, strength: Any) -> tf.IndexedSlices:
    """What `IdOptimizer` takes as the table's gradient.

    Args:
        gradient: That of the batch's summed loss, for each of the rows' embeddings.
        is_new: 1 while the examples are met for the first time, and so add to the counts; else 0.
        strength: That of the penalty.
    """
    # Over an epoch this adds up to the same pull towards zero for every id, as a prior does.
    gradient += rows.embeddings * (strength * _PRIOR * rows.uses / (rows.counts + rows.uses))
    return tf.IndexedSlices(tf.concat([gradient, is_new * rows.uses], axis=1), rows.places)


class IdOptimizer(tf.compat.v1.train.Optimizer):
    """Adagrad with one sum for each row. As an optimizer, it works under every strategy."""

    def __init__(self, learning_rate: Any) -> None:
        super().__init__(use_locking=False, name="Ids")
        self._rate = learning_rate
        if tf.distribute.get_strategy().num_replicas_in_sync == 1:  # No row then comes twice.
            self._resource_apply_sparse_duplicate_indices = self._resource_apply_sparse

    def _resource_apply_sparse(self, change: tf.Tensor, table: Any, places: tf.Tensor) -> Any:
        gradient, added = change[:, :WIDTH], change[:, WIDTH:]
        squares = tf.reduce_mean(tf.square(gradient), axis=1, keepdims=True)
        before = tf.gather(table, places)[:, _SQUARES:_COUNT]
        step = gradient * tf.math.rsqrt(before + squares + _LEAST_SQUARES) * -self._rate
        update = tf.concat([step, squares, added], axis=1)
        return tf.raw_ops.ResourceScatterAdd(resource=table.handle, indices=places, updates=update)
