"""`PackRows`: fills rows as `Pack` says.

Examples are packed in fixed groups of a few thousand. So a group gives the same rows in every
epoch, and those are counted, shuffled and divided among hosts like any stored rows.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from input_gen.engine.arrow_decoder import ArrowDecoder
from input_gen.engine.columns import ops
from input_gen.engine.columns.deferred import Deferred
from input_gen.engine.rows import (
    Rows,
    first_id,
    rows_of_cells,
    rows_of_ids,
    split_id,
)
from input_gen.engine.source import (
    Flow,
    ReadOptions,
    Source,
)
from input_gen.engine.steps.examples import Examples
from input_gen.engine.steps.groups import InGroups
from input_gen.engine.steps.step_list import StepList
from input_gen.errors import DataError
from input_gen.order.offsets import ranges
from input_gen.order.packs import packing, pieces_of
from input_gen.specs.feature_spec import FeatureSpec, filler
from input_gen.specs.schema import Columns, Schema, stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.pack import TOO_LONG, Pack, lists_to_pack, marks_of, marks_spec

# A group's last row is half empty on average, and few examples leave little to choose from.
_EXAMPLES_IN_A_GROUP = 2048
_ROWS_IN_A_GROUP = 256
_MOST_GROUP_BYTES = 2**24
_MEASURED_ROWS = 63


class PackRows(InGroups):
    """Packs each group by itself."""

    def __init__(self, stored: Source, steps: StepList, pack: Pack) -> None:
        def finish(examples: Examples) -> tuple[dict[Path, FeatureSpec], dict[str, Deferred]]:
            found = lists_to_pack(examples, pack).items()
            return {path: x[0] for path, x in found}, {"/".join(path): x[1] for path, x in found}

        super().__init__(stored, steps, finish, pack)
        self._has_fixed_counts &= not any(x.has_random_sizes for x in self.columns.values())
        self._pack = pack
        self._flow = np.zeros(2, np.int64)
        marks = {mark: marks_spec(pack) for path in self.specs for mark in marks_of(path)}
        schema = Schema.from_leaves(self.specs | marks)
        empty = {key: ops.empty_column(spec) for key, spec in schema.specs.items()}
        self.decoder = ArrowDecoder(schema, steps.mode, empty, stored.decoder.stored.place_of)
        self.made_bytes = self.decoder.row_bytes
        sizes = [
            (*sizes, self._lengths(lists).max(axis=1, initial=0).sum())
            for *sizes, lists in self._first_results(_MEASURED_ROWS)
        ]
        count, made, size, items = np.maximum(np.sum(sizes or [(1,) * 4], axis=0), 1).tolist()
        groups = min(made / _EXAMPLES_IN_A_GROUP, items / pack.length / _ROWS_IN_A_GROUP)
        self.growth = items / pack.length / count
        self.held_rows = max(round(count / max(groups, size / _MOST_GROUP_BYTES)), 1)

    def flows(self) -> Iterator[Flow]:
        yield from super().flows()
        yield Flow(self._pack, *self._flow.tolist())

    def _of_a_group(self, rows: Rows, row_id: int, options: ReadOptions) -> Rows:
        """An example with no item takes no place."""
        room = self._pack.length
        lists, origins = self._made(rows, options.epoch)
        lengths = self._lengths(lists)
        if self._pack.split:
            lengths = pieces_of(lengths, room)
        for row, number in np.argwhere(lengths > room)[:1].tolist():
            raise DataError(
                f"{self.runner.place(rows, int(origins[row]))}: feature "
                f"{stored_name(list(self.specs)[number])!r} has {lengths[row, number]:,} items, "
                f"more than {self._pack} holds. {TOO_LONG}"
            )
        lengths = lengths[lengths.any(axis=1)]
        if not len(lengths):
            return rows_of_ids(np.zeros(0, np.int64))
        places = packing(lengths, room)
        count = int(places.rows.max()) + 1
        ids = np.full(count, first_id(split_id(row_id)[0]))  # Seeds and messages go by the unit.
        if options.is_counting:
            return rows_of_ids(ids)
        packed = {}
        self._flow += len(lengths), count
        for number, (path, spec) in enumerate(self.specs.items()):
            own = lengths[:, number]
            firsts = places.rows * room + places.starts[:, number]
            cells = ranges(firsts, own)
            inner = spec.shape[1:]
            values = np.full((count * room, *inner), filler(spec))
            values[cells] = ops.as_objects(lists["/".join(path)].values).reshape(-1, *inner)
            segments, positions = np.zeros((2, count * room), np.int32)
            segments[cells] = np.repeat(places.segments.astype(np.int32), own)
            positions[cells] = cells - np.repeat(firsts, own)
            for key, x in zip((path, *marks_of(path)), (values, segments, positions), strict=True):
                packed["/".join(key)] = ops.constant(x.reshape(count, room, *x.shape[1:]))
        return rows_of_cells(ids, self.decoder.batch_of(packed))

    def _lengths(self, lists: Columns) -> np.ndarray:
        return np.stack([lists["/".join(path)].shapes[:, 0] for path in self.specs], axis=1)
