"""Which columns move from day to day by their nature: dates, times and the ids of rows.

A name is never enough. It only says what to look for, and the values must then be of that kind, in
the new data as well as in the old.
"""

import re

import numpy as np

from input_gen.training.contract.sample import Column

_CALENDAR = re.compile(
    r"(.+_)?(date|dt)|day_?of_?(week|month|year)|dow"
    r"|(event_|log_)?(ds|day|hour|week|month|weekday)(_(index|idx|number|num|no|id))?"
)
_YEAR = re.compile(r"(event_|log_)?year")
_CLOCK = re.compile(r"(.+_)?(timestamp|ts|at)|(event_|log_)?time")
_OF_AN_EVENT = re.compile(
    r"(row|session|request|impression|query|search|order|transaction|event|log|visit|click|trace"
    r"|invoice|receipt|payment|booking|ticket|trip|cart)_?(id|key|number|no)|q?id|index|row|uuid"
)
_OF_AN_ENTITY = re.compile(r"((?!.*per_).+_)?(id|ids|key|code|zip|user|item)")

_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?\b|\d{4}-\d\d-\d\dT|\d\d?[-/.]\d\d?[-/.]\d{4}|20\d{6}$")
_WEEKDAY = re.compile(r"(mon|tues|wednes|thurs|fri|satur|sun)day", re.IGNORECASE)
_PART_OF_A_TIME = re.compile(
    r"[\d:./ _TW-]+( ?[ap]m)?|[\d -]*(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug"
    r"|sep|oct|nov|dec)[a-z]*[\d, -]*",
    re.IGNORECASE,
)
_EPOCH_SECONDS = 1.2e9, 2.2e9  # 2008 to 2039.
_DAYS_IN_A_YEAR = 366
_YEARS = range(1900, 2200)
_SECONDS_IN_A_YEAR = _DAYS_IN_A_YEAR * 86_400
_MOST_CATEGORIES = 20
_MOST_ROWS_OF_AN_EVENT = 10


def moves(name: str, column: Column, examples: int | None) -> bool:
    """`examples` is about how many rows all the data has."""
    if column.is_label or not len(column.values):
        return False
    is_numbered = len(column.values) > _MOST_CATEGORIES and _are_row_numbers(column, examples)
    return is_numbered or is_a_time(name, column) or _are_ids_of_events(name, column)


def still_moves(name: str, column: Column) -> bool:
    """Whether later rows, however few, are of a kind that `moves`."""
    is_unique = _are_whole(column.values) and len(set(column.values)) == column.rows
    return is_unique or is_a_time(name, column) or _are_ids_of_events(name, column)


def is_a_time(name: str, column: Column) -> bool:
    values = column.values
    name = _plain(name)
    if column.spec.time_unit:
        return True
    if not len(values):
        return False
    is_named = any(each.fullmatch(name) for each in (_CALENDAR, _YEAR, _CLOCK))
    if values.dtype.hasobject:
        return all(
            _DATE.match(x) or _WEEKDAY.fullmatch(x) or (is_named and _PART_OF_A_TIME.fullmatch(x))
            for x in set(values)
        )
    if _are_counted_from_1970(values, is_named=is_named):
        return True
    low = float(values.min())
    high = float(values.max())
    if not _are_whole(values):
        return False
    if _YEAR.fullmatch(name):
        return int(low) in _YEARS and int(high) in _YEARS
    if _CALENDAR.fullmatch(name) and high - low <= _DAYS_IN_A_YEAR:
        return True
    if _CLOCK.fullmatch(name) and (np.diff(values) >= 0).all():
        return True
    return values.dtype.kind == "i" and low >= 20000101 and high <= 20391231


def has_no_order(name: str, *numbers: np.ndarray) -> bool:
    """Whether these are ids of users, items or the like, whose sizes mean nothing."""
    return bool(_OF_AN_ENTITY.fullmatch(_plain(name))) and all(map(_are_whole, numbers))


def _are_counted_from_1970(values: np.ndarray, *, is_named: bool) -> bool:
    """0 and -1 stand for never. Amounts may be as large, but seldom lie within a year's seconds."""
    times = values[(values != 0) & (values != -1)]
    if not len(times):
        return False
    low = float(times.min())
    high = float(times.max())
    return any(
        _EPOCH_SECONDS[0] * unit < low
        and high < _EPOCH_SECONDS[1] * unit
        and (is_named or high - low <= _SECONDS_IN_A_YEAR * unit)
        for unit in (1, 1e3, 1e6, 1e9)
    )


def _are_ids_of_events(name: str, column: Column) -> bool:
    values = column.values
    if not (
        _OF_AN_EVENT.fullmatch(_plain(name)) and (values.dtype.hasobject or _are_whole(values))
    ):
        return False
    distinct = len(set(values.tolist()))
    return distinct > _MOST_CATEGORIES or distinct * _MOST_ROWS_OF_AN_EVENT >= len(values)


def _are_row_numbers(column: Column, examples: int | None) -> bool:
    values = column.values
    if values.dtype.kind != "i" or not len(np.unique(values)) == len(values) == column.rows:
        return False
    is_dense = float(values.max()) - float(values.min()) < 2 * (examples or len(values))
    return is_dense or bool((np.diff(values) > 0).all())


def _are_whole(values: np.ndarray) -> bool:
    return not values.dtype.hasobject and bool((values == np.round(values)).all())


def _plain(name: str) -> str:
    """In snake case, and without the path before it."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\s.-]+", "_", name.rpartition("/")[2])
    return words.lower()
