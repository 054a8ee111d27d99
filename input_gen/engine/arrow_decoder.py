"""`ArrowDecoder`: for rows whose values are checked already, and lie in a record batch."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.columns import arrow
from input_gen.engine.columns.faults import Faults
from input_gen.engine.columns.stacks import Stack, column_specs, stack_specs_of_columns
from input_gen.engine.columns.strings import Strings
from input_gen.engine.decoder import Pieces, StoredDecoder, add_marked_faults
from input_gen.engine.rows import cells_in, have_faults
from input_gen.errors import Mismatch
from input_gen.specs import dtypes
from input_gen.specs.feature_spec import FeatureSpec, Shape, example_shape, stored_shape
from input_gen.specs.schema import NULL, Columns, Schema

_MARK = FeatureSpec((), dtypes.bool)


class ArrowDecoder(StoredDecoder):
    """Python's values, the results of transforms and the cache all travel so.

    Args:
        empty: The columns that `batch_of` takes, without rows.
        place_of: Words for where the row with some id is from.
        images: The keys that are yet to be decoded or fitted. Each has its null marks beside it.

    Attributes:
        notes: By a feature's name, words to add to its faults.
    """

    def __init__(
        self,
        schema: Schema,
        mode: str,
        empty: Columns,
        place_of: Callable[[int], str],
        images: Collection[str] = (),
    ) -> None:
        final = column_specs({key: x for key, x in schema.specs.items() if key not in images})
        specs = final | {key: schema.specs[key] for key in images}
        super().__init__(schema, mode, stack_specs_of_columns(specs, empty), images)
        self.notes: Mapping[str, str] = {}
        self._place_of = place_of
        self._encoded = [key for key in images if isinstance(empty[key].values, Strings)]
        self._shapes = {key: example_shape(spec) for key, spec in final.items()}
        for key in images:
            self._shapes[key] = _shape_before_decoding(schema.specs[key], empty[key])
            self._shapes[key + NULL] = ()

    def batch_of(self, columns: Columns) -> pa.RecordBatch:
        return arrow.batch_of(columns, self._shapes)

    def parse(self, pieces: Pieces, faults: Faults) -> list[Stack]:
        batch = cells_in(pieces)
        if have_faults(pieces):
            add_marked_faults(pieces, faults)
        stacks = []
        for stack_spec in self.stored_specs:
            key = stack_spec.keys[0]
            arrays = batch.select(stack_spec.keys).columns
            array = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
            is_null = np.zeros(len(array), bool)
            if key in self._images:
                is_null = arrow.column_of(batch[key + NULL], _MARK)
            stacks.append(
                Stack(arrow.column_of(array, stack_spec.spec, self._shapes[key]), is_null)
            )
        return stacks

    def place_of(self, row_id: int) -> str:
        return self._place_of(row_id)

    def _can_stay_encoded(self, key: str) -> bool:
        return key in self._encoded and super()._can_stay_encoded(key)

    def placed(self, pieces: Pieces, row: int, column: int, fault: Mismatch) -> Mismatch:
        fault.problem += self.notes.get(fault.key, "")
        return super().placed(pieces, row, column, fault)


def _shape_before_decoding(spec: FeatureSpec, empty: Any) -> Shape:
    steps = (None,) * spec.is_sequence
    if isinstance(empty.values, Strings):
        return (*steps, None)
    return (*steps, *stored_shape(spec))
