"""What transforms do to columns, for tensors. `engine/columns/ops.py` says what each function does.

Transforms are written once against both. These run in exports, and where there is no Python.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.varying import Varying
from input_gen.lazy import tf
from input_gen.specs.feature_spec import FeatureSpec, filler, kept_parts
from input_gen.tf import graphs, held_arrays
from input_gen.tf.columns import varying
from input_gen.tf.columns.collate import as_ragged
from input_gen.tf.columns.layouts import row_count
from input_gen.tf.columns.varying import Column, example_shapes, grouped, take
from input_gen.tf.hashes import as_share, mixed, row_seeds

__all__ = ["as_share", "example_shapes", "grouped", "mixed", "row_seeds", "take"]


def where(condition: tf.Tensor, one: Any, other: Any) -> tf.Tensor:
    return tf.where(condition, one, other)


def minimum(one: tf.Tensor, other: Any) -> tf.Tensor:
    return tf.minimum(one, other)


def searchsorted(known: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.searchsorted(known, values, out_type=tf.int64)


def nonzero(mask: tf.Tensor) -> tf.Tensor:
    return tf.where(mask)[:, 0]


def arange(stop: Any) -> tf.Tensor:
    return tf.range(stop, dtype=tf.int64)


def count(column: Column) -> tf.Tensor:
    return row_count(column.leaves if isinstance(column, Varying) else column)


def constant(value: Any) -> Any:
    return tf.nest.map_structure(tf.constant, ops.as_objects(value))


def held(value: Any) -> Any:
    return tf.nest.map_structure(held_arrays.held, ops.as_objects(value))


def full(rows: tf.Tensor, value: Any, dtype: Any) -> tf.Tensor:
    return tf.fill([rows], tf.constant(value, dtype))


def cast(values: tf.Tensor, dtype: Any) -> tf.Tensor:
    return tf.cast(values, dtype)


def reshape(values: tf.Tensor, shape: Sequence[Any]) -> tf.Tensor:
    return tf.reshape(values, shape)


def repeat(values: tf.Tensor, counts: Any) -> tf.Tensor:
    return tf.repeat(values, counts, axis=0)


def concatenate(columns: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat(list(columns), axis=0)


def flat_values(column: Column) -> tf.Tensor:
    if isinstance(column, Varying):
        return column.values
    return tf.reshape(column, [-1])


def value_counts(column: Column) -> tf.Tensor:
    if isinstance(column, Varying):
        return varying.lists_of(column).row_lengths()
    return full(count(column), column.shape[1:].num_elements(), tf.int64)


def row_sums(values: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.RaggedTensor.from_row_lengths(values, counts, validate=False), axis=1)


def total(values: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.reduce_sum(values, axis)


def all_in_rows(mask: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(mask, list(range(1, mask.shape.rank)))


def lengths(column: Column) -> tf.Tensor:
    if not isinstance(column, Varying):
        return full(count(column), int(column.shape[1]), tf.int64)
    if column.groups:
        return column.groups[0]
    return column.shapes[:, 0]


def truncated(column: Varying, spec: FeatureSpec) -> Varying:
    return varying.from_ragged(as_ragged(column, spec)[:, kept_parts(spec)[0]])


def padded(column: Varying, spec: FeatureSpec) -> tf.Tensor:
    items = tf.reshape(column.values, [-1, *spec.shape[1:]])
    lists = tf.RaggedTensor.from_row_lengths(items, lengths(column), validate=False)
    return lists.to_tensor(filler(spec), shape=[None, *spec.shape])


def are_same(one: tf.Tensor, other: Any) -> tf.Tensor:
    return tf.equal(one, other)


def are_blank(values: tf.Tensor) -> tf.Tensor:
    return tf.equal(values, tf.zeros([], values.dtype))


def places_among(values: tf.Tensor, known: np.ndarray) -> tf.Tensor:
    places = tf.where(tf.equal(values[:, None], known), np.arange(len(known)), len(known))
    return tf.reduce_min(places, axis=1)


def as_text(values: tf.Tensor) -> tf.Tensor:
    if values.dtype == tf.string:
        return values
    if values.dtype != tf.uint64:
        values = tf.cast(values, tf.int64)
    return tf.as_string(values)


def joined_text(texts: tf.Tensor, counts: tf.Tensor, separator: bytes) -> tf.Tensor:
    lists = tf.RaggedTensor.from_row_lengths(texts, counts, validate=False)
    return tf.strings.reduce_join(lists, axis=1, separator=separator)


def fingerprints(texts: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.fingerprint(texts, "farmhash64"), tf.int64)


def hash_buckets(texts: tf.Tensor, buckets: int) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(texts, buckets)


def float_bits(numbers: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.cast(numbers, tf.float64), tf.int64)


def xor(one: tf.Tensor, other: Any) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(one, other)


def if_equal(one: tf.Tensor, other: tf.Tensor, then: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.equal(one, other), lambda: then, lambda: otherwise)


def require(are_good: tf.Tensor, value: Any, *message: Any) -> Any:
    def shown(part: Any) -> Any:
        if isinstance(part, str):
            return part
        return tf.strings.reduce_join(as_text(tf.gather(part, nonzero(~are_good)[:1])))

    return graphs.require(are_good, value, *map(shown, message))
