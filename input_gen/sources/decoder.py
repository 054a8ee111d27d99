"""`Decoder`: turns stored rows into columns, and says what is wrong with those that it refuses."""

from __future__ import annotations

import abc
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from input_gen.base.errors import Mismatch
from input_gen.base.lazy import tf
from input_gen.base.modes import TRAIN
from input_gen.columns.blocks import Block
from input_gen.columns.fitting import DecodeOptions
from input_gen.columns.rows import FAULTS, Rows, Spans, as_spans, empty_spans
from input_gen.formats.example.parse import Parser, has_random_fit
from input_gen.specs.feature_spec import example_shape, is_image, padded_shape
from input_gen.specs.schema import Columns, Schema

Decode = Callable[[Block, DecodeOptions], Columns]


class StoredRecords(NamedTuple):
    """Rows of a block: their records, empty where they have none, and the words that place each."""

    parser: Parser
    records: Sequence[bytes]
    place: Callable[[int], str]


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
    """

    def __init__(self, schema: Schema, mode: str) -> None:
        specs = schema.specs.values()
        self.schema, self.seeded_keys = schema, set[str]()
        self.is_random = mode == TRAIN and has_random_fit(schema.specs)
        self.needs_single_batches = any(is_image(x) and None in example_shape(x) for x in specs)
        self.collates, self.nests_lists, self.may_fail = False, False, True
        self.shortcut: Decode | None = None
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
