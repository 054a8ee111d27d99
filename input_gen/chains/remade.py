"""`RemadeSource`: the examples that transforms make of decoded rows."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.chains.chunks import TransformedChunks, chunks_of
from input_gen.chains.made_rows import Growth, MadeRowsDecoder, made_traits
from input_gen.chains.maker import Maker
from input_gen.chains.steps import IDENTITY, Steps
from input_gen.chains.transformed import TransformedSource
from input_gen.columns.carriers import carrier_signature, to_carriers
from input_gen.columns.handover import NUMBERS
from input_gen.columns.rows import ID, Rows
from input_gen.columns.store import block_bytes
from input_gen.order.by_chunks import Chunks
from input_gen.order.options import Order
from input_gen.order.shares import Slice
from input_gen.order.sizes import window_examples
from input_gen.sources.source import PartedSource, Visit
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.schema import Columns, Schema
from input_gen.transforms.examples import Examples

_MEASURED_ROWS, _BYTES_MADE_TOGETHER = 15, 2**23


class RemadeSource(TransformedSource):
    """Each row has the id of the stored row that it comes from."""

    def __init__(self, stored: PartedSource, steps: Steps) -> None:
        self._make = maker = Maker(stored, steps, _with_identities)
        super().__init__(runner := maker.runner, has_fixed_counts=not maker.origins_vary)
        self._origins = runner.compiled(lambda stages: stages[-1].origins)
        self._growth = growth = _measured(maker)
        runner.piece_rows = max(min(runner.piece_rows, int(_BYTES_MADE_TOGETHER / growth.bytes)), 1)
        columns = tf.nest.map_structure(_spec_of, maker.sketched)
        self.signature = {ID: NUMBERS, **carrier_signature(columns)}
        self.decoder = MadeRowsDecoder(maker.specs, steps.mode, columns, stored.decoder)
        self.traits = dataclasses.replace(
            made_traits(self.traits, growth, held_rows=1, maker=list(steps)[-1]),
            repeats_itself=stored.traits.repeats_itself and not maker.varies(maker.sketched),
        )

    def transformed(self, rows: Rows, epoch: int) -> tuple[Rows | None, np.ndarray]:
        columns, origins = self._make(rows, epoch)
        return {ID: rows[ID][origins], **to_carriers(columns)} if len(origins) else None, origins

    def origins(self, rows: Rows) -> np.ndarray:
        return np.asarray(self.runner.explained(self._origins, rows, 0))

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        size = max(round(visit.block_rows / self._growth.rows), 1)
        return super().read(piece, dataclasses.replace(visit, block_rows=size))

    def chunks(self, order: Order) -> Chunks | None:
        """So many stored rows at a time that what comes of them is a window."""
        own, stored = self.traits, self.inner.traits
        window = order.window or window_examples(own.example_bytes, own.stored_bytes)
        rows = max(round(window / self._growth.rows), 1)
        if not order.window:
            rows = min(rows, window_examples(stored.example_bytes, stored.stored_bytes))
        found = chunks_of(self.inner, order, rows, rows)
        return found and TransformedChunks(self, found, needs_ids=True)

    def first_faults(self) -> Iterator[Mismatch]:
        return iter(())  # They were raised when it was opened.

    def arrangement(self) -> object:
        return [self.inner.arrangement(), self.traits.example_bytes]


def _with_identities(examples: Examples) -> tuple[Schema, Columns]:
    return examples.with_rider(IDENTITY, FeatureSpec((), tf.int64), examples.identities).whole()


def _measured(maker: Maker) -> Growth:
    results = maker.first_results(_MEASURED_ROWS)
    sizes = [(stored, made, block_bytes(columns)) for stored, columns, made in results]
    stored, made, size = np.sum(sizes or [(1, 1, 1)], axis=0).tolist()
    return Growth(made / stored, size / stored)


def _spec_of(tensor: tf.Tensor) -> tf.TensorSpec:
    return tf.TensorSpec([None, *tensor.shape[1:].as_list()], tensor.dtype)
