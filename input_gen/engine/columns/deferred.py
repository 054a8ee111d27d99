"""`Deferred`: a column that is worked out only for the rows and the results that need it.

Transforms are applied once, to deferred columns. That settles their specs, and shows which results
are random. For each block of rows, only the functions that lead to the wanted results are called.
So an image that a `Filter` does not look at is not decoded.
"""

import functools
import graphlib
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Deferred:
    """The result of a function, whose arguments are the results of some others.

    Attributes:
        empty: The result for no rows, which shows its dtype and its build.
        is_random: Whether it may differ from epoch to epoch.
        has_random_sizes: Whether even the lengths of its lists may.
        lengths: If there is one, a quicker way to each row's size along its first axis.
        encoded: If it is a column of images that can stay encoded, the lists of their bytes.
    """

    lengths: "Deferred | None" = None
    encoded: "Deferred | None" = None

    def __init__(
        self,
        function: Callable[..., Any] | None,
        inputs: "tuple[Deferred, ...]",
        empty: Any,
        *,
        is_random: bool | None = None,
        has_random_sizes: bool | None = None,
    ) -> None:
        self.function = function
        self.inputs = inputs
        self.empty = empty
        if is_random is None:
            is_random = any(each.is_random for each in inputs)
        self.is_random: bool = is_random
        self.has_random_sizes: bool = is_random if has_random_sizes is None else has_random_sizes

    @classmethod
    def of(
        cls, function: Callable[..., Any], *inputs: "Deferred", **randomness: bool
    ) -> "Deferred":
        """For a function that can take no rows."""
        return cls(function, inputs, function(*(each.empty for each in inputs)), **randomness)

    def __getitem__(self, key: Any) -> "Deferred":
        """One of the results of a function that gives several."""
        return Deferred.of(operator.itemgetter(key), self, has_random_sizes=self.has_random_sizes)


class Program:
    """Works out a structure of deferred results from the one input that has no function."""

    def __init__(self, results: Any) -> None:
        self._results = results
        needs: dict[Deferred, tuple[Deferred, ...]] = {}
        waiting = list(_leaves(results))
        while waiting:
            step = waiting.pop()
            if step not in needs:
                needs[step] = step.inputs
                waiting += step.inputs
        self._steps = list(graphlib.TopologicalSorter(needs).static_order())

    def __call__(self, given: Any) -> Any:
        known: dict[Deferred, Any] = {}
        for step in self._steps:
            if step.function is None:
                known[step] = given
            else:
                known[step] = step.function(*map(known.__getitem__, step.inputs))
        return map_deferred(known.__getitem__, self._results)


def any_is_random(structure: Any) -> bool:
    return any(each.is_random for each in _leaves(structure))


def empties(structure: Any) -> Any:
    return map_deferred(operator.attrgetter("empty"), structure)


def map_deferred(function: Callable[[Deferred], Any], structure: Any) -> Any:
    """For dicts, lists and tuples of deferred results."""
    if isinstance(structure, Deferred):
        return function(structure)
    inner = functools.partial(map_deferred, function)
    if isinstance(structure, Mapping):
        return dict(zip(structure, map(inner, structure.values()), strict=True))
    return list(map(inner, structure))


def _leaves(structure: Any) -> Iterator[Deferred]:
    found: list[Deferred] = []
    map_deferred(found.append, structure)
    return iter(found)
