"""Keeps the columns of several sources apart within one block."""

from input_gen.records.blocks import Block


def as_member(number: int, block: Block) -> Block:
    return {f"{number}:{key}": column for key, column in block.items()}


def of_member(number: int, block: Block) -> Block:
    prefix = f"{number}:"
    return {key.removeprefix(prefix): x for key, x in block.items() if key.startswith(prefix)}
