"""`cache`: keeps a host's decoded examples, in memory or on disk.

Row numbers take the place of records and go through the same order, so the stream does not change.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from filelock import FileLock
from tqdm.auto import tqdm

from input_gen.pipeline import column_store
from input_gen.pipeline.batch import decoded_runs, example_bytes
from input_gen.pipeline.column_store import ColumnStore
from input_gen.pipeline.order import Order, ReadSlice
from input_gen.pipeline.shard import Shard, Slice
from input_gen.pipeline.source import PartedSource, StoredRows, WrappedSource
from input_gen.records import callbacks
from input_gen.records.blocks import ID, Block, first_id, split_id
from input_gen.records.graphs import iterate
from input_gen.records.limits import free_memory
from input_gen.records.packing import Packer, from_python
from input_gen.specs.errors import DataError, Mismatch
from input_gen.specs.schema import SHAPE, Columns
from input_gen.specs.storage import PathLike, as_path

MemoryCaches = dict[tuple[str, Shard], tuple[str, ColumnStore]]
"""What a generator keeps between its datasets: a key and a store for each mode and shard."""

_USABLE_MEMORY = 0.8
_USABLE_DISK = 0.9
_MOST_EXAMPLES_IF_ENDLESS, _MOST_BYTES_IF_ENDLESS = 100_000, 2**28
_ROW = "row"
_BLOCK = "block"
"""For a source that cuts its own blocks, the column with the first id in each row's block."""


