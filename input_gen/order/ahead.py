"""Reads the next window on a thread of its own, while this one's rows are put in order."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from input_gen.columns.rows import Rows


def read_ahead(windows: Iterator[Callable[[], Rows]]) -> Iterator[Rows]:
    """Takes windows that have been read, each as the function that gives its rows in order."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(next, windows, None)
        while take := coming.result():
            coming = pool.submit(next, windows, None)
            rows, take = take(), None  # The window's memory is free during the wait.
            yield rows
    finally:
        pool.shutdown(wait=False)
