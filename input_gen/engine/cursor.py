"""Takes stretches of rows from units that can only be read from their beginning."""

from collections.abc import Callable, Iterator, Sequence

from input_gen.engine.rows import Rows
from input_gen.errors import DataError

_Blocks = Iterator[tuple[int, Rows]]
"""Rows, with the number of the first."""

_MISCOUNTED = (
    "A piece of the data holds another number of examples than when it was counted. Python code "
    "must yield the same at each call, unless it takes a `seed`."
)


class Cursor:
    """Moves forward through some units, as if they were one.

    Args:
        read: From a unit's number to its rows.
        counts: The rows in each unit, where that is known. Then one that is passed over is never
            opened.
        ahead: May read the blocks ahead of time.

    Attributes:
        held: The last block, while some of its rows may still be wanted.
        first, end: The number of its first row, and the one after its last.
    """

    def __init__(
        self,
        read: Callable[[int], Iterator[Rows]],
        counts: Sequence[int | None],
        ahead: Callable[[_Blocks], _Blocks] = iter,
    ) -> None:
        self.total = sum(filter(None, counts))
        self._start = [0]
        self._blocks = ahead(_numbered(read, counts, self._start))
        self.held: Rows | None = None
        self.first = self.end = 0

    def take(self, start: int, stop: int) -> list[Rows]:
        """The rows from `start` up to `stop`, or to the end. No later call may go back."""
        assert start >= (self.end if self.held is None else self.first)
        pieces = []
        self._start[0] = start
        while start < stop:
            if self.held is None or start >= self.end:
                self.first, self.held = next(self._blocks, (self.end, None))
                if self.held is None:
                    break
                self.end = self.first + len(self.held)
            else:
                pieces.append(self.held[start - self.first : stop - self.first])
                start = min(stop, self.end)
        if start >= self.end:
            self.held = None
        return pieces


def _numbered(
    read: Callable[[int], Iterator[Rows]], counts: Sequence[int | None], start: list[int]
) -> _Blocks:
    """`start` holds the first row that may still be wanted."""
    at = 0
    for unit, count in enumerate(counts):
        end = None if count is None else at + count
        blocks = read(unit) if end is None or start[0] < end else iter(())
        while (end is None or start[0] < end) and (rows := next(blocks, None)):
            first = at
            at = at + len(rows)
            # A reader checks its unit at the end, which no later call may reach.
            if end is not None and at >= end and at + sum(map(len, blocks)) != end:
                raise DataError(_MISCOUNTED)
            yield first, rows
        if end is not None and max(at, start[0]) < end:
            raise DataError(_MISCOUNTED)
        if end is not None:
            at = end
