"""The base of the backends that open a `Source` of their own."""

import abc
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from input_gen.generator import InputGenerator
from input_gen.pipeline.batch import decoded_runs
from input_gen.pipeline.modes import EVAL, as_mode
from input_gen.pipeline.order import Order
from input_gen.pipeline.source import Source
from input_gen.records.blocks import Block
from input_gen.records.graphs import iterate


class Backend(InputGenerator):
    @abc.abstractmethod
    def _open(self, mode: str) -> Source: ...

    def read_examples(self, mode: str = EVAL) -> Iterator[Any]:
        """Yields one pass of single examples as NumPy values, before any preprocessing."""
        source = self._checked_source(as_mode(mode))

        def decode(_: tf.Tensor, row: Block) -> Any:
            columns = source.decode(row, tf.zeros([2], tf.int64))
            features, labels = source.schema.nest({key: x[0] for key, x in columns.items()})
            return features if labels is None else (features, labels)

        return iterate(lambda: decoded_runs(source, source.stream(Order(), 0), 1, decode))
