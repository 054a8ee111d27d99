"""Successors under the argument names and the defaults that they had in `tf.contrib`."""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import lookup_ops
from tensorflow_estimator.python.estimator.canned import head

_MEAN = tf.losses.Reduction.SUM_OVER_BATCH_SIZE  # The canned estimators' own heads take the sum.
_Transformation = Callable[[Any], Any]


class ModeKeys:
    TRAIN = "train"
    EVAL = "eval"
    INFER = "infer"


def batch_and_drop_remainder(batch_size: Any) -> _Transformation:
    return lambda dataset: dataset.batch(batch_size, drop_remainder=True)


def padded_batch_and_drop_remainder(
    batch_size: Any, padded_shapes: Any, padding_values: Any = None
) -> _Transformation:
    return lambda dataset: dataset.padded_batch(batch_size, padded_shapes, padding_values, True)


def sloppy_interleave(map_func: Any, cycle_length: Any, block_length: Any = 1) -> Any:
    return tf.data.experimental.parallel_interleave(map_func, cycle_length, block_length, True)


def embed_sequence(
    ids: Any,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    scope: Any = None,
    reuse: Any = None,
) -> Any:
    """`unique` only saved traffic to parameter servers, and changes no value."""
    import tf_slim

    shape = [vocab_size, embed_dim] if vocab_size and embed_dim else None
    if not (shape or reuse):
        raise ValueError("embed_sequence needs vocab_size and embed_dim, unless it reuses a table.")
    with tf.variable_scope(scope, "EmbedSequence", [ids], reuse=reuse):
        table = tf_slim.model_variable(
            "embeddings",
            shape,
            initializer=initializer,
            regularizer=regularizer,
            trainable=trainable,
        )
        return tf.nn.embedding_lookup(table, ids)


def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: Any,
    sparse_weights: Any = None,
    combiner: str | None = None,
    default_id: int | None = None,
    name: str | None = None,
    partition_strategy: str = "div",
    max_norm: Any = None,
) -> Any:
    given = embedding_weights, sparse_ids, sparse_weights, combiner or "mean", default_id
    return tf.nn.safe_embedding_lookup_sparse(*given, name, partition_strategy, max_norm)


def get_name_scope() -> str:
    return str(tf.get_default_graph().get_name_scope())


def init_from_checkpoint(checkpoint_dir: str, assignment_map: Any) -> None:
    tf.train.init_from_checkpoint(checkpoint_dir, assignment_map)


def list_variables(checkpoint_dir: str) -> Any:
    return tf.train.list_variables(checkpoint_dir)


def load_checkpoint(filepattern: str) -> Any:
    return tf.train.load_checkpoint(filepattern)


def load_variable(checkpoint_dir: str, name: str) -> Any:
    return tf.train.load_variable(checkpoint_dir, name)


def multi_class_head(
    n_classes: int,
    weight_column: Any = None,
    label_vocabulary: Any = None,
    loss_reduction: str = _MEAN,
    loss_fn: Any = None,
    name: str | None = None,
) -> Any:
    return head._multi_class_head_with_softmax_cross_entropy_loss(**locals())


def binary_classification_head(
    weight_column: Any = None,
    thresholds: Any = None,
    label_vocabulary: Any = None,
    loss_reduction: str = _MEAN,
    loss_fn: Any = None,
    name: str | None = None,
) -> Any:
    return head._binary_logistic_head_with_sigmoid_cross_entropy_loss(**locals())


def regression_head(
    weight_column: Any = None,
    label_dimension: int = 1,
    loss_reduction: str = _MEAN,
    loss_fn: Any = None,
    inverse_link_fn: Any = None,
    name: str | None = None,
) -> Any:
    return head._regression_head(**locals())


class HashTable(lookup_ops.StaticHashTableV1):
    def __init__(
        self,
        initializer: Any,
        default_value: Any,
        shared_name: str | None = None,
        name: str | None = None,
    ) -> None:
        self._given_name = shared_name
        super().__init__(initializer, default_value, name)

    @property
    def init(self) -> Any:
        return self.initializer

    def _create_resource(self) -> Any:
        self._shared_name = self._given_name  # The successor names a table by its initializer.
        return super()._create_resource()


def index_table_from_tensor(
    mapping: Any,
    num_oov_buckets: int = 0,
    default_value: int = -1,
    hasher_spec: Any = lookup_ops.FastHashSpec,
    dtype: Any = tf.string,
    name: str | None = None,
) -> Any:
    options = num_oov_buckets, default_value, hasher_spec, dtype, name
    return lookup_ops.index_table_from_tensor(mapping, *options)


def index_to_string_table_from_tensor(
    mapping: Any, default_value: str = "UNK", name: str | None = None
) -> Any:
    return lookup_ops.index_to_string_table_from_tensor(mapping, default_value, name)


def string_to_index(
    tensor: Any, mapping: Any, default_value: int = -1, name: str | None = None
) -> Any:
    return index_table_from_tensor(mapping, default_value=default_value, name=name).lookup(tensor)


def index_to_string(
    tensor: Any, mapping: Any, default_value: str = "UNK", name: str | None = None
) -> Any:
    return index_to_string_table_from_tensor(mapping, default_value, name).lookup(tensor)
