"""Faults that Python has found travel with their rows, and count only if those are used."""

import json
from collections.abc import Iterable

import tensorflow as tf

from input_gen.base.errors import Mismatch
from input_gen.columns.blocks import Block
from input_gen.runtime.graphs import require

FAULTS = "fault"
"""The column with each row's faults as text, which is empty for a good row."""


def as_text(faults: Iterable[Mismatch]) -> bytes:
    return json.dumps([(each.kind, each.key, each.problem) for each in faults]).encode()


def from_text(text: bytes) -> list[Mismatch]:
    return [Mismatch(*each) for each in json.loads(text)] if text else []


def are_all_good(block: Block) -> tf.Tensor:
    return tf.reduce_all(tf.equal(block[FAULTS], ""))


def without_faults(block: Block) -> Block:
    """The block, available only if all its rows are good."""
    return dict(require(are_all_good(block), block, "an example does not match its specs"))
