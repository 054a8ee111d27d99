"""`Finish`: the transforms that make one example of each, as the end of decoding."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from input_gen.base.errors import Mismatch
from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.handover import Signature, vector
from input_gen.columns.rows import EPOCH, ID
from input_gen.columns.varying import Varying
from input_gen.sources.decoder import Decode, Decoder
from input_gen.sources.source import ReadOptions, Source, Task, Traits, Wrapper, with_epochs
from input_gen.specs.schema import Columns
from input_gen.stages.runner import Runner
from input_gen.stages.transform_list import TransformList


class Finish(Wrapper):
    """It changes the rows' decoder, and tells that which epoch each row is in."""

    def __init__(self, inner: Source, steps: TransformList) -> None:
        super().__init__(inner)
        self._steps, self.decoder = steps, _Finisher(inner, steps)

    @functools.cached_property
    def signature(self) -> Signature:  # type: ignore[override]
        return {**self.inner.signature, EPOCH: vector("int64")}

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        return with_epochs(self.inner.read(units, options), options)

    def divided(self, share: Callable[[Source], Source]) -> Source:
        return self.over(self.inner.divided(share))

    def _traits(self, inner: Traits) -> Traits:
        return inner.replace(made_by=(*inner.made_by, self._steps))


class _Finisher(Decoder):
    def __init__(self, source: Source, steps: TransformList) -> None:
        runner, first = Runner(source, steps), source.decoder
        (schema, columns), varies = runner.sketched(lambda x: x[-1].without_unseen().whole())
        super().__init__(schema, steps.mode)
        self._steps, self._first = steps, first
        self.seeded_keys = {key for key, column in columns.items() if varies(column)}
        if first.seeded_keys:  # A function may compute any column from those.
            self.seeded_keys = set(columns)
        self.nests_lists = any(isinstance(x, Varying) and x.groups for x in columns.values())
        self.is_random, self.needs_single_batches = first.is_random, first.needs_single_batches
        self.may_fail, self.row_bytes = first.may_fail, max(self.row_bytes, first.row_bytes)
        self.stacker = first.stacker
        self.shortcut = first.shortcut and functools.partial(self._finished, first.shortcut)

    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        return self._finished(self._first.decode, block, options)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        return self._first.faults(block)

    def place(self, block: Block, row: int) -> str:
        return self._first.place(block, row)

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        return self._first.faults_in_graph(block)

    def _finished(self, decode: Decode, block: Block, options: DecodeOptions) -> Columns:
        columns = decode(block, options)
        examples = self._steps.applied(self._first.schema, columns, block[ID], block[EPOCH])[-1]
        return examples.without_unseen().whole()[1]
