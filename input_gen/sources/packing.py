"""Packs examples that live in Python into columns, and finishes decoding those in the graph."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.columns.blocks import Block
from input_gen.columns.rows import RECORD, Rows, object_array
from input_gen.columns.values import dense_column, varying_column
from input_gen.columns.varying import Varying, signature_of
from input_gen.formats.example.diagnose import diagnose
from input_gen.formats.example.encode import encode_example, is_encoded, storable
from input_gen.formats.example.parse import Parser
from input_gen.runtime.site import Site
from input_gen.specs.casting import numpy_dtype
from input_gen.specs.feature_spec import FeatureSpec, example_shape, is_image
from input_gen.specs.schema import SHAPE, Columns, Specs
from input_gen.specs.values import conform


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
    """

    def __init__(self, specs: Specs, encoded: Collection[str] = ()) -> None:
        self.specs = specs
        images = {key: spec for key, spec in specs.items() if key in encoded or spec.fit}
        self.parser = Parser({k: s if k in encoded else as_stored(s) for k, s in images.items()})
        self.has_records = bool(images)
        self.signature: dict[str, Any] = {
            key: signature_of(spec)
            if None in example_shape(spec)
            else tf.TensorSpec((None, *spec.shape), spec.dtype)
            for key, spec in specs.items()
            if key not in images
        }
        if images:
            self.signature[RECORD] = tf.TensorSpec([None], tf.string)

    def pack(self, values: Mapping[str, Sequence[Any]]) -> Rows:
        """Packs a sequence of values for each key, or raises `Mismatch`. `None` is absent."""
        rows: Rows = {}
        for key, kind in self.signature.items():
            if key == RECORD:
                examples = zip(*(values[each] for each in self.parser.specs), strict=True)
                rows[key] = object_array(map(self._record, examples))
            else:
                pack = varying_column if isinstance(kind, Varying) else dense_column
                rows[key] = pack(values[key], self.specs[key])
        return rows

    def blank(self) -> Rows:
        """One row that holds the place of an example that could not be packed."""

        def zeros(spec: tf.TensorSpec, rows: int) -> np.ndarray:
            value = b"" if spec.dtype == tf.string else 0
            return np.full((rows, *spec.shape[1:]), value, numpy_dtype(spec.dtype))

        return {
            key: Varying.from_leaves([zeros(x, int(not at)) for at, x in enumerate(kind.leaves)])
            if isinstance(kind, Varying)
            else zeros(kind, 1)
            for key, kind in self.signature.items()
        }

    def unpack(self, block: Block, seed: tf.Tensor | None, site: Site) -> Columns:
        images = self.parser(block[RECORD], seed, site) if self.has_records else {}
        return {key: block[key] for key in self.specs if key not in images} | images

    def faults(self, block: Block, row: int) -> Iterator[Mismatch]:
        """What packing cannot see: the faults inside encoded images."""
        if self.has_records:
            yield from diagnose(block[RECORD][row], self.parser)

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
        self.signature = {RECORD: tf.TensorSpec([None], tf.string)}

    def pack(self, values: Mapping[str, Sequence[Any]]) -> Rows:
        return {RECORD: object_array(values[RECORD])}


def as_stored(spec: FeatureSpec) -> FeatureSpec:
    """How a record holds values that are arrays in Python."""
    if spec.fit and len(spec.shape) == 4:  # Only encoded images can each have a size of their own.
        return spec.replace(data_format="png")
    data_format = None if spec.dtype == tf.string else "raw"
    return storable(spec.replace(data_format=data_format, shape_key=f"{spec.name}{SHAPE}"))
