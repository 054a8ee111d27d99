"""What the pipeline needs from the data of one mode. Backends supply it; the stages do the rest."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from input_gen.pipeline.modes import TRAIN
from input_gen.pipeline.order import Layout, Order, Parts, ReadSlice, read_in_order
from input_gen.pipeline.shard import Shard, Slice, share_of
from input_gen.records import fingerprints
from input_gen.records.blocks import ID, Block, gather_rows, row_count, split_id, without_empty
from input_gen.records.graphs import iterate
from input_gen.records.parse import Parser, has_random_fit
from input_gen.specs.errors import DataError, Mismatch
from input_gen.specs.schema import Columns, Schema

Decode = Callable[[Block, tf.Tensor], Columns]

_MANY_BAD_EXAMPLES = 4096


class StoredRows(NamedTuple):
    """Rows of a block: their records, empty where they have none, and the words that place each."""

    parser: Parser
    records: Sequence[bytes]
    place: Callable[[int], str]


class Source(abc.ABC):
    """A stream of raw blocks, and the means to turn their rows into tensors.

    Attributes:
        schema: What `decode` gives.
        parts: The size of the data.
        shortcut: A quicker `decode` that is tried first, and may refuse good rows; or `None`.
        is_random: Whether `decode` uses its seed.
        may_fail_in_graph: Whether `decode` can raise errors that do not say where the fault is.
        needs_python: Why the graph cannot run in another process, or `None` if it can.
        content_key: Text that changes whenever the data does, or `None` if there is none.
        class_names: The names of the classes, by stored key.
    """

    def __init__(self, schema: Schema, mode: str, parts: Parts) -> None:
        self.schema, self.mode, self.parts = schema, mode, parts
        self.is_random = mode == TRAIN and has_random_fit(schema.specs)
        self.shortcut: Decode | None = None
        self.may_fail_in_graph = True
        self.needs_python: str | None = None
        self.content_key: str | None = None
        self.class_names: dict[str, Sequence[str]] = {}

    @abc.abstractmethod
    def stream(self, order: Order, start: int) -> tf.data.Dataset:
        """One host's blocks in order, from row `start` on."""

    @abc.abstractmethod
    def decode(self, block: Block, seed: tf.Tensor) -> Columns:
        """The rows of a block as a batch."""

    @abc.abstractmethod
    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        """The rows of a block of NumPy arrays that `decode` refuses, each with its faults."""

    def decodes_like(self, other: "Source") -> bool:
        """Whether its blocks have the same columns as another's, and `decode` does the same."""
        return False

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        """A message for a row that `decode` refuses, found without Python, where that can be."""
        return tf.data.Dataset.from_tensors("").take(0)

    @abc.abstractmethod
    def first_faults(self) -> Iterator[Mismatch]:
        """The faults that a quick look at the first examples shows."""

    @abc.abstractmethod
    def count(self, shard: Shard) -> int | None:
        """The examples in one pass of a shard, or `None` if only running the pass would tell."""

    @abc.abstractmethod
    def identity(self) -> object:
        """The data's names and sizes in plain values. Release 0.1 knew data by these alone."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A digest of the data's sizes and of samples of it, the same on every host."""

    def arrangement(self, order: Order) -> str:
        """A digest of all else in the source that decides the order."""
        sizes = self.parts.weights
        layout = dataclasses.astuple(Layout.choose(self.parts, len(sizes), order))
        return fingerprints.of_values(sizes, layout if order.shuffle else None)[:8]

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        """The serialized records behind a block of NumPy arrays, for checks that decoding skips."""
        return iter(())

    def length(self, order: Order) -> int:
        """The rows in a stream that ends."""
        assert order.epochs
        count = self.count(order.shard)
        if count is not None:
            return count * order.epochs
        return int(sum(iterate(lambda: self.stream(order, 0).map(row_count))))


