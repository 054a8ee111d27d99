"""The rows of a `Join`'s table, decoded and in memory, with an index of their keys."""

from __future__ import annotations

import copy
import dataclasses
import functools
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from input_gen.base.errors import DataError, SpecError, unknown
from input_gen.base.fingerprints import of_values
from input_gen.base.lazy import tf
from input_gen.base.modes import PREDICT
from input_gen.columns.rows import Rows, in_pieces
from input_gen.columns.varying import Column, Varying
from input_gen.generator import InputGenerator, open_input, with_transforms
from input_gen.runtime.graphs import compile_op, eagerly
from input_gen.sources.source import ReadOptions, Source
from input_gen.specs.feature_spec import (
    DAY,
    MICROSECONDS_IN_A_DAY,
    FeatureSpec,
    can_keep_null,
    default_value,
    example_shape,
)
from input_gen.specs.schema import Schema, beside, stored_name
from input_gen.specs.structure import Path
from input_gen.stages.runner import Runner
from input_gen.transforms.examples import key_named
from input_gen.transforms.nulls import KeepNulls

_MOST_BYTES_IN_A_GRAPH = 3 * 2**29


def matches_by_text(one: FeatureSpec, other: FeatureSpec, who: str) -> bool:
    """Whether these two keys are compared by their digits. Times are compared as times."""
    for spec in (one, other):
        if not (spec.dtype.is_integer or spec.dtype == tf.string):
            raise SpecError(
                f"{who} needs keys of integers or strings, not {spec.dtype.name}. Give that column "
                "the dtype 'int64' or 'string'."
            )
    if bool(one.time_unit) != bool(other.time_unit):
        side, plain = ("side table", other) if one.time_unit else ("examples", one)
        raise SpecError(
            f"{who} would compare times with the {plain.dtype.name} values of {plain.name!r} in "
            f"the {side}, and no row would match. Read that column as a time too, with "
            f"dtypes={{{plain.name!r}: 'datetime'}} or with a time_unit in its spec. A "
            "PyMap's result needs that in the PyMap's feature_spec."
        )
    # No integer type holds both a large uint64 and a negative number.
    return tf.string in (one.dtype, other.dtype) or (one.dtype == tf.uint64) != (
        other.dtype == tf.uint64
    )


def as_codes(keys: tf.Tensor, spec: FeatureSpec, by_text: bool) -> tf.Tensor:
    """An integer beside strings is its digits, so that a CSV's ids agree with Parquet's."""
    if by_text:
        texts = keys if keys.dtype == tf.string else tf.as_string(keys)
        return tf.strings.to_hash_bucket_fast(texts, tf.int64.max)
    codes = tf.cast(keys, tf.int64)
    return codes * MICROSECONDS_IN_A_DAY if spec.time_unit == DAY else codes


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    """One state of the table, in NumPy.

    Attributes:
        specs: Those of the features that it adds, which `columns` go with.
        nulls: For those that have any, which rows are null.
    """

    specs: Mapping[Path, FeatureSpec]
    columns: list[Column]
    nulls: dict[Path, np.ndarray]
    keys: np.ndarray
    key_spec: FeatureSpec
    _held: dict[bool, list[Any]] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def digest(self) -> str:
        return of_values(tf.nest.flatten([self.keys, self.columns, self.nulls]))

    def has(self, keys: np.ndarray, spec: FeatureSpec) -> np.ndarray:
        """For each of these keys, whether there is a row."""
        by_text = matches_by_text(spec, self.key_spec, "A Join")
        return np.isin(_codes(keys, spec, by_text), _codes(self.keys, self.key_spec, by_text))

    def tensors(self, by_text: bool, *, as_constants: bool) -> Any:
        """The sorted codes of the keys, the row of each, the columns and the nulls.

        Constants would be copied into every graph of a run. Python hands over the same memory.
        """
        if by_text not in self._held:
            with eagerly(), tf.device("/device:CPU:0"):
                arrays = tf.nest.flatten([*self._index(by_text), self.columns, self.nulls])
                self._held[by_text] = [tf.constant(x, tf.as_dtype(x.dtype)) for x in arrays]
        held = self._held[by_text]
        if as_constants:
            if sum(map(_bytes_of, held)) > _MOST_BYTES_IN_A_GRAPH:
                raise SpecError(
                    "An export holds a side table of at most 1.5 GB. Leave columns out."
                )
            found = [tf.constant(x.numpy(), x.dtype) for x in held]
        else:
            found = tf.py_function(lambda: held, [], [x.dtype for x in held])
            found = [tf.ensure_shape(x, own.shape) for x, own in zip(found, held, strict=True)]
        return tf.nest.pack_sequence_as([0, 0, self.columns, self.nulls], found)

    def _index(self, by_text: bool) -> tuple[np.ndarray, np.ndarray]:
        codes = _codes(self.keys, self.key_spec, by_text)
        order = np.argsort(codes, kind="stable")
        for at in np.flatnonzero(np.diff(codes[order]) == 0)[:1]:
            (twice,) = self.keys[order[at : at + 1]].tolist()
            twice = twice.decode(errors="replace") if isinstance(twice, bytes) else twice
            raise DataError(
                f"The side table of a Join has the key {twice!r} in rows {order[at]} and "
                f"{order[at + 1]}. Keep one row for each key."
            )
        return codes[order], order


