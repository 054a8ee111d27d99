"""How the table model uses its id table: one for all columns, with a count for each id."""

from typing import Any, NamedTuple

import tensorflow as tf

from .. import id_table

WIDTH = 8
BUCKET = 8
ROW = WIDTH + 2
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
    """An embedding for each id, and the rows that those are from."""
    ids, which = tf.unique(tf.bitwise.bitwise_and(ids, 2**id_table.ID_BITS - 1))
    places, _, claims = id_table.places_of(ids, owners)
    rows = tf.gather(table, places)
    embeddings = rows[:, :WIDTH]
    counts = tf.stop_gradient(rows[:, _COUNT:])
    uses = tf.math.unsorted_segment_sum(tf.ones(tf.shape(which)), which, tf.size(ids))
    # An id that has come only once or twice would be learnt by heart, so it counts for little.
    more = tf.nn.relu(counts - 1)
    trusted = embeddings * (more / (more + _HALF_TRUSTED))
    return tf.gather(trusted, which), Rows(places, embeddings, counts, uses[:, None], claims)


def changes(rows: Rows, gradient: tf.Tensor, is_new: Any, strength: Any) -> tf.IndexedSlices:
    """What the `optimizer` takes as the table's gradient.

    Args:
        gradient: That of the batch's summed loss, for each of the rows' embeddings.
        is_new: 1 while the examples are met for the first time, and so add to the counts; else 0.
        strength: That of the penalty.
    """
    # Over an epoch this adds up to the same pull towards zero for every id, as a prior does.
    gradient += rows.embeddings * (strength * _PRIOR * rows.uses / (rows.counts + rows.uses))
    columns = [gradient, tf.zeros_like(rows.uses), is_new * rows.uses]
    return tf.IndexedSlices(tf.concat(columns, axis=1), rows.places)


def optimizer(learning_rate: Any) -> id_table.RowAdagrad:
    is_alone = tf.distribute.get_strategy().num_replicas_in_sync == 1
    return id_table.RowAdagrad(learning_rate, WIDTH, _LEAST_SQUARES, are_distinct=is_alone)
