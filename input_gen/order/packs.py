"""Which examples share a packed row."""

import bisect
from typing import NamedTuple

import numpy as np


class Packing(NamedTuple):
    """Where each example goes.

    Attributes:
        rows: Its row. Rows are numbered by their first examples.
        segments: Its number within that, from 1, in the examples' order.
        starts: `[examples, keys]`: where in the row each of its lists begins.
    """

    rows: np.ndarray
    segments: np.ndarray
    starts: np.ndarray


def pieces_of(lengths: np.ndarray, room: int) -> np.ndarray:
    """The lengths once each example has been cut at every `room` items, in all its lists alike."""
    counts = -(-lengths.max(axis=1, initial=0) // room)
    numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.clip(np.repeat(lengths, counts, axis=0) - room * numbers[:, None], 0, room)


def packing(lengths: np.ndarray, room: int) -> Packing:
    """`lengths` is `[examples, keys]`, and a row has `room` for each key. Longest go first."""
    are_alike = (lengths == lengths[:, :1]).all()
    rows = _by_one_length(lengths[:, 0], room) if are_alike else _by_several(lengths, room)
    _, firsts = np.unique(rows, return_index=True)
    rows = np.argsort(np.argsort(firsts))[rows]
    order = np.argsort(rows, kind="stable")
    leaders = np.searchsorted(rows[order], rows[order])
    before = np.cumsum(lengths[order], axis=0) - lengths[order]
    segments = np.empty_like(rows)
    starts = np.empty_like(lengths)
    segments[order] = np.arange(len(rows)) - leaders + 1
    starts[order] = before - before[leaders]
    return Packing(rows, segments, starts)


def _by_one_length(lengths: np.ndarray, room: int) -> np.ndarray:
    """Fills one row after the other, each time with the longest example that still fits."""
    order = np.argsort(lengths, kind="stable")
    waiting = order.tolist()
    sizes = lengths[order].tolist()
    rows = [0] * len(order)
    row = 0
    left = room
    while sizes:
        fitting = bisect.bisect_right(sizes, left)
        if fitting:
            left -= sizes.pop(fitting - 1)
            rows[waiting.pop(fitting - 1)] = row
        else:
            row = row + 1
            left = room
    return np.array(rows, np.int64)


def _by_several(lengths: np.ndarray, room: int) -> np.ndarray:
    """Puts each example in the first row that has room for all its lists."""
    left = np.full(lengths.shape[::-1], room)
    rows = np.empty(len(lengths), np.int64)
    opened = 0
    for example in np.argsort(-lengths.sum(axis=1), kind="stable").tolist():
        own = lengths[example]
        row = rows[example] = (left[:, : opened + 1] >= own[:, None]).all(axis=0).argmax()
        left[:, row] -= own
        opened = max(opened, int(row) + 1)
    return rows
