"""From a table's cells to a record batch, and from that to stacks or to columns in the graph."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from input_gen.base.errors import DataError, Mismatch, SpecError, missing
from input_gen.base.lazy import tf
from input_gen.columns.blocks import DECODED, Block
from input_gen.columns.fitting import DecodeOptions, Decoding
from input_gen.columns.handover import Signature, vector
from input_gen.columns.layouts import row_count
from input_gen.columns.rows import (
    CELLS,
    FAULTS,
    ID,
    Rows,
    as_spans,
    column_of,
    have_faults,
    offsets_of,
    split_id,
)
from input_gen.columns.varying import Varying
from input_gen.engine.faults import Faults, refusing
from input_gen.engine.stacks import Stack, StackSpec, stack_specs
from input_gen.formats.example import lists
from input_gen.formats.example.graph_parser import Lists, decode_features, draws_for
from input_gen.formats.example.image_lists import check_images
from input_gen.formats.tables.conversion import Converter
from input_gen.formats.tables.fields import Field
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.nested import is_list
from input_gen.formats.tables.stacking import FieldStacker
from input_gen.formats.tables.table import Cells, Table
from input_gen.formats.tables.values import is_binary
from input_gen.sources.decoder import Decoder, Stacker, add_marked_faults, fault_column
from input_gen.sources.table_blocks import BlockColumn
from input_gen.specs import dtypes
from input_gen.specs.expected import Absence
from input_gen.specs.feature_spec import (
    WHOLE_RECORD,
    FeatureSpec,
    example_shape,
    holds_ids,
    is_image,
    is_optional,
)
from input_gen.specs.schema import NULL, Columns, Schema


class Inferred(NamedTuple):
    """The columns whose specs the user has not given.

    Attributes:
        names: All of them. Their defaults are for nulls, and not for a file that lacks them.
        guessed: Those whose dtypes are a guess.
        empty: Those in which the sample held no value.
        are_trained_on: Those whose specs come from a model folder.
        keys: The columns that a `Join` looks up, whether or not they are inferred.
    """

    names: frozenset[str]
    guessed: frozenset[str]
    empty: frozenset[str]
    are_trained_on: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()


class TableDecoder(Decoder, Stacker):
    """Images and raw arrays travel as lists of bytes, and are decoded as those of records are.

    Attributes:
        wanted: What to read of the table.
    """

    def __init__(self, table: Table, schema: Schema, mode: str, inferred: Inferred) -> None:
        super().__init__(schema.map(lambda _, spec: _as_stored(spec, table)), mode)
        self._table, specs = table, self.schema.specs
        self._inferred = inferred
        self._fields = {key: _field(spec, table, inferred) for key, spec in specs.items()}
        self._converter = Converter(self._fields, self._require_for)
        self.wanted = {field.name: field.spec for field in self._fields.values()}
        self.nests_lists = any(field.depth > 1 for field in self._fields.values())
        self.may_fail = any(spec.data_format for spec in specs.values())
        self.stack_specs = stack_specs(specs, {k: x.is_single for k, x in self._fields.items()})
        self._stackers = list(map(self._stacker_of, self.stack_specs))
        self._raw = {
            number: lists.ListDecoder(each)
            for number, each in enumerate(self.stack_specs)
            if each.spec.data_format == "raw" and not each.spec.fit
        }
        if not any(is_image(spec) or spec.fit for spec in specs.values()):
            self.stacker = self
        for file in table.described_files():
            self.require_readable(file)
        for name in filter(table.partition_key, inferred.names):
            self._require_everywhere(name)

    def as_rows(self, cells: Cells) -> Rows:
        batch, faults = self._converter.convert(cells)
        faults.update({row: [fault] for row, fault in cells.faults.items()})
        return {ID: cells.ids, CELLS: batch} | fault_column(faults, len(cells.ids))

    def stacks(self, pieces: Sequence[Rows], faults: Faults) -> list[Stack]:
        rows = column_of(pieces, CELLS)
        if have_faults(pieces):
            add_marked_faults(pieces, faults)
        stacks = [stacker.stack(rows) for stacker in self._stackers]
        for number, decoder in self._raw.items():
            refuse = refusing(faults, self.stack_specs[number], len(rows))
            stacks[number] = decoder.decode(_as_lists(stacks[number].column), None, refuse)
        return stacks

    def levels_of(self, stack_spec: StackSpec) -> int:
        return max(self._fields[stack_spec.keys[0]].depth - 1, 0)

    def place_of(self, row_id: int) -> str:
        return self._table.place(row_id)

    @functools.cached_property
    def signature(self) -> Signature:
        """The columns of `for_the_graph`."""
        signature = {ID: vector("int64")}
        for column in self._block_columns:
            signature |= column.signature()
        return signature

    def for_the_graph(self, rows: Rows) -> Rows:
        """The rows with an array or strings for each column, as the graph's blocks have them."""
        if CELLS not in rows:
            return rows
        found = {key: column for key, column in rows.items() if key != CELLS}
        for column, array in zip(self._block_columns, rows[CELLS].columns, strict=True):
            found |= column.rows_of(array)
        return found

    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        if DECODED in block:
            return dict(block[DECODED])
        specs, options = self.schema.specs, self._for_the_mode(options)
        columns = {each.key: each.decode(block) for each in self._block_columns}
        columns |= {key + NULL: block[key + NULL] for key in specs if key + NULL in block}
        draws = draws_for(specs, row_count(block[ID]), options.seed)
        stored = {}
        for key, spec in specs.items():
            if spec.data_format:
                lengths = columns[key].shapes[:, 0]
                values = tf.RaggedTensor.from_row_lengths(
                    columns[key].values, lengths, validate=False
                )
                stored[key] = Lists(values, None, tf.equal(lengths, 0) & is_optional(spec))
        return columns | decode_features(stored, specs, Decoding(draws, False, options))

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        faults, rows = Faults(), len(block[ID])
        if FAULTS in block:
            add_marked_faults([{ID: block[ID], FAULTS: as_spans(block[FAULTS])}], faults)
        columns = {each.key: each for each in self._block_columns}
        for stack_spec in (each for each in self.stack_specs if each.spec.data_format):
            cells = (
                columns[key].strings_of(block, row)
                for key in stack_spec.keys
                for row in range(rows)
            )
            stored, refuse = _lists_of(list(cells)), refusing(faults, stack_spec, rows)
            if is_image(stack_spec.spec):
                check_images(stored, None, refuse, spec=stack_spec.spec, convert=False)
            else:
                lists.ListDecoder(stack_spec).decode(stored, None, refuse)
        return ((row, fault.at(self.place(block, row))) for row, fault in faults)

    def place(self, block: Block, row: int) -> str:
        return self.place_of(int(block[ID][row]))

    def require_readable(self, file: TableFile) -> None:
        table = self._table
        for field in self._fields.values():
            if (kind := table.type_of(file, field.name)) is not None:
                field.require_readable(kind, file.path)
                continue
            if table.adds(field.name) or not table.lacks(file, field.name):
                continue
            if not is_optional(field.spec):
                names = [*table.columns_of(file), *table.partitions]
                raise DataError(str(missing(field.name, names).at(file.path)))
            if field.name in self._inferred.names:
                raise self._absent(file, field.name)

    @functools.cached_property
    def _block_columns(self) -> list[BlockColumn]:
        return [BlockColumn(key, field) for key, field in self._fields.items()]

    def _stacker_of(self, stack_spec: StackSpec) -> FieldStacker:
        fields = [self._fields[key] for key in stack_spec.keys]
        stored = dataclasses.replace(stack_spec, specs=[field.spec for field in fields])
        return FieldStacker(stored, fields[0])

    def _require_for(self, cells: Cells, field: Field) -> None:
        if len(cells.ids) and (field.name in self._inferred.names or not is_optional(field.spec)):
            self.require_readable(self._table.parts[split_id(cells.ids[0])[0]].file)

    def _require_everywhere(self, name: str) -> None:
        key = self._table.partition_key(name)
        for file in self._table.files:
            if key not in dict(file.partition) and self._table.type_of(file, name) is None:
                raise self._absent(file, name)

    def _absent(self, file: TableFile, name: str) -> DataError:
        if name in self._inferred.are_trained_on:
            return DataError(str(Absence(file.path, [name])))
        return DataError(
            f"{file.path} lacks the column {name!r}, which other files have. Leave it out with "
            f"exclude=[{name!r}], or give a feature_spec in which it has a default."
        )


