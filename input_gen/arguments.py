"""Calls users' functions with the optional arguments that they ask for by name."""

import inspect
from collections.abc import Callable
from typing import Any


def parameters_of(function: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(function).parameters)


def call_with(function: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    wanted = parameters_of(function)
    return function(*arguments, **{name: x for name, x in offered.items() if name in wanted})
