"""`Decoder`: turns stored rows into columns, and says what is wrong with those that it refuses."""

import abc
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.base.modes import TRAIN
from input_gen.columns.blocks import Block
from input_gen.columns.kept_pixels import KeptPixels
from input_gen.formats.example.parse import Parser, has_random_fit
from input_gen.runtime.site import Site
from input_gen.specs.feature_spec import example_shape, is_image, padded_shape
from input_gen.specs.schema import Columns, Schema

Decode = Callable[[Block, tf.Tensor | None, Site], Columns]


class StoredRows(NamedTuple):
    """Rows of a block: their records, empty where they have none, and the words that place each."""

    parser: Parser
    records: Sequence[bytes]
    place: Callable[[int], str]


class Decoder(abc.ABC):
    """The graph only decides whether rows are good. Python, given a block of arrays, says why not.

    Attributes:
        schema: What `decode` gives.
        is_random: Whether `decode` uses its seed.
        collates: Whether `decode` gives a batch, and not columns that are yet to be collated.
        nests_lists: Whether its varying columns may have more groups than another decoder's.
        shortcut: A quicker `decode` that is tried first, and may refuse good rows; or `None`.
        needs_single_batches: Whether a row's values depend on the seed, or on the rows beside it.
        knows_row_bytes: Whether `row_bytes` is near the truth. Images of any size belie it.
        may_fail: Whether `decode` can raise errors that do not say where the fault is.
        refuses_only_marked_rows: Whether a block's column `FAULTS` shows all its bad rows.
        can_refuse: Whether any row can be bad at all.
    """

    def __init__(self, schema: Schema, mode: str) -> None:
        self.schema = schema
        self.is_random = mode == TRAIN and has_random_fit(schema.specs)
        self.needs_single_batches = self.is_random
        self.collates = self.nests_lists = self.refuses_only_marked_rows = False
        self.shortcut: Decode | None = None
        self.may_fail = self.can_refuse = True
        images = filter(is_image, schema.specs.values())
        self.knows_row_bytes = not any(None in example_shape(spec) for spec in images)

    @property
    def row_bytes(self) -> int:
        """The size of a decoded example, as far as the specs tell."""
        specs = self.schema.specs.values()
        return sum(math.prod(filter(None, padded_shape(s))) * s.dtype.size for s in specs)

    @abc.abstractmethod
    def decode(self, block: Block, seed: tf.Tensor | None, site: Site) -> Columns:
        """The rows of a block as columns, with no padding.

        Args:
            seed: One for the block, or one for each row. Without it, crops are the centre.
        """

    @abc.abstractmethod
    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        """The rows that `decode` refuses, each with its faults."""

    @abc.abstractmethod
    def place(self, block: Block, row: int) -> str:
        """Where a row is stored, in words."""

    def keep_pixels(self, kept: KeptPixels) -> None:
        """From now on, `decode` may keep the images that it fits there."""
        return

    def decodes_like(self, other: "Decoder") -> bool:
        """Whether its blocks have the same columns as another's, and `decode` does the same."""
        return False

    def faults_in_graph(self, block: Block) -> tf.data.Dataset:
        """A message for a row that `decode` refuses, found without Python, where that can be."""
        return tf.data.Dataset.from_tensors("").take(0)

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        """The serialized records behind a block, for checks that decoding skips."""
        return iter(())


def no_seed() -> tf.Tensor:
    return tf.zeros([2], tf.int64)
