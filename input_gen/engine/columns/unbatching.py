"""Takes batches of NumPy values apart into their examples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from input_gen.engine.columns.values import object_array

_SPARSE_PARTS = ("_indices", "_values", "_dense_shape")


def parts_of(batch: Any) -> dict[str, Any]:
    """The dense tensors or arrays that make up a batch, by the suffix that names each."""
    if hasattr(batch, "dense_shape"):
        return dict(
            zip(_SPARSE_PARTS, (batch.indices, batch.values, batch.dense_shape), strict=True)
        )
    if hasattr(batch, "nested_row_splits"):
        names = (f"_row_splits_{level}" if level else "_row_splits" for level in itertools.count())
        return {"_values": batch.flat_values} | dict(
            zip(names, batch.nested_row_splits, strict=False)
        )
    return {"": batch}


def examples_in(batch: Any) -> Iterator[Any]:
    """The examples of a batch that has been fetched, each in the batch's structure."""
    if isinstance(batch, Mapping):
        rows = zip(*map(examples_in, batch.values()), strict=True)
        return (dict(zip(batch, row, strict=True)) for row in rows)
    if type(batch) in (tuple, list):
        return map(type(batch), zip(*map(examples_in, batch), strict=True))
    return iter(split_rows(parts_of(batch)))


def split_rows(parts: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each example's own values, from `parts_of` a batch.

    Lists of lists are arrays of arrays. A sparse list that has gaps is a dict by index.
    """
    if "" in parts:
        return parts[""]
    if "_indices" in parts:
        indices, values, shape = (parts[name] for name in _SPARSE_PARTS)
        ordered = np.lexsort(indices.T[::-1])
        return _sparse_rows(indices[ordered], values[ordered], int(shape[0]))
    rows, *levels = parts.values()
    for splits in reversed(levels):
        rows = object_array(rows[start:stop] for start, stop in itertools.pairwise(splits))
    return rows


def _sparse_rows(indices: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    def own(at: np.ndarray, found: np.ndarray) -> Any:
        if at.shape[1] > 1:
            return _sparse_rows(at, found, at[:, 0].max(initial=-1) + 1)
        if np.array_equal(at.ravel(), np.arange(at.size)):
            return found
        return dict(zip(at[:, 0].tolist(), found.tolist(), strict=True))

    edges = itertools.pairwise(np.searchsorted(indices[:, 0], np.arange(count + 1)))
    return object_array(own(indices[low:high, 1:], values[low:high]) for low, high in edges)


def rows_in(batch: Any) -> int:
    """Those of an array, or of a sparse or ragged batch."""
    if hasattr(batch, "dense_shape"):
        return int(batch.dense_shape[0])
    if hasattr(batch, "row_splits"):
        return len(batch.row_splits) - 1
    return len(batch)
