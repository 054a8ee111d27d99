"""`PackRows`: fills rows as `Pack` says.

Examples are packed in fixed groups of a few thousand. So a group gives the same rows in every
epoch, and those are counted, shuffled and divided among hosts like any stored rows.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from input_gen.base.errors import DataError
from input_gen.base.offsets import ranges
from input_gen.columns.rows import CELLS, ID, Regrouper, Rows, concatenate, first_id, length
from input_gen.engine import ops
from input_gen.engine.deferred import Deferred
from input_gen.order.packs import packing, pieces_of
from input_gen.runtime.graphs import eagerly
from input_gen.sources.arrow_decoder import ArrowDecoder
from input_gen.sources.source import Flow, ReadOptions, Source, Task, Traits, Units
from input_gen.specs.feature_spec import FeatureSpec, filler
from input_gen.specs.schema import Schema, stored_name
from input_gen.specs.structure import Path
from input_gen.stages.remake import Making
from input_gen.stages.transform_list import TransformList
from input_gen.transforms.examples import Examples
from input_gen.transforms.pack import TOO_LONG, Pack, lists_to_pack, marks_of, marks_spec

# A group's last row is half empty on average, and few examples leave little to choose from.
_EXAMPLES_IN_A_GROUP, _ROWS_IN_A_GROUP, _MOST_GROUP_BYTES = 2048, 256, 2**24
_MEASURED_ROWS = 63


class PackRows(Making):
    """Each of its units is some stored ones, enough for a group of `held_rows` stored rows."""

    def __init__(self, stored: Source, steps: TransformList, pack: Pack) -> None:
        def finish(examples: Examples) -> tuple[dict[Path, FeatureSpec], dict[str, Deferred]]:
            found = lists_to_pack(examples, pack).items()
            return {path: x[0] for path, x in found}, {"/".join(path): x[1] for path, x in found}

        super().__init__(stored, steps, finish, pack)
        self._has_fixed_counts &= not any(x.has_random_sizes for x in self.columns.values())
        self._pack, self._flow = pack, np.zeros(2, np.int64)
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

    def list_units(self) -> Units:
        return Units.of([self.inner.units.weights[each].sum() for each in self._members])

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        # Small units come to about one group, which should not be cut in two.
        size = self.held_rows * (2 if self.inner.traits.has_small_units else 1)
        for unit in units.tolist():
            tasks = self.inner.read(self._members[unit], options._replace(block_rows=size))
            groups = Regrouper(task() for task in tasks)
            for pieces in iter(functools.partial(groups.take, size), []):
                yield functools.partial(self._packed, pieces, first_id(unit), options)

    def split(self, window: int) -> Source:
        return self.over(self.inner.split(self.inner.window))

    def arrangement(self) -> object:
        return [self.inner.arrangement(), self.held_rows]

    def flows(self) -> Iterator[Flow]:
        yield from super().flows()
        yield Flow(self._pack, *self._flow.tolist())

    def _traits(self, inner: Traits) -> Traits:
        return super()._traits(inner).replace(has_small_units=False)

    @functools.cached_property
    def _members(self) -> list[np.ndarray]:
        """The stored units in each of its own."""
        weights, examples = self.inner.units.weights, self.inner.traits.examples
        units = np.arange(len(weights))
        if self.inner.traits.has_small_units and not self.traits.is_in_store:
            # A group is every so-manyth, and so a sample of all the data even if that is sorted.
            count = min(max(round((examples or 1) / self.held_rows), 1), len(units))
            return [units[first::count] for first in range(count)]
        if examples is None and len(units) > 1:  # Code's parts are taken to be like its first.
            examples = self._rows_of_the_first() * len(units)
        least, edges, size = self.held_rows * weights.sum() / (examples or 1), [], 0
        for unit, own in enumerate(weights[:-1].tolist(), 1):
            if (size := size + own) >= least:
                edges.append(unit)
                size = 0
        return np.split(units, edges)

    def _rows_of_the_first(self) -> int:
        with eagerly():
            tasks = self.inner.read(np.zeros(1, np.int64), ReadOptions(self.held_rows))
            return sum(length(task()) for task in itertools.islice(tasks, 1))

    def _packed(self, pieces: list[Rows], row_id: int, options: ReadOptions) -> Rows:
        """An example with no item takes no place."""
        rows, room = concatenate(pieces), self._pack.length
        lists, origins = self._made(rows, options.epoch)
        lengths = self._lengths(lists)
        lengths = pieces_of(lengths, room) if self._pack.split else lengths
        for row, number in np.argwhere(lengths > room)[:1].tolist():
            raise DataError(
                f"{self.runner.place(rows, int(origins[row]))}: feature "
                f"{stored_name(list(self.specs)[number])!r} has {lengths[row, number]:,} items, "
                f"more than {self._pack} holds. {TOO_LONG}"
            )
        if not len(lengths := lengths[lengths.any(axis=1)]):
            return {ID: np.zeros(0, np.int64)}
        places = packing(lengths, room)
        packed = {ID: np.full(count := int(places.rows.max()) + 1, row_id)}
        if options.is_counting:
            return packed
        self._flow += len(lengths), count
        for number, (path, spec) in enumerate(self.specs.items()):
            own, firsts = lengths[:, number], places.rows * room + places.starts[:, number]
            cells, inner = ranges(firsts, own), spec.shape[1:]
            values = np.full((count * room, *inner), filler(spec))
            values[cells] = ops.as_objects(lists["/".join(path)].values).reshape(-1, *inner)
            segments, positions = np.zeros((2, count * room), np.int32)
            segments[cells] = np.repeat(places.segments.astype(np.int32), own)
            positions[cells] = cells - np.repeat(firsts, own)
            for key, x in zip((path, *marks_of(path)), (values, segments, positions), strict=True):
                packed["/".join(key)] = ops.constant(x.reshape(count, room, *x.shape[1:]))
        return {ID: packed[ID], CELLS: self.decoder.batch_of(packed)}

    def _lengths(self, lists: Rows) -> np.ndarray:
        return np.stack([lists["/".join(path)].shapes[:, 0] for path in self.specs], axis=1)
