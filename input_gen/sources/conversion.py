"""Makes rows of examples that live in Python, and checks their values against the specs."""

import abc
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.base.errors import Mismatch
from input_gen.columns.rows import CELLS, ID, RECORD, Rows, as_spans, concatenate
from input_gen.columns.values import as_steps, dense_column, varying_column, with_nulls_marked
from input_gen.columns.varying import Varying
from input_gen.engine import ops
from input_gen.formats.example.encode import is_encoded
from input_gen.images.codec import encode_image
from input_gen.images.headers import one_image_of, wants_depth
from input_gen.sources.arrow_decoder import ArrowDecoder
from input_gen.sources.decoder import StoredDecoder, fault_column
from input_gen.sources.examples import ExampleDecoder
from input_gen.specs.feature_spec import (
    FeatureSpec,
    default_value,
    example_shape,
    is_image,
    is_optional,
)
from input_gen.specs.schema import NULL, Columns, Schema, Specs
from input_gen.specs.values import check_limits, check_shape, conform, missing_value

Values = Mapping[str, Sequence[Any]]
"""A sequence of values for each key, with `None` for one that is absent."""

PlaceOf = Callable[[int], str]
"""Words where the row with some id is from."""


def encoded_keys(specs: Specs, example: Mapping[str, Any]) -> set[str]:
    """The images that an example gives as JPEG or PNG bytes, and not as pixels."""
    return {key for key, spec in specs.items() if is_image(spec) and is_encoded(example.get(key))}


class Converter(abc.ABC):
    """From values to the rows that its `decoder` takes."""

    decoder: StoredDecoder

    def rows(self, ids: np.ndarray, values: Callable[[slice], Values]) -> Rows:
        """The rows with these ids. One that does not fit is marked as bad."""
        try:
            return {ID: ids} | self._converted(values(slice(None)))
        except Mismatch as fault:
            if len(ids) == 1:
                return {ID: ids} | self._blank() | fault_column({0: [fault]}, 1)
        singles = []
        for row in range(len(ids)):
            own = slice(row, row + 1)
            singles.append(self.rows(ids[own], lambda _, own=own: values(own)))  # type: ignore[misc]
        return concatenate(singles)

    @abc.abstractmethod
    def _converted(self, values: Values) -> Rows:
        """All columns but `ID`, or `Mismatch`."""

    @abc.abstractmethod
    def _blank(self) -> Rows:
        """One row that holds the place of an example that does not fit."""


class RecordConverter(Converter):
    """For examples that are serialized records already. Their one value is under `RECORD`."""

    def __init__(self, schema: Schema, mode: str, place_of: PlaceOf) -> None:
        self.decoder = ExampleDecoder(schema, mode, place_of)

    def _converted(self, values: Values) -> Rows:
        return {RECORD: as_spans(values[RECORD])}

    def _blank(self) -> Rows:
        return {RECORD: as_spans([b""])}


class ValueConverter(Converter):
    """Images stay as they are until after the shuffle.

    Args:
        encoded: The keys whose values are encoded images.
        ready: Without rows, any columns whose values come as columns already.
    """

    decoder: ArrowDecoder

    def __init__(
        self,
        schema: Schema,
        mode: str,
        place_of: PlaceOf,
        encoded: Collection[str] = (),
        ready: Columns | None = None,
    ) -> None:
        self._ready = ready or {}
        self._encoded = encoded
        self.specs = {key: spec for key, spec in schema.specs.items() if key not in self._ready}
        self._images = [key for key, spec in self.specs.items() if key in encoded or spec.fit]
        self._empty = self._ready | self._columns(dict.fromkeys(self.specs, ()))
        self.decoder = ArrowDecoder(schema, mode, self._empty, place_of, self._images)

    def _converted(self, values: Values) -> Rows:
        ready = {key: values[key] for key in self._ready}
        return {CELLS: self.decoder.batch_of(ready | self._columns(values))}

    def _blank(self) -> Rows:
        columns = {key: ops.blank_row(empty) for key, empty in self._empty.items()}
        return {CELLS: self.decoder.batch_of(columns)}

    def _columns(self, values: Values) -> Columns:
        columns = {}
        column: Any
        for key, spec in self.specs.items():
            own = values[key]
            if key in self._images:
                columns[key + NULL] = np.array([value is None for value in own], bool)
                column = _images(own, spec, is_encoded=key in self._encoded)
            else:
                if spec.keep_null:
                    own, columns[key + NULL] = with_nulls_marked(own, spec)
                convert = varying_column if None in example_shape(spec) else dense_column
                column = convert(own, spec)
            columns[key] = ops.constant(column)
        return columns


def _images(values: Sequence[Any], spec: FeatureSpec, *, is_encoded: bool) -> Varying:
    """What an `ImageDecoder` takes."""
    items = values
    if spec.is_sequence:
        steps = [as_steps(value, spec) for value in values]
        items = [item for own in steps for item in own]
        step_counts = np.fromiter(map(len, steps), np.int64)
        check_limits((step_counts.max(initial=0),), spec.max_shape or (), spec)

    if is_encoded and set(map(type, items)) <= {bytes}:
        column = Varying(as_spans(items), np.ones((len(items), 1), np.int64))
    else:
        frames = [_frames(item, spec, is_encoded=is_encoded) for item in items]
        counts = np.fromiter(map(len, frames), np.int64)
        flat = [frame for own in frames for frame in own]
        if is_encoded:
            column = Varying(as_spans([_as_bytes(frame, spec) for frame in flat]), counts[:, None])
        else:
            column = varying_column(flat, _one_array_of(spec))
            if len(spec.shape) == 4:
                column = ops.grouped(column, counts)
    if spec.is_sequence:
        return ops.grouped(column, step_counts)
    return column


def _frames(value: Any, spec: FeatureSpec, *, is_encoded: bool) -> Sequence[Any]:
    """The images of one example, or of one step."""
    if value is None:
        if not is_optional(spec):
            raise missing_value(spec)
        if is_encoded:
            return []
        value = default_value(spec)
    if len(spec.shape) == 3 or isinstance(value, bytes):
        return [value]
    if not np.iterable(value):
        check_shape((), spec)
    frames = list(value)
    check_shape((len(frames), *(size or 1 for size in spec.shape[1:])), spec)
    return frames


@functools.cache
def _one_array_of(spec: FeatureSpec) -> FeatureSpec:
    return one_image_of(spec.replace(is_sequence=False, max_shape=None, truncate=False))


def _as_bytes(image: Any, spec: FeatureSpec) -> bytes:
    """Pixels among encoded images are encoded too, without loss."""
    if isinstance(image, bytes):
        return image
    pixels = conform(image, _one_array_of(spec))
    return encode_image(pixels, "png", str(spec.name), is_shallow=wants_depth(spec) == 8)