class CachedSource(WrappedSource):
    """Reads from a store of one shard, which it fills when that shard is first streamed."""

    def __init__(self, inner: PartedSource, place: bool | PathLike, kept: MemoryCaches) -> None:
        super().__init__(inner)
        if not inner.repeats_itself:
            raise ValueError(
                "cache would freeze a generator that takes a `seed`, whose epochs differ. Leave "
                "cache out, or move the randomness to preprocess_fn."
            )
        self.needs_python = "cache keeps its examples in the trainer's process"
        # A random crop is taken from the encoded image, so then the stored rows are kept.
        self.may_fail_in_graph = self._keeps_raw = inner.is_random
        self._place, self._kept = place, kept
        self._shard: Shard | None = None
        plain = {"data_format": None, "fit": None, "default": None, "shape_key": None}
        self._packer = Packer({k: s.replace(**plain) for k, s in self.schema.specs.items()})
        self._signature = {**self._packer.signature, ID: tf.TensorSpec([None], tf.int64)}
        self._marks = (ID, _BLOCK) if inner.cuts_own_blocks else (ID,)
        self._signature |= dict.fromkeys(self._marks, self._signature[ID])

    def stream(self, order: Order, start: int) -> tf.data.Dataset:
        self._shard = shard = order.shard
        if self._keeps_raw:
            with tf.Graph().as_default():
                self._signature = self._raw_blocks(shard).element_spec
        facts = (self.content_key or self.identity(), self.schema.specs, shard, self._keeps_raw)
        key = hashlib.sha256(repr((facts, self.share(shard))).encode()).hexdigest()[:32]
        if self._kept.get((self.mode, shard), ("",))[0] != key:
            self._kept.pop((self.mode, shard), None)
            if isinstance(self._place, bool):
                blocks = self._while_they_fit(shard, None)
                self._kept[self.mode, shard] = (
                    key,
                    column_store.store_in_memory(self._signature, blocks),
                )
            else:
                self._kept[self.mode, shard] = key, self._on_disk(as_path(self._place), key, shard)
        self._store = self._kept[self.mode, shard][1]
        return super().stream(order, start)

    def slice_reader(self, share: Sequence[Slice], order: Order, block_size: int) -> ReadSlice:
        def block_bounds(position: np.ndarray) -> np.ndarray:
            low, high = self._rows_of(share[int(position)].part)
            if self.cuts_own_blocks:
                blocks = self._store.column(_BLOCK)[low:high]
            else:
                blocks = split_id(self._store.column(ID)[low:high])[1] // block_size
            starts = low + np.flatnonzero(np.diff(blocks, prepend=-1))
            return np.stack([starts, np.append(starts[1:], high)[: len(starts)]], axis=1)

        def read(position: tf.Tensor, _: tf.Tensor) -> tf.data.Dataset:
            bounds = tf.ensure_shape(
                callbacks.numpy_function(block_bounds, [position], tf.int64), [None, 2]
            )
            return tf.data.Dataset.from_tensor_slices(bounds).map(
                lambda x: {_ROW: tf.range(x[0], x[1])}
            )

        return read

    def slice_counts(self, share: Sequence[Slice]) -> list[int] | None:
        return [high - low for low, high in (self._rows_of(piece.part) for piece in share)]

    def count(self, shard: Shard) -> int | None:
        return super().count(shard) if shard == self._shard else self.inner.count(shard)

    def length(self, order: Order) -> int:
        return super().length(order) if order.shard == self._shard else self.inner.length(order)

    def decode(self, block: Block, seed: tf.Tensor) -> Columns:
        rows = from_python(self._store.take, block[_ROW], self._signature)
        return self.inner.decode(rows, seed) if self._keeps_raw else self._packer.unpack(rows, None)

    def faults(self, block: Block) -> Iterator[tuple[int, Mismatch]]:
        if self._keeps_raw:
            yield from self.inner.faults(self._store.take(block[_ROW]))

    def records_in(self, block: Block) -> Iterator[StoredRows]:
        if self._keeps_raw:
            yield from self.inner.records_in(self._store.take(block[_ROW]))

    def _rows_of(self, part: int) -> tuple[int, int]:
        low, high = np.searchsorted(self._store.column(ID), [first_id(part), first_id(part + 1)])
        return int(low), int(high)

    def _raw_blocks(self, shard: Shard) -> tf.data.Dataset:
        blocks = self.inner.stream(Order(shard), 0)
        if not self.cuts_own_blocks:
            return blocks
        return blocks.map(lambda x: {**x, _BLOCK: tf.fill(tf.shape(x[ID]), x[ID][0])})

    def _blocks(self, shard: Shard) -> Iterator[Block]:
        def decoded() -> tf.data.Dataset:
            seed = tf.zeros([2], tf.int64)
            return decoded_runs(
                self.inner,
                self._raw_blocks(shard),
                max(min(1024, 2**22 // example_bytes(self.inner)), 1),
                lambda _, run: {
                    **self.inner.decode(run, seed),
                    **{x: run[x] for x in self._marks},
                },
            )

        with tqdm(desc="Caching", unit=" examples", delay=2, disable=None) as progress:
            for block in iterate((lambda: self._raw_blocks(shard)) if self._keeps_raw else decoded):
                progress.update(len(block[ID]))
                yield block if self._keeps_raw else self._pack(block)

    def _pack(self, batch: Columns) -> Block:
        columns = {key: batch[key] for key in self._packer.specs}
        for key in columns.keys() - self._packer.dense.keys():
            pairs = zip(batch[key], batch[key + SHAPE], strict=True)
            columns[key] = [row[tuple(map(slice, shape))] for row, shape in pairs]
        return {**self._packer.pack(columns), **{key: batch[key] for key in self._marks}}

    def _while_they_fit(self, shard: Shard, folder: str | None) -> Iterator[Block]:
        """The blocks, or an error once it shows that the folder, or else memory, is too small."""
        room = (
            shutil.disk_usage(folder).free * _USABLE_DISK
            if folder
            else free_memory() * _USABLE_MEMORY
        )
        # For a folder nothing is foretold, since a wrong guess would refuse a cache that fits.
        expected_rows = 0 if folder else (self.parts.examples or 0) / shard.count
        rows = size = 0
        for block in self._blocks(shard):
            rows, size = rows + len(block[ID]), size + column_store.block_bytes(block)
            if self.seems_endless and (
                rows > _MOST_EXAMPLES_IF_ENDLESS or size > _MOST_BYTES_IF_ENDLESS
            ):
                raise DataError(
                    f"cache needs data that ends, but this generator loops without end, and has "
                    f"given {rows:,} examples so far. Yield one pass, or leave cache out."
                )
            if (needed := size * max(expected_rows / rows, 1)) > room:
                sizes = f"needs about {needed / 1e9:.2f} GB or more, but only {room / 1e9:.2f} GB"
                if folder:
                    raise OSError(
                        f"The cache {sizes} of the disk of {folder} can be spared. Choose a "
                        "larger disk, or leave cache out if the data never ends."
                    )
                raise MemoryError(
                    f"cache=True {sizes} of memory can be spared. Set cache to a folder, to keep "
                    "the examples on disk, or leave it out."
                )
            yield block

    def _on_disk(self, root: str, key: str, shard: Shard) -> ColumnStore:
        # Nothing tells whether Python code still yields the same, so it is stored anew in each run.
        folder = os.path.join(root, key)
        os.makedirs(root, exist_ok=True)
        with FileLock(folder + ".lock"):
            store = column_store.open_store(folder, self._signature) if self.content_key else None
            if store is None:
                staging = folder + ".tmp"
                for leftover in (staging, folder):
                    shutil.rmtree(leftover, ignore_errors=True)
                os.mkdir(staging)
                try:
                    blocks = self._while_they_fit(shard, root)
                    column_store.write_store(staging, self._signature, blocks)
                    os.rename(staging, folder)
                finally:
                    shutil.rmtree(staging, ignore_errors=True)
                store = column_store.open_store(folder, self._signature)
        assert store is not None
        return store
