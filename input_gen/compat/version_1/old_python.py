"""What programs of the time took for granted in Python itself."""

import collections
import collections.abc
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow.compat.v1 as tf


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def restore() -> None:
    for name in collections.abc.__all__:
        vars(collections).setdefault(name, getattr(collections.abc, name))
    vars(inspect).setdefault("getargspec", _getargspec)
    tf.Dimension.__init__ = _taking_whole_floats(tf.Dimension.__init__)


def _getargspec(function: Callable[..., Any]) -> ArgSpec:
    found = inspect.getfullargspec(function)
    if found.kwonlyargs:
        raise ValueError("The function has keyword-only parameters. Use inspect.getfullargspec.")
    return ArgSpec(found.args, found.varargs, found.varkw, found.defaults)


def _taking_whole_floats(initialize: Callable[..., None]) -> Callable[..., None]:
    """`units / 2` was an integer in Python 2, and 1.15 still took it as a size."""

    @functools.wraps(initialize)
    def call(dimension: Any, value: Any) -> None:
        if isinstance(value, float | np.floating) and float(value).is_integer():
            value = int(value)
        initialize(dimension, value)

    return call
