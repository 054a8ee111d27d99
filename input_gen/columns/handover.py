"""Hands rows from Python over to the graph, in a few arrays that TensorFlow need not copy."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.base.buffers import as_shareable
from input_gen.base.errors import DataError
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.rows import Rows, Spans, concatenate, joined

Signature = Mapping[str, "tf.TensorSpec"]
"""The columns of some rows, as tensors. In Python, a column of strings is `Spans`."""

_MANY_BYTES, _MOST_SERIALIZED_BYTES = 2**28, 2**31 - 2**10


def vector(dtype: Any) -> tf.TensorSpec:
    """The spec of a column with one value for each row."""
    return tf.TensorSpec([None], dtype)


class Handover:
    """Columns of single values cross as one array for each dtype.

    So the graph's first steps are as small for a thousand columns as for three.

    Args:
        size: About how many bytes cross at a time.

    Attributes:
        spec: What `pack` gives, and `unpack` takes.
    """

    def __init__(self, signature: Signature, size: int = 0) -> None:
        self._groups: dict[tf.DType, list[str]] = collections.defaultdict(list)
        self._others = {key: spec for key, spec in signature.items() if spec.shape.rank != 1}
        for key in (key for key in signature if key not in self._others):
            self._groups[signature[key].dtype].append(key)
        self._strings, spec = StringHandover(size), list(self._others.values())
        for dtype in self._groups:
            spec += self._strings.spec if dtype == tf.string else [vector(dtype)]
        self.spec = tuple(spec)

    def pack(self, rows: Rows) -> tuple[np.ndarray, ...]:
        arrays = [as_shareable(rows[key]) for key in self._others]
        for dtype, keys in self._groups.items():
            values = concatenate([{"": rows[key]} for key in keys])[""]
            if dtype == tf.string:
                arrays += self._strings.pack(joined([values]))
            else:
                arrays.append(as_shareable(values))
        return tuple(arrays)

    def unpack(self, tensors: Sequence[tf.Tensor]) -> Block:
        rest = iter(tensors)
        block = {key: next(rest) for key in self._others}
        for dtype, keys in self._groups.items():
            values = self._strings.unpack(rest) if dtype == tf.string else next(rest)
            block |= dict(zip(keys, tf.unstack(tf.reshape(values, [len(keys), -1])), strict=True))
        return block


class StringHandover:
    """Strings cross as their bytes, their starts and their lengths. The rest is as above."""

    def __init__(self, size: int) -> None:
        self._is_large = size > _MANY_BYTES
        self._place = np.dtype(np.int64 if self._is_large else np.int32)
        data = tf.TensorSpec([], tf.string) if self._is_large else vector(tf.uint8)
        self.spec = [data, vector(self._place), vector(self._place)]

    def pack(self, spans: Spans) -> list[np.ndarray]:
        if self._is_large:
            data = np.array(spans.data.tobytes(), object)
        elif len(spans.data) > _MOST_SERIALIZED_BYTES:
            raise DataError(
                "Some examples that are decoded together take over 2 GiB, which is far more than "
                "the first ones led to expect. Lower batch_size, or store the large ones first."
            )
        else:
            data = as_shareable(spans.data)
        return [data, *(as_shareable(x, self._place) for x in (spans.starts, spans.lengths))]

    def unpack(self, tensors: Iterator[tf.Tensor]) -> tf.Tensor:
        data, starts, lengths = itertools.islice(tensors, 3)
        if not self._is_large:
            # A string would be copied under the GIL. This one ends with the array's bytes.
            size, data = tf.size(data), tf.io.serialize_tensor(data)
            starts += tf.strings.length(data) - size
        return tf.strings.substr(data, starts, lengths)
