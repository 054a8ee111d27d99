"""NumPy arrays and DataFrames."""

from typing import Any

import numpy as np

from input_gen.engine.source import Source
from input_gen.errors import DataError
from input_gen.formats.arrays.columns import as_columns, content_of, schema_of_columns, take_from
from input_gen.formats.arrays.source import ArraySource
from input_gen.generator import BuiltInGenerator
from input_gen.modes import PREDICT
from input_gen.registry import register
from input_gen.specs.inference import with_wide_class_ids
from input_gen.specs.lookup import Lookup
from input_gen.specs.schema import Schema


@register("array")
class ArrayInputGenerator(BuiltInGenerator):
    """Reads NumPy arrays or DataFrames that have one row for each example.

    The arrays are neither copied nor embedded in the TensorFlow graph.

    Args:
        features: An array (which may be memory-mapped), a DataFrame, or nested dicts of arrays. For
            rows of different shapes, use a list in place of an array.
        labels: The labels, in any of the same forms, or `None`.
        **options: See `InputGenerator`.
    """

    def __init__(self, features: Any, labels: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self._features, self._labels, self._size = as_columns(features, labels)

    def make_source(self, mode: str) -> Source:
        schema = self._schema(mode, lambda: schema_of_columns(self._features, self._labels))
        if schema.labels is None and self._labels is not None and mode != PREDICT:
            schema = Schema(schema.features, schema_of_columns(self._labels, None).features)
        if self.label_spec is None:
            schema = with_wide_class_ids(schema)
        lookup = Lookup(schema, arrays := (self._features, self._labels))
        fault = lookup.first_missing(arrays)
        if fault:
            raise DataError(str(fault.at("the arrays")))
        columns = lookup.values(arrays)

        def take(rows: np.ndarray) -> dict[str, Any]:
            return {key: take_from(column, rows) for key, column in columns.items()}

        return ArraySource(take, self._size, schema, mode, content=lambda: content_of(columns))
