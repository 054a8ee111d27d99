"""Lets imports find a module under the name that it had in TensorFlow 2.15."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any


class Moved(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An old name gives the very same module, and so the same classes, as the new one.

    Args:
        places: From old names to new ones. A package's modules move with it.
    """

    def __init__(self, places: Mapping[str, str]) -> None:
        self._places = places

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        new = self._new_name(name)
        if not (new and (new in sys.modules or importlib.util.find_spec(new))):
            return None
        return importlib.machinery.ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever `sys.modules` holds once the loader is done.
        sys.modules[module.__name__] = importlib.import_module(str(self._new_name(module.__name__)))

    def _new_name(self, name: str) -> str | None:
        within = [old for old in self._places if f"{name}.".startswith(f"{old}.")]
        old = max(within, key=len, default=None)
        return old and self._places[old] + name.removeprefix(old)


def redirect(places: Mapping[str, str]) -> None:
    sys.meta_path.insert(0, Moved(places))
