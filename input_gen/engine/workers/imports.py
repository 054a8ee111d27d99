"""What a worker's imports must do to give the modules that the trainer has.

An import makes a module anew, without what the program has set in it since. So the user's own
modules are copied and never imported, and an installed one is given the trainer's settings.
"""

import dataclasses
import importlib.machinery
import sys
import types
from collections.abc import Collection, Mapping
from typing import Any

from input_gen.engine.workers.installed import is_installed

_PLAIN = frozenset((bool, int, float, str, bytes, type(None)))
_LEFT_ALONE = sys.stdlib_module_names | {"__main__", "input_gen", "input_gen_models"}


@dataclasses.dataclass(frozen=True)
class Modules:
    """Those of the trainer. In a worker it is a finder on `sys.meta_path`.

    Attributes:
        own: The names of the user's own.
        settings: For each of the others, its variables in capitals that hold plain values.
    """

    own: Collection[str]
    settings: Mapping[str, Mapping[str, Any]]

    def take_effect(self, at_start: Collection[str]) -> None:
        """Makes it hold in this worker, which began with the modules `at_start`."""
        sys.meta_path[:] = [self, *(x for x in sys.meta_path if not isinstance(x, Modules))]
        for name in set(self.own).difference(at_start):  # Earlier code may have imported it.
            sys.modules.pop(name, None)
        for name in self.settings.keys() & sys.modules.keys():
            _apply(self.settings[name], sys.modules[name])

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name in self.own:
            # An ImportError might be caught, and the code go on without the module.
            raise RuntimeError(
                f"A worker cannot import {name}, as it would lack what your program has set there. "
                "Import it at the top of the file, so that it is copied, or set workers=0."
            )
        if name not in self.settings:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if not (spec and type(spec.loader) is importlib.machinery.SourceFileLoader):
            return None
        spec.loader = _Loader(name, str(spec.origin), self.settings[name])
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, settings: Mapping[str, Any]) -> None:
        super().__init__(name, path)
        self._settings = settings

    def exec_module(self, module: types.ModuleType) -> None:
        super().exec_module(module)
        _apply(self._settings, module)


def own_modules() -> set[str]:
    """The loaded modules that are not installed. A package with compiled code cannot be copied."""
    files: dict[str, dict[str, str]] = {}
    for name, variables in _loaded().items():
        if isinstance(variables.get("__file__"), str):
            files.setdefault(name.partition(".")[0], {})[name] = variables["__file__"]
    own: set[str] = set()
    for package, by_name in files.items():
        if package in _LEFT_ALONE:
            continue
        paths = list(by_name.values())
        if all(path.endswith(".py") for path in paths) and not is_installed(paths[0]):
            own.update(by_name)
    # A folder without `__init__.py` is a package that has no file.
    parents = {name.rsplit(".", up)[0] for name in own for up in range(1, name.count(".") + 1)}
    return own | (parents & sys.modules.keys())


def settings_of(own: Collection[str], used: Collection[str]) -> dict[str, dict[str, Any]]:
    """Those of the installed modules. Where the code has `used` one itself, its dicts count too."""
    settings = {}
    for name, variables in _loaded().items():
        if name in own or name.partition(".")[0] in _LEFT_ALONE:
            continue
        found = {
            key: value
            for key, value in list(variables.items())
            if key.isupper() and not key.startswith("_")
            if type(value) in _PLAIN or (name in used and _is_plain_dict(value))
        }
        if found:
            settings[name] = found
    return settings


def _loaded() -> dict[str, dict[str, Any]]:
    """Each module's variables. Asking a lazy module for them in the usual way would load it."""
    return {
        name: object.__getattribute__(module, "__dict__")
        for name, module in list(sys.modules.items())
        if issubclass(type(module), types.ModuleType)
    }


def _is_plain_dict(value: Any) -> bool:
    return type(value) is dict and _PLAIN.issuperset(map(type, [*value, *value.values()]))


def _apply(settings: Mapping[str, Any], module: types.ModuleType) -> None:
    variables = vars(module)
    for key, value in settings.items():
        if type(value) is dict and type(variables.get(key)) is dict:  # Others may refer to it.
            variables[key].clear()
            variables[key].update(value)
        else:
            variables[key] = value
