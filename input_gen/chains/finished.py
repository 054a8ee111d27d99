"""`FinishedSource`: the steps that make one example of each, as the end of decoding."""

import dataclasses
import functools
from collections.abc import Iterator

import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.chains.runner import Runner
from input_gen.chains.steps import Steps
from input_gen.columns.blocks import Block
from input_gen.columns.rows import EPOCH, ID
from input_gen.columns.varying import Varying
from input_gen.runtime.site import Site
from input_gen.sources.decoder import Decode, Decoder, StoredRows
from input_gen.sources.source import PartedSource, WrappedSource
from input_gen.specs.schema import Columns, Schema


class FinishedSource(WrappedSource):
    """Asks the pipeline for its inner source's rows, and decodes those with `finishing`.

    Attributes:
        seeded_keys: The columns that differ from epoch to epoch. If any do, rows need an `EPOCH`.
        nests_lists: See `Decoder`.
    """

    def __init__(self, inner: PartedSource, steps: Steps) -> None:
        super().__init__(inner)
        self.steps, runner = steps, Runner(inner, steps, crops_at_random=False)
        (schema, columns), varies = runner.sketched(lambda x: x[-1].without_unseen().whole())
        self.seeded_keys = {key for key, column in columns.items() if varies(column)}
        self.nests_lists = any(isinstance(x, Varying) and x.groups for x in columns.values())
        self.traits = dataclasses.replace(inner.traits, made_by=(*inner.traits.made_by, steps))
        self._schema = schema
        self.decoder = self.finishing(inner.decoder)

    def finishing(self, decoder: Decoder) -> Decoder:
        """A cache has another decoder than its source."""
        return _Finisher(self._schema, self, decoder)


class _Finisher(Decoder):
    def __init__(self, schema: Schema, source: FinishedSource, first: Decoder) -> None:
        super().__init__(schema, source.steps.mode)
        self._steps, self._first = source.steps, first
        self.is_random, self.needs_single_batches = first.is_random, first.needs_single_batches
        self.may_fail, self.can_refuse = first.may_fail, first.can_refuse
        self.refuses_only_marked_rows = first.refuses_only_marked_rows
        self.nests_lists, self.knows_row_bytes = source.nests_lists, first.knows_row_bytes
        self.shortcut = first.shortcut and functools.partial(self._finished, first.shortcut)

    @property
    def row_bytes(self) -> int:
        return max(super().row_bytes, self._first.row_bytes)

    def decode(self, block: Block, seed: tf.Tensor | None, site: Site) -> Columns:
        return self._finished(self._first.decode, block, seed, site)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        return self._first.faults(block)

    def place(self, block: Block, row: int) -> str:
        return self._first.place(block, row)

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        return self._first.faults_in_graph(block)

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        return self._first.records_in(block)

    def _finished(
        self, decode: Decode, block: Block, seed: tf.Tensor | None, site: Site
    ) -> Columns:
        columns, epochs = decode(block, seed, site), block.get(EPOCH, tf.zeros([], tf.int64))
        examples = self._steps.stages(self._first.schema, columns, block[ID], epochs)[-1]
        return examples.without_unseen().whole()[1]
