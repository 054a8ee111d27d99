"""Keeps the columns of several sources apart within one block. A column's name lists its owners."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from input_gen.base.lazy import tf
from input_gen.columns.blocks import Block


def as_member(number: int, block: Mapping[str, object]) -> Block:
    return {f"{number}:{key}": column for key, column in block.items()}


def shared_columns(blocks: Sequence[Block]) -> dict[str, dict[int, tf.Tensor]]:
    """Each owner's piece by its number, for each column. Pieces that are alike share one."""
    groups: dict[tuple, dict] = collections.defaultdict(dict)
    for number, block in enumerate(blocks):
        for key, column in block.items():
            groups[key, column.dtype, tuple(column.shape[1:].as_list())][number] = column
    return {f"{','.join(map(str, own))}:{key}": own for (key, _, _), own in groups.items()}


def of_member(number: int, block: Block) -> Block:
    named = ((*name.partition(":"), column) for name, column in block.items())
    return {key: column for owners, _, key, column in named if str(number) in owners.split(",")}
