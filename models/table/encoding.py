"""Turns a batch's columns into one matrix of numbers, and one of hashed ids.

Single values are stacked by their dtype first, so this takes as few ops for a thousand columns as
for three. It runs on the CPU, and in `train_eval` it runs on the input's threads.
"""

import collections
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import input_gen as ig
from input_gen import modeling
from input_gen.modeling import listing

from ..id_table import ID_BITS
from .columns import CYCLES, Column, Number

IDS = " ids"
NUMBERS = " numbers"
PACKED_LISTS = " pooled"
NULL_SUFFIX = "_is_null"

_NULL_ID = -(2**63)
_FRACTION_ID = -(2**63) + 1
_FAR = 1e6
_SLOPE_BEYOND_A_FENCE = 0.2


def in_encoded_order(columns: Sequence[Column]) -> list[Column]:
    """Columns that are handled together lie together."""
    return sorted(
        columns,
        key=lambda x: (x.form != "single", x.kind, x.needs_float64, bool(x.time_unit), x.name),
    )


def code_of(text: str) -> int:
    """A hash that is the same in every process."""
    digest = hashlib.sha256(text.encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "big", signed=True)


def encode(columns: Sequence[Column], features: Mapping[str, Any]) -> dict[str, Any]:
    """`columns` are in encoded order.

    Returns:
        `NUMBERS`, `[rows, numbers]`, centred and scaled, with NaN for a null. `IDS`, `[rows, single
        columns of ids]`. And if there are lists of ids, `PACKED_LISTS`: a ragged list of all their
        items, with the number of each one's column above its `ID_BITS`. An empty one is left out.
    """
    absent = [column.name for column in columns if column.name not in features]
    if absent:
        raise ig.SpecError(f"The model was trained on {listing(absent)}, which this input lacks.")
    first = features[columns[0].name]
    rows = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first, tf.int64)[0]
    numbers = [tf.zeros([rows, 0], tf.float64)]
    ids = [tf.zeros([rows, 0], tf.int64)]
    groups = collections.defaultdict(list)
    lists: list[tf.RaggedTensor] = []
    for column in (each for each in columns if each.form == "single"):
        groups[column.kind, column.needs_float64, column.time_unit and column.name].append(column)
    for own in groups.values():
        own_numbers, own_ids = _singles(own, features)
        numbers = numbers + own_numbers
        ids = ids + own_ids
    for column in (each for each in columns if each.form != "single"):
        items = _as_lists(features[column.name], is_padded=column.form == "list")
        numbers.append(
            (_vector if column.form == "vector" else _of_a_list)(column, items, features)
        )
        if column.ids:
            hashes = _hashed(items.values, [column], column.kind)
            lists.append(items.with_values(hashes + (len(lists) << ID_BITS)))
    facts = [number for column in columns for number in column.numbers]
    centres, scales = (np.array([getattr(x, name) for x in facts]) for name in ("centre", "scale"))
    low, high = np.array([x.limits or (-_FAR, _FAR) for x in facts]).reshape(-1, 2).T
    scaled = (tf.concat(numbers, axis=1) - centres) / scales
    if any(x.fences for x in facts):
        scaled = _fenced(scaled, facts)
    clipped = tf.where(tf.math.is_nan(scaled), scaled, tf.clip_by_value(scaled, low, high))
    found = {NUMBERS: tf.cast(clipped, tf.float32), IDS: tf.concat(ids, axis=1)}
    found = {key: x for key, x in found.items() if x.shape[1]}
    return found | ({PACKED_LISTS: tf.concat(lists, axis=1)} if lists else {})


def is_encoded(features: Any) -> bool:
    return isinstance(features, Mapping) and (NUMBERS in features or IDS in features)


def _fenced(scaled: tf.Tensor, facts: Sequence[Number]) -> tf.Tensor:
    """Far values keep their order."""
    low, high = np.array([x.fences or (-_FAR, _FAR) for x in facts]).T
    near = tf.minimum(tf.maximum(scaled, low), high)
    return near + tf.math.asinh(scaled - near) * _SLOPE_BEYOND_A_FENCE


