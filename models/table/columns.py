"""What the table model makes of each column. That is decided once, from an analysis."""

import dataclasses
import logging
import math
import re
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np

Facts = Mapping[str, Any]

BINS = 12
"""A number is also given as its place within each of so many ranges of equal count."""
CYCLES = {"day": (7, 365.2425), "microsecond": (86_400e6, 7 * 86_400e6, 365.2425 * 86_400e6)}

_MOST_PLACES = 4096
_ROWS_OF_AN_ID = 3
_NAMES_AN_ID = re.compile(r"(.*[\W_]|)(ids?|key|code|zip|user|item)|.*[a-z](Id|ID)", re.IGNORECASE)
_STEPS_OF_FLOAT32_IN_A_SCALE = 1000
_FENCE = 1.5
_NORMAL = [statistics.NormalDist().inv_cdf(share) for share in np.linspace(0.02, 0.98, BINS + 1)]

_log = logging.getLogger("input_gen")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Number:
    """One input of the network. It is `(value - centre) / scale`.

    Attributes:
        deviation: The plain one, in that measure. It is large for a long tail.
        edges: Those of its ranges.
        shares: How far through each range the values are on average, which is subtracted.
        fences: Beyond these a value counts for little more than they do, as a mistyped one would
            otherwise carry a regression's prediction far off.
        limits: The least and the most for a time or an id, as later days lie beyond all others.
    """

    centre: float = 0.0
    scale: float = 1.0
    deviation: float = 1.0
    edges: list[float] = dataclasses.field(default_factory=list)
    shares: list[float] = dataclasses.field(default_factory=list)
    fences: list[float] | None = None
    limits: list[float] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Column:
    """A feature.

    Attributes:
        kind: `"text"`, `"whole"` or `"float"`.
        form: `"single"`, `"vector"` or `"list"`.
        numbers: Its value and a time's cycles; each place of a vector; or a list's length and mean.
        ids: About how many different ones it has, or 0 if its values are no ids.
        needs_float64: Whether its values lie too close for float32, as seconds since 1970 may.
    """

    name: str
    kind: str
    form: str
    numbers: list[Number]
    ids: int = 0
    time_unit: str | None = None
    needs_float64: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Column":
        return cls(**{**fields, "numbers": [Number(**each) for each in fields["numbers"]]})

    @property
    def key(self) -> str:
        """Weights stay with it for as long as this does."""
        return f"{self.name}:{self.kind}:{self.form}"


def kind_of(dtype: str) -> str:
    if dtype == "string":
        return "text"
    if "float" in dtype:
        return "float"
    return "whole"


def column_of(
    name: str,
    facts: Facts,
    rows: tuple[int, int],
    *,
    is_list: bool,
    time_unit: str | None,
    version: int,
) -> Column | None:
    """`rows` are those that were analyzed, and about how many the data has.

    `version` is as `Layout.began_with`.
    """
    kind = kind_of(facts["dtype"])
    (least, most) = facts["length"]
    is_vector = least == most > 1 and kind != "text" and (kind == "float" or not is_list)
    ids = _different_ids(facts, *rows) if kind != "float" and not time_unit else 0
    if is_vector and (most > _MOST_PLACES or "complex" in facts["dtype"]):
        _log.warning("%r has over %d numbers, so the model leaves it out.", name, _MOST_PLACES)
        return None
    if is_vector:
        places = zip(facts["means"], facts["deviations"], strict=True)
        normal = _ranges(np.array(_NORMAL), np.array(_NORMAL))
        numbers = [Number(centre=x, scale=own or 1.0, **normal if own else {}) for x, own in places]
        return Column(name=name, kind=kind, form="vector", numbers=numbers)
    if is_list or most != 1:
        usual = math.log1p(facts["count"] / rows[0])  # The length goes in as its logarithm.
        numbers = [Number(centre=usual), *([_number_of(facts)] if kind == "float" else [])]
        return Column(name=name, kind=kind, form="list", numbers=numbers, ids=ids)
    if kind == "text":
        return Column(name=name, kind=kind, form="single", numbers=[], ids=ids)
    is_named_id = (kind == "whole" or version == 1) and bool(_NAMES_AN_ID.fullmatch(name))
    numbers = [_number_of(facts, keeps_growing=bool(time_unit or is_named_id))]
    waves = _ranges(wave := np.cos(np.linspace(math.pi, 0, 101)), wave)
    numbers += [Number(**waves)] * 2 * len(CYCLES.get(str(time_unit), ()))
    # A measure such as an amount in cents seldom comes twice, and would only be learnt by heart.
    is_repeated = rows[1] >= _ROWS_OF_AN_ID * _even_ids(facts, *rows)
    # The ranges already tell a few values apart.
    if not (is_named_id or (is_repeated and ids > BINS + 1)):
        ids = 0
    return Column(
        name=name, kind=kind, form="single", numbers=numbers, ids=ids, time_unit=time_unit
    )


