"""Decodes serialized `Example`s, from whichever container holds them."""

import dataclasses
from collections.abc import Callable

import numpy as np

from input_gen.engine.columns import ops
from input_gen.engine.columns.faults import Faults
from input_gen.engine.columns.stacking import stacked
from input_gen.engine.columns.stacks import Stack, column_specs, stack_specs_of_columns
from input_gen.engine.columns.strings import as_strings, joined, strings_of
from input_gen.engine.conversion import Converter, PlaceOf, Values
from input_gen.engine.decoder import Pieces, StoredDecoder, add_marked_faults
from input_gen.engine.images.decoder import is_pending
from input_gen.engine.rows import (
    RECORD,
    Rows,
    have_faults,
    rows_of_records,
)
from input_gen.errors import DataError, Mismatch
from input_gen.formats.records.example.parser import RecordParser
from input_gen.formats.records.example.parsing import AS_USUAL, Parsing
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import (
    FeatureSpec,
)
from input_gen.specs.schema import Schema
from input_gen.tf.graph_function import GraphFunction

_RECORD_SPEC = FeatureSpec((), dtypes.string)


class ExampleDecoder(StoredDecoder):
    """Takes rows that have a `RECORD`."""

    def __init__(
        self, schema: Schema, mode: str, place_of: Callable[[int], str], parsing: Parsing = AS_USUAL
    ) -> None:
        self.parsing = parsing
        self._place_of = place_of
        usual = {key: spec for key, spec in schema.specs.items() if key not in parsing.foreign}
        self._parser = RecordParser(usual)
        self._foreign_specs = []
        if parsing.foreign:
            self._foreign = GraphFunction(
                lambda columns: (None, parsing.decode_foreign(columns[RECORD])),
                {RECORD: _RECORD_SPEC},
                {RECORD: ops.empty_column(_RECORD_SPEC)},
            )
            for each in stack_specs_of_columns(column_specs(parsing.foreign), self._foreign.empty):
                places = each.places + len(usual)
                self._foreign_specs.append(dataclasses.replace(each, places=places))
        stored_specs = [*self._parser.stack_specs, *self._foreign_specs]
        images = [key for key, spec in usual.items() if is_pending(spec)]
        super().__init__(schema, mode, stored_specs, images, convert_images=parsing.convert_images)
        self.is_slow |= bool(parsing.foreign)

    def parse(self, pieces: Pieces, faults: Faults) -> list[Stack]:
        if have_faults(pieces):
            add_marked_faults(pieces, faults)
        stacks = self._parser.parse([strings_of(piece[RECORD]) for piece in pieces], faults)
        if self._foreign_specs:
            stacks += self._parse_foreign(pieces, faults)
        return stacks

    def place_of(self, row_id: int) -> str:
        return self._place_of(row_id)

    def _parse_foreign(self, pieces: Pieces, faults: Faults) -> list[Stack]:
        records = joined([strings_of(piece[RECORD]) for piece in pieces])
        try:
            return stacked(self._foreign({RECORD: records}), self._foreign_specs)
        except DataError:
            pass
        found = {}
        for row in range(len(records)):
            try:
                self._foreign({RECORD: records[row : row + 1]})
            except DataError as error:
                found[row] = Mismatch("unreadable", "", f"TFDS cannot decode it. {error}")
        faults.add_by_row(found, -1)
        good = np.setdiff1d(np.arange(len(records)), list(found))
        if not len(good):
            columns = {key: ops.blank_row(empty) for key, empty in self._foreign.empty.items()}
            rows = np.zeros(len(records), np.int64)
        else:  # A good row holds the place of each bad one.
            columns = self._foreign({RECORD: records[good]})
            rows = np.minimum(np.searchsorted(good, np.arange(len(records))), len(good) - 1)
        return stacked({key: ops.take(x, rows) for key, x in columns.items()}, self._foreign_specs)


class RecordConverter(Converter):
    """For examples that are serialized records already. Their one value is under `RECORD`."""

    def __init__(self, schema: Schema, mode: str, place_of: PlaceOf) -> None:
        self.decoder = ExampleDecoder(schema, mode, place_of)

    def converted(self, ids: np.ndarray, values: Values) -> Rows:
        return rows_of_records(ids, as_strings(values[RECORD]))

    def _blank(self, ids: np.ndarray) -> Rows:
        return rows_of_records(ids, as_strings([b""]))
