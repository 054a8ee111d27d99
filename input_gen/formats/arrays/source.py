"""Rows that Python can fetch by number. Only the numbers are shuffled, so all of them are."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from input_gen.engine.columns.from_python import value_bytes
from input_gen.engine.conversion import Converter, ValueConverter, Values, encoded_keys
from input_gen.engine.rows import EPOCH, Rows, ids_of, in_pieces, rows_of_ids
from input_gen.engine.source import (
    Access,
    Medium,
    Origin,
    ReadOptions,
    Size,
    Source,
    Task,
    Units,
    Wrapper,
)
from input_gen.engine.tasks import Ready
from input_gen.errors import DataError, Mismatch
from input_gen.formats.arrays.columns import as_python
from input_gen.io import fingerprints
from input_gen.order.offsets import ranges
from input_gen.specs.schema import Schema

Take = Callable[[np.ndarray], Values]
"""From row numbers to their values."""

_ROWS_MEASURED = 16
_SAMPLE_ROWS = 1024
_SAMPLE_BYTES = 2**23
_MOST_UNITS = 2**22
_UNITS_IN_A_WINDOW = 1024


class ArraySource(Source):
    """One unit, whose rows are only their ids until they are fetched.

    Args:
        origin: That of rows which do not simply lie in memory.
        place: From a row's number to words for where it is.
        fingerprint: Gives its digest, if that is not one of some rows' values.
        content: Gives the way to an exact digest, if there is one.
    """

    is_lazy = True

    def __init__(
        self,
        take: Take,
        size: int,
        schema: Schema,
        mode: str,
        *,
        origin: Origin | None = None,
        class_names: Mapping[str, Sequence[str]] | None = None,
        converter: Converter | None = None,
        place: Callable[[int], str] = "row {}".format,
        fingerprint: Callable[[], str] | None = None,
        content: Callable[[], fingerprints.Content | None] = lambda: None,
    ) -> None:
        rows = readable(take, fingerprints.spread(size, _ROWS_MEASURED), place)
        some = as_python(take(np.array(rows)))
        self._fingerprint = fingerprint
        first = {key: values[0] for key, values in some.items()}
        self._take = take
        self._size = size
        self._content = functools.cache(content)
        self.size = Size(max(value_bytes(first), value_bytes(some) // len(rows)), size)
        self.class_names = class_names or {}
        self.origin = origin or Origin(needs_python="its rows are in this process's memory")
        if origin is None:
            self.access = Access(Medium.MEMORY)
        encoded = encoded_keys(schema.specs, first)
        self._converter = converter or ValueConverter(schema, mode, place, encoded)
        self.decoder = self._converter.decoder

    def list_units(self) -> Units:
        return Units.of([self._size])

    def count(self, options: ReadOptions) -> np.ndarray:
        return self.units.weights

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        for first in range(0, self._size, options.block_rows):
            stop = min(first + options.block_rows, self._size)
            yield Ready(self.numbered(np.arange(first, stop, dtype=np.int64), options))

    def numbered(self, ids: np.ndarray, options: ReadOptions) -> Rows:
        """What stands for these rows until they are fetched."""
        return rows_of_ids(ids)

    def split(self, window: int) -> Source:
        # Whoever asks for a larger window than the usual wants reads that lie close.
        close = window // _UNITS_IN_A_WINDOW if window > self.window else 1
        return _RowRanges(self, self._size, max(close, -(-self._size // _MOST_UNITS)))

    def fetch(self, rows: Rows) -> Rows:
        ids = ids_of(rows)
        fetched = self._fetch(rows, ids)
        if EPOCH in rows.schema.names:
            return fetched.append_column(EPOCH, rows[EPOCH])
        return fetched

    def _fetch(self, rows: Rows, ids: np.ndarray) -> Rows:
        return self._converter.rows(ids, lambda own: self._take(ids[own]))

    def identity(self) -> object:
        return f"{self._size} rows"

    def fingerprint(self) -> str:
        if self._fingerprint:
            return self._fingerprint()
        count = min(_SAMPLE_ROWS, max(_SAMPLE_BYTES // self.size.example_bytes, 2))
        rows = np.array(fingerprints.spread(self._size, count))
        return fingerprints.of_values(self._size, as_python(self._take(rows)))

    def content(self) -> fingerprints.Content | None:
        return self._content()

    def arrangement(self) -> object:
        return self._size


class _RowRanges(Wrapper):
    """Each unit is `width` rows, which is usually one."""

    inner: ArraySource
    reads_in_any_order = True

    def __init__(self, inner: ArraySource, size: int, width: int) -> None:
        super().__init__(inner)
        self._edges = np.append(np.arange(0, size, width, dtype=np.int64), size)

    def _access_from(self, inner: Access) -> Access:
        return inner._replace(has_small_units=True)

    def list_units(self) -> Units:
        return Units(np.diff(self._edges), self._edges[:-1])

    def count(self, options: ReadOptions) -> np.ndarray:
        return self.units.weights

    def read(self, units: np.ndarray, options: ReadOptions) -> Iterator[Task]:
        are_rows = len(self._edges) > self._edges[-1]
        ids = units if are_rows else ranges(self._edges[units], self.units.weights[units])
        return map(Ready, in_pieces(self.inner.numbered(ids, options), options.block_rows))


def readable(
    take: Callable[[np.ndarray], object], rows: list[int], place: Callable[[int], str]
) -> list[int]:
    """Those of these rows that can be taken. The others are refused, or skipped, in their turn."""
    faults = {}
    for row in rows:
        try:
            take(np.array([row]))
        except Mismatch as fault:
            faults[row] = fault
    if len(faults) == len(rows):
        raise DataError(str(faults[rows[0]].at(place(rows[0])))) from faults[rows[0]].__cause__
    return [row for row in rows if row not in faults]
