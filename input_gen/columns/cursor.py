"""Takes stretches of rows from parts that can only be read from their beginning."""

from collections.abc import Callable, Iterator, Sequence

from input_gen.base.errors import DataError
from input_gen.columns.rows import Rows, cut, length, offsets_of


class Cursor:
    """Moves forward through some parts, as if they were one.

    Args:
        read: From a number below `parts` to that part's rows.
        counts: The rows in each. With these, a part that is passed over is never opened.
    """

    def __init__(
        self, read: Callable[[int], Iterator[Rows]], parts: int, counts: Sequence[int] | None
    ) -> None:
        self._read, self._parts = read, parts
        self._offsets = None if counts is None else offsets_of(counts).tolist()
        self.total = sum(counts or ())
        self._opened = 0  # How many parts have been begun.
        self._rest: Iterator[Rows] = iter(())  # What is left of the last of them.
        self._held: Rows | None = None  # Rows that came from that, and have not been taken.
        self._at = 0  # The number of the next row.

    def take(self, start: int, stop: int) -> list[Rows]:
        """The rows from `start` up to `stop`, or to the end. No later call may go back."""
        pieces = []
        while max(start, self._at) < stop and (rows := self._next(start)):
            size = length(rows)
            low, high = max(start - self._at, 0), min(stop - self._at, size)
            if low < high:
                pieces.append(cut(rows, low, high))
            self._held, self._at = cut(rows, high, size) if high < size else None, self._at + high
        if pieces and self._offsets and self._at >= self._offsets[self._opened]:
            # A reader checks its part at the end, which no later call may reach.
            self._at += sum(map(length, filter(None, [self._held, *self._rest])))
            self._require_as_counted()
        return pieces

    def _next(self, start: int) -> Rows | None:
        """The next rows, from the part that holds row `start` if the counts tell which that is."""
        while True:
            is_passed_over = self._offsets and self._at < self._offsets[self._opened] <= start
            if not is_passed_over:
                if rows := self._held or next(self._rest, None):
                    return rows
                self._require_as_counted()
            if self._opened == self._parts:
                return None
            self._open_next_part(start)

    def _open_next_part(self, start: int) -> None:
        part, self._opened, self._held = self._opened, self._opened + 1, None
        if self._offsets:
            self._at = self._offsets[part]
        is_wanted = not self._offsets or self._offsets[part + 1] > start
        self._rest = self._read(part) if is_wanted else iter(())

    def _require_as_counted(self) -> None:
        if self._offsets and self._at != self._offsets[self._opened]:
            raise DataError(
                "A part of the data holds another number of examples than when it was counted. "
                "Python code must yield the same at each call, unless it takes a `seed`."
            )
