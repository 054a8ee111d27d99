"""Gives the reading stages threads of their own."""

from typing import Any

import tensorflow as tf

from input_gen.base.machine import cores

_LEAST_READS_AT_ONCE = 8


def reading_threads() -> int:
    return max(cores(), _LEAST_READS_AT_ONCE)


class WithReadingThreads(tf.data.Dataset):
    """The same blocks. A read from Python holds its thread while it waits for slow storage.

    The later stages keep a pool of one thread for each core, as a larger one slows them down.
    """

    def __init__(self, blocks: tf.data.Dataset) -> None:
        self._blocks = blocks
        columns = tf.nest.flatten(blocks.element_spec)
        super().__init__(
            tf.raw_ops.PrivateThreadPoolDataset(
                input_dataset=tf.data.experimental.to_variant(blocks),
                num_threads=reading_threads(),
                output_types=[column.dtype for column in columns],
                output_shapes=[column.shape for column in columns],
            )
        )

    @property
    def element_spec(self) -> Any:
        return self._blocks.element_spec

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._blocks]
