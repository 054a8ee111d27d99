"""The `Work` of a user's generator: reading on in a part that stays open between requests."""

import dataclasses
import itertools
import pickle
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_gen.arguments import call_with
from input_gen.engine.workers import randomness, stand_ins
from input_gen.engine.workers.work import FAILURES, Failure, Results, plain
from input_gen.errors import DataError
from input_gen.modes import PREDICT

# A request ends early at either. That changes no item, as the next goes on with the same state.
_BYTES_FOR_A_REQUEST = 2**21
_SECONDS_FOR_A_REQUEST = 0.05
_ITEMS_FOR_A_MEASURE = 8
_ENDED = object()

open_streams: dict[int, tuple[Iterator[Any], randomness.State]] = {}
"""Those of this process by number, each with the global generators as it left them."""


class Next(NamedTuple):
    """Asks for up to `most` more items of a part. None come once it has ended.

    Attributes:
        seed: What the code gets as `seed`. It is 0 for a look at the first examples.
        variant: With `seed`, what the global generators are seeded from.
        stream: The number under which the part stays open.
    """

    part: int
    shard: Any
    seed: int = 0
    variant: int = 0
    most: int = 1
    stream: int = 0


@dataclasses.dataclass(frozen=True)
class ReadParts:
    """A part is always read from its beginning, so the global generators are seeded only there.

    Attributes:
        wanted: Which of `part`, `mode`, `shard` and `seed` the function `read` is given.
        parts: What `part` can be, or `None` if the data is all one, and maybe endless.
    """

    name: str
    mode: str
    read: Callable[..., Iterable[Any]]
    wanted: Collection[str]
    parts: Sequence[Any] | None = None

    def _open(self, part: int, shard: Any, seed: int) -> Iterator[Any]:
        given = None if self.parts is None else self.parts[part]
        offered = {"part": given, "mode": self.mode, "shard": shard, "seed": seed}
        examples = self.read(**{name: x for name, x in offered.items() if name in self.wanted})
        if isinstance(examples, Mapping | str | bytes) or not isinstance(examples, Iterable):
            raise TypeError(f"{self.name} must yield examples, but it returns {examples!r:.60}.")
        return iter(examples)

    def _require_another(self, examples: Iterator[Any], part: int, shard: Any) -> None:
        if self._open(part, shard, 0) is examples:
            raise DataError(
                f"{self.name} returns the same iterator each time, so it cannot start again for a "
                "new epoch. Make the iterator inside the function."
            )

    def __call__(self, request: Next) -> Results:
        torch = randomness.loaded_torch()
        items, saved = open_streams.pop(request.stream, (None, None))
        if saved:
            randomness.restore(saved)
        else:
            randomness.seed_globals(np.array([request.seed, request.variant]))
        before = randomness.state()
        found = []
        room = _BYTES_FOR_A_REQUEST
        deadline = time.monotonic() + _SECONDS_FOR_A_REQUEST
        try:
            if items is None:
                items = self._open(request.part, request.shard, request.seed)
                if not request.seed:
                    self._require_another(items, request.part, request.shard)
            for number, item in enumerate(itertools.islice(items, request.most)):
                found.append(plain(item))
                if not number % _ITEMS_FOR_A_MEASURE:
                    size = _bytes_in(found[-1])
                room -= size
                if room < 0 or time.monotonic() > deadline:
                    break
        except FAILURES as error:  # The items before it are good.
            return Results([*found, Failure.of(error)])
        if not saved and torch is not randomness.loaded_torch():
            return self(request)  # It has only now imported PyTorch, unseeded.
        after = randomness.state()
        if found:
            open_streams[request.stream] = items, after
        return Results(found, after != before)


class Method:
    """A generator's `read_examples`. A worker gets the generator without the attributes `left`."""

    def __init__(self, generator: Any, left: Collection[str]) -> None:
        self._generator = generator
        self._left = left

    def __call__(self, **context: Any) -> Any:
        return self._generator.read_examples(**context)

    def __reduce__(self) -> Any:
        own = object.__new__(type(self._generator))
        state = {k: x for k, x in vars(self._generator).items() if k not in self._left}
        specs = {name: state.pop(name) for name in stand_ins.SPECS}
        vars(own).update(state, _pickled_specs=pickle.dumps(specs))
        return Method, (own, ())


def read_in_pairs(functions: Sequence[Callable[..., Any]], **context: Any) -> Iterable[Any]:
    """What one function yields, or the values of one for features and one for labels."""
    if context.get("mode") == PREDICT:
        functions = functions[:1]
    streams = [call_with(function, **context) for function in functions]
    if len(streams) == 1:
        return streams[0]
    return _paired(*streams)


def _paired(features: Iterable[Any], labels: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for count, pair in enumerate(itertools.zip_longest(features, labels, fillvalue=_ENDED)):
        if pair[0] is _ENDED or pair[1] is _ENDED:
            short, long = ("features", "labels") if pair[0] is _ENDED else ("labels", "features")
            raise DataError(
                f"The generator of {short} ended after {count} items, but that of {long} has "
                "more. Their lengths must be equal."
            )
        yield pair


def _bytes_in(value: Any) -> int:
    """Roughly, for what `plain` gives. A list's items are taken to be like its first."""
    if isinstance(value, dict | tuple):
        return sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    if isinstance(value, list):
        return len(value) and len(value) * _bytes_in(value[0])
    if isinstance(value, str | bytes):
        return len(value)
    return int(getattr(value, "nbytes", 8))
