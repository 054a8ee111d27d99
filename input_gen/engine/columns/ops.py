"""What transforms do to columns, in NumPy. The graph has the same functions, for tensors.

A *column* has a row for each example. It is an array, `Strings` of any shape, or a `Varying`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.buffers import take_rows
from input_gen.engine.columns import farmhash
from input_gen.engine.columns.strings import Strings, as_arrow, as_strings, joined, strings_of
from input_gen.engine.columns.values import as_array, take_ranges
from input_gen.engine.columns.varying import Varying, row_offsets
from input_gen.errors import DataError
from input_gen.order.offsets import offsets_of, ranges
from input_gen.order.seeds import FLOAT_BITS, MIXING_ROUNDS, ODD
from input_gen.specs import dtypes
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.feature_spec import FeatureSpec, Shape, example_shape, filler

where = np.where
minimum = np.minimum
searchsorted = np.searchsorted
total = np.sum
nonzero = np.flatnonzero
arange = np.arange


def count(column: Any) -> int:
    """Its rows."""
    if isinstance(column, Varying):
        return len(column.leaves[0])
    return len(column)


def constant(value: Any) -> Any:
    """An array, or a `Varying` of arrays, with its strings as `Strings`."""
    if isinstance(value, Varying):
        return value._replace(values=constant(value.values))
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return as_strings(value.ravel()).reshape(value.shape)
    return value


def held(value: Any) -> Any:
    """The same for a large one, which an export keeps outside its graph."""
    return constant(value)


def as_objects(column: Any) -> Any:
    """The inverse of `constant`."""
    if isinstance(column, Varying):
        return column._replace(values=as_objects(column.values))
    if isinstance(column, Strings):
        return as_array(column.reshape(-1)).reshape(column.shape)
    return column


def empty_column(spec: FeatureSpec, levels: int = 0) -> Any:
    """One without rows. `levels` is the number of its `groups`, if its shape varies."""
    shape = example_shape(spec)
    if None not in shape:
        return constant(np.zeros((0, *filter(None, shape)), numpy_dtype(spec.dtype)))
    values = constant(np.zeros(0, numpy_dtype(spec.dtype)))
    groups = (np.zeros(0, np.int64),) * levels
    return Varying(values, np.zeros((0, len(shape) - levels), np.int64), groups)


def blank_row(empty: Any) -> Any:
    """A column like one that has no rows, with a row of zeros or of empty lists."""
    if isinstance(empty, Varying):
        first, *others = empty.leaves
        return Varying.from_leaves([blank_row(first), *others])
    if isinstance(empty, np.ndarray):
        return np.zeros((1, *empty.shape[1:]), empty.dtype)
    return constant(np.full((1, *empty.shape[1:]), b"", object))


def full(rows: int, value: Any, dtype: dtypes.DType) -> np.ndarray:
    return np.full(rows, value, numpy_dtype(dtype))


def cast(values: np.ndarray, dtype: dtypes.DType) -> np.ndarray:
    with np.errstate(all="ignore"):
        return values.astype(numpy_dtype(dtype), copy=False)


def reshape(values: Any, shape: Sequence[Any]) -> Any:
    return values.reshape(tuple(shape))


def repeat(values: np.ndarray, counts: Any) -> np.ndarray:
    return np.repeat(values, counts, axis=0)


def counting_up(counts: np.ndarray) -> np.ndarray:
    """For each count, the numbers from 0 up to it."""
    return ranges(np.zeros_like(counts), counts)


def take(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return take_rows(column, rows)
    if isinstance(column, Strings):
        return column[rows]
    leaves = []
    for lengths in column.groups:
        leaves.append(lengths[rows])
        rows = ranges(offsets_of(lengths)[rows], leaves[-1])
    sizes = column.shapes.prod(axis=1)
    values = take_ranges(column.values, offsets_of(sizes)[rows], sizes[rows])
    return Varying(values, column.shapes[rows], tuple(leaves))


def concatenate(columns: Sequence[Any]) -> Any:
    first = columns[0]
    if len(columns) == 1:
        return first
    if isinstance(first, Varying):
        leaves = zip(*(each.leaves for each in columns), strict=True)
        return Varying.from_leaves(list(map(concatenate, leaves)))
    if isinstance(first, Strings):
        return joined([each.reshape(-1) for each in columns]).reshape((-1, *first.shape[1:]))
    return np.concatenate(columns)


def flat_values(column: Any) -> Any:
    if isinstance(column, Varying):
        return column.values
    return column.reshape(-1)


def value_counts(column: Any) -> np.ndarray:
    """How many values each row has."""
    if isinstance(column, Varying):
        return np.diff(row_offsets(column)[-1])
    return np.full(len(column), math.prod(column.shape[1:]))


def row_sums(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of integers, so many for each row. They wrap around."""
    return np.diff(offsets_of(values)[offsets_of(counts)])


