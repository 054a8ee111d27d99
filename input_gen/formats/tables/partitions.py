"""Hive's partitions: folders named `key=value`, and the choice among them."""

import datetime
import decimal
import logging
import re
import urllib.parse
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from input_gen.errors import DataError, listing
from input_gen.formats.files.patterns import natural_order

Partition = tuple[tuple[str, str | None], ...]
"""A file's keys and values, from the outermost folder on."""

NULL = "__HIVE_DEFAULT_PARTITION__"
_CLOCK = ("hour", "minute", "second", "zone", "zone_minute")
_LISTS = (list, set, frozenset, range)
_log = logging.getLogger("input_gen")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_TIME = re.compile(
    r"(?P<day>(?:19|2\d)\d\d(?:[-/._]\d\d?[-/._]\d\d?|\d{4}))"
    r"(?:[ T_-]?(?P<hour>\d\d)(?:[:-]?(?P<minute>\d\d)(?:[:-]?(?P<second>\d\d(?:\.\d+)?))?)?"
    r" ?(?:Z|UTC|(?P<sign>[+-])(?P<zone>\d\d):?(?P<zone_minute>\d\d))?)?"
)


def in_folder_name(name: str) -> tuple[str, str | None] | None:
    key, sign, value = map(urllib.parse.unquote, name.partition("="))
    if key and sign:
        return (key, None if value == NULL else value)
    return None


def partition_of(path: str, root: str) -> Partition:
    """From the folders below `root`, and those that `root` itself ends in."""
    above = root.rstrip("/").split("/")
    below = path[len(root) :].split("/")[:-1]
    while above and in_folder_name(above[-1]):
        below.insert(0, above.pop())
    return tuple(dict(filter(None, map(in_folder_name, below))).items())


class Choice:
    """What `partitions=` asks for: for each key a value, a list of them, or an inclusive range."""

    def __init__(self, wanted: Mapping[str, Any] | None) -> None:
        if not isinstance(wanted, Mapping | None):
            raise TypeError(
                f"partitions must be a dict, as in {{'date': '2026-03-01'}}, not {wanted!r}."
            )
        self.wanted = dict(wanted or {})
        for key, each in self.wanted.items():
            if isinstance(each, tuple) and len(each) != 2:
                raise ValueError(
                    f"partitions[{key!r}] is a tuple, which means a range, so it needs a first and "
                    "a last value. To pick single values, give a list."
                )

    def admits(self, key: str, value: str | None) -> bool:
        asked = (each for name, each in self.wanted.items() if name.casefold() == key.casefold())
        return all(_is_among(key, value, each) for each in asked)

    def check(self, chosen: Collection[tuple[str, str | None]], others: Collection[str]) -> None:
        """Each value that was asked for must be there. Of a range, the log tells what is."""
        for key, wanted in self.wanted.items():
            found = {value for name, value in chosen if name.casefold() == key.casefold()}
            if isinstance(wanted, tuple):
                _tell_of_range(key, set(filter(None, found)), wanted)
                continue
            for each in wanted if isinstance(wanted, _LISTS) else [wanted]:
                spellings = [str(value) for value in found if _is_among(key, value, each)]
                if not spellings:
                    raise DataError(
                        f"partitions asks for {key}={each}, but there is no such folder with "
                        f"files. Those left out are {listing(others)}. Write it, or leave it out; "
                        "a range takes whatever there is."
                    )
                if len(spellings) > 1 and not _time(each):
                    raise DataError(
                        f"partitions[{key!r}] is the number {each}, which may mean any of the "
                        f"folders {listing(spellings)}. Give it as text, as its folder spells it."
                    )


def _tell_of_range(key: str, found: set[str], bounds: tuple[Any, Any]) -> None:
    ends = [str(each) for each in (*found, *bounds) if each is not None]
    days = [_day(each) for each in ends]
    absent: list[Any] = []
    if all(days):
        first = min(filter(None, days))
        last = max(filter(None, days))
        span = (first + datetime.timedelta(n) for n in range((last - first).days + 1))
        absent = list(set(span).difference(map(_day, found)))
    _log.log(
        logging.WARNING if absent else logging.INFO,
        "partitions reads %s of %s%s.",
        listing(found),
        key,
        f", as there is no {listing(absent)}" if absent else "",
    )


def _is_among(key: str, value: str | None, wanted: Any) -> bool:
    if isinstance(wanted, _LISTS):
        return any(_is_among(key, value, each) for each in wanted)
    if value is None or wanted is None:
        return value is wanted
    if not isinstance(wanted, tuple):
        if isinstance(wanted, str) and not _time(wanted):
            return value == wanted
        return _compared(value, wanted) == 0
    for bound, beyond in zip(wanted, (-1, 1), strict=True):
        if bound is None:
            continue
        order = _compared(value, bound)
        if order is None:
            raise ValueError(
                f"partitions[{key!r}] has the bound {bound!r}, which cannot be compared with the "
                f"folder {key}={value}. Write it as the folders do, or a date as 2026-03-01."
            )
        if order == beyond:
            return False
    return True


def _compared(value: str, other: Any) -> int | None:
    """-1, 0 or 1 as the value is before, at or after the other. `None` if they are unlike.

    Times compare as times however they are spelt, numbers as numbers, and text with 9 before 10.
    """
    texts = value.strip(), str(other).strip()
    if isinstance(other, bool):
        texts = texts[0].lower(), texts[1].lower()
    are_numbers = [bool(_NUMBER.fullmatch(text)) for text in texts]
    times = [_time(text) for text in texts]
    keys: Sequence[Any]
    if all(are_numbers):
        keys = [decimal.Decimal(text) for text in texts]
    elif all(times):
        keys = list(filter(None, times))
    elif not (any(are_numbers) or any(times)):
        keys = [natural_order(text)[0] for text in texts]
    else:
        return None
    return int(keys[0] > keys[1]) - int(keys[0] < keys[1])


def _time(value: Any) -> datetime.datetime | None:
    """In UTC. A day is its midnight."""
    found = _TIME.fullmatch(str(value).strip())
    if not found:
        return None
    day = found["day"]
    numbers = (day[:4], day[4:6], day[6:]) if day.isdigit() else re.split(r"\D", day)
    year, month, number = map(int, numbers)
    clock = {name: float(text or 0) for name, text in found.groupdict().items() if name in _CLOCK}
    zone = datetime.timedelta(hours=clock["zone"], minutes=clock["zone_minute"])
    try:
        time = datetime.datetime(year, month, number, int(clock["hour"]), int(clock["minute"]))
    except ValueError:
        return None
    return (
        time
        + datetime.timedelta(seconds=clock["second"])
        + (zone if found["sign"] == "-" else -zone)
    )


def _day(value: Any) -> datetime.date | None:
    time = _time(value)
    if time and time.time() == datetime.time():
        return time.date()
    return None
