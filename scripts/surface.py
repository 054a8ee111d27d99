"""Lists all that a program can use of the installed input-gen: names, parameters and flags.

`freeze_release.py` saves this for a release, and the tests hold later code to it.
"""

import dataclasses
import importlib
import inspect
import typing
from typing import Any

import gin
from absl import flags

import input_gen
import input_gen_models
from input_gen.cli.configuration import presets
from input_gen.cli.main import COMMANDS

_MODULES = (input_gen, input_gen.testing, input_gen_models)


def surface() -> dict[str, Any]:
    public = {f"{m.__name__}.{name}": getattr(m, name) for m in _MODULES for name in m.__all__}
    classes = {name: x for name, x in public.items() if inspect.isclass(x)}
    for name, cls in classes.items():
        members = inspect.getmembers(cls, inspect.isfunction)
        public |= {f"{name}.{key}": x for key, x in members if not key.startswith("_")}
    configurables = {
        selector: each.wrapped
        for selector, each in gin.config._REGISTRY.items()
        if selector.startswith("input_gen")
    }
    return {
        "names": {name: _parameters(x) for name, x in public.items()},
        "bases": {name: _public_bases(cls, classes) for name, cls in classes.items()},
        "results": _result_fields(),
        "gin": {selector: _parameters(x) for selector, x in sorted(configurables.items())},
        "registry": {
            name: cls.__name__
            for name, cls in input_gen.registered().items()
            if cls.__module__.startswith("input_gen.")
        },
        "presets": sorted(presets()),
        "flags": {command: _flags_of(command) for command in COMMANDS},
    }


def _parameters(target: Any) -> list[list[str | None]]:
    """Each parameter's name, kind and default."""
    if inspect.isclass(target):
        target = target.__init__
    if not inspect.isfunction(target):
        return []
    parameters = inspect.signature(target).parameters.values()
    return [[each.name, each.kind.name, _default(each.default)] for each in parameters]


def _default(value: Any) -> str | None:
    if value is inspect.Parameter.empty or value is gin.REQUIRED:
        return None
    return str(getattr(value, "__name__", repr(value)))


def _public_bases(cls: type, classes: dict[str, type]) -> list[str]:
    bases = (x for x in cls.__mro__[1:] if x in classes.values() or x.__module__ == "builtins")
    return [base.__name__ for base in bases]


def _result_fields() -> dict[str, list[str]]:
    functions = (input_gen.profile, input_gen.summarize, input_gen.validate)
    results = {each.__name__: typing.get_type_hints(each)["return"] for each in functions}
    return {name: [x.name for x in dataclasses.fields(cls)] for name, cls in results.items()}


def _flags_of(command: str) -> dict[str, list[str]]:
    """Each flag's type and default."""
    before = set(flags.FLAGS)
    importlib.import_module(f"input_gen.cli.{command}").define_flags()
    found = {}
    for name in sorted(set(flags.FLAGS) - before):
        found[name] = [flags.FLAGS[name].flag_type(), repr(flags.FLAGS[name].default)]
        delattr(flags.FLAGS, name)
    return found
