"""Dates and times from text, as ISO 8601 and people write them. Without a zone they are in UTC."""

import contextlib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from input_gen.engine.columns.arrow_types import as_mask, nulls_in
from input_gen.formats.tables.numbers import AMBIGUOUS, NULL_WORDS, Flaw, matches
from input_gen.specs.feature_spec import MICROSECONDS_IN_A_DAY

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NAMES = pa.array([*_MONTHS, *(name[:3] for name in _MONTHS)])
_TIME = (
    r"(?P<first>\d{4}|\d\d?|[a-z]{3,9})(?P<mark>[-/. ])(?P<second>\d\d?|[a-z]{3,9}),?[-/. ]"
    r"(?P<third>\d{4}|\d\d?)"
    r"(?:(?:,? |t)(?P<hours>\d\d?):(?P<minutes>\d\d)"
    r"(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?(?:[ \x{202f}]?(?P<half>[ap])m)?"
    r"(?: ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>\d\d))?))?)?"
)
_SHORT_YEAR = r"\d\d?/\d\d?/\d\d( \d\d?:\d\d.*)?"
_UNTOLD = (
    "but no cell tells the day from the month, or the year has two digits. Write dates as "
    "2025-03-01, or read them as text with dtypes."
)

IsDayFirst = Callable[[], bool | None]
"""Tells how a column writes 01/03/2025, if any of its cells shows that."""


class Written:
    """The parts of cells that may be times.

    Attributes:
        is_time: Which cells have the form of one.
        is_open: Which of them could have the day or the month first.
    """

    def __init__(self, texts: pa.Array) -> None:
        texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts.cast(pa.string())))
        self.texts = pc.if_else(pc.is_in(texts, pa.array([*NULL_WORDS, "nat"])), None, texts)
        self._parts = pc.extract_regex(self.texts, f"^{_TIME}$")
        self._is_year_first = self._digits("first") == 4
        self._named = [self._month_named(name) for name in ("first", "second")]
        is_named = (self._named[0] > 0) ^ (self._named[1] > 0)
        has_digits = (self._digits("first") > 0) & (self._digits("second") > 0)
        is_numeric = has_digits & ~self._is("mark", " ")
        has_one_year = self._is_year_first ^ (self._digits("third") == 4)
        self.is_time = has_one_year & (is_named | is_numeric)
        self.is_open = self.is_time & is_numeric & ~self._is_year_first

    @property
    def has_clock(self) -> bool:
        return bool((self.is_time & (self._digits("hours") > 0)).any())

    @property
    def has_short_years(self) -> bool:
        """Whether all are like 1/3/25, where nothing tells which number is the year."""
        is_short = matches(self.texts, _SHORT_YEAR)
        return bool(is_short.any() and (is_short | nulls_in(self.texts)).all())

    def is_day_first(self) -> bool | None:
        for name, is_first in (("first", True), ("second", False)):
            if (self.is_open & (self._number(name) > 12)).any():
                return is_first
        return None

    def microseconds(self, is_day_first: IsDayFirst) -> tuple[pa.Array, list[Flaw]]:
        first, second, third = map(self._number, ("first", "second", "third"))
        order = is_day_first() if self.is_open.any() else None
        has_dots = self._is("mark", ".")  # Who writes those begins with the day.
        is_untold = self.is_open & ~has_dots & (first != second) & (order is None)
        is_month_first = (self._named[0] > 0) | (self.is_open & (order is False))
        year = np.where(self._is_year_first, first, third)
        day = np.select([self._is_year_first, is_month_first], [third, second], first)
        month = np.where(is_month_first, first, second) + sum(self._named)
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        date = months.astype("datetime64[D]") + (day - 1)
        is_good = (
            self.is_time & (month >= 1) & (month <= 12) & (date.astype(months.dtype) == months)
        )

        hours, minutes, seconds = map(self._number, ("hours", "minutes", "seconds"))
        is_good &= (hours < 24) & (minutes < 60) & (seconds < 60)
        hours = np.where(self._is("half", ""), hours, hours % 12 + 12 * self._is("half", "p"))
        zone = self._number("zone_hours") * 60 + self._number("zone_minutes")
        minutes = hours * 60 + minutes + np.where(self._is("sign", "-"), zone, -zone)
        nanoseconds = self._number("fraction") * 10 ** (9 - self._digits("fraction"))
        clock = (minutes * 60 + seconds) * 10**6 + nanoseconds // 1000

        is_bad = ~(is_good | is_untold | nulls_in(self.texts))
        problems = [
            (is_bad, "dtype", "which is no date or time. Correct it, or list it in na_values."),
            (is_untold, AMBIGUOUS, _UNTOLD),
        ]
        values = date.astype(np.int64) * MICROSECONDS_IN_A_DAY + clock
        flaws = [Flaw(np.flatnonzero(x), kind, words) for x, kind, words in problems if x.any()]
        return pa.array(values, pa.timestamp("us"), mask=~is_good | is_untold), flaws

    def _part(self, name: str) -> pa.Array:
        return pc.struct_field(self._parts, name).fill_null("")

    def _is(self, name: str, text: str) -> np.ndarray:
        return as_mask(pc.equal(self._part(name), text))

    def _digits(self, name: str) -> np.ndarray:
        part = self._part(name)
        return pc.binary_length(part).to_numpy().astype(np.int64) * as_mask(pc.utf8_is_digit(part))

    def _number(self, name: str) -> np.ndarray:
        part = self._part(name)
        return np.asarray(pc.if_else(pc.utf8_is_digit(part), part, "0").cast(pa.int64()))

    def _month_named(self, name: str) -> np.ndarray:
        """From 1, or 0 where there is no month's name."""
        places = pc.index_in(self._part(name), _MONTH_NAMES).fill_null(-1).to_numpy()
        return np.where(places < 0, 0, places % 12 + 1)


def parse(texts: pa.Array, is_day_first: IsDayFirst) -> tuple[pa.Array, list[Flaw]]:
    """The texts as timestamps. Those that spell null or have a flaw are null."""
    for zone in (None, "UTC"):  # Arrow reads ISO 8601 far faster, but only all cells or none.
        with contextlib.suppress(pa.ArrowInvalid):
            return texts.cast(pa.string()).cast(pa.timestamp("us", zone)), []
    return Written(texts).microseconds(is_day_first)


def short_year_flaw(texts: pa.Array) -> Flaw:
    return Flaw(np.flatnonzero(matches(texts, f" *{_SHORT_YEAR}")), AMBIGUOUS, _UNTOLD)
