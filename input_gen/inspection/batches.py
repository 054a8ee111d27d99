"""A generator's batches as checks and views take them."""

from collections.abc import Iterator
from typing import Any

from input_gen.generator import InputGenerator
from input_gen.opening import preprocessors_of
from input_gen.order.shares import Shard
from input_gen.tf.graphs import iterate


def looking_at(
    generator: InputGenerator, mode: str, shard: Shard | None = None, start_step: int = 0
) -> Iterator[Any]:
    """Like `batches`, but a `preprocess_fn`'s sparse tensors stay so, as they may have gaps."""
    if preprocessors_of(generator):
        return iterate(lambda: generator.create_dataset(mode, shard=shard, start_step=start_step))
    return generator.batches(mode, shard=shard, start_step=start_step)
