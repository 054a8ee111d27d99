"""Decoded examples that are held as rows again, so that they can be shuffled like stored ones."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.columns.blocks import Block
from input_gen.columns.carriers import from_carriers
from input_gen.columns.handover import Signature
from input_gen.columns.varying import Varying
from input_gen.order.lanes import LANES
from input_gen.runtime.site import Site
from input_gen.sources.decoder import Decoder
from input_gen.sources.source import Traits
from input_gen.specs.schema import Columns, Schema

_BYTES_FOR_OPEN_PARTS = 2**28


class Growth(NamedTuple):
    """What a stored row comes to, on average: so many rows, of so many bytes together."""

    rows: float
    bytes: float


def made_traits(stored: Traits, growth: Growth, *, held_rows: int, maker: object) -> Traits:
    """`held_rows` says of how many stored rows an open part may hold the results."""
    examples = stored.examples and max(round(stored.examples * growth.rows), 1)
    size = max(round(growth.bytes / growth.rows), 1)
    most_open = max(int(_BYTES_FOR_OPEN_PARTS / (held_rows * growth.bytes)), 1)
    most_open = min(most_open, stored.most_open or LANES)
    return dataclasses.replace(
        stored,
        example_bytes=size,
        examples=examples,
        stored_bytes=stored.stored_bytes and size * (examples or 1),
        most_open=most_open if most_open < LANES else None,
        is_in_memory=False,
        needs_python=f"{maker} runs in the trainer's process",
    )


class MadeRowsDecoder(Decoder):
    """`signature` is that of the columns, and `stored` says where a row's id lies."""

    def __init__(self, schema: Schema, mode: str, signature: Signature, stored: Decoder) -> None:
        super().__init__(schema, mode)
        self._signature, self._stored, self.knows_row_bytes = signature, stored, True
        self.is_random = self.needs_single_batches = self.may_fail = self.can_refuse = False
        self.nests_lists = any(isinstance(x, Varying) and x.groups for x in signature.values())

    def decode(self, block: Block, seed: tf.Tensor | None, site: Site) -> Columns:
        return from_carriers(block, self._signature)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        return iter(())

    def place(self, block: Block, row: int) -> str:
        return self._stored.place(block, row)