class SideTable:
    """Keeps what has been read of a table, and reads it again whenever its files have changed.

    Args:
        is_pinned: Whether it keeps to the rows that it has read first, as it does for one run.
    """

    def __init__(self, key: str, *, has_default_row: bool, is_pinned: bool = False) -> None:
        self.key, self._has_default_row, self._is_pinned = key, has_default_row, is_pinned
        self._lock = threading.Lock()
        self._state: object = None
        self._by_specs: dict[str, Contents] = {}

    def pinned(self) -> SideTable:
        return SideTable(self.key, has_default_row=self._has_default_row, is_pinned=True)

    def contents_of(self, table: InputGenerator) -> Contents:
        with self._lock, eagerly():
            source = open_input(table, PREDICT).source
            if not isinstance(source, Source):
                raise SpecError("A Join's table must be one source of data, and no mixture.")
            state = [stored.traits.content_key for _, stored in source.stored_sources()]
            state += [join._digest() for join in table._transforming.joins.values()]
            if state != self._state and not self._is_pinned:
                self._state, self._by_specs = state, {}
            specs = repr(sorted(source.schema.specs.items()))
            if specs not in self._by_specs:
                self._by_specs[specs] = self._read(table, source.schema)
            return self._by_specs[specs]

    def _read(self, table: InputGenerator, schema: Schema) -> Contents:
        if (key := key_named(self.key, schema)) is None:
            names = map(stored_name, schema.paths.values())
            raise SpecError(f"A Join's table: {unknown('key', self.key, names)} Or set table_key.")
        if example_shape(schema.specs[key]) not in ((), (1,)):
            raise SpecError(f"A Join's table needs one {self.key!r} in each row, not a list.")
        specs, columns = _every_row_of(table)
        keys = columns.pop(schema.paths[key]).ravel()
        for row in np.flatnonzero(columns.pop(beside(schema.paths[key], "is_null"), ()))[:1]:
            raise DataError(
                f"The side table of a Join has no {self.key!r} in row {row}, and a null matches "
                "nothing. Remove that row."
            )
        # The marks that the table's own specs ask for are features. The others stay hidden.
        nulls, visible_marks = {}, set()
        for own, path in schema.paths.items():
            mark = beside(path, "is_null")
            if schema.specs[own].keep_null:
                visible_marks.add(mark)
            elif mark in columns and mark not in schema.paths.values():
                nulls[path] = columns.pop(mark)
        specs = {path: specs[path] for path in columns}
        if self._has_default_row:
            for path, spec in specs.items():
                last = _default_row(spec, is_mark=path in visible_marks)
                columns[path] = _concatenated([columns[path], last])
            nulls = {path: np.append(own, True) for path, own in nulls.items()}
        return Contents(specs, list(columns.values()), nulls, keys, schema.specs[key])


def as_side_table(table: InputGenerator) -> InputGenerator:
    if table.preprocess_fn:
        raise ValueError("A Join's table cannot have a preprocess_fn. Give it a Map instead.")
    # gin binds a table preset's label to every table.
    table = copy.copy(table)
    table.label_keys = table.label_spec = None
    return table


def _every_row_of(table: InputGenerator) -> tuple[dict[Path, FeatureSpec], dict[Path, Any]]:
    """The specs and the columns, with `<key>_is_null` beside each that may be null."""
    marking = KeepNulls(lambda spec, _: spec.replace(keep_null=can_keep_null(spec)))
    source = open_input(with_transforms(table, table._transforming.then(marking)), PREDICT).source
    assert isinstance(source, Source)
    runner = Runner(source)
    specs: dict[Path, FeatureSpec] = {}

    def pick(examples: Any) -> list[Column]:
        leaves = examples[-1].features()
        specs.update({path: spec for path, (spec, _) in leaves.items()})
        return [column for _, column in leaves.values()]

    decode = runner.compiled(pick)

    def decoded(rows: Rows) -> list[Any]:
        return [runner.explained(decode, x, 0) for x in in_pieces(rows, runner.piece_rows)]

    pieces = [x for block in source.scan(ReadOptions(source.block_rows), decoded) for x in block]
    if not pieces:
        raise DataError("A Join's table has no rows.")
    return specs, dict(zip(specs, _concatenated(pieces), strict=True))


def _codes(keys: np.ndarray, spec: FeatureSpec, by_text: bool) -> np.ndarray:
    code = functools.partial(as_codes, spec=spec, by_text=by_text)
    return np.asarray(compile_op(code, spec.dtype)(keys))


def _concatenated(pieces: list[Any]) -> Any:
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *pieces)


def _bytes_of(tensor: tf.Tensor) -> int:
    values = tensor.numpy()
    return int(sum(map(len, values.ravel())) if values.dtype.hasobject else values.nbytes)


def _default_row(spec: FeatureSpec, *, is_mark: bool) -> Column:
    if is_mark and spec.dtype == tf.bool:
        return np.ones(1, bool)
    kind, shape = spec.dtype.as_numpy_dtype, example_shape(spec)
    if None in shape and (spec.is_sequence or spec.default in (None, ())):
        is_nested = spec.is_sequence and None in spec.shape
        sizes = np.array([[size or 0 for size in shape[is_nested:]]], np.int64)
        return Varying(np.zeros(0, kind), sizes[is_nested:], (np.zeros(1, np.int64),) * is_nested)
    if spec.default is None:
        raise SpecError(
            f"Join has missing='default', but its table's {spec.name!r} has no default. Give the "
            "table a feature_spec with one."
        )
    value = np.asarray(default_value(spec), kind)
    if None in shape:
        return Varying(value.ravel(), np.array([value.shape], np.int64))
    return np.broadcast_to(value, (1, *filter(None, shape)))
