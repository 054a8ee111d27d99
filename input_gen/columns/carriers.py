"""Carries any column through the shuffle, which moves only numbers and one string for each row.

Each array of a varying column becomes a column with each example's stretch of it, as bytes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.handover import Signature, vector
from input_gen.columns.rows import Rows, Spans, as_spans, offsets_of
from input_gen.columns.varying import Varying, row_offsets

Kinds = Mapping[str, Any]
"""For each column a `TensorSpec`, or a `Varying` of them."""


def kinds_of(columns: Mapping[str, Any]) -> Kinds:
    def kind(tensor: tf.Tensor) -> tf.TensorSpec:
        return tf.TensorSpec([None, *tensor.shape[1:].as_list()], tensor.dtype)

    return dict(tf.nest.map_structure(kind, columns))


def carrier_signature(kinds: Kinds) -> Signature:
    result: dict[str, tf.TensorSpec] = {}
    for key, kind in kinds.items():
        carried = _as_varying(kind)
        result |= dict.fromkeys(_keys(key, carried), vector("string")) if carried else {key: kind}
    return result


def to_carriers(columns: Mapping[str, Any]) -> Rows:
    """A varying column's strings may also be `Spans` that lie end to end."""
    result = {}
    for key, column in columns.items():
        if isinstance(column, np.ndarray) and column.dtype == object:
            sizes = np.full((len(column), 1), np.prod(column.shape[1:]), np.int64)
            column = as_spans(column) if column.ndim == 1 else Varying(column.ravel(), sizes)
        if not isinstance(column, Varying):
            result[key] = column
            continue
        leaves, offsets = column.leaves, row_offsets(column)
        if isinstance(leaves[-1], Spans) or leaves[-1].dtype == object:
            strings = as_spans(leaves[-1])
            leaves[-1:] = strings.lengths, strings.data[strings.starts[:1].sum() :]
            offsets.append(offsets_of(strings.lengths)[offsets[-1]])
        for number, (leaf, items) in enumerate(zip(leaves, offsets, strict=True)):
            edges = items * (leaf.itemsize * (leaf.shape[1] if leaf.ndim > 1 else 1))
            data = np.ascontiguousarray(leaf).reshape(-1).view(np.uint8)
            result[f"{key}#{number}"] = Spans(data, edges[:-1], np.diff(edges))
    return result


def from_carriers(block: Block, kinds: Kinds) -> Block:
    """The columns that `carrier_signature` was given."""

    def restored(key: str, kind: Any) -> Any:
        if not (column := _as_varying(kind)):
            return block[key]
        data = [tf.strings.reduce_join(block[name]) for name in _keys(key, column)]
        *sizes, shapes = (tf.io.decode_raw(x, tf.int64) for x in data[: len(column.leaves) - 1])
        if column.values.dtype == tf.string:
            lengths = tf.io.decode_raw(data[-2], tf.int64)
            values = tf.strings.substr(data[-1], tf.cumsum(lengths, exclusive=True), lengths)
        else:
            values = from_bytes(data[-1], column.values.dtype)
        if column is not kind:
            return tf.reshape(values, [-1, *kind.shape[1:]])
        shapes = tf.reshape(shapes, [-1, int(column.shapes.shape[1])])
        return Varying(tf.reshape(values, [-1]), shapes, tuple(sizes))

    return {key: restored(key, kind) for key, kind in kinds.items()}


def from_bytes(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`decode_raw`, also for the dtypes that it lacks."""
    carrier = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)
    values = tf.io.decode_raw(data, carrier or dtype)
    return tf.bitcast(values, dtype) if carrier else values


def _as_varying(kind: Any) -> Varying | None:
    """Several strings in each row travel as a list does."""
    if isinstance(kind, Varying):
        return kind
    if kind.dtype == tf.string and kind.shape.rank > 1:
        return Varying(vector("string"), tf.TensorSpec([None, 1], tf.int64))
    return None


def _keys(key: str, column: Varying) -> list[str]:
    count = len(column.leaves) + (column.values.dtype == tf.string)
    return [f"{key}#{number}" for number in range(count)]
