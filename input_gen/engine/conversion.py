"""Makes rows of examples that live in Python, and checks their values against the specs."""

import abc
import functools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.arrow_decoder import ArrowDecoder
from input_gen.engine.columns import ops
from input_gen.engine.columns.arrow_types import nulls_in
from input_gen.engine.columns.from_arrow import as_values, column_of_array
from input_gen.engine.columns.from_python import (
    as_steps,
    column_of_values,
    varying_column,
    with_nulls_marked,
)
from input_gen.engine.columns.strings import as_strings
from input_gen.engine.columns.varying import Varying
from input_gen.engine.decoder import StoredDecoder, with_faults
from input_gen.engine.images.codec import encode_image
from input_gen.engine.images.headers import is_encoded, one_image_of, wants_depth
from input_gen.engine.rows import Rows, concatenate, rows_of_cells
from input_gen.errors import Mismatch
from input_gen.specs.feature_spec import (
    FeatureSpec,
    default_value,
    is_image,
    is_optional,
)
from input_gen.specs.schema import NULL, Columns, Schema, Specs
from input_gen.specs.values import check_limits, check_shape, conform, missing_value

Values = Mapping[str, Any]
"""For each key a sequence of values, with `None` for one that is absent, or an Arrow array."""

PlaceOf = Callable[[int], str]
"""Words where the row with some id is from."""


_log = logging.getLogger("input_gen")


def encoded_keys(specs: Specs, example: Mapping[str, Any]) -> set[str]:
    """The images that an example gives as JPEG or PNG bytes, and not as pixels."""
    return {key for key, spec in specs.items() if is_image(spec) and is_encoded(example.get(key))}


class Converter(abc.ABC):
    """From values to the rows that its `decoder` takes."""

    decoder: StoredDecoder

    def rows(self, ids: np.ndarray, values: Callable[[slice], Values]) -> Rows:
        """The rows with these ids. One that does not fit is marked as bad."""
        return concatenate(self._pieces(ids, values, 0, len(ids)))

    def _pieces(
        self, ids: np.ndarray, values: Callable[[slice], Values], start: int, stop: int
    ) -> list[Rows]:
        """Halves the rows until each bad one stands alone."""
        own = slice(start, stop)
        try:
            return [self.converted(ids[own], values(own))]
        except Mismatch as fault:
            if stop - start <= 1:
                return [with_faults(self._blank(ids[own]), {0: [fault]})]
        middle = (start + stop) // 2
        return self._pieces(ids, values, start, middle) + self._pieces(ids, values, middle, stop)

    @abc.abstractmethod
    def converted(self, ids: np.ndarray, values: Values) -> Rows:
        """The rows, or `Mismatch`."""

    @abc.abstractmethod
    def _blank(self, ids: np.ndarray) -> Rows:
        """One row that holds the place of an example that does not fit."""


class ValueConverter(Converter):
    """Images stay as they are until after the shuffle.

    Args:
        encoded: The keys whose values are encoded images.
        ready: Without rows, any columns whose values come as columns already.
        inferred: The keys whose defaults the user has not chosen.
    """

    decoder: ArrowDecoder

    def __init__(
        self,
        schema: Schema,
        mode: str,
        place_of: PlaceOf,
        encoded: Collection[str] = (),
        ready: Columns | None = None,
        inferred: Collection[str] = (),
    ) -> None:
        self._ready = ready or {}
        self._encoded = encoded
        self._inferred = inferred
        self.specs = {key: spec for key, spec in schema.specs.items() if key not in self._ready}
        self._images = [key for key, spec in self.specs.items() if key in encoded or spec.fit]
        self._empty = self._ready | self._columns(dict.fromkeys(self.specs, ()))
        self.decoder = ArrowDecoder(schema, mode, self._empty, place_of, self._images)

    def converted(self, ids: np.ndarray, values: Values) -> Rows:
        ready = {key: values[key] for key in self._ready}
        return rows_of_cells(ids, self.decoder.batch_of(ready | self._columns(values)))

    def _blank(self, ids: np.ndarray) -> Rows:
        columns = {key: ops.blank_row(empty) for key, empty in self._empty.items()}
        return rows_of_cells(ids, self.decoder.batch_of(columns))

    def _columns(self, values: Values) -> Columns:
        columns = {}
        for key, spec in self.specs.items():
            own = values[key]
            if key in self._images:
                if isinstance(own, pa.Array):
                    own = as_values(own)
                columns[key + NULL] = np.array([value is None for value in own], bool)
                columns[key] = ops.constant(_images(own, spec, is_encoded=key in self._encoded))
            elif isinstance(own, pa.Array):
                columns[key] = column_of_array(own, spec)
                if spec.keep_null:
                    columns[key + NULL] = nulls_in(own)
                elif own.null_count and key in self._inferred:
                    _tell_of_nulls(str(spec.name))
            else:
                if spec.keep_null:
                    own, columns[key + NULL] = with_nulls_marked(own, spec)
                columns[key] = column_of_values(own, spec)
        return columns


@functools.lru_cache(64)
def _tell_of_nulls(name: str) -> None:
    _log.warning(
        "The spec of %r is inferred, so its nulls become zero or empty. To choose otherwise, fill "
        "them in, or give it a spec.",
        name,
    )


def _images(values: Sequence[Any], spec: FeatureSpec, *, is_encoded: bool) -> Varying:
    """What an `ImageDecoder` takes."""
    items = values
    if spec.is_sequence:
        steps = [as_steps(value, spec) for value in values]
        items = [item for own in steps for item in own]
        step_counts = np.fromiter(map(len, steps), np.int64)
        check_limits((step_counts.max(initial=0),), spec.max_shape or (), spec)

    if is_encoded and set(map(type, items)) <= {bytes}:
        column = Varying(as_strings(items), np.ones((len(items), 1), np.int64))
    else:
        frames = [_frames(item, spec, is_encoded=is_encoded) for item in items]
        counts = np.fromiter(map(len, frames), np.int64)
        flat = [frame for own in frames for frame in own]
        if is_encoded:
            column = Varying(
                as_strings([_as_bytes(frame, spec) for frame in flat]), counts[:, None]
            )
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
