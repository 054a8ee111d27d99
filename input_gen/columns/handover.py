"""Hands rows from Python over to the graph, where spans become strings."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.columns.blocks import Block
from input_gen.columns.rows import (
    Rows,
    Spans,
    compacted,
    concatenate,
    cut,
    length,
    trimmed,
    unbundled,
)
from input_gen.runtime import callbacks
from input_gen.runtime.generators import from_generator

Signature = Mapping[str, Any]
"""The `TensorSpec` of each column, or a structure of them, such as `SPANS`."""

NUMBERS = tf.TensorSpec([None], tf.int64)
SPANS = Spans(tf.TensorSpec([], tf.string), NUMBERS, NUMBERS)

_LONG_SPAN_BYTES, _BYTES_IN_A_LOAD = 2**13, 2**23


def blocks_from(
    generate: Callable[[], Iterator[Rows]], signature: Signature, size: int
) -> tf.data.Dataset:
    """The same rows in blocks, which end at each multiple of `size`.

    A call into Python is dear, so it hands over many blocks at once, and while the graph cuts
    those, Python reads on.
    """

    def with_edges() -> Iterator[tuple[Rows, np.ndarray]]:
        done = 0
        for window in generate():
            for rows in _in_loads(window, size, size - done % size):
                count = length(rows)
                edges = np.array([0, *range(size - done % size, count, size), count], np.int64)
                done, rows = done + count, feedable(rows)
                yield rows, edges

    def as_blocks(rows: Rows, edges: tf.Tensor) -> tf.data.Dataset:
        bounds = tf.data.Dataset.from_tensor_slices((edges[:-1, None], edges[1:, None]))
        return bounds.map(lambda low, high: block_of(rows, low, high))

    def block_of(rows: Rows, low: tf.Tensor, high: tf.Tensor) -> Block:
        block = as_block(rows, lambda x: stretch(x, low, high))
        # `rebatch` logs an error each time that it joins a view of a tensor to another block.
        views = (key for key, x in rows.items() if not isinstance(x, Spans))
        return block | {key: tf.raw_ops.DeepCopy(x=block[key]) for key in views}

    return from_generator(with_edges, (dict(signature), NUMBERS)).prefetch(1).flat_map(as_blocks)


def _in_loads(rows: Rows, block_size: int, first_edge: int) -> Iterator[Rows]:
    """Long strings go over a few blocks at a time, as a window's copies would need new memory."""
    count = length(rows)
    size = sum(int(x.lengths.sum()) for x in rows.values() if isinstance(x, Spans))
    if size <= max(_LONG_SPAN_BYTES * count, _BYTES_IN_A_LOAD):
        yield rows
        return
    most = max(_BYTES_IN_A_LOAD * count // size, 1)
    step = most // block_size * block_size or most
    for low, high in itertools.pairwise([0, *range(first_edge % step or step, count, step), count]):
        load = cut(rows, low, high).items()
        yield {key: compacted(x) if isinstance(x, Spans) else x for key, x in load}


def in_larger_pieces(pieces: Iterator[Rows], least: int) -> Iterator[Rows]:
    """The same rows, with small pieces joined. That holds the first of them back for a while."""
    waiting: list[Rows] = []
    count = 0
    for rows in pieces:
        if waiting and length(rows) >= least:  # Joining would copy it for nothing.
            yield concatenate(waiting)
            waiting, count = [], 0
        waiting.append(rows)
        if (count := count + length(rows)) >= least:
            yield concatenate(waiting)
            waiting, count = [], 0
    if waiting:
        yield concatenate(waiting)


def feedable(rows: Rows) -> Rows:
    """The same rows, with each buffer of spans as the one object that TensorFlow takes."""

    def in_own_bytes(spans: Spans) -> Spans:
        data, starts, lengths = trimmed(spans)
        is_whole = len(data) * 2 > len(spans.data) and isinstance(spans.data, bytes)
        return spans if is_whole else Spans(bytes(data), starts, lengths)

    rows = {key: in_own_bytes(x) if isinstance(x, Spans) else x for key, x in rows.items()}
    return {
        key: x._replace(data=np.array(x.data, object)) if isinstance(x, Spans) else x
        for key, x in unbundled(rows).items()
    }


def as_block(rows: Rows, select: Callable[[tf.Tensor], tf.Tensor] = lambda x: x) -> Block:
    """Rows that have become tensors, as a block."""

    def strings(spans: Spans) -> tf.Tensor:
        found = tf.strings.substr(spans.data, select(spans.starts), select(spans.lengths))
        return tf.reshape(found, [-1])

    return {key: strings(x) if isinstance(x, Spans) else select(x) for key, x in rows.items()}


def stretch(tensor: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """`tensor[low[0]:high[0]]`, in one op."""
    result = tf.strided_slice(tensor, low, high, tf.ones([1], tf.int64))
    result.set_shape([None, *tensor.shape[1:]])
    return result


def fetched(fetch: Callable[[np.ndarray], Rows], numbers: tf.Tensor, signature: Signature) -> Rows:
    """Fetches rows by their numbers, from inside the graph."""
    leaves = tf.nest.flatten(dict(signature))

    def flat(given: np.ndarray) -> list[np.ndarray]:
        rows = fetch(given)
        return list(tf.nest.flatten({key: rows[key] for key in signature}))

    found = tf.nest.flatten(callbacks.numpy_function(flat, [numbers], [x.dtype for x in leaves]))
    for tensor, leaf in zip(found, leaves, strict=True):
        tensor.set_shape(leaf.shape)
    return dict(tf.nest.pack_sequence_as(dict(signature), found))
