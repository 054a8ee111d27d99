"""Cuts features straight out of records that are all laid out alike, with no parsing of each.

Records of fixed shapes often differ only in their values. Stacked, they are a matrix of bytes in
which each feature is a range of columns. The first record of a block shows where those are, and
all that lies between them must be the same in the rest. Any other block is left to the parser.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.lib.stride_tricks import sliding_window_view

from input_gen.base.errors import Mismatch
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.layouts import row_count
from input_gen.columns.rows import RECORD
from input_gen.formats.example.encode import list_kind
from input_gen.formats.example.parse import is_dense
from input_gen.formats.tfrecord.files import FRAME_BYTES, RecordFile
from input_gen.specs.casting import cast, numpy_dtype
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import Columns, Specs

IS_CUT = "is_cut"
"""The column that tells the rows whose values are in columns from those that are still records."""

_MOST_COLUMNS = 64  # Each costs time in every stage up to the batch.
_MOST_GROWTH = 2  # The shuffle window's size is reckoned in stored bytes.
_GOES_ON = 0x80  # In a varint, this bit says that another byte follows.


class _Span(NamedTuple):
    """Where a feature's values are in a record."""

    kind: str
    start: int
    stop: int


class _Layout:
    """Where one record has its values, and the bits that any record like it must share."""

    def __init__(self, record: np.ndarray, spans: dict[str, _Span]) -> None:
        fixed_bits = np.full(len(record), 0xFF, np.uint8)
        for kind, start, stop in spans.values():
            fixed_bits[start:stop] = _GOES_ON if kind == "int64_list" else 0
        self.spans, self._length = spans, len(record)
        self._words = np.unique(np.minimum(np.flatnonzero(fixed_bits) // 8 * 8, len(record) - 8))
        self._mask = self._words_of(fixed_bits)
        self._bits = self._words_of(record) & self._mask

    def fits(self, records: np.ndarray) -> bool:
        return records.shape[1] == self._length and bool(
            (self._words_of(records) & self._mask == self._bits).all()
        )

    def _words_of(self, data: np.ndarray) -> np.ndarray:
        """The stretches that hold fixed bits, eight bytes at a time."""
        return sliding_window_view(data, 8, axis=-1).view(np.uint64)[..., self._words, 0]


class Cutter:
    """Knows the columns that blocks carry beside `RECORD`, which is empty where they are filled."""

    def __init__(self, specs: Specs) -> None:
        self._specs = specs
        self._latest: _Layout | None = None
        self.signature = {key: tf.TensorSpec((None, *s.shape), s.dtype) for key, s in specs.items()}
        self.row_bytes = sum(_value_count(spec) * spec.dtype.size for spec in specs.values())
        self.signature[IS_CUT] = tf.TensorSpec([None], tf.bool)

    def cut(self, records: np.ndarray) -> Block | None:
        """The columns of a matrix of records, if all are alike and match the specs."""
        layout = self._latest
        if not (layout and layout.fits(records)):
            spans = _find_spans(records[0].tobytes())
            layout = self._latest = _Layout(records[0], spans) if spans else None
            if not (layout and layout.fits(records)):
                return None
        columns = {IS_CUT: np.ones(len(records), bool)}
        for key, spec in self._specs.items():
            span = layout.spans.get(str(spec.name))
            column = None if span is None else _column(records, span, spec)
            if column is None:
                return None
            columns[key] = column
        return columns

    def decode(self, block: Block, parse: Callable[[tf.Tensor], Columns]) -> Columns:
        """The batch, in which `parse` fills in the rows that were not cut."""
        columns = {key: block[key] for key in self._specs}
        whole = tf.where(~block[IS_CUT])[:, 0]

        def filled_in() -> Columns:
            parsed, count = parse(tf.gather(block[RECORD], whole)), row_count(block)
            rows = tf.tensor_scatter_nd_update(
                tf.range(count), whole[:, None], count + tf.range(row_count(whole))
            )
            return {k: tf.gather(tf.concat([x, parsed[k]], 0), rows) for k, x in columns.items()}

        return dict(tf.cond(row_count(whole) > 0, filled_in, lambda: columns))


def choose_cutter(specs: Specs, samples: Mapping[RecordFile, Sequence[bytes]]) -> Cutter | None:
    """A block that cannot be cut carries the columns for nothing, so all signs must be good.

    Args:
        samples: The first records of some files.
    """
    are_numbers = all(is_dense(spec) and spec.dtype != tf.string for spec in specs.values())
    if not are_numbers or len(specs) > _MOST_COLUMNS:
        return None
    cutter = Cutter(specs)
    for file, records in samples.items():
        length = len(records[0]) if records else 0
        has_others = not file.compression and file.size % (length + FRAME_BYTES)
        if not length or has_others or any(len(each) != length for each in records):
            return None
        matrix = np.frombuffer(b"".join(records), np.uint8).reshape(len(records), length)
        if cutter.row_bytes > _MOST_GROWTH * length or not cutter.cut(matrix):
            return None
    return cutter


def _find_spans(record: bytes) -> dict[str, _Span] | None:
    """Serializes each feature by itself to see where it lies, if the record is made of just those.

    A feature's values are the end of its entry. Lists of several strings get no span.
    """
    try:
        stored = tf.train.Example.FromString(record).features
    except (DecodeError, UnicodeDecodeError):
        return None
    stored.DiscardUnknownFields()  # They would follow the values. Without them, nothing matches.
    entries = {
        tf.train.Features(feature={name: feature}).SerializeToString(): name
        for name, feature in stored.feature.items()
    }
    spans, stop = {}, len(record) - sum(map(len, entries))
    if stop != 1 + _varint_bytes(len(record) - stop):  # A tag and a length come before them.
        return None
    for entry in sorted(entries, key=record.find):
        if not record.startswith(entry, stop):
            return None
        stop += len(entry)
        feature = stored.feature[entries[entry]]
        if size := _value_bytes(feature, entry):
            spans[entries[entry]] = _Span(feature.WhichOneof("kind"), stop - size, stop)
    return spans


def _varint_bytes(number: int) -> int:
    return max(-(-number.bit_length() // 7), 1)


def _value_bytes(feature: tf.train.Feature, entry: bytes) -> int:
    if count := len(feature.int64_list.value):
        # The varint before the values is their length.
        ends = np.flatnonzero(np.frombuffer(entry, np.uint8) < _GOES_ON)
        return int(ends[-1] - ends[-1 - count])
    strings = feature.bytes_list.value
    return len(strings[0]) if len(strings) == 1 else 4 * len(feature.float_list.value)


def _column(records: np.ndarray, span: _Span, spec: FeatureSpec) -> np.ndarray | None:
    if span.kind != list_kind(spec):
        return None
    values = records[:, span.start : span.stop]
    if span.kind == "int64_list":
        values = _from_varints(values)
    else:
        dtype = tf.float32 if span.kind == "float_list" else spec.dtype
        stored = numpy_dtype(tf.uint8 if dtype == tf.bool else dtype)
        if values.shape[1] % stored.itemsize:
            return None
        values = values.view(stored)
    if values.shape[1] != _value_count(spec):
        return None
    try:
        values = cast(values, spec.dtype, str(spec.name))
    except Mismatch:
        return None
    return values.reshape(-1, *spec.shape)


def _value_count(spec: FeatureSpec) -> int:
    return math.prod(filter(None, spec.shape))


def _from_varints(data: np.ndarray) -> np.ndarray:
    """Rows of varints that all end at the same places, as int64."""
    ends = np.flatnonzero(data[0] < _GOES_ON) + 1
    if len(ends) == data.shape[1]:
        return data.astype(np.int64)
    starts = np.concatenate([[0], ends[:-1]])
    shifts = 7 * (np.arange(ends[-1]) - np.repeat(starts, ends - starts))
    digits = (data & ~np.uint8(_GOES_ON)).astype(np.uint64) << shifts.astype(np.uint64)
    return np.bitwise_or.reduceat(digits, starts, axis=1).view(np.int64)
