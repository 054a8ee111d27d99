"""From a table's cells to rows in Python, and from those to columns in the graph."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from input_gen.base.errors import DataError, Mismatch, SpecError, missing
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.fitting import DecodeOptions, Decoding
from input_gen.columns.handover import vector
from input_gen.columns.layouts import row_count
from input_gen.columns.rows import ID, Rows, split_id
from input_gen.formats.example.diagnose import check_item
from input_gen.formats.example.parse import Lists, decode_features, draws_for
from input_gen.formats.tables.bundles import bundled, convert_together
from input_gen.formats.tables.fields import Field
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.nested import Nested, is_list
from input_gen.formats.tables.table import Cells, Table
from input_gen.formats.tables.values import is_binary
from input_gen.sources.decoder import Decoder, fault_column, marked_faults
from input_gen.specs import dtypes
from input_gen.specs.expected import Absence
from input_gen.specs.feature_spec import (
    WHOLE_RECORD,
    FeatureSpec,
    example_shape,
    holds_ids,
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


class TableDecoder(Decoder):
    """Images and raw arrays travel as lists of bytes, and are decoded as those of records are.

    Attributes:
        wanted: What to read of the table.
        signature: The columns of `as_rows`, once they are unbundled.
    """

    def __init__(self, table: Table, schema: Schema, mode: str, inferred: Inferred) -> None:
        super().__init__(schema.map(lambda _, spec: _as_stored(spec, table)), mode)
        self._table, specs = table, self.schema.specs
        self._inferred = inferred
        self._fields = {k: _field(k, x, table, inferred) for k, x in specs.items()}
        self.signature = {ID: vector("int64")}
        self._alike: dict[object, list[Field]] = collections.defaultdict(list)
        self._others: list[Field] = []
        for field in self._fields.values():
            self.signature |= field.signature
            (self._alike[field.kind] if field.is_flat else self._others).append(field)
        for first, *others in self._alike.values():
            for name, spec in first.signature.items():
                keys = (x.key + name.removeprefix(first.key) for x in (first, *others))
                self.signature |= dict.fromkeys(keys, tf.TensorSpec([None], spec.dtype, name))
        self.wanted = {field.name: field.spec for field in self._fields.values()}
        self.nests_lists = any(field.nests_lists for field in self._fields.values())
        self.may_fail = any(spec.data_format for spec in specs.values())
        for file in table.described_files():
            self.require_readable(file)
        for name in filter(table.partition_key, inferred.names):
            self._require_everywhere(name)

    def as_rows(self, cells: Cells) -> Rows:
        count = len(cells.ids)
        faults = collections.defaultdict(list)

        def convert(fields: Sequence[Field]) -> Rows:
            converted: Rows = {}
            for field in fields:
                if (column := cells.columns.get(field.name)) is None:
                    if count and (
                        field.name in self._inferred.names or not is_optional(field.spec)
                    ):
                        self.require_readable(self._table.parts[split_id(cells.ids[0])[0]].file)
                    column = Nested([], pa.nulls(count))
                own, found = field.convert(column, field.name in cells.decimal_commas)
                converted |= own
                for row, fault in found:
                    faults[row].append(fault)
            return converted

        rows = {ID: cells.ids} | convert(self._others)
        for fields in self._alike.values():
            found, first = convert_together(fields, cells), fields[0]
            each = {} if found else convert(fields)
            for name in first.signature:
                suffix = name.removeprefix(first.key)
                keys = [x.key + suffix for x in fields]
                rows[name] = bundled(found[suffix] if found else [each[x] for x in keys], keys)
        faults.update({row: [fault] for row, fault in cells.faults.items()})
        return rows | fault_column(faults, count)

    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        specs, options = self.schema.specs, self._for_the_mode(options)
        columns = {key: field.decode(block) for key, field in self._fields.items()}
        columns |= {key + NULL: block[key + NULL] for key in specs if key + NULL in block}
        draws = draws_for(specs, row_count(block[ID]), options.seed)
        stored = {}
        for key, spec in specs.items():
            if spec.data_format:
                lengths = columns[key].shapes[:, 0]
                lists = tf.RaggedTensor.from_row_lengths(
                    columns[key].values, lengths, validate=False
                )
                stored[key] = Lists(lists, None, tf.equal(lengths, 0) & is_optional(spec))
        return columns | decode_features(stored, specs, Decoding(draws, False, options))

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        encoded = [(key, spec) for key, spec in self.schema.specs.items() if spec.data_format]
        for row in range(len(block[ID])):
            faults = marked_faults(block, row)
            for key, spec in () if faults else encoded:
                items = tf.train.BytesList(value=self._fields[key].strings_of(block, row))
                try:
                    check_item(tf.train.Feature(bytes_list=items), None, spec, False)
                except Mismatch as fault:
                    faults.append(fault)
            yield from ((row, fault.at(self.place(block, row))) for fault in faults)

    def place(self, block: Block, row: int) -> str:
        return self._table.place(int(block[ID][row]))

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


def _field(key: str, spec: FeatureSpec, table: Table, inferred: Inferred) -> Field:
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
        key,
        spec,
        table,
        holds_lists=bool(may_spell_lists) or not table.has_schema or any(map(is_list, kinds)),
        is_inferred=spec.name in inferred.guessed,
        is_a_key=spec.name in inferred.keys and (spec.name in inferred.names or spec.default == ()),
        was_empty=spec.name in inferred.empty,
    )
