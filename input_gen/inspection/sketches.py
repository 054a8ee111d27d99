"""Summaries of a stream of values, whose memory does not grow with it."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

_VALUES_IN_A_LEVEL = 2**14


class Moments:
    """The mean and the deviation of each column of a stream of matrices. It skips NaN and inf."""

    def __init__(self, columns: int) -> None:
        self.count = np.zeros(columns, np.int64)
        self.mean, self._squares = np.zeros((2, columns))

    def add(self, values: np.ndarray) -> None:
        # Sums of squares about each batch's own mean lose no digits where values are large.
        is_finite = np.isfinite(values)
        count = is_finite.sum(axis=0)
        mean = np.where(is_finite, values, 0).sum(axis=0) / np.maximum(count, 1)
        squares = np.square(np.where(is_finite, values - mean, 0)).sum(axis=0)
        shift = mean - self.mean
        share = count / np.maximum(self.count + count, 1)
        self._squares += squares + np.square(shift) * self.count * share
        self.mean += shift * share
        self.count += count

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self._squares / np.maximum(self.count, 1))


class Quantiles:
    """A full level passes every other one of its sorted values on, to count twice as much."""

    def __init__(self) -> None:
        self._levels: list[np.ndarray] = []
        self._turns: collections.Counter[int] = collections.Counter()
        self._ends = np.zeros(0)

    def add(self, values: np.ndarray) -> None:
        both = np.concatenate([self._ends, values])
        if len(both):
            self._ends = np.array([both.min(), both.max()])
        level = 0
        while len(values):
            if level == len(self._levels):
                self._levels.append(values[:0])
            held = np.concatenate([self._levels[level], values])
            values = values[:0]
            if len(held) > _VALUES_IN_A_LEVEL:
                held.sort()
                self._turns[level] += 1  # Odd and even places take turns, so errors cancel out.
                values = held[len(held) % 2 + self._turns[level] % 2 :: 2]
                held = held[: len(held) % 2].copy()
            self._levels[level] = held
            level = level + 1

    def percentiles(self) -> list[float]:
        """From the least value to the greatest, or none if there is no value."""
        if not len(self._ends):
            return []
        values = np.concatenate(self._levels)
        weights = np.repeat(2 ** np.arange(len(self._levels)), list(map(len, self._levels)))
        order = np.argsort(values)
        ranks = np.cumsum(weights[order])
        inner = values[order][np.searchsorted(ranks * 100, np.arange(1, 100) * ranks[-1])]
        return np.concatenate([self._ends[:1], inner, self._ends[1:]]).tolist()


class Vocabulary:
    """The commonest values, after Misra and Gries.

    Attributes:
        is_exact: Whether none has been forgotten. If some have, each count is too low by at most
            the number of values over `2 * size`.
        distinct: How many different values there are at least.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.is_exact = True
        self.distinct = 0
        self._counts: collections.Counter[Any] = collections.Counter()

    def add(self, counts: Mapping[Any, int]) -> None:
        self._counts.update(counts)
        self.distinct = max(self.distinct, len(self._counts))
        if len(self._counts) > 4 * self._size:
            floor = sorted(self._counts.values(), reverse=True)[2 * self._size]
            kept = {value: count - floor for value, count in self._counts.items() if count > floor}
            self._counts = collections.Counter(kept)
            self.is_exact = False

    @property
    def is_complete(self) -> bool:
        return self.is_exact and len(self._counts) <= self._size

    def commonest(self) -> list[tuple[Any, int]]:
        return sorted(self._counts.items(), key=lambda pair: (-pair[1], pair[0]))[: self._size]
