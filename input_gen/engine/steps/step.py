"""`Step`: what the built-in transforms have in common."""

import abc
import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.arguments import parameters_of
from input_gen.engine.steps.examples import Examples
from input_gen.modes import EVAL, PREDICT, TRAIN, as_mode
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.structure import Path

Modes = str | Sequence[str]
EVERY_MODE = ("train", "eval", "predict")


class InModes:
    """An option that holds in some modes. Its text is the same in every process."""

    def __init__(self, modes: Modes) -> None:
        given = set(map(as_mode, [modes] if isinstance(modes, str) else modes))
        self.modes = tuple(mode for mode in (TRAIN, EVAL, PREDICT) if mode in given)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"

    def _arguments(self) -> list[str]:
        return []


class Step(InModes, abc.ABC):
    """A transform as the engine runs it. `build` is written once, for NumPy and for the graph.

    Attributes:
        drops: Whether it only leaves examples out, and keeps the rest as they are.
        cuts: Whether it makes any number of examples of each.
        reshapes: Whether the features after it may be others than those before.
        runs_users_code: Whether its results may change though its text stays the same.
        is_python: Whether it runs in a stage of its own, and has no `build`.
        needs_python: Whether a TPU's hosts and a data service's workers cannot apply it.
        is_seeded: Whether it draws on the examples' identities.
        warns_of_lost_rows: Whether an example that it makes nothing of is likely a mistake.
        keys_read: The names of the columns that it is known to read.
        added_weight: The feature in which it puts weights, if any.
    """

    drops = False
    cuts = False
    reshapes = False
    runs_users_code = False
    is_python = False
    needs_python = False
    is_seeded = False
    warns_of_lost_rows = False
    keys_read: Sequence[str] = ()
    added_weight: str | None = None

    def steps_in(self, mode: str) -> list["Step"]:
        """What stands for it in one mode."""
        if mode in self.modes:
            return [self]
        return []

    def added_specs(self) -> Mapping[Path, FeatureSpec]:
        """The features that it is known to add, which the stored examples need not have."""
        return {}

    def key_specs(self) -> Mapping[str, FeatureSpec]:
        """For the `keys_read` that an export's requests must have."""
        return {}

    def asks_for_nulls(self, name: str, spec: FeatureSpec) -> bool:
        """Whether it needs to tell this stored feature's nulls from its default."""
        return False

    def for_requests(self) -> "Step":
        """What stands for it in an export."""
        return self

    @abc.abstractmethod
    def build(self, examples: Examples, place: int) -> Examples:
        """`place` is its number in the generator's list, from which its seeds follow."""


class FollowsSpecs(Step):
    """A step that makes its columns as a model's specs ask, where it can."""

    stated_specs: Mapping[Path, FeatureSpec] = {}

    def giving(self, specs: Mapping[Path, FeatureSpec]) -> "FollowsSpecs":
        other = copy.copy(self)
        other.stated_specs = specs
        return other


class Lookup(FollowsSpecs):
    """What the rest of input-gen needs of a `Join`, whose table is a generator."""

    reshapes = runs_users_code = True  # The table may change, as a function may.
    needs_python = True  # The table would be copied into every graph.
    table: Any
    table_keys: Sequence[str]
    prefix: str
    missing: str
    label_names: Collection[str] = ()
    """Its columns that become labels. Those of a missing row are its defaults, and no nulls."""

    def with_table(self, table: Any) -> "Lookup":
        """Itself, with a copy of its table that reads in another way."""
        other = copy.copy(self)
        other.table = table
        return other

    def with_labels(self, names: Collection[str]) -> "Lookup":
        other = copy.copy(self)
        other.label_names = names
        return other

    @abc.abstractmethod
    def pinned(self) -> "Lookup":
        """A copy that keeps to the rows which it reads first."""

    @abc.abstractmethod
    def has(self, keys: np.ndarray, spec: FeatureSpec) -> np.ndarray:
        """For each of these keys of one column, whether the table has a row."""

    @abc.abstractmethod
    def digest(self) -> str:
        """That of all the table's values."""


class OfFunction(Step):
    runs_users_code = True

    def __init__(self, fn: Callable[..., Any], *, modes: Modes = EVERY_MODE) -> None:
        super().__init__(modes)
        if not callable(fn) or inspect.isclass(fn):
            raise TypeError(
                f"{type(self).__name__} needs a function of (features, labels), not {fn!r:.60}. "
                "In gin, write @my_function without parentheses."
            )
        self.fn = fn
        self.is_seeded = "seed" in parameters_of(fn)

    def _arguments(self) -> list[str]:
        function = getattr(self.fn, "func", self.fn)  # That of a `functools.partial`.
        return [getattr(function, "__name__", type(function).__name__)]


class PythonStep(Step):
    """One that no graph can hold. It runs in a stage of its own, and an export begins after it.

    Attributes:
        fn: The user's code.
        stated_specs: Those that the user or a model has given for its results.
        gives_lists: Whether the first axis of each result counts as one that varies.
    """

    reshapes = True
    is_python = True
    runs_users_code = True
    gives_lists = False
    fn: Any
    stated_specs: Mapping[Path, FeatureSpec] = {}

    def build(self, examples: Examples, place: int) -> Examples:
        raise NotImplementedError("It has no graph.")

    def giving(self, specs: Mapping[Path, FeatureSpec]) -> "PythonStep":
        other = copy.copy(self)
        other.stated_specs = {**specs, **self.stated_specs}
        return other

    def giving_lists(self) -> "PythonStep":
        other = copy.copy(self)
        other.gives_lists = True
        return other


def as_key(key: object, who: str) -> str:
    if not (isinstance(key, str) and key):
        raise TypeError(f"{who} needs the name of a feature or a label, not {key!r:.60}.")
    return key
