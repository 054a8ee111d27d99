"""Carries a varying column through the stages before decoding, which move only dense tensors.

Each of its arrays becomes a column with each example's stretch of that array, as bytes.
"""

import numpy as np
import tensorflow as tf

from input_gen.columns.blocks import Block
from input_gen.columns.handover import SPANS, Signature
from input_gen.columns.rows import Rows, Spans, as_spans, offsets_of, trimmed
from input_gen.columns.varying import Varying, row_offsets


def carrier_signature(signature: Signature) -> Signature:
    result: Rows = {}
    for key, column in signature.items():
        result |= dict.fromkeys(_keys(key, column), SPANS) if _varies(column) else {key: column}
    return result


def to_carriers(rows: Rows) -> Rows:
    """A varying column's strings may also be `Spans` that lie end to end in their buffer."""
    result = {key: column for key, column in rows.items() if not _varies(column)}
    for key in rows.keys() - result.keys():
        leaves, offsets = rows[key].leaves, row_offsets(rows[key])
        if isinstance(leaves[-1], Spans) or leaves[-1].dtype == object:
            data, _, lengths = trimmed(as_spans(leaves[-1]))
            leaves[-1:] = lengths, np.frombuffer(data, np.uint8)
            offsets.append(offsets_of(lengths)[offsets[-1]])
        for number, (leaf, items) in enumerate(zip(leaves, offsets, strict=True)):
            edges = items * (leaf.itemsize * (leaf.shape[1] if leaf.ndim > 1 else 1))
            result[f"{key}#{number}"] = Spans(leaf.tobytes(), edges[:-1], np.diff(edges))
    return result


def from_carriers(block: Block, signature: Signature) -> Block:
    """The columns of the signature that `carrier_signature` was given."""

    def restored(key: str, column: Varying) -> Varying:
        data = [tf.strings.reduce_join(block[name]) for name in _keys(key, column)]
        *sizes, shapes = (tf.io.decode_raw(x, tf.int64) for x in data[: len(column.leaves) - 1])
        if column.values.dtype == tf.string:
            lengths = tf.io.decode_raw(data[-2], tf.int64)
            values = tf.strings.substr(data[-1], tf.cumsum(lengths, exclusive=True), lengths)
        else:
            values = from_bytes(data[-1], column.values.dtype)
        shapes = tf.reshape(shapes, [-1, int(column.shapes.shape[1])])
        return Varying(tf.reshape(values, [-1]), shapes, tuple(sizes))

    return {key: restored(key, x) if _varies(x) else block[key] for key, x in signature.items()}


def from_bytes(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`decode_raw`, also for the dtypes that it lacks."""
    carrier = {tf.uint32: tf.int32, tf.uint64: tf.int64}.get(dtype)
    values = tf.io.decode_raw(data, carrier or dtype)
    return tf.bitcast(values, dtype) if carrier else values


def _varies(column: object) -> bool:
    return isinstance(column, Varying)


def _keys(key: str, column: Varying) -> list[str]:
    count = len(column.leaves) + (column.values.dtype == tf.string)
    return [f"{key}#{number}" for number in range(count)]