class PartedSource(Source):
    """A source that is a list of parts, each of which can be read by itself."""

    repeats_itself = True
    """Whether every pass holds the same examples."""
    most_skipped = 0
    """How many bad examples a pass may leave out."""
    can_be_bad = True
    """Whether `decode` may refuse some rows and take others."""
    cuts_own_blocks = False
    """Whether its blocks have sizes of their own, whatever size is asked for."""
    seems_endless = False
    """Whether a pass gives signs that it will never end."""

    @abc.abstractmethod
    def part_reader(self, order: Order, block_size: int) -> ReadSlice:
        """A function from a part and an epoch to the part's blocks, which have an `ID` column."""

    @abc.abstractmethod
    def part_counts(self, parts: Sequence[int]) -> list[int] | None:
        """The examples in each of these parts, or `None` if they cannot be counted."""

    def share(self, shard: Shard) -> list[Slice]:
        return share_of(self.parts.weights, shard)

    def slice_reader(self, share: Sequence[Slice], order: Order, block_size: int) -> ReadSlice:
        read_part = self.part_reader(order, block_size)
        table = tf.constant(share, tf.int64)

        def read(position: tf.Tensor, epoch: tf.Tensor) -> tf.data.Dataset:
            part, stride, offset = tf.unstack(table[position])
            blocks = read_part(part, epoch)
            if all(piece.stride == 1 for piece in share):
                return blocks

            def own_rows(block: Block) -> Block:
                is_own = tf.equal(split_id(block[ID])[1] % stride, offset)
                return gather_rows(block, tf.where(is_own)[:, 0])

            return without_empty(blocks.map(own_rows))

        return read

    def slice_counts(self, share: Sequence[Slice]) -> list[int] | None:
        counts = self.part_counts([piece.part for piece in share])
        return counts and [piece.size(count) for piece, count in zip(share, counts, strict=True)]

    def count(self, shard: Shard) -> int | None:
        share = self.share(shard)
        counts = self.slice_counts(share) if share else []
        return None if counts is None else sum(counts)

    def stream(self, order: Order, start: int) -> tf.data.Dataset:
        share = self.share(order.shard)
        counts = self.slice_counts(share) if start and share else None
        # An endless stream of nothing would hang, and only a source of few examples can be one.
        few = 2 * order.shard.count + min(self.most_skipped, _MANY_BAD_EXAMPLES)
        is_few = order.epochs is None and (self.parts.examples or few) < few
        if not share or (counts and not sum(counts)) or (is_few and self.count(order.shard) == 0):
            if order.epochs is None:
                raise DataError(
                    f"There is no example for host {order.shard.index} of {order.shard.count} to "
                    "train on. The data needs at least one good example for each host."
                )
            return self.one_pass([Slice(0)], order, 1).take(0)
        layout = Layout.choose(self.parts, len(share), order)
        read = self.slice_reader(share, order, layout.block)
        return read_in_order(
            read, layout, order, start=start, counts=counts, in_parallel=self.parts.in_parallel
        )

    def one_pass(self, share: Sequence[Slice], order: Order, block_size: int) -> tf.data.Dataset:
        """The blocks of these slices in stored order."""
        read = self.slice_reader(share, order, block_size)
        return tf.data.Dataset.range(len(share)).flat_map(
            lambda at: read(at, tf.zeros([], tf.int64))
        )


class WrappedSource(PartedSource):
    """A source that does as another does, apart from what a subclass overrides."""

    def __init__(self, inner: PartedSource) -> None:
        super().__init__(inner.schema, inner.mode, inner.parts)
        self.may_fail_in_graph, self.needs_python = inner.may_fail_in_graph, inner.needs_python
        self.content_key, self.class_names = inner.content_key, inner.class_names
        self.repeats_itself, self.most_skipped = inner.repeats_itself, inner.most_skipped
        self.cuts_own_blocks, self.seems_endless = inner.cuts_own_blocks, inner.seems_endless
        self.inner = inner

    def share(self, shard: Shard) -> list[Slice]:
        return self.inner.share(shard)

    def part_reader(self, order: Order, block_size: int) -> ReadSlice:
        return self.inner.part_reader(order, block_size)

    def part_counts(self, parts: Sequence[int]) -> list[int] | None:
        return self.inner.part_counts(parts)

    def decode(self, block: Block, seed: tf.Tensor) -> Columns:
        return self.inner.decode(block, seed)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        return self.inner.faults(block)

    def first_faults(self) -> Iterator[Mismatch]:
        return self.inner.first_faults()

    def identity(self) -> object:
        return self.inner.identity()

    def fingerprint(self) -> str:
        return self.inner.fingerprint()

    def arrangement(self, order: Order) -> str:
        return self.inner.arrangement(order)

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        return self.inner.records_in(block)
