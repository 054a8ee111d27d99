"""What takes the place, in a worker, of objects that cannot or should not be copied there."""

import functools
import importlib
import inspect
import operator
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

SPECS = ("feature_spec", "label_spec", "out_feature_spec", "out_label_spec")


class InputGenerator:
    """The base of a user's generator. The real one would import TensorFlow, and so would specs."""

    def __getattr__(self, name: str) -> Any:
        if name not in SPECS:
            raise AttributeError(f"In a worker process, {type(self).__name__} has no {name!r}.")
        vars(self).update(pickle.loads(self._pickled_specs))
        return vars(self)[name]


def register(name: str) -> Callable[[type], type]:
    return lambda cls: cls


def with_bindings(function: Callable[..., Any], bindings: dict[str, Any]) -> Callable[..., Any]:
    """A function as gin would call it."""
    names = list(inspect.signature(function).parameters)

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = {name: x for name, x in bindings.items() if name not in names[: len(args)]}
        return function(*args, **{**bound, **kwargs})

    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call


def imported(module: str, attribute: str) -> Any:
    return operator.attrgetter(attribute)(importlib.import_module(module))


def cached(function: Callable[..., Any], maxsize: int | None, typed: bool) -> Callable[..., Any]:
    return functools.lru_cache(maxsize, typed)(function)


def mapped_again(
    path: str, mode: Any, shape: Any, dtype: np.dtype, offset: int, strides: Any
) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, mode), offset, strides)
