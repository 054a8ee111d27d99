"""Modules that load at their first use. TensorFlow takes seconds, and many programs need none."""

import functools
import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["LazyModule", "has_tensorflow", "load_tensorflow", "op_errors", "tf"]

_Errors = tuple[type[Exception], ...]


class LazyModule:
    """Stands in for a module, which it imports when one of its names is asked for."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        is_probe = attribute.startswith("__") and sys.modules.get(self._name) is None
        if is_probe and attribute not in ("__version__", "__internal__"):
            raise AttributeError(attribute)  # Tools such as `inspect` look at every global.
        return getattr(self._module, attribute)

    @functools.cached_property
    def _module(self) -> ModuleType:
        # As a statement would. Under `run --tf1`, who imports decides which TensorFlow it is.
        return __import__(self._name, globals(), fromlist=["__name__"])

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyModule, (self._name,)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = LazyModule("tensorflow")


def load_tensorflow() -> None:
    importlib.import_module("tensorflow")


def has_tensorflow() -> bool:
    """Whether it has been imported. Until then no value can be one of its objects."""
    return sys.modules.get("tensorflow") is not None


def op_errors(*names: str, also: _Errors = ()) -> _Errors:
    """For an `except`: those classes of `tf.errors`, or by default their base, if it has loaded."""
    if not has_tensorflow():
        return also
    return also + tuple(getattr(tf.errors, name) for name in names or ["OpError"])
