"""JSON lines. Arrow reads them by a schema that we give, and Python those that it refuses."""

import codecs
import contextlib
import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from input_gen.engine.columns.arrow_types import shape_and_values
from input_gen.engine.columns.values import in_columns
from input_gen.errors import DataError, Mismatch
from input_gen.formats.files.stored_files import looked_at
from input_gen.formats.tables import nested
from input_gen.formats.tables.decoding import head_of
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.json_objects import objects_in, parse_object, paths_in, type_of
from input_gen.formats.tables.lines import FILES_DESCRIBED, HEAD_BYTES, Dialect, LineTable, Parsed
from input_gen.formats.tables.nested import Flattened, Steps
from input_gen.formats.tables.scanner import Buffer, Scan, scan_lines, without_empty
from input_gen.formats.tables.table import Cells, Wanted, unexpected
from input_gen.formats.tables.values import EXACT_IN_A_FLOAT
from input_gen.io.fingerprints import spread
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, example_shape

_ROWS_DESCRIBED = 1000
_BYTES_DESCRIBED = 2**25
_UNEXPECTED = "unexpected"


class _Plan(NamedTuple):
    """How Arrow is asked for some columns.

    Attributes:
        wanted: Those that the rows may have.
        schema: What Arrow reads, or `None` if only Python can find them.
        plain, floats, nested: The names of the fields that serve as they are, those of single
            floats, and the routes to all others.
        made_from: The objects whose ids it is known by, which must not be used again.
    """

    wanted: Wanted
    schema: pa.Schema | None
    plain: list[str]
    floats: list[str]
    nested: dict[str, Steps]
    made_from: object


