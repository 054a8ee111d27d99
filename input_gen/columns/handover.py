"""Hands rows from Python over to the graph, in a few arrays that TensorFlow need not copy."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.base.buffers import as_shareable
from input_gen.base.errors import DataError
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.rows import Bundle, Rows, concatenate, joined

Signature = Mapping[str, "tf.TensorSpec"]
"""The columns of some rows, as tensors. In Python, a column of strings is `Spans`."""

_MANY_BYTES, _MOST_SERIALIZED_BYTES = 2**28, 2**31 - 2**10


def vector(dtype: Any) -> tf.TensorSpec:
    """The spec of a column with one value for each row."""
    return tf.TensorSpec([None], dtype)


class Handover:
    """Columns of single values cross as one array for each bundle, and else for each dtype.

    So the graph's first steps are as small for a thousand columns as for three.

    Args:
        size: About how many bytes cross at a time.

    Attributes:
        spec: What `pack` gives, and `unpack` takes.
    """

    def __init__(self, signature: Signature, size: int = 0) -> None:
        self._groups: dict[tuple[tf.DType, str], list[str]] = collections.defaultdict(list)
        self._others = {key: spec for key, spec in signature.items() if spec.shape.rank != 1}
        for key in (key for key in signature if key not in self._others):
            self._groups[signature[key].dtype, signature[key].name].append(key)
        self._is_large, spec = size > _MANY_BYTES, list(self._others.values())
        self._place = np.dtype(np.int64 if self._is_large else np.int32)
        data = tf.TensorSpec([], tf.string) if self._is_large else tf.TensorSpec([None], tf.uint8)
        for dtype, _ in self._groups:
            values = tf.TensorSpec([None], self._place if dtype == tf.string else dtype)
            spec += [data, values, values] if dtype == tf.string else [values]
        self.spec = tuple(spec)

    def pack(self, rows: Rows) -> tuple[np.ndarray, ...]:
        arrays = [as_shareable(rows[key]) for key in self._others]
        for (dtype, name), keys in self._groups.items():
            if isinstance(bundle := rows.get(name), Bundle):
                values = bundle.end_to_end()
            else:
                values = concatenate([{name: rows[key]} for key in keys])[name]
            if dtype != tf.string:
                arrays.append(as_shareable(values))
                continue
            spans = values if isinstance(bundle, Bundle) else joined([values])
            places = (as_shareable(x, self._place) for x in (spans.starts, spans.lengths))
            arrays += [self._as_buffer(spans.data), *places]
        return tuple(arrays)

    def unpack(self, tensors: Sequence[tf.Tensor]) -> Block:
        rest = iter(tensors)
        block = {key: next(rest) for key in self._others}
        for (dtype, _), keys in self._groups.items():
            values = next(rest)
            if dtype == tf.string:
                starts, lengths = next(rest), next(rest)
                if not self._is_large:
                    # A string would be copied under the GIL. This one ends with the array's bytes.
                    size, values = tf.size(values), tf.io.serialize_tensor(values)
                    starts += tf.strings.length(values) - size
                values = tf.strings.substr(values, starts, lengths)
            block |= dict(zip(keys, tf.unstack(tf.reshape(values, [len(keys), -1])), strict=True))
        return block

    def _as_buffer(self, data: np.ndarray) -> np.ndarray:
        if self._is_large:
            return np.array(data.tobytes(), object)
        if len(data) > _MOST_SERIALIZED_BYTES:
            raise DataError(
                "Some examples that are decoded together take over 2 GiB, which is far more than "
                "the first ones led to expect. Lower batch_size, or store the large ones first."
            )
        return as_shareable(data)
