"""Reads a source whose last transforms run as it is decoded."""

import dataclasses
import functools

import tensorflow as tf

from input_gen.chains.finished import FinishedSource
from input_gen.order.options import Order
from input_gen.pipeline.read import Plan, Reading
from input_gen.runtime.site import Site
from input_gen.sources.decoder import Decoder


class Finishing(Reading):
    def __init__(self, source: FinishedSource, order: Order, site: Site, plan: Plan) -> None:
        order = dataclasses.replace(order, marks_epochs=bool(source.seeded_keys))
        self._source, self._inner = source, plan(source.inner, order, site)

    @functools.cached_property
    def decoder(self) -> Decoder:
        return self._source.finishing(self._inner.decoder)

    def blocks(self, start: int, size: int) -> tf.data.Dataset:
        return self._inner.blocks(start, size)

    def count(self) -> int | None:
        return self._inner.count()

    def length(self) -> int:
        return self._inner.length()