class JsonTable(LineTable):
    has_schema = False
    spells_times = True

    def describe(self, *, in_full: bool) -> None:
        """Any row may bring a key, or another type for one."""
        is_small = sum(file.size for file in self.files) <= _BYTES_DESCRIBED
        super().describe(in_full=in_full or is_small)
        files = self.described_files()
        objects = list(self._first_objects)
        seen = {pair for each in objects for pair in paths_in(each)}
        for file in files:
            for offset, data, scan in self.blocks(file, HEAD_BYTES):
                if len(scan.starts) and not self._fits_the_fields(data, scan):
                    for each in objects_in(data, scan):
                        if not seen.issuperset(pairs := set(paths_in(each))):
                            seen |= pairs
                            objects.append(each)
                    self._fields = type_of(objects, 0, file) if objects else pa.struct([])
                if not self._describes_all and offset + scan.done >= _BYTES_DESCRIBED // len(files):
                    break

    def columns_of(self, file: TableFile) -> Mapping[str, pa.DataType]:
        found = (each for x in self._fields for each in nested.columns_in(x.type, (x.name,)))
        return {"/".join(steps): kind for steps, kind in found}

    def type_of(self, file: TableFile, name: str) -> pa.DataType | None:
        route = self._route(name)
        if route:
            return nested.type_at(self._fields.field(route[0]).type, route[1:])
        return None

    def scan(self, data: Buffer, dialect: Dialect, ends: np.ndarray | None) -> Scan:
        return without_empty(data, scan_lines(data, dialect.newline))

    def cells(self, data: Buffer, scan: Scan, ids: np.ndarray, wanted: Wanted) -> Cells:
        cells = super().cells(data, scan, ids, wanted)
        for row, fault in cells.faults.items():
            if fault.kind == _UNEXPECTED:
                raise unexpected(self.place(int(ids[row])), fault.key)
        return cells

    def _parse(self, data: Buffer, scan: Scan, file: TableFile, wanted: Wanted) -> Parsed:
        data = bytes(data)
        key = id(self._fields), bool(self.is_expected), *wanted, *map(id, wanted.values())
        plan = self.fact(JsonTable._plan, wanted, key=key)
        wanted = plan.wanted
        with contextlib.suppress(pa.ArrowException):
            columns = self._with_arrow(data, scan, plan)
            if columns is not None:
                return columns, {}
        faults: dict[int, Mismatch] = {}
        depths = {name: self._depth(name, spec) for name, spec in wanted.items()}
        cells: dict[str, list[Any]] = {name: [] for name in wanted}
        for row, (start, stop) in enumerate(zip(scan.starts, scan.stops, strict=True)):
            try:
                # Numbers stay text, so that none is rounded before its dtype is known.
                found = parse_object(
                    data[start:stop], parse_int=str, parse_float=str, parse_constant=str
                )
                for path, _ in paths_in(found) if self.is_expected else ():
                    if self.is_expected and not self.is_expected(path):
                        raise Mismatch(_UNEXPECTED, path, "")
                own = [_at_depth(_value_at(found, x), depths[x], x) for x in wanted]
            except Mismatch as fault:
                faults[row] = fault
                own = [None] * len(wanted)
            for column, cell in zip(cells.values(), own, strict=True):
                column.append(cell)
        arrays = ((x, pa.array(cells[x], _in_lists(pa.string(), depths[x]))) for x in wanted)
        return {name: nested.select(array, ()).as_array() for name, array in arrays}, faults

    def _plan(self, asked: Wanted) -> _Plan:
        wanted = {x: s for x, s in asked.items() if self._route(x) or not self.adds(x)}
        plan = _Plan(wanted, None, [], [], {}, (asked, self._fields))
        schemas = []
        for name, spec in wanted.items():
            route = self._route(name)
            if route:
                kind = _pruned(self._fields, route, spec)
            elif spec is None or "/" in name or "." in name:
                return plan
            else:
                values = _asked_for(pa.null(), spec)
                route = (name,)
                kind = pa.struct({name: _in_lists(values, self._depth(name, spec))})
            schemas.append(pa.schema(kind))
            own = kind.field(0).type
            has_floats = pa.types.is_floating(shape_and_values(own)[1])
            if len(route) > 1 or not nested.is_plain(own) or (has_floats and nested.is_list(own)):
                plan.nested[name] = route
            elif has_floats:
                plan.floats.append(name)
            else:
                plan.plain.append(name)
        try:
            fields = list(pa.unify_schemas(schemas or [pa.schema([])]))
        except pa.ArrowException:
            return plan
        if self.is_expected:  # Arrow then refuses a new key, and Python names it.
            read = {field.name for field in fields}
            fields += [field for field in self._fields if field.name not in read]
        return plan._replace(schema=pa.schema(fields))

    def _with_arrow(self, data: bytes, scan: Scan, plan: _Plan) -> dict[str, Any] | None:
        if plan.schema is None:
            return None
        table = _read(data, scan, plan.schema, is_strict=bool(self.is_expected))
        rows = len(scan.starts)
        if len(table) != rows or not table.num_columns:
            return None
        (batch,) = table.combine_chunks().to_batches()
        found = ((name, batch[route[0]], route[1:]) for name, route in plan.nested.items())
        inner = {name: _without_nan(nested.select(*place)) for name, *place in found}
        if any(map(_may_be_rounded, inner.values())):
            return None
        columns = {name: column.as_array() for name, column in inner.items()}
        if plan.floats:
            floats = _without_nan(
                Flattened([], pa.concat_arrays(batch.select(plan.floats).columns))
            )
            if _may_be_rounded(floats):
                return None
            pieces = in_columns(floats.values, rows)
            columns.update(zip(plan.floats, pieces, strict=False))
        return columns | dict(zip(plan.plain, batch.select(plan.plain).columns, strict=True))

    def _fits_the_fields(self, data: bytes, scan: Scan) -> bool:
        with contextlib.suppress(pa.ArrowException):
            return bool(len(_read(data, scan, pa.schema(self._fields), is_strict=True)))
        return False

    def _route(self, name: str) -> Steps:
        if self._fields.get_field_index(name) >= 0:  # A search would go through all the keys.
            return (name,)
        # Rows that the first ones do not describe could only be matched exactly, so all are.
        return nested.find(self._fields, name, lambda key, keys: key if key in keys else None)

    def _depth(self, name: str, spec: FeatureSpec | None) -> int:
        kind = self.type_of(self.files[0], name)
        if kind is not None:
            shape, values = shape_and_values(kind)
            if shape or not pa.types.is_null(values):
                return len(shape)
        if spec and not spec.data_format:
            return len(example_shape(spec))
        return 0

    @functools.cached_property
    def _fields(self) -> pa.StructType:
        """The keys and types that have been seen."""
        objects = self._first_objects
        if objects:
            return type_of(objects, 0, self.files[0])
        return pa.struct([])

    @functools.cached_property
    def _first_objects(self) -> list[dict[str, Any]]:
        objects: list[Any]
        objects = []
        files = looked_at(self.files)
        for file in (files[at] for at in spread(len(files), FILES_DESCRIBED)):
            head = head_of(file, self.options.encoding, HEAD_BYTES)[0].removeprefix(codecs.BOM_UTF8)
            if head.lstrip().startswith(b"["):
                raise DataError(
                    f"{file.path} holds a JSON array. Write one object on each line, as pandas "
                    "does with to_json(orient='records', lines=True)."
                )
            scan = self.scan(head, self.dialect_of(file), None)
            objects += objects_in(head, scan.only(slice(_ROWS_DESCRIBED)))
        return objects


