"""Several sources as one. The pipeline mixes their stored rows, and this decodes the result."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from input_gen.base import fingerprints
from input_gen.base.errors import Mismatch
from input_gen.base.lazy import tf
from input_gen.base.modes import TRAIN
from input_gen.columns.blocks import Block
from input_gen.columns.collate import collate, is_same_in_every_batch, with_modest_padding
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.layouts import gather_rows, row_count
from input_gen.columns.merging import merged, without_rows
from input_gen.order.options import Order
from input_gen.runtime.graphs import require
from input_gen.runtime.seeds import seed_at
from input_gen.sources.decoder import Decoder
from input_gen.sources.members import of_member
from input_gen.sources.source import Flow, Input, Source, Traits
from input_gen.specs.feature_spec import example_shape, is_image
from input_gen.specs.schema import Columns, Schema

MEMBER = "member"
"""The column that says which member each row is from."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Member:
    """A source in a mixture.

    Attributes:
        order: Its own seed and way to be shuffled.
        prepare: Its own preprocessing of features and labels by a seed, if it has any.
    """

    name: str
    weight: float
    source: Input
    order: Order
    prepare: Callable[[Any, Any, tf.Tensor], tuple[Any, Any]] | None

    @property
    def place(self) -> str:
        return f"mixture member {self.name!r}"


class Mixture(Input):
    def __init__(self, members: Sequence[Member], schema: Schema, mode: str) -> None:
        self.members, self.mode = [x for x in members if x.weight or mode != TRAIN], mode
        traits = [member.source.traits for member in self.members]
        sizes = [each.examples for each in traits]
        self.traits = Traits(
            example_bytes=max(each.example_bytes for each in traits),
            examples=None if None in sizes else sum(filter(None, sizes)),
            needs_python=next((each.needs_python for each in traits if each.needs_python), None),
            is_in_store=any(each.is_in_store for each in traits),
            code=[code for each in traits for code in each.code],
            is_slow_to_fetch=any(each.is_slow_to_fetch for each in traits),
            class_names=traits[0].class_names,
            kept_pixels=next(filter(None, (each.kept_pixels for each in traits)), None),
            made_by=[steps for each in traits for steps in each.made_by],
        )
        self.decoder = _MixtureDecoder(schema, mode, self.members)

    def stored_sources(self) -> Iterator[tuple[str, Source]]:
        for member in self.members:
            yield from ((f"{member.place}, {at}", x) for at, x in member.source.stored_sources())

    def flows(self) -> Iterator[Flow]:
        return (flow for member in self.members for flow in member.source.flows())

    def first_faults(self) -> Iterator[Mismatch]:
        for member in self.members:
            yield from (fault.at(member.place) for fault in member.source.first_faults())

    def identity(self) -> object:
        return {m.name: [m.weight, m.order.seed, m.source.identity()] for m in self.members}

    def fingerprint(self) -> str:
        return fingerprints.of_values(sorted(m.source.fingerprint() for m in self.members))

    def arrangement(self) -> object:
        return [
            [
                m.name,
                m.weight,
                m.order.seed,
                m.order.shuffle,
                m.order.window,
                m.source.arrangement(),
            ]
            for m in self.members
        ]


class _MixtureDecoder(Decoder):
    """Each member decodes its own rows. Where members batch in different ways, it collates too."""

    def __init__(self, schema: Schema, mode: str, members: Sequence[Member]) -> None:
        super().__init__(schema, mode)
        decoders = [member.source.decoder for member in members]
        self._members, self._decoders = members, decoders
        has_steps = any(member.prepare for member in members)
        are_plain = not has_steps and all(
            _batching(x.schema) == _batching(schema) for x in decoders
        )
        # Then any member's decoder takes the rows of all.
        self._are_alike = are_plain and all(map(decoders[0].decodes_like, decoders[1:]))
        # Lists of images are columns of another build from files than from arrays.
        has_images = any(is_image(s) for each in decoders for s in each.schema.specs.values())
        self.collates = (
            not are_plain
            or any(each.collates or each.nests_lists for each in decoders)
            or (has_images and not self._are_alike)
        )
        pads = self.collates and not all(map(is_same_in_every_batch, schema.specs.values()))
        self.needs_single_batches = pads or any(x.needs_single_batches for x in decoders)
        self.is_random = has_steps or any(each.is_random for each in decoders)
        self.may_fail = any(each.may_fail for each in decoders)

    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        if self._are_alike:
            return self._decoders[0].decode(of_member(0, block), options)
        places = [tf.where(tf.equal(block[MEMBER], n))[:, 0] for n in range(len(self._members))]
        pieces = [
            self._of_member(n, gather_rows(of_member(n, block), rows), options)
            for n, rows in enumerate(places)
        ]
        return {
            key: merged([piece[key] for piece in pieces], places, self.schema.specs.get(key))
            for key in pieces[0]
        }

    def place(self, block: Block, row: int) -> str:
        number = int(block[MEMBER][row])
        own = self._decoders[number].place(of_member(number, block), row)
        return f"{self._members[number].place}, {own}"

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for member, decoder, rows, own in self._by_member(block):
            yield from (
                (int(rows[at]), fault.at(member.place)) for at, fault in decoder.faults(own)
            )

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        found = []
        for number, decoder in enumerate(self._decoders):
            rows = tf.where(tf.equal(block[MEMBER], number))[:, 0]
            found.append(decoder.faults_in_graph(gather_rows(of_member(number, block), rows)))
        return functools.reduce(tf.data.Dataset.concatenate, found)

    def _by_member(self, block: Block) -> Iterator[tuple[Member, Decoder, np.ndarray, Block]]:
        for number, pair in enumerate(zip(self._members, self._decoders, strict=True)):
            rows = np.flatnonzero(block[MEMBER] == number)
            yield *pair, rows, {key: x[rows] for key, x in of_member(number, block).items()}

    def _of_member(self, number: int, rows: Block, options: DecodeOptions) -> Columns:
        assert (
            options.seed is not None
        )  # Transforms run on the members, so the pipeline calls this.
        member, decoder = self._members[number], self._decoders[number]
        seed = seed_at(number, options.seed[0])
        options = options._replace(seed=seed, kept=member.source.traits.kept_pixels)
        decoded: Columns = {}

        def decode() -> Columns:
            columns, specs = decoder.decode(rows, options), decoder.schema.specs
            if self.collates:
                batch = decoder.schema.nest(collate(with_modest_padding(columns, specs), specs))
                batch = member.prepare(*batch, seed_at(1, seed[0])) if member.prepare else batch
                columns = self.schema.columns(*batch, f"Mixture member {member.name!r}")
            if member.prepare:
                problem = "changes the number of rows. Only that of the mixture itself may do so."
                is_whole = tf.equal(row_count(columns), row_count(rows))
                columns = require(
                    is_whole, columns, f"The preprocess_fn of {member.name} {problem}"
                )
            decoded.update(columns)
            return columns

        # Not every decoder takes a block without rows. `cond` traces its first branch first.
        return dict(tf.cond(row_count(rows) > 0, decode, lambda: without_rows(decoded)))


def _batching(schema: Schema) -> dict[str, tuple[Any, ...]]:
    """All in the specs that decides what a decoded column is, and what batch it makes."""
    return {
        key: (
            example_shape(s),
            s.dtype,
            s.is_sequence,
            s.layout,
            s.max_shape,
            s.truncate,
            s.pad_value,
            s.keep_box,
            s.keep_null,
        )
        for key, s in schema.specs.items()
    }