def all_in_rows(mask: np.ndarray) -> np.ndarray:
    return np.asarray(mask.all(axis=tuple(range(1, mask.ndim))))


def grouped(items: Any, lengths: np.ndarray) -> Varying:
    """The items under a new first axis, `lengths` at a time."""
    if isinstance(items, Varying):
        return items._replace(groups=(lengths, *items.groups))
    shapes = np.empty((len(lengths), len(items.shape)), np.int64)
    shapes[:, 0] = lengths
    shapes[:, 1:] = items.shape[1:]
    return Varying(items.reshape(-1), shapes)


def ungrouped(column: Any, shape: Shape) -> Any:
    """The inverse of `grouped`, for examples of this shape."""
    if not isinstance(column, Varying):
        return column.reshape((-1, *shape[1:]))
    if column.groups:
        return column._replace(groups=column.groups[1:])
    if None in shape[1:]:
        return Varying(column.values, repeat(column.shapes[:, 1:], column.shapes[:, 0]))
    return column.values.reshape((-1, *shape[1:]))


def lengths(column: Any) -> np.ndarray:
    """Each row's size along its first axis."""
    if not isinstance(column, Varying):
        return np.full(len(column), column.shape[1])
    if column.groups:
        return np.asarray(column.groups[0])
    return np.asarray(column.shapes[:, 0])


def example_shapes(column: Varying, spec: FeatureSpec) -> np.ndarray:
    """`[rows, axes]`: the smallest shape that holds each."""
    shapes = column.shapes
    for own in reversed(column.groups):
        fixed = [size or 0 for size in example_shape(spec)[-shapes.shape[1] :]]
        largest = np.tile(fixed, (len(own), 1))
        np.maximum.at(largest, np.repeat(np.arange(len(own)), own), shapes)
        shapes = np.c_[own, largest]
    return np.asarray(shapes)


def truncated(column: Varying, spec: FeatureSpec) -> Varying:
    """Lists that vary only in their first axis, cut to the spec's `max_shape`."""
    shape = example_shape(spec)
    kept = np.minimum(lengths(column), (spec.max_shape or ())[0] or 2**62)
    firsts = offsets_of(lengths(column))[:-1]
    if spec.truncate == "start":
        firsts += lengths(column) - kept
    return grouped(take_ranges(ungrouped(column, shape), firsts, kept), kept)


def padded(column: Varying, spec: FeatureSpec) -> Any:
    """Such lists, filled up to the spec's fixed shape."""
    items = ungrouped(column, spec.shape)
    blank = constant(np.full((1, *items.shape[1:]), filler(spec)))
    is_real = np.arange(spec.shape[0] or 0) < lengths(column)[:, None]
    rows = np.full(is_real.shape, len(items))
    rows[is_real] = np.arange(len(items))
    return concatenate([items, blank])[rows]


def are_same(one: Any, other: Any) -> np.ndarray:
    """For each pair of values, which may be strings."""
    if not isinstance(one, Strings):
        return np.asarray(one == other)
    same = pc.equal(as_arrow(one.reshape(-1)), as_arrow(other.reshape(-1)))
    return np.asarray(same.to_numpy(zero_copy_only=False)).reshape(one.shape)


