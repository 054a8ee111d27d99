"""Weighted sampling over other sources.

Rows are drawn in rounds, and each member's quota in each round is fixed by the weights alone. So
the shares hold exactly, and any position follows by arithmetic. Only a round's order is random.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from input_gen.pipeline.modes import TRAIN
from input_gen.pipeline.order import Order, Parts
from input_gen.pipeline.preprocess import Step, preprocess
from input_gen.pipeline.seeds import derive, seed_at, shuffled
from input_gen.pipeline.shard import Shard
from input_gen.pipeline.source import Source, StoredRows
from input_gen.records import fingerprints
from input_gen.records.blocks import Block, gather_rows, row_count, slice_rows
from input_gen.records.graphs import require
from input_gen.records.padding import pad_to, require_modest_padding
from input_gen.sources.members import of_member, shared_columns
from input_gen.specs.errors import Mismatch
from input_gen.specs.feature_spec import filler, padded_shape
from input_gen.specs.schema import Columns, Schema

_MEMBER = "member"
_ROUND_EXAMPLES, _ROUND_BYTES, _LEAST_ROUND_EXAMPLES = 4096, 2**23, 64
_ROUND_IF_SIZE_UNKNOWN = 256
_PERIOD_EXAMPLES = 2**20
"""The quotas repeat after about this many rows, which is how finely weights are resolved."""


@dataclasses.dataclass(frozen=True)
class Member:
    """A source in a mixture, with its own preprocessing and its own way to be shuffled."""

    name: str
    weight: float
    source: Source
    steps: Sequence[Step]
    order: Order

    def decode(self, block: Block, seed: tf.Tensor) -> tuple[Any, Any]:
        features, labels = self.source.schema.nest(self.source.decode(block, seed))
        return preprocess(self.steps, features, labels, self.source.mode, seed_at(1, seed[0]))


class MixedSource(Source):
    def __init__(self, members: Sequence[Member], schema: Schema, mode: str) -> None:
        self.members = [member for member in members if member.weight or mode != TRAIN]
        sources = [member.source for member in self.members]
        sizes = [source.parts.examples for source in sources]
        examples = None if None in sizes else sum(filter(None, sizes))
        row_bytes = max(source.parts.example_bytes for source in sources)
        local = any(source.parts.local for source in sources)
        super().__init__(schema, mode, Parts([1], row_bytes, examples, local=local))
        self.is_random = any(member.steps or member.source.is_random for member in self.members)
        self.may_fail_in_graph = any(source.may_fail_in_graph for source in sources)
        self.needs_python = next((s.needs_python for s in sources if s.needs_python), None)
        self.class_names = sources[0].class_names

    def stream(self, order: Order, start: int) -> tf.data.Dataset:
        if self.mode != TRAIN:
            return self._in_turn(order, start)
        if order.epochs and order.remote:
            raise ValueError("A mixture on a data service has no epochs. Leave num_epochs out.")
        size = int(
            np.clip(
                _ROUND_BYTES // self.parts.example_bytes, _LEAST_ROUND_EXAMPLES, _ROUND_EXAMPLES
            )
        )
        size = min(size, max(self.parts.examples or _ROUND_IF_SIZE_UNKNOWN, _LEAST_ROUND_EXAMPLES))
        drawn = _drawn_before_each_round([m.weight for m in self.members], size)
        first, skip = divmod(start, size)
        periods, phase = divmod(first, drawn.shape[1] - 1)
        streams = tuple(
            member.source.stream(self._order_of(member, order), int(periods * own[-1] + own[phase]))
            .prefetch(1)
            .rebatch(np.roll(np.diff(own), -phase))
            for member, own in zip(self.members, drawn, strict=True)
        )

        def mix(number: tf.Tensor, blocks: tuple[Block, ...]) -> Block:
            owners = tf.concat([tf.fill([row_count(b)], n) for n, b in enumerate(blocks)], axis=0)
            return _merge(blocks, shuffled(owners, seed_at(order.key("mixture"), number)))

        rounds = tf.data.Dataset.zip(streams).enumerate(first).map(mix)
        if order.epochs:
            return slice_rows(rounds, skip, self.length(order) - first * size)
        return slice_rows(rounds, skip) if skip else rounds

    def decode(self, block: Block, seed: tf.Tensor) -> Columns:
        first, *others = self.members
        is_plain = not any(member.steps for member in self.members)
        if is_plain and all(first.source.decodes_like(other.source) for other in others):
            return self._decode_member(first, of_member(0, block), seed)
        positions = [tf.where(tf.equal(block[_MEMBER], n))[:, 0] for n in range(len(self.members))]
        pieces = [
            self._decode_member(member, gather_rows(of_member(n, block), rows), seed_at(n, seed[0]))
            for n, (member, rows) in enumerate(zip(self.members, positions, strict=True))
        ]
        columns = {}
        for key in pieces[0]:
            batches = [piece[key] for piece in pieces]
            spec = self.schema.specs.get(key)
            if spec and None in padded_shape(spec):
                sizes = tf.reduce_max([tf.shape(x) for x in batches], axis=0)[1:]
                real = tf.add_n([tf.size(x, tf.int64) for x in batches])
                largest = tf.unstack(require_modest_padding(sizes, row_count(block), real, spec))
                batches = [pad_to(x, [tf.shape(x)[0], *largest], filler(spec)) for x in batches]
            merged = tf.dynamic_stitch([tf.cast(rows, tf.int32) for rows in positions], batches)
            columns[key] = tf.ensure_shape(merged, self.schema.signature()[key].shape)
        return columns

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        for number, member in enumerate(self.members):
            rows = np.flatnonzero(block[_MEMBER] == number)
            own = {key: column[rows] for key, column in of_member(number, block).items()}
            for row, fault in member.source.faults(own):
                yield int(rows[row]), fault.at(f"mixture member {member.name!r}")

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        found = []
        for number, member in enumerate(self.members):
            rows = tf.where(tf.equal(block[_MEMBER], number))[:, 0]
            found.append(member.source.faults_in_graph(gather_rows(of_member(number, block), rows)))
        return functools.reduce(tf.data.Dataset.concatenate, found)

    def first_faults(self) -> Iterator[Mismatch]:
        for member in self.members:
            for fault in member.source.first_faults():
                yield fault.at(f"mixture member {member.name!r}")

    def count(self, shard: Shard) -> int | None:
        whose = Shard() if self.mode == TRAIN else shard
        counts = [member.source.count(whose) for member in self.members]
        if None in counts:
            return None
        total = sum(filter(None, counts))
        return len(range(shard.index, total, shard.count)) if self.mode == TRAIN else total

    def length(self, order: Order) -> int:
        if self.mode != TRAIN:
            return sum(
                member.source.length(self._order_of(member, order)) for member in self.members
            )
        total = sum(member.source.length(Order()) for member in self.members)
        return len(range(order.shard.index, total, order.shard.count)) * (order.epochs or 0)

    def identity(self) -> object:
        return {m.name: [m.weight, m.order.seed, m.source.identity()] for m in self.members}

    def fingerprint(self) -> str:
        return fingerprints.of_values(sorted(m.source.fingerprint() for m in self.members))

    def arrangement(self, order: Order) -> str:
        facts = [
            [m.name, m.weight, m.order.seed, m.source.arrangement(self._order_of(m, order))]
            for m in self.members
        ]
        return fingerprints.of_values(facts)[:8]

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        for number, member in enumerate(self.members):
            rows = block[_MEMBER] == number
            yield from member.source.records_in(
                {key: column[rows] for key, column in of_member(number, block).items()}
            )

    def _order_of(self, member: Member, order: Order) -> Order:
        shard, examples = order.shard, member.source.parts.examples
        if self.mode == TRAIN and examples is not None and examples < 64 * shard.count:
            # Hosts that a tiny member cannot reach would have to do without it, so they share.
            hosts = min(shard.count, member.source.count(Shard()) or shard.count)
            shard = Shard(shard.index % hosts, hosts)
        return dataclasses.replace(
            order,
            shard=shard,
            seed=derive(order.seed, member.name, member.order.seed),
            shuffle=order.shuffle and member.order.shuffle,
            window=member.order.window or order.window,
            epochs=None if self.mode == TRAIN else 1,
        )

    def _in_turn(self, order: Order, start: int) -> tf.data.Dataset:
        streams = []
        for member in self.members:
            own = self._order_of(member, order)
            skip = min(start, member.source.length(own)) if start else 0
            streams.append(member.source.stream(own, skip))
            start -= skip

        def widened(number: int) -> tf.data.Dataset:
            def widen(block: Block) -> Block:
                blocks = [tf.nest.map_structure(_no_rows, s.element_spec) for s in streams]
                blocks[number] = block
                return _merge(blocks, tf.fill([row_count(block)], number))

            return streams[number].map(widen)

        return functools.reduce(tf.data.Dataset.concatenate, map(widened, range(len(streams))))

    def _decode_member(self, member: Member, rows: Block, seed: tf.Tensor) -> Columns:
        def decode() -> Columns:
            origin = f"Mixture member {member.name!r}"
            columns = self.schema.columns(*member.decode(rows, seed), origin)
            if not member.steps:
                return columns
            problem = "changes the number of rows. Only that of the mixture itself may do so."
            is_whole = tf.equal(row_count(columns), row_count(rows))
            return dict(require(is_whole, columns, f"The preprocess_fn of {member.name} {problem}"))

        return dict(
            tf.cond(
                row_count(rows) > 0,
                decode,
                lambda: tf.nest.map_structure(_no_rows, self.schema.signature()),
            )
        )


def _no_rows(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.zeros([0, *(size or 0 for size in spec.shape[1:])], spec.dtype)


def _merge(blocks: Sequence[Block], owners: tf.Tensor) -> Block:
    """One block in which each member's rows lie where `owners` says."""
    rows = tf.dynamic_partition(tf.range(tf.size(owners)), owners, len(blocks))
    merged = {_MEMBER: owners}
    for name, own in shared_columns(blocks).items():
        like = next(iter(own.values()))
        pieces = [
            own[n] if n in own else tf.zeros([tf.size(at), *like.shape[1:]], like.dtype)
            for n, at in enumerate(rows)
        ]
        merged[name] = tf.ensure_shape(tf.dynamic_stitch(rows, pieces), [None, *like.shape[1:]])
    return merged


def _drawn_before_each_round(weights: Sequence[float], size: int) -> np.ndarray:
    """`[members, rounds + 1]`: how many rows each has given, over one period of rounds."""
    left = np.arange(_PERIOD_EXAMPLES // size + 1, dtype=np.int64) * size
    drawn = {}
    # Each takes its share of what the others have left, so counts never fall and always add up.
    by_weight = sorted(range(len(weights)), key=weights.__getitem__)
    for rank, member in enumerate(by_weight):
        share = weights[member] / sum(weights[other] for other in by_weight[rank:])
        quota = max(round(share * left[-1]), 1)
        drawn[member] = (left * quota + left[-1] // 2) // left[-1]
        left = left - drawn[member]
    return np.stack([drawn[member] for member in range(len(weights))])
