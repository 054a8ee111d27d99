"""`Work`: a user's code with the loop that calls it, the same in a worker as in the trainer."""

import abc
import dataclasses
import enum
import re
import sys
import textwrap
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_gen.base.arguments import parameters_of
from input_gen.workers import randomness

PLAIN_IMAGE_MODES = ("L", "RGB", "RGBA", "I", "I;16", "F")
"""The modes of Pillow images whose arrays need no palette or colour space to be understood."""

SECONDS_FOR_A_REQUEST = 0.05
"""About how long one call to a worker should take."""

_SCALARS = frozenset((int, float, bool, str, bytes, type(None)))
_NOT_THE_USERS = re.compile("/(input_gen/workers|gin)/")
_MOST_LEVELS, _LAST_FRAMES = 64, 20


class Seeding(enum.Enum):
    """When the global generators are seeded."""

    NEVER = enum.auto()
    IF_DRAWN = enum.auto()  # Seeding takes 20 µs, so code is first tried without.
    ALWAYS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Failure:
    """Stands for an example whose code has raised an error.

    Attributes:
        text: A sentence without its subject, and then the traceback.
        error: The error itself. It does not leave its process.
    """

    text: str
    error: BaseException | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        frames = traceback.extract_tb(error.__traceback__)
        own = [x for x in frames if not _NOT_THE_USERS.search(x.filename)][-_LAST_FRAMES:]
        cause = str(error).partition("\n")[0]  # gin adds lines to it, and spoils its `repr`.
        lines = textwrap.indent("".join(traceback.format_list(own)), "  ")
        return cls(f"raises {type(error).__name__}({cause!r:.300}).\n{lines}".rstrip(), error)

    def __reduce__(self) -> Any:
        return Failure, (self.text,)


class Results(NamedTuple):
    """An example or a `Failure` for each that was asked for, and whether the code drew numbers."""

    examples: list[Any]
    has_drawn: bool = False

    @property
    def failures(self) -> int:
        return sum(isinstance(each, Failure) for each in self.examples)


Work = Callable[[Any, Seeding], Results]


class Request(NamedTuple):
    """Some examples' inputs by key, and for each a row of integers that its seeds follow from."""

    inputs: Mapping[Any, Any]
    seeds: np.ndarray

    def cut(self, start: int, stop: int) -> "Request":
        return Request({k: x[start:stop] for k, x in self.inputs.items()}, self.seeds[start:stop])


class _ForEach(abc.ABC):
    def __call__(self, request: Request, seeding: Seeding) -> Results:
        if seeding != Seeding.ALWAYS:
            before = randomness.state()
            found = Results(self._all(request), randomness.state() != before)
            if seeding == Seeding.NEVER or not found.has_drawn:
                return found
        return Results([self._seeded(request, at) for at in range(len(request.seeds))], True)

    @abc.abstractmethod
    def _one(self, request: Request, at: int) -> Any: ...

    def _all(self, request: Request) -> list[Any]:
        return [self._tried(request, at) for at in range(len(request.seeds))]

    def _seeded(self, request: Request, at: int) -> Any:
        torch = randomness.loaded_torch()
        randomness.seed_globals(request.seeds[at])
        found = self._tried(request, at)
        # If the code has only now imported PyTorch, that was not seeded.
        return found if torch is randomness.loaded_torch() else self._seeded(request, at)

    def _tried(self, request: Request, at: int) -> Any:
        try:
            return plain(self._one(request, at))
        except Exception as error:  # Whatever it is, it is this example's.
            return Failure.of(error)


class TakeItems(_ForEach):
    """Takes the items of a data set. The input `ROW` has their numbers."""

    ROW = "row"

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._batch_method = "read" if is_reader(dataset) else "__getitems__"

    def _one(self, request: Request, at: int) -> Any:
        row, many = int(request.inputs[self.ROW][at]), self._many()
        return _named(next(iter(many([row]))) if many else self._dataset[row])

    def _all(self, request: Request) -> list[Any]:
        if (many := self._many()) and len(request.seeds) > 1:
            try:
                return [plain(_named(x)) for x in many(request.inputs[self.ROW].tolist())]
            except Exception:  # One at a time, it shows which item fails.
                pass
        return super()._all(request)

    def _many(self) -> Any:
        return getattr(self._dataset, self._batch_method, None)


class MapExamples(_ForEach):
    """Calls a `PyMap`'s function. Each input's key is its path, from `features` or `labels` on."""

    def __init__(self, function: Callable[..., Any], mode: str) -> None:
        wanted = parameters_of(function)
        self._function, self._takes_rng = function, "rng" in wanted
        self._given = {"mode": mode} if "mode" in wanted else {}

    def _one(self, request: Request, at: int) -> Any:
        pair: dict[str, Any] = {}
        for path, column in request.inputs.items():
            parent = pair
            for key in path[:-1]:
                parent = parent.setdefault(key, {})
            parent[path[-1]] = plain(column[at])  # A copy, which the function may change.
        rng = {"rng": randomness.generator_of(request.seeds[at])} if self._takes_rng else {}
        return self._function(pair["features"], pair.get("labels"), **self._given, **rng)


def is_reader(dataset: Any) -> bool:
    """Whether it has the methods of ArrayRecord's reader."""
    return hasattr(dataset, "num_records") and hasattr(dataset, "read")


def plain(value: Any, level: int = 0) -> Any:
    """A copy in Python's and NumPy's own types, as the code may refill one buffer."""
    if type(value) in _SCALARS or isinstance(value, np.generic):
        return value
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if level == _MOST_LEVELS:
        raise ValueError(f"An example nests over {_MOST_LEVELS} deep, which is the limit.")
    if isinstance(value, Mapping):
        return {key: plain(x, level + 1) for key, x in value.items()}
    if isinstance(value, tuple | list):
        is_flat = _SCALARS.issuperset(map(type, value))
        items: Sequence[Any] = value if is_flat else [plain(x, level + 1) for x in value]
        return tuple(items) if isinstance(value, tuple) else list(items)
    if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, pillow.Image):
        return np.asarray(value) if value.mode in PLAIN_IMAGE_MODES else value.copy()
    return np.asarray(value).copy() if hasattr(value, "__array__") else value


def _named(item: Any) -> Any:
    return item._asdict() if hasattr(item, "_asdict") else item
