"""`IdEmbedding`: a vector for each id, with no vocabulary to make first."""

import logging
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from input_gen import modeling

from . import id_table

ig.load_estimator()  # The base class must be Keras 2's.

_BUCKET = 32  # With at most half of the rows taken, hardly any of this size is full.
_LEAST_ROWS = 2**10
_SPREAD = 0.05
_LEAST_SQUARES = 1e-20  # Then the steps do not depend on the scale of the loss.

_log = logging.getLogger("input_gen")


class IdEmbedding(tf.keras.layers.Layer):
    """Gives a trained vector for each integer or string id, or for each in a list of them.

    An id gets its row when training first meets it, on any day. Outside training, an id that has
    none gives zeros. An integer is the same id as the string of its digits. One layer may be called
    on several features, such as an item and a history, which then share their vectors.

    A dense tensor gains a last axis of size `dim`. A ragged or a sparse one gives a ragged one.

    In a `Model`, the vectors learn by Adagrad, whatever its optimizer is, and a step touches only
    the rows of its batch. They are neither clipped nor averaged.

    Args:
        dim: The size of a vector.
        max_ids: How many ids there is room for. Well beyond that, ids share rows. You can raise it
            on a later day. The table takes 8 to 16 times `dim + 3` bytes for each.
        learning_rate: Adagrad's, which is about how far a new id's first step moves each number.
        **options: Those of a Keras layer, such as `name`.
    """

    def __init__(
        self, dim: int, max_ids: int = 2**18, *, learning_rate: float = 0.1, **options: Any
    ) -> None:
        super().__init__(**options)
        self.dim = modeling.whole_number("IdEmbedding's dim", dim, least=1)
        self.max_ids = modeling.whole_number("IdEmbedding's max_ids", max_ids, least=1)
        self.learning_rate = learning_rate
        self._last_claim: tf.Operation | None = None

    def get_config(self) -> dict[str, Any]:
        own = {"dim": self.dim, "max_ids": self.max_ids, "learning_rate": self.learning_rate}
        return {**super().get_config(), **own}

    def build(self, input_shape: Any) -> None:
        rows = max(1 << (2 * self.max_ids - 1).bit_length(), _LEAST_ROWS)
        vectors = tf.keras.initializers.RandomUniform(-_SPREAD, _SPREAD)

        def first_rows(shape: Any, dtype: Any) -> tf.Tensor:
            return tf.pad(vectors([shape[0], self.dim], dtype), [[0, 0], [0, 1]])

        self.table = self.add_weight(
            "table", [rows, self.dim + 1], tf.float32, first_rows, experimental_autocast=False
        )
        self.owners = self.add_weight(
            "owners",
            [rows // _BUCKET, _BUCKET],
            tf.float64,
            "zeros",
            trainable=False,
            experimental_autocast=False,
        )
        if not tf.executing_eagerly():
            optimizer = id_table.RowAdagrad(self.learning_rate, self.dim, _LEAST_SQUARES)
            modeling.trained_by(self.table, optimizer)
            modeling.fitted_when_restored([self.table, self.owners], self._fit)

    @tf.autograph.experimental.do_not_convert
    def call(self, ids: Any, training: Any = None) -> Any:
        """Returns the vectors of these ids."""
        if not (ids.dtype.is_integer or ids.dtype == tf.string):
            raise ig.SpecError(
                f"IdEmbedding takes integers or strings, not {ids.dtype.name}. Give that column "
                "the dtype 'int64' or 'string'."
            )
        trains = bool(tf.get_static_value(training)) and self.trainable
        if isinstance(ids, tf.SparseTensor):
            ids = tf.RaggedTensor.from_sparse(ids)
        if isinstance(ids, tf.RaggedTensor):
            return ids.with_flat_values(self._vectors_of(ids.flat_values, trains))
        return self._vectors_of(ids, trains)

    def _vectors_of(self, ids: tf.Tensor, trains: bool) -> tf.Tensor:
        distinct, which = tf.unique(tf.reshape(ids, [-1]))
        if ids.dtype != tf.string:
            distinct = tf.as_string(distinct)
        hashes = tf.strings.to_hash_bucket_fast(distinct, 2**id_table.ID_BITS)
        # An earlier call in this step goes first, or the rows would depend on which is quicker.
        claim = self._last_claim
        earlier = [claim] if trains and claim and claim.graph is hashes.graph else []
        with tf.control_dependencies(earlier):
            places = id_table.places_of(tf.identity(hashes), self.owners)
        which = tf.reshape(which, tf.shape(ids))
        which.set_shape(ids.shape)
        rows = tf.gather(places.rows, which)
        if trains:
            claims = places.claims
            if tf.distribute.get_strategy().num_replicas_in_sync > 1:
                claims = id_table.with_size(claims, tf.size(ids))
            self._last_claim = id_table.Claims().apply_gradients([(claims, self.owners)])
            with tf.control_dependencies([self._last_claim]):
                rows = tf.identity(rows)
        vectors = tf.gather(self.table, rows)[..., : self.dim]
        if not trains:
            vectors = tf.where(tf.gather(places.are_new, which)[..., None], 0.0, vectors)
        return tf.cast(vectors, self.compute_dtype)

    def _fit(self, session: Any, checkpoint: Any) -> None:
        """Moves the rows of a checkpoint that has had less room."""
        table, owners = map(modeling.name_in_checkpoints, (self.table, self.owners))
        saved = checkpoint.get_variable_to_shape_map()[table]
        rows, width = self.table.shape.as_list()
        if saved[0] > rows or saved[1] != width:
            raise ValueError(
                f"The checkpoint's {self.name} has vectors of {saved[1] - 1} numbers for "
                f"{saved[0] // 2:,} ids. Give IdEmbedding that dim, and at least that max_ids."
            )
        saved_owners = checkpoint.get_tensor(owners)
        if np.count_nonzero(saved_owners) > rows // 2:
            _log.warning(
                "%s holds %s ids, so new ones may have to share rows. Raise its max_ids.",
                *(self.name, f"{np.count_nonzero(saved_owners):,}"),
            )
        if saved[0] < rows:
            for variable, name in ((self.table, table), (self.owners, owners)):
                larger = np.array(modeling.initial_value(session, variable))
                id_table.move_into(larger, checkpoint.get_tensor(name), saved_owners)
                modeling.assign(session, variable, larger)
