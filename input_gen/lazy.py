"""Modules that load at their first use. TensorFlow takes seconds, and many programs need none."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = [
    "LazyModule",
    "eagerly",
    "has_tensorflow",
    "import_extra",
    "importing",
    "load_tensorflow",
    "op_errors",
    "tf",
]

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
        with importing():
            return __import__(self._name, globals(), fromlist=["__name__"])

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyModule, (self._name,)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = LazyModule("tensorflow")


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pauses the garbage collector, which takes a quarter of a large import and finds nothing."""
    if not gc.isenabled() or gc.get_freeze_count():  # The program manages the collector itself.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # This moves the new objects to the oldest generation without going through them.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def load_tensorflow() -> None:
    if not has_tensorflow():
        with importing():
            importlib.import_module("tensorflow")


def has_tensorflow() -> bool:
    """Whether it has been imported. Until then no value can be one of its objects."""
    return sys.modules.get("tensorflow") is not None


def op_errors(*names: str, also: _Errors = ()) -> _Errors:
    """For an `except`: those classes of `tf.errors`, or by default their base, if it has loaded."""
    if not has_tensorflow():
        return also
    return also + tuple(getattr(tf.errors, name) for name in names or ["OpError"])


def eagerly() -> contextlib.AbstractContextManager[None]:
    """Lets users' Python code run ops at once, also while an Estimator builds its graph."""
    if not has_tensorflow():
        return contextlib.nullcontext()
    return tf.__internal__.eager_context.eager_mode()


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs the package {error.name}. Install input-gen with the extra {extra!r}: "
            f'`pip install ".[{extra}]"` in its folder.'
        ) from None