def _singles(columns: Sequence[Column], features: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    tensors = [features[column.name] for column in columns]
    kind = columns[0].kind
    marks = [features.get(column.name + NULL_SUFFIX) for column in columns]
    if kind == "text":  # A null is the empty string, and so an id like any other.
        return [], [_hashed(_stacked(tensors, tf.string), columns, kind)]
    values = _as_numbers(tensors, columns[0])
    is_null = tf.math.is_nan(values)
    marked = [mark for mark in marks if mark is not None]
    if marked:
        nothing = tf.zeros_like(marked[0])
        is_null |= _stacked([nothing if mark is None else mark for mark in marks], tf.bool)
    numbers = [tf.where(is_null, np.float64("nan"), values)]
    for period in CYCLES.get(str(columns[0].time_unit), ()):
        angle = numbers[0] % period * (2 * math.pi / period)
        numbers += [tf.sin(angle), tf.cos(angle)]
    places = [at for at, column in enumerate(columns) if column.ids]
    if not places:
        return numbers, []
    whole = _stacked([tensors[at] for at in places], tf.int64)
    values, is_null = (tf.gather(each, places, axis=1) for each in (values, is_null))
    whole = tf.where(tf.equal(tf.round(values), values), whole, _FRACTION_ID)
    return numbers, [
        _hashed(tf.where(is_null, _NULL_ID, whole), [columns[x] for x in places], kind)
    ]


def _stacked(tensors: Sequence[Any], dtype: tf.DType) -> tf.Tensor:
    """`[rows, tensors]`, with one cast for each dtype that they have."""
    groups = collections.defaultdict(list)
    for at, tensor in enumerate(tensors):
        groups[tensor.dtype, tensor.shape.rank].append(at)
    stacks = (tf.stack([tensors[at] for at in own], axis=1) for own in groups.values())
    parts = [tf.reshape(x, [-1, len(own)]) for x, own in zip(stacks, groups.values(), strict=True)]
    whole = tf.concat([x if x.dtype == dtype else tf.cast(x, dtype) for x in parts], axis=1)
    order = [at for own in groups.values() for at in own]
    if len(groups) == 1:
        return whole
    return tf.gather(whole, np.argsort(order), axis=1)


def _as_numbers(tensors: Sequence[Any], like: Column) -> tf.Tensor:
    """Most floats go by way of the float32 that an export's clients send, so both score alike."""
    is_narrow = like.kind == "float" and not like.needs_float64
    return tf.cast(_stacked(tensors, tf.float32 if is_narrow else tf.float64), tf.float64)


def _hashed(values: tf.Tensor, columns: Sequence[Column], kind: str) -> tf.Tensor:
    """Not negative, and different for one id in two columns."""
    if kind == "text":
        values = tf.strings.to_hash_bucket_fast(values, 2**62)
    salts = np.array([code_of(column.name) for column in columns], np.int64)
    return tf.bitwise.bitwise_and(modeling.mixed(salts ^ tf.cast(values, tf.int64)), 2**ID_BITS - 1)


def _as_lists(tensor: Any, *, is_padded: bool) -> tf.RaggedTensor:
    """Each row's values, flat."""
    if isinstance(tensor, tf.SparseTensor):
        owners = tensor.indices[:, 0]
        rows = tensor.dense_shape[0]
        return tf.RaggedTensor.from_value_rowids(tensor.values, owners, rows, validate=False)
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.merge_dims(1, -1)
    shape = tf.shape(tensor)
    flat = tf.reshape(tensor, [shape[0], tf.reduce_prod(shape[1:])])
    # Only preprocessing leaves a list dense. Its score must not depend on the batch's longest.
    return tf.RaggedTensor.from_tensor(
        flat, padding=tf.zeros([], flat.dtype) if is_padded else None
    )


def _vector(column: Column, items: tf.RaggedTensor, features: Mapping[str, Any]) -> tf.Tensor:
    size = len(column.numbers)
    lengths = items.row_lengths()
    values = _as_numbers([items.values], column)[:, 0]
    problem = f"feature {column.name} must have {size} numbers or none, as it had in training."
    values = modeling.require(tf.equal(lengths, size) | tf.equal(lengths, 0), values, problem)
    matrix = items.with_values(values).to_tensor(np.float64("nan"), shape=[None, size])
    is_null = features.get(column.name + NULL_SUFFIX)
    if is_null is None:
        return matrix
    return tf.where(is_null[:, None], np.float64("nan"), matrix)


def _of_a_list(column: Column, items: tf.RaggedTensor, _: Any) -> tf.Tensor:
    lengths = tf.cast(items.row_lengths(), tf.float64)
    numbers = [tf.math.log1p(lengths)]
    if column.kind == "float":
        values = _as_numbers([items.values], column)[:, 0]
        numbers.append(tf.reduce_sum(items.with_values(values), axis=1) / lengths)
    return tf.stack(numbers, axis=1)
