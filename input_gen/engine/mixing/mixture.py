"""Several sources as one. Each member decodes its own rows of a run, and this merges them."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from input_gen.engine.columns.collate import is_same_in_every_batch
from input_gen.engine.columns.stacking import merged
from input_gen.engine.columns.stacks import Stack, StackSpec
from input_gen.engine.decoder import DecoderFacts
from input_gen.engine.executor import Executor
from input_gen.engine.mixing.member_stacks import Conform, Prepare, conformed
from input_gen.engine.source import Access, Flow, Input, Medium, Origin, Run, Size, Source
from input_gen.errors import DataError, Mismatch
from input_gen.io import fingerprints
from input_gen.modes import TRAIN
from input_gen.order.options import Order
from input_gen.order.seeds import derive
from input_gen.specs.feature_spec import example_shape
from input_gen.specs.schema import Schema


@dataclasses.dataclass(frozen=True, kw_only=True)
class Member:
    """A source in a mixture.

    Attributes:
        order: Its own seed and way to be shuffled.
        prepare: Its own preprocessing, if it has any.
    """

    name: str
    weight: float
    source: Input
    order: Order
    prepare: Prepare | None

    @property
    def place(self) -> str:
        return f"mixture member {self.name!r}"

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"{self.place}, {error}") from error.__cause__


class MixedDecoding(DecoderFacts):
    """How the members' stacks become the mixture's.

    Attributes:
        collates: Whether each member first batches its rows in its own way.
    """

    def __init__(self, schema: Schema, members: Sequence[Member]) -> None:
        super().__init__(schema)
        self._members = members
        decoders = [member.source.decoder for member in members]
        has_steps = any(member.prepare for member in members)
        are_batched_alike = all(_batching(each.schema) == _batching(schema) for each in decoders)
        self.collates: bool = has_steps or not are_batched_alike
        self.collates |= any(isinstance(x, MixedDecoding) and x.collates for x in decoders)
        pads = self.collates and not all(map(is_same_in_every_batch, schema.specs.values()))
        self.needs_single_batches = (
            has_steps or pads or any(each.needs_single_batches for each in decoders)
        )
        self.is_random = has_steps or any(each.is_random for each in decoders)
        self.has_images = any(each.has_images for each in decoders)
        self.is_slow = has_steps or any(each.is_slow for each in decoders)

    @property
    def stack_specs(self) -> Sequence[StackSpec]:  # type: ignore[override]
        return self._plan[0]

    @property
    def conform(self) -> Sequence[Conform]:
        """For each member, from its stacks to the mixture's."""
        return self._plan[1]

    @functools.cached_property
    def _plan(self) -> tuple[Sequence[StackSpec], Sequence[Conform]]:
        own = [(each.name, each.source.decoder, each.prepare) for each in self._members]
        return conformed(self.schema, own, collates=self.collates)


class Mixture(Input):
    """Its runs have a part for each member, which is `None` if that gives no row."""

    decoder: MixedDecoding

    def __init__(self, members: Sequence[Member], schema: Schema, mode: str) -> None:
        self.members = [member for member in members if member.weight or mode != TRAIN]
        self.mode = mode
        sources = [member.source for member in self.members]
        counts = [source.size.examples for source in sources]
        self.size = Size(
            example_bytes=max(source.size.example_bytes for source in sources),
            examples=None if None in counts else sum(filter(None, counts)),
        )
        if any(source.access.medium is Medium.STORE for source in sources):
            self.access = Access(Medium.STORE)
        origins = [source.origin for source in sources]
        self.origin = Origin(
            made_by=[steps for origin in origins for steps in origin.made_by],
            code=[code for origin in origins for code in origin.code],
            needs_python=next(filter(None, (origin.needs_python for origin in origins)), None),
        )
        self.class_names = sources[0].class_names
        self.decoder = MixedDecoding(schema, self.members)

    @property
    def is_slow_to_fetch(self) -> bool:
        return any(member.source.is_slow_to_fetch for member in self.members)

    @property
    def executor(self) -> Executor:
        if any(code.turns for code in self.origin.code):  # Its tasks would hold threads up.
            return Executor(0)
        return Executor(max(member.source.executor.threads for member in self.members))

    def decoded(self, run: Run) -> list[Stack]:
        pieces = []
        places = []
        for number, member in enumerate(self.members):
            part = run.parts[number]
            if not part:
                continue
            with member.blamed():
                stacks = member.source.decoded(part)
            place = functools.partial(self._place_in_a_part, member, part)
            pieces.append(self.decoder.conform[number](stacks, derive(run.seed, number), place))
            places.append(np.flatnonzero(run.owners == number))
        return merged(pieces, self.decoder.stack_specs, places)

    def place_in(self, run: Run, row: int) -> str:
        number = run.owners[row]
        own_row = int(np.count_nonzero(run.owners[:row] == number))
        return self._place_in_a_part(self.members[number], run.parts[number], own_row)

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
        found = []
        for member in self.members:
            order = member.order
            options = [member.name, member.weight, order.seed, order.shuffle, order.window]
            found.append([*options, member.source.arrangement()])
        return found

    @staticmethod
    def _place_in_a_part(member: Member, part: Run, row: int) -> str:
        return f"{member.place}, {member.source.place_in(part, row)}"


def _batching(schema: Schema) -> dict[str, tuple[Any, ...]]:
    """All in the specs that decides what a decoded column is, and what batch it makes."""
    found = {}
    for key, spec in schema.specs.items():
        padding = spec.layout, spec.max_shape, spec.truncate, spec.pad_value
        kept = spec.keep_box, spec.keep_null
        found[key] = example_shape(spec), spec.dtype, spec.is_sequence, *padding, *kept
    return found
