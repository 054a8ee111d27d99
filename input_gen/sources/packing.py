"""Packs examples that live in Python into columns, and finishes decoding those in the graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.base.errors import Mismatch
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.carriers import carrier_signature, from_carriers, to_carriers
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.handover import Signature, vector
from input_gen.columns.rows import ID, RECORD, Rows, concatenate, object_array
from input_gen.columns.values import dense_column, varying_column, with_nulls_marked
from input_gen.columns.varying import Varying, signature_of
from input_gen.formats.example.encode import encode_example, is_encoded, records_of, storable
from input_gen.formats.example.graph_parser import Parser
from input_gen.sources.decoder import Decoder, StoredRecords, fault_column, marked_faults
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.feature_spec import FeatureSpec, example_shape, is_image
from input_gen.specs.schema import NULL, SHAPE, Columns, Schema, Specs
from input_gen.specs.values import conform

Values = Mapping[str, Sequence[Any]]
"""A sequence of values for each key, with `None` for one that is absent."""


def encoded_keys(specs: Specs, example: Mapping[str, Any]) -> set[str]:
    """The images that an example gives as JPEG or PNG bytes, and not as pixels."""
    return {key for key, spec in specs.items() if is_image(spec) and is_encoded(example.get(key))}


class Packer:
    """Values become dense or varying columns at once.

    Images that are yet to be decoded or fitted travel as one serialized record for each example, so
    that the graph treats them as it does those of files.

    Args:
        specs: What the examples hold.
        encoded: The keys whose values are encoded images.

    Attributes:
        kinds: The columns, before they become carriers.
    """

    def __init__(self, specs: Specs, encoded: Collection[str] = ()) -> None:
        self.specs = specs
        images = {key: spec for key, spec in specs.items() if key in encoded or spec.fit}
        self.parser = Parser({k: s if k in encoded else as_stored(s) for k, s in images.items()})
        self.has_records = bool(images)
        self.kinds: dict[str, Any] = {
            key: signature_of(spec)
            if None in example_shape(spec)
            else tf.TensorSpec((None, *spec.shape), spec.dtype)
            for key, spec in specs.items()
            if key not in images
        }
        marked = [key for key in self.kinds if specs[key].keep_null]
        self.kinds |= {key + NULL: tf.TensorSpec([None], tf.bool) for key in marked}
        if images:
            self.kinds[RECORD] = tf.TensorSpec([None], tf.string)

    @property
    def signature(self) -> Signature:
        return {ID: vector("int64"), **carrier_signature(self.kinds)}

    def rows(self, ids: np.ndarray, values: Callable[[slice], Values]) -> Rows:
        """Packs the values of rows with these ids. One that does not fit is marked as bad."""
        try:
            columns, faults = self._pack(values(slice(None))), {}
        except Mismatch as fault:
            if len(ids) > 1:
                each = (slice(n, n + 1) for n in range(len(ids)))
                return concatenate([self.rows(ids[x], lambda _: values(x)) for x in each])  # noqa: B023
            columns, faults = self._blank(), {0: [fault]}
        return {ID: ids} | fault_column(faults, len(ids)) | to_carriers(columns)

    def _pack(self, values: Values) -> Rows:
        rows: Rows = {}
        for key, kind in self.kinds.items():
            if key == RECORD:
                rows[key] = self._records([values[each] for each in self.parser.specs])
            elif spec := self.specs.get(key):
                own = values[key]
                if spec.keep_null:
                    own, rows[key + NULL] = with_nulls_marked(own, spec)
                rows[key] = (varying_column if isinstance(kind, Varying) else dense_column)(
                    own, spec
                )
        return rows

    def _blank(self) -> Rows:
        """One row that holds the place of an example that could not be packed."""

        def zeros(spec: tf.TensorSpec, rows: int) -> np.ndarray:
            value = b"" if spec.dtype == tf.string else 0
            return np.full((rows, *spec.shape[1:]), value, numpy_dtype(spec.dtype))

        return {
            key: Varying.from_leaves([zeros(x, int(not at)) for at, x in enumerate(kind.leaves)])
            if isinstance(kind, Varying)
            else zeros(kind, 1)
            for key, kind in self.kinds.items()
        }

    def _records(self, columns: Sequence[Sequence[Any]]) -> Any:
        (spec, *others), images = self.parser.specs.values(), columns[0]
        is_one_image = is_image(spec) and len(example_shape(spec)) == 3 and not others
        if is_one_image and set(map(type, images)) == {bytes}:
            return records_of(str(spec.name), images)
        return object_array(map(self._record, zip(*columns, strict=True)))

    def _record(self, example: Sequence[Any]) -> bytes:
        values = {}
        for (key, stored), value in zip(self.parser.specs.items(), example, strict=True):
            spec = self.specs[key]
            if value is not None and is_image(spec) and not is_image(stored):
                value = (
                    [conform(x, spec) for x in value] if spec.is_sequence else conform(value, spec)
                )
            values[key] = value
        return encode_example(values, self.parser.specs, verify_images=False)


class RecordPacker(Packer):
    """For examples that are serialized records already. Their one value is under `RECORD`."""

    def __init__(self, specs: Specs) -> None:
        super().__init__({})
        self.specs, self.parser, self.has_records = specs, Parser(specs), True
        self.kinds = {RECORD: tf.TensorSpec([None], tf.string)}

    def _pack(self, values: Values) -> Rows:
        return {RECORD: object_array(values[RECORD])}


class Unpacker(Decoder):
    """Decodes what a `Packer` has packed. `place` words where the row with some id is from."""

    def __init__(
        self, schema: Schema, mode: str, packer: Packer, place: Callable[[int], str]
    ) -> None:
        super().__init__(schema, mode)
        self._packer, self._place, self.may_fail = packer, place, packer.has_records

    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        packer, columns = self._packer, from_carriers(block, self._packer.kinds)
        if not packer.has_records:
            return columns
        records = columns.pop(RECORD)
        return columns | packer.parser(records, self._for_the_mode(options))

    def place(self, block: Block, row: int) -> str:
        return self._place(int(block[ID][row]))

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for row in range(len(block[ID])):
            found: Iterable[Mismatch] = marked_faults(block, row)
            if not found and self._packer.has_records:  # Packing does not look into images.
                checker = self._packer.parser.checker
                found = (fault for _, fault in checker.faults(block[RECORD][row : row + 1]))
            yield from ((row, fault.at(self.place(block, row))) for fault in found)

    def records_in(self, block: Block) -> Iterator[StoredRecords]:
        if self._packer.has_records:
            place = functools.partial(self.place, block)
            yield StoredRecords(self._packer.parser, block[RECORD], place)


def as_stored(spec: FeatureSpec) -> FeatureSpec:
    """How a record holds values that are arrays in Python."""
    if spec.fit and len(spec.shape) == 4:  # Only encoded images can each have a size of their own.
        return spec.replace(data_format="png")
    data_format = None if spec.dtype == tf.string else "raw"
    return storable(spec.replace(data_format=data_format, shape_key=f"{spec.name}{SHAPE}"))