def with_fences(column: Column, facts: Facts) -> Column:
    """They lie half as far again from the median as the first and the last percentile."""
    if column.form != "single" or not (column.numbers and facts["quantiles"]):
        return column
    first, *cycles = column.numbers
    low, high = ((facts["quantiles"][at] - first.centre) / first.scale for at in (1, 99))
    if first.limits or low == high:
        return column
    fenced = dataclasses.replace(first, fences=[low * _FENCE, high * _FENCE])
    return dataclasses.replace(column, numbers=[fenced, *cycles])


def with_precision(column: Column, facts: Facts) -> Column:
    def is_coarse(number: Number) -> bool:
        step = np.spacing(np.float32(abs(number.centre)))
        return bool(step * _STEPS_OF_FLOAT32_IN_A_SCALE > number.scale)

    needs_float64 = facts["dtype"] == "float64" and any(map(is_coarse, column.numbers))
    return dataclasses.replace(column, needs_float64=needs_float64)


def centre_and_scale(facts: Facts) -> tuple[float, float]:
    """The median, and a deviation that a few wild values do not move."""
    quantiles = facts["quantiles"]
    if not quantiles:
        return 0.0, 1.0
    spans = (
        (quantiles[100 - at] - quantiles[at]) / normal for at, normal in ((10, 2.56), (1, 4.65))
    )
    return quantiles[50], next(filter(None, spans), facts["deviation"] or abs(quantiles[50]) or 1.0)


def _number_of(facts: Facts, *, keeps_growing: bool = False) -> Number:
    centre, scale = centre_and_scale(facts)
    percentiles = (np.array(facts["quantiles"] or [0.0]) - centre) / scale
    limits = [percentiles[0], percentiles[-1]] if keeps_growing else None
    inner = percentiles[1:-1] if len(set(percentiles[1:-1])) > 1 else percentiles
    deviation = max((facts["deviation"] or 0) / scale, 1.0)
    ranges = _ranges(inner, percentiles)
    return Number(centre=centre, scale=scale, deviation=deviation, limits=limits, **ranges)


def _ranges(candidates: np.ndarray, percentiles: np.ndarray) -> dict[str, Any]:
    """A value that many rows have is one edge, so that the others still get ranges."""
    distinct = np.unique(candidates.astype(np.float32))
    edges = distinct[np.unique(np.linspace(0, len(distinct) - 1, BINS + 1).round().astype(int))]
    through = np.clip((percentiles[:, None] - edges[:-1]) / np.diff(edges), 0, 1)
    return {"edges": edges.tolist(), "shares": through.mean(axis=0).round(4).tolist()}


def _seen_ids(facts: Facts) -> int:
    return int(facts.get("distinct") or len(facts["vocabulary"] or ()) or 1)


def _even_ids(facts: Facts, analyzed: int, rows: int) -> float:
    """How many equally common ids would show so many different ones in the analyzed rows."""
    seen = _seen_ids(facts)
    count = max(facts["count"], 1)
    candidates = np.geomspace(seen, max(count * rows / analyzed, seen), 200)
    shown = candidates * -np.expm1(-count / candidates)
    return float(candidates[min(int(np.searchsorted(shown, seen)), len(candidates) - 1)])


def _different_ids(facts: Facts, analyzed: int, rows: int) -> int:
    """Where many are rare, the rest of the data has more, as a text has more words."""
    if analyzed >= rows or _seen_ids(facts) < analyzed / 100:
        return _seen_ids(facts)
    with_a_tail = _seen_ids(facts) * math.sqrt(rows / analyzed)
    return round(max(with_a_tail, _even_ids(facts, analyzed, rows)))