def _as_lists(column: Varying) -> lists.Lists:
    """Lists of strings, as the parser of records gives them."""
    strings, counts = column.values, column.shapes[:, 0]
    spans = np.stack([strings.starts, strings.lengths], axis=1)
    return lists.Lists(strings.data, spans, offsets_of(counts)[:-1], counts)


def _lists_of(cells: list[list[bytes]]) -> lists.Lists:
    strings = as_spans([string for cell in cells for string in cell])
    return _as_lists(Varying(strings, np.array([len(cell) for cell in cells], np.int64)[:, None]))


def _as_stored(spec: FeatureSpec, table: Table) -> FeatureSpec:
    """A model's spec of an image does not say how it is stored, but bytes can only be encoded."""
    kinds = (table.type_of(file, str(spec.name)) for file in table.described_files())
    is_like_an_image = len(spec.shape) == 3 and spec.shape[-1] in (1, 3, 4)
    has_pixels = spec.dtype == dtypes.uint8 or spec.dtype.is_floating or holds_ids(spec)
    if is_like_an_image and has_pixels and not spec.data_format:
        return (
            spec.replace(data_format="png")
            if any(x is not None and is_binary(x) for x in kinds)
            else spec
        )
    return spec


def _field(spec: FeatureSpec, table: Table, inferred: Inferred) -> Field:
    unfit = {
        "data_format='record' is for record files": spec.data_format == WHOLE_RECORD,
        "a table's lists hold their own shapes, so leave shape_key out": spec.shape_key,
        "fit needs an encoded image": spec.fit and not spec.data_format,
        "a list of images needs a count axis, and not is_sequence": (
            spec.data_format and spec.is_sequence
        ),
        "a table holds no complex numbers, except as data_format='raw'": (
            spec.dtype.is_complex and not spec.data_format
        ),
    }
    for reason in filter(unfit.get, unfit):
        raise SpecError(f"Feature {spec.name!r} cannot be read from a table: {reason}.")
    if spec.data_format:
        spec = FeatureSpec(
            (None,), "string", name=spec.name, default=() if is_optional(spec) else None
        )
    kinds = [table.type_of(file, str(spec.name)) for file in table.described_files()]
    may_spell_lists = table.options.list_separator or (table.is_text and example_shape(spec))
    return Field(
        spec,
        table,
        holds_lists=bool(may_spell_lists) or not table.has_schema or any(map(is_list, kinds)),
        is_inferred=spec.name in inferred.guessed,
        is_a_key=spec.name in inferred.keys and (spec.name in inferred.names or spec.default == ()),
        was_empty=spec.name in inferred.empty,
    )
