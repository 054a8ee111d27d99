"""Tar shards as a source. Each shard is a unit."""

import functools
import itertools
import logging
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from input_gen.engine.conversion import ValueConverter, Values
from input_gen.engine.rows import Rows, first_id, split_id
from input_gen.engine.source import Origin, ReadOptions, Size, Task, Units
from input_gen.errors import DataError, Mismatch, listing
from input_gen.formats.files.digests import files_digest
from input_gen.formats.files.source import FileSource, Ranges, RowOffsets, name_of
from input_gen.formats.files.stored_files import for_each_file
from input_gen.formats.tar.members import TarSample
from input_gen.formats.tar.shards import TarShard, read_samples, samples_of
from input_gen.formats.tar.values import extensions_of, loses_digits, tells_its_spec, value_of
from input_gen.io import user_cache
from input_gen.io.filesystems import is_local
from input_gen.order import offsets
from input_gen.order.lanes import LANES
from input_gen.order.offsets import offsets_of
from input_gen.specs.feature_spec import is_image
from input_gen.specs.schema import Schema

_SAMPLES_INDEXED_TOGETHER = 2**14
_log = logging.getLogger("input_gen")


class TarSource(FileSource):
    """Members become values when they are read, but images stay encoded until after the shuffle.

    Args:
        first: Some samples, which tell the usual size.
        known: If the specs were inferred, the extensions that they were inferred from.
    """

    files: Sequence[TarShard]
    tail = b""

    def __init__(
        self,
        files: Sequence[TarShard],
        first: Sequence[TarSample],
        schema: Schema,
        mode: str,
        known: Collection[str] | None,
    ) -> None:
        self.files = files
        self._known = frozenset(known or ())
        specs = schema.specs
        self._guessed_numbers = self._known & {x.name for x in specs.values() if x.dtype.is_integer}
        self._extensions = {key: extensions_of(spec) for key, spec in specs.items()}
        self._wants = frozenset(itertools.chain(*self._extensions.values())).__contains__
        size = self.stored_row_bytes = sum(x.stop - x.start for x in first) // len(first)
        total = sum(file.size for file in files)
        self.is_seekable = all(is_local(x.path) and not x.compression() for x in files)
        self.size = Size(size, max(total // size, len(files)), total)
        self.access = self._access_to_the_files()
        self.origin = Origin(files_digest(files), needs_python="tar shards are read in Python")
        encoded = (k for k, x in specs.items() if is_image(x) and "npy" not in str(x.name))
        self._converter = ValueConverter(schema, mode, self._place, set(encoded))
        self.decoder = self._converter.decoder

    def list_units(self) -> Units:
        return Units.of([file.size for file in self.files])

    def count(self, options: ReadOptions) -> np.ndarray:
        return self._counts

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        for unit in units.tolist():
            samples = read_samples(self.files[unit], self._wants)
            done = first_id(unit)
            while block := list(itertools.islice(samples, options.block_rows)):
                ids = np.arange(done, done := done + len(block), dtype=np.int64)
                yield functools.partial(self._as_rows, block, ids)

    def row_offsets(self, number: int) -> Iterator[RowOffsets]:
        samples = read_samples(self.files[number], _nothing)
        done = first_id(number)
        while block := list(itertools.islice(samples, _SAMPLES_INDEXED_TOGETHER)):
            ids = np.arange(done, done := done + len(block), dtype=np.int64)
            yield RowOffsets(np.array([each.start for each in block]), ids, block[-1].stop)

    def rows_in(self, data: np.ndarray, ranges: Ranges) -> Rows:
        samples: list[TarSample] = []
        edges = itertools.pairwise(offsets_of(ranges.stops - ranges.starts).tolist())
        for number, (start, stop) in zip(ranges.files.tolist(), edges, strict=True):
            samples += samples_of(data.data[start:stop], self.files[number].path, self._wants)
        return self._as_rows(samples, offsets.ranges(ranges.first_ids, ranges.counts))

    def index_key(self) -> str:
        return f"{self.origin.content_key}-tar-2"

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        def count(file: TarShard) -> int:
            return sum(1 for _ in read_samples(file, _nothing))

        def make_pass() -> user_cache.Arrays:
            return {"counts": np.array(for_each_file(count, self.files, "Counting"), np.int64)}

        size = self.size.stored_bytes
        return user_cache.remembered("counts", self.index_key(), size, make_pass)["counts"]

    def _as_rows(self, samples: list[TarSample], ids: np.ndarray) -> Rows:
        return self._converter.rows(ids, functools.partial(self._values, samples))

    def _values(self, samples: list[TarSample], some: slice) -> Values:
        for sample in samples[some]:
            if sample.twice:
                raise Mismatch("damaged", "", f"{sample.key}.{sample.twice} is there twice.")
            for name in (
                x for x in self._guessed_numbers if loses_digits(x, sample.members.get(x))
            ):
                problem = (
                    "would lose digits as a number. Give it the spec FeatureSpec((), 'string')."
                )
                raise Mismatch(
                    "digits", name, f"holds {sample.members[name]!r:.60}, which {problem}"
                )
            if self._known and not self._known.issuperset(sample.members):
                raise Mismatch(
                    "missing",
                    "",
                    f"{sample.key!r} has {listing(sample.members.keys() - self._known)}, which the "
                    "first samples lack, so the inferred specs would leave that out. Set "
                    "feature_spec. A name such as 'jpg;png' takes either, and the files of an "
                    "example must follow each other, as `tar --sort=name` puts them.",
                )
        return {
            key: [value_of(each, spec, self._extensions[key]) for each in samples[some]]
            for key, spec in self._converter.specs.items()
        }

    def _place(self, row_id: int) -> str:
        """Rows do not carry their names, so a plain local shard is asked for that."""
        number, index = split_id(row_id)
        samples = read_samples(self.files[number], _nothing) if self.is_seekable else ()
        names = (f" ({x.key!r:.200})" for x in itertools.islice(samples, index, index + 1))
        return f"{self.files[number].path}, sample {index}{next(names, '')}"

    def _names(self) -> list[tuple[Any, ...]]:
        return [(name_of(file), file.size) for file in self.files]

    def _warn_of_poor_mixing(self, window: int) -> None:
        if len(self.files) < LANES and (self.size.examples or 0) > window:
            _log.warning(
                "Shards that are compressed or in a store are read from their beginning, and these "
                "are only %d. Each is shuffled only within %s examples. Write more shards, or read "
                "plain ones from a disk.",
                len(self.files),
                f"{window:,}",
            )


def first_samples(files: Sequence[TarShard], count: int, room: int) -> list[TarSample]:
    """Up to so many from the first shard that has any, or as many as fill so many bytes."""
    for file in files:
        samples = itertools.islice(read_samples(file, tells_its_spec), count)
        found = list(itertools.takewhile(lambda x: x.start < room, samples))
        if found:
            return found
    raise DataError(
        f"{files[0].path} holds no samples. Its files need names such as 0001.jpg and 0001.cls."
    )


def _nothing(extension: str) -> bool:
    return False
