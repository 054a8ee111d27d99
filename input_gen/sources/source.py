"""`Source`: the data of one mode. It only reads, and leaves order and decoding to others."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.columns.handover import Signature
from input_gen.columns.rows import ID, Rows, split_id, take
from input_gen.order.by_chunks import Chunks, Held
from input_gen.order.options import Order
from input_gen.order.shares import Shard, Slice
from input_gen.runtime.site import Site
from input_gen.sources.decoder import Decoder
from input_gen.specs.schema import Schema

ReadInGraph = Callable[[tf.Tensor], tf.data.Dataset]
"""From a part's number to its blocks."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """What is known of some data without reading it through.

    Attributes:
        example_bytes: The typical size of a stored example.
        examples: About how many there are, if that can be told.
        stored_bytes: About their size together, where reading them takes no user's code.
        most_open: How many parts there is memory to have open, if that is less than one a lane.
        most_readers: How many parts are worth reading at the same time, if fewer than is usual.
        needs_python: Why only Python can read it, or `None` if TensorFlow can too.
        is_remote: Whether its files are named in a way that holds on any machine.
        is_in_store: Whether reading it takes requests to a store.
        first_window: How many examples to begin with, if a whole window takes many requests.
        content_key: Text that changes whenever the data does, or `None` if there is none.
        class_names: The names of the classes, by stored key.
        repeats_itself: Whether every pass holds the same examples.
        shards_itself: Whether it gives each host its share by itself.
        seems_endless: Whether a pass gives signs that it will never end.
        is_in_memory: Whether it is as quick to read as a cache would be.
        made_by: The transforms that its rows have been through.
        is_regrouped: Whether it has other rows when it is shuffled than in stored order.
    """

    example_bytes: int
    examples: int | None
    stored_bytes: int | None = None
    most_open: int | None = None
    most_readers: int | None = None
    needs_python: str | None = None
    is_remote: bool = False
    is_in_store: bool = False
    first_window: int | None = None
    content_key: str | None = None
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    repeats_itself: bool = True
    shards_itself: bool = False
    seems_endless: bool = False
    is_in_memory: bool = False
    made_by: Sequence[object] = ()
    is_regrouped: bool = False

    @property
    def is_many_objects(self) -> bool:
        """Whether a look at each part would take too many requests."""
        return self.first_window is not None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Visit:
    """What one reading of parts is for.

    Attributes:
        shard: Whose share is read.
        hosts: How many hosts take their examples from that share.
        block_rows: About how many rows to give at a time.
    """

    shard: Shard = dataclasses.field(default_factory=Shard)
    hosts: int = 1
    seed: int = 0
    epoch: int = 0
    block_rows: int = 1024


class Source(abc.ABC):
    decoder: Decoder
    traits: Traits

    @property
    def schema(self) -> Schema:
        return self.decoder.schema

    @abc.abstractmethod
    def first_faults(self) -> Iterator[Mismatch]:
        """The faults that a quick look at the first examples shows."""

    @abc.abstractmethod
    def identity(self) -> object:
        """The data's names and sizes in plain values. Release 0.1 knew data by these alone."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """A digest of the data's sizes and of samples of it, the same on every host."""

    def arrangement(self) -> object:
        """In plain values, all else about it that decides the order."""
        return self.traits.example_bytes


class PartedSource(Source):
    """A list of parts, such as files, each of which can be read from its beginning.

    Some can also be read from the middle, as `chunks`, or row by row, as `numbered`.

    Attributes:
        sizes: The parts' sizes as they show without reading, in any one unit.
        signature: The columns of its rows. They include `ID`.
    """

    sizes: Sequence[int]
    signature: Signature

    @abc.abstractmethod
    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        """The rows of one slice of a part, in stored order."""

    @abc.abstractmethod
    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int] | None:
        """The rows in each of these, or `None` if only reading them as a run does would tell."""

    def expect(self, part: int) -> None:
        """Says that a part will soon be read."""
        return

    def weights(self, *, exact: bool) -> Sequence[int]:
        """What to divide the parts among hosts by. With `exact`, their counts are worth a pass."""
        return self.sizes

    def seems_to_repeat(self) -> bool:
        """Whether reading a part twice gives the same rows in the same order, as it should."""
        return True

    def chunks(self, order: Order) -> Chunks | None:
        return None

    def numbered(self, visit: Visit) -> Held | None:
        """All its rows as one chunk, if any of them is as cheap to take as any other."""
        return None

    def reader_in_graph(self, site: Site, block_rows: int) -> ReadInGraph:
        """The way to read without Python. Only a source that does not need Python has one."""
        raise NotImplementedError

    def arrangement(self) -> object:
        return [self.sizes, self.traits.example_bytes]

    def whole_parts(self) -> list[Slice]:
        return [Slice(part) for part in range(len(self.sizes))]


class WrappedSource(PartedSource):
    """A source that is known by another, whose rows it passes on in some way."""

    def __init__(self, inner: PartedSource) -> None:
        self.inner, self.decoder, self.traits = inner, inner.decoder, inner.traits
        self.sizes, self.signature = inner.sizes, inner.signature

    def read(self, piece: Slice, visit: Visit) -> Iterator[Rows]:
        return self.inner.read(piece, visit)

    def count(self, pieces: Sequence[Slice], visit: Visit) -> list[int] | None:
        return self.inner.count(pieces, visit)

    def expect(self, part: int) -> None:
        self.inner.expect(part)

    def weights(self, *, exact: bool) -> Sequence[int]:
        return self.inner.weights(exact=exact)

    def seems_to_repeat(self) -> bool:
        return self.inner.seems_to_repeat()

    def first_faults(self) -> Iterator[Mismatch]:
        return self.inner.first_faults()

    def identity(self) -> object:
        return self.inner.identity()

    def fingerprint(self) -> str:
        return self.inner.fingerprint()

    def arrangement(self) -> object:
        return self.inner.arrangement()


def rows_of(piece: Slice, part: Iterator[Rows]) -> Iterator[Rows]:
    """Those of a whole part's rows that are in a slice of it."""
    for rows in part:
        if piece.stride == 1:
            yield rows
        elif len(own := np.flatnonzero(split_id(rows[ID])[1] % piece.stride == piece.offset)):
            yield take(rows, own)


def sizes_of(pieces: Sequence[Slice], part_counts: Sequence[int]) -> list[int]:
    return [piece.size(count) for piece, count in zip(pieces, part_counts, strict=True)]
