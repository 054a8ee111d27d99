"""`input-gen run --check`: lists what a program names and would not get, and runs none of it.

It runs in the program's place, so it sees the very modules that the program would.
"""

import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from .startup.advice import IS_PYTHON_2, MAY_BE_PYTHON_2, NEEDS_FLAG, advice_for
from .uses import Module, Use, read_module

# Importing any other package would run code that the program alone should run.
_RESOLVED = {"tensorflow", "tensorflow_estimator", "keras", "tf_keras", "tf_slim", "numpy"}
_RESOLVED |= {"collections", "inspect"}
_OF_PYTHON_2 = """
    basestring execfile long raw_input unichr unicode xrange .has_key .iteritems .iterkeys
    .itervalues ConfigParser Queue StringIO __builtin__ cPickle cStringIO urllib2 urlparse
"""
_AS_THE_PROGRAM = {"__name__": "__main__"}


def main(args: list[str], *, is_version_1: bool) -> int:
    program = _Program(args)
    problems = dict.fromkeys(program.problems(is_version_1))
    for path, line, text in problems:
        # A program's own text must not steer the terminal.
        print(f"{os.path.relpath(path)}:{line}: {text}".encode("unicode_escape").decode())
    print(f"{len(problems) or 'No'} problem(s) in {len(program.modules)} file(s).")
    if any(NEEDS_FLAG in text for _, _, text in problems):
        print("To see what would be left, check it again with --tf1.")
    return int(bool(problems))


class _Program:
    """Its own modules lie beside its script, or for `-m` in the current folder or its package."""

    def __init__(self, args: list[str]) -> None:
        self.modules: dict[str, Module] = {}
        self._own_package = None
        if args[:1] == ["-m"] and args[1:]:
            self._folder = os.getcwd()
            self._own_package = args[1].partition(".")[0]
            if not (self._read(f"{args[1]}.__main__") or self._read(args[1])):
                sys.exit(f"input-gen: There is no module {args[1]!r}.")
        elif os.path.isfile(args[0]):
            self._folder = os.path.dirname(os.path.realpath(args[0]))
            self._add(read_module("__main__", args[0], package=""))
        else:
            sys.exit(f"input-gen: --check needs a script, or -m and a module, not {args[0]!r}.")

    def problems(self, is_version_1: bool) -> Iterator[tuple[str, int, str]]:
        for module in list(self.modules.values()):
            if module.error:
                line = module.error.lineno or 1
                yield module.path, line, f"{module.error.msg}. {MAY_BE_PYTHON_2}"
            for use in module.uses:
                texts = [self._problem(use, path, is_version_1) for path in use.paths]
                if all(texts) and not use.is_guarded:
                    yield module.path, use.line, texts[0]

    def _problem(self, use: Use, path: tuple[str, ...], is_version_1: bool) -> str:
        if use.is_python_2:
            return _as_python_2(path[0])
        paths = list(self._past_own_modules(path, depth=0))
        texts = [self._lack_of(each, use.is_import, is_version_1) for each in paths]
        if paths and all(texts):
            return texts[0]
        return ""

    def _lack_of(self, path: tuple[str, ...], is_import: bool, is_version_1: bool) -> str:
        if path[0] in _RESOLVED:
            return _why_not(path, is_import, is_version_1)
        if not is_import or path[0] in sys.modules or importlib.util.find_spec(path[0]):
            return ""
        text = f"No module named {path[0]!r}"
        return _as_python_2(path[0]) or f"{text}. {advice_for(text, is_version_1) or 'Install it.'}"

    def _past_own_modules(self, path: tuple[str, ...], depth: int) -> Iterator[tuple[str, ...]]:
        """What it stands for, if one of the program's modules has only imported it."""
        if path[0] not in self.modules:
            yield path
            return
        end = max(x for x in range(1, len(path) + 1) if ".".join(path[:x]) in self.modules)
        if end < len(path) and depth < len(self.modules):
            for own in self.modules[".".join(path[:end])].names.get(path[end], ()):
                yield from self._past_own_modules((*own, *path[end + 1 :]), depth + 1)

    def _read(self, name: str) -> Module | None:
        """It finds the file without importing the packages that hold it."""
        if name in self.modules:
            return self.modules[name]
        parent = name.rpartition(".")[0]
        folders = [self._folder]
        if parent:
            folders = getattr(self._read(parent), "folders", [])
        elif name == self._own_package:
            folders += sys.path
        else:
            folders += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)[1:])
        spec = importlib.machinery.PathFinder.find_spec(name.rpartition(".")[2], folders)
        if spec is None or (not parent and _is_installed(name, spec)):
            return None
        inner = list(spec.submodule_search_locations or ())
        module = read_module(name, spec.origin, package=name if inner else parent)
        module.folders = inner
        self._add(module)
        return module

    def _add(self, module: Module) -> None:
        self.modules[module.name] = module
        for use in (each for each in module.uses if each.is_import):
            for end in range(1, len(use.paths[0]) + 1):
                self._read(".".join(use.paths[0][:end]))


def _as_python_2(name: str) -> str:
    if name in _OF_PYTHON_2.split():
        return f"{name.lstrip('.')}: {IS_PYTHON_2}"
    return ""


def _is_installed(name: str, spec: importlib.machinery.ModuleSpec) -> bool:
    """A folder without an `__init__.py` hides no package of its name."""
    if spec.origin is None:
        return name in sys.modules or bool(getattr(importlib.util.find_spec(name), "origin", None))
    return name in _RESOLVED and "site-packages" in spec.origin


@functools.cache
def _why_not(path: tuple[str, ...], is_import: bool, is_version_1: bool) -> str:
    """Empty if the program would get it. The attributes of an instance are not followed."""
    found: Any = __import__(path[0], _AS_THE_PROGRAM)
    for end, name in enumerate(path[1:], 1):
        if not isinstance(found, types.ModuleType | type):
            break
        try:
            found = _part_of(found, path[:end], name, is_import)
        except (AttributeError, ImportError) as error:
            return f"{'.'.join(path[: end + 1])}: {_in_words(error, is_version_1)}"
    if inspect.getattr_static(found, "is_unsupported", False):
        return f"{'.'.join(path)}: It is gone from this TensorFlow. The extra 'tf215' has it."
    return ""


def _part_of(owner: Any, path: tuple[str, ...], name: str, is_import: bool) -> Any:
    if isinstance(owner, types.ModuleType):
        with contextlib.suppress(AttributeError, ImportError):  # The last statement says why.
            if is_import or not hasattr(owner, name):
                return getattr(__import__(".".join(path), _AS_THE_PROGRAM, None, [name]), name)
    return getattr(owner, name)


def _in_words(error: Exception, is_version_1: bool) -> str:
    text = str(error).partition("\n")[0]
    advice = advice_for(text, is_version_1)
    if NEEDS_FLAG in (advice, text[-len(NEEDS_FLAG) :]):
        return NEEDS_FLAG
    return f"{text.rstrip('.')}. {advice or ''}".strip()
