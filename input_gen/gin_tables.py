"""All that input-gen reads of gin's private tables, for which gin has no public way."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

import gin

Bindings = dict[tuple[str, str], dict[str, Any]]
"""By scope and full name, the values of a configurable's parameters."""


def bindings(*, only_used: bool = False) -> Bindings:
    table: Bindings = gin.config._OPERATIVE_CONFIG if only_used else gin.config._CONFIG
    return table


def references() -> Iterator[Any]:
    return iter(gin.config.iterate_references(bindings()))


def configurables() -> dict[str, Any]:
    """By full name. Each has its short `name`, and the function or class as `wrapped`."""
    return dict(gin.config._REGISTRY.items())


def is_configurable(target: Any) -> bool:
    return target in gin.config._INVERSE_REGISTRY


def imported_modules() -> set[str]:
    return {statement.module for statement in gin.config._IMPORTS}


def is_literal(value: Any) -> bool:
    return bool(gin.config._is_literally_representable(value))


@contextlib.contextmanager
def preferring(is_meant: Callable[[str, str], bool]) -> Iterator[None]:
    """Within this, an ambiguous short name means the full name for which `is_meant` is true."""
    registry = gin.config._REGISTRY
    usual = registry.matching_selectors
    registry.matching_selectors = lambda x: [y for y in usual(x) if is_meant(x, y)] or usual(x)
    try:
        yield
    finally:
        del registry.matching_selectors
    # A reference is saved again as it was written, which from now on would be ambiguous.
    for each in references():
        if len(usual(each.selector)) > 1:
            each._selector = each.configurable.selector
            each._scoped_selector = "/".join([*each.scopes, each.selector])


def as_text() -> str:
    """The bindings, without the imports that they were parsed with."""
    if bindings():
        return re.sub(r"(?m)^(import|from) .*", "", gin.config_str())
    return ""


def unwrapped(function: Any) -> tuple[Any, dict[str, Any]] | None:
    """For one of gin's wrappers: the function in it, and the arguments that gin would add."""
    if function.__globals__ is not vars(gin.config) or not hasattr(function, "__wrapped__"):
        return None
    own = inspect.getclosurevars(function).nonlocals
    if "scope_components" in own:
        with gin.config_scope(own["scope_components"]):
            if inspect.isfunction(own["fn_or_cls"]):
                return unwrapped(own["fn_or_cls"])
            return None
    # A generator is never made anew from its copy, and its options hold TensorFlow's objects.
    is_generator = hasattr(gin.config._REGISTRY[own["selector"]].wrapped, "read_examples")
    return own["fn"], {} if is_generator else gin.get_bindings(own["selector"])
