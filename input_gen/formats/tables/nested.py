"""Takes Arrow's lists, structs and maps apart, into the lengths of lists and flat values."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns.arrow_types import (
    as_mask,
    is_list,
    nulls_in,
    plain_array,
    without_extensions,
)
from input_gen.errors import DataError
from input_gen.order.offsets import offsets_of
from input_gen.specs.structure import MOST_LEVELS

Steps = tuple[str, ...]
"""The route to a column: the names of fields, or the key to look up in a map."""

_VECTOR_FIELDS = ["type", "size", "indices", "values"]
_SPARSE_VECTOR = 0
_LONGEST_VECTOR = 2**24


class Level(NamedTuple):
    """Lists. One that is null has length 0."""

    lengths: np.ndarray
    is_null: np.ndarray


class Flattened(NamedTuple):
    """An array being converted: the lists at each depth, outermost first, and their values."""

    levels: list[Level]
    values: pa.Array

    def within(self, lists: pa.Array) -> "Flattened":
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
        return Flattened([Level(lengths, nulls_in(lists)), *self.levels], self.values)

    def as_array(self) -> pa.Array:
        """The inverse of `select` with no steps."""
        array = self.values
        for lengths, is_null in reversed(self.levels):
            array = pa.LargeListArray.from_arrays(
                offsets_of(lengths), array, mask=pa.array(is_null)
            )
        return array

    def rows_of(self, items: np.ndarray, depth: int) -> np.ndarray:
        """The rows that hold these items of a level, or of the values after the last level."""
        for level in reversed(self.levels[:depth]):
            items = np.searchsorted(offsets_of(level.lengths), items, "right") - 1
        return items


def is_plain(kind: pa.DataType) -> bool:
    """Whether `select` cannot fail on such a column, and Arrow can join several of them."""
    if pa.types.is_dictionary(kind):
        return is_plain(kind.value_type) and not kind.value_type.num_fields
    while isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        kind = kind.value_type
    return not (kind.num_fields or isinstance(kind, pa.BaseExtensionType | pa.DictionaryType))


def is_vector(kind: pa.DataType) -> bool:
    """Whether it is a vector of Spark's ML library, which may be stored dense or sparse."""
    return pa.types.is_struct(kind) and [field.name for field in kind] == _VECTOR_FIELDS


def columns_in(kind: pa.DataType, steps: Steps) -> Iterator[tuple[Steps, pa.DataType]]:
    """The route to each column within a field's type, and that column's type."""
    if len(steps) > MOST_LEVELS:
        raise DataError(f"Column {steps[0]!r} nests over {MOST_LEVELS} deep, which is the limit.")
    if isinstance(kind, pa.FixedShapeTensorType) and not kind.permutation:
        values = kind.value_type
        for size in reversed(kind.shape):
            values = pa.list_(values, size)
        yield steps, values
    elif is_vector(kind := _plain_type(kind)):
        yield steps, kind
    elif is_list(kind):
        items = _entries_type(kind) if pa.types.is_map(kind) else kind.value_type
        for route, inner in columns_in(items, steps):
            yield route, pa.list_(inner, getattr(kind, "list_size", -1))
    elif pa.types.is_struct(kind):
        for field in kind:
            yield from columns_in(field.type, (*steps, field.name))
    else:
        yield steps, kind


def find(fields: pa.DataType, name: str, match: Callable[[str, list[str]], str | None]) -> Steps:
    """The route to a column by its path, such as `a/b` or `a.b`. It is empty if there is none."""
    kind = _plain_type(fields)
    while is_list(kind) and not pa.types.is_map(kind):
        kind = _plain_type(kind.value_type)
    is_map = pa.types.is_map(kind)
    if not (is_map or pa.types.is_struct(kind)):
        return ()
    children = {field.name: field.type for field in (_entries_type(kind) if is_map else kind)}
    ends = [len(name), *(at for at, char in enumerate(name) if char in "/.")]
    for end in ends:
        child = match(name[:end], list(children))
        if child is None:
            continue
        if end == len(name):
            return (child,)
        rest = find(children[child], name[end + 1 :], match)
        if rest:
            return child, *rest
    if is_map:
        return (name,)
    return ()


def select(array: pa.Array, steps: Sequence[str]) -> Flattened:
    """What lies at the end of these steps, through any lists on the route."""
    if isinstance(array, (pa.NumericArray, pa.StringArray)):
        return Flattened([], array)
    array = plain_array(array)
    if pa.types.is_map(array.type):
        if steps and steps[0] not in ("key", "value"):
            key = pa.scalar(steps[0]).cast(array.type.key_type)
            return select(pc.map_lookup(array, key, "last"), steps[1:])
        entries = _entries_type(array.type)
        array = array.cast(pa.list_(pa.field("entries", entries, nullable=False)))
    if is_list(array.type):
        # `flatten` heeds a slice, and leaves out whatever lies under a null.
        return select(array.flatten(), steps).within(array)
    if steps:
        return select(pc.struct_field(array, [steps[0]]), steps[1:])
    if is_vector(array.type):
        return _dense_vectors(array)
    return Flattened([], array)


def type_at(kind: pa.DataType, steps: Sequence[str]) -> pa.DataType:
    """The type of what `select` gives."""
    nested = select(pa.nulls(0, without_extensions(kind)), steps)
    kind = nested.values.type
    for _ in nested.levels:
        kind = pa.list_(kind)
    return kind


def _entries_type(kind: pa.MapType) -> pa.StructType:
    return pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])


def _plain_type(kind: pa.DataType) -> pa.DataType:
    kind = without_extensions(kind)
    is_encoded = isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType)
    if is_encoded:
        return _plain_type(kind.value_type)
    return kind


def _dense_vectors(vectors: pa.StructArray) -> Flattened:
    kinds, sizes, indices, values = (select(vectors, [name]) for name in _VECTOR_FIELDS)
    is_sparse = as_mask(pc.equal(kinds.values, _SPARSE_VECTOR))
    stored = values.levels[0].lengths
    lengths = np.where(is_sparse, sizes.values.fill_null(0).to_numpy(), stored).astype(np.int64)
    places = np.arange(stored.sum()) - np.repeat(offsets_of(stored)[:-1], stored)
    is_sound = np.array_equal(indices.levels[0].lengths, stored * is_sparse)
    if is_sound:
        places[np.repeat(is_sparse, stored)] = indices.values.fill_null(-1).to_numpy()
    is_sound = is_sound and ((places >= 0) & (places < np.repeat(lengths, stored))).all()
    if not is_sound or ((lengths < 0) | (lengths > _LONGEST_VECTOR)).any():
        raise pa.ArrowInvalid(
            f"a vector's indices do not fit its size, or that is over {_LONGEST_VECTOR:,}"
        )
    dense = np.zeros(lengths.sum())
    dense[places + np.repeat(offsets_of(lengths)[:-1], stored)] = values.values.to_numpy(False)
    return Flattened([Level(lengths, nulls_in(vectors))], pa.array(dense))
