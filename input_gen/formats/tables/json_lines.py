"""JSON lines. Arrow reads them by a schema that we give, and Python those that it refuses."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import tensorflow as tf

from input_gen.base.errors import DataError, Mismatch
from input_gen.formats.tables import nested
from input_gen.formats.tables.decoding import head_of
from input_gen.formats.tables.files import TableFile
from input_gen.formats.tables.lines import HEAD_BYTES, Dialect, LineTable, Parsed
from input_gen.formats.tables.nested import Nested, Steps
from input_gen.formats.tables.scanner import Scan, scan_lines, without_empty
from input_gen.formats.tables.table import Wanted
from input_gen.specs.feature_spec import FeatureSpec, example_shape
from input_gen.specs.structure import MOST_LEVELS

_ROWS_DESCRIBED = 1000
_MOST_KEYS = 10_000


class JsonTable(LineTable):
    has_schema = False

    def columns_of(self, file: TableFile) -> Mapping[str, pa.DataType]:
        found = (each for x in self._fields for each in nested.columns_in(x.type, (x.name,)))
        return {"/".join(steps): kind for steps, kind in found}

    def type_of(self, file: TableFile, name: str) -> pa.DataType | None:
        way = self._way(name)
        return nested.type_at(self._fields, way) if way else None

    def scan(self, data: bytes, dialect: Dialect, ends: np.ndarray | None) -> Scan:
        return without_empty(data, scan_lines(data))

    def _parse(self, data: bytes, scan: Scan, file: TableFile, wanted: Wanted) -> Parsed:
        wanted = {x: s for x, s in wanted.items() if self._way(x) or not self.partition_key(x)}
        with contextlib.suppress(pa.ArrowException):
            if (columns := self._with_arrow(data, scan, wanted)) is not None:
                return columns, {}
        faults: dict[int, Mismatch] = {}
        depths = {name: self._depth(name, spec) for name, spec in wanted.items()}
        cells: dict[str, list[Any]] = {name: [] for name in wanted}
        for row, (start, stop) in enumerate(zip(scan.starts, scan.stops, strict=True)):
            try:
                # Numbers stay text, so that none is rounded before its dtype is known.
                found = _object(
                    data[start:stop], parse_int=str, parse_float=str, parse_constant=str
                )
                own = [_at_depth(_value_at(found, x), depths[x], x) for x in wanted]
            except Mismatch as fault:
                faults[row], own = fault, [None] * len(wanted)
            for column, cell in zip(cells.values(), own, strict=True):
                column.append(cell)
        arrays = ((x, pa.array(cells[x], _in_lists(pa.string(), depths[x]))) for x in wanted)
        return {name: nested.select(array, ()) for name, array in arrays}, faults

    def _with_arrow(self, data: bytes, scan: Scan, wanted: Wanted) -> dict[str, Nested] | None:
        ways, schemas = {}, []
        for name, spec in wanted.items():
            if way := self._way(name):
                kind = _pruned(self._fields, way, spec)
            elif spec is None or "/" in name or "." in name:
                return None
            else:
                values = _asked_for(pa.null(), spec)
                way, kind = (name,), pa.struct({name: _in_lists(values, self._depth(name, spec))})
            ways[name] = way
            schemas.append(pa.schema(kind))
        text = memoryview(data)[scan.starts[0] : scan.stops[-1]]
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(text)),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(
                explicit_schema=pa.unify_schemas(schemas or [pa.schema([])]),
                unexpected_field_behavior="ignore",
            ),
        )
        if len(table) != len(scan.starts):
            return None
        columns = ((x, table[way[0]].combine_chunks(), way[1:]) for x, way in ways.items())
        return {x: _without_nan(nested.select(array, steps)) for x, array, steps in columns}

    def _way(self, name: str) -> Steps:
        # Rows that the first ones do not describe could only be matched exactly, so all are.
        return nested.find(self._fields, name, lambda key, keys: key if key in keys else None)

    def _depth(self, name: str, spec: FeatureSpec | None) -> int:
        if (kind := self.type_of(self.files[0], name)) is not None:
            shape, values = nested.shape_and_values(kind)
            if shape or not pa.types.is_null(values):
                return len(shape)
        return len(example_shape(spec)) if spec and not spec.data_format else 0

    @functools.cached_property
    def _fields(self) -> pa.StructType:
        """The keys and types that the first rows of some files show."""
        objects, files = [], self.described_files()
        for file in files:
            head = head_of(file, self.options.encoding, HEAD_BYTES)[0].decode("utf-8-sig")
            if head.lstrip().startswith("["):
                raise DataError(
                    f"{file.path} holds a JSON array. Write one object on each line, as pandas "
                    "does with to_json(orient='records', lines=True)."
                )
            for line in head.split("\n", _ROWS_DESCRIBED)[:-1]:
                with contextlib.suppress(Mismatch):
                    objects.append(_object(line))
        return _type_of(objects, 0, files[0]) if objects else pa.struct([])


def _without_nan(column: Nested) -> Nested:
    """NaN spells null in text, and so where Python parses the row. The two ways must agree."""
    if not pa.types.is_floating(column.values.type):
        return column
    return column._replace(values=pc.if_else(pc.is_nan(column.values), None, column.values))


def _object(line: bytes | str, **options: Any) -> dict[str, Any]:
    try:
        found = json.loads(line, **options)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it nests too deep, or a number is too long")
        problem = f"this is not valid JSON ({cause}). Each line must hold one whole object."
        raise Mismatch("damaged", "", problem) from None
    if not isinstance(found, dict):
        raise Mismatch("damaged", "", "this is no JSON object, which each line must hold.")
    return found


def _type_of(values: Sequence[Any], depth: int, file: TableFile) -> pa.DataType:
    if depth > MOST_LEVELS:
        raise DataError(f"{file.path}: values nest over {MOST_LEVELS} deep, which is the limit.")
    kinds = set(map(type, values)) - {type(None), dict}
    if list in kinds:
        items = [x for each in values for x in (each if isinstance(each, list) else [each])]
        return pa.list_(_type_of(items, depth + 1, file))
    given = [each for each in values if each is not None]
    if sum(isinstance(each, dict) for each in given) * 2 > len(given):
        by_key: dict[str, list[Any]] = {}
        for key, value in (x for each in values if isinstance(each, dict) for x in each.items()):
            by_key.setdefault(key, []).append(value)
        if len(by_key) > _MOST_KEYS:
            raise DataError(f"{file.path}: there are over {_MOST_KEYS:,} keys, which is the limit.")
        return pa.struct({key: _type_of(own, depth + 1, file) for key, own in by_key.items()})
    if not kinds:
        return pa.null()
    if kinds == {bool}:
        return pa.bool_()
    if kinds == {int}:
        return (
            pa.int64()
            if all(-(2**63) <= x < 2**63 for x in given if type(x) is int)
            else pa.string()
        )
    return pa.float64() if kinds <= {int, float} else pa.string()


def _pruned(kind: pa.DataType, steps: Steps, spec: FeatureSpec | None) -> pa.DataType:
    """The type with only the fields on one way, so that no other can make Arrow fail."""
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
        return pa.string() if pa.types.is_null(seen) else seen
    if spec.dtype == tf.string or spec.data_format:
        return pa.string()
    return pa.float64() if spec.dtype.is_floating else pa.int64()


def _in_lists(kind: pa.DataType, depth: int) -> pa.DataType:
    return _in_lists(pa.list_(kind), depth - 1) if depth else kind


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
    return json.dumps(value) if isinstance(value, bool) else value.encode(errors="replace")
