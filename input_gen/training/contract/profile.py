"""`Profile`: a column's nulls, distribution and common values, and how far other rows are from it.

Every distance is a share of the rows, less what sampling alone could explain once in a million.
"""

import collections
import dataclasses
import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from input_gen.specs.feature_spec import default_value
from input_gen.training.contract import moving
from input_gen.training.contract.sample import Column, RowSample

_COMMON = 20
_LEAST_COMMON_SHARE = 0.01
_MOST_KNOWN = 1000
_LONGEST_WORD = 60
_CHANCE = 1e-6
_DEVIATIONS = 5
_LEAST_SHARE_OF_NULLS = 0.1  # So that a few rows are never enough to call a column empty.
_DRIFT_OF_A_DOUBLING = 0.1
_CLEAR_RISE = 2
_EDGES = 101
_EDGES_OF_A_PART = 21


class Move(NamedTuple):
    """How far a column has moved.

    Attributes:
        drift: The largest difference in a share of the rows: of nulls, of those below any number,
            or of those that have any of some common values. A rare class of a label counts by
            the ratio of its shares.
        unknown: The share of its values that are new, beyond those that any sample would miss.
    """

    drift: float
    unknown: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Profile:
    """Of a sample. Shares are of its values, and `count` is the number of those.

    Attributes:
        common: The commonest values, with their `common_shares`.
        edges: Percentiles of its numbers, without a value that over half of them have.
        below: The share of those numbers under each edge; and `up_to`, with the edge itself.
        known: Ids. `coverage` is how likely another row of this data is to have one of them.
        moves: Whether its values move by nature, as dates and row ids do.
        has_defaults: Whether a value that equals the default was taken for a null.
        parts: For each of `Column.parts`: its `edges`, `below`, `up_to` and `count`.
    """

    rows: int
    nulls: int
    count: int
    is_text: bool
    common: list[Any]
    common_shares: list[float]
    edges: list[float]
    below: list[float]
    up_to: list[float]
    known: list[Any]
    coverage: float
    moves: bool
    has_defaults: bool = False
    parts: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, name: str, column: Column, sample: RowSample) -> "Profile":
        values = _short(column.values)
        is_text = column.values.dtype.hasobject
        counts = _counts(values)
        least = _LEAST_COMMON_SHARE * len(values)
        if column.is_label and len(counts) <= _COMMON:  # Each class counts, however rare.
            least = 0
        common = [x for x in counts.most_common(_COMMON) if x[1] >= least]
        profile = cls(
            rows=column.rows,
            nulls=column.nulls,
            count=len(values),
            is_text=is_text,
            common=[value for value, _ in common],
            common_shares=[count / len(values) for _, count in common],
            edges=[],
            below=[],
            up_to=[],
            known=[],
            coverage=0.0,
            moves=name in sample.partitions or moving.moves(name, column, sample.examples),
            parts={
                key: _distribution(np.sort(own), _EDGES_OF_A_PART) | {"count": len(own)}
                for key, own in column.parts.items()
                if len(own)
            },
        )
        if not is_text and len(rest := profile.rest_of(values)):
            profile = dataclasses.replace(profile, **_distribution(rest, _EDGES))
        if values.dtype.kind in "Oi" and len(values) > 1 and len(column.spec.shape) <= 1:
            known, coverage = _known_ids(values, counts, sample.is_whole)
            profile = dataclasses.replace(profile, known=known, coverage=coverage)
        return profile

    def rest_of(self, numbers: np.ndarray) -> np.ndarray:
        """Sorted, and without a value that would hide the others' moves, as 0 often does."""
        return np.sort(
            numbers[numbers != self.common[0]] if self._has_majority else numbers
        ).astype(float)

    def is_improbable(self, rows: int) -> bool:
        """Whether this data could hardly have so many rows that are all null."""
        share = max((self.nulls + 1) / (self.rows + 2), _LEAST_SHARE_OF_NULLS)
        return self.nulls < self.rows and rows * math.log(share) < math.log(_CHANCE)

    def lacks_variety(self, column: Column) -> bool:
        """Whether a label has only one of its values left, in too many rows for chance."""
        values = _short(column.values).tolist()
        if len(set(values)) != 1 or values[0] not in self.common:
            return False
        # The chance that all the other values of both samples would fall into the earlier one.
        others = (1 - self.common_shares[self.common.index(values[0])]) * self.count
        return others * math.log(self.count / (self.count + len(values))) < math.log(_CHANCE)

    def move_of(self, name: str, column: Column, *, is_partition: bool = False) -> Move:
        if column.values.dtype.hasobject != self.is_text or not (column.rows and self.rows):
            return Move(0.0, 0.0)
        if self.has_defaults:
            column = without_defaults(column)
        shares = self.nulls / self.rows, column.nulls / column.rows
        drifts = [0.0, _beyond_noise(*shares, self.rows, column.rows)]
        unknown = 0.0
        drifts += (
            _drift_of_a_part(self.parts[key], own)
            for key, own in column.parts.items()
            if key in self.parts and len(own)
        )
        moves = self.moves and (is_partition or moving.still_moves(name, column))
        values = _short(column.values)
        if len(values) and self.count and not moves:
            # The values of one row are not independent of each other.
            sizes = (
                min(self.count, self.rows - self.nulls),
                min(len(values), column.rows - column.nulls),
            )
            counts = _counts(values)
            drifts.append(self._drift_of_common(counts, len(values), sizes))
            if column.is_label:
                drifts.append(self._drift_of_rare_classes(counts, len(values), sizes))
            if self.edges and not moving.has_no_order(name, np.array(self.edges), values):
                drifts.append(self._drift_of_numbers(values, sizes))
            covered = sum(counts[value] for value in self.known) / len(values)
            if (
                covered < self.coverage
                and values.dtype.kind != "f"  # Whole numbers that have got fractions are no ids.
                and _beyond_noise(self.coverage, covered, sizes[0] / 2, sizes[1]) > 0
            ):
                unknown = 1 - covered / self.coverage
        return Move(max(drifts), unknown)

    def shares_of(self, values: np.ndarray) -> list[float]:
        """Those of the common values, among others."""
        counts = _counts(_short(values))
        return [counts[value] / max(len(values), 1) for value in self.common]

    @property
    def _has_majority(self) -> bool:
        return bool(self.common) and self.common_shares[0] > 0.5

    def _drift_of_common(self, counts: Any, count: int, sizes: tuple[int, int]) -> float:
        """The total variation distance, with all other values as one."""
        shifts = [
            counts[x] / count - own for x, own in zip(self.common, self.common_shares, strict=True)
        ]
        # A value that was not among them had no more than the least share that would have been.
        most = self.common_shares[-1] if len(self.common) == _COMMON else _LEAST_COMMON_SHARE
        risen = (own / count for x, own in counts.most_common(_COMMON) if x not in self.common)
        shifts += (share - most for share in risen if share > _CLEAR_RISE * most)
        distance = (sum(map(abs, shifts)) + abs(sum(shifts))) / 2
        return float(distance - _noise(2 ** len(shifts) * 2, *sizes))

    def _drift_of_rare_classes(self, counts: Any, count: int, sizes: tuple[int, int]) -> float:
        """A click rate that falls from 3% to 0.3% has moved few rows, and changed the task."""
        now = [counts[value] / count for value in self.common]
        pairs = [*zip(self.common_shares, now, strict=True)]
        pairs.append((max(1 - sum(self.common_shares), 0), max(1 - sum(now), 0)))
        drift = 0.0
        for before, after in pairs:
            if _beyond_noise(before, after, *sizes) > 0:
                ratio = (before + 1 / sizes[0]) / (after + 1 / sizes[1])
                drift = max(drift, abs(math.log2(ratio)) * _DRIFT_OF_A_DOUBLING)
        return min(drift, 1.0)

    def _drift_of_numbers(self, numbers: np.ndarray, sizes: tuple[int, int]) -> float:
        rest = self.rest_of(numbers)
        if not len(rest):
            return 0.0
        kept = 1 - self.common_shares[0] if self._has_majority else 1
        noise = _noise(2, sizes[0] * kept, sizes[1] * len(rest) / len(numbers))
        return _ks_distance(rest, self.edges, self.below, self.up_to) - noise


