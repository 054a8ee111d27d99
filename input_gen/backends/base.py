"""The base of the backends that open a `Source` of their own."""

import abc
import dataclasses
from collections.abc import Iterator
from typing import Any

from input_gen.base.modes import EVAL, as_mode
from input_gen.columns.layouts import examples_in
from input_gen.generator import InputGenerator, open_input
from input_gen.order.options import Order
from input_gen.order.shares import Shard
from input_gen.pipeline.job import BEGINNING, Job
from input_gen.pipeline.numpy_batches import numpy_batches
from input_gen.pipeline.placement import Placement
from input_gen.sources.source import Input


class Backend(InputGenerator):
    @abc.abstractmethod
    def _open(self, mode: str) -> Input: ...

    def read_examples(self, mode: str = EVAL) -> Iterator[Any]:
        """Yields each example once as NumPy values, unshuffled and before `preprocess_fn`."""
        opened = open_input(self, as_mode(mode))
        opened = dataclasses.replace(
            opened, preprocessors=[], order=Order(), remainder=None, bucket=None, service=None
        )
        job = Job(opened.checked(), Placement(Shard(), 1))
        return (each for batch in numpy_batches(job, BEGINNING) for each in examples_in(batch))
