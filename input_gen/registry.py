"""Generators by name: those that are registered, and those that installed packages offer."""

import logging
from collections.abc import Callable
from importlib import metadata
from typing import Any, TypeVar

import gin

from input_gen.errors import unknown
from input_gen.generator import InputGenerator

ENTRY_POINT_GROUP = "input_gen.generators"

_Class = TypeVar("_Class", bound=type[InputGenerator])
_classes: dict[str, type[InputGenerator]] = {}
_log = logging.getLogger("input_gen")


def register(name: str) -> Callable[[_Class], _Class]:
    """Returns a class decorator that registers a subclass of `InputGenerator`.

    The class becomes configurable with gin, and appears in `registered` and `input-gen list`.

    Args:
        name: The name by which `create` finds the class. No other class may have it.
    """
    if not isinstance(name, str) or not name:
        raise TypeError('register needs a name, as in @register("my_generator").')

    def decorate(cls: _Class) -> _Class:
        if not (isinstance(cls, type) and issubclass(cls, InputGenerator)):
            raise TypeError(f"Only a subclass of InputGenerator can be registered, not {cls!r}.")
        earlier = _classes.get(name, cls)
        # A notebook cell that runs again defines the same class anew, and that is no clash.
        if _full_name(earlier) != _full_name(cls):
            raise ValueError(
                f"The name {name!r} is taken by {_full_name(earlier)}. Choose another."
            )
        with gin.config.interactive_mode():
            gin.configurable(module="input_gen" if _is_ours(cls) else None)(cls)
        _classes[name] = cls
        return cls

    return decorate


def registered() -> dict[str, type[InputGenerator]]:
    """Returns a dict of all registered generator classes by name.

    It includes those that installed packages offer as `input_gen.generators` entry points.
    """
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded = entry.load()
            # Importing its module may have registered it already.
            if isinstance(loaded, type) and _classes.get(entry.name) is not loaded:
                is_alias = loaded in _classes.values() and entry.name not in _classes
                _classes[entry.name] = loaded if is_alias else register(entry.name)(loaded)
        except Exception as error:  # Whatever it is, one broken package must not stop the rest.
            _log.warning("The generator %r (%s) does not load: %r", entry.name, entry.value, error)
    return dict(sorted(_classes.items()))


def create(name: str, /, *args: Any, **options: Any) -> InputGenerator:
    """Creates a generator from its registered name.

    Args:
        name: A key of `registered()`, such as `"file_pattern"` or `"table"`.
        *args: Positional arguments for the generator's class.
        **options: Keyword arguments for the generator's class.
    """
    classes = _classes if name in _classes else registered()
    if name not in classes:
        raise ValueError(unknown("generator", name, classes))
    return classes[name](*args, **options)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("input_gen.")


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