def _distribution(ordered: np.ndarray, most_edges: int) -> dict[str, Any]:
    edges = np.unique(ordered[np.linspace(0, len(ordered) - 1, most_edges).round().astype(int)])
    below, up_to = (x.round(5).tolist() for x in _shares_at(ordered, edges))
    return {"edges": edges.tolist(), "below": below, "up_to": up_to}


def _drift_of_a_part(known: dict[str, Any], numbers: np.ndarray) -> float:
    distance = _ks_distance(np.sort(numbers), known["edges"], known["below"], known["up_to"])
    return distance - _noise(2, known["count"], len(numbers))


def _ks_distance(
    ordered: np.ndarray, edges: list[float], below: list[float], up_to: list[float]
) -> float:
    """The Kolmogorov-Smirnov distance from a `_distribution`."""
    shares = np.array(_shares_at(ordered, np.array(edges)))
    return float(np.abs(shares - [below, up_to]).max())


def without_defaults(column: Column) -> Column:
    """The same column, if single values that equal the default are nulls."""
    if column.spec.shape or column.spec.default is None or column.values.dtype.hasobject:
        return column
    values = column.values[column.values != default_value(column.spec)]
    return dataclasses.replace(column, values=values, nulls=column.rows - len(values))


def _noise(ways: int, *sizes: float) -> float:
    """Hoeffding's bound for the largest of so many differences between two samples' shares."""
    return math.sqrt(math.log(ways / _CHANCE) / 2 * sum(1 / size for size in sizes))


