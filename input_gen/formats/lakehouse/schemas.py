"""From the columns that a data file stores to those that its table has now."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from input_gen.engine.columns.arrow_types import is_text
from input_gen.formats.lakehouse.log import DEFAULT, STORED_ID, STORED_NAMES

PARQUET_ID = b"PARQUET:field_id"


def with_fields(schema: pa.Schema, change: Callable[[pa.Field], pa.Field]) -> pa.Schema:
    """With a change to each column, and to each field of a struct at any depth."""

    def within(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([change(x).with_type(within(x.type)) for x in kind])
        if pa.types.is_map(kind):
            return pa.map_(kind.key_type, within(kind.item_type))
        if _is_list(kind):
            return pa.list_(within(kind.value_type))
        return kind

    return pa.schema(within(pa.struct(schema)))


def stored_field(field: pa.Field, stored: Iterable[pa.Field]) -> pa.Field | None:
    """By its id if the file has ids, as a dropped column's name may be taken by a new one."""
    by_id = {(x.metadata or {}).get(PARQUET_ID): x for x in stored}
    if STORED_ID in field.metadata and set(by_id) != {None}:
        return by_id.get(field.metadata[STORED_ID])
    names = json.loads(field.metadata[STORED_NAMES])
    found = next((x for x in stored if x.name in names), None)
    if found is None and STORED_ID not in field.metadata:  # Only Delta ignores letter case.
        folded = [name.casefold() for name in names]
        return next((x for x in stored if x.name.casefold() in folded), None)
    return found


def with_default(field: pa.Field, value: Any) -> pa.Field:
    row = pa.record_batch([pa.array([value], field.type)], ["default"])
    return field.with_metadata({**field.metadata, DEFAULT: row.serialize().to_pybytes()})


def absent(field: pa.Field, count: int) -> pa.Array:
    """The values of a field in a file that lacks it."""
    if DEFAULT not in field.metadata:
        return pa.nulls(count, field.type)
    schema = pa.schema([("default", field.type)])
    return pa.repeat(pa.ipc.read_record_batch(field.metadata[DEFAULT], schema)[0][0], count)


def is_unchanged(stored: pa.DataType, kind: pa.DataType) -> bool:
    """Whether values of a stored type serve as they are. A struct's fields may have new names."""
    if _is_list(stored) and _is_list(kind):
        return is_unchanged(stored.value_type, kind.value_type)
    return (stored == kind and not kind.num_fields) or (is_text(stored) and is_text(kind))


def conformed(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """With the names and the types of today."""
    if is_unchanged(array.type, kind):
        return array
    if pa.types.is_struct(kind):
        found = [stored_field(field, list(array.type)) for field in kind]
        children = [
            conformed(array.field(own.name), x.type) if own else absent(x, len(array))
            for x, own in zip(kind, found, strict=True)
        ]
        return pa.StructArray.from_arrays(children, [x.name for x in kind], mask=array.is_null())
    if pa.types.is_map(kind) or _is_list(kind):
        # A mask cannot go with a slice.
        if array.offset:
            array = pa.concat_arrays([array])
        if pa.types.is_map(kind):
            items = conformed(array.items, kind.item_type)
            return pa.MapArray.from_arrays(array.offsets, array.keys, items, mask=array.is_null())
        if isinstance(array, pa.FixedSizeListArray):
            array = array.cast(pa.list_(array.type.value_type))
        values = conformed(array.values, kind.value_type)
        return type(array).from_arrays(array.offsets, values, mask=array.is_null())
    if pa.types.is_timestamp(array.type) and pa.types.is_timestamp(kind):
        return array.cast(kind, safe=array.type.unit != "ns")  # The table has microseconds.
    return array.cast(kind)


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))
