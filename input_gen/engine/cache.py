"""`Cache`: keeps a host's decoded examples in memory or on disk.

Its rows are the examples' numbers in the store. They lie in the same units as the stored rows did,
so on one host the stream is the same as without it.
"""

import functools
import os
import shutil
from collections.abc import Callable, Iterator

import numpy as np
from tqdm.auto import tqdm

from input_gen.engine import cache_store as stores
from input_gen.engine.arrow_decoder import ArrowDecoder
from input_gen.engine.columns.deferred import empties
from input_gen.engine.images.kept_pixels import KeptPixels
from input_gen.engine.machine import free_memory
from input_gen.engine.rows import (
    Rows,
    have_a_fault,
    ids_of,
    in_pieces,
    integers,
    rows_of_cells,
    rows_of_ids,
    with_columns,
)
from input_gen.engine.source import (
    Access,
    Origin,
    ReadOptions,
    Source,
    Task,
    Wrapper,
)
from input_gen.engine.steps.runner import Runner
from input_gen.engine.steps.step import OfFunction, PythonStep
from input_gen.engine.steps.step_list import StepList
from input_gen.engine.tasks import Ready
from input_gen.engine.workers.user_code import watching_draws
from input_gen.io.fingerprints import of_values
from input_gen.io.locks import locked
from input_gen.io.storage import temporary_name
from input_gen.lazy import eagerly
from input_gen.modes import TRAIN
from input_gen.order.offsets import ranges
from input_gen.order.shares import Shard

_USABLE_MEMORY = 0.8
_USABLE_DISK = 0.9
_NUMBER = "number"
_DRAWING_CODE = "random transforms or other Python code that draws random numbers"


class CacheContents:
    """What a generator keeps between its datasets: a key and a store for each mode and shard."""

    def __init__(self) -> None:
        self.stores: dict[tuple[str, Shard], tuple[object, stores.Store]] = {}

    @functools.cached_property
    def pixels(self) -> KeptPixels:
        return KeptPixels()


