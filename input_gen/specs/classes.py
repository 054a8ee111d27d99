"""`Classes`: the values that a label may have, and which spellings mean the same one."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from input_gen.errors import listing

_BLANKS = " \t\n\r\f"
AROUND_A_WORD = f"^[{_BLANKS}]+|[{_BLANKS}]+$"
IGNORED_IN_A_SPELLING = rf"[{_BLANKS}]+|\.[{_BLANKS}]*$"
"""Patterns for Python and for TensorFlow alike. This one is blanks, and a final full stop."""


@dataclasses.dataclass(frozen=True)
class Classes:
    """Texts or numbers.

    Attributes:
        are_names: Whether they name class numbers, as an image folder's do, and are not the
            label's own values.
    """

    values: tuple[Any, ...]
    are_names: bool = False

    @classmethod
    def of(cls, counts: Mapping[Any, int]) -> "Classes":
        """Nobody means a class by blanks around a word, so of those the commonest stands."""
        found: dict[Any, Any] = {}
        for value in sorted(counts, key=lambda each: (-counts[each], each)):
            found.setdefault(value.strip(_BLANKS) if isinstance(value, str) else value, value)
        return cls(tuple(sorted(found.values())))

    @functools.cached_property
    def spellings(self) -> dict[Any, int]:
        """The place of each class by its plain spelling, unless another class has that too."""
        counts = collections.Counter(map(plain, self.values))
        return {plain(x): at for at, x in enumerate(self.values) if counts[plain(x)] == 1}

    def place_of(self, value: Any) -> int:
        """-1 for a value that is no class."""
        stripped = value.strip(_BLANKS) if isinstance(value, str) else value
        return self.places.get(stripped, self.spellings.get(plain(value), -1))

    @functools.cached_property
    def places(self) -> dict[Any, int]:
        return {x.strip(_BLANKS) if isinstance(x, str) else x: n for n, x in enumerate(self.values)}

    def with_more(self, values: Iterable[Any]) -> "Classes":
        """They come last, so that no class gets another number."""
        result = self
        for value in (x for x in values if isinstance(x, str) == isinstance(self.values[0], str)):
            if result.place_of(value) < 0:
                result = Classes((*result.values, value), self.are_names)
        return result

    def refusal(self) -> str:
        """What follows a value that is no class, in a message."""
        return (
            f"which is not among the classes of this model: {listing(self.values)}. Correct the "
            "data, or drop such rows with a Filter. If the model can take it, allow it with "
            "DataChecks(new_classes=[...])."
        )


def plain(value: Any) -> Any:
    if isinstance(value, str):
        return re.sub(IGNORED_IN_A_SPELLING, "", value.lower())
    return value
