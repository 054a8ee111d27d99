"""Finds each spec's value in the examples and arrays that users hand over."""

import contextlib
import functools
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from input_gen.errors import DataError, Mismatch, listing, missing
from input_gen.specs.feature_spec import is_optional
from input_gen.specs.schema import FEATURES, Schema, flatten_pair, stored_name
from input_gen.specs.structure import Path
from input_gen.specs.values import as_pair


class Lookup:
    """Learns from the first examples where the values are, so the rest cost a few dict reads.

    A value is found at its spec's own path, or else under its stored name. A bare array also
    matches a structure of one spec, and the other way round.
    """

    def __init__(self, schema: Schema, sample: Any) -> None:
        self._schema = schema
        self._specs = schema.specs
        self._routes: list[tuple[int, Path]] = [(0, ())] * len(schema.specs)
        self._unseen = dict(enumerate(schema.specs))
        self._learn(sample)

    def values(self, example: Any) -> dict[str, Any]:
        """The values by column key, with `None` for those that are absent."""
        return dict(zip(self._specs, self.row(example), strict=True))

    def row(self, example: Any) -> list[Any]:
        """The same values as a list. This runs for every example of a generator."""
        if self._unseen:
            self._learn(example)
        pair = as_pair(example)
        row = []
        for side, steps in self._routes:
            value = pair[side]
            try:
                for step in steps:
                    value = value[step]
            except (LookupError, TypeError):
                value = None
            row.append(value)
        return row

    def columns(self, examples: list[Any]) -> dict[str, list[Any]] | None:
        """The values of many examples in a few calls, if all are alike and none lacks any."""
        sides = _sides_of(examples)
        if self._unseen or sides is None:
            return None
        try:
            found = [_each_at(steps, sides[side]) for side, steps in self._routes]
        except (LookupError, TypeError):
            return None
        return dict(zip(self._specs, found, strict=True))

    def first_missing(self, example: Any) -> Mismatch | None:
        """The fault of the first required feature that an example lacks."""
        for key, value in self.values(example).items():
            if value is None and not is_optional(self._specs[key]):
                present = map(stored_name, flatten_pair(*as_pair(example)))
                return missing(str(self._specs[key].name), present)
        return None

    def _learn(self, example: Any) -> None:
        """Looks for the values that every example so far has lacked."""
        found = flatten_pair(*as_pair(example))
        for position, key in list(self._unseen.items()):
            route = _route(key, self._schema, found)
            self._routes[position] = (int(route[0] != FEATURES), route[1:])
            if route in found:
                self._unseen.pop(position, None)


def _sides_of(examples: list[Any]) -> Sequence[Sequence[Any]] | None:
    """Their features and their labels, if all are pairs or all are dicts."""
    kinds = set(map(type, examples))
    if kinds == {dict}:
        return examples, [None] * len(examples)
    if kinds == {tuple} and set(map(len, examples)) == {2}:
        # `zip` would make an iterator for each, and so set off the garbage collector.
        return _each_at((0,), examples), _each_at((1,), examples)
    return None


def _each_at(steps: Sequence[str | int], values: Iterable[Any]) -> list[Any]:
    for step in steps:
        values = map(operator.itemgetter(step), values)
    return list(values)


def _route(key: str, schema: Schema, found: Mapping[Path, Any]) -> Path:
    path = schema.paths[key]
    name = schema.specs[key].name
    named = [each for each in found if stored_name(each) == name]
    if named and name != stored_name(path):
        return named[0]
    if path in found:
        return path
    if named:
        return named[0]
    given = [each for each in found if each[0] == path[0]]
    wanted = [each for each in schema.paths.values() if each[0] == path[0]]
    if len(given) == len(wanted) == 1 and min(len(given[0]), len(path)) == 1:
        return given[0]
    return path


class KnownKeys:
    """Refuses an example that has a value which specs inferred from earlier ones would lose."""

    def __init__(self, name: str, described: Schema, sides: Collection[str]) -> None:
        self._name = name
        self._sides = sides
        self._known = {path for path in described.paths.values() if path[0] in sides}
        dicts = {path[:end] for path in self._known for end in range(1, len(path))}
        self._sizes = [
            (
                at[0] != FEATURES,
                at[1:],
                len({x[len(at)] for x in self._known if x[: len(at)] == at}),
            )
            for at in dicts
        ]

    def check_all(self, examples: list[Any]) -> None:
        sides = _sides_of(examples)
        with contextlib.suppress(LookupError, TypeError):
            if sides and all(
                set(map(len, _each_at(steps, sides[side]))) == {size}
                for side, steps, size in self._sizes
            ):
                return
        for example in examples:
            self.check(example)

    def check(self, example: Any) -> Any:
        """The same example. It first only counts the keys, which is quick."""
        pair = as_pair(example)
        with contextlib.suppress(LookupError, TypeError):
            for side, steps, size in self._sizes:
                if len(functools.reduce(operator.getitem, steps, pair[side])) != size:
                    break
            else:
                return example
        new = {x for x in flatten_pair(*pair) if x[0] in self._sides} - self._known
        if new:
            raise DataError(
                f"{self._name} gives {listing(map(stored_name, new))}, which its first example "
                "lacks, so the inferred specs would leave that out. Set feature_spec and "
                "label_spec, with a default for what may be absent."
            )
        return example
