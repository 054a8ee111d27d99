"""The plan for rows that can be fetched by number: one permutation of them all in each epoch."""

from collections.abc import Iterator

from input_gen.columns.rows import Rows
from input_gen.order.by_chunks import Held
from input_gen.order.options import Order
from input_gen.order.seeds import derive, permutation

_MOST_NUMBERS = 2**25  # They take 256 MiB.


def by_numbers(held: Held, order: Order, start: int) -> Iterator[Rows]:
    """This host's rows from position `start` on, a window at a time."""
    count = int(held.sizes.sum())
    order.require_examples(count)
    if not count:
        return
    windows = -(-count // (order.window or _MOST_NUMBERS))
    position = start - start % count
    for epoch in order.epochs_from(start // count):
        for window in permutation(windows, derive(order.seed, "windows", epoch)).tolist():
            # Whoever asks for a window wants reads that lie close. Otherwise mixing comes first.
            rows = (
                range(window * count // windows, (window + 1) * count // windows)
                if order.window
                else range(window, count, windows)
            )
            begun, position = position, position + len(rows)
            if position <= start:
                continue
            done = max(start - begun, 0)
            numbers = permutation(len(rows), derive(order.seed, "window", epoch, window))[done:]
            if not order.lanes.serves_all:
                numbers = numbers[order.lanes.own_among(begun + done, len(numbers))]
            if len(numbers):
                yield order.marked(held.take(numbers * rows.step + rows.start), epoch)
