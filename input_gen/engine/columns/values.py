"""What is done alike to flat arrays of numbers and of strings."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.buffers import shareable
from input_gen.engine.columns import kernels
from input_gen.engine.columns.stacks import StackSpec, Values
from input_gen.engine.columns.strings import (
    as_arrow,
    as_strings,
    joined,
)
from input_gen.order.offsets import offsets_of, ranges

BYTE = np.dtype(np.uint8)


def as_bytes(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1).view(BYTE)


def take_ranges(values: Values, firsts: np.ndarray, counts: np.ndarray) -> Any:
    """The items in these ranges, end to end, and perhaps as a view. An item may be a row."""
    if not isinstance(values, np.ndarray) or values.dtype.hasobject:
        return values[ranges(firsts, counts)]
    places = offsets_of(counts)
    if not len(firsts):
        return values[:0]
    if (firsts - firsts[0] == places[:-1]).all():
        return values[firsts[0] : firsts[0] + places[-1]]
    result = shareable((places[-1], *values.shape[1:]), values.dtype)
    put_ranges(values, firsts, counts, result, places)
    return result


def put_ranges(
    values: np.ndarray, firsts: np.ndarray, counts: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    """Copies each range of items to its place."""
    if values.dtype.hasobject:
        out[ranges(places[: len(counts)], counts)] = values[ranges(firsts, counts)]
    elif len(values):
        firsts, counts, places = map(np.ascontiguousarray, (firsts, counts, places))
        size = values.nbytes // len(values)
        kernels.copy_ranges(as_bytes(values), firsts, counts, size, as_bytes(out), places)


def as_array(values: Values) -> np.ndarray:
    """An array that its user may write to. Strings become `bytes` objects."""
    if isinstance(values, np.ndarray):
        if values.flags.behaved:
            return values
        return values.copy()
    return np.asarray(as_arrow(values).to_numpy(zero_copy_only=False))


def numbers_in(array: pa.Array, dtype: np.dtype) -> np.ndarray:
    """The same for numbers. Anything may lie under a null."""
    values = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    return values[array.offset :]


def followed_by(values: Values, more: np.ndarray) -> Values:
    if isinstance(values, np.ndarray):
        return np.concatenate([values, more])
    return joined([values, as_strings(more)])


def with_scalar_defaults(values: Values, is_null: np.ndarray, stack_spec: StackSpec) -> Values:
    """One value for each cell, of which the null ones are blank so far."""
    if stack_spec.has_blank_defaults:
        return values
    defaults = stack_spec.defaults
    if isinstance(values, np.ndarray):
        columns = values.reshape(len(defaults), -1)
        np.copyto(columns, defaults, where=is_null.reshape(columns.shape))
        return values
    numbers = np.arange(len(values))
    nulls = np.flatnonzero(is_null)
    numbers[nulls] = len(values) + nulls * len(defaults) // len(values)
    return followed_by(values, defaults.ravel())[numbers]


def with_default(
    values: Values, counts: np.ndarray, is_null: np.ndarray, default: np.ndarray
) -> tuple[Values, np.ndarray]:
    """Lists that lie end to end, and their lengths. The null ones are empty so far."""
    if not (len(default) and is_null.any()):
        return values, counts
    firsts = np.where(is_null, len(values), offsets_of(counts)[:-1])
    counts = np.where(is_null, len(default), counts)
    return take_ranges(followed_by(values, default), firsts, counts), counts


def object_array(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object)


def in_columns(whole: pa.Array, rows: int) -> Iterator[pa.Array]:
    """The columns of so many rows that lie end to end in an array, and then empty ones forever."""
    return map(whole.slice, itertools.count(0, rows), itertools.repeat(rows))
