"""The rows of a `Join`'s table, decoded and in memory, with an index of their keys."""

import copy
import dataclasses
import functools
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.base.errors import DataError, SpecError, unknown
from input_gen.base.modes import PREDICT
from input_gen.columns.rows import Rows, in_pieces
from input_gen.columns.varying import Column, Varying
from input_gen.generator import InputGenerator, open_input
from input_gen.runtime.graphs import compile_op, eagerly
from input_gen.sources.source import ReadOptions, Source
from input_gen.specs.feature_spec import FeatureSpec, default_value, example_shape
from input_gen.specs.schema import NULL, stored_name
from input_gen.specs.structure import Path
from input_gen.stages.runner import Runner
from input_gen.transforms.examples import key_named

_MOST_BYTES_IN_A_GRAPH = 3 * 2**29


def as_codes(keys: tf.Tensor, by_text: bool, who: str) -> tf.Tensor:
    """An integer beside strings is its digits, so that a CSV's ids agree with Parquet's."""
    if not (keys.dtype.is_integer or keys.dtype == tf.string):
        raise SpecError(
            f"{who} needs keys of integers or strings, not {keys.dtype.name}. Give that column the "
            "dtype 'int64' or 'string'."
        )
    if not by_text:
        return tf.cast(keys, tf.int64)
    texts = keys if keys.dtype == tf.string else tf.as_string(keys)
    return tf.strings.to_hash_bucket_fast(texts, tf.int64.max)


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    """One state of the table, in NumPy. `columns` go with the `specs`, and lack the key."""

    specs: Mapping[Path, FeatureSpec]
    columns: list[Column]
    keys: np.ndarray
    key_dtype: tf.DType
    _held: dict[bool, list[Any]] = dataclasses.field(default_factory=dict)

    def tensors(self, by_text: bool, *, as_constants: bool) -> tuple[Any, Any, list[Column]]:
        """The sorted codes of the keys, the row of each, and the columns.

        Constants would be copied into every graph of a run. Python hands over the same memory.
        """
        if by_text not in self._held:
            code = functools.partial(as_codes, by_text=by_text, who="A side table")
            codes = compile_op(code, self.key_dtype)(self.keys)
            order = np.argsort(codes, kind="stable")
            for at in np.flatnonzero(np.diff(codes[order]) == 0)[:1]:
                (twice,) = self.keys[order[at : at + 1]].tolist()
                twice = twice.decode(errors="replace") if isinstance(twice, bytes) else twice
                raise DataError(
                    f"The side table of a Join has the key {twice!r} in rows {order[at]} and "
                    f"{order[at + 1]}. Keep one row for each key."
                )
            with eagerly(), tf.device("/device:CPU:0"):
                arrays = tf.nest.flatten([codes[order], order, self.columns])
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
        codes, order, columns = tf.nest.pack_sequence_as([0, 0, self.columns], found)
        return codes, order, columns


class SideTable:
    """It reads the generator again whenever its files have changed."""

    def __init__(self, table: InputGenerator, key: str, *, has_default_row: bool) -> None:
        if table.preprocess_fn:
            raise ValueError("A Join's table cannot have a preprocess_fn. Give it a Map instead.")
        # gin binds a table preset's label to every table.
        self._table = copy.copy(table)
        self._table.label_keys = self._table.label_spec = None
        self._key, self._has_default_row, self._lock = key, has_default_row, threading.Lock()
        self._latest: tuple[object, Contents] | None = None

    def current(self) -> Contents:
        with self._lock, eagerly():
            source = open_input(self._table, PREDICT).source
            if not isinstance(source, Source) or source.traits.seems_endless:
                raise SpecError("A Join's table must be one source of data that ends.")
            state = [stored.traits.content_key for _, stored in source.stored_sources()]
            if not (self._latest and self._latest[0] == state):
                self._latest = state, self._read(source)
            return self._latest[1]

    def _read(self, source: Source) -> Contents:
        schema, runner = source.schema, Runner(source)
        if (key := key_named(self._key, schema)) is None:
            names = map(stored_name, schema.paths.values())
            raise SpecError(f"A Join's table: {unknown('key', self._key, names)} Or set table_key.")
        if example_shape(schema.specs[key]) not in ((), (1,)):
            raise SpecError(f"A Join's table needs one {self._key!r} in each row, not a list.")
        specs: dict[Path, FeatureSpec] = {}

        def pick(examples: Any) -> list[Column]:
            leaves = examples[-1].features()
            marks = {path for path in leaves if path[:-1] == schema.paths[key][:-1]}
            own = {schema.paths[key]} | {x for x in marks if x[-1] == f"{self._key}_{NULL[1:]}"}
            specs.update({path: x[0] for path, x in leaves.items() if path not in own})
            return [leaves[schema.paths[key]][1], *(leaves[path][1] for path in specs)]

        decode = runner.compiled(pick)

        def decoded(rows: Rows) -> list[Any]:
            return [runner.explained(decode, x, 0) for x in in_pieces(rows, runner.piece_rows)]

        pieces = [
            x for block in source.scan(ReadOptions(source.block_rows), decoded) for x in block
        ]
        if not pieces:
            raise DataError("A Join's table has no rows.")
        keys = np.concatenate([piece.pop(0).ravel() for piece in pieces])
        if self._has_default_row:
            marks = {path for path in specs if path not in schema.paths.values()}
            pieces.append([_default_row(x, is_mark=path in marks) for path, x in specs.items()])
        columns = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *pieces)
        return Contents(specs, columns, keys, schema.specs[key].dtype)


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
