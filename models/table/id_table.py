"""The hash table that holds the weights of all ids.

An id's hash names a bucket of eight rows, and the id takes a free one when training first meets it.
So a step costs the same however large the table is, a new id needs no setting up, and an unknown
one has no weight. Only in a full bucket do ids share a row.

A row has an embedding, the sum of its squared gradients, and how often its id has come.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

WIDTH = 8
BUCKET = 8
ID_BITS = 48
ROW = WIDTH + 2
_SQUARES = WIDTH
_COUNT = WIDTH + 1

_LEAST_ROWS = 2**12
_ROOMY_ROWS = 2**20
_HALF_TRUSTED = 5.0
_PRIOR = 5.0
_LEAST_SQUARES = 0.1


class Rows(NamedTuple):
    """Those of a batch's different ids.

    Attributes:
        uses: How often the batch has each.
        claims: What gives the new ids their rows, for `Claims`.
    """

    places: tf.Tensor
    embeddings: tf.Tensor
    counts: tf.Tensor
    uses: tf.Tensor
    claims: tf.IndexedSlices


def rows_for(ids: int, most: int) -> int:
    """A power of two at which hardly a bucket is full. The number of ids is only an estimate."""
    wanted = max(_LEAST_ROWS, min(6 * ids, _ROOMY_ROWS), 2 * ids)
    return min(1 << (wanted - 1).bit_length(), 1 << (most.bit_length() - 1))


def look_up(table: Any, owners: Any, ids: tf.Tensor) -> tuple[tf.Tensor, Rows]:
    """An embedding for each id, and the rows that those are from.

    Args:
        owners: `[buckets, BUCKET]`: each row's id, or 0. They are float64, which optimizers take.
    """
    ids, which = tf.unique(tf.bitwise.bitwise_and(ids, 2**ID_BITS - 1))
    buckets = tf.bitwise.bitwise_and(ids, int(owners.shape[0]) - 1)
    found = tf.gather(owners, buckets)
    own = tf.cast(ids, tf.float64)[:, None]
    is_own = tf.equal(found, own)
    is_free = tf.equal(found, 0)
    # Ids prefer rows in different orders, so that two in one batch seldom claim the same.
    orders = np.array([np.roll(np.arange(BUCKET), shift) for shift in range(BUCKET)], np.float32)
    ranks = tf.gather(orders, tf.bitwise.right_shift(ids, ID_BITS - 3))
    ranks += BUCKET * (tf.cast(is_free, tf.float32) + 2 * tf.cast(is_own, tf.float32))
    slots = tf.argmax(ranks, axis=1)
    new = tf.where(tf.gather(is_free, slots, batch_dims=1))[:, 0]
    claimed = tf.one_hot(tf.gather(slots, new), BUCKET, dtype=tf.float64) * tf.gather(own, new)

    places = buckets * BUCKET + slots
    rows = tf.gather(table, places)
    embeddings = rows[:, :WIDTH]
    counts = tf.stop_gradient(rows[:, _COUNT:])
    uses = tf.math.unsorted_segment_sum(tf.ones(tf.shape(which)), which, tf.size(ids))
    # An id that has come only once or twice would be learnt by heart, so it counts for little.
    more = tf.nn.relu(counts - 1)
    trusted = embeddings * (more / (more + _HALF_TRUSTED))
    claims = tf.IndexedSlices(claimed, tf.gather(buckets, new))
    return tf.gather(trusted, which), Rows(places, embeddings, counts, uses[:, None], claims)


def grown(values: np.ndarray, owners: np.ndarray, buckets: int) -> np.ndarray:
    """A table's rows or its owners, with each id moved to its bucket among so many."""
    old, slots = np.nonzero(owners)
    values = values.reshape(*owners.shape, -1)
    larger = np.zeros((buckets, *values.shape[1:]), values.dtype)
    larger[owners[old, slots].astype(np.int64) % buckets, slots] = values[old, slots]
    return larger


def changes(rows: Rows, gradient: tf.Tensor, is_new: Any, strength: Any) -> tf.IndexedSlices:
    """What `RowAdagrad` takes as the table's gradient.

    Args:
        gradient: That of the batch's summed loss, for each of the rows' embeddings.
        is_new: 1 while the examples are met for the first time, and so add to the counts; else 0.
        strength: That of the penalty.
    """
    # Over an epoch this adds up to the same pull towards zero for every id, as a prior does.
    gradient += rows.embeddings * (strength * _PRIOR * rows.uses / (rows.counts + rows.uses))
    return tf.IndexedSlices(tf.concat([gradient, is_new * rows.uses], axis=1), rows.places)


class RowAdagrad(tf.compat.v1.train.Optimizer):
    """Adagrad with one sum for each row. As an optimizer, it works under every strategy."""

    def __init__(self, learning_rate: Any) -> None:
        super().__init__(use_locking=False, name="Ids")
        self._rate = learning_rate
        if tf.distribute.get_strategy().num_replicas_in_sync == 1:  # No id then comes twice.
            self._resource_apply_sparse_duplicate_indices = self._resource_apply_sparse

    def _resource_apply_sparse(self, change: tf.Tensor, table: Any, places: tf.Tensor) -> Any:
        gradient = change[:, :WIDTH]
        added = change[:, WIDTH:]
        squares = tf.reduce_mean(tf.square(gradient), axis=1, keepdims=True)
        before = tf.gather(table, places)[:, _SQUARES:_COUNT]
        step = gradient * (tf.math.rsqrt(before + squares + _LEAST_SQUARES) * -self._rate)
        update = tf.concat([step, squares, added], axis=1)
        return tf.raw_ops.ResourceScatterAdd(resource=table.handle, indices=places, updates=update)


class Claims(tf.compat.v1.train.Optimizer):
    """Of two ids that claim one row the greater gets it, so all replicas agree."""

    def __init__(self) -> None:
        super().__init__(use_locking=False, name="Claims")

    def _resource_apply_sparse_duplicate_indices(self, ids: Any, owners: Any, buckets: Any) -> Any:
        return tf.raw_ops.ResourceScatterMax(resource=owners.handle, indices=buckets, updates=ids)
