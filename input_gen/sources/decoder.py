"""`Decoder`: turns stored rows into columns, and says what is wrong with those that it refuses."""

from __future__ import annotations

import abc
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from input_gen.base.errors import DataError, Mismatch
from input_gen.base.lazy import tf
from input_gen.base.modes import TRAIN
from input_gen.columns.blocks import Block
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.rows import (
    FAULTS,
    ID,
    Rows,
    Spans,
    as_spans,
    column_of,
    empty_spans,
    with_objects,
)
from input_gen.engine.faults import Faults
from input_gen.engine.stacks import Stack, StackSpec
from input_gen.formats.example.graph_parser import Parser, has_random_fit
from input_gen.specs.feature_spec import example_shape, is_image, padded_shape
from input_gen.specs.schema import Columns, Schema

_BEFORE_ANY_COLUMN = -(2**40)

Decode = Callable[[Block, DecodeOptions], Columns]


class StoredRecords(NamedTuple):
    """Rows of a block: their records, empty where they have none, and the words that place each."""

    parser: Parser
    records: Sequence[bytes]
    place: Callable[[int], str]


class Stacker(abc.ABC):
    """Decodes stored rows in Python, with kernels, where a `Decoder` needs the graph.

    Attributes:
        stack_specs: What `stacks` gives.
    """

    stack_specs: Sequence[StackSpec]

    @abc.abstractmethod
    def stacks(self, pieces: Sequence[Rows], faults: Faults) -> list[Stack]:
        """The rows of all these pieces. It adds their faults, and those rows hold anything."""

    @abc.abstractmethod
    def levels_of(self, stack_spec: StackSpec) -> int:
        """How many `groups` a stack has, if it is a `Varying`."""

    @abc.abstractmethod
    def place_of(self, row_id: int) -> str:
        """Where a row is stored, in words."""

    def good_stacks(self, pieces: Sequence[Rows]) -> list[Stack]:
        """The same, unless one of the rows has a fault."""
        faults = Faults()
        stacks = self.stacks(pieces, faults)
        self.require_none(faults, pieces)
        return stacks

    def placed(self, faults: Faults, pieces: Sequence[Rows]) -> Iterator[tuple[int, Mismatch]]:
        ids = column_of(pieces, ID)
        return ((row, fault.at(self.place_of(int(ids[row])))) for row, fault in faults)

    def require_none(self, faults: Faults, pieces: Sequence[Rows]) -> None:
        if faults:
            _, first = next(self.placed(faults, pieces))
            raise DataError(str(first))


class Decoder(abc.ABC):
    """The graph only decides whether rows are good. Python, given a block of arrays, says why not.

    Attributes:
        schema: What `decode` gives.
        is_random: Whether `decode` uses its seed. Then it is given one batch at a time.
        seeded_keys: The columns that transforms make differ from epoch to epoch.
        collates: Whether `decode` gives a batch, and not columns that are yet to be collated.
        nests_lists: Whether its varying columns may have more groups than another decoder's.
        shortcut: A quicker `decode` that is tried first, and may refuse good rows; or `None`.
        needs_single_batches: Whether a row's values or size may depend on the rows beside it.
        may_fail: Whether `decode` can raise errors that do not say where the fault is.
        stacker: If it has one, `decode` also takes blocks of that one's columns, as `DECODED`.
    """

    def __init__(self, schema: Schema, mode: str) -> None:
        specs = schema.specs.values()
        self.schema, self.seeded_keys = schema, set[str]()
        self.is_random = mode == TRAIN and has_random_fit(schema.specs)
        self.needs_single_batches = any(is_image(x) and None in example_shape(x) for x in specs)
        self.collates, self.nests_lists, self.may_fail = False, False, True
        self.shortcut: Decode | None = None
        self.stacker: Stacker | None = None
        self.row_bytes = sum(math.prod(filter(None, padded_shape(x))) * x.dtype.size for x in specs)

    @abc.abstractmethod
    def decode(self, block: Block, options: DecodeOptions) -> Columns:
        """The rows of a block as columns, with no padding."""

    @abc.abstractmethod
    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        """The rows that are marked as bad or that `decode` refuses, each with its faults."""

    @abc.abstractmethod
    def place(self, block: Block, row: int) -> str:
        """Where a row is stored, in words."""

    @property
    def needs_the_graph(self) -> bool:
        """Whether anything is left to do to the `stacker`'s columns."""
        return self.stacker is not self

    def decodes_like(self, other: Decoder) -> bool:
        """Whether its blocks have the same columns as another's, and `decode` does the same."""
        return False

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        """A message for a row that `decode` refuses, found without Python, where that can be."""
        return tf.data.Dataset.from_tensors("").take(0)

    def records_in(self, block: Block) -> Iterator[StoredRecords]:
        """The serialized records behind a block, for checks that decoding skips."""
        return iter(())

    def _for_the_mode(self, options: DecodeOptions) -> DecodeOptions:
        """Only training crops at random."""
        return options if self.is_random else options._replace(seed=None)


def fault_column(faults: Mapping[int, Iterable[Mismatch]], count: int) -> Rows:
    """`FAULTS` for so many rows, if any of them has one."""
    if not faults:
        return {}
    found = ([(x.kind, x.key, x.problem) for x in each] for each in faults.values())
    texts, column = as_spans([json.dumps(each).encode() for each in found]), empty_spans(count)
    rows = np.fromiter(faults, np.int64)
    column.starts[rows], column.lengths[rows] = texts.starts, texts.lengths
    return {FAULTS: Spans(texts.data, column.starts, column.lengths)}


def marked_faults(block: Block, row: int) -> list[Mismatch]:
    text = block[FAULTS][row] if FAULTS in block else b""
    return [Mismatch(*each) for each in json.loads(text)] if text else []


def add_marked_faults(pieces: Sequence[Rows], faults: Faults) -> None:
    """Those of a row come before any other that it has, which may only follow from them."""
    found: list[tuple[int, int, Mismatch]] = []
    before = 0
    for piece in pieces:
        if FAULTS in piece:
            rows = np.flatnonzero(piece[FAULTS].lengths)
            block = with_objects({FAULTS: piece[FAULTS][rows]})
            for at, row in enumerate(rows.tolist()):
                own = enumerate(marked_faults(block, at), _BEFORE_ANY_COLUMN)
                found += [(before + row, column, fault) for column, fault in own]
        before += len(piece[ID])
    if found:
        places, columns, marked = zip(*found, strict=True)
        faults.add(np.array(places), np.array(columns), np.arange(len(found)), marked.__getitem__)