def _beyond_noise(one: float, other: float, size: float, other_size: float) -> float:
    """The same for one share, whose noise is less where it is near 0 or 1."""
    pooled = (one * size + other * other_size) / (size + other_size)
    deviation = math.sqrt(max(pooled * (1 - pooled), 0) * (1 / size + 1 / other_size))
    return abs(one - other) - _DEVIATIONS * deviation - 2 / min(size, other_size)


def _shares_at(ordered: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
    return [np.searchsorted(ordered, edges, side) / len(ordered) for side in ("left", "right")]


def _known_ids(values: np.ndarray, counts: Any, is_whole: bool) -> tuple[list[Any], float]:
    if (
        is_whole and len(counts) <= _MOST_KNOWN
    ):  # Good and Turing: the next is new as often as one was alone.
        return list(counts), 1 - sum(count == 1 for count in counts.values()) / len(values)
    # Halves, and not every other row, as rows that lie together often share their ids.
    first, second = (_counts(half) for half in np.array_split(values, 2))
    known = [value for value, _ in first.most_common(_MOST_KNOWN)]
    coverage = sum(second[value] for value in known) / second.total()
    return known if coverage else [], coverage


def _counts(values: np.ndarray) -> collections.Counter[Any]:
    return collections.Counter(values.tolist())


def _short(values: np.ndarray) -> np.ndarray:
    """Long texts as their beginning and a checksum."""
    if not values.dtype.hasobject or max(map(len, values), default=0) <= _LONGEST_WORD:
        return values

    def short(text: str) -> str:
        checksum = zlib.crc32(text.encode(errors="surrogateescape"))
        if len(text) > _LONGEST_WORD:
            return f"{text[: _LONGEST_WORD - 9]}…{checksum:08x}"
        return text

    return np.fromiter(map(short, values), object)
