"""`Work`: a user's code with the loop that calls it, the same in a worker as in the trainer."""

import abc
import dataclasses
import sys
import textwrap
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_gen.arguments import parameters_of
from input_gen.engine.workers import randomness
from input_gen.engine.workers.transposed import Transposed
from input_gen.errors import SpecError

PLAIN_IMAGE_MODES = ("L", "RGB", "RGBA", "I", "I;16", "F")
"""The modes of Pillow images whose arrays need no palette or colour space to be understood."""

FAILURES = (Exception, SystemExit)
"""What users' code may raise for an example."""

_SCALARS = frozenset((int, float, bool, str, bytes, type(None)))
IMMUTABLE = _SCALARS | (set(np.sctypeDict.values()) - {np.void, np.object_})
"""The types of single values, which need no copy."""
_NOT_THE_USERS = ("input_gen.engine.workers.", "gin.")
_MOST_LEVELS = 32
_LAST_FRAMES = 20
_OF_SQLITE = (
    "input-gen calls your code from several threads, one at a time, so connect with "
    "`sqlite3.connect(path, check_same_thread=False)`."
)


@dataclasses.dataclass(frozen=True)
class Failure:
    """Stands for an example whose code has raised an error.

    Attributes:
        text: A sentence without its subject, and then the traceback.
        error: The error itself, where that says all. It does not leave its process.
    """

    text: str
    error: BaseException | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        frames = [
            (frame, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not str(frame.f_globals.get("__name__")).startswith(_NOT_THE_USERS)
        ]
        own = traceback.StackSummary.extract(iter(frames[-_LAST_FRAMES:]))
        cause = str(error).partition("\n")[0]  # gin adds lines to it, and spoils its `repr`.
        lines = textwrap.indent("".join(own.format()), "  ")
        text = f"raises {type(error).__name__}({cause!r:.300}).\n{lines}".rstrip()
        if type(error).__module__ == "sqlite3" and "same thread" in cause:
            return cls(f"{text}\n{_OF_SQLITE}")
        return cls(text, error if isinstance(error, Exception) else None)

    def __reduce__(self) -> Any:
        return Failure, (self.text,)


class Results(NamedTuple):
    """An example or a `Failure` for each that was asked for, and whether the code drew numbers."""

    examples: list[Any]
    has_drawn: bool = False

    def __reduce__(self) -> Any:
        return Results, (Transposed(self.examples), self.has_drawn)


Work = Callable[[Any], Results]


class Request(NamedTuple):
    """Some examples' inputs by key, and for each a row of integers that its seeds follow from.

    Attributes:
        watches_draws: Whether to find out `has_drawn`, which takes as long again as seeding.
    """

    inputs: Mapping[Any, Any]
    seeds: np.ndarray
    watches_draws: bool = False

    def cut(self, start: int, stop: int) -> "Request":
        inputs = {key: column[start:stop] for key, column in self.inputs.items()}
        return self._replace(inputs=inputs, seeds=self.seeds[start:stop])


class _ForEach(abc.ABC):
    def __call__(self, request: Request) -> Results:
        examples = []
        has_drawn = False
        for at in range(len(request.seeds)):
            example, drew = self._seeded(request, at, request.watches_draws and not has_drawn)
            examples.append(example)
            has_drawn |= drew
            randomness.note_progress()
        return Results(examples, has_drawn)

    @abc.abstractmethod
    def _one(self, request: Request, at: int) -> Any: ...

    def _seeded(self, request: Request, at: int, watches: bool) -> tuple[Any, bool]:
        torch = randomness.loaded_torch()
        randomness.seed_globals(request.seeds[at])
        before = watches and randomness.state()
        example = self._tried(request, at)
        if torch is not randomness.loaded_torch():  # The code has only now imported it, unseeded.
            return self._seeded(request, at, watches)
        return example, watches and randomness.state() != before

    def _tried(self, request: Request, at: int) -> Any:
        try:
            return plain(self._one(request, at))
        except FAILURES as error:
            return Failure.of(error)


class TakeItems(_ForEach):
    """Takes the items of a data set. The input `ROW` has their numbers."""

    ROW = "row"

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._takes_many = _batch_method(dataset) is not None

    def __call__(self, request: Request) -> Results:
        rows = request.inputs[self.ROW].tolist()
        if type(self._dataset) in (list, tuple):  # Those run no code.
            return Results([self._tried(request, at) for at in range(len(rows))])
        if self._takes_many and len(rows) > 1:
            before = randomness.state()
            try:
                items = [plain(_named(x)) for x in _batch_method(self._dataset)(rows)]
            except FAILURES:  # One at a time, it shows which item fails.
                return super().__call__(request)
            if randomness.state() == before:
                return Results(items)
            self._takes_many = False  # Each item needs a seed of its own.
        return super().__call__(request)

    def _one(self, request: Request, at: int) -> Any:
        row = int(request.inputs[self.ROW][at])
        take_many = _batch_method(self._dataset)
        if take_many:
            return _named(next(iter(take_many([row]))))
        return _named(self._dataset[row])


class MapExamples(_ForEach):
    """Calls a `PyMap`'s function. Each input's key is its path, from `features` or `labels` on."""

    def __init__(self, function: Callable[..., Any], mode: str) -> None:
        wanted = parameters_of(function)
        self._function = function
        self._takes_rng = "rng" in wanted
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
    if level > _MOST_LEVELS + 1:
        raise SpecError(
            f"Lists and dicts may nest {_MOST_LEVELS} deep, but an example's go deeper."
        )
    # This runs for every example, so the usual types come first, and their items take no call.
    kind = type(value)
    if kind is dict:
        copy = value.copy()
        for key, item in copy.items():
            if type(item) is np.ndarray:
                copy[key] = item.copy()
            elif type(item) not in IMMUTABLE:
                copy[key] = plain(item, level + 1)
        return copy
    if kind is tuple and len(value) == 2:
        return plain(value[0], level + 1), plain(value[1], level + 1)
    if kind in IMMUTABLE or isinstance(value, np.generic):
        return value
    if isinstance(value, np.ndarray):
        return np.array(value, order="C")
    if isinstance(value, Mapping):
        return plain(dict(value), level)
    if isinstance(value, tuple | list):
        is_flat = _SCALARS.issuperset(map(type, value))
        items: Sequence[Any] = value if is_flat else [plain(x, level + 1) for x in value]
        if isinstance(value, tuple):
            return tuple(items)
        return list(items)
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(value, pillow.Image):
        if value.mode in PLAIN_IMAGE_MODES:
            return np.asarray(value)
        return value.copy()
    if type(value).__module__.startswith("pandas") and hasattr(value, "keys"):
        return value.copy()  # Its columns may be the features.
    if hasattr(value, "__array__"):
        return np.asarray(value).copy()
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return value


def _named(item: Any) -> Any:
    if hasattr(item, "_asdict"):
        return item._asdict()
    return item


def _batch_method(dataset: Any) -> Any:
    """The method that takes many items more quickly than one at a time, if it has one."""
    if is_reader(dataset):
        return dataset.read
    method = getattr(dataset, "__getitems__", None)
    # That of PyTorch's Subset only passes the call on, or else loops.
    only_passes_on = getattr(method, "__qualname__", "") == "Subset.__getitems__"
    if only_passes_on and _batch_method(dataset.dataset) is None:
        return None
    return method
