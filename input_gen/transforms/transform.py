"""`Transform`: what all transforms have in common."""

import abc
import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from input_gen.base.arguments import parameters_of
from input_gen.base.modes import EVAL, PREDICT, TRAIN, as_mode
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.structure import Path
from input_gen.transforms.examples import Examples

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


class Transform(InModes, abc.ABC):
    """One step. All but `modes` is private.

    Attributes:
        _drops: Whether it only leaves examples out, and keeps the rest as they are.
        _cuts: Whether it makes any number of examples of each.
        _reshapes: Whether the features after it may be others than those before.
        _runs_users_code: Whether its results may change though its text stays the same.
        _is_python: Whether it runs on NumPy values, in a stage of its own, and not by `_apply`.
        _needs_python: Whether a TPU's hosts and a data service's workers cannot apply it.
        _is_seeded: Whether it draws on the examples' identities.
        _keys: The names of the columns that it is known to read.
        _weight_key: The feature that it adds, if any.
    """

    _drops = _cuts = _reshapes = _runs_users_code = _is_python = _is_seeded = False
    _needs_python = False
    _keys: Sequence[str] = ()
    _weight_key: str | None = None

    def _steps(self, mode: str) -> list["Transform"]:
        """What stands for it in one mode."""
        return [self] if mode in self.modes else []

    def _added(self) -> Mapping[Path, FeatureSpec]:
        """The features that it is known to add, which the stored examples need not have."""
        return {}

    def _key_specs(self) -> Mapping[str, FeatureSpec]:
        """For the `_keys` that an export's requests must have."""
        return {}

    def _asks_for_nulls(self, name: str, spec: FeatureSpec) -> bool:
        """Whether it needs to tell this stored feature's nulls from its default."""
        return False

    def _for_requests(self) -> "Transform":
        """What stands for it in an export."""
        return self

    @abc.abstractmethod
    def _apply(self, examples: Examples, place: int) -> Examples:
        """`place` is its number in the generator's list, from which its seeds follow."""


class Lookup(Transform):
    """What the rest of input-gen needs of a `Join`, whose table is a generator."""

    _reshapes = _runs_users_code = True  # The table may change, as a function may.
    _needs_python = True  # The table would be copied into every graph.
    table: Any
    key: str
    table_key: str
    prefix: str
    missing: str
    _labels: Collection[str] = ()
    """Its columns that become labels. Those of a missing row are its defaults, and no nulls."""

    def _with_table(self, table: Any) -> "Lookup":
        """Itself, with a copy of its table that reads in another way."""
        other = copy.copy(self)
        other.table = table
        return other

    @abc.abstractmethod
    def _pinned(self) -> "Lookup":
        """A copy that keeps to the rows which it reads first."""

    @abc.abstractmethod
    def _has(self, keys: np.ndarray, spec: FeatureSpec) -> np.ndarray:
        """For each of these keys, whether the table has a row."""

    @abc.abstractmethod
    def _digest(self) -> str:
        """That of all the table's values."""


class OfFunction(Transform):
    _runs_users_code = True

    def __init__(self, fn: Callable[..., Any], *, modes: Modes = EVERY_MODE) -> None:
        super().__init__(modes)
        if not callable(fn) or inspect.isclass(fn):
            raise TypeError(
                f"{type(self).__name__} needs a function of (features, labels), not {fn!r:.60}. "
                "In gin, write @my_function without parentheses."
            )
        self.fn, self._is_seeded = fn, "seed" in parameters_of(fn)

    def _arguments(self) -> list[str]:
        function = getattr(self.fn, "func", self.fn)  # That of a `functools.partial`.
        return [getattr(function, "__name__", type(function).__name__)]


def as_key(key: object, who: str) -> str:
    if not (isinstance(key, str) and key):
        raise TypeError(f"{who} needs the name of a feature or a label, not {key!r:.60}.")
    return key
