"""`tf.contrib`, as modules that look their names up in `names.py` when they are first used."""

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from .names import NAMES, SUCCESSORS, WHOLE

ROOT = "tensorflow.contrib"

_PACKAGES = {
    ".".join(path.split(".")[:end]) for path in NAMES for end in range(path.count(".") + 1)
} | set(WHOLE)


class NotSupplied(AttributeError):
    """An `AttributeError`, so that a program can still ask with `hasattr`."""


class _Part(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        own = _within(self.__name__)
        path = f"{own}.{name}".lstrip(".")
        if path in _PACKAGES:
            return importlib.import_module(f"{ROOT}.{path}")
        if path in NAMES:
            return _resolved(NAMES[path])
        if own in WHOLE and not name.startswith("__") and hasattr(_resolved(WHOLE[own]), name):
            return getattr(_resolved(WHOLE[own]), name)
        raise NotSupplied(_not_supplied(path))

    def __dir__(self) -> list[str]:
        own = _within(self.__name__)
        paths = (path.rpartition(".") for path in (*NAMES, *_PACKAGES) if path)
        whole = dir(_resolved(WHOLE[own])) if own in WHOLE else []
        return sorted({name for parent, _, name in paths if parent == own}.union(whole))


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if not f"{name}.".startswith(f"{ROOT}."):
            return None
        if _within(name) not in _PACKAGES and not isinstance(_attribute(name), ModuleType):
            # Without a `name`, `from ... import` passes the message on.
            raise ModuleNotFoundError(_not_supplied(_within(name)))
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Part(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if _within(module.__name__) not in _PACKAGES:
            sys.modules[module.__name__] = _attribute(module.__name__)


def install() -> ModuleType:
    sys.meta_path.insert(0, _Finder())
    return importlib.import_module(ROOT)


def _within(name: str) -> str:
    return name.removeprefix(ROOT).lstrip(".")


def _attribute(name: str) -> Any:
    parent, _, own = name.rpartition(".")
    return getattr(sys.modules[parent], own, None)


@functools.cache
def _resolved(place: str) -> Any:
    """A place is `module` or `module:attribute`."""
    module, _, attributes = place.partition(":")
    found = importlib.import_module(module, __name__)
    return functools.reduce(getattr, filter(None, attributes.split(".")), found)


def _not_supplied(path: str) -> str:
    successor = SUCCESSORS.get(path.partition(".")[0])
    return (
        f"input-gen does not supply tf.contrib.{path}. If it is plain Python, copy its code from "
        f"TensorFlow 1.15 into the program{f', or move to {successor}' if successor else ''}."
    )
