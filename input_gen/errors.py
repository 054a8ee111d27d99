"""The errors of input-gen, and the phrases that their messages share."""

import difflib
from collections.abc import Iterable

_MOST_NAMES_LISTED = 40


class SpecError(ValueError):
    """A spec is invalid, is missing, or does not suit the way it is used."""


class NoSpecs(SpecError):
    """The data does not describe itself."""


class DataError(ValueError):
    """The data is missing, is damaged, or does not match its specs."""


class GateError(RuntimeError):
    """A `Gate` has rejected a period of training. The model folder has its accepted weights."""


class NothingLeft(DataError):
    """A transform drops every example."""


class Mismatch(DataError):
    """One example's fault. Whoever knows where the example lies adds that with `at`."""

    def __init__(self, kind: str, key: str, problem: str) -> None:
        super().__init__(kind, key, problem)
        self.kind = kind
        self.key = key
        self.problem = problem
        self.place = ""

    def at(self, place: str) -> "Mismatch":
        self.place = f"{place}, {self.place}" if self.place else place
        return self

    def __str__(self) -> str:
        text = f"feature {self.key!r} {self.problem}" if self.key else self.problem
        if self.place:
            return f"{self.place}: {text}"
        return text


def listing(names: Iterable[str]) -> str:
    """Returns some names for a message: quoted, sorted, and cut to a readable number."""
    ordered = sorted(map(str, names))
    text = ", ".join(map(repr, ordered[:_MOST_NAMES_LISTED])) or "none"
    more = len(ordered) - _MOST_NAMES_LISTED
    if more > 0:
        return f"{text} and {more} more"
    return text


def counted(count: int, thing: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    if count == 1:
        return f"1 {thing}"
    return f"{count:,} {thing}s"


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence with a leading space that offers the nearest known names, or nothing."""
    by_lower = {each.lower(): each for each in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=3)
    if near:
        return f" Did you mean {' or '.join(repr(by_lower[each]) for each in near)}?"
    return ""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """The message for a name that is not among the valid ones."""
    known = list(known)
    return f"Unknown {what} {name!r}.{did_you_mean(name, known)} Choose from {listing(known)}."


def missing(key: str, present: Iterable[str]) -> Mismatch:
    present = list(present)
    return Mismatch(
        "missing",
        key,
        f"is missing. The keys there are {listing(present)}.{did_you_mean(key, present)} "
        "If it may be absent, give its spec a default.",
    )


def whole_number(name: str, value: object, *, least: int) -> int:
    """Checks an integer option."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, but it is {value!r}.")
    return int(value.__index__())
