"""Columns as Arrow arrays and back, mostly without a copy.

| a row's shape | its type |
| --- | --- |
| one value | That value's. A dtype that Arrow lacks is stored as one of the same width. |
| fixed | A flat list of a fixed size. |
| one axis varies | A flat list. |
| several vary | A struct of such a list, and its shape. |

Each level of a `Varying`'s groups is one more list around that.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.columns.strings import Strings, as_arrow, strings_of
from input_gen.engine.columns.values import numbers_in
from input_gen.engine.columns.varying import Varying
from input_gen.order.offsets import offsets_of
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.feature_spec import FeatureSpec, Shape, example_shape


def batch_of(columns: Mapping[str, Any], shapes: Mapping[str, Shape]) -> pa.RecordBatch:
    arrays = [array_of(columns[key], shape) for key, shape in shapes.items()]
    return pa.RecordBatch.from_arrays(arrays, list(shapes))


def array_of(column: Any, shape: Shape) -> pa.Array:
    """`shape` is that of a row."""
    if not isinstance(column, Varying):
        values = _flat_array(column.reshape(-1))
        if not shape:
            return values
        return pa.FixedSizeListArray.from_arrays(values, math.prod(column.shape[1:]))
    array = _lists(_flat_array(column.values), column.shapes.prod(axis=1))
    if shape[len(column.groups) :].count(None) != 1:
        shapes = array_of(column.shapes, column.shapes.shape[1:])
        array = pa.StructArray.from_arrays([array, shapes], ["values", "shape"])
    for lengths in reversed(column.groups):
        array = _lists(array, lengths)
    return array


def column_of(array: pa.Array, spec: FeatureSpec, shape: Shape | None = None) -> Any:
    """The inverse of `array_of`, with flat values. Anything may lie under a null."""
    if not array.type.num_fields:
        return _flat_values(array, spec)
    if isinstance(array.type, pa.FixedSizeListType):
        return _flat_values(array.flatten(), spec)
    lengths = []
    while isinstance(array.type, pa.LargeListType):
        offsets = array.offsets.to_numpy()
        lengths.append(offsets[1:] - offsets[:-1])
        array = array.values[offsets[0] : offsets[-1]]
    if isinstance(array.type, pa.StructType):
        lists, shapes = array.flatten()
        sizes = numbers_in(shapes.flatten(), np.dtype(np.int64)).reshape(-1, shapes.type.list_size)
        return Varying(_flat_values(lists.flatten(), spec), sizes, tuple(lengths))
    counts = lengths.pop()
    item = (example_shape(spec) if shape is None else shape)[len(lengths) :]
    if item == (None,):
        return Varying(_flat_values(array, spec), counts[:, None], tuple(lengths))
    sizes = np.empty((len(counts), len(item)), np.int64)
    sizes[:] = [size or 0 for size in item]
    sizes[:, item.index(None)] = counts // math.prod(filter(None, item))
    return Varying(_flat_values(array, spec), sizes, tuple(lengths))


def _flat_array(values: Any) -> pa.Array:
    if isinstance(values, Strings):
        return as_arrow(values)
    if values.dtype.kind in "iuf" and values.dtype.isbuiltin == 1:
        kind = pa.from_numpy_dtype(values.dtype)
    elif values.itemsize <= 2:
        kind = pa.from_numpy_dtype(np.dtype(f"u{values.itemsize}"))
    else:
        kind = pa.binary(values.itemsize)
    data = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    return pa.Array.from_buffers(kind, len(values), [None, data])


def _flat_values(array: pa.Array, spec: FeatureSpec) -> Any:
    if array.type in (pa.binary(), pa.large_binary()):
        return strings_of(array)
    return numbers_in(array, numpy_dtype(spec.dtype))


def _lists(items: pa.Array, lengths: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets_of(lengths))]
    return pa.Array.from_buffers(pa.large_list(items.type), len(lengths), buffers, children=[items])
