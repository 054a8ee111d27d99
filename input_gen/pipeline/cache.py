"""`cache`: fills a store with a host's decoded examples, in memory or on disk, and reads that."""

import dataclasses
import functools
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence

import tensorflow as tf
from tqdm.auto import tqdm

from input_gen.base.errors import DataError
from input_gen.base.locks import locked
from input_gen.base.machine import free_memory
from input_gen.base.storage import temporary_name
from input_gen.chains.steps import Steps
from input_gen.columns import store as stores
from input_gen.columns.handover import Signature
from input_gen.columns.kept_pixels import KeptPixels
from input_gen.columns.rows import ID, Rows
from input_gen.columns.store import ColumnStore
from input_gen.order.options import ORDER_VERSION, Order
from input_gen.pipeline.decode import decoded_runs, example_bytes
from input_gen.pipeline.read import InLanes, OwnShare, Plan, Reading
from input_gen.runtime.graphs import iterate, untraced
from input_gen.runtime.site import Site
from input_gen.sources.cached import (
    CachedInAnyOrder,
    CachedSource,
    SourceToCache,
)
from input_gen.sources.decoder import Decoder, no_seed
from input_gen.transforms.transform import OfFunction

_USABLE_MEMORY = 0.8
_USABLE_DISK = 0.9
_MOST_EXAMPLES_IF_ENDLESS, _MOST_BYTES_IF_ENDLESS = 100_000, 2**28
_RUN_EXAMPLES, _RUN_BYTES = 1024, 2**22


class Cached(Reading):
    """Where several hosts shuffle, each keeps what the first epoch gives it, and shuffles that.

    Args:
        site: Where the graph that fills it runs.
    """

    def __init__(self, source: SourceToCache, order: Order, site: Site, plan: Plan) -> None:
        self._source, self._order, self._site, self._plan = source, order, site, plan
        self._is_dealt = order.shuffle and order.shard.count > 1
        one_pass = dataclasses.replace(
            order, shuffle=self._is_dealt, epochs=1, member_lanes=None, marks_epochs=False
        )
        self._filling = plan(source.inner, one_pass, site)

    @property
    def decoder(self) -> Decoder:
        return self._reading.decoder

    def blocks(self, start: int, size: int) -> tf.data.Dataset:
        own_start = self._order.lanes.own_before(start)
        return self._reading.blocks(own_start if self._is_dealt else start, size)

    def count(self) -> int | None:
        count = self._filling.count()
        return None if count is None else count * (self._order.epochs or 0)

    def length(self) -> int:
        return self._filling.length() * (self._order.epochs or 0)

    @functools.cached_property
    def _reading(self) -> Reading:
        source, slot, key = self._source, (self._source.mode, self._order.shard), self._key()
        if source.kept.get(slot, ("",))[0] != key:
            source.kept.pop(slot, None)
            source.kept[slot] = key, self._fill(key), KeptPixels()
        _, store, pixels = source.kept[slot]
        if source.decoder.is_random and source.folder is None:
            source.decoder.keep_pixels(pixels)
        if self._is_dealt or (self._order.shuffle and source.traits.is_regrouped):
            return InLanes(
                CachedInAnyOrder(source, store),
                self._order.alone() if self._is_dealt else self._order,
            )
        return self._plan(CachedSource(source, store), self._order, Site.HERE)

    def _key(self) -> str:
        source, order = self._source, self._order
        content = source.traits.content_key or (source.identity(), _known_by(source.traits.made_by))
        facts = (content, source.schema.specs, order.shard, source.decoder.is_random)
        share: object = (ORDER_VERSION, order.seed, order.window)
        if isinstance(self._filling, OwnShare) and not self._is_dealt:
            share = self._filling.share
        return hashlib.sha256(repr((facts, share)).encode()).hexdigest()[:32]

    def _fill(self, key: str) -> ColumnStore:
        with tf.Graph().as_default():
            signature = untraced(self._to_keep)().element_spec
        if (root := self._source.folder) is None:
            return stores.store_in_memory(signature, self._while_they_fit(None))
        folder = os.path.join(root, key)
        os.makedirs(root, exist_ok=True)
        with locked(folder + ".lock") as is_alone:
            if store := self._stored_earlier(folder, signature):
                return store
            staging = folder + ".tmp" if is_alone else temporary_name(folder)
            for leftover in (staging, folder):
                shutil.rmtree(leftover, ignore_errors=True)
            os.mkdir(staging)
            try:
                stores.write_store(staging, signature, self._while_they_fit(root))
                if not os.path.exists(folder):  # With no lock, another may have been quicker.
                    os.rename(staging, folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            store = stores.open_store(folder, signature)
        assert store is not None
        return store

    def _stored_earlier(self, folder: str, signature: Signature) -> ColumnStore | None:
        # Nothing tells whether Python code still yields the same, so it is stored anew in each run.
        if not self._source.traits.content_key:
            return None
        return stores.open_store(folder, signature)

    def _to_keep(self) -> tf.data.Dataset:
        decoder, traits = self._source.decoder, self._source.traits
        size = max(min(_RUN_EXAMPLES, _RUN_BYTES // example_bytes(decoder, traits)), 1)
        blocks = self._filling.blocks(0, size)
        if decoder.is_random:
            return blocks
        return decoded_runs(
            blocks,
            decoder,
            traits,
            size=size,
            site=self._site,
            seed_for=lambda _: no_seed(),
            finish=lambda columns, run: {**columns, ID: run[ID]},
        )

    def _while_they_fit(self, folder: str | None) -> Iterator[Rows]:
        """The rows, or an error once it shows that the folder, or else memory, is too small."""
        traits = self._source.traits
        room = (
            shutil.disk_usage(folder).free * _USABLE_DISK
            if folder
            else free_memory() * _USABLE_MEMORY
        )
        # For a folder nothing is foretold, since a wrong guess would refuse a cache that fits.
        expected_rows = 0 if folder else (traits.examples or 0) / self._order.shard.count
        rows = size = 0
        with tqdm(desc="Caching", unit=" examples", delay=2, disable=None) as progress:
            for block in iterate(self._to_keep):
                progress.update(len(block[ID]))
                rows, size = rows + len(block[ID]), size + stores.block_bytes(block)
                is_long = rows > _MOST_EXAMPLES_IF_ENDLESS or size > _MOST_BYTES_IF_ENDLESS
                if traits.seems_endless and is_long:
                    raise DataError(
                        f"cache needs data that ends, but this generator loops without end, and "
                        f"has given {rows:,} examples so far. Yield one pass, or leave cache out."
                    )
                if (needed := size * max(expected_rows / rows, 1)) > room:
                    raise _no_room(needed, room, folder)
                yield block


def _known_by(made_by: Sequence[object]) -> list[object]:
    """Two functions may have one name, so each transform counts as the object that it is."""
    steps = [each for each in made_by if isinstance(each, Steps)]
    return [
        *made_by,
        *map(vars, steps),
        *(id(step.fn) for x in steps for step in x if isinstance(step, OfFunction)),
    ]


def _no_room(needed: float, room: float, folder: str | None) -> Exception:
    sizes = f"needs about {needed / 1e9:.2f} GB or more, but only {room / 1e9:.2f} GB"
    if folder:
        return OSError(
            f"The cache {sizes} of the disk of {folder} can be spared. Choose a larger disk, or "
            "leave cache out if the data never ends."
        )
    return MemoryError(
        f"cache=True {sizes} of memory can be spared. Set cache to a folder, to keep the examples "
        "on disk, or leave it out."
    )