def are_blank(values: Any) -> np.ndarray:
    """Which are zero or empty."""
    if isinstance(values, Strings):
        values = values.lengths
    return np.asarray(values == 0)


def places_among(values: Any, known: np.ndarray) -> np.ndarray:
    """Where each value first stands among the known ones, or their number if it does not."""
    if isinstance(values, Strings):
        places = pc.index_in(as_arrow(values), pa.array(known, pa.large_binary()))
        return np.asarray(places.fill_null(len(known)).to_numpy(), np.int64)
    order = np.argsort(known, kind="stable")
    places = order[np.minimum(np.searchsorted(known[order], values), len(known) - 1)]
    return np.where(known[places] == values, places, len(known))


def as_text(values: Any) -> Strings:
    """An integer is its digits, so that a CSV's ids agree with Parquet's."""
    if isinstance(values, Strings):
        return values
    if values.dtype != np.uint64:
        values = values.astype(np.int64)
    return strings_of(pa.array(values).cast(pa.string()))


def joined_text(texts: Strings, counts: np.ndarray, separator: bytes) -> Strings:
    """One string of so many."""
    lists = pa.LargeListArray.from_arrays(offsets_of(counts), as_arrow(texts))
    return strings_of(pc.binary_join(lists, pa.scalar(separator, pa.large_binary())))


def fingerprints(texts: Strings) -> np.ndarray:
    """64 bits for each string, as int64."""
    hashes = np.empty(len(texts), np.int64)
    if len(texts):
        starts, sizes = map(np.ascontiguousarray, (texts.starts, texts.lengths))
        farmhash.fingerprint(texts.data, starts, sizes, hashes)
    return hashes


def hash_buckets(texts: Strings, buckets: int) -> np.ndarray:
    return np.asarray(fingerprints(texts).view(np.uint64) % np.uint64(buckets)).view(np.int64)


def float_bits(numbers: np.ndarray) -> np.ndarray:
    """Those of each number as a float64."""
    return numbers.astype(np.float64).view(np.int64)


def xor(one: Any, other: Any) -> Any:
    return one ^ other


def mixed(*numbers: Any) -> np.ndarray:
    """64 bits that depend on all of these int64s, and on their order. They broadcast."""
    bits = np.zeros(1, np.uint64)
    for number in numbers:
        bits = bits ^ np.asarray(number, np.int64).view(np.uint64) ^ np.uint64(ODD)
        for shift, factor in MIXING_ROUNDS:
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
    return bits.view(np.int64)


def as_share(bits: np.ndarray) -> np.ndarray:
    """64 bits as a float64 from 0 up to 1: the highest 53, over 2**53."""
    return np.asarray((bits.view(np.uint64) >> np.uint64(64 - FLOAT_BITS)) / 2.0**FLOAT_BITS)


def row_seeds(key: int, identities: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    """`[rows, 2]`: a stateless seed for each. Users may add to it without overflow."""
    bits = mixed(key, epochs.reshape(-1, 1), identities[:, None], np.arange(2))
    return np.asarray(bits.view(np.uint64) >> np.uint64(2)).view(np.int64)


def if_equal(one: int, other: int, then: Any, otherwise: Any) -> Any:
    if one == other:
        return then
    return otherwise


def require(are_good: np.ndarray, value: Any, *message: Any) -> Any:
    """`value`, unless a row is not good. A column in the message shows the first such row."""
    if are_good.all():
        return value
    row = int(np.argmin(are_good))
    words = []
    for part in message:
        if not isinstance(part, str):
            part = as_objects(part[row : row + 1]).item()
        words.append(part.decode(errors="replace") if isinstance(part, bytes) else str(part))
    raise DataError("".join(words))


def bytes_in(column: Any) -> int:
    """About the memory that it takes."""
    if isinstance(column, Varying):
        return sum(map(bytes_in, column.leaves))
    if isinstance(column, Strings):
        return int(column.lengths.sum()) + column.lengths.nbytes
    return int(column.nbytes)
