"""From a table's cells to a record batch, and from that to stacks."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from input_gen.engine.columns import ops
from input_gen.engine.columns.arrow_types import is_binary, is_list
from input_gen.engine.columns.faults import Faults, refusing
from input_gen.engine.columns.stacks import Stack, StackSpec, stack_specs
from input_gen.engine.columns.strings import Strings
from input_gen.engine.columns.varying import Varying
from input_gen.engine.decoder import Pieces, StoredDecoder, add_marked_faults, with_faults
from input_gen.engine.images.decoder import is_pending
from input_gen.engine.rows import (
    FAULTS,
    Rows,
    cells_in,
    have_faults,
    rows_of_cells,
    split_id,
)
from input_gen.errors import DataError, SpecError, missing
from input_gen.formats.records.example import lists
from input_gen.formats.tables.conversion import Converter
from input_gen.formats.tables.fields import Field
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.stacking import FieldStacker
from input_gen.formats.tables.table import Cells, Table
from input_gen.order.offsets import offsets_of
from input_gen.specs import dtypes
from input_gen.specs.expected import Absence
from input_gen.specs.feature_spec import (
    WHOLE_RECORD,
    FeatureSpec,
    as_encoded,
    example_shape,
    holds_ids,
    is_optional,
)
from input_gen.specs.schema import Schema

_WORD = 8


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


class TableDecoder(StoredDecoder):
    """Images and raw arrays travel as lists of bytes, and are decoded as those of records are.

    Attributes:
        wanted: What to read of the table.
    """

    def __init__(self, table: Table, schema: Schema, mode: str, inferred: Inferred) -> None:
        schema = schema.map(lambda _, spec: _as_stored(spec, table))
        specs = schema.specs
        self._table = table
        self._inferred = inferred
        self._fields = {key: _field(spec, table, inferred) for key, spec in specs.items()}
        self._converter = Converter(self._fields, self._require_for)
        self.wanted = {field.name: field.spec for field in self._fields.values()}
        images = [key for key, spec in specs.items() if is_pending(spec)]
        apart = {key: field.is_single for key, field in self._fields.items()}
        stored_specs = stack_specs(
            specs,
            {**apart, **{key: key for key in images}},
            lambda key: max(self._fields[key].depth - 1, 0),
        )
        super().__init__(schema, mode, stored_specs, images)
        self._stackers = list(map(self._stacker_of, stored_specs))
        self._raw = {
            number: lists.ListDecoder(each)
            for number, each in enumerate(stored_specs)
            if each.spec.data_format == "raw"
        }
        for file in table.described_files():
            self.require_readable(file)
        for name in filter(table.partition_key, inferred.names):
            self._require_everywhere(name)

    def as_rows(self, cells: Cells) -> Rows:
        batch, faults = self._converter.convert(cells)
        faults.update({row: [fault] for row, fault in cells.faults.items()})
        return with_faults(rows_of_cells(cells.ids, batch), faults)

    def parse(self, pieces: Pieces, faults: Faults) -> list[Stack]:
        rows = cells_in(pieces)
        if have_faults(pieces):
            add_marked_faults(pieces, faults)
        stacks = [stacker.stack(rows) for stacker in self._stackers]
        for number, decoder in self._raw.items():
            refuse = refusing(faults, self.stored_specs[number], len(rows))
            stacks[number] = decoder.decode(_as_lists(stacks[number].column), None, refuse)
        return stacks

    def place_of(self, row_id: int) -> str:
        return self._table.place(row_id)

    def weight_of(self, rows: Rows) -> int:
        """About their bytes. The order follows from this, so a change must raise its version."""
        size = _WORD * len(rows)
        if have_faults([rows]):
            size += _WORD * len(rows) + pc.sum(pc.binary_length(rows[FAULTS])).as_py()
        for stacker, stack_spec in zip(self._stackers, self.stored_specs, strict=True):
            field = self._fields[stack_spec.keys[0]]
            size += _weight_of(stacker.stack(cells_in([rows])), field)
        return size

    def require_readable(self, file: TableFile) -> None:
        table = self._table
        for field in self._fields.values():
            kind = table.type_of(file, field.name)
            if kind is not None:
                field.require_readable(kind, file.path)
                continue
            if table.adds(field.name) or not table.lacks(file, field.name):
                continue
            if not is_optional(field.spec):
                names = [*table.columns_of(file), *table.partitions]
                raise DataError(str(missing(field.name, names).at(file.path)))
            if field.name in self._inferred.names:
                raise self._absent(file, field.name)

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
    strings = column.values
    counts = column.shapes[:, 0]
    spans = np.stack([strings.starts, strings.lengths], axis=1)
    return lists.Lists(strings.data, spans, offsets_of(counts)[:-1], counts)


def _weight_of(stack: Stack, field: Field) -> int:
    """The values, and a word for each length, shape and array of a row."""
    cells = len(stack.is_null)
    column = stack.column
    values = column.values if isinstance(column, Varying) else column
    is_text = isinstance(values, Strings)
    size = ops.bytes_in(values) + cells * field.spec.keep_null
    if field.is_single:
        blanks = cells - len(values)
        size += blanks * (_WORD if is_text else values.itemsize)
        if field.spec.shape:
            size += cells
        return size
    lengths = [cells]
    if isinstance(column, Varying):
        lengths = list(map(len, column.leaves[:-1]))
    return size + _WORD * (sum(lengths) + cells * (len(lengths) + 1 + is_text))


def _as_stored(spec: FeatureSpec, table: Table) -> FeatureSpec:
    """A model's spec of an image does not say how it is stored, but bytes can only be encoded."""
    kinds = (table.type_of(file, str(spec.name)) for file in table.described_files())
    is_like_an_image = len(spec.shape) == 3 and spec.shape[-1] in (1, 3, 4)
    has_pixels = spec.dtype == dtypes.uint8 or spec.dtype.is_floating or holds_ids(spec)
    if is_like_an_image and has_pixels and not spec.data_format:
        if any(x is not None and is_binary(x) for x in kinds):
            return spec.replace(data_format="png")
        return spec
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
        spec = as_encoded(spec)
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
