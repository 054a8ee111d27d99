"""The hash table that holds the vectors of ids, for `IdEmbedding` and for the table model.

An id's hash names a bucket of rows, and the id takes a free one when training first meets it. So a
step costs the same however large the table is, a new id needs no setting up, and an unknown one has
no weight. Only in a full bucket do ids share a row.

A row has a vector, the sum of its squared gradients, and then any counts. The *owners* are
`[buckets, rows in a bucket]`: each row's id, or 0. They are float64, which optimizers take.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

ID_BITS = 48


class Places(NamedTuple):
    """Where some different ids lie.

    Attributes:
        rows: For an id that has none yet, the one that it would get.
        are_new: Whether that is so.
        claims: What gives the new ids their rows, for `Claims`.
    """

    rows: tf.Tensor
    are_new: tf.Tensor
    claims: tf.IndexedSlices


def places_of(ids: tf.Tensor, owners: Any) -> Places:
    """`ids` are hashes of `ID_BITS` bits. Both sides of `owners` are powers of two."""
    count, size = owners.shape.as_list()
    buckets = tf.bitwise.bitwise_and(ids, count - 1)
    found = tf.gather(owners, buckets)
    own = tf.cast(ids, tf.float64)[:, None]
    is_own = tf.equal(found, own)
    is_free = tf.equal(found, 0)
    # Ids prefer rows in different orders, so that two in one batch seldom claim the same.
    orders = np.array([np.roll(np.arange(size), shift) for shift in range(size)], np.float32)
    ranks = tf.gather(orders, tf.bitwise.right_shift(ids, ID_BITS - (size - 1).bit_length()))
    ranks += size * (tf.cast(is_free, tf.float32) + 2 * tf.cast(is_own, tf.float32))
    slots = tf.argmax(ranks, axis=1)
    are_new = tf.gather(is_free, slots, batch_dims=1)
    new = tf.where(are_new)[:, 0]
    claimed = tf.one_hot(tf.gather(slots, new), size, dtype=tf.float64) * tf.gather(own, new)
    claims = tf.IndexedSlices(claimed, tf.gather(buckets, new))
    return Places(buckets * size + slots, are_new, claims)


def move_into(larger: np.ndarray, values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Puts the rows of a table, or its owners, where their ids lie in a larger one."""
    old, slots = np.nonzero(owners)
    values = values.reshape(*owners.shape, -1)
    target = larger.reshape(-1, *values.shape[1:])
    target[owners[old, slots].astype(np.int64) % len(target), slots] = values[old, slots]
    return larger


def with_size(slices: tf.IndexedSlices, size: Any) -> tf.IndexedSlices:
    """Cut, or filled up with zeros. Workers exchange only tensors of one shape at every step."""
    spare = tf.maximum(size - tf.size(slices.indices), 0)
    values = tf.pad(slices.values[:size], [[0, spare], [0, 0]])
    return tf.IndexedSlices(values, tf.pad(slices.indices[:size], [[0, spare]]))


class RowAdagrad(tf.compat.v1.train.Optimizer):
    """Adagrad with one sum for each row. As an optimizer, it works under every strategy.

    It takes changes that are as wide as a row. Those beyond the sum are simply added.

    Args:
        width: That of a vector.
        least_squares: What it adds to the sum, which damps the first steps.
        are_distinct: Whether no change names a row twice.
    """

    def __init__(
        self, learning_rate: Any, width: int, least_squares: float, *, are_distinct: bool = False
    ) -> None:
        super().__init__(use_locking=False, name="Ids")
        self._rate = learning_rate
        self._width = width
        self._least_squares = least_squares
        if are_distinct:
            self._resource_apply_sparse_duplicate_indices = self._resource_apply_sparse

    def _resource_apply_sparse(self, change: tf.Tensor, table: Any, places: tf.Tensor) -> Any:
        width = self._width
        gradient = change[:, :width]
        squares = tf.reduce_mean(tf.square(gradient), axis=1, keepdims=True)
        before = tf.gather(table, places)[:, width : width + 1]
        step = gradient * (tf.math.rsqrt(before + squares + self._least_squares) * -self._rate)
        update = tf.concat([step, squares, change[:, width + 1 :]], axis=1)
        return tf.raw_ops.ResourceScatterAdd(resource=table.handle, indices=places, updates=update)


class Claims(tf.compat.v1.train.Optimizer):
    """Of two ids that claim one row the greater gets it, so all replicas agree."""

    def __init__(self) -> None:
        super().__init__(use_locking=False, name="Claims")

    def _resource_apply_sparse_duplicate_indices(self, ids: Any, owners: Any, buckets: Any) -> Any:
        return tf.raw_ops.ResourceScatterMax(resource=owners.handle, indices=buckets, updates=ids)
