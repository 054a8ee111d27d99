"""`PackedSource`: rows that `Pack` has filled.

Examples are packed in fixed groups of a few thousand. So a group gives the same rows in every
epoch, and those are counted, shuffled and divided among hosts like any stored rows.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from input_gen.base.errors import DataError, Mismatch
from input_gen.chains.chunks import TransformedChunks, chunks_of
from input_gen.chains.made_rows import Growth, MadeRowsDecoder, made_traits
from input_gen.chains.maker import Maker
from input_gen.chains.steps import Steps
from input_gen.chains.transformed import TransformedSource
from input_gen.columns.handover import NUMBERS
from input_gen.columns.rows import ID, Rows, first_id, in_groups, in_pieces, length, ranges
from input_gen.columns.store import block_bytes
from input_gen.columns.varying import Varying
from input_gen.order.by_chunks import Chunks, Held, held_together
from input_gen.order.options import Order
from input_gen.order.packs import Packing, packing
from input_gen.order.shares import Slice
from input_gen.order.sizes import window_examples
from input_gen.sources.source import PartedSource, Visit, rows_of, sizes_of
from input_gen.specs.feature_spec import FeatureSpec, filler
from input_gen.specs.schema import Schema, stored_name
from input_gen.specs.structure import Path
from input_gen.transforms.examples import Examples
from input_gen.transforms.pack import TOO_LONG, Pack, lists_to_pack, marks_of, marks_spec

# A group's last row is half empty on average, and few examples leave little to choose from.
_EXAMPLES_IN_A_GROUP, _ROWS_IN_A_GROUP, _MOST_GROUP_BYTES = 2048, 256, 2**24
_MEASURED_ROWS, _LEAST_GROUPS_IN_A_WINDOW = 63, 2


class PackedSource(TransformedSource):
    """Its parts are runs of the stored ones, each long enough for a group.

    Attributes:
        group_rows: How many stored rows make a group.
        flow: How many examples it has packed so far, and into how many rows.
    """

    def __init__(self, stored: PartedSource, steps: Steps, pack: Pack) -> None:
        def finish(examples: Examples) -> tuple[dict[Path, FeatureSpec], dict[str, Varying]]:
            found = lists_to_pack(examples, pack).items()
            return {path: x[0] for path, x in found}, {"/".join(path): x[1] for path, x in found}

        self._make = maker = Maker(stored, steps, finish)
        lengths_vary = maker.varies([each.shapes for each in maker.sketched.values()])
        super().__init__(maker.runner, has_fixed_counts=not lengths_vary, also=[pack])
        self.pack, self._lists, self.flow = pack, maker.specs, np.zeros(2, np.int64)
        marks = {mark: marks_spec(pack) for path in self._lists for mark in marks_of(path)}
        schema = Schema.from_leaves(self._lists | marks)
        columns = {key: tf.TensorSpec([None, *x.shape], x.dtype) for key, x in schema.specs.items()}
        self.signature = {ID: NUMBERS, **columns}
        self.decoder = MadeRowsDecoder(schema, steps.mode, columns, stored.decoder)
        growth, self.group_rows = self._measured()
        self._runs = _runs_of_parts(stored, self.group_rows)
        self.sizes = [sum(stored.sizes[part] for part in run) for run in self._runs]
        self.traits = dataclasses.replace(
            made_traits(self.traits, growth, held_rows=self.group_rows, maker=pack),
            repeats_itself=stored.traits.repeats_itself and not maker.varies(maker.sketched),
            is_regrouped=True,
        )

    def transformed(self, rows: Rows, epoch: int) -> tuple[Rows | None, np.ndarray]:
        """`rows` are one group. A packed row has the place of the group's first."""
        lists, lengths, places = self._planned(rows, epoch)
        if places is None:
            return None, np.zeros(0, np.int64)
        count, room = int(places.rows.max()) + 1, self.pack.length
        self.flow += len(lengths), count
        packed = {ID: np.full(count, rows[ID][0])}
        for number, (path, spec) in enumerate(self._lists.items()):
            own, firsts = lengths[:, number], places.rows * room + places.starts[:, number]
            cells, inner = ranges(firsts, own), spec.shape[1:]
            values = np.full((count * room, *inner), filler(spec))
            values[cells] = lists["/".join(path)].values.reshape(-1, *inner)
            segments, positions = np.zeros((2, count * room), np.int32)
            segments[cells] = np.repeat(places.segments.astype(np.int32), own)
            positions[cells] = cells - np.repeat(firsts, own)
            for key, x in zip((path, *marks_of(path)), (values, segments, positions), strict=True):
                packed["/".join(key)] = x.reshape(count, room, *x.shape[1:])
        return packed, np.zeros(count, np.int64)

    def origins(self, rows: Rows) -> np.ndarray:
        places = self._planned(rows, 0)[2]
        return np.zeros(0 if places is None else places.rows.max() + 1, np.int64)

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        def numbered(blocks: Iterator[Rows]) -> Iterator[Rows]:
            first = first_id(piece.part)
            for rows in blocks:
                yield rows | {ID: np.arange(first, first := first + length(rows), dtype=np.int64)}

        # Hosts that share a part divide its packed rows, which thus do not depend on their number.
        return rows_of(piece, numbered(super().read(Slice(piece.part), visit)))

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int] | None:
        whole = super().count([Slice(piece.part) for piece in pieces], visit)
        return None if whole is None else sizes_of(pieces, whole)

    def chunks(self, order: Order) -> Chunks | None:
        if not (stored := chunks_of(self.inner, order, None, self.group_rows)):
            return None
        traits, examples = self.traits, self.inner.traits.examples or 1
        groups = min(max(round(examples / self.group_rows), 1), stored.count)
        window = order.window or window_examples(traits.example_bytes, traits.stored_bytes)
        per_window = round(window * groups / (traits.examples or 1))
        return _Groups(self, stored, groups, max(per_window, _LEAST_GROUPS_IN_A_WINDOW))

    def first_faults(self) -> Iterator[Mismatch]:
        return iter(())  # They were raised when it was opened.

    def arrangement(self) -> object:
        return [self.inner.arrangement(), self.group_rows]

    def _weights_as_stored(self) -> Sequence[int]:
        stored = self.inner.weights(exact=False)
        return [sum(stored[part] for part in run) for run in self._runs]

    def _pieces(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        visit = dataclasses.replace(visit, block_rows=self.group_rows)
        parts = (self.inner.read(Slice(part), visit) for part in self._runs[piece.part])
        return in_groups(itertools.chain.from_iterable(parts), self.group_rows)

    def _planned(self, rows: Rows, epoch: int) -> tuple[Rows, np.ndarray, Packing | None]:
        """The lists, their lengths, and their places. An example with no item takes no place."""
        lists, origins = self._make(rows, epoch)
        lengths = self._lengths(lists)
        for row, number in np.argwhere(lengths > self.pack.length)[:1].tolist():
            raise DataError(
                f"{self.runner.place(rows, int(origins[row]))}: feature "
                f"{stored_name(list(self._lists)[number])!r} has {lengths[row, number]:,} items, "
                f"more than {self.pack} holds. {TOO_LONG}"
            )
        lengths = lengths[lengths.any(axis=1)]
        return lists, lengths, packing(lengths, self.pack.length) if len(lengths) else None

    def _lengths(self, lists: Rows) -> np.ndarray:
        return np.stack([lists["/".join(path)].shapes[:, 0] for path in self._lists], axis=1)

    def _measured(self) -> tuple[Growth, int]:
        """What a stored row comes to, and how many of them make a group."""
        sizes = [
            (stored, made, self._lengths(lists).max(axis=1, initial=0).sum(), block_bytes(lists))
            for stored, lists, made in self._make.first_results(_MEASURED_ROWS)
        ]
        stored, made, items, size = np.maximum(np.sum(sizes or [(1,) * 4], axis=0), 1).tolist()
        rows = items / self.pack.length
        groups = min(made / _EXAMPLES_IN_A_GROUP, rows / _ROWS_IN_A_GROUP)
        group_rows = max(round(stored / max(groups, size / _MOST_GROUP_BYTES)), 1)
        return Growth(rows / stored, rows * self.decoder.row_bytes / stored), group_rows


def _runs_of_parts(stored: PartedSource, group_rows: int) -> list[range]:
    parts, examples = len(stored.sizes), stored.traits.examples
    if examples is None and parts > 1:  # Code's parts are taken to be like its first.
        examples = sum(stored.count([Slice(0)], Visit()) or [group_rows]) * parts
    least = group_rows * sum(stored.sizes) / (examples or 1)
    edges, size = [0], 0
    for part, own in enumerate(stored.sizes, 1):
        if (size := size + own) >= least or part == parts:
            edges.append(part)
            size = 0
    return list(itertools.starmap(range, itertools.pairwise(edges)))


class _Groups(TransformedChunks):
    """A group is every so-manyth stored chunk, so each is a sample of all the data."""

    _source: PackedSource

    def __init__(self, source: PackedSource, stored: Chunks, count: int, per_window: int) -> None:
        super().__init__(source, stored, needs_ids=source.runner.steps.needs_ids)
        self.count, self.per_window = count, per_window

    def _transformed(self, chunks: np.ndarray, epoch: int) -> Held:
        pack = functools.partial(self._packed, epoch=epoch)
        groups = self._source.for_each(pack, map(self._read_group, chunks))
        sizes = np.array([sum(map(length, each)) for each in groups], np.int64)
        return held_together(sizes, [rows for each in groups for rows in each])

    def _count(self, chunks: np.ndarray) -> np.ndarray:
        def count(pieces: list[Rows]) -> int:
            return sum(len(self._source.origins(rows)) for rows in pieces)

        return np.array(self._source.for_each(count, map(self._read_group, chunks)), np.int64)

    def _packed(self, pieces: list[Rows], epoch: int) -> list[Rows]:
        return list(filter(None, (self._source.transformed(x, epoch)[0] for x in pieces)))

    def _read_group(self, number: int) -> list[Rows]:
        """Its stored rows: one piece, unless they are far more than was expected."""
        held = self._stored.read(np.arange(number, self._stored.count, self.count))
        rows = held.take(np.arange(count)) if (count := int(held.sizes.sum())) else None
        return list(in_pieces(rows, 2 * self._source.group_rows)) if rows else []