class Cache(Wrapper):
    """Where crops are random the store holds stored rows, as their pixels may not fit.

    Args:
        folder: Where to keep it, or `None` for memory.
    """

    reads_in_any_order = True

    def __init__(self, inner: Source, mode: str, folder: str | None, kept: CacheContents) -> None:
        super().__init__(inner)
        if not inner.origin.repeats_itself:
            what = (
                "random transforms" if inner.origin.made_by else "a generator that takes a `seed`"
            )
            raise _would_freeze(what)
        self._mode = mode
        self._folder = folder
        self._kept = kept
        self._runner = Runner(inner)
        self.is_lazy = True
        self._decode = None
        if not inner.decoder.is_random:
            _, columns = self._runner.examples[-1].whole()
            self._decode = self._runner.compiled(columns)
            place_of = inner.decoder.stored.place_of
            self.decoder = ArrowDecoder(inner.schema, mode, empties(columns), place_of)
        elif not folder:
            self.kept_pixels = kept.pixels

    def divided(self, share: Callable[[Source], Source]) -> Source:
        return self.over(share(self.inner))

    def load(self, options: ReadOptions) -> None:
        slot = (self._mode, options.shard)
        key = self._key(options.shard)
        state = key, self._code_key()
        if self._kept.stores.get(slot, ("",))[0] != state:
            if self._kept.stores.pop(slot, None):
                self._kept.pixels.images.clear()
            self._kept.stores[slot] = state, self._fill(key, options)
        self._store = self._kept.stores[slot][1]
        ids = self._store.ids
        self._edges = np.append(np.searchsorted(ids, self.units.first_ids), len(ids))

    def count(self, options: ReadOptions) -> np.ndarray | None:
        if "_edges" in vars(self):
            return np.diff(self._edges)
        return self.inner.count(options)

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        if "_edges" not in vars(self):  # A later stage tries some rows, before it has been filled.
            stored = self.inner.read(units, options)
            return (Ready(rows) for task in stored for rows in self._to_keep(task()))
        numbers = ranges(self._edges[units], self._edges[units + 1] - self._edges[units])
        rows = rows_of_ids(self._store.ids[numbers]).append_column(_NUMBER, integers(numbers))
        return map(Ready, in_pieces(rows, options.block_rows))

    def fetch(self, rows: Rows) -> Rows:
        if _NUMBER not in rows.schema.names:
            return rows
        return with_columns(rows, self._store.take(rows[_NUMBER].to_numpy()))

    def seems_to_repeat(self) -> bool:
        return "_edges" in vars(self) or self.inner.seems_to_repeat()

    def _access_from(self, inner: Access) -> Access:
        return inner._replace(is_cached=True)

    def _origin_from(self, inner: Origin) -> Origin:
        return inner._replace(
            needs_python="cache keeps its examples in the trainer's process", code=()
        )

    def _key(self, shard: Shard) -> str:
        """It is the same in every process, so that a new copy on disk replaces the last."""
        steps = [vars(each) for each in self._steps]
        content = self.origin.content_key or (self.identity(), self.origin.made_by, steps)
        facts = (content, self.schema.specs, self._decode is None, shard)
        return of_values(repr(facts), *self.units)

    def _code_key(self) -> object:
        """Two functions may have one name, and a side table may change, under one `_key`."""
        functions = [
            x.fn for each in self._steps for x in each if isinstance(x, OfFunction | PythonStep)
        ]
        # They are compared by id, and held so that no later one can get the same.
        return [(id(x), x) for x in functions], [each.side_tables() for each in self._steps]

    @property
    def _steps(self) -> list[StepList]:
        return [each for each in self.origin.made_by if isinstance(each, StepList)]

    def _fill(self, key: str, options: ReadOptions) -> stores.Store:
        root = self._folder
        if root is None:
            return stores.store_in_memory(self._while_they_fit(options))
        folder = os.path.join(root, key)
        os.makedirs(root, exist_ok=True)
        with locked(folder + ".lock") as is_alone:
            # Nothing tells whether Python code still yields the same, so that is stored anew.
            if self.origin.content_key and (store := stores.open_store(folder)):
                return store
            staging = folder + ".tmp" if is_alone else temporary_name(folder)
            for leftover in (staging, folder):
                shutil.rmtree(leftover, ignore_errors=True)
            os.mkdir(staging)
            try:
                stores.write_store(staging, self._while_they_fit(options))
                if not os.path.exists(folder):  # With no lock, another may have been quicker.
                    os.rename(staging, folder)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
            store = stores.open_store(folder)
        assert store is not None
        return store

    def _to_keep(self, rows: Rows) -> list[Rows]:
        kept = []
        for piece in in_pieces(rows, self._runner.piece_rows):
            fetched = self.inner.fetch(piece)
            if self._decode and isinstance(self.decoder, ArrowDecoder):
                columns = self._runner.explained(self._decode, [fetched])
                kept.append(rows_of_cells(ids_of(piece), self.decoder.batch_of(columns)))
                continue
            if have_a_fault(fetched).any():
                self.decoder.stacks([fetched])  # It raises the first of them.
            kept.append(stores.as_stored(fetched))
        return kept

    def _while_they_fit(self, options: ReadOptions) -> Iterator[Rows]:
        """The rows, or an error once it shows that the folder, or else memory, is too small."""
        folder = self._folder
        count = 0
        size = 0
        free = shutil.disk_usage(folder).free if folder else free_memory()
        room = free * (_USABLE_DISK if folder else _USABLE_MEMORY)
        # For a folder nothing is foretold, since a wrong guess would refuse a cache that fits.
        expected = 0 if folder else self.size.examples or 0
        options = options._replace(block_rows=min(self.block_rows, self._runner.piece_rows))
        progress = tqdm(desc="Caching", unit=" examples", delay=2, disable=None)
        with eagerly(), progress, watching_draws(self.inner.origin.code) as draws:
            for rows in (x for each in self.inner.scan(options, self._to_keep) for x in each):
                progress.update(len(rows))
                count = count + len(rows)
                size = size + rows.nbytes
                if draws.seen and self._mode == TRAIN:
                    break
                needed = size * max(expected / count, 1)
                if needed > room:
                    raise _no_room(needed, room, folder)
                yield rows
        if draws.seen and self._mode == TRAIN:
            raise _would_freeze(_DRAWING_CODE)


def _would_freeze(what: str) -> ValueError:
    return ValueError(
        f"cache would freeze {what}, whose epochs differ. Leave cache out, or move the randomness "
        "to preprocess_fn, or to a Map or a PyMap after all that changes the count."
    )


def _no_room(needed: float, room: float, folder: str | None) -> Exception:
    sizes = f"needs about {needed / 1e9:.2f} GB or more, but only {room / 1e9:.2f} GB"
    if folder:
        return OSError(
            f"The cache {sizes} of the disk of {folder} can be spared. Choose a larger disk, or "
            "leave cache out if the data never ends."
        )
    return MemoryError(
        f"cache=True {sizes} of memory can be spared. Set cache to a folder, to keep the examples "
        "on disk, or leave it out, as you must if the data never ends."
    )
