"""The AUC and the NDCG within each group of examples, such as a user's or a query's.

A group's rows may lie anywhere, so they are sorted into temporary files by their group, and each of
those is then measured by itself.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np

GROUP_AUC = "group_auc"
NDCG = "ndcg@10"
ROW = np.dtype(
    [("slice", "i4"), ("group", "i8"), ("score", "f8"), ("label", "f4"), ("weight", "f4")]
)

_CUTOFF = 10
_ROWS_IN_MEMORY = 2**20
_FILES = 256
_DISCOUNTS = np.append(0, np.cumsum(1 / np.log2(np.arange(_CUTOFF) + 2)))


class Groups:
    """Takes arrays of `ROW`, whose groups are well-mixed hashes."""

    def __init__(self) -> None:
        self._waiting: list[np.ndarray] = []
        self._files: list[IO[bytes]] = []

    def add(self, rows: np.ndarray) -> None:
        self._waiting.append(rows)
        if sum(map(len, self._waiting)) > _ROWS_IN_MEMORY:
            self._spill()

    def results(self, slices: int) -> dict[str, np.ndarray]:
        """For each slice, the mean over its groups, each by the mean of its examples' weights."""
        sums = sum(
            (_sums(rows, slices) for rows in self._parts() if len(rows)), np.zeros((4, slices))
        )
        with np.errstate(invalid="ignore"):
            return {GROUP_AUC: sums[0] / sums[1], NDCG: sums[2] / sums[3]}

    def _parts(self) -> Iterator[np.ndarray]:
        if not self._files:
            yield np.concatenate([np.zeros(0, ROW), *self._waiting])
            return
        self._spill()
        for file in self._files:
            with contextlib.closing(file):
                file.seek(0)
                yield np.frombuffer(file.read(), ROW)

    def _spill(self) -> None:
        self._files = self._files or [tempfile.TemporaryFile() for _ in range(_FILES)]  # noqa: SIM115
        rows = np.concatenate([np.zeros(0, ROW), *self._waiting])
        self._waiting = []
        numbers = (rows["group"] % _FILES).astype(np.uint8)
        ends = np.cumsum(np.bincount(numbers, minlength=_FILES))
        pieces = np.split(rows[np.argsort(numbers, kind="stable")], ends[:-1])
        for file, own in zip(self._files, pieces, strict=True):
            file.write(own.tobytes())


def _sums(rows: np.ndarray, slices: int) -> np.ndarray:
    """`[4, slices]`: the weighted sum of the AUCs and that of their weights; the same for NDCG."""
    rows = rows[np.lexsort((-rows["score"], rows["group"], rows["slice"]))]
    begins = np.append(True, (np.diff(rows["group"]) != 0) | (np.diff(rows["slice"]) != 0))
    groups = np.cumsum(begins) - 1
    firsts = np.flatnonzero(begins)
    # Rows of equal scores share the places that they take together.
    ties = np.flatnonzero(begins | np.append(True, np.diff(rows["score"]) != 0))
    owners = groups[ties]
    sizes = np.diff(ties, append=len(rows))
    labels = rows["label"].astype(float)
    weights = rows["weight"].astype(float)

    positives, negatives = (np.add.reduceat(weights * x, ties) for x in (labels > 0, labels <= 0))
    before = np.cumsum(positives) - positives
    above = before - before[np.searchsorted(ties, firsts)][owners] + positives / 2
    pairs = np.bincount(owners, positives) * np.bincount(owners, negatives)
    aucs = np.bincount(owners, above * negatives) / np.where(pairs > 0, pairs, 1)

    gains = np.maximum(labels, 0)
    ranks = np.arange(len(rows)) - firsts[groups]
    found = np.bincount(
        owners, np.add.reduceat(gains, ties) / sizes * _discount(ranks[ties], sizes)
    )
    best = np.bincount(groups, gains[np.lexsort((-gains, groups))] * _discount(ranks, 1))
    ndcgs = found / np.where(best > 0, best, 1)

    own = np.bincount(groups, weights) / np.bincount(groups)
    columns = (aucs * own * (pairs > 0), own * (pairs > 0), ndcgs * own, own)
    return np.stack([np.bincount(rows["slice"][firsts], x, slices) for x in columns])


def _discount(ranks: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
    """The sum of the discounts of so many places from each rank on."""
    return _DISCOUNTS[np.minimum(ranks + sizes, _CUTOFF)] - _DISCOUNTS[np.minimum(ranks, _CUTOFF)]
