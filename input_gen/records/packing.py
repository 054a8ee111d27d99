"""Packs examples that live in Python into blocks, and unpacks those inside the graph.

Features of one shape become dense columns. All others travel as one serialized record for each
example, so that the same parser pads, decodes and fits them as it does for files.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.records import callbacks
from input_gen.records.blocks import RECORD, Block
from input_gen.records.decode import fixed_shapes
from input_gen.records.diagnose import diagnose
from input_gen.records.encode import encode_example, is_encoded, storable
from input_gen.records.parse import Parser
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.errors import Mismatch
from input_gen.specs.feature_spec import FeatureSpec, default_value, example_shape, filler, is_image
from input_gen.specs.schema import SHAPE, Columns, Specs
from input_gen.specs.values import conform


def encoded_keys(specs: Specs, example: Mapping[str, Any]) -> set[str]:
    """The images that an example gives as JPEG or PNG bytes, and not as pixels."""
    return {key for key, spec in specs.items() if is_image(spec) and is_encoded(example.get(key))}


def object_array(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, dtype=object)


def value_bytes(example: Mapping[Any, Any]) -> int:
    """About how much memory an example's values take."""

    def size(value: Any) -> int:
        if isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object):
            return sum(map(size, value.flat if isinstance(value, np.ndarray) else value))
        return len(value) if isinstance(value, str | bytes) else int(getattr(value, "nbytes", 8))

    return 8 + sum(map(size, example.values()))


def from_python(
    fetch: Callable[[np.ndarray], Block], rows: tf.Tensor, signature: Mapping[str, tf.TensorSpec]
) -> Block:
    """Fetches a block by its row numbers, from inside the graph."""

    def columns(numbers: np.ndarray) -> list[np.ndarray]:
        block = fetch(numbers)
        return [block[key] for key in signature]

    found = callbacks.numpy_function(columns, [rows], [spec.dtype for spec in signature.values()])
    pairs = zip(signature.items(), tf.nest.flatten(found), strict=True)
    return {key: tf.ensure_shape(column, spec.shape) for (key, spec), column in pairs}


class Packer:
    """Knows the block layout for some specs.

    Args:
        specs: What the examples hold.
        encoded: The keys whose values are encoded images.
        convert_images: Whether those may lose channels or depth to meet their specs.
    """

    def __init__(
        self, specs: Specs, encoded: Collection[str] = (), *, convert_images: bool = False
    ) -> None:
        self.specs = specs
        self.dense = {
            key: spec
            for key, spec in specs.items()
            if key not in encoded and not spec.fit and None not in example_shape(spec)
        }
        self._stored = {
            key: _packed_spec(spec, key in encoded)
            for key, spec in specs.items()
            if key not in self.dense
        }
        self.parser = Parser(self._stored, convert_images=convert_images)
        self.signature = {
            k: tf.TensorSpec((None, *s.shape), s.dtype) for k, s in self.dense.items()
        }
        self.has_records = bool(self._stored)
        if self._stored:
            self.signature[RECORD] = tf.TensorSpec([None], tf.string)

    def pack(self, columns: Mapping[str, Sequence[Any]]) -> Block:
        """Packs a sequence of values for each key, or raises `Mismatch`. `None` is absent."""
        block = {key: _stack(columns[key], spec) for key, spec in self.dense.items()}
        if self._stored:
            rows = zip(*(columns[key] for key in self._stored), strict=True)
            block[RECORD] = object_array(self._record(row) for row in rows)
        return block

    def blank(self) -> Block:
        """One row that holds the place of an example that could not be packed."""
        block = {
            key: np.broadcast_to(filler(s), (1, *filter(None, s.shape)))
            for key, s in self.dense.items()
        }
        return {**block, RECORD: object_array([b""])} if self._stored else block

    def unpack(self, block: Block, seed: tf.Tensor | None) -> Columns:
        columns = self.parser(block[RECORD], seed) if self._stored else {}
        for key, spec in self.dense.items():
            columns[key] = block[key]
            if spec.keep_shape:
                columns[key + SHAPE] = fixed_shapes(block[key], spec)
        return columns

    def faults(self, block: Block, row: int) -> Iterator[Mismatch]:
        """What packing cannot see: the faults inside encoded images."""
        if self._stored:
            yield from diagnose(block[RECORD][row], self.parser)

    def _record(self, row: Sequence[Any]) -> bytes:
        values = {}
        for (key, stored), value in zip(self._stored.items(), row, strict=True):
            spec = self.specs[key]
            if value is not None and is_image(spec) and not is_image(stored):
                value = (
                    [conform(x, spec) for x in value] if spec.is_sequence else conform(value, spec)
                )
            values[key] = value
        return encode_example(values, self._stored, verify_images=False)


def _packed_spec(spec: FeatureSpec, is_encoded_image: bool) -> FeatureSpec:
    if is_encoded_image:
        return spec
    if spec.fit and len(spec.shape) == 4:  # Only encoded images can each have a size of their own.
        return spec.replace(data_format="png")
    data_format = None if spec.dtype == tf.string else "raw"
    return storable(spec.replace(data_format=data_format, shape_key=f"{spec.name}{SHAPE}"))


def _stack(values: Sequence[Any], spec: FeatureSpec) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype != object:
        return conform(values, spec, batch_axes=1)
    # Values that are all alike are checked together. Mixed ones would be promoted to one dtype.
    kinds = set(map(type, values))
    if kinds == {np.ndarray}:
        is_alike = len({(each.dtype, each.shape) for each in values}) == 1
    else:
        is_alike = len(kinds) == 1 and issubclass(kinds.pop(), np.number | np.bool_ | float | int)
    if is_alike and (array := np.array(values)).dtype.kind == np.asarray(values[0]).dtype.kind:
        return conform(array, spec, batch_axes=1)
    stacked = np.empty((len(values), *filter(None, spec.shape)), numpy_dtype(spec.dtype))
    for row, value in enumerate(values):
        if value is None and spec.default is None:
            raise Mismatch(
                "missing", str(spec.name), "is missing. If it may be, give it a default."
            )
        stacked[row, ...] = default_value(spec) if value is None else conform(value, spec)
    return stacked