def _read(data: bytes, scan: Scan, schema: pa.Schema, *, is_strict: bool) -> pa.Table:
    text = memoryview(data)[scan.starts[0] : scan.stops[-1]]
    return pyarrow.json.read_json(
        pa.BufferReader(pa.py_buffer(text)),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(
            explicit_schema=schema,
            unexpected_field_behavior="error" if is_strict else "ignore",
        ),
    )


def _may_be_rounded(column: Flattened) -> bool:
    """Arrow rounds a long id in a column that it reads as floats."""
    is_floating = pa.types.is_floating(column.values.type)
    return is_floating and (pc.max(pc.abs(column.values)).as_py() or 0) >= EXACT_IN_A_FLOAT


def _without_nan(column: Flattened) -> Flattened:
    """NaN spells null in text, and so where Python parses the row. The two ways must agree."""
    if not pa.types.is_floating(column.values.type):
        return column
    return column._replace(values=pc.if_else(pc.is_nan(column.values), None, column.values))


def _pruned(kind: pa.DataType, steps: Steps, spec: FeatureSpec | None) -> pa.DataType:
    """The type with only the fields on one route, so that no other can make Arrow fail."""
    if nested.is_list(kind):
        return pa.list_(_pruned(kind.value_type, steps, spec))
    if steps:
        return pa.struct({steps[0]: _pruned(kind.field(steps[0]).type, steps[1:], spec)})
    return _asked_for(kind, spec)


def _asked_for(seen: pa.DataType, spec: FeatureSpec | None) -> pa.DataType:
    """A type in which Arrow gives exactly what is written, or else fails."""
    if not (pa.types.is_floating(seen) or pa.types.is_null(seen)):
        return seen
    if spec is None:
        if pa.types.is_null(seen):
            return pa.string()
        return seen
    if spec.dtype == dtypes.string or spec.data_format:
        return pa.string()
    if pa.types.is_null(seen) and spec.time_unit:
        return pa.string()
    if spec.dtype.is_floating or pa.types.is_floating(seen):
        return pa.float64()
    return pa.int64()


def _in_lists(kind: pa.DataType, depth: int) -> pa.DataType:
    if depth:
        return _in_lists(pa.list_(kind), depth - 1)
    return kind


def _value_at(value: Any, path: str) -> Any:
    if isinstance(value, list):
        return [_value_at(item, path) for item in value]
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    heads = (at for at, char in enumerate(path) if char in "/." and path[:at] in value)
    return next((_value_at(value[path[:at]], path[at + 1 :]) for at in heads), None)


def _at_depth(value: Any, depth: int, name: str) -> Any:
    """The value as text within so many lists. One that is in too few is a list of one."""
    if value is None:
        return None
    if depth:
        items = value if isinstance(value, list) else [value]
        return [_at_depth(item, depth - 1, name) for item in items]
    if isinstance(value, list | dict):
        problem = f"holds {value!s:.60} in place of a single value. Give its spec the path to one."
        raise Mismatch("shape", name, problem)
    try:
        if isinstance(value, bool):
            return json.dumps(value)
        return value.encode()
    except UnicodeEncodeError:
        problem = f"holds {value!a:.60}, in which an escape is only half of a character. Mend it."
        raise Mismatch("damaged", name, problem) from None
