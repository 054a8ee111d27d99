"""Runs the parser's kernel: from records to each wanted key's stored values."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from input_gen.engine.buffers import shareable
from input_gen.engine.columns.strings import Strings, joined
from input_gen.errors import DataError
from input_gen.formats.records.example import kernels
from input_gen.formats.records.example.kernels import ABSENT, BYTES, FLOATS, INTEGERS

PAIR = np.dtype((np.int64, 2))
DTYPES = {BYTES: PAIR, FLOATS: np.dtype(np.float32), INTEGERS: np.dtype(np.int64)}
"""How the tape holds the values of each kind of list."""

_BYTE = np.dtype(np.uint8)
_lengths = operator.attrgetter("lengths")
_ROWS_FOR_A_KEY = 4  # In a table so empty, most searches end at their first row.
# Rows of a matrix whose length is a power of two would all compete for one place in the cache.
_SPARE_COLUMNS = 16
_MOST_BYTES = 2 ** (63 - kernels.LENGTH_BITS)


class Key(NamedTuple):
    """A stored feature: its side of the record, its name, and how its list is wanted."""

    side: int
    name: str
    kind: int
    is_single: bool = False


class Tape(NamedTuple):
    """Parsed records, as `kernels.parse_records` describes them.

    Attributes:
        data: The bytes that the tape's strings lie in.
        text: Those of the single strings.
        values: The tape itself. It begins with zeros, and so with an empty string, at which every
            feature without values points.
        unreadable: By row, what the kernel has raised. Those rows have no keys.
    """

    data: np.ndarray
    text: np.ndarray
    values: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray
    unreadable: dict[int, Exception]

    def singles(self, cells: np.ndarray, kind: int) -> np.ndarray | Strings:
        """The values in these cells of `firsts`, of keys that have one. Without one it is blank."""
        if kind == BYTES:
            starts = cells >> kernels.LENGTH_BITS
            lengths = cells & (2**kernels.LENGTH_BITS - 1)
            return Strings(self.text, starts.ravel(), lengths.ravel())
        values = shareable(cells.shape, DTYPES[kind])
        np.copyto(values.view(f"i{values.itemsize}"), cells, casting="unsafe")
        return values.ravel()

    def of_kind(self, kind: int) -> np.ndarray:
        return np.frombuffer(self.values, DTYPES[kind])


class Keys:
    """The wanted keys, as the kernel looks them up. A key's slot is its number among them."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._count = len(keys)
        self._bytes_in_a_row = 0
        self._has_strings = any(key.kind == BYTES and key.is_single for key in keys)
        self._has_lists_of_strings = any(key.kind == BYTES and not key.is_single for key in keys)
        names = [key.name.encode() for key in keys]
        text = np.frombuffer(b"".join(names) + bytes(8), np.uint8)
        table = np.zeros((1 << (_ROWS_FOR_A_KEY * len(keys)).bit_length(), 6), np.int64)
        start = 0
        for slot, key in enumerate(keys):
            stop = start + len(names[slot])
            row = kernels.hash_of(text, start, stop) % len(table)
            while table[row, kernels.SIDE]:
                row = (row + 1) % len(table)
            table[row] = start, stop, key.side, key.kind, slot, key.is_single
            start = stop
        self._keys = text, table

    def parse(self, pieces: Sequence[Strings]) -> Tape:
        """The records of all these pieces."""
        if self._has_lists_of_strings and len(pieces) > 1:  # Those stay where they lie.
            pieces = [joined(pieces)]
        lengths = np.concatenate(list(map(_lengths, pieces)))
        size = int(np.add.reduce(lengths)) if self._has_strings else 0
        if size >= _MOST_BYTES:
            raise DataError("The records of one batch take over 4 GiB. Lower batch_size.")
        rows = len(lengths)
        firsts = np.zeros((self._count, rows + _SPARE_COLUMNS), np.int64)
        counts = np.empty(firsts.shape, np.int32)
        counts.fill(ABSENT)
        tape = _new_tape(self._bytes_in_a_row * rows + 8 * np.maximum.reduce(lengths))
        text = shareable((size,), _BYTE)
        progress = np.array([0, 0, PAIR.itemsize, 0])
        unreadable: dict[int, Exception] = {}
        for piece in pieces:
            progress[0] = 0
            tape = self._parse_into(piece, (firsts, counts), tape, text, progress, unreadable)
        self._bytes_in_a_row = int(1.25 * progress[2]) // max(rows, 64)  # A guess for the next.
        cells = firsts[:, :rows], counts[:, :rows]
        return Tape(pieces[0].data, text[: progress[3]], tape, *cells, unreadable)

    def _parse_into(
        self,
        records: Strings,
        cells: tuple[np.ndarray, np.ndarray],
        tape: np.ndarray,
        text: np.ndarray,
        progress: np.ndarray,
        unreadable: dict[int, Exception],
    ) -> np.ndarray:
        """Returns the tape, which may have had to grow."""
        starts, lengths = map(np.ascontiguousarray, (records.starts, records.lengths))
        stored = records.data, starts, lengths
        while True:
            try:
                kernels.parse_records(*stored, *self._keys, *cells, tape, text, progress)
                return tape
            except kernels.TapeIsFull:
                full = tape
                tape = _new_tape(2 * len(tape))
                tape[: progress[2]] = full[: progress[2]]
            except (kernels.Damaged, kernels.Foreign) as error:
                row = int(progress[1])
                unreadable[row] = error.with_traceback(None)
                firsts, counts = cells
                firsts[:, row] = 0
                counts[:, row] = ABSENT
                progress[:2] += 1


def _new_tape(size: int) -> np.ndarray:
    tape = np.empty((size // PAIR.itemsize + 2) * PAIR.itemsize, np.uint8)
    tape[: PAIR.itemsize] = 0
    return tape
