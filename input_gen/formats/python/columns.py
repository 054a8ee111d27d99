"""The source of a generator that has `read_columns`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from input_gen.engine.columns.from_python import value_bytes
from input_gen.engine.conversion import ValueConverter, Values, encoded_keys
from input_gen.engine.rows import Rows, first_id, split_id
from input_gen.engine.source import Access, Origin, ReadOptions, Size, Source, Task, Units, Wrapper
from input_gen.errors import DataError, Mismatch, whole_number
from input_gen.formats.arrays.columns import as_columns, as_python, content_of, schema_of_columns
from input_gen.io import fingerprints
from input_gen.order.offsets import offsets_of, ranges
from input_gen.order.sizes import PROBE_BYTES
from input_gen.specs.expected import with_a_default
from input_gen.specs.inference import with_wide_class_ids
from input_gen.specs.lookup import KnownKeys, Lookup
from input_gen.specs.schema import FEATURES, Schema, flatten_pair
from input_gen.specs.values import as_pair

_ROWS_MEASURED = 256
_ROWS_CHECKED = 3
_ROWS_OF_A_FINGERPRINT = 8
# Each range takes a call into the user's code. Files of records are cut 8 times as finely.
_RANGES_IN_A_WINDOW = 128


class ColumnReader:
    """Calls a user's `read_columns`, and checks that it gives the rows that were asked for.

    Attributes:
        counts: The rows in each part.
    """

    def __init__(
        self,
        name: str,
        read: Callable[[Any, int, int], Any],
        parts: Sequence[Any],
        count: Callable[[Any], int | None],
    ) -> None:
        self.name = name
        self._read = read
        self._parts = parts
        counts: list[Any] = list(map(count, parts))
        if None in counts:
            raise TypeError(
                f"{name} has read_columns, so count_examples must give each part's rows."
            )
        self.counts = np.array(
            [whole_number("count_examples", x, least=0) for x in counts], np.int64
        )
        if not self.counts.any():
            raise DataError(f"{name} has no examples.")

    def place(self, part: int) -> str:
        if self._parts[part] is None:
            return self.name
        return f"{self.name}, part {self._parts[part]!s:.200}"

    def read(self, part: int, start: int, stop: int) -> tuple[Any, Any]:
        """The features and the labels, with a column for each leaf."""
        asked = f"{self.place(part)}: read_columns of the rows from {start} up to {stop}"
        try:
            features, labels, count = as_columns(
                *as_pair(self._read(self._parts[part], start, stop))
            )
        except Exception as error:
            raise DataError(f"{asked} fails with {type(error).__name__}: {error}") from error
        if count != stop - start:
            raise DataError(f"{asked} gives {count}. Check it, and count_examples.")
        return features, labels

    @functools.cached_property
    def first(self) -> tuple[Any, Any]:
        part = int(np.flatnonzero(self.counts)[0])
        return self.read(part, 0, 1)

    @functools.cached_property
    def sample(self) -> tuple[Any, Any]:
        """As many of the first rows as are quick to read."""
        part = int(np.flatnonzero(self.counts)[0])
        size = value_bytes(as_python(flatten_pair(*self.first)))
        return self.read(
            part, 0, min(int(self.counts[part]), _ROWS_MEASURED, PROBE_BYTES // size + 1)
        )

    def describe(self) -> Schema:
        return with_wide_class_ids(schema_of_columns(*self.sample))


class ColumnSource(Source):
    """Its units are the parts, until `split` cuts those into ranges of rows.

    Args:
        inferred: Those of the features and the labels that the user has no specs for.
    """

    def __init__(
        self, reader: ColumnReader, schema: Schema, mode: str, inferred: Sequence[str]
    ) -> None:
        self._reader = reader
        self._lookup = Lookup(schema, reader.sample)
        self._known = (
            KnownKeys(reader.name, reader.describe(), inferred) if FEATURES in inferred else None
        )
        columns = self._lookup.values(reader.sample)
        nullable = [
            key
            for key, path in schema.paths.items()
            if path[0] == FEATURES and FEATURES in inferred and isinstance(columns[key], pa.Array)
        ]
        schema = schema.map(lambda key, x: with_a_default(x) if key in nullable else x)
        some = as_python({key: own for key, own in columns.items() if own is not None})
        first = {key: next((x for x in own if x is not None), None) for key, own in some.items()}
        encoded = encoded_keys(schema.specs, first)
        self._converter = ValueConverter(schema, mode, self._place, encoded, inferred=nullable)
        self.decoder = self._converter.decoder

        examples = int(reader.counts.sum())
        row_bytes = max(value_bytes(some) // max(map(len, some.values()), default=1), 1)
        self.size = Size(row_bytes, examples, row_bytes * examples)
        self.origin = Origin(needs_python="its rows come from Python code")

    def list_units(self) -> Units:
        return Units.of(self._reader.counts.tolist())

    def count(self, options: ReadOptions) -> np.ndarray:
        return self._reader.counts

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        for part in units.tolist():
            count = int(self._reader.counts[part])
            for start in range(0, count, options.block_rows):
                yield functools.partial(
                    self.rows, part, start, min(start + options.block_rows, count)
                )

    def rows(self, part: int, start: int, stop: int) -> Rows:
        pair = self._reader.read(part, start, stop)
        if self._known:
            self._known.check(pair)
        fault = self._lookup.first_missing(pair)
        if fault:
            raise DataError(str(fault.at(self._reader.place(part))))
        columns = self._lookup.values(pair)
        ids = first_id(part) + np.arange(start, stop)

        def values(own: slice) -> Values:
            absent = [None] * len(ids[own])
            return {key: absent if x is None else x[own] for key, x in columns.items()}

        return self._converter.rows(ids, values)

    def split(self, window: int) -> Source:
        examples = self.size.examples or 1
        return _RowRanges(self, max(min(window, examples) // _RANGES_IN_A_WINDOW, 1))

    def first_faults(self) -> Iterator[Mismatch]:
        part = int(np.flatnonzero(self._reader.counts)[0])
        rows = self.rows(part, 0, min(int(self._reader.counts[part]), _ROWS_CHECKED))
        return (fault for _, fault in self.faults(rows))

    def identity(self) -> object:
        return f"{self._reader.name} in {len(self._reader.counts)} parts"

    def fingerprint(self) -> str:
        counts = self._reader.counts
        edges = offsets_of(counts)
        samples = []
        for row in fingerprints.spread(int(edges[-1]), fingerprints.MOST_FILES):
            part = int(np.searchsorted(edges, row, "right")) - 1
            start = row - int(edges[part])
            pair = self._reader.read(
                part, start, min(start + _ROWS_OF_A_FINGERPRINT, int(counts[part]))
            )
            samples.append(as_python(flatten_pair(*pair)))
        return fingerprints.of_values(counts, samples)

    def content(self) -> fingerprints.Content:
        def digests() -> Iterator[str | None]:
            rows = self.block_rows
            for part, count in enumerate(self._reader.counts.tolist()):
                for start in range(0, count, rows):
                    leaves = flatten_pair(*self._reader.read(part, start, min(start + rows, count)))
                    own = content_of({"/".join(path): x for path, x in leaves.items()}).digests()
                    yield fingerprints.of_values(part, start, list(filter(None, own)))

        return fingerprints.Content(digests, self.size.stored_bytes)

    def _place(self, row_id: int) -> str:
        part, row = split_id(row_id)
        return f"{self._reader.place(part)}, row {row}"


class _RowRanges(Wrapper):
    """Each unit is up to `width` rows of a part."""

    inner: ColumnSource
    reads_windows_whole = True

    def __init__(self, inner: ColumnSource, width: int) -> None:
        super().__init__(inner)
        counts = inner.units.weights
        pieces = -(-counts // width)
        self._parts = np.arange(len(counts)).repeat(pieces)
        self._starts = ranges(np.zeros_like(pieces), pieces) * width
        self._stops = np.minimum(self._starts + width, counts[self._parts])

    def _access_from(self, inner: Access) -> Access:
        return inner._replace(has_small_units=True)

    def list_units(self) -> Units:
        return Units(self._stops - self._starts, first_id(self._parts) + self._starts)

    def count(self, options: ReadOptions) -> np.ndarray:
        return self.units.weights

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        if not len(units):
            return
        # Neighbours are read as one.
        is_first = np.ones(len(units), bool)
        is_first[1:] = (np.diff(units) != 1) | (np.diff(self._parts[units]) != 0)
        firsts = units[is_first]
        lasts = units[np.roll(is_first, -1)]
        stretches = np.stack(
            [self._parts[firsts], self._starts[firsts], self._stops[lasts]], axis=1
        )
        for stretch in stretches.tolist():
            yield functools.partial(self.inner.rows, *stretch)
